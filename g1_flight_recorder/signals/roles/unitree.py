"""Roles of Unitree's messages: `unitree_hg` for the G1, and `unitree_go` for the Go2 and the H1.

Fields are picked out of the raw bytes; nothing is deserialised.
"""

from __future__ import annotations

from collections.abc import Mapping
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from g1_flight_recorder.cdr.schema import Columns, Schema
from g1_flight_recorder.robots import Robot, wire
from g1_flight_recorder.robots.quaternions import tilt_rad
from g1_flight_recorder.signals.role import Context, Quantity, Role, SourceClock, Values, numbers
from g1_flight_recorder.signals.roles.sensors import WXYZ, XYZ

TICK_CLOCK = SourceClock(wire.TICK_CLOCK_ID, lambda columns: wire.tick_ns(columns["tick"]), may_repeat=True)
STICKS = ("lx", "ly", "rx", "ry")


@lru_cache(maxsize=64)
def _motors(
    robot: Robot | None, count: int, linkage_motors: bool, upper_body: bool
) -> tuple[NDArray[np.intp], tuple[str, ...]]:
    """The slots that a robot fills, and their names."""
    if not robot:
        return np.arange(count), tuple(f"motor_{slot}" for slot in range(count))
    joints = [joint for joint in robot.joints if joint.slot < count and not (upper_body and joint.group == "legs")]
    names = ((linkage_motors and joint.linkage_motor) or joint.name for joint in joints)
    return np.array([joint.slot for joint in joints], np.intp), tuple(names)


def _by_motor(unit: str, path: str, *, upper_body: bool = False) -> Quantity:
    def read(columns: Columns, context: Context) -> Values:
        # Under mode_pr 1 six slots are not joints. Other names keep joint limits and kinematics away from them.
        values, linkage_motors = (
            columns[path],
            "mode_pr" in columns.schema.field_names and any(columns["mode_pr"].tobytes()),
        )
        slots, labels = _motors(context.robot, values.shape[1], linkage_motors, upper_body)
        return Values(values.take(slots, axis=1), labels)

    return Quantity(unit, read)


def _imu(prefix: str, at: str) -> dict[str, Quantity]:
    return {
        f"{prefix}orientation": numbers("quaternion", f"{at}quaternion", WXYZ),
        f"{prefix}tilt": Quantity("rad", lambda columns, _: Values(tilt_rad(columns[f"{at}quaternion"]))),
        f"{prefix}angular_velocity": numbers("rad/s", f"{at}gyroscope", XYZ),
        f"{prefix}linear_acceleration": numbers("m/s^2", f"{at}accelerometer", XYZ),
    }


def _command(prefix: str, *, upper_body: bool = False) -> dict[str, Quantity]:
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


def _go_command() -> dict[str, Quantity]:
    """In unitree_go a gain does nothing while its target has the value that means "none", so it is given as 0."""
    sent = _command("commanded")

    def in_effect(gain: Quantity, target: Quantity, no_target: np.float32) -> Quantity:
        def read(columns: Columns, context: Context) -> Values | None:
            gains, targets = gain.read(columns, context), target.read(columns, context)
            return gains and targets and Values(np.where(targets.values == no_target, 0, gains.values), gains.labels)

        return Quantity(gain.unit, read)

    return sent | {
        "commanded_kp": in_effect(sent["commanded_kp"], sent["commanded_position"], wire.NO_POSITION_TARGET),
        "commanded_kd": in_effect(sent["commanded_kd"], sent["commanded_velocity"], wire.NO_SPEED_TARGET),
    }


def _buttons(columns: Columns, _: Context) -> Values:
    return Values(columns["wireless_remote"].view("<u2")[:, 1])


def _sticks(columns: Columns, _: Context) -> Values:
    return Values(columns["wireless_remote"].view("<f4")[:, [1, 5, 2, 3]], STICKS)


def _go_battery(unit: str, path: str) -> Quantity:
    """An H1 and Unitree's simulator leave these fields at zero, which a running robot's battery can't be."""
    return Quantity(unit, lambda columns, _: Values(values) if (values := columns[path]).any() else None)


def _role(name: str, type_name: str, quantities: Mapping[str, Quantity], clock: SourceClock | None = None) -> Role:
    def refusal(schema: Schema) -> str | None:
        return wire.layout_difference(type_name, schema.type_name, schema.types)

    return Role(name, (type_name,), quantities, clock, refusal)


_STATE = {
    **_imu("", "imu_state."),
    "joint_position": _by_motor("rad", "motor_state.q"),
    "joint_velocity": _by_motor("rad/s", "motor_state.dq"),
    "joint_torque": _by_motor("N m", "motor_state.tau_est"),
    "remote_buttons": Quantity("", _buttons),
    "remote_sticks": Quantity("", _sticks),
}

ROLES = (
    _role(
        "low_state",
        wire.LOW_STATE,
        {
            **_STATE,
            "casing_temperature": _by_motor("degC", "motor_state.temperature[0]"),
            "winding_temperature": _by_motor("degC", "motor_state.temperature[1]"),
            "motor_fault": _by_motor("", "motor_state.motorstate"),
            "motor_voltage": _by_motor("V", "motor_state.vol"),
            "mode_machine": numbers("", "mode_machine"),
        },
        TICK_CLOCK,
    ),
    _role(
        "low_state",
        wire.GO_LOW_STATE,
        {
            **_STATE,
            "casing_temperature": _by_motor("degC", "motor_state.temperature"),
            "battery_charge": _go_battery("%", "bms_state.soc"),
            "battery_voltage": _go_battery("V", "power_v"),
        },
        TICK_CLOCK,
    ),
    _role("low_command", wire.LOW_CMD, _command("commanded")),
    _role("low_command", wire.GO_LOW_CMD, _go_command()),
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
