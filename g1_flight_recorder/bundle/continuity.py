"""Finds what is missing from a channel: gaps by time, and losses by sequence number or by the robot's tick."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from g1_flight_recorder.bundle.evidence import Evidence, Track
from g1_flight_recorder.bundle.incident import Drops
from g1_flight_recorder.bundle.manifest import Gap, GapCause
from g1_flight_recorder.bundle.records import OUTSIDE, OVERSIZE
from g1_flight_recorder.host import SIM_CLOCK
from g1_flight_recorder.robots.wire import TICK_NS
from g1_flight_recorder.signals.timing import GAP_PERIODS, JITTER_NS, MIN_MESSAGES, longest_step_ns, usual_period_ns

MAX_TICKS_IN_A_GAP = 10_000
# A channel with no declared rate may pause for this long: a controller may change from 1 kHz to 50 Hz.
LEAST_LEARNED_GAP_NS = 30_000_000
# A late tick is made up for within this many messages. A lost message never is.
CATCH_UP_MESSAGES = 8
# These repeat only while something lasts, so their silence means nothing.
_OCCASIONAL = ("guard_event", "identity", "remote")


@dataclass(frozen=True)
class Continuity:
    """How whole a channel is.

    Attributes:
        begins_ns: The time of the first message, or the window's start if there was one before it.
        tolerance_ns: The longest silence that is no gap; None without a `rate_hz`.
        period_ns: By `rate_hz`, or else by the channel's own pace. None if it was not periodic.
        inferred: Those of the gaps that only its own pace or the tick shows. Manifests with `gap_rules` 1 lack them.
        lost_by_tick: The part of `lost` that only the tick shows.
    """

    gaps: list[Gap]
    drops: Drops
    lost: int | None
    begins_ns: int | None
    tolerance_ns: float | None
    period_ns: float | None
    inferred: list[Gap]
    lost_by_tick: int


def continuity(evidence: Evidence, track: Track) -> Continuity:
    """Judge one channel."""
    rows = track.live
    inside = rows["flags"] & OUTSIDE == 0
    oversize_ns = rows["window_ns"][inside & (rows["flags"] & OVERSIZE != 0)]
    times_ns = np.sort(rows["window_ns"][~inside | (rows["flags"] & OVERSIZE == 0)])
    tolerance_ns = _tolerance_ns(evidence, track)

    declared_ns = 1e9 / track.channel.kept_rate_hz if track.channel.kept_rate_hz else None
    period_ns, longest_ns = (declared_ns, tolerance_ns) if declared_ns else _own_pace_ns(track)
    silences, losses, by_tick = _silences(track, times_ns, period_ns, longest_ns), _losses(track), _tick_losses(track)
    counted = [*_oversize(track, times_ns, oversize_ns), *losses]
    gaps = {(gap.start_ns, gap.end_ns): gap for gap in (*silences, *by_tick, *counted)}
    certain = {(gap.start_ns, gap.end_ns) for gap in (*counted, *(silences if declared_ns else ()))}
    for gap in gaps.values():
        gap.ticks = _affected_ticks(evidence, track, gap)

    drops = evidence.incident.drops.get(track.channel.topic, Drops()).model_copy(update={"oversize": len(oversize_ns)})
    numbered = bool(track.rows["sequence"].any())
    dropped = drops.byte_bound + drops.oversize + drops.no_space + (0 if numbered else drops.torn)
    lost_by_tick = sum(gap.missing for gap in by_tick if gaps[gap.start_ns, gap.end_ns] is gap)
    lost = sum(gap.missing for gap in losses) + dropped + lost_by_tick if numbered or dropped or lost_by_tick else None
    begins_ns = max(int(times_ns[0]), track.start_ns) if len(times_ns) else None
    listed, inferred = [gaps[span] for span in sorted(gaps)], [gaps[span] for span in gaps.keys() - certain]
    return Continuity(listed, drops, lost, begins_ns, tolerance_ns, period_ns, inferred, lost_by_tick)


def _tolerance_ns(evidence: Evidence, track: Track) -> float | None:
    channel = track.channel
    if not channel.rate_hz or not channel.kept_rate_hz:
        return None
    period_ns = 1e9 / channel.kept_rate_hz
    by_stamp = evidence.incident.run.clock_id == SIM_CLOCK and track.source and track.source.schema.has_header
    jitter_ns = 0 if by_stamp else JITTER_NS + track.facts.receive_uncertainty_ns
    thinning_ns = 1e9 / channel.rate_hz if channel.kept_rate_hz < channel.rate_hz else 0
    return max(GAP_PERIODS * period_ns, period_ns + jitter_ns) + thinning_ns


def _own_pace_ns(track: Track) -> tuple[float | None, float | None]:
    """The period of a channel that turned out to be periodic, and the longest silence that is then no gap."""
    source = track.source
    if source and source.role.name in _OCCASIONAL:
        return None, None
    receive_ns, best_ns = (source.time_ns, source.best.time_ns) if source and source.columns else [track.window_ns] * 2
    if not (period_ns := usual_period_ns(best_ns)):
        return None, None
    late_ns = max(track.facts.receive_uncertainty_ns, float(np.percentile(receive_ns - best_ns, 99)))
    return period_ns, max(longest_step_ns(period_ns, late_ns), LEAST_LEARNED_GAP_NS)


def _tick_losses(track: Track) -> list[Gap]:
    """Without sequence numbers, a loss shows as a step of the robot's tick that the next messages don't make up for."""
    source = track.source
    if not source or not source.role.clock or source.capture_ns is None or track.rows["sequence"].any():
        return []
    counts = 1 + track.stored["skipped"][source.columns.decodable][1:].astype(np.int64)
    steps_ns, waits_ns = np.diff(source.capture_ns), np.diff(source.time_ns)
    if len(steps_ns) < MIN_MESSAGES or (period_ns := float(np.median(steps_ns / counts))) <= 0:
        return []
    # A restart is no loss, and neither is a step that the receive times don't allow.
    plausible = (steps_ns >= 0) & (steps_ns <= waits_ns + track.facts.receive_uncertainty_ns + LEAST_LEARNED_GAP_NS)
    extra_ns = np.where(plausible, steps_ns - counts * period_ns, 0)
    behind_ns = np.pad(np.append(0, extra_ns).cumsum(), CATCH_UP_MESSAGES - 1, "edge")
    least_ns = np.lib.stride_tricks.sliding_window_view(behind_ns, CATCH_UP_MESSAGES).min(axis=1)
    kept_ns = least_ns[CATCH_UP_MESSAGES:] - least_ns[: len(steps_ns)]
    allowed_ns = np.maximum(TICK_NS, period_ns * np.maximum(0.5, 0.2 * counts))
    gaps: dict[tuple[int, int], Gap] = {}
    for row in np.flatnonzero((extra_ns > allowed_ns) & (kept_ns > allowed_ns) & (waits_ns >= 0)):
        span = int(source.time_ns[row]), int(source.time_ns[row + 1])
        # Messages that were taken together have one receive time, and so may several gaps.
        missing = max(round(min(extra_ns[row], kept_ns[row]) / period_ns / counts[row]), 1)
        gaps[span] = _gap(track, *span, missing + (gaps[span].missing if span in gaps else 0), "lost")
    return list(gaps.values())


def _silences(
    track: Track, times_ns: NDArray[np.int64], period_ns: float | None, tolerance_ns: float | None
) -> list[Gap]:
    if tolerance_ns is None or period_ns is None or not len(times_ns):
        return []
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
