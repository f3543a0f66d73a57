"""Which of a run's disturbances act now. It is asked at every physics step, so it keeps its answer while that holds."""

from __future__ import annotations

from collections.abc import Sequence
from math import inf

from g1_flight_recorder.sim.disturbances import Disturbance, Same


class Timetable:
    """Call `move_to` with the time, and then ask `acting`. The answer holds up to `until_ns`."""

    def __init__(self, disturbances: Sequence[Disturbance]) -> None:
        self.disturbances = disturbances
        self._by_kind: dict[type[Disturbance], dict[int, Disturbance]] = {}
        self._from_ns, self.until_ns = inf, inf

    def move_to(self, now_ns: int) -> bool:
        """Returns whether other disturbances may act now than before."""
        if self._from_ns <= now_ns < self.until_ns:
            return False
        self._from_ns = now_ns
        self.until_ns = min((each.changes_after_ns(now_ns) for each in self.disturbances), default=inf)
        self._by_kind = {}
        for number, each in enumerate(self.disturbances):
            if each.acts(now_ns):
                self._by_kind.setdefault(type(each), {})[number] = each
        return True

    def numbered(self, kind: type[Same]) -> dict[int, Same]:
        """Those of one kind that act, by their place among all."""
        return self._by_kind.get(kind, {})  # type: ignore[return-value]

    def acting(self, kind: type[Same]) -> list[Same]:
        """Those of one kind that act."""
        return list(self.numbered(kind).values())

    def any_acts(self, *kinds: type[Disturbance]) -> bool:
        """Whether one of these kinds acts."""
        return any(kind in self._by_kind for kind in kinds)

    def has(self, *kinds: type[Disturbance]) -> bool:
        """Whether one of these kinds acts at any time."""
        return any(isinstance(each, kinds) for each in self.disturbances)
