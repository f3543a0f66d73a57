"""Finds what is missing from a channel: gaps by time, and losses by sequence number."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from g1_flight_recorder.bundle.evidence import Evidence, Track
from g1_flight_recorder.bundle.incident import Drops
from g1_flight_recorder.bundle.manifest import Gap, GapCause
from g1_flight_recorder.bundle.records import OUTSIDE, OVERSIZE
from g1_flight_recorder.host import SIM_CLOCK

# Silence is a gap from this many periods on. Receive times also get this much for the network and the scheduler.
GAP_PERIODS = 1.5
RECEIVE_JITTER_NS = 5_000_000
MAX_TICKS_IN_A_GAP = 10_000


@dataclass(frozen=True)
class Continuity:
    """How whole a channel is.

    Attributes:
        begins_ns: The time of the first message, or the window's start if there was one before it.
        tolerance_ns: The longest silence that is no gap; None without a rate.
    """

    gaps: list[Gap]
    drops: Drops
    lost: int | None
    begins_ns: int | None
    tolerance_ns: float | None


def continuity(evidence: Evidence, track: Track) -> Continuity:
    """Judge one channel."""
    rows = track.live
    inside = rows["flags"] & OUTSIDE == 0
    oversize_ns = rows["window_ns"][inside & (rows["flags"] & OVERSIZE != 0)]
    times_ns = np.sort(rows["window_ns"][~inside | (rows["flags"] & OVERSIZE == 0)])
    tolerance_ns = _tolerance_ns(evidence, track)

    gaps = {(gap.start_ns, gap.end_ns): gap for gap in _silences(track, times_ns, tolerance_ns)}
    losses = _losses(track)
    for gap in (*_oversize(track, times_ns, oversize_ns), *losses):
        gaps[gap.start_ns, gap.end_ns] = gap
    for gap in gaps.values():
        gap.ticks = _affected_ticks(evidence, track, gap)

    drops = evidence.incident.drops.get(track.channel.topic, Drops()).model_copy(update={"oversize": len(oversize_ns)})
    numbered = bool(track.rows["sequence"].any())
    dropped = drops.byte_bound + drops.oversize + drops.no_space + (0 if numbered else drops.torn)
    lost = sum(gap.missing for gap in losses) + dropped if numbered or dropped else None
    begins_ns = max(int(times_ns[0]), track.start_ns) if len(times_ns) else None
    return Continuity([gaps[span] for span in sorted(gaps)], drops, lost, begins_ns, tolerance_ns)


def _tolerance_ns(evidence: Evidence, track: Track) -> float | None:
    channel = track.channel
    if not channel.rate_hz or not channel.kept_rate_hz:
        return None
    period_ns = 1e9 / channel.kept_rate_hz
    by_stamp = evidence.incident.run.clock_id == SIM_CLOCK and track.source and track.source.schema.has_header
    jitter_ns = 0 if by_stamp else RECEIVE_JITTER_NS + track.facts.receive_uncertainty_ns
    thinning_ns = 1e9 / channel.rate_hz if channel.kept_rate_hz < channel.rate_hz else 0
    return max(GAP_PERIODS * period_ns, period_ns + jitter_ns) + thinning_ns


def _silences(track: Track, times_ns: NDArray[np.int64], tolerance_ns: float | None) -> list[Gap]:
    if tolerance_ns is None or not track.channel.kept_rate_hz or not len(times_ns):
        return []
    period_ns = 1e9 / track.channel.kept_rate_hz
    edges_ns = np.append(times_ns, max(track.end_ns, times_ns[-1]))
    gaps = []
    for index in np.flatnonzero(np.diff(edges_ns) > tolerance_ns):
        before_ns, after_ns = int(edges_ns[index]), int(edges_ns[index + 1])
        missing = round((after_ns - before_ns) / period_ns) - 1
        if index == len(times_ns) - 1:  # No message ends it, so one may be due at the very end of the window.
            missing = int((after_ns - before_ns) / period_ns + 1e-6)
            after_ns = before_ns + round((missing + 1) * period_ns)
        if count := _count_inside(track, before_ns, after_ns, missing):
            gaps.append(_gap(track, before_ns, after_ns, count, "silence"))
    return gaps


def _losses(track: Track) -> list[Gap]:
    gaps = []
    for before, after, missing in track.streams.jumps:
        first, last = track.live[before], track.live[after]
        before_ns, after_ns = sorted((int(first["window_ns"]), int(last["window_ns"])))
        # The recorder numbers its own records too, so a hole in those is a record that it had and that was torn.
        torn = int(last["order"]) - int(first["order"]) - (after - before) >= missing
        if count := _count_inside(track, before_ns, after_ns, missing):
            gaps.append(_gap(track, before_ns, after_ns, count, "torn" if torn else "lost"))
    return gaps


def _oversize(track: Track, times_ns: NDArray[np.int64], oversize_ns: NDArray[np.int64]) -> list[Gap]:
    edges_ns = [track.start_ns, *times_ns.tolist(), track.end_ns]
    places, counts = np.unique(np.searchsorted(times_ns, oversize_ns), return_counts=True)
    return [
        _gap(track, edges_ns[place], edges_ns[place + 1], count, "oversize")
        for place, count in zip(places.tolist(), counts.tolist(), strict=True)
    ]


def _gap(track: Track, before_ns: int, after_ns: int, missing: int, cause: GapCause) -> Gap:
    return Gap(
        start_ns=max(before_ns, track.start_ns), end_ns=min(after_ns, track.end_ns), missing=missing, cause=cause
    )


def _count_inside(track: Track, before_ns: int, after_ns: int, missing: int) -> int:
    """How many of `missing` messages, spread evenly between two times, lie inside the window."""
    if before_ns == after_ns:
        return missing

    def up_to(time_ns: int) -> int:
        return min(max((time_ns - before_ns) * (missing + 1) // (after_ns - before_ns), 0), missing)

    return up_to(track.end_ns) - up_to(track.start_ns)


def _affected_ticks(evidence: Evidence, track: Track, gap: Gap) -> list[int]:
    """The ticks from when the first missing message was due until the next one came. For steps, those not there."""
    signal = evidence.signals.get("tick")
    if signal is None:
        return []
    times_ns, ticks = signal.time_ns, signal.values
    if signal.topic == track.channel.topic:
        before, after = ticks[times_ns <= gap.start_ns], ticks[times_ns >= gap.end_ns]
        first = int(before[-1]) + 1 if len(before) else int(after[0]) - gap.missing if len(after) else 0
        end = min(first + gap.missing, int(after[0])) if len(after) else first + gap.missing
        return list(range(max(first, 0), end)[:MAX_TICKS_IN_A_GAP])
    due_ns = gap.start_ns + (gap.end_ns - gap.start_ns) / (gap.missing + 1) / 2
    reaches_the_end = gap.end_ns == track.end_ns and track.end_ns not in track.window_ns
    affected = ticks[(times_ns > due_ns) & (times_ns < gap.end_ns + reaches_the_end)]
    return [int(tick) for tick in affected[:MAX_TICKS_IN_A_GAP]]
