"""When an open incident ends, and how."""

from __future__ import annotations

from collections.abc import Sequence

from g1_flight_recorder.bundle.incident import ClockEvent, Incident
from g1_flight_recorder.bundle.opening import cut_short
from g1_flight_recorder.recorder.buffer import ChannelBuffer
from g1_flight_recorder.recorder.clocks import BACKLOG_NS, PAUSE_NS, MonotonicClock, SimClock
from g1_flight_recorder.recorder.requests import SIM_LEAD_NS
from g1_flight_recorder.recorder.spool import Spool

# A message can be on its way while the clock passes the end of the window. These are real times.
MIN_GRACE_NS = 20_000_000
SIM_MIN_GRACE_NS = 200_000_000
SIM_MAX_GRACE_NS = 1_000_000_000
# A simulator that stays paused for this long has its incident committed as cut short.
MAX_PAUSE_NS = 60 * 10**9


class Closer:
    """Judges open incidents against the window clock."""

    def __init__(self, clock: MonotonicClock, buffers: Sequence[ChannelBuffer]) -> None:
        self._clock = clock
        self._buffers = buffers

    def is_due(self, spool: Spool) -> bool:
        """Whether nothing more can come for this incident."""
        clock, incident = self._clock, spool.incident
        if clock.epoch != incident.epoch:
            return True
        if clock.now_ns < self._end_ns(incident):
            spool.reached_end_ns = None
            return isinstance(clock, SimClock) and self._has_stalled(clock, incident)
        if clock.monotonic_ns < spool.open_until_ns or self._awaits_backlog(spool):
            return False
        if spool.reached_end_ns is None:
            spool.reached_end_ns = clock.monotonic_ns
        waited_ns = clock.monotonic_ns - spool.reached_end_ns
        if not isinstance(clock, SimClock):
            return clock.drained_ns >= self._end_ns(incident) + MIN_GRACE_NS
        periodic = (buffer for buffer in self._buffers if buffer.channel.rate_hz and not buffer.channel.optional)
        caught_up = all(buffer.newest >= (clock.epoch, incident.window_ns(buffer.channel)[1]) for buffer in periodic)
        return waited_ns >= (SIM_MIN_GRACE_NS if caught_up else SIM_MAX_GRACE_NS)

    def finish(self, incident: Incident) -> None:
        """Set the status and the clock events of an incident that ends now."""
        restarts = (e for e in self._clock.events if e.kind == "restart" and e.epoch == incident.epoch)
        last_ns = next((event.time_ns for event in restarts), self._clock.now_ns)
        if last_ns < self._end_ns(incident):
            cut_short(incident, last_ns)
        if incident.resumed_salt is not None:
            incident.status = "salvaged"
        self.note_clock(incident)
        start_ns, end_ns = incident.window_ns()
        for stall in self._clock.stalls:
            if stall.epoch == incident.epoch and stall.end_ns > start_ns and stall.start_ns < end_ns:
                remark = (
                    f"The recorder was held up for {stall.real_ns / 1e9:.1f} s from "
                    f"{(stall.start_ns - incident.t0_ns) / 1e9:+.1f} s on. "
                    "From that time, the bundle has only the messages that DDS kept."
                )
                incident.remarks += [remark] * (remark not in incident.remarks)

    def note_clock(self, incident: Incident) -> None:
        """Give an incident what the clocks have done since its window began."""
        clock, (start_ns, _) = self._clock, incident.window_ns()
        incident.clock_events = []
        for event in clock.events:
            if event.kind == "restart" and event.epoch == incident.epoch - 1 and event.amount_ns > start_ns:
                incident.episode_start_ns = event.amount_ns
                incident.clock_events.append(event)
            elif event.epoch == incident.epoch and event.time_ns > start_ns:
                incident.clock_events.append(event)
        if isinstance(clock, SimClock):
            if start_ns < 0 and incident.episode_start_ns is None:
                incident.episode_start_ns = 0
            still_ns = clock.monotonic_ns - clock.moved_ns
            if not clock.is_set:
                incident.clock_events.append(ClockEvent(kind="unset", time_ns=clock.now_ns))
            elif still_ns > PAUSE_NS and clock.epoch == incident.epoch:
                pause = ClockEvent(kind="pause", time_ns=clock.now_ns, amount_ns=still_ns, epoch=clock.epoch)
                incident.clock_events.append(pause)

    def _awaits_backlog(self, spool: Spool) -> bool:
        """Messages and requests from a stall are still to come. A recorder that stalls again and again must end it."""
        clock = self._clock
        if clock.recent_stall_ns is None:
            return False
        spool.resumed_ns = spool.resumed_ns or clock.monotonic_ns
        return clock.monotonic_ns - spool.resumed_ns <= BACKLOG_NS

    def _end_ns(self, incident: Incident) -> int:
        return max(incident.window_ns(buffer.channel)[1] for buffer in self._buffers)

    def _has_stalled(self, clock: SimClock, incident: Incident) -> bool:
        if clock.is_set and incident.t0_ns > clock.now_ns + 2 * SIM_LEAD_NS:
            return True  # Its t0 was taken on trust before the first reading, and the clock is nowhere near it.
        patience_ns = MAX_PAUSE_NS if clock.is_set else max(self._end_ns(incident) - incident.t0_ns, PAUSE_NS)
        return clock.monotonic_ns - max(clock.moved_ns, incident.opened_receive_ns) > patience_ns
