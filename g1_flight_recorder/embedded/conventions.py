"""Refuses a first step whose joints or quaternions seem to be in another order than the recorder assumes."""

from __future__ import annotations

import sys
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from g1_flight_recorder.embedded import arrays
from g1_flight_recorder.embedded.names import ACKED, JOINTS, RecorderError
from g1_flight_recorder.embedded.windows import Windows
from g1_flight_recorder.robots import Robot
from g1_flight_recorder.robots.quaternions import Array
from g1_flight_recorder.safety.tap.identity import unknown_robot

# A simulator's joint limits are soft.
PAST_LIMIT_RAD = 0.05
# In the order x, y, z, w, the first two numbers are this small for any tilt up to 0.4 rad.
UPRIGHT = 0.2


@dataclass
class Conventions:
    """What the user has left unsaid.

    Attributes:
        robot_name: The robot's name, if the user gave one and no `robot_joints`.
        robot: That robot, if it is known.
        simulator_joints: The simulator's own order, if it tells.
        certain: The signals that the wrapper has read from the simulator itself.
    """

    robot_name: str
    robot: Robot | None
    assumes_wxyz: bool
    simulator_joints: Sequence[str] = ()
    certain: Collection[str] = ()

    def check(self, windows: Windows, step: int) -> None:
        """Raises RecorderError, and says which option settles the doubt."""
        names = windows.rings.keys() - self.certain
        if (
            self.assumes_wxyz
            and "orientation" in names
            and _seems_xyzw(arrays.to_host(windows.row(step, "orientation")))
        ):
            raise RecorderError(
                "orientation seems to be x, y, z, w, as Isaac Lab 3, Isaac Gym and ROS have it. "
                'Give quaternion_order="xyzw", or "wxyz" if w does come first.'
            )
        if not self.robot_name or names.isdisjoint((*JOINTS, *ACKED, "applied_action")):
            return
        if not self.robot:
            raise RecorderError(unknown_robot(self.robot_name))
        angles = arrays.to_host(windows.row(step, "joint_position")) if "joint_position" in names else None
        if doubt := self._doubt(self.robot, angles):
            raise RecorderError(
                f"{doubt}, but robot={self.robot_name!r} implies the SDK's order. Name the joint of each column "
                'with robot_joints, such as robot_joints=env.unwrapped.scene["robot"].joint_names.'
            )

    def _doubt(self, robot: Robot, angles: Array | None) -> str:
        if self.simulator_joints:
            return "The simulator has its joints in another order" * (tuple(self.simulator_joints) != robot.joint_names)
        if "isaaclab" in sys.modules:
            return "Isaac Lab has its joints in another order"
        if (
            angles is not None
            and not _fits(robot, robot.joint_names, angles)
            and _fits(robot, _by_depth(robot), angles)
        ):
            return "joint_position fits the joints' limits only in Isaac Lab's order"
        return ""


def _seems_xyzw(quaternions: Array) -> bool:
    """Read as w, x, y, z, most of these robots would face exactly backwards."""
    first, last = np.hypot(*quaternions.T[:2]), np.hypot(*quaternions.T[2:])
    return bool(np.mean(first < UPRIGHT * last) > 0.5)


def _by_depth(robot: Robot) -> Collection[str]:
    """The joints level by level from the base outwards, as PhysX lists them."""
    body = robot.kinematics
    chains = (
        [[link.joint for link in body.chain(end.name) if link.joint] for end in body.links if end.joint] if body else []
    )
    return [chain[-1] for chain in sorted(chains, key=lambda chain: (len(chain), chain))]


def _fits(robot: Robot, order: Collection[str], angles: Array) -> bool:
    if len(order) != angles.shape[1]:
        return False
    lower, upper = np.array([(robot.joint[name].lower_rad, robot.joint[name].upper_rad) for name in order]).T
    return bool(np.mean(((angles < lower - PAST_LIMIT_RAD) | (angles > upper + PAST_LIMIT_RAD)).any(axis=1)) < 0.5)
