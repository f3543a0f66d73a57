"""The window clock, which places records and ends windows. It reads no time itself: it is told."""

from __future__ import annotations

import struct
from bisect import bisect_right
from collections import deque
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from g1_flight_recorder.bundle.incident import ClockEvent
from g1_flight_recorder.bundle.records import Sample
from g1_flight_recorder.host import SIM_CLOCK
from g1_flight_recorder.recorder.ring import RingTime

WALL_STEP_NS = 20_000_000
PAUSE_NS = 1_000_000_000
# A stamp this far from /clock is on some other clock, such as the wall clock of a node without use_sim_time.
FOREIGN_STAMP_NS = 3600 * 10**9
# For this long after a restart, a message may still come from the run before it.
STRAGGLER_NS = 1_000_000_000
# Drains are at most half a second apart, unless the process was held up.
STALL_NS = 750_000_000
# What waited for the recorder, messages and requests alike, arrives within this time.
BACKLOG_NS = 2 * 10**9
MAX_EVENTS = 256
MAX_READINGS = 40_000

_STAMPS = (struct.Struct(">iI"), struct.Struct("<iI"))


def leading_stamp_ns(payload: bytes) -> int:
    """The time that a CDR message begins with, or 0."""
    if len(payload) < 12:
        return 0
    seconds, nanoseconds = _STAMPS[payload[1] & 1].unpack_from(payload, 4)
    return int(seconds * 10**9 + nanoseconds)


class Stall(NamedTuple):
    """The recorder took no messages for `real_ns`, between these window times."""

    epoch: int
    start_ns: int
    end_ns: int
    real_ns: int


class MonotonicClock:
    """The host's monotonic clock. A record's place is its receive time.

    Attributes:
        earlier_ns: The reading before the last.
        resumed_ns: When the last stall ended.
        recent_stall_ns: When a stall began, on the monotonic clock, until BACKLOG_NS after its end.
    """

    def __init__(self, clock_id: str, monotonic_ns: int, wall_ns: int) -> None:
        self.clock_id = clock_id
        self.epoch = 0
        self.events: deque[ClockEvent] = deque(maxlen=MAX_EVENTS)
        self.monotonic_ns = self.drained_ns = monotonic_ns
        self.wall_ns = wall_ns
        self._offsets_ns = (wall_ns - monotonic_ns,) * 2
        self.earlier_ns = monotonic_ns
        self.stalls: deque[Stall] = deque(maxlen=MAX_EVENTS)
        self.recent_stall_ns: int | None = None
        self.resumed_ns = 0

    @property
    def now_ns(self) -> int:
        """The window time."""
        return self.monotonic_ns

    @property
    def log_offset_ns(self) -> int:
        """What turns window time into a bundle's log time."""
        return self._offsets_ns[0]

    def advance(self, monotonic_ns: int, wall_ns: int, drained_ns: int | None = None) -> None:
        """Take a reading of both of the host's clocks. Every message from before `drained_ns` has been taken."""
        self.drained_ns = monotonic_ns if drained_ns is None else drained_ns
        self._offsets_ns = (wall_ns - monotonic_ns, self._offsets_ns[0])
        self.earlier_ns, self.monotonic_ns, self.wall_ns = self.monotonic_ns, monotonic_ns, wall_ns
        if (real_ns := monotonic_ns - self.earlier_ns) > STALL_NS:
            self.recent_stall_ns, self.resumed_ns = self.recent_stall_ns or self.earlier_ns, monotonic_ns
            start_ns = self.time_at(self.earlier_ns)
            self.stalls.append(Stall(self.epoch, start_ns, start_ns + real_ns, real_ns))
        elif monotonic_ns - self.resumed_ns > BACKLOG_NS:
            self.recent_stall_ns = None
        if abs(step_ns := self._offsets_ns[0] - self._offsets_ns[1]) > WALL_STEP_NS:
            self._note(ClockEvent(kind="wall_step", time_ns=self.now_ns, amount_ns=step_ns, receive_ns=monotonic_ns))

    def time_at(self, monotonic_ns: int) -> int:
        """What the window time was at an earlier monotonic time."""
        return monotonic_ns

    def arrivals_ns(self, wall_stamps_ns: Iterable[int]) -> list[int]:
        """Monotonic times for the middleware's wall stamps since the last reading. A stamp of 0 gives now."""
        now_ns, (offset_ns, before_ns) = self.monotonic_ns, self._offsets_ns
        if abs(offset_ns - before_ns) <= WALL_STEP_NS:
            # A message can wait in the middleware across a step, but not for longer than this.
            oldest_ns = self.earlier_ns - PAUSE_NS
            return [time if oldest_ns < (time := stamp - offset_ns) < now_ns else now_ns for stamp in wall_stamps_ns]
        middle_ns = (self.earlier_ns + now_ns) // 2
        nearest = (min(s - offset_ns, s - before_ns, key=lambda time: abs(time - middle_ns)) for s in wall_stamps_ns)
        return [time if self.earlier_ns - WALL_STEP_NS < time < now_ns else now_ns for time in nearest]

    def place(self, samples: Sequence[Sample], *, stamped: bool) -> list[RingTime]:
        """Where each sample lies on the window clock."""
        return [(0, sample[1]) for sample in samples]

    def _note(self, event: ClockEvent) -> None:
        event.epoch = self.epoch
        self.events.append(event)


class SimClock(MonotonicClock):
    """`/clock`. A record's place is its own stamp, or else the last reading that arrived before it.

    Going back starts a new epoch. Until the first reading, the newest stamp stands in for the clock.

    Attributes:
        moved_ns: When the clock last changed, on the monotonic clock.
        first_ns: The first reading.
    """

    def __init__(self, monotonic_ns: int, wall_ns: int) -> None:
        super().__init__(SIM_CLOCK, monotonic_ns, wall_ns)
        self.moved_ns = monotonic_ns
        self.first_ns: int | None = None
        self._sim_ns = 0
        self._receives_ns: list[int] = []
        self._moments: list[RingTime] = []
        self._restart: ClockEvent | None = None
        self._restart_seen_ns = 0

    @property
    def now_ns(self) -> int:
        return self._sim_ns

    @property
    def log_offset_ns(self) -> int:
        return 0

    @property
    def is_set(self) -> bool:
        """Whether a `/clock` message has come."""
        return bool(self._moments)

    def time_at(self, monotonic_ns: int) -> int:
        first = bisect_right(self._moments, (self.epoch, -1))
        if first == len(self._moments):
            return self._sim_ns - (self.monotonic_ns - monotonic_ns)
        if (row := bisect_right(self._receives_ns, monotonic_ns) - 1) >= first:
            return self._moments[row][1]
        return max(self._moments[first][1] - (self._receives_ns[first] - monotonic_ns), 0)

    def feed(self, receive_ns: int, sim_ns: int) -> None:
        """Take one `/clock` message."""
        # Before the first reading, a stamp from another clock may have stood in for this one.
        if sim_ns < self._sim_ns - (0 if self.is_set else FOREIGN_STAMP_NS):
            last_ns = self._receives_ns[-1] if self.is_set else receive_ns
            self._restart = ClockEvent(kind="restart", time_ns=self._sim_ns, amount_ns=sim_ns, receive_ns=last_ns)
            self._restart_seen_ns = receive_ns
            self._note(self._restart)
            self.epoch += 1
        elif self.is_set and sim_ns > self._sim_ns and receive_ns - self.moved_ns > PAUSE_NS:
            paused_ns = receive_ns - self.moved_ns
            self._note(ClockEvent(kind="pause", time_ns=self._sim_ns, amount_ns=paused_ns, receive_ns=self.moved_ns))
        if not self.is_set:
            self.first_ns = sim_ns
        if sim_ns != self._sim_ns or not self.is_set:
            self.moved_ns = receive_ns
        self._sim_ns = sim_ns
        self._receives_ns.append(receive_ns)
        self._moments.append((self.epoch, sim_ns))
        if len(self._moments) > MAX_READINGS:
            del self._receives_ns[: MAX_READINGS // 2], self._moments[: MAX_READINGS // 2]

    def place(self, samples: Sequence[Sample], *, stamped: bool) -> list[RingTime]:
        return [self._moment(sample[1], leading_stamp_ns(sample[0]) if stamped else 0) for sample in samples]

    def _moment(self, receive_ns: int, stamp_ns: int) -> RingTime:
        if not self.is_set:
            if stamp_ns > self._sim_ns:
                self._sim_ns, self.moved_ns = stamp_ns, receive_ns
            return 0, stamp_ns if stamp_ns > 0 else self._sim_ns
        epoch, clock_ns = self._moments[max(bisect_right(self._receives_ns, receive_ns) - 1, 0)]
        if stamp_ns <= 0:
            return epoch, clock_ns
        if (restart := self._restart) and restart.receive_ns < receive_ns < self._restart_seen_ns + STRAGGLER_NS:
            new_ns = clock_ns if epoch > restart.epoch else restart.amount_ns
            is_new = abs(stamp_ns - new_ns) < abs(stamp_ns - restart.time_ns)
            epoch, clock_ns = (restart.epoch + 1, new_ns) if is_new else (restart.epoch, restart.time_ns)
        return epoch, stamp_ns if abs(stamp_ns - clock_ns) < FOREIGN_STAMP_NS else clock_ns
