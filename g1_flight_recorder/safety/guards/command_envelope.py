"""A joint target out of range."""

from __future__ import annotations

import difflib
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pydantic import Field, field_validator

from g1_flight_recorder.message_codes import SOURCE_DAMPING
from g1_flight_recorder.profile import Profile
from g1_flight_recorder.profile.base import Number
from g1_flight_recorder.profile.safety import GuardSettings
from g1_flight_recorder.safety.guards.base import Guard
from g1_flight_recorder.safety.joint_latches import JointLatches
from g1_flight_recorder.safety.samples import Samples
from g1_flight_recorder.signals.role import Values

Bounds = tuple[NDArray[np.float64], NDArray[np.float64]]


class CommandEnvelope(GuardSettings):
    """Joint targets that are out of range."""

    margin_rad: Number = Field(default=0.5, description="How far a target may lie beyond the joint limits.")
    joints: dict[str, tuple[Number, Number]] = Field(default={}, description="[least, greatest] in rad, by joint.")
    hysteresis: Number = Field(default=0.0, ge=0, description="How far inside its range a target clears it, in rad.")

    @field_validator("joints")
    @classmethod
    def _ordered(cls, joints: dict[str, tuple[float, float]]) -> dict[str, tuple[float, float]]:
        for name, (least, greatest) in joints.items():
            if least > greatest:
                raise ValueError(f"{name} is [{least:g}, {greatest:g}]; expected the least target first")
        return joints


def envelope(profile: Profile, joints: Sequence[str]) -> Bounds:
    """The least and greatest target of each of `joints` in rad: infinite where the profile has none."""
    ranges = _ranges(profile)
    lower, upper = np.array([ranges.get(name, (-np.inf, np.inf)) for name in joints]).reshape(-1, 2).T
    return lower.copy(), upper.copy()


def _ranges(profile: Profile) -> dict[str, tuple[float, float]]:
    settings = profile.guards.command_envelope or CommandEnvelope()
    robot, margin = profile.robot.resolve(), settings.margin_rad
    known = robot.joints if robot else ()
    return {joint.name: (joint.lower_rad - margin, joint.upper_rad + margin) for joint in known} | settings.joints


class Envelope(Guard[CommandEnvelope]):
    """Checks the targets that were sent, by joint name. A target with no stiffness behind it moves nothing."""

    name, bit = "command_envelope", 3
    settings_type = CommandEnvelope
    signals = ("commanded_position", "applied_action")
    revokes_to = "baseline"
    in_training = True

    def __init__(self, settings: CommandEnvelope, profile: Profile) -> None:
        super().__init__(settings, profile)
        self._bounds: dict[tuple[str, ...], Bounds | None] = {}
        known = self.robot.joint_names if self.robot else ()
        for joint in settings.joints:
            if known and joint not in known:
                (close,) = difflib.get_close_matches(joint, known, n=1, cutoff=0)
                raise self.error(
                    "joints", f"{profile.robot.name or 'the robot'} has no joint {joint}. Did you mean {close}?"
                )
        for joint, (least, greatest) in _ranges(profile).items():
            if least + 2 * settings.hysteresis > greatest:
                raise self.error("margin_rad", f"with the hysteresis, it leaves {joint} no range")

    def observe(self, samples: Samples) -> None:
        if targets := samples.get("commanded_position"):
            kp = samples.get("commanded_kp")
            idle = kp.values == 0 if kp and kp.values.shape == targets.values.shape else np.False_
            self._check(samples, "commanded_position", targets, idle)
        if targets := samples.get("applied_action"):
            source = samples.get("action_source")
            self._check(
                samples, "applied_action", targets, source.values[:, None] == SOURCE_DAMPING if source else False
            )

    def _check(self, samples: Samples, name: str, targets: Values, idle: ArrayLike) -> None:
        if targets.labels not in self._bounds:
            lower, upper = envelope(self.profile, targets.labels)
            self._bounds[targets.labels] = (
                (np.nan_to_num(lower), np.nan_to_num(upper)) if np.isfinite(lower).any() else None
            )
        if not (bounds := self._bounds[targets.labels]):
            self.problem = (
                f"no joint of {name} has limits: set robot.name or robot.model, or list the joints in this guard"
                if targets.labels
                else f"the joints of {name} have no names: the controller must publish its run identity"
            )
            return
        lower, upper = bounds
        values = np.where(idle, lower / 2 + upper / 2, targets.values) if np.count_nonzero(idle) else targets.values
        latch = self.latch(samples.source, name, on_commands=True, kind=JointLatches)
        latch.bound(samples.times_ns, Values(values, targets.labels), lower, upper, self.settings.hysteresis, "rad")
