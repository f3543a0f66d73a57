"""The robot as the page draws it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from g1_flight_recorder.analysis.diagnosis.cause import Cause
from g1_flight_recorder.analysis.pose import PoseFrames, motion, place_of, sides
from g1_flight_recorder.analysis.reading import Reading
from g1_flight_recorder.analysis.report.samples import MAX_SPANS, packed, silences
from g1_flight_recorder.analysis.report.words import OnsetRow
from g1_flight_recorder.robots.quaternions import roll_pitch_yaw

MAX_FRAMES = 1500
# Of all frames together.
MAX_BONES = 25_000
# Points are whole numbers: this many steps from the middle of the picture to its edge.
STEPS = 10_000
# The camera's turns from straight ahead to choose from.
VIEWS_RAD = (0.7, -0.7, 1.2, -1.2)


def robot_data(reading: Reading, causes: Sequence[Cause], rows: Sequence[OnsetRow]) -> dict[str, Any] | None:
    """What skeleton.js takes, or None for a robot with no kinematics."""
    body = reading.robot.kinematics if reading.robot else None
    if not (body and body.bones and (moving := motion(reading, min(MAX_FRAMES, MAX_BONES // len(body.bones))))):
        return None
    ends_m = body.bone_ends(moving.poses)
    centre_m, radii_m = ends_m.mean(axis=(1, 2)), np.array([bone.radius_m for bone in body.bones])
    ends_m -= centre_m[:, None, None]
    half_m = 1.08 * float((np.linalg.norm(ends_m, axis=3) + radii_m[:, None]).max())
    bones = []
    for bone, side in zip(body.bones, sides(body), strict=True):
        onset_s = min((row.onset.time_s for row in rows if row.joint in bone.joints), default=None)
        bones.append({"link": bone.link, "radius": bone.radius_m / half_m, "side": side, "onset": onset_s})
    marks: list[dict[str, Any]] = []
    for place in filter(
        None, (place_of(cause, moving, reading) for cause in causes if cause.confidence != "low" or cause is causes[0])
    ):
        point = (body.point_on(moving.poses, place.link, place.point_m) - centre_m) / half_m
        direction = None if place.direction is None else place.direction.tolist()
        mark = {"label": place.label, "bones": place.bones, "span": place.span_s, "direction": direction}
        marks.append(mark | {"pulls": place.pulls, "points": packed(point)})
    end_s = reading.seconds(reading.manifest.window.end_ns)
    stale = {(*span[:2], signal.topic) for signal in moving.measured_by for span in silences(signal.time_s, end_s)}
    return {
        "t": packed((moving.time_ns - reading.t0_ns) / 1e9),
        "centre": packed(centre_m / half_m),
        "ends": packed((ends_m / half_m * STEPS).round(), "<i2"),
        "steps": STEPS,
        "tile": (0.25 if half_m > 0.5 else 0.1) / half_m,
        "yaw": _camera_yaw(moving, reading, marks, [bone["side"] for bone in bones]),
        "bones": bones,
        "marks": marks,
        "stale": sorted(stale, key=lambda span: span[0] - span[1])[:MAX_SPANS],
        "assumed": moving.assumed,
    }


def _camera_yaw(moving: PoseFrames, reading: Reading, marks: Sequence[dict[str, Any]], side_of: Sequence[Any]) -> float:
    """From the front, on the side of the marked joint, or across the force."""
    at_s = max(marks[0]["span"][0], -1e6) if marks else -1e6
    frame = np.abs((moving.time_ns - reading.t0_ns) / 1e9 - at_s).argmin(0, keepdims=True)
    yaws = float(roll_pitch_yaw(moving.poses.quaternion[frame, 0])[0, 2]) + np.array(VIEWS_RAD)
    if marks and (direction := marks[0]["direction"]):
        return float(yaws[np.abs(direction[0] * np.sin(yaws) - direction[1] * np.cos(yaws)).round(1).argmax()])
    return float(yaws[int(any(side_of[bone] == "right" for mark in marks[:1] for bone in mark["bones"]))])
