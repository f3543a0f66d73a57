"""An incident as every cause sees it. Times are seconds from the trigger, and each part is worked out once."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from g1_common.errors import G1Error
from g1_flight_recorder.analysis.diagnosis.cause import Array, NotCheckedError
from g1_flight_recorder.analysis.diagnosis.series import usual_step_s, within
from g1_flight_recorder.analysis.reading import REBUILT, Reading
from g1_flight_recorder.robots import Robot
from g1_flight_recorder.signals import Signal

T = TypeVar("T")

FALLING_TILT_RAD = 0.3
# What tips a robot begins before it tips, but may take this long to show.
SHOWS_WITHIN_S = 0.15
UPSET_TILT_RAD, UPSET_RAD_S = 0.12, 2.0
# A robot that is still up this long after something ended has recovered from it.
RECOVERED_S = 2.0
PAUSE_S, MANY_PAUSES = 0.06, 3
# A robot can fall within this, and a shorter recording rules nothing out.
UNSEEN_S = 0.3


class IncidentView:
    """What was recorded, on one clock.

    Whatever needs a signal that the bundle lacks raises NotCheckedError, so a detector just reads what it needs.

    Attributes:
        deployment: The deployment that is said to have run, or None.
        measurements: Plain values for the result, by name. A detector may add what it measured, found or not.
        notes: Sentences for the result.
    """

    def __init__(self, reading: Reading) -> None:
        self.reading = reading
        self.deployment = reading.deployment
        self.measurements: dict[str, Any] = {}
        self.notes: list[str] = []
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
        """Whether the bundle gives this signal. What is only rebuilt from a deployment doesn't count."""
        if name in REBUILT and name not in self.reading.recorded:
            return False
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
    def end_s(self) -> float:
        """The time of the last state or command, whichever is later."""
        names = filter(self.has, ("joint_position", "orientation", "commanded_position", "applied_action"))
        return max((float(self.signal(name).time_s[-1]) for name in names), default=0.0)

    @cached_property
    def keeps_pausing(self) -> bool:
        """Whether states and commands go missing together again and again, as from an overloaded recorder."""
        if not (self.has("joint_position") and self.has("commanded_position")):
            return False
        time_s = np.sort(np.append(self.time_s, self.signal("commanded_position").time_s))
        return bool((np.diff(time_s) > max(PAUSE_S, 3 * usual_step_s(self.time_s))).sum() >= MANY_PAUSES)

    def require_enough_of(self, name: str) -> None:
        """For a detector that found nothing, so that a few samples give no all-clear."""
        if self.has(name) and np.ptp(self.signal(name).time_s) < UNSEEN_S:
            raise NotCheckedError(f"less than {UNSEEN_S} s of {name} was recorded")
        if self._state_is_mostly_missing:
            raise NotCheckedError(f"the state was recorded for only {np.ptp(self.time_s):.1f} s of the window")

    def time_uncertainty_s(self, name: str) -> float:
        """How far a sample of a recorded signal may be from the time that it is given."""
        return self.reading.recorded.source_of(name).best.uncertainty_ns / 1e9

    def lost_between(self, name: str, start_s: float, end_s: float) -> bool | None:
        """Whether the recorder lost most of a signal's messages in this span. None if nothing shows that."""
        source = self.reading.recorded.source_of(name)
        lost = source.arrivals.of(source.columns.decodable).lost if source.arrivals else None
        time_s = (source.best.time_ns - self.reading.t0_ns) / 1e9
        if lost is None or end_s > time_s.max() + 1e-6:  # Only a later message says how many came before it.
            return None
        count = lost[(time_s > start_s + 1e-6) & (time_s <= end_s + 1e-6)].sum()
        return bool(count * usual_step_s(np.sort(time_s)) > 0.3 * (end_s - start_s))

    @cached_property
    def fell(self) -> bool | None:
        """Whether it fell. None if the bundle can't show that, as when the states end long before the commands."""
        fell = self.reading.bundle.fall.fell
        ends_s = [self.signal(name).time_s[-1] for name in ("tilt", "base_height") if self.has(name)]
        unseen = (ends_s and max(ends_s) < self.end_s - UNSEEN_S) or self._state_is_mostly_missing
        return None if fell is False and unseen else fell

    @cached_property
    def _state_is_mostly_missing(self) -> bool:
        if not (self.has("joint_position") and self.has("commanded_position")):
            return False
        return bool(np.ptp(self.time_s) < 0.3 * np.ptp(self.signal("commanded_position").time_s))

    @cached_property
    def down_s(self) -> float | None:
        """When the robot was down, or None if it was not seen to fall."""
        if not self.fell:
            return None
        down_ns = self.reading.bundle.fall.time_ns
        return self.reading.seconds(self.reading.manifest.window.start_ns if down_ns is None else down_ns)

    @cached_property
    def fall_s(self) -> float | None:
        """When the fall was plainly under way. What began later did not cause it."""
        began_ns = self.reading.bundle.fall.began_ns
        if self.down_s is None or began_ns is None:
            return self.down_s
        began_s = self.reading.seconds(began_ns)
        plain_s = (began_s + self.down_s) / 2
        if tilt := self.reading.signal("tilt"):
            upright_s = tilt.time_s[(tilt.time_s < self.down_s) & (tilt.values < FALLING_TILT_RAD)]
            plain_s = min(plain_s, float(upright_s.max(initial=began_s)))
        return min(max(plain_s, began_s + SHOWS_WITHIN_S), self.down_s)

    @property
    def until_s(self) -> float:
        """Where the search for a cause ends: at `fall_s`, or never."""
        return np.inf if self.fall_s is None else self.fall_s

    def fell_soon_after(self, time_s: float) -> bool:
        """Whether it fell before it could be said to have recovered from something that ended at this time."""
        return self.until_s < time_s + RECOVERED_S

    def upset_before(self, time_s: float) -> bool:
        """Whether the robot was leaning or rocking just before this time."""
        if tilt := self.reading.signal("tilt"):
            level = np.median(np.nan_to_num(tilt.values[within(tilt.time_s, -np.inf, tilt.time_s[0] + 0.5)]))
            if (tilt.values[within(tilt.time_s, time_s - 0.3, time_s)] > level + UPSET_TILT_RAD).any():
                return True
        gyro = self.reading.signal("angular_velocity")
        return bool(gyro and (abs(gyro.values[within(gyro.time_s, time_s - 0.3, time_s), :2]) > UPSET_RAD_S).any())
