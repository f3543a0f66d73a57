"""An incident as every cause sees it. Times are seconds from the trigger, and each part is worked out once."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from g1_common.errors import G1Error
from g1_flight_recorder.analysis.diagnosis.cause import Array, NotCheckedError
from g1_flight_recorder.analysis.reading import Reading
from g1_flight_recorder.robots import Robot
from g1_flight_recorder.signals import Signal

T = TypeVar("T")

FALLEN_TILT_RAD = 0.785
FALLING_TILT_RAD = 0.3


class IncidentView:
    """What was recorded, on one clock.

    Whatever needs a signal that the bundle lacks raises NotCheckedError, so a detector just reads what it needs.

    Attributes:
        deploy: The deployment that is said to have run, or None.
        measurements: Plain values for the result, by name. A detector may add what it measured, found or not.
    """

    def __init__(self, reading: Reading, deploy: str | Path | None = None) -> None:
        self.reading = reading
        self.deploy = deploy
        self.measurements: dict[str, Any] = {}
        self._shared: dict[Callable[[IncidentView], Any], Any] = {}

    def shared(self, work: Callable[[IncidentView], T]) -> T:
        """`work(self)`, done once for all the causes that ask for it. So is a refusal."""
        if work not in self._shared:
            try:
                self._shared[work] = work(self)
            except G1Error as error:
                self._shared[work] = error
        result: T = self._shared[work]
        if isinstance(result, G1Error):
            raise result
        return result

    def signal(self, name: str) -> Signal:
        """A signal in order of time, with each sample at the best time that is known for it."""
        if not (signal := self.reading.signal(name)):
            raise NotCheckedError(f"{name} was not recorded")
        return signal

    def has(self, name: str) -> bool:
        """Whether the bundle gives this signal."""
        return self.reading.signal(name) is not None

    @property
    def robot(self) -> Robot:
        """The robot that was recorded."""
        if not self.reading.robot:
            raise NotCheckedError("the profile does not say which robot this is")
        return self.reading.robot

    @cached_property
    def joints(self) -> tuple[str, ...]:
        """The joints that were recorded. They are the columns of `by_joint`."""
        position = self.signal("joint_position")
        return position.labels or tuple(f"joint_{column}" for column in range(position.values[0].size))

    @cached_property
    def time_s(self) -> Array:
        """The times of the joints' states, strictly increasing. They are the rows of `sampled` and `by_joint`."""
        return np.unique(self.signal("joint_position").time_s)

    def sampled(self, name: str) -> Array:
        """A signal's latest sample at each of `time_s`, or its first one before that."""
        signal = self.signal(name)
        rows = np.searchsorted(signal.time_s, self.time_s, "right") - 1
        return np.asarray(signal.values[rows.clip(0)], np.float64)

    def by_joint(self, name: str) -> Array:
        """`sampled`, with a column for each of `joints`, and NaN for one that the signal lacks."""
        return self.in_joint_order(self.sampled(name), self.signal(name).labels)

    def in_joint_order(self, values: Array, labels: tuple[str, ...]) -> Array:
        """Columns that have these labels, as a column for each of `joints`."""
        values = values.reshape(len(values), -1)
        if labels == self.joints or (not labels and values.shape[1] == len(self.joints)):
            return values
        padded = np.column_stack([values, np.full(len(values), np.nan)])
        return padded[:, [labels.index(joint) if joint in labels else -1 for joint in self.joints]]

    @cached_property
    def down_s(self) -> float | None:
        """When the robot was down, or None if it was not seen to fall."""
        tilt = self.reading.signal("tilt")
        return float(tilt.time_s[over.argmax()]) if tilt and (over := tilt.values > FALLEN_TILT_RAD).any() else None

    @cached_property
    def fall_s(self) -> float | None:
        """When the fall was plainly under way. What began later did not cause it."""
        if self.down_s is None:
            return None
        tilt = self.signal("tilt")
        upright_s = tilt.time_s[(tilt.time_s < self.down_s) & (tilt.values < FALLING_TILT_RAD)]
        return float(upright_s[-1] if len(upright_s) else tilt.time_s[0])

    @property
    def fell(self) -> bool | None:
        """Whether it fell. None if the bundle can't show that."""
        return self.down_s is not None if self.has("tilt") else None

    @property
    def until_s(self) -> float:
        """Where the search for a cause ends: at `fall_s`, or never."""
        return np.inf if self.fall_s is None else self.fall_s
