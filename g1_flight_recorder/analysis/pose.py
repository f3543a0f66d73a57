"""The robot's pose over time, for the report's skeleton and the viewer's transforms."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from g1_flight_recorder.analysis.derived import Array, table
from g1_flight_recorder.analysis.reading import Reading
from g1_flight_recorder.robots.kinematics import ORIGIN, Kinematics, Point, Poses
from g1_flight_recorder.robots.quaternions import multiply, rotate
from g1_flight_recorder.signals import Signal

if TYPE_CHECKING:
    from g1_flight_recorder.analysis.diagnosis.cause import Cause

FRAME_NS = 20_000_000
# A link is on one side if it is this share of the robot's size away from the middle.
SIDE_SHARE = 0.03
# A briefer force is shown for this long, so that it can be seen in playback.
LEAST_SHOWN_S = 0.3


class PoseFrames(NamedTuple):
    """The joint angles and the pose of every link, frame by frame.

    Attributes:
        assumed: What wasn't measured, in sentences.
        measured_by: The signals that the poses rest on.
    """

    body: Kinematics
    time_ns: NDArray[np.int64]
    angles_rad: Array
    poses: Poses
    assumed: list[str]
    measured_by: list[Signal]


class CausePlace(NamedTuple):
    """Where on the robot a cause acts.

    Attributes:
        point_m: Fixed in `link`.
        bones: The numbers of the bones that it concerns.
        direction: Of its force or slide, along the axes of the poses. None if it has none.
        span_s: From when to when it is shown, from the trigger. Either end may be infinite.
    """

    link: str
    point_m: Point
    bones: list[int]
    label: str
    direction: Array | None
    span_s: tuple[float, float]

    @property
    def pulls(self) -> bool:
        """Whether its arrow begins at the link. One that ended there would come up through the robot or the floor."""
        return self.direction is not None and bool(self.direction[2] > 0.5)


def motion(reading: Reading, max_frames: int) -> PoseFrames | None:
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
    return PoseFrames(body, time_ns, angles_rad, poses, assumed, [each for each in (joints, turn, place) if each])


def size_m(body: Kinematics) -> float:
    """The longest side of the box around the robot, with its joints at zero."""
    return float(np.ptp(_ends_at_zero(body), axis=(0, 1)).max() + 2 * max(bone.radius_m for bone in body.bones))


def sides(body: Kinematics) -> list[str]:
    """For each bone "left", "right" or "middle", by where its link is while the joints are at zero."""
    links, across_m = np.array([bone.link for bone in body.bones]), _ends_at_zero(body)[..., 1].mean(axis=1)
    across = np.where(links == body.links[0].name, 0, across_m / size_m(body))
    shares = [across[links == link].mean() for link in links]
    return ["middle" if abs(share) < SIDE_SHARE else "left" if share > 0 else "right" for share in shares]


def _ends_at_zero(body: Kinematics) -> Array:
    return np.asarray(body.bone_ends(body.link_poses(np.zeros((1, len(body.joint_names)))))[0])


def place_of(cause: Cause, moving: PoseFrames, reading: Reading) -> CausePlace | None:
    """The cause's joint, or the link that its force acts on. None if it has neither."""
    body, details = moving.body, cause.details
    if link := next((link for link in body.links if link.joint and link.joint == cause.joint), None):
        joints = {cause.joint, *details.get("losses", ())}
        bones = [number for number, bone in enumerate(body.bones) if joints & {*bone.joints}]
        return CausePlace(link.name, ORIGIN, bones, str(cause.joint), None, (cause.start_s, np.inf))
    if "direction" not in details:
        return None
    named = [link for link in body.links if link.name == details.get("link")]
    link = max(named or body.links, key=lambda link: link.mass_kg)
    point_m = next((foot.sole_m for foot in body.feet if foot.link == link.name), link.centre_of_mass_m)
    direction = np.array(details["direction"], np.float64)
    # It is given along the IMU's axes, and the poses may have odometry's.
    if imu := _of_width(reading, "orientation", 4):
        at = np.abs((moving.time_ns - reading.t0_ns) / 1e9 - (cause.time_s or 0)).argmin(0, keepdims=True)
        seen = body.root_turn(moving.angles_rad[at], _sampled(imu, moving.time_ns[at], between=False))
        direction = rotate(multiply(moving.poses.quaternion[at, 0], seen * [1, -1, -1, -1]), direction)[0]
    size = "" if cause.name == "slip" or cause.size is None else f", {cause.size:.3g} {cause.unit}"
    end_s = np.inf if cause.end_s is None else max(cause.end_s, cause.start_s + LEAST_SHOWN_S)
    bones = [number for number, bone in enumerate(body.bones) if bone.link == link.name]
    point_m = details.get("point_m") or point_m
    return CausePlace(link.name, point_m, bones, cause.name + size, direction, (cause.start_s, end_s))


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
