"""Unitree's messages as bytes, written at the offsets that its own definitions give, and signals over them."""

import numpy as np

from g1_flight_recorder.profile import parse_profile
from g1_flight_recorder.signals.channel_roles import all_roles
from g1_flight_recorder.signals.named import Signals, Source
from support.unitree_types import schema

HEADER = b"\0\1\0\0"
STATE_FIELDS = {
    "q": (0, "<f4"),
    "dq": (4, "<f4"),
    "tau_est": (12, "<f4"),
    "casing": (16, "<i2"),
    "winding": (18, "<i2"),
    "motorstate": (32, "<u4"),
}
COMMAND_FIELDS = {"q": 0, "dq": 4, "tau": 8, "kp": 12, "kd": 16}


def _put(payload, offset, dtype, values, stride=None):
    values = np.atleast_1d(values)
    np.ndarray(len(values), dtype, payload, offset, stride and (stride,))[:] = values


def low_state(tick=1, quaternion=(1, 0, 0, 0), gyroscope=0, accelerometer=0, buttons=0, mode_pr=0, **motors):
    payload = bytearray(HEADER.ljust(2092, b"\0"))
    payload[12:14] = mode_pr, 5
    _put(payload, 16, "<u4", tick)
    _put(payload, 20, "<f4", quaternion)
    _put(payload, 36, "<f4", gyroscope)
    _put(payload, 48, "<f4", accelerometer)
    _put(payload, 2034, "<u2", buttons)
    for name, values in motors.items():
        offset, dtype = STATE_FIELDS[name]
        _put(payload, 76 + offset, dtype, values, 56)
    return bytes(payload)


def low_cmd(mode_pr=0, **motors):
    payload = bytearray(HEADER.ljust(1004, b"\0"))
    payload[4:6] = mode_pr, 5
    for name, values in motors.items():
        _put(payload, 8 + COMMAND_FIELDS[name], "<f4", values, 28)
    return bytes(payload)


def source(role, payloads, times_ns=None, type_schema=None):
    role = next(each for each in all_roles() if each.name == role)
    times_ns = np.arange(len(payloads)) * 10**6 if times_ns is None else np.array(times_ns)
    return Source(f"/{role.name}", role, type_schema or schema(role.types[0]), payloads, times_ns)


def signals(*sources, robot="g1_29dof"):
    return Signals(parse_profile({"robot": {"name": robot}}, "test"), sources, 0)
