"""Roles of the real G1's messages. Fields are picked out of the raw bytes; nothing is deserialised."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cache

import numpy as np
from numpy.typing import NDArray

from g1_flight_recorder.cdr.schema import Columns, Schema
from g1_flight_recorder.robots import wire
from g1_flight_recorder.robots.joints import JOINTS, MOTOR_SLOTS, SLOTS
from g1_flight_recorder.robots.quaternions import tilt_rad
from g1_flight_recorder.signals.role import Context, Quantity, Role, SourceClock, Values, numbers
from g1_flight_recorder.signals.roles.sensors import WXYZ, XYZ

TICK_CLOCK = SourceClock(wire.TICK_CLOCK_ID, lambda columns: wire.tick_ns(columns["tick"]), may_repeat=True)


@cache
def _motors(robot: str | None, linkage_motors: bool, upper_body: bool) -> tuple[NDArray[np.intp], tuple[str, ...]]:
    """The slots that a robot fills, and their names."""
    if robot not in SLOTS:  # Other robots use these messages too, with other joints.
        return np.arange(MOTOR_SLOTS), tuple(f"motor_{slot}" for slot in range(MOTOR_SLOTS))
    slots = [slot for slot in SLOTS[robot] if not (upper_body and JOINTS[slot].group == "legs")]
    renamed = wire.LINKAGE_MOTORS if linkage_motors else {}
    return np.array(slots), tuple(renamed.get(slot, JOINTS[slot].name) for slot in slots)


def _by_motor(unit: str, path: str, *, upper_body: bool = False) -> Quantity:
    def read(columns: Columns, context: Context) -> Values:
        # Under mode_pr 1 six slots are not joints. Other names keep joint limits and kinematics away from them.
        slots, labels = _motors(context.profile.robot.name, any(columns["mode_pr"].tobytes()), upper_body)
        return Values(columns[path].take(slots, axis=1), labels)

    return Quantity(unit, read)


def _imu(prefix: str, at: str) -> dict[str, Quantity]:
    return {
        f"{prefix}orientation": numbers("quaternion", f"{at}quaternion", WXYZ),
        f"{prefix}tilt": Quantity("rad", lambda columns, _: Values(tilt_rad(columns[f"{at}quaternion"]))),
        f"{prefix}angular_velocity": numbers("rad/s", f"{at}gyroscope", XYZ),
        f"{prefix}linear_acceleration": numbers("m/s^2", f"{at}accelerometer", XYZ),
    }


def _command(prefix: str, *, upper_body: bool) -> dict[str, Quantity]:
    fields = {
        "position": ("rad", "q"),
        "velocity": ("rad/s", "dq"),
        "effort": ("N m", "tau"),
        "kp": ("N m/rad", "kp"),
        "kd": ("N m s/rad", "kd"),
    }
    return {
        f"{prefix}_{name}": _by_motor(unit, f"motor_cmd.{field}", upper_body=upper_body)
        for name, (unit, field) in fields.items()
    }


def _buttons(columns: Columns, _: Context) -> Values:
    return Values(columns["wireless_remote"].view("<u2")[:, 1])


def _role(name: str, type_name: str, quantities: Mapping[str, Quantity], clock: SourceClock | None = None) -> Role:
    def refusal(schema: Schema) -> str | None:
        return wire.layout_difference(type_name, schema.type_name, schema.types)

    return Role(name, (type_name,), quantities, clock, refusal)


ROLES = (
    _role(
        "low_state",
        wire.LOW_STATE,
        {
            **_imu("", "imu_state."),
            "joint_position": _by_motor("rad", "motor_state.q"),
            "joint_velocity": _by_motor("rad/s", "motor_state.dq"),
            "joint_torque": _by_motor("N m", "motor_state.tau_est"),
            "casing_temperature": _by_motor("degC", "motor_state.temperature[0]"),
            "winding_temperature": _by_motor("degC", "motor_state.temperature[1]"),
            "motor_fault": _by_motor("", "motor_state.motorstate"),
            "remote_buttons": Quantity("", _buttons),
            "mode_machine": numbers("", "mode_machine"),
        },
        TICK_CLOCK,
    ),
    _role("low_command", wire.LOW_CMD, _command("commanded", upper_body=False)),
    _role(
        "arm_command",
        wire.LOW_CMD,
        {
            **_command("commanded", upper_body=True),
            # Where /lowcmd is recorded too, that channel gives the names above.
            **_command("arm_commanded", upper_body=True),
            "arm_weight": numbers("", f"motor_cmd[{wire.ARM_WEIGHT_SLOT}].q"),
        },
    ),
    _role("torso_imu", wire.IMU_STATE, _imu("torso_", "")),
    _role("battery", wire.BMS_STATE, {"battery_charge": numbers("%", "soc")}),
    _role("remote", wire.WIRELESS_CONTROLLER, {"remote_buttons": numbers("", "keys")}),
)
