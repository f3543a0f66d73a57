"""The signal names that have a meaning, and the names of their columns."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

from g1_common.errors import G1Error
from g1_flight_recorder.robots import Robot
from g1_flight_recorder.safety.tap.identity import Policy, names
from g1_flight_recorder.signals.roles.sensors import WXYZ, XYZ

ACTIONS = ("raw_action", "composed_action", "applied_action")
POLICY = ("observation", "recurrent_state", "controller_state", *ACTIONS)
ACKED = ("acked_position", "acked_velocity", "acked_effort", "acked_kp", "acked_kd")
JOINTS = ("joint_position", "joint_velocity", "joint_torque")
FEET = ("foot_contact", "foot_force")
KEYFRAME = "keyframe"
MUJOCO_STATE = "mujoco_state"

# These belong to the step itself. Any other signal is the state after the step.
OF_THE_STEP = frozenset((*POLICY, *ACKED, "reward"))
# A loop has these in its own variables. It may read the others from an environment that has just been reset.
OF_THE_LOOP = frozenset(("observation", "recurrent_state", "raw_action", "reward"))

# Every bundle has signals of these names, which would hide the user's.
_TAKEN = ("user_signals", "final_observation", "tick", "applied_alpha", "action_source", "seen_epoch")

_COLUMNS = {
    "orientation": WXYZ,
    **dict.fromkeys(("angular_velocity", "linear_acceleration", "base_position", "base_velocity"), XYZ),
    **dict.fromkeys(("tilt", "base_height", "lateral_velocity", "reward"), ("",)),
}


class RecorderError(G1Error):
    """The embedded recorder was given something that it can't record."""


class Labels:
    """Checks each signal's width when it first comes, and names its columns.

    Args:
        robot: The robot that was named, if it is known.

    Attributes:
        action_joints: The joint of each action, if the environment tells.
    """

    def __init__(self, joints: Sequence[str], given: Mapping[str, Sequence[str]], robot: Robot | None) -> None:
        self.joints = tuple(joints)
        self.action_joints: tuple[str, ...] = ()
        feet = tuple(foot.link for foot in robot.kinematics.feet) if robot and robot.kinematics else ()
        self._feet = feet if len(feet) > 2 else ("left_foot", "right_foot")
        self._given = {name: tuple(names(labels, f"labels[{name!r}]")) for name, labels in given.items()}
        for name, labels in {"robot_joints": self.joints, **self._given}.items():
            if len(set(labels)) < len(labels):
                raise RecorderError(f"{name} repeats a name: {', '.join(labels)}. Give each column its own name.")
        if fixed := self._given.keys() & {*POLICY, *ACKED, *JOINTS, *_COLUMNS}:
            raise RecorderError(f"labels can't rename the columns of {min(fixed)}. Name joints with robot_joints.")

    def check(self, name: str, width: int, policy: Policy | None) -> None:
        """Refuse a name or a width that a bundle could not be read by."""
        if not isinstance(name, str) or not re.fullmatch(r"[^\[\]\0]{1,100}", name) or name in _TAKEN:
            raise RecorderError(
                f"{name!r} can't name a signal. "
                f"Use up to 100 characters with no square brackets, and none of: {', '.join(_TAKEN)}."
            )
        expected = self._expected(name, width, policy)
        if expected and len(expected) != width:
            named = f" ({', '.join(expected)})" if expected[0] else ""
            raise RecorderError(f"{name} has {width} values for each environment. Expected {len(expected)}{named}.")

    def of(self, name: str, width: int, policy: Policy | None = None) -> tuple[str, ...]:
        """The name of each column, or none."""
        expected = self._expected(name, width, policy)
        return expected if len(expected) == width and any(expected) else ()

    def _expected(self, name: str, width: int, policy: Policy | None) -> tuple[str, ...]:
        if name in ACTIONS:
            order = tuple(policy.fields["joint_order"] if policy else ()) or self.action_joints
            whole_robot = name == "applied_action" and len(order) != width == len(self.joints)
            return self.joints if whole_robot else order
        if name in JOINTS or name in ACKED:
            return self.joints
        if name in FEET:
            return self._given.get(FEET[0]) or self._given.get(FEET[1]) or self._feet
        if name.endswith("_temperature") and name not in self._given and width == len(self.joints):
            return self.joints
        return _COLUMNS.get(name) or self._given.get(name, ())
