"""The way from the sensors to the controller."""

from __future__ import annotations

from collections import deque
from collections.abc import Container, Sequence
from typing import TypeVar

import numpy as np

from g1_common.errors import G1Error
from g1_flight_recorder.sim.disturbances import Disturbance, FrozenSensor, SensorDelay
from g1_flight_recorder.sim.records import PHYSICS_STEP_NS, ImuReading, JointReading, Vector
from g1_flight_recorder.sim.timetable import Timetable

HISTORY_NS = 200_000_000

Reading = TypeVar("Reading", ImuReading, JointReading)


class SensorLink:
    """Holds the last readings, since they may be slow to arrive.

    Attributes:
        history_ns: How far back the readings go. The newest is kept however old it gets.
        every_step: Whether it needs the readings of every physics step.
        base_velocity: The base's true velocity in its own frame, for a policy that takes a state estimator's.
    """

    def __init__(self) -> None:
        self.imu: deque[ImuReading] = deque()
        self.joints: deque[JointReading] = deque()
        self.history_ns, self.every_step = HISTORY_NS, False
        self.base_velocity: Vector = np.zeros(3)
        self._ages_ns: set[int] = set()
        self._changes = Timetable(())

    def suit(self, disturbances: Sequence[Disturbance]) -> None:
        """Keep as many readings as these need."""
        delays_ns = [round(each.size * 1e9) for each in disturbances if isinstance(each, SensorDelay)]
        own = [each for each in disturbances if isinstance(each, (SensorDelay, FrozenSensor))]
        self.history_ns = max(delays_ns, default=0) + PHYSICS_STEP_NS if own else HISTORY_NS
        self._ages_ns, self._changes = {-(ns // -PHYSICS_STEP_NS) * PHYSICS_STEP_NS for ns in delays_ns}, Timetable(own)

    @property
    def may_be_late(self) -> bool:
        """Whether a tick may take another reading than the newest."""
        return bool(self._changes.disturbances)

    def wanted_ns(self, start_ns: int, period_ns: int) -> Container[int]:
        """The times in a tick whose readings a later tick may take, besides those at the ticks themselves.

        They are a delay before a tick, or anywhere in a tick in which a delay or a dropout begins or ends.
        """
        end_ns = start_ns + period_ns
        self._changes.move_to(start_ns)
        if self.every_step or self._changes.until_ns <= end_ns + PHYSICS_STEP_NS:
            return range(start_ns, end_ns + 1)
        return {end_ns - age_ns % period_ns for age_ns in self._ages_ns}

    def add(self, reading: ImuReading | JointReading | None) -> None:
        """Take a reading. None, from a sensor that is out, is ignored."""
        if isinstance(reading, ImuReading):
            self._append(self.imu, reading)
        elif reading:
            self._append(self.joints, reading)

    def newest(self, until_ns: int) -> tuple[ImuReading, JointReading]:
        """The last readings that were captured by a time, or else the oldest."""
        if not (self.imu and self.joints):
            raise G1Error("The controller has had no IMU or no joint reading yet.")
        return newest_of(self.imu, until_ns), newest_of(self.joints, until_ns)

    def as_rows(self, joints: int) -> dict[str, Vector]:
        """For each sensor, a row for each reading: its time and its values."""
        return {
            name: np.array([np.concatenate([[each[0]], each[1], each[2]]) for each in readings]).reshape(-1, width)
            for name, readings, width in (("imu", self.imu, 8), ("joints", self.joints, 1 + 2 * joints))
        }

    def set_rows(self, imu: Vector, joints: Vector, count: int) -> None:
        """The inverse of `as_rows`."""
        self.imu = deque(ImuReading(int(row[0]), row[1:5], row[5:]) for row in np.array(imu, float).reshape(-1, 8))
        rows = np.array(joints, float).reshape(-1, 1 + 2 * count)
        self.joints = deque(JointReading(int(row[0]), row[1 : 1 + count], row[1 + count :]) for row in rows)

    def _append(self, readings: deque[Reading], reading: Reading) -> None:
        if readings and readings[-1].capture_ns == reading.capture_ns:
            readings.pop()
        readings.append(reading)
        while reading.capture_ns - readings[0].capture_ns > self.history_ns:
            readings.popleft()


def newest_of(readings: Sequence[Reading], until_ns: int) -> Reading:
    """The last reading that was captured by a time, or else the oldest."""
    return next((reading for reading in reversed(readings) if reading.capture_ns <= until_ns), readings[0])
