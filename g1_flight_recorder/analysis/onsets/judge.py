"""Finds the first time that each signal left its range."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from g1_flight_recorder.analysis import derived
from g1_flight_recorder.analysis.derived import Array, column_names, rows_of, table
from g1_flight_recorder.analysis.onsets import healthy
from g1_flight_recorder.analysis.onsets.moments import moment_of
from g1_flight_recorder.analysis.onsets.onset import Onset
from g1_flight_recorder.analysis.onsets.rules import OnsetRule, group_of, outer_limits, set_limits
from g1_flight_recorder.analysis.reading import Reading
from g1_flight_recorder.profile import Profile
from g1_flight_recorder.profile.base import to_ns
from g1_flight_recorder.signals import Signal

# A motor that is at its limit for less than this share of a healthy stretch does so as part of its gait.
STUCK_SHARE = 0.9
# A first sample later than this is that of a signal that started inside the window.
OPENING_NS = 120_000_000


class Ranges(NamedTuple):
    """For each column, the least and the greatest allowed value (two rows), and where each comes from."""

    ends: Array
    judged_by: NDArray[np.str_]


def find_onsets(
    rule: OnsetRule, reading: Reading, profile: Profile, baselines: Sequence[Reading]
) -> list[Onset] | None:
    """The onsets of one kind. None if the bundle lacks the signal, or has nothing to hold it against."""
    signal = _judged_signal(rule, reading)
    if not signal:
        return None
    labels, values = column_names(signal), table(signal)
    start = healthy.start_of(signal, reading, profile)
    ranges = _ranges(rule, reading, profile, labels, start, _baseline_values(rule, baselines, profile, labels))
    with np.errstate(invalid="ignore"):
        excess = np.fmax(ranges.ends[0] - values, values - ranges.ends[1])
    # A joint that is NaN now and then from the start has two publishers, each with joints of its own.
    broken = ~np.isfinite(values) & rule.must_be_finite & (np.isfinite(start).all(axis=0) | (not rule.group))
    if not (np.isfinite(ranges.ends).any() or broken.any()):
        return None
    hold_ns = 0 if rule.per_tick else to_ns(profile.onsets.hold_s)
    firsts = []
    for column in np.flatnonzero(((excess > 0) | broken).any(axis=0)).tolist():
        rows = [*_lasting(excess[:, column] > 0, signal.time_ns, hold_ns)[:1], *np.flatnonzero(broken[:, column])[:1]]
        if rows:
            firsts.append((int(min(rows)), -np.nan_to_num(excess[min(rows), column], nan=np.inf), column))
    firsts.sort()
    if rule.each or not firsts:
        return [_onset(rule, reading, signal, ranges, row, column) for row, _, column in firsts]
    row, _, column = firsts[0]
    others = sum(first[0] == row for first in firsts) - 1
    detail = f"{others} more at the same time" if others else ""
    return [replace(_onset(rule, reading, signal, ranges, row, column), detail=detail)]


def _onset(rule: OnsetRule, reading: Reading, signal: Signal, ranges: Ranges, row: int, column: int) -> Onset:
    values, times_ns, window = table(signal)[:, column], signal.time_ns, reading.manifest.window
    value, label = float(values[row]), column_names(signal)[column]
    # What is wrong in an episode's first step began there, and no longer window would show more.
    present = bool(
        not np.isfinite(values[:row]).any()
        and times_ns[row] <= healthy.begins_ns(reading) + OPENING_NS
        and (window.episode_start_ns is None or window.episode_start_ns <= window.start_ns)
    )
    unseen_ns = math.inf if present else 0 if rule.per_tick or not row else int(times_ns[row] - times_ns[row - 1])
    moment = replace(moment_of(reading, signal.topic, times_ns[row]), unseen_ns=unseen_ns)
    side = int(not value < ranges.ends[0, column])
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
    )


def _judged_signal(rule: OnsetRule, reading: Reading) -> Signal | None:
    """What a rule looks at: its columns, in this episode, without the steps that have no action."""
    if rule.kind == "command":  # It stands in for the raw action, where the controller doesn't publish that.
        signal = None if reading.signal("raw_action") else derived.targets(reading)
    else:
        signal = reading.signal(rule.signal)
    if not signal:
        return None
    if rule.group:
        names = column_names(signal)
        columns = [column for column, name in enumerate(names) if group_of(name) == rule.group]
        signal = replace(signal, values=table(signal)[:, columns], labels=tuple(names[column] for column in columns))
    episode_ns, source = reading.manifest.window.episode_start_ns, reading.sources[signal.topic]
    keep = signal.time_ns >= (signal.time_ns[0] if episode_ns is None else episode_ns)
    if rule.kind == "raw_action" and source.role.name == "policy_step" and np.isnan(signal.values).any():
        empty = np.array([not len(step.raw_action) for step in source.messages])
        keep &= ~np.isin(signal.time_ns, source.time_ns[empty])
    return (signal if keep.all() else rows_of(signal, keep)) if keep.any() and signal.values.size else None


def _baseline_values(rule: OnsetRule, baselines: Sequence[Reading], profile: Profile, labels: list[str]) -> Array:
    parts: list[Array] = [np.zeros((0, len(labels)))]
    for baseline in baselines:
        if signal := _judged_signal(rule, baseline):
            signal = replace(
                signal, values=derived.by_joint(replace(signal, labels=tuple(column_names(signal))), labels)
            )
            parts.append(signal.values if healthy.is_healthy(baseline) else healthy.start_of(signal, baseline, profile))
    return np.concatenate(parts)


def _extent(values: Array) -> Array:
    """Each column's least and greatest finite value, or NaN."""
    finite = np.isfinite(values)
    ends = np.array([values.min(0, where=finite, initial=np.inf), values.max(0, where=finite, initial=-np.inf)])
    return np.where(finite.any(axis=0), ends, np.nan)


def _ranges(
    rule: OnsetRule, reading: Reading, profile: Profile, labels: list[str], start: Array, baseline: Array
) -> Ranges:
    """A limit under `onsets:` decides alone. Otherwise it is the healthy range, widened, inside the outer limits."""
    from_baseline = np.isfinite(baseline).any(axis=0)
    usual = np.where(from_baseline, _extent(baseline), _extent(start))
    least, greatest = outer_limits(rule, profile, reading)
    outer = np.array([[least], [greatest]]).repeat(len(labels), axis=1)
    if rule.kind == "torque_saturation":
        stuck = (start > greatest).sum(axis=0) >= STUCK_SHARE * len(start)
        outer[1, (usual[1] > greatest) & (from_baseline | ~stuck)] = np.inf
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
    """The first rows of the runs that last `hold_ns`, or until the end."""
    edges = np.flatnonzero(np.diff(outside, prepend=False, append=False))
    first, after = edges[::2], edges[1::2]
    return np.asarray(first[np.append(times_ns, times_ns[-1] + hold_ns)[after] - times_ns[first] >= hold_ns])
