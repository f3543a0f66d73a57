"""A latch on the time since a topic's last message."""

from __future__ import annotations

from collections.abc import Sequence

from g1_flight_recorder.message_codes import OK, TRIPPED, UNAVAILABLE
from g1_flight_recorder.profile.safety import GuardSettings
from g1_flight_recorder.safety.latch import Change, ChangeDetail, Latch


class SilenceLatch(Latch):
    """Trips when `limit_ns`, plus the debounce, passes with no beat. The first beat arms it. `name` is the topic."""

    def __init__(self, name: str, settings: GuardSettings, changes: list[Change], limit_ns: int) -> None:
        super().__init__(name, settings, changes, True, None)
        self.limit_ns = limit_ns + self._waits_ns[OK]
        self._expected = False

    @property
    def is_silent(self) -> bool:
        """Whether nothing has arrived since it tripped or was disarmed."""
        return self.state != OK and not self._turning

    def beat(self, times_ns: Sequence[int]) -> None:
        """Something arrived at each of these times."""
        self._expected = False
        if self.state == OK and self._no_gap(times_ns, self.limit_ns):
            self._last_ns = times_ns[-1]
        else:
            self.judge(times_ns, [False] * len(times_ns), lambda _: ChangeDetail())

    def expect(self, time_ns: int) -> None:
        """If it is unavailable, it trips unless something arrives within the limit from `time_ns`."""
        if self.state == UNAVAILABLE:
            self._expected, self._last_ns = True, time_ns

    def advance(self, now_ns: int) -> None:
        if now_ns - self._last_ns > self.limit_ns and now_ns > (due_ns := self._silent_since() + self.limit_ns):
            self._turning = None
            if self.state == OK or self._expected:
                self._run_out(due_ns, now_ns)

    def _run_out(self, due_ns: int, now_ns: int) -> None:
        self._expected, limit_s = False, self.limit_ns / 1e9
        evidence = ChangeDetail(f"{self.name} was silent for {limit_s:g} s", self.name, limit_s, limit_s)
        self._become(due_ns, TRIPPED, evidence)
