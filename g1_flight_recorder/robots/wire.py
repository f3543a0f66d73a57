"""The layouts of Unitree's messages, and the refusal of a type that differs from them.

Unitree has changed a message without renaming it. Bytes read with the wrong definition still give numbers, so a
definition that differs from these gives no signals at all. Its messages are recorded all the same.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import zip_longest

import numpy as np
from numpy.typing import NDArray

LOW_STATE = "unitree_hg/msg/LowState"
LOW_CMD = "unitree_hg/msg/LowCmd"
IMU_STATE = "unitree_hg/msg/IMUState"
BMS_STATE = "unitree_hg/msg/BmsState"
WIRELESS_CONTROLLER = "unitree_go/msg/WirelessController"
MOTOR_STATE = "unitree_hg/msg/MotorState"
MOTOR_CMD = "unitree_hg/msg/MotorCmd"
GO_LOW_STATE = "unitree_go/msg/LowState"
GO_LOW_CMD = "unitree_go/msg/LowCmd"

# On /arm_sdk, this slot's q is the weight of the command against the built-in controller's.
ARM_WEIGHT_SLOT = 29
# In a unitree_go command, a position or a speed of this value means that there is no such target.
NO_POSITION_TARGET = np.float32(2.146e9)
NO_SPEED_TARGET = np.float32(16000.0)

# The clock of LowState's `tick`, on every Unitree robot. Bundles store this name.
TICK_CLOCK_ID = "g1_tick"
TICK_NS = 1_000_000
TICK_RANGE = 1 << 32
# A wrap looks like a step this small, counted around the end of the range.
MAX_TICKS_ACROSS_A_WRAP = 60_000

# Name, type, and the length of an array.
Field = tuple[str, str, int | None]


def _each(kind: str, length: int | None, *names: str) -> tuple[Field, ...]:
    return tuple((name, kind, length) for name in names)


_GO_HEAD = (
    ("head", "uint8", 2),
    *_each("uint8", None, "level_flag", "frame_reserve"),
    *_each("uint32", 2, "sn", "version"),
    ("bandwidth", "uint16", None),
)

FIELDS: dict[str, tuple[Field, ...]] = {
    LOW_STATE: (
        ("version", "uint32", 2),
        *_each("uint8", None, "mode_pr", "mode_machine"),
        ("tick", "uint32", None),
        ("imu_state", IMU_STATE, None),
        ("motor_state", MOTOR_STATE, 35),
        ("wireless_remote", "uint8", 40),
        ("reserve", "uint32", 4),
        ("crc", "uint32", None),
    ),
    IMU_STATE: (
        ("quaternion", "float32", 4),
        *_each("float32", 3, "gyroscope", "accelerometer", "rpy"),
        ("temperature", "int16", None),
    ),
    MOTOR_STATE: (
        ("mode", "uint8", None),
        *_each("float32", None, "q", "dq", "ddq", "tau_est"),
        ("temperature", "int16", 2),
        ("vol", "float32", None),
        ("sensor", "uint32", 2),
        ("motorstate", "uint32", None),
        ("reserve", "uint32", 4),
    ),
    LOW_CMD: (
        *_each("uint8", None, "mode_pr", "mode_machine"),
        ("motor_cmd", MOTOR_CMD, 35),
        ("reserve", "uint32", 4),
        ("crc", "uint32", None),
    ),
    MOTOR_CMD: (
        ("mode", "uint8", None),
        *_each("float32", None, "q", "dq", "tau", "kp", "kd"),
        ("reserve", "uint32", None),
    ),
    BMS_STATE: (
        *_each("uint8", None, "version_high", "version_low", "fn"),
        ("cell_vol", "uint16", 40),
        ("bmsvoltage", "uint32", 3),
        ("current", "int32", None),
        *_each("uint8", None, "soc", "soh"),
        ("temperature", "int16", 12),
        *_each("uint16", None, "cycle", "manufacturer_date"),
        ("bmsstate", "uint32", 5),
        ("reserve", "uint32", 3),
    ),
    WIRELESS_CONTROLLER: (*_each("float32", None, "lx", "ly", "rx", "ry"), ("keys", "uint16", None)),
    GO_LOW_STATE: (
        *_GO_HEAD,
        ("imu_state", "unitree_go/msg/IMUState", None),
        ("motor_state", "unitree_go/msg/MotorState", 20),
        ("bms_state", "unitree_go/msg/BmsState", None),
        *_each("int16", 4, "foot_force", "foot_force_est"),
        ("tick", "uint32", None),
        ("wireless_remote", "uint8", 40),
        ("bit_flag", "uint8", None),
        ("adc_reel", "float32", None),
        *_each("int8", None, "temperature_ntc1", "temperature_ntc2"),
        *_each("float32", None, "power_v", "power_a"),
        ("fan_frequency", "uint16", 4),
        *_each("uint32", None, "reserve", "crc"),
    ),
    "unitree_go/msg/IMUState": (
        ("quaternion", "float32", 4),
        *_each("float32", 3, "gyroscope", "accelerometer", "rpy"),
        ("temperature", "int8", None),
    ),
    "unitree_go/msg/MotorState": (
        ("mode", "uint8", None),
        *_each("float32", None, "q", "dq", "ddq", "tau_est", "q_raw", "dq_raw", "ddq_raw"),
        ("temperature", "int8", None),
        ("lost", "uint32", None),
        ("reserve", "uint32", 2),
    ),
    "unitree_go/msg/BmsState": (
        *_each("uint8", None, "version_high", "version_low", "status", "soc"),
        ("current", "int32", None),
        ("cycle", "uint16", None),
        *_each("int8", 2, "bq_ntc", "mcu_ntc"),
        ("cell_vol", "uint16", 15),
    ),
    GO_LOW_CMD: (
        *_GO_HEAD,
        ("motor_cmd", "unitree_go/msg/MotorCmd", 20),
        ("bms_cmd", "unitree_go/msg/BmsCmd", None),
        ("wireless_remote", "uint8", 40),
        ("led", "uint8", 12),
        ("fan", "uint8", 2),
        ("gpio", "uint8", None),
        *_each("uint32", None, "reserve", "crc"),
    ),
    "unitree_go/msg/MotorCmd": (
        ("mode", "uint8", None),
        *_each("float32", None, "q", "dq", "tau", "kp", "kd"),
        ("reserve", "uint32", 3),
    ),
    "unitree_go/msg/BmsCmd": (("off", "uint8", None), ("reserve", "uint8", 3)),
}


def layout_difference(expected: str, type_name: str, types: Mapping[str, Sequence[Field]]) -> str | None:
    """How a type differs from Unitree's type `expected`, or None if it doesn't.

    Args:
        expected: One of `FIELDS`.
        type_name: The type in use.
        types: The fields of that type and of every type inside it.
    """
    for known, found in zip_longest(FIELDS[expected], types[type_name]):
        nested = known and found and known[1] in FIELDS and found[1] in types and known[::2] == found[::2]
        if nested:
            if difference := layout_difference(known[1], found[1], types):
                return difference
        elif known != found:
            return f"{type_name} has {_describe(found)} where Unitree's {expected} has {_describe(known)}"
    return None


def _describe(field: Field | None) -> str:
    if field is None:
        return "no more fields"
    name, kind, length = field
    return f"'{kind}{'' if length is None else f'[{length}]' if length >= 0 else '[]'} {name}'"


def tick_ns(ticks: NDArray[np.uint32]) -> NDArray[np.int64]:
    """LowState's `tick` as a time that goes on across a wrap. A restart still shows as a drop."""
    unwrapped = ticks.astype(np.int64)
    steps = np.diff(unwrapped)
    wraps = (steps <= MAX_TICKS_ACROSS_A_WRAP - TICK_RANGE).astype(np.int64)
    wraps -= steps >= TICK_RANGE - MAX_TICKS_ACROSS_A_WRAP  # A message from before the wrap that came late.
    unwrapped[1:] += wraps.cumsum() * TICK_RANGE
    return unwrapped * TICK_NS
