"""Which fields of a robot's own message give which signals. docs/robots.md describes the keys."""

from __future__ import annotations

import difflib
from typing import Annotated, Literal

from pydantic import AfterValidator, Field, field_validator, model_validator

from g1_flight_recorder.profile.base import Number, Section

# Each signal that fields can give, with its unit and its columns: one for each joint, those named, or a single one.
JOINTS, XYZ, WXYZ = ("joints",), ("x", "y", "z"), ("w", "x", "y", "z")
MAPPABLE: dict[str, tuple[str, tuple[str, ...]]] = {
    "orientation": ("quaternion", WXYZ),
    "angular_velocity": ("rad/s", XYZ),
    "linear_acceleration": ("m/s^2", XYZ),
    "base_position": ("m", XYZ),
    "base_height": ("m", ()),
    "base_velocity": ("m/s", XYZ),
    "joint_position": ("rad", JOINTS),
    "joint_velocity": ("rad/s", JOINTS),
    "joint_torque": ("N m", JOINTS),
    "casing_temperature": ("degC", JOINTS),
    "winding_temperature": ("degC", JOINTS),
    "motor_fault": ("", JOINTS),
    "battery_charge": ("%", ()),
    "battery_voltage": ("V", ()),
    "commanded_position": ("rad", JOINTS),
    "commanded_velocity": ("rad/s", JOINTS),
    "commanded_effort": ("N m", JOINTS),
    "commanded_kp": ("N m/rad", JOINTS),
    "commanded_kd": ("N m s/rad", JOINTS),
}


class SignalField(Section):
    """Where one signal is in a message."""

    field: tuple[str, ...] = Field(default=(), description="A path such as motors.q, or one path for each column.")
    value: tuple[Number, ...] = Field(default=(), description="For a gain that is not sent: one number, or one a slot.")
    scale: Number = Field(default=1.0, description="The field times this is in the signal's unit.")
    order: Literal["wxyz", "xyzw"] | None = Field(default=None, description="The order of a quaternion's numbers.")

    @model_validator(mode="before")
    @classmethod
    def _paths_may_stand_alone(cls, given: object) -> object:
        return {"field": given} if isinstance(given, (str, list)) else given

    @field_validator("field", "value", mode="before")
    @classmethod
    def _one_item_needs_no_list(cls, given: object) -> object:
        return given if isinstance(given, (list, tuple)) else [given]

    @model_validator(mode="after")
    def _has_one_source(self) -> SignalField:
        if bool(self.field) == bool(self.value):
            raise ValueError("expected either field or value")
        return self


def _check(signals: dict[str, SignalField]) -> dict[str, SignalField]:
    for name, source in signals.items():
        if name not in MAPPABLE:
            (close,) = difflib.get_close_matches(name, MAPPABLE, n=1, cutoff=0)
            raise ValueError(f"{name} is not a signal. Did you mean {close}? The signals are: {', '.join(MAPPABLE)}")
        if source.value and name not in ("commanded_velocity", "commanded_effort", "commanded_kp", "commanded_kd"):
            raise ValueError(f"{name} needs a field. Only a command's gains, velocity and effort may be a value")
        if name == "orientation" and not source.order:
            example = f"{{field: {source.field[0] if len(source.field) == 1 else '[...]'}, order: xyzw}}"
            raise ValueError(f"orientation needs the order of its numbers, wxyz or xyzw (as ROS has it): {example}")
        if name != "orientation" and source.order:
            raise ValueError(f"{name} is not a quaternion, so it takes no order")
    return signals


SignalFields = Annotated[dict[str, SignalField], AfterValidator(_check)]
