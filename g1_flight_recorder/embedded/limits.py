"""The profile's guards as bounds on a batch of signals."""

from __future__ import annotations

import logging
import math
import operator
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from g1_flight_recorder.embedded import arrays
from g1_flight_recorder.profile import Profile
from g1_flight_recorder.profile.safety import Custom, GuardSettings
from g1_flight_recorder.robots.quaternions import tilt_rad
from g1_flight_recorder.safety.guards import Guard, build_guards, envelope
from g1_flight_recorder.safety.guards.base import LARGEST, RangeGuard
from g1_flight_recorder.safety.guards.command_envelope import CommandEnvelope
from g1_flight_recorder.safety.joint_latches import MAX_COLUMNS
from g1_flight_recorder.safety.latch import ChangeDetail, column_name, worst_value
from g1_flight_recorder.signals.roles.user import COLUMN_OF

Columns = Mapping[str, tuple[int, tuple[str, ...]]]  # The width and the labels of each signal.

log = logging.getLogger(__package__)


@dataclass
class Limit:
    """One guard's range.

    Attributes:
        signal: What it judges, such as `tilt`.
        source: The recorded signal that this comes from, such as `orientation`.
        columns: The part of the source that it reads.
        at_once: It is armed from an episode's first step.
        parts: The name of each column, if each trips alone.
    """

    guard: str
    settings: GuardSettings
    signal: str
    source: str
    columns: int | slice
    lower: NDArray[np.float64]
    upper: NDArray[np.float64]
    hysteresis: float
    unit: str
    labels: tuple[str, ...]
    at_once: bool
    parts: list[str]
    _tests: list[list[Callable[[Any], Any]]] = field(default_factory=list)

    def inside(self, rows: Any) -> list[Any]:
        """Which values are in range, and, if there is hysteresis, which are far enough inside it to clear."""
        if not self._tests:
            margins = (0.0, self.hysteresis) if self.hysteresis else (0.0,)
            self._tests = [self._make_tests(margin, rows) for margin in margins]
        return [tests[0](rows) if len(tests) == 1 else tests[0](rows) & tests[1](rows) for tests in self._tests]

    def explain(self, row: NDArray[np.float64], parts: Collection[str]) -> ChangeDetail:
        """What is wrong with one environment's values, or with these parts of them."""
        values = tilt_rad(row[None]) if self._from_quaternion else np.atleast_1d(row[self.columns])
        places = [place for place, part in enumerate(self.parts) if part in parts]
        if not places:
            return worst_value(self.signal, values, self.labels, self.lower, self.upper, self.unit)
        values, lower, upper = (each[places] for each in np.broadcast_arrays(values, self.lower, self.upper))
        return worst_value(self.signal, values, [self.parts[place] for place in places], lower, upper, self.unit)

    @property
    def _from_quaternion(self) -> bool:
        return self.signal == "tilt" and self.source == "orientation"

    def _make_tests(self, margin: float, like: Any) -> list[Callable[[Any], Any]]:
        """For each side that has a bound, where the values are within it. A NaN never is."""
        sides = [(self.lower + margin, operator.ge), (self.upper - margin, operator.le)]
        sides = [(bound, within) for bound, within in sides if (np.abs(bound) < LARGEST).any()]
        if self._from_quaternion:
            # A tilt is never negative, so the lower of two symmetric bounds needs no test.
            sides = [side for side in sides if side[0].item() > 0] or sides[-1:]
            return [_tilt_test(bound.item(), within is operator.ge) for bound, within in sides]
        return [
            self._test(bound.item() if bound.size == 1 else arrays.beside(like, bound), within)
            for bound, within in sides
        ]

    def _test(self, bound: Any, within: Callable[[Any, Any], Any]) -> Callable[[Any], Any]:
        return lambda rows: within(rows[:, self.columns], bound)


def _tilt_test(bound_rad: float, is_floor: bool) -> Callable[[Any], Any]:
    """tan²(tilt / 2) is (x² + y²) / (w² + z²), which spares the trigonometry. A quaternion of zeros fails."""
    ratio = math.copysign(min(math.tan(min(abs(bound_rad), math.pi) / 2) ** 2, 1e30), bound_rad)

    def test(rows: Any) -> Any:
        squares = rows * rows
        leaning, most = squares[:, 1] + squares[:, 2], (squares[:, 0] + squares[:, 3]) * ratio
        return leaning > most if is_floor else leaning < most

    return test


def build_limits(profile: Profile, columns: Columns) -> list[Limit]:
    """The guards that these signals can feed. Any other stays unavailable, and a warning says so."""
    limits = []
    for guard in build_guards(profile):
        if guard.name == "non_finite" or guard.lacks_input:
            continue
        limit = _range(guard, columns) if isinstance(guard, RangeGuard) else _envelope(guard, columns)
        if isinstance(limit, str):
            log.warning("The guard %s is unavailable: it needs %s.", guard.name, limit)
        else:
            limits.append(limit)
    return limits


def _range(guard: RangeGuard[Any], columns: Columns) -> Limit | str:
    signal = guard.settings.field if isinstance(guard.settings, Custom) else guard.signal
    item = re.fullmatch(r"(.+)\[(\d+)\]", signal)
    source, place = (item[1], int(item[2])) if item else (signal, None)
    if signal not in columns and not item:
        source, place = {**COLUMN_OF, "tilt": ("orientation", None)}.get(signal, (signal, None))
    if source not in columns or (place or 0) >= columns[source][0]:
        return f"the signal {signal}" + (f" or {source}" if source != signal and not item else "")
    part = place if place is not None else slice(None) if columns[source][0] > 1 else 0
    labels = columns[source][1] if source == signal else ()
    bounds = (guard.lower, guard.upper, guard.hysteresis)
    width = columns[source][0] if guard.by_joint and source == signal else 1
    parts = [column_name(labels, column, width) for column in range(width)] if 1 < width <= MAX_COLUMNS else []
    return Limit(
        guard.name, guard.settings, signal, source, part, *bounds, guard.unit, labels, guard.on_hardware, parts
    )


def _envelope(guard: Guard[CommandEnvelope], columns: Columns) -> Limit | str:
    name = "applied_action"
    joints = columns[name][1] if name in columns else ()
    lower, upper = envelope(guard.profile, joints)
    if not np.isfinite(lower).any():
        return f"the signal {name}, with joints that are named and have limits"
    bounds = (np.nan_to_num(lower), np.nan_to_num(upper), guard.settings.hysteresis)
    return Limit(guard.name, guard.settings, name, name, slice(None), *bounds, "rad", joints, True, list(joints))
