"""What the wrapper finds by itself in an environment. Each kind of simulator has a subclass."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from g1_flight_recorder.embedded import arrays
from g1_flight_recorder.embedded.env_window import EnvWindow
from g1_flight_recorder.embedded.output import log
from g1_flight_recorder.embedded.recorder import Recorder
from g1_flight_recorder.embedded.run import as_profile
from g1_flight_recorder.profile.robot_description import RobotDescription
from g1_flight_recorder.robots import find_robot
from g1_flight_recorder.robots.shipped import robot_with_joints
from g1_flight_recorder.safety.tap.identity import names

# A Go1 and an A1 have a Go2's joint names, and only their limits tell them apart.
SAME_LIMIT_RAD, SAME_LIMITS_SHARE = 0.05, 0.75


class EnvReader:
    """For an environment of which nothing is known.

    Attributes:
        joint_names: The robot's joints in the simulator's order.
        read: The signals that it has added to the recorder.
        sees_terminal: It reads them before any reset inside a step.
    """

    joint_names: tuple[str, ...] = ()
    sees_terminal = True

    def __init__(self) -> None:
        self.read: set[str] = set()
        self.recorder: Recorder
        self.joint_columns: list[int] | None = None

    def options(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """The recorder's options: those that the user gave, and the robot where they don't state it."""
        if not self.joint_names:
            return dict(given)
        profile = as_profile(given.get("profile"))
        stated = names(given.get("robot_joints", ()), "robot_joints") or list(filter(None, profile.robot.joints))
        joints = stated or list(self.joint_names)
        if set(joints) <= set(self.joint_names):
            self.joint_columns = [self.joint_names.index(name) for name in joints]
        name = given.get("robot") or profile.robot.name or self._shipped_name() or "robot"
        if not (find_robot(name) or profile.robot.description or profile.robot.joints or self.joint_columns is None):
            try:
                description = RobotDescription(**self.robot_description())
            except ValueError as error:
                log.warning("Reports can't draw this robot, since its model can't be described: %s", error)
                description = RobotDescription(**EnvReader.robot_description(self))
            profile = profile.model_copy(
                update={"robot": profile.robot.model_copy(update={"description": description})}
            )
        return {**given, "profile": profile, "robot": name, "robot_joints": joints}

    def attach(self, recorder: Recorder, pick: Callable[[Any], Any]) -> None:
        """Begin to feed a recorder. `pick` gives the policy's part of an observation."""
        self.recorder = recorder
        recorder._incidents.before_write = self.before_write

    def joint_limits_rad(self) -> NDArray[np.float64]:
        """The lower and the upper limit of each joint, which are infinite where it has none."""
        return np.full((len(self.joint_names), 2), [-np.inf, np.inf])

    def robot_description(self) -> dict[str, Any]:
        """The robot, as a profile describes one."""
        limits = np.where(np.isfinite(limits := self.joint_limits_rad()), limits, None).tolist()  # type: ignore[call-overload]
        pairs = zip(self.joint_names, limits, strict=True)
        return {"joints": [{"name": name, "lower_rad": lower, "upper_rad": upper} for name, (lower, upper) in pairs]}

    def latest_observation(self) -> Any:
        """The last observation that the environment has made, if it keeps that."""

    def before_step(self, action_clip: float | None) -> None:
        """A step begins. `action_clip` is the limit that a trainer's wrapper puts on actions."""

    def policy_output(self) -> Any:
        """The policy's own output for the step that begins, if the action that `step` is given is a sample."""

    def after_step(self) -> None:
        """The environment has stepped."""

    def leave_to_user(self, names: Collection[str]) -> None:
        """The user gives these signals."""

    def before_write(self, window: EnvWindow) -> None:
        """An incident is about to become a bundle."""

    def close(self) -> None:
        """The environment is about to be closed."""

    def add(self, signals: dict[str, Any]) -> None:
        """Hand the recorder some signals. A quaternion has w first."""
        if "orientation" in signals and self.recorder._feed.windows.w_last:
            signals["orientation"] = arrays.rolled(signals["orientation"], -1)
        self.recorder.add(signals)
        self.read.update(signals)

    def _shipped_name(self) -> str | None:
        if not (robot := robot_with_joints(self.joint_names)):
            return None
        joints: Sequence[Any] = [robot.joint[name] for name in self.joint_names]
        limits = np.array([(joint.lower_rad, joint.upper_rad) for joint in joints])
        alike = np.isclose(limits, self.joint_limits_rad(), rtol=0, atol=SAME_LIMIT_RAD).all(axis=1)
        return robot.name if alike.mean() >= SAME_LIMITS_SHARE else None
