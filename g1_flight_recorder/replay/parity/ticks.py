"""Finds a policy's ticks in the commands on the wire, and the stretches in which no policy ran.

A controller may repeat each command many times, so a tick is the first message with new targets.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from g1_flight_recorder.policy.base import Vector
from g1_flight_recorder.signals import Signals

Indices = NDArray[np.intp]
Times = NDArray[np.int64]

# One sender's stretch ends when only others have sent for this long.
HANDOVER_NS = 100_000_000
MIN_RAMP_STEPS, MAX_RAMP_STEP_RAD = 4, 0.2
MIN_TICKS = 3
# The float32 rounding of a row of targets.
ROUNDING_RAD = 2e-6


class Stretch(NamedTuple):
    """`kind` is policy, damping, standing_up or holding. Times are from the trigger."""

    kind: str
    start_s: float
    end_s: float


class PolicyRun(NamedTuple):
    """The ticks of one sender under one set of gains. Joints are in the order of `Ticks.labels`.

    Attributes:
        repeats: How many messages carried each tick.
    """

    time_ns: Times
    targets: Vector
    kp: Vector | None
    kd: Vector | None
    repeats: Indices


@dataclass(frozen=True)
class Ticks:
    """The runs of a policy, in the order of their starts. Those of two controllers can overlap."""

    labels: tuple[str, ...]
    runs: list[PolicyRun]
    stretches: list[Stretch]

    @property
    def time_ns(self) -> Times:
        """When each tick's targets were first sent."""
        return np.sort(np.concatenate([np.zeros(0, np.int64), *(run.time_ns for run in self.runs)]))

    @property
    def period_s(self) -> float | None:
        """The usual time between ticks, or None if there are none."""
        return pace(self.runs)[0] if self.runs else None


def pace(runs: list[PolicyRun]) -> tuple[float, float]:
    """The mean time between ticks and its standard deviation, in s, leaving out stalls and lost ticks."""
    steps_s = np.concatenate([np.diff(run.time_ns) for run in runs]) / 1e9
    median_s = max(float(np.sort(steps_s)[len(steps_s) // 2]), 1e-6)
    usual_s = steps_s[np.abs(steps_s - median_s) <= 0.55 * median_s]
    return (float(usual_s.mean()), float(usual_s.std())) if len(usual_s) else (median_s, 0.0)


def find_ticks(signals: Signals) -> Ticks:
    """The ticks in a recording's `commanded_position`. There are none if it lacks that."""
    if "commanded_position" not in signals:
        return Ticks((), [], [])
    sent = signals.timed("commanded_position")
    order = np.argsort(sent.time_ns, kind="stable")
    time_ns, targets = sent.time_ns[order], sent.values[order].astype(np.float64)
    kp, kd = (_gains(signals, name, sent.topic, order, targets) for name in ("commanded_kp", "commanded_kd"))
    source = signals.source_of("commanded_position")
    sender = source.arrivals.of(source.columns.decodable).publisher[order] if source.arrivals else 0 * order
    runs, spans = [], []
    marks = [_ids(each) for each in (sender[:, None], kp, kd) if each is not None]
    for rows in _by_sender(time_ns, _ids(np.column_stack(marks))):
        gains = [None if each is None else each[rows[0]] for each in (kp, kd)]
        if gains[0] is not None and not (gains[0] > 0).any():
            spans.append(("damping", time_ns[rows[0]], time_ns[rows[-1]]))
            continue
        for kind, ticks, end in _parts(time_ns[rows], targets[rows]):
            spans.append((kind, time_ns[rows[ticks[0]]], time_ns[rows[end]]))
            if kind == "policy":
                own = ticks[1:] if rows[ticks[0]] and _is_stale(time_ns[rows[ticks]], targets[rows[ticks]]) else ticks
                repeats = np.diff(own, append=end + 1)
                runs.append(PolicyRun(time_ns[rows[own]], targets[rows[own]], gains[0], gains[1], repeats))
    return Ticks(sent.labels, sorted(runs, key=lambda run: int(run.time_ns[0])), _joined(spans, signals.t0_ns))


def _is_stale(time_ns: Times, targets: Vector) -> bool:
    """Until their first step is done, Unitree's stacks send zeros, or the targets that their last run ended with."""
    steps_ns = np.diff(time_ns)
    return len(time_ns) > MIN_TICKS and bool(steps_ns[0] < np.median(steps_ns) / 3 or not targets[0].any())


def _gains(signals: Signals, name: str, topic: str, order: Indices, targets: Vector) -> Vector | None:
    found = signals.get(name)
    if not found or found.topic != topic or found.values.shape != targets.shape:
        return None
    return np.asarray(found.values[order], np.float64) if np.isfinite(found.values).any() else None


def _ids(rows: NDArray[Any]) -> Indices:
    """Equal rows get equal numbers, which rise in the order of first appearance."""
    seen: dict[bytes, int] = {}
    return np.array([seen.setdefault(row.tobytes(), len(seen)) for row in np.ascontiguousarray(rows)], np.intp)


def _by_sender(time_ns: Times, sender: Indices) -> Iterator[Indices]:
    order = np.argsort(sender, kind="stable")
    handed_over = (np.diff(order) > 1) & (np.diff(time_ns[order]) > HANDOVER_NS)
    yield from np.split(order, np.flatnonzero((np.diff(sender[order]) != 0) | handed_over) + 1)


def _parts(time_ns: Times, targets: Vector) -> Iterator[tuple[str, Indices, int]]:
    """One sender's messages as parts: each one's kind, the messages with new targets, and its last message."""
    changes = _changes(time_ns, targets)
    kinds = np.where(_on_a_ramp(targets[changes]), "standing_up", "policy")
    if (kinds == "policy").sum() >= MIN_TICKS:
        # A jump to a pose that is then held is no tick. A stall has ticks on both sides, and stays in its run.
        places = np.flatnonzero(kinds == "policy")
        steps_ns = np.diff(time_ns[changes[places]])
        chains = np.split(places, np.flatnonzero((steps_ns > 5 * np.median(steps_ns)) | (np.diff(places) > 1)) + 1)
        long = [chain for chain in chains if len(chain) >= MIN_TICKS]
        for chain in chains:
            within = long and long[0][0] < chain[0] < long[-1][0] and (kinds[chain[0] - 1] == "policy")
            if len(chain) < MIN_TICKS and not within:
                kinds[chain] = "holding"
    else:
        kinds[kinds == "policy"] = "holding"
    starts = np.flatnonzero(np.append(True, kinds[1:] != kinds[:-1]))
    ends = [*changes[starts[1:]], len(time_ns) - 1]
    for start, part, end in zip(starts, np.split(changes, starts[1:]), ends, strict=True):
        yield "holding" if len(part) < MIN_TICKS else str(kinds[start]), part, end


def _changes(time_ns: Times, targets: Vector) -> Indices:
    """The messages whose targets are new, without those of another sender and those read while being written."""
    ids = _ids(targets)
    first = np.unique(ids, return_index=True)[1]
    last = len(ids) - 1 - np.unique(ids[::-1], return_index=True)[1]
    # A second controller that holds a pose goes on sending it while many ticks pass.
    first = first[np.searchsorted(first, last, "right") - np.arange(len(first)) <= MIN_TICKS]
    if len(first) < MIN_TICKS:
        return first if len(first) else np.zeros(1, np.intp)
    rows, lasted_ns = targets[first], np.diff(time_ns[first])
    mixed = ((rows[1:-1] == rows[:-2]) | (rows[1:-1] == rows[2:])).all(axis=1)
    return np.asarray(first[~np.pad(mixed & (lasted_ns[1:] < np.median(lasted_ns) / 3), 1)])


def _on_a_ramp(targets: Vector) -> NDArray[np.bool_]:
    """Standing up moves every joint along one straight line, at whatever pace. A policy seldom does for long."""
    with np.errstate(all="ignore"):
        steps = np.diff(targets, axis=0)
        before, after = steps[:-1], steps[1:]
        along = (before * after).sum(axis=1) / np.maximum((before * before).sum(axis=1), 1e-30)
        aside = np.linalg.norm(after - np.maximum(along, 0)[:, None] * before, axis=1)
        straight = aside <= 0.003 * np.linalg.norm(after, axis=1) + ROUNDING_RAD
        # An action that feeds on itself can run away along a straight line too.
        straight &= (np.abs(after).max(axis=1) < MAX_RAMP_STEP_RAD) & (np.abs(targets[2:]).max(axis=1) < 2 * np.pi)
    ramp = np.zeros(len(targets), bool)
    edges = np.flatnonzero(np.diff(straight, prepend=False, append=False)).reshape(-1, 2)
    for start, end in edges[np.diff(edges).ravel() >= MIN_RAMP_STEPS]:
        ramp[start : end + 2] = True
    return ramp


def _joined(spans: list[tuple[str, Any, Any]], t0_ns: int) -> list[Stretch]:
    stretches: list[Stretch] = []
    for kind, start_ns, end_ns in sorted(spans, key=lambda span: int(span[1])):
        start_s, end_s = float(start_ns - t0_ns) / 1e9, float(end_ns - t0_ns) / 1e9
        if stretches and stretches[-1].kind == kind != "policy":
            stretches[-1] = stretches[-1]._replace(end_s=max(end_s, stretches[-1].end_s))
        else:
            stretches.append(Stretch(kind, start_s, end_s))
    return stretches
