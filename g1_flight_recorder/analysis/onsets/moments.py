"""When something happened, as well as the clocks can tell, and whether one moment is surely before another."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from g1_flight_recorder.analysis.reading import Reading
from g1_flight_recorder.bundle.robot_clock import ASSUMED_TRANSIT_NS
from g1_flight_recorder.host import SIM_CLOCK
from g1_flight_recorder.robots.wire import TICK_NS
from g1_flight_recorder.signals import Signal

# A message with no stamp is placed by the last /clock before it. This is a usual period of that topic.
SIM_CLOCK_STEP_NS = 20_000_000


@dataclass(frozen=True)
class Moment:
    """A time.

    Attributes:
        time_ns: On the window clock.
        clock: What it was read from. Moments of one clock are ordered by `own_ns`, with no uncertainty.
        uncertainty_ns: Of `time_ns`. Infinite for a clock that is not synchronised.
        unseen_ns: How much earlier it may have begun: the time since the sample before.
    """

    time_ns: int
    clock: str
    own_ns: int
    uncertainty_ns: float = 0
    unseen_ns: float = 0

    def precedes(self, other: Moment) -> bool:
        """Whether the clocks leave no doubt that this came first."""
        if self.clock == other.clock:
            lead_ns, doubt_ns = other.own_ns - self.own_ns, other.unseen_ns
        else:
            lead_ns = other.time_ns - self.time_ns
            doubt_ns = other.unseen_ns + self.uncertainty_ns + other.uncertainty_ns
        return lead_ns > 0 and lead_ns >= doubt_ns


def sample_moment(reading: Reading, signal: Signal, row: int, *, present: bool, per_tick: bool = False) -> Moment:
    """When something began that one sample of a signal is the first to show."""
    times_ns = signal.time_ns
    unseen_ns = math.inf if present else 0 if per_tick or not row else int(times_ns[row] - times_ns[row - 1])
    return replace(moment_of(reading, signal.topic, times_ns[row]), unseen_ns=unseen_ns)


def moment_of(reading: Reading, topic: str, window_ns: int, *, row: int | None = None) -> Moment:
    """When the message that a channel has at `window_ns` was made. `row` picks one of several with that time."""
    source, window_ns = reading.sources.get(topic), int(window_ns)
    if not (source and source.columns):
        return arrival(reading, topic, window_ns)
    if row is None:
        times_ns = source.time_ns if source.role.name == "policy_step" else source.best.time_ns
        row = int(np.abs(times_ns - window_ns).argmin())
    captured_ns = source.capture_ns
    if source.role.clock and source.best.basis in ("sender", "tick"):
        # A tick is rounded down, and even the quickest message was some time on its way.
        return Moment(window_ns, source.role.clock.clock_id, window_ns, TICK_NS + ASSUMED_TRANSIT_NS)
    named = captured_ns is not None and "clock_id" in source.schema.field_names
    if captured_ns is not None and named and (clock_id := source.schema.decode(source.columns.payloads[row]).clock_id):
        return on_clock(reading, clock_id, int(captured_ns[row]), window_ns)
    return arrival(reading, topic, window_ns)


def on_clock(reading: Reading, clock_id: str, own_ns: int, near_ns: int) -> Moment:
    """A reading of a named clock. `near_ns` places it, for the eye only, if that clock is not synchronised."""
    if clock_id == reading.manifest.window.clock_id:
        return Moment(own_ns, clock_id, own_ns)
    for clock in reading.manifest.clocks:
        if clock.clock_id == clock_id and clock.status != "unsynchronised":
            return Moment(own_ns + (clock.offset_ns or 0), clock_id, own_ns, clock.uncertainty_ns or 0)
    return Moment(near_ns, clock_id, own_ns, math.inf)


def arrival(reading: Reading, topic: str, window_ns: int) -> Moment:
    """A time that only the recorder's placing of a channel's messages gives."""
    source, clock_id = reading.sources.get(topic), reading.manifest.window.clock_id
    by_stamp = clock_id == SIM_CLOCK and source and source.schema.has_header
    if by_stamp or reading.manifest.origin.kind == "embedded":
        return Moment(window_ns, clock_id, window_ns)
    blur_ns = reading.tracks[topic].facts.receive_uncertainty_ns if topic in reading.tracks else 0
    if source and source.columns and source.best.basis == "sender" and source.role.name != "policy_step":
        blur_ns = 0
    way_ns = SIM_CLOCK_STEP_NS if clock_id == SIM_CLOCK else ASSUMED_TRANSIT_NS
    return Moment(window_ns, f"arrival of {topic}", window_ns, blur_ns + way_ns)
