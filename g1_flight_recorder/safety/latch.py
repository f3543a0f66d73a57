"""One condition of a guard over time: arming, debounce, hysteresis and the loss of its input.

Changes carry the time of the sample that caused them, so they don't depend on how samples were batched.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from operator import sub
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
        at_once: Armed from the first sample. Otherwise it arms at the first healthy one. A gap in its input
            doesn't undo that, unless it was tripped.
        timeout_ns: It is unavailable after this long with no sample. With None, the last sample holds.

    Attributes:
        part: The joint or sensor that it stands for. Its trip is news even while its guard is tripped for another.
        ends_with_run: The clean end of a controller's run disarms it.
        keeps_trip: Once tripped it doesn't time out, so a slow input that stays bad trips it only once.
    """

    def __init__(
        self, name: str, settings: GuardSettings, changes: list[Change], at_once: bool, timeout_ns: int | None
    ) -> None:
        self.name = name
        self.part, self.ends_with_run, self.keeps_trip = "", False, False
        self._at_once = at_once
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
        clear: Sequence[bool] | None = None,
    ) -> None:
        """Take each sample's verdict. `clear` is what a tripped latch needs, if more than not being bad."""
        for row, time_ns in enumerate(times_ns):
            self.advance(time_ns)
            self._last_ns = time_ns
            if self.state == UNAVAILABLE:
                if bad[row] and not (self._at_once or self._lapsed):
                    self.unarmed_because = f"not armed, as {explain(row).detail}"
                    continue
                turning = self._turning
                self._become(time_ns, OK, ChangeDetail())
                self._turning = turning
            contrary = bad[row] if self.state == OK else clear[row] if clear else not bad[row]
            if not contrary:
                self._turning = None
                continue
            self._turning = self._turning or (time_ns, explain(row) if self.state == OK else ChangeDetail())
            if time_ns - self._turning[0] >= self._waits_ns[self.state]:
                self._turn(time_ns, explain(row) if self.state == OK else ChangeDetail())

    def all_healthy(self, times_ns: Sequence[int]) -> None:
        """`judge` for samples that are all healthy. It costs next to nothing while the latch is ok."""
        if self.state == OK and not self._turning and self._no_gap(times_ns, self._timeout_ns or math.inf):
            self._last_ns = times_ns[-1]
        else:
            self.judge(times_ns, [False] * len(times_ns), lambda _: ChangeDetail())

    def bound(
        self, times_ns: Sequence[int], signal: Values, lower: Any, upper: Any, hysteresis: float, unit: str
    ) -> None:
        """Judge `lower <= value <= upper` for every column. The bounds are finite, so NaN and infinity fail."""
        inside = (signal.values >= lower) & (signal.values <= upper)
        if self.state == OK and np.count_nonzero(inside) == inside.size:
            self.all_healthy(times_ns)
            return
        values, inside = signal.values.reshape(len(times_ns), -1), inside.reshape(len(times_ns), -1)
        clear = (values >= lower + hysteresis) & (values <= upper - hysteresis)

        def explain(row: int) -> ChangeDetail:
            return worst_value(self.name, values[row], signal.labels, lower, upper, unit)

        self.judge(times_ns, (~inside.all(axis=1)).tolist(), explain, clear.all(axis=1).tolist())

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
            if self.keeps_trip and self.state == TRIPPED:
                return
            # A slow input times out between any two samples. It must stay armed, and its debounce must run out.
            kept = (True, self._turning) if self.state == OK or self._lapsed else (False, None)
            self.disarm(due_ns, f"{self.name} no longer arrives")
            self._lapsed, self._turning = kept

    def excuse(self, away_ns: int, now_ns: int) -> None:
        """Don't count the last `away_ns` as silence: it was the watcher that didn't listen."""
        self._last_ns, self._excused_ns = self._silent_since(), (now_ns - away_ns, now_ns)

    def arm(self) -> None:
        """Judge the next sample as after a gap in a healthy input."""
        self._lapsed = True

    def end_run(self, time_ns: int) -> None:
        """The controller has ended its run cleanly."""
        self.disarm(time_ns, "the controller ended its run")

    def disarm(self, time_ns: int, why: str) -> None:
        """Become unavailable, until the next sample arms it."""
        self.unarmed_because, self._lapsed, self._turning = "", False, None
        if self.state != UNAVAILABLE:
            self._become(time_ns, UNAVAILABLE, ChangeDetail(why))

    def _no_gap(self, times_ns: Sequence[int], limit_ns: float) -> bool:
        last_ns = self._last_ns
        return times_ns[-1] - last_ns <= limit_ns or max(map(sub, times_ns, [last_ns, *times_ns])) <= limit_ns

    def _silent_since(self) -> int:
        from_ns, until_ns = self._excused_ns
        return self._last_ns + max(until_ns - max(from_ns, self._last_ns), 0)

    def _turn(self, time_ns: int, evidence: ChangeDetail) -> None:
        self._become(time_ns, TRIPPED if self.state == OK else OK, evidence)

    def _become(self, time_ns: int, state: int, evidence: ChangeDetail) -> None:
        self.state, self._lapsed, self._turning, self.unarmed_because = state, False, None, ""
        # The end of a run can arrive after a later sample. Changes must still sort in the order they were made.
        self._changed_ns = max(time_ns, self._changed_ns)
        self._changes.append(Change(self._changed_ns, self, state, evidence))


def column_name(labels: Sequence[str], column: int, width: int) -> str:
    """What reports call one column of a signal."""
    return labels[column] if column < len(labels) else f"[{column}]" if width > 1 else ""


def worst_value(
    name: str, values: NDArray[Any], labels: Sequence[str], lower: Any, upper: Any, unit: str
) -> ChangeDetail:
    """Words for the column of one sample that is furthest out of its range."""
    values, lower, upper = np.broadcast_arrays(values.astype(np.float64), lower, upper)
    with np.errstate(over="ignore"):
        column = int(np.maximum(lower - values, values - upper).argmax())  # A NaN counts as the greatest.
    subject = column_name(labels, column, len(values))
    what, value = f"{name} of {subject}" if subject else name, float(values[column])
    if not math.isfinite(value):
        return ChangeDetail(f"{what} is {value}", subject, value, math.nan)
    side, limit = ("below", lower[column]) if value < lower[column] else ("above", upper[column])
    return ChangeDetail(f"{what} is {f'{value:.4g} {unit}'.strip()}, {side} {limit:.4g}", subject, value, float(limit))
