"""The robot's pose over time, for the report's skeleton and the viewer's transforms."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from g1_flight_recorder.analysis.derived import Array, table
from g1_flight_recorder.analysis.reading import Reading
from g1_flight_recorder.robots.kinematics import Kinematics, Poses
from g1_flight_recorder.signals import Signal

FRAME_NS = 20_000_000


class Motion(NamedTuple):
    """The joint angles and the pose of every link, frame by frame. `assumed` is what wasn't measured."""

    body: Kinematics
    time_ns: NDArray[np.int64]
    angles_rad: Array
    poses: Poses
    assumed: list[str]


def motion(reading: Reading, max_frames: int) -> Motion | None:
    """Frames 20 ms apart, or further in a long window, with one at the trigger. None for an unknown robot."""
    joints, robot = reading.signal("joint_position"), reading.robot
    if not (
        joints and robot and (body := robot.kinematics) and body.bones and set(joints.labels) & set(robot.joint_names)
    ):
        return None
    first_ns, last_ns = (int(joints.time_ns[row]) - reading.t0_ns for row in (0, -1))
    step_ns = FRAME_NS * (1 + (last_ns - first_ns) // (FRAME_NS * max_frames))
    time_ns = reading.t0_ns + step_ns * np.arange(-(-first_ns // step_ns), last_ns // step_ns + 1)
    if not len(time_ns):
        time_ns = joints.time_ns[:1]
    angles_rad = robot.in_joint_order(_sampled(joints, time_ns), joints.labels)

    assumed = []
    if lacking := [name for name in robot.joint_names if name not in joints.labels]:
        assumed.append(f"Drawn at zero, as they were not recorded: {', '.join(lacking)}.")
    place, base_turn = (_of_width(reading, *each) for each in (("base_position", 3), ("base_orientation", 4)))
    # Odometry's yaw goes with its position, and an IMU's need not.
    turn = (base_turn if place else None) or _of_width(reading, "orientation", 4) or base_turn
    quaternion = np.tile([1.0, 0.0, 0.0, 0.0], (len(time_ns), 1))
    if turn and (np.linalg.norm(turn.values, axis=1) > 0).any():
        measured = _sampled(turn, time_ns, between=False)
        size = np.linalg.norm(measured, axis=1, keepdims=True)
        np.divide(measured, size, out=quaternion, where=size > 0)
        if turn is not base_turn:
            quaternion = body.root_turn(angles_rad, quaternion)
    else:
        assumed.append("No orientation was recorded, so the base is drawn upright.")
    poses = body.link_poses(angles_rad, _sampled(place, time_ns) if place else 0.0, quaternion)
    if not place:
        radii_m = np.array([bone.radius_m for bone in body.bones])[:, None]
        poses.position_m[..., 2] -= (body.bone_ends(poses)[..., 2] - radii_m).min(axis=(1, 2))[:, None]
        assumed.append("No position was recorded, so the robot stays in place, with its lowest point on the floor.")
    return Motion(body, time_ns, angles_rad, poses, assumed)


def _of_width(reading: Reading, name: str, width: int) -> Signal | None:
    signal = reading.signal(name)
    return signal if signal and signal.values.shape[1:] == (width,) else None


def _sampled(signal: Signal, time_ns: NDArray[np.int64], *, between: bool = True) -> Array:
    """Each column at these times, from its finite samples: interpolated, or else the nearest."""
    columns = []
    for column in table(signal).T:
        known = np.isfinite(column)
        values, known_ns = column[known], signal.time_ns[known] - time_ns[0]
        if not len(values):
            columns.append(np.zeros(len(time_ns)))
        elif between:
            columns.append(np.interp(time_ns - time_ns[0], known_ns, values))
        else:
            columns.append(values[np.interp(time_ns - time_ns[0], known_ns, range(len(values))).round().astype(int)])
    return np.column_stack(columns)
