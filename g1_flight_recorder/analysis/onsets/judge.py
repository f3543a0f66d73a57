"""Finds the first time that each signal left its range."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from g1_flight_recorder.analysis import derived
from g1_flight_recorder.analysis.derived import Array, column_names, rows_of, table
from g1_flight_recorder.analysis.onsets import healthy
from g1_flight_recorder.analysis.onsets.moments import sample_moment
from g1_flight_recorder.analysis.onsets.onset import Onset
from g1_flight_recorder.analysis.onsets.rules import OnsetRule, group_of, outer_limits, set_limits
from g1_flight_recorder.analysis.reading import Reading
from g1_flight_recorder.profile import Profile
from g1_flight_recorder.profile.base import to_ns
from g1_flight_recorder.signals import Signal

# A motor that is at its limit for less than this share of a healthy stretch does so as part of its gait.
STUCK_SHARE = 0.9
# A signal that is back in its range for less than this has not recovered.
RECOVERED_NS = 300_000_000

# What is out of range at the window's end is taken to last this much longer.
END_LASTS_NS = 10_000_000

# By kind of onset and column, the least and the greatest value in the baselines.
HealthyRanges = Mapping[str, Mapping[str, Array]]


class Ranges(NamedTuple):
    """For each column, the least and the greatest allowed value (two rows), and where each comes from."""

    ends: Array
    judged_by: NDArray[np.str_]


def find_onsets(rule: OnsetRule, reading: Reading, profile: Profile, baselines: HealthyRanges) -> list[Onset] | None:
    """The onsets of one kind. None if the bundle lacks the signal, or has nothing to hold it against."""
    signal = judged_signal(rule, reading)
    if not signal or not (rule.must_be_finite or np.isfinite(signal.values).any()):
        return None
    labels, values = column_names(signal), table(signal)
    start = _healthy_start(rule, reading, profile, signal)
    baseline = np.array([baselines.get(rule.kind, {}).get(label, [np.nan] * 2) for label in labels]).T
    ranges = _ranges(rule, reading, profile, labels, start, baseline)
    with np.errstate(invalid="ignore"):
        excess = np.fmax(ranges.ends[0] - values, values - ranges.ends[1])
    # A joint that is NaN now and then from the start has two publishers, each with joints of its own.
    broken = ~np.isfinite(values) & rule.must_be_finite & (np.isfinite(start).all(axis=0) | (not rule.group))
    if not (np.isfinite(ranges.ends).any() or broken.any()):
        return None
    hold_ns = 0 if rule.per_tick else to_ns(max(profile.onsets.hold_s, rule.least_hold_s))
    firsts = []
    for column in np.flatnonzero(((excess > 0) | broken).any(axis=0)).tolist():
        rows = [*_lasting(excess[:, column] > 0, signal.time_ns, hold_ns)[:1], *np.flatnonzero(broken[:, column])[:1]]
        if rows:
            # Of those that begin together, the one that goes furthest comes first.
            firsts.append((int(min(rows)), -np.nan_to_num(excess[min(rows) :, column]).max(), column))
    firsts.sort()
    if rule.each or not firsts:
        return [_onset(rule, reading, signal, ranges, row, column) for row, _, column in firsts]
    row, _, column = firsts[0]
    others = sum(first[0] == row for first in firsts) - 1
    detail = f"{others} more at the same time" if others else ""
    return [replace(_onset(rule, reading, signal, ranges, row, column), detail=detail)]


def _onset(rule: OnsetRule, reading: Reading, signal: Signal, ranges: Ranges, row: int, column: int) -> Onset:
    values, label = table(signal)[:, column], column_names(signal)[column]
    value, present = float(values[row]), healthy.was_there(reading, signal, row, column)
    moment = sample_moment(reading, signal, row, present=present, per_tick=rule.per_tick)
    side = int(not value < ranges.ends[0, column])
    peak, lasted_s = _excursion(values[row:], signal.time_ns[row:], ranges.ends[:, column])
    named = map(reading.signal, ("joint_position", "raw_action", "commanded_position"))
    return Onset(
        rule.kind,
        label,
        reading.seconds(moment.time_ns),
        moment,
        joint=label if any(each and label in each.labels for each in named) else None,
        value=value,
        threshold=float(ranges.ends[side, column]) if math.isfinite(value) else None,
        unit=signal.unit,
        judged_by=ranges.judged_by[side, column].item(),
        already_present=present,
        peak=peak,
        lasted_s=lasted_s,
    )


def _excursion(values: Array, times_ns: NDArray[np.int64], ends: Array) -> tuple[float | None, float | None]:
    """The furthest value on the side of the first, and how long it was until the signal recovered."""
    if not math.isfinite(values[0]):
        return None, None
    rows = np.flatnonzero((values < ends[0]) | (values > ends[1]))
    last = rows[np.append(np.diff(times_ns[rows]) > RECOVERED_NS, True).argmax()]
    peak = extent(values[: last + 1, None])[int(not values[0] < ends[0]), 0]
    return float(peak), int(times_ns[min(last + 1, len(values) - 1)] - times_ns[0]) / 1e9


def _healthy_start(rule: OnsetRule, reading: Reading, profile: Profile, signal: Signal) -> Array:
    """A pose that is merely held says nothing of how closely a moving target is tracked."""
    from_ns = healthy.moving_from_ns(reading) if rule.kind == "tracking_error" else None
    if from_ns is None:
        return healthy.start_of(signal, reading, profile)
    until_ns = from_ns + healthy.STRIDE_NS
    return table(signal)[(signal.time_ns <= until_ns) & (until_ns <= reading.t0_ns)]


def judged_signal(rule: OnsetRule, reading: Reading) -> Signal | None:
    """What a rule looks at: its columns, in this episode, without the steps that have no action."""
    if rule.kind == "command":  # It stands in for the raw action, where the controller doesn't publish that.
        signal = None if "raw_action" in reading.recorded else derived.targets(reading)
    else:
        signal = reading.signal(rule.signal)
    if not signal:
        return None
    if rule.group:
        names = column_names(signal)
        columns = [column for column, name in enumerate(names) if group_of(name, reading.robot) == rule.group]
        signal = replace(signal, values=table(signal)[:, columns], labels=tuple(names[column] for column in columns))
    episode_ns, source = reading.manifest.window.episode_start_ns, reading.sources[signal.topic]
    keep = signal.time_ns >= (signal.time_ns[0] if episode_ns is None else episode_ns)
    if rule.kind == "raw_action" and source.role.name == "policy_step" and np.isnan(signal.values).any():
        empty = np.array([not len(step.raw_action) for step in source.messages])
        keep &= ~np.isin(signal.time_ns, source.time_ns[empty])
    return (signal if keep.all() else rows_of(signal, keep)) if keep.any() and signal.values.size else None


def extent(values: Array) -> Array:
    """Each column's least and greatest finite value, or NaN."""
    finite = np.isfinite(values)
    ends = np.array([values.min(0, where=finite, initial=np.inf), values.max(0, where=finite, initial=-np.inf)])
    return np.where(finite.any(axis=0), ends, np.nan)


def _ranges(
    rule: OnsetRule, reading: Reading, profile: Profile, labels: list[str], start: Array, baseline: Array
) -> Ranges:
    """A limit under `onsets:` decides alone. Otherwise it is the healthy range, widened, inside the outer limits."""
    from_baseline = np.isfinite(baseline).any(axis=0)
    usual = np.where(from_baseline, baseline, extent(start))
    outer = outer_limits(rule, profile, reading, labels)
    if rule.kind == "torque_saturation":
        stuck = (start > outer[1]).sum(axis=0) >= STUCK_SHARE * len(start)
        outer[1, (usual[1] > outer[1]) & (from_baseline | ~stuck)] = np.inf
    widened = np.full_like(usual, np.nan)
    if rule.least_margin is not None:
        # A signal whose scale we don't know gets a tenth of its size.
        least_margin = rule.least_margin or 0.1 * abs(usual).max(axis=0) + 1e-6
        margin = np.maximum(profile.onsets.margin * (usual[1] - usual[0]), least_margin)
        for side, sign in enumerate("-+"):
            if sign in rule.sides:
                widened[side] = usual[side] + (margin if side else -margin)
    ends = np.array([np.fmax(widened[0], outer[0]), np.fmin(widened[1], outer[1])])
    judged_by = np.where(ends == outer, "limit", np.where(from_baseline, "baseline", "window_start"))
    chosen = set_limits(rule, profile, reading, labels, usual.mean(axis=0))
    return Ranges(np.where(np.isnan(chosen), ends, chosen), np.where(np.isnan(chosen), judged_by, "limit"))


def _lasting(outside: NDArray[np.bool_], times_ns: NDArray[np.int64], hold_ns: int) -> NDArray[np.intp]:
    """The first rows of the runs that last `hold_ns`."""
    edges = np.flatnonzero(np.diff(outside, prepend=False, append=False))
    first, after = edges[::2], edges[1::2]
    # One sample before a gap doesn't last for the whole gap.
    steps_ns = np.diff(times_ns)
    steps_ns = np.minimum(steps_ns, 2 * np.median(steps_ns) if len(steps_ns) else 0)
    elapsed_ns = np.concatenate([[0], steps_ns, [min(hold_ns, END_LASTS_NS)]]).cumsum()
    return np.asarray(first[elapsed_ns[after] - elapsed_ns[first] >= hold_ns])
