"""Which robot is recorded. docs/robots.md describes the keys."""

from __future__ import annotations

import difflib
from typing import Any

from pydantic import Field, model_validator

from g1_flight_recorder.profile.base import Number, Positive, Section
from g1_flight_recorder.profile.robot_description import MAX_PARTS, RobotDescription
from g1_flight_recorder.robots import Robot, find_robot
from g1_flight_recorder.robots.shipped import shipped_description


class JointLimits(Section):
    """Limits of one joint, in place of those that the robot's description or revision gives."""

    lower_rad: Number | None = None
    upper_rad: Number | None = None
    torque_limit_nm: Positive | None = None
    speed_limit_rad_s: Positive | None = None


class RobotSettings(Section):
    """What the profile says of the robot. A run identity, where there is one, says more."""

    name: str | None = Field(default=None, description="A shipped robot's name brings its joints, limits and links.")
    hardware_revision: str | None = Field(
        default=None, coerce_numbers_to_str=True, description="Used where the robot itself names none."
    )
    tap: bool = Field(default=False, description="Start the relay that a controller's tap talks to.")
    model: str | None = Field(default=None, description="A URDF or MJCF file, from the profile's folder.")
    joints: tuple[str | None, ...] = Field(
        default=(), max_length=MAX_PARTS, description="The joint in each slot of the robot's arrays; null for none."
    )
    feet: tuple[str, ...] = Field(default=(), description="The feet's links in `model`, if not the lowest links.")
    limits: dict[str, JointLimits] = {}
    description: RobotDescription | None = Field(
        default=None, description="What was read from `model`, kept so that a bundle needs no other file."
    )

    @model_validator(mode="after")
    def _joints_exist(self) -> RobotSettings:
        listed = [joint for joint in self.joints if joint]
        if repeated := [joint for joint in listed if listed.count(joint) > 1]:
            raise ValueError(f"joints lists {repeated[0]} twice")
        if self.description:
            _require_known("joints", listed, [joint.name for joint in self.description.joints])
        elif self.model:
            return self  # The file has not been read yet.
        elif shipped := find_robot(self.name):
            _require_known("joints", listed, list(shipped.joint_names))
        robot = self.resolve()
        if self.limits and not robot:
            raise ValueError("limits needs a robot whose joints are known: set name, model or joints")
        if robot:
            _require_known("limits", list(self.limits), list(robot.joint_names))
            if crossed := [joint.name for joint in robot.joints if joint.lower_rad > joint.upper_rad]:
                raise ValueError(f"the lower_rad of {crossed[0]} is above its upper_rad")
        return self

    def resolve(self) -> Robot | None:
        """The robot with this section's joints, revision and limits, or None if nothing is known of it."""
        slots = {joint: slot for slot, joint in enumerate(self.joints) if joint}
        description: dict[str, Any]
        if self.description:
            description = self.description.model_dump(exclude_none=True)
        elif self.name and find_robot(self.name):
            description = shipped_description(self.name)
        elif slots:
            description = {"joints": [{"name": joint} for joint in slots]}
        else:
            return None
        if slots:
            known = {joint["name"]: joint for joint in description["joints"]}
            description = description | {"joints": [known[joint] | {"slot": slot} for joint, slot in slots.items()]}
        robot = Robot.from_description(self.name or "robot", description).at_revision(self.hardware_revision)
        return robot.with_overrides({joint: each.model_dump(exclude_none=True) for joint, each in self.limits.items()})


def _require_known(key: str, joints: list[str], known: list[str]) -> None:
    for joint in joints:
        if joint not in known:
            (close,) = difflib.get_close_matches(joint, known, n=1, cutoff=0)
            raise ValueError(f"{key} names {joint}, and the robot has no such joint. Did you mean {close}?")
