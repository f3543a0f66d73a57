"""An IMU that reads a tilt which the robot doesn't have."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from g1_flight_recorder.analysis.body.forces import plain
from g1_flight_recorder.analysis.body.offsets import OF_THE_IMU, offset_confidence, offset_plot, offsets, sole_evidence
from g1_flight_recorder.analysis.body.survey import BodyStretch, in_each_stretch
from g1_flight_recorder.analysis.diagnosis.cause import Cause, Detector
from g1_flight_recorder.analysis.diagnosis.view import IncidentView
from g1_flight_recorder.robots.quaternions import rotate
from g1_flight_recorder.sim.disturbances import ImuTilt

_ON_ITS_MOUNT = (
    "The forces balance once all three of its sensors are turned back, which they would not on a slope.",
    "Check that the IMU sits firmly and squarely on its mount, and calibrate it on a level floor.",
)
_IN_ITS_FILTER = (
    "Its accelerometer agrees with the legs, and only its orientation is off.",
    "Restart the robot at rest on a level floor, so that the IMU's filter starts afresh. If the error stays, calibrate "
    "the IMU, and check any offset that the controller adds to its orientation.",
)


class ImuOffset(Detector):
    """A constant turn of the IMU, or of its orientation alone."""

    name, title = "imu_offset", "a tilted IMU"
    brings = ("trip", "slip", "tether", "payload", "joint_friction", "bad_start")
    follows_a_fall = True

    def detect(self, view: IncidentView) -> Sequence[Cause]:
        return in_each_stretch(view, self._find)

    def _find(self, stretch: BodyStretch) -> Iterator[Cause]:
        for finding, size_rad in offsets(stretch, *OF_THE_IMU):
            turn_rad = np.append(finding.values, 0)
            if finding.kind == "horizon":
                turn_rad = rotate(stretch.frames.imu_turn[finding.frames] * [1, -1, -1, -1], turn_rad).mean(axis=0)
            evidence, advice = _ON_ITS_MOUNT if finding.kind == "mount" else _IN_ITS_FILTER
            yield Cause(
                self.name,
                f"The IMU was off by {size_rad:.2f} rad: {turn_rad[0]:+.2f} in roll and {turn_rad[1]:+.2f} in pitch",
                sole_evidence(stretch, finding) + evidence,
                advice,
                offset_confidence(stretch, finding, size_rad),
                time_s=stretch.start_s(finding.frames),
                size=size_rad,
                unit="rad",
                details={"axis": plain(turn_rad / np.linalg.norm(turn_rad)), "all_sensors": finding.kind == "mount"},
                plot=offset_plot(stretch),
            )

    def disturbances(self, cause: Cause) -> Sequence[ImuTilt]:
        return [ImuTilt(**cause.schedule, size=cause.size or 0, axis=cause.details["axis"])]
