"""What a controller reads from the robot, and what an IMU on another link would have read."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from g1_flight_recorder.policy.base import PolicyError, Vector
from g1_flight_recorder.robots import Robot
from g1_flight_recorder.robots.kinematics import Kinematics
from g1_flight_recorder.robots.quaternions import multiply, rotate

CONJUGATE = np.array([1.0, -1.0, -1.0, -1.0])
TORSO_LINK = "torso_link"


class Sensors(NamedTuple):
    """One reading, or many with a row each. Joints are in the robot's order, and quaternions are w, x, y, z.

    Attributes:
        orientation: Of the IMU in the robot's state message. So is `angular_velocity`.
        linear_velocity: Of the base, in its own frame. Only a simulator has it.
        torso_orientation: Of a second IMU in the torso. Without it, that is worked out from the waist's joints.
    """

    orientation: Vector
    angular_velocity: Vector
    joint_position: Vector
    joint_velocity: Vector
    linear_velocity: Vector | None = None
    torso_orientation: Vector | None = None
    torso_angular_velocity: Vector | None = None

    def as_rows(self) -> Sensors:
        """With a leading axis, even for one reading."""
        return self._each(lambda values: np.atleast_2d(np.asarray(values, np.float64)))

    def take(self, rows: Any) -> Sensors:
        """One or several of its rows."""
        return self._each(lambda values: values[rows])

    def _each(self, change: Callable[[Vector], Vector]) -> Sensors:
        changed: list[Any] = [None if values is None else change(values) for values in self]
        return Sensors(*changed)


def link_orientation(robot: Robot, link: str, imu_orientation: Vector, joint_position: Vector) -> Vector:
    """A link's orientation, from the IMU's and the joints between the two."""
    body = _body(robot, link)
    if link == body.imu_link:
        return imu_orientation
    on_root = body.imu_link == body.link_names[0]
    root = imu_orientation if on_root else body.root_turn(joint_position, imu_orientation)
    return multiply(root, body.pose_of(link, joint_position)[1])


def link_angular_velocity(robot: Robot, link: str, sensors: Sensors) -> Vector:
    """A link's angular velocity in its own frame, from the IMU's and the joints between the two."""
    body, rate = _body(robot, link), sensors.angular_velocity
    up, down = body.chain(body.imu_link)[::-1], body.chain(link)
    for each, outward in [*((each, False) for each in up), *((each, True) for each in down)]:
        turn = body.link_turn(each, sensors.joint_position)
        speed = sensors.joint_velocity[:, body.joint_names.index(each.joint)] if each.joint else np.zeros(len(rate))
        own = np.outer(speed, each.axis)
        rate = rotate(turn * CONJUGATE, rate) + own if outward else rotate(turn, rate - own)
    return rate


def has_link(robot: Robot, link: str) -> bool:
    """Whether the robot's description has that link."""
    return bool(robot.kinematics and link in robot.kinematics.link_names)


def yaw_rad(quaternion: Vector) -> Vector:
    """The heading of orientations."""
    w, x, y, z = quaternion.T
    return np.asarray(np.arctan2(2 * (w * z + x * y), 1 - 2 * (y * y + z * z)))


def _body(robot: Robot, link: str) -> Kinematics:
    if not (robot.kinematics and has_link(robot, link)):
        raise PolicyError(
            f"The policy needs the orientation of {link}, and the robot {robot.name} has no such link. "
            "Give the robot's model in the profile."
        )
    return robot.kinematics
