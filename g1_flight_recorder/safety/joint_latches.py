"""A latch for each joint of a signal, at the cost of one latch while all joints are healthy."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from g1_flight_recorder.message_codes import OK
from g1_flight_recorder.profile.safety import GuardSettings
from g1_flight_recorder.safety.latch import Change, ChangeDetail, Latch, column_name, worst_value
from g1_flight_recorder.signals.role import Values

# A wider array, such as an image, is judged as a whole.
MAX_COLUMNS = 256


class JointLatches(Latch):
    """This latch stands for the healthy joints, and never trips. A joint has its own until it is healthy again."""

    def __init__(
        self, name: str, settings: GuardSettings, changes: list[Change], at_once: bool, timeout_ns: int | None
    ) -> None:
        super().__init__(name, settings, changes, at_once, timeout_ns)
        self.joints: dict[str, Latch] = {}
        self._unhealthy: dict[str, Latch] = {}
        self._new_latch = partial(Latch, name, settings, changes, at_once, timeout_ns)

    def judge_joints(
        self,
        times_ns: Sequence[int],
        labels: Sequence[str],
        bad: NDArray[np.bool_],
        clear: NDArray[np.bool_],
        explain: Callable[[int, int], ChangeDetail],
    ) -> None:
        """`judge` with a column of verdicts for each joint. `explain` takes a column and a row."""
        names = [column_name(labels, column, bad.shape[1]) for column in range(bad.shape[1])]
        for column in np.flatnonzero(bad.any(axis=0)):
            if names[column] not in self._unhealthy:
                self._split_off(names[column])
        judged, self._unhealthy = self._unhealthy, {}  # Time must not pass for them ahead of their own samples.
        super().all_healthy(times_ns)
        for column, name in enumerate(names):
            if latch := judged.get(name):
                latch.judge(times_ns, bad[:, column].tolist(), partial(explain, column), clear[:, column].tolist())
        self._keep(judged)

    def all_healthy(self, times_ns: Sequence[int]) -> None:
        judged = self._unhealthy
        if not judged:
            super().all_healthy(times_ns)
            return
        self._unhealthy = {}
        super().all_healthy(times_ns)
        for latch in judged.values():
            latch.all_healthy(times_ns)
        self._keep(judged)

    def bound(
        self, times_ns: Sequence[int], signal: Values, lower: Any, upper: Any, hysteresis: float, unit: str
    ) -> None:
        inside = (signal.values >= lower) & (signal.values <= upper)
        if not self._unhealthy and np.count_nonzero(inside) == inside.size:
            self.all_healthy(times_ns)
            return
        values, inside = signal.values.reshape(len(times_ns), -1), inside.reshape(len(times_ns), -1)
        clear = (values >= lower + hysteresis) & (values <= upper - hysteresis)
        width = values.shape[1]
        least, greatest = np.broadcast_to(lower, width), np.broadcast_to(upper, width)

        def explain(column: int, row: int) -> ChangeDetail:
            if width > MAX_COLUMNS:
                return worst_value(self.name, values[row], signal.labels, lower, upper, unit)
            own, name = slice(column, column + 1), column_name(signal.labels, column, width)
            return worst_value(self.name, values[row, own], [name], least[own], greatest[own], unit)

        if width > MAX_COLUMNS:
            inside, clear = inside.all(axis=1, keepdims=True), clear.all(axis=1, keepdims=True)
        self.judge_joints(times_ns, signal.labels, ~inside, clear, explain)

    def advance(self, now_ns: int) -> None:
        super().advance(now_ns)
        for latch in self._unhealthy.values():
            latch.advance(now_ns)

    def excuse(self, away_ns: int, now_ns: int) -> None:
        super().excuse(away_ns, now_ns)
        for latch in self._unhealthy.values():
            latch.excuse(away_ns, now_ns)

    def end_run(self, time_ns: int) -> None:
        super().end_run(time_ns)
        for latch in self._unhealthy.values():
            latch.end_run(time_ns)

    def _split_off(self, name: str) -> None:
        """Give a joint a latch of its own, with the past that it has shared with the others."""
        latch = self._unhealthy[name] = self.joints.setdefault(name, self._new_latch())
        latch.part, latch.keeps_trip, latch.state, latch._lapsed = name, self.keeps_trip, self.state, self._lapsed
        latch._last_ns, latch._excused_ns = self._last_ns, self._excused_ns
        latch._changed_ns = max(latch._changed_ns, self._changed_ns)
        if self.state == OK:
            self._changes.append(Change(latch._changed_ns, latch, OK, ChangeDetail()))

    def _keep(self, latches: dict[str, Latch]) -> None:
        self._unhealthy = {name: latch for name, latch in latches.items() if latch.state != OK or latch._turning}
        self.unarmed_because = next(filter(None, (latch.unarmed_because for latch in self._unhealthy.values())), "")
