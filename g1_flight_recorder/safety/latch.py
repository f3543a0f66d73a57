"""One condition of a guard over time: arming, debounce, hysteresis and the loss of its input.

Changes carry the time of the sample that caused them, so they don't depend on how samples were batched.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from g1_flight_recorder.message_codes import OK, TRIPPED, UNAVAILABLE
from g1_flight_recorder.profile.base import to_ns
from g1_flight_recorder.profile.safety import GuardSettings
from g1_flight_recorder.signals.role import Values


class ChangeDetail(NamedTuple):
    """Why a state changed. `subject` is the joint, topic or controller concerned."""

    detail: str = ""
    subject: str = ""
    value: float = 0.0
    limit: float = 0.0


class Change(NamedTuple):
    """A latch took a new state."""

    time_ns: int
    latch: Latch
    state: int
    evidence: ChangeDetail


class Latch:
    """A condition that is judged sample by sample.

    Args:
        name: Names its input in reports.
        changes: Where it appends its changes.
        on_commands: Armed from the first sample. Otherwise it arms at the first healthy one. A gap in its input
            doesn't undo that, unless it was tripped.
        timeout_ns: It is unavailable after this long with no sample. With None, the last sample holds.
    """

    def __init__(
        self, name: str, settings: GuardSettings, changes: list[Change], on_commands: bool, timeout_ns: int | None
    ) -> None:
        self.name = name
        self.on_commands = on_commands
        self.state = UNAVAILABLE
        self.unarmed_because = ""
        self._waits_ns = {OK: to_ns(settings.debounce_s), TRIPPED: to_ns(settings.clear_s)}
        self._changes = changes
        self._timeout_ns = timeout_ns
        self._lapsed = False
        self._last_ns = self._changed_ns = 0
        self._excused_ns = (0, 0)
        self._turning: tuple[int, ChangeDetail] | None = None

    def judge(
        self,
        times_ns: Sequence[int],
        bad: Sequence[bool],
        explain: Callable[[int], ChangeDetail],
        well: Sequence[bool] | None = None,
    ) -> None:
        """Take each sample's verdict. `well` is what a tripped latch needs, if more than not being bad."""
        for row, time_ns in enumerate(times_ns):
            self.advance(time_ns)
            self._last_ns = time_ns
            if self.state == UNAVAILABLE:
                if bad[row] and not (self.on_commands or self._lapsed):
                    self.unarmed_because = f"not armed, as {explain(row).detail}"
                    continue
                turning = self._turning
                self._become(time_ns, OK, ChangeDetail())
                self._turning = turning
            contrary = bad[row] if self.state == OK else well[row] if well else not bad[row]
            if not contrary:
                self._turning = None
                continue
            self._turning = self._turning or (time_ns, explain(row) if self.state == OK else ChangeDetail())
            if time_ns - self._turning[0] >= self._waits_ns[self.state]:
                self._turn(time_ns, explain(row) if self.state == OK else ChangeDetail())

    def all_well(self, times_ns: Sequence[int]) -> None:
        """`judge` for samples that are all healthy. It costs next to nothing while the latch is ok."""
        if self.state == OK and not self._turning and times_ns[-1] - self._last_ns <= (self._timeout_ns or math.inf):
            self._last_ns = times_ns[-1]
        else:
            self.judge(times_ns, [False] * len(times_ns), lambda _: ChangeDetail())

    def bound(
        self, times_ns: Sequence[int], signal: Values, lower: Any, upper: Any, hysteresis: float, unit: str
    ) -> None:
        """Judge `lower <= value <= upper` for every column. The bounds are finite, so NaN and infinity fail."""
        inside = (signal.values >= lower) & (signal.values <= upper)
        if self.state == OK and np.count_nonzero(inside) == inside.size:
            self.all_well(times_ns)
            return
        values, inside = signal.values.reshape(len(times_ns), -1), inside.reshape(len(times_ns), -1)
        well = (values >= lower + hysteresis) & (values <= upper - hysteresis)

        def explain(row: int) -> ChangeDetail:
            return _worst(self.name, values[row], signal.labels, lower, upper, unit)

        self.judge(times_ns, (~inside.all(axis=1)).tolist(), explain, well.all(axis=1).tolist())

    def pulse(self, time_ns: int, evidence: ChangeDetail) -> None:
        """Trip now, with no debounce, and clear unless this is repeated."""
        self.advance(time_ns)
        if self.state != TRIPPED:
            self._become(time_ns, TRIPPED, evidence)
        self._turning = (time_ns, ChangeDetail())

    def advance(self, now_ns: int) -> None:
        """Let time pass with no sample."""
        if self._timeout_ns is None:
            if self._turning and now_ns > (due_ns := self._turning[0] + self._waits_ns[self.state]):
                self._turn(due_ns, self._turning[1])
        elif now_ns - self._last_ns > self._timeout_ns and now_ns > (due_ns := self._silent_since() + self._timeout_ns):
            # A slow input times out between any two samples. It must stay armed, and its debounce must run out.
            kept = (True, self._turning) if self.state == OK or self._lapsed else (False, None)
            self.disarm(due_ns, f"{self.name} no longer arrives")
            self._lapsed, self._turning = kept

    def excuse(self, away_ns: int, now_ns: int) -> None:
        """Don't count the last `away_ns` as silence: it was the watcher that didn't listen."""
        self._last_ns, self._excused_ns = self._silent_since(), (now_ns - away_ns, now_ns)

    def disarm(self, time_ns: int, why: str) -> None:
        """Become unavailable, until the next sample arms it."""
        self.unarmed_because, self._lapsed, self._turning = "", False, None
        if self.state != UNAVAILABLE:
            self._become(time_ns, UNAVAILABLE, ChangeDetail(why))

    def _silent_since(self) -> int:
        from_ns, until_ns = self._excused_ns
        return self._last_ns + max(until_ns - max(from_ns, self._last_ns), 0)

    def _turn(self, time_ns: int, evidence: ChangeDetail) -> None:
        self._become(time_ns, TRIPPED if self.state == OK else OK, evidence)

    def _become(self, time_ns: int, state: int, evidence: ChangeDetail) -> None:
        self.state, self._lapsed, self._turning, self.unarmed_because = state, False, None, ""
        # The end of a run can be heard after a later sample. Changes must still sort in the order they were made.
        self._changed_ns = max(time_ns, self._changed_ns)
        self._changes.append(Change(self._changed_ns, self, state, evidence))


class Silence(Latch):
    """Trips when `limit_ns`, plus the debounce, passes with no beat. The first beat arms it. `name` is the topic."""

    def __init__(
        self, name: str, settings: GuardSettings, changes: list[Change], on_commands: bool, limit_ns: int
    ) -> None:
        super().__init__(name, settings, changes, on_commands, None)
        self._limit_ns = limit_ns + self._waits_ns[OK]

    @property
    def is_silent(self) -> bool:
        """Whether nothing has arrived since it tripped or was disarmed."""
        return self.state != OK and not self._turning

    def beat(self, times_ns: Sequence[int]) -> None:
        """Something arrived at each of these times."""
        if self.state == OK and times_ns[-1] - self._last_ns <= self._limit_ns:
            self._last_ns = times_ns[-1]
        else:
            self.judge(times_ns, [False] * len(times_ns), lambda _: ChangeDetail())

    def advance(self, now_ns: int) -> None:
        if now_ns - self._last_ns > self._limit_ns and now_ns > (due_ns := self._silent_since() + self._limit_ns):
            self._turning = None
            if self.state == OK:
                limit_s = self._limit_ns / 1e9
                evidence = ChangeDetail(f"{self.name} was silent for {limit_s:g} s", self.name, limit_s, limit_s)
                self._become(due_ns, TRIPPED, evidence)


def _worst(name: str, values: NDArray[Any], labels: Sequence[str], lower: Any, upper: Any, unit: str) -> ChangeDetail:
    values, lower, upper = np.broadcast_arrays(values.astype(np.float64), lower, upper)
    with np.errstate(over="ignore"):
        column = int(np.maximum(lower - values, values - upper).argmax())  # A NaN counts as the greatest.
    subject = labels[column] if column < len(labels) else f"[{column}]" if len(values) > 1 else ""
    what, value = f"{name} of {subject}" if subject else name, float(values[column])
    if not math.isfinite(value):
        return ChangeDetail(f"{what} is {value}", subject, value, math.nan)
    side, limit = ("below", lower[column]) if value < lower[column] else ("above", upper[column])
    return ChangeDetail(f"{what} is {f'{value:.4g} {unit}'.strip()}, {side} {limit:.4g}", subject, value, float(limit))
