"""Settings of the guards and the authority. docs/guards.md describes them."""

from __future__ import annotations

from typing import Annotated, Any, Literal

from pydantic import Field, SerializerFunctionWrapHandler, field_validator, model_serializer, model_validator

from g1_flight_recorder.profile.base import Number, Positive, PreWindow, Seconds, Section, Topic

# A guard's bit is its place here. The order is part of the bundle format.
GUARD_NAMES = (
    "stale_sensor",
    "deadline_miss",
    "non_finite",
    "command_envelope",
    "base_height",
    "base_tilt",
    "lateral_velocity",
    "ownership_conflict",
    "lease_expired",
    "human_stop",
    "joint_speed",
    "gyro",
    "casing_temperature",
    "winding_temperature",
    "battery",
    "motor_fault",
    "save_button",
)
FIRST_CUSTOM_BIT = 32

Action = Literal["record", "baseline", "damp"]
FieldPath = Annotated[str, Field(pattern=r"^\w+(\[\d+\])?(\.\w+(\[\d+\])?)*$", max_length=200)]


class GuardSettings(Section):
    """What every guard has."""

    action: Action | None = Field(default=None, description="Left out: record in shadow mode, else the guard's own.")
    debounce_s: Seconds = Field(default=0.0, description="How long a violation must last before the guard trips.")
    clear_s: Seconds = Field(default=0.5, description="How long all must be well before it is ok again.")


class StateSettings(GuardSettings):
    """A guard on the robot's state."""

    lacks_input: bool = Field(default=False, description="This robot can't give its input, so grant without it.")


class LimitSettings(StateSettings):
    """A guard that holds one signal to a limit, in the signal's unit."""

    limit: Positive | None = Field(default=None, description="Left out: the guard's own.")
    hysteresis: Number = Field(default=0.0, ge=0, description="How far back inside the limit counts as well again.")


class StaleSensor(StateSettings):
    """Sensor streams that stop, freeze or reach the controller late."""

    limit_s: PreWindow = Field(default=0.2, description="The longest silence. Slow channels get three periods.")
    frozen_s: PreWindow | None = Field(default=1.0, description="The longest time with no change. null: any.")
    topics: tuple[Topic, ...] = Field(default=(), description="Left out: every required sensor with a rate_hz.")


class DeadlineMiss(GuardSettings):
    """A controller that stops sending."""

    limit_s: PreWindow = Field(default=0.1, description="The longest time between two commands.")


class CommandEnvelope(GuardSettings):
    """Joint targets that are out of range."""

    margin_rad: Number = Field(default=0.5, description="How far a target may lie beyond the joint limits.")
    joints: dict[str, tuple[Number, Number]] = Field(default={}, description="[least, greatest] in rad, by joint.")
    hysteresis: Number = Field(default=0.0, ge=0, description="How far back inside counts as well again, in rad.")

    @field_validator("joints")
    @classmethod
    def _ordered(cls, joints: dict[str, tuple[float, float]]) -> dict[str, tuple[float, float]]:
        for name, (least, greatest) in joints.items():
            if least > greatest:
                raise ValueError(f"{name} is [{least:g}, {greatest:g}]; expected the least target first")
        return joints


class OwnershipConflict(GuardSettings):
    """More than one controller."""

    allow: tuple[str, ...] = Field(default=(), description="Controllers or ROS nodes that may send beside the owner.")
    max_publishers: int = Field(default=1, ge=1, description="For commands that name no sender, such as LowCmd.")


class Button(GuardSettings):
    """A chord on the remote, or a field that is true while a button is down, or both."""

    chord: str | None = Field(default=None, description="Such as L2+B.")
    topic: Topic | None = None
    field: FieldPath = "data"


class Custom(StateSettings):
    """A threshold on any numeric field of a recorded topic."""

    name: str = Field(pattern=r"^[a-z][a-z0-9_]*$", max_length=60)
    topic: Topic
    field: FieldPath
    min: Number | None = None
    max: Number | None = None
    hysteresis: Number = Field(default=0.0, ge=0, description="How far back inside the limit counts as well again.")

    @model_validator(mode="after")
    def _has_a_range(self) -> Custom:
        if self.min is None and self.max is None:
            raise ValueError(f"{self.name} needs min, max or both")
        if self.min is not None and self.max is not None and self.min + 2 * self.hysteresis > self.max:
            raise ValueError(f"{self.name} needs a min below its max, with room for the hysteresis at both ends")
        return self


class Guards(Section):
    """The guards that are switched on. Naming one is enough."""

    stale_sensor: StaleSensor | None = None
    deadline_miss: DeadlineMiss | None = None
    non_finite: GuardSettings | None = None
    command_envelope: CommandEnvelope | None = None
    base_height: LimitSettings | None = None
    base_tilt: LimitSettings | None = None
    lateral_velocity: LimitSettings | None = None
    ownership_conflict: OwnershipConflict | None = None
    lease_expired: GuardSettings | None = None
    human_stop: Button | None = None
    joint_speed: LimitSettings | None = None
    gyro: LimitSettings | None = None
    casing_temperature: LimitSettings | None = None
    winding_temperature: LimitSettings | None = None
    battery: LimitSettings | None = None
    motor_fault: StateSettings | None = None
    save_button: Button | None = None
    custom: tuple[Custom, ...] = Field(default=(), max_length=64 - FIRST_CUSTOM_BIT)

    @field_validator(*GUARD_NAMES, mode="before")
    @classmethod
    def _named_means_on(cls, value: object) -> object:
        """`base_tilt:` with nothing after it must not silently leave the guard off."""
        return {} if value is None or value is True else None if value is False else value

    @model_serializer(mode="wrap")
    def _without_those_that_are_off(self, serialise: SerializerFunctionWrapHandler) -> Any:
        return {name: settings for name, settings in serialise(self).items() if settings is not None}

    @field_validator("custom")
    @classmethod
    def _names_are_free(cls, guards: tuple[Custom, ...]) -> tuple[Custom, ...]:
        taken = {*GUARD_NAMES, "manual", "healthy"}
        for guard in guards:
            if guard.name in taken:
                raise ValueError(f"the name {guard.name} is taken; give each guard its own")
            taken.add(guard.name)
        return guards

    def bits(self) -> dict[str, int]:
        """The bit of each guard that is switched on, by name."""
        built_in = {name: bit for bit, name in enumerate(GUARD_NAMES) if getattr(self, name)}
        return built_in | {guard.name: bit for bit, guard in enumerate(self.custom, FIRST_CUSTOM_BIT)}


class AuthoritySettings(Section):
    """Who may move the robot."""

    mode: Literal["shadow", "canary", "active"] = "shadow"
    alpha: Number | None = Field(default=None, ge=0, le=1, description="The candidate's share, in canary mode.")
    owner: str | None = Field(default=None, description="Left out: the controller that announces itself first.")
    lease_s: Number = Field(default=0.2, ge=0.02, le=3600, description="How long a grant holds unless renewed.")
    period_s: Number = Field(
        default=0.001, ge=0.0001, le=0.02, description="The least time between two looks at inputs that can revoke."
    )

    @model_validator(mode="after")
    def _alpha_fits_the_mode(self) -> AuthoritySettings:
        if self.mode == "canary" and not 0 < (self.alpha or 0) < 1:
            raise ValueError("canary mode needs an alpha above 0 and below 1")
        if self.mode == "active" and self.alpha not in (None, 1):
            raise ValueError(f"active mode gives the candidate all of it; for alpha {self.alpha:g}, use mode: canary")
        return self

    @property
    def share(self) -> float:
        """The candidate's share while it is granted."""
        return {"shadow": 0.0, "canary": self.alpha or 0.0, "active": 1.0}[self.mode]
