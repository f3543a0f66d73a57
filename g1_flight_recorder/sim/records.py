"""What passes between the simulated robot and its controller."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from g1_flight_recorder.cdr.encode import stamp_ns
from g1_flight_recorder.robots import shipped_robot

G1 = shipped_robot("g1_29dof").at_revision("mujoco")

Vector = NDArray[np.float64]

CONTROL_PERIOD_NS = 20_000_000

_LEG = (-0.312, 0.0, 0.0, 0.669, -0.363, 0.0)
DEFAULT_POSE = np.array([*_LEG, *_LEG, 0, 0, 0, 0.2, 0.2, 0, 0.6, 0, 0, 0, 0.2, -0.2, 0, 0.6, 0, 0, 0])

# Each rotor on a 10 Hz spring with a damping ratio of 2, which is what the policy was trained with.
_ARMATURE, _RAD_PER_S = np.array([joint.armature_kg_m2 for joint in G1.joints]), 2 * np.pi * 10
DEFAULT_KP, DEFAULT_KD = _ARMATURE * _RAD_PER_S**2, 4 * _ARMATURE * _RAD_PER_S


class Drive(NamedTuple):
    """What the motors follow: torque = kp * (position - q) + kd * (velocity - dq) + effort."""

    position: Vector
    velocity: Vector
    effort: Vector
    kp: Vector
    kd: Vector

    @classmethod
    def to_pose(cls, position: Vector, kp: Vector = DEFAULT_KP, kd: Vector = DEFAULT_KD) -> Drive:
        """A spring and damper toward `position`."""
        return cls(position, np.zeros_like(position), np.zeros_like(position), kp, kd)

    @classmethod
    def of(cls, message: Any) -> Drive:
        """The values of a decoded JointCommand or ActuatorAck."""
        return cls(*(np.array(getattr(message, name), np.float64) for name in cls._fields))


class Command(NamedTuple):
    """A drive, and who sent it."""

    controller: str
    run_id: str
    tick: int
    drive: Drive


class ImuReading(NamedTuple):
    """The pelvis IMU. `sequence` is the publisher's number for the record, or 0."""

    capture_ns: int
    quaternion_wxyz: Vector
    gyro: Vector
    sequence: int = 0

    @classmethod
    def of(cls, message: Any, sequence: int = 0) -> ImuReading:
        """From a decoded `sensor_msgs/Imu`."""
        turn, rate = message.orientation, message.angular_velocity
        return cls(
            stamp_ns(message), np.array([turn.w, turn.x, turn.y, turn.z]), np.array([rate.x, rate.y, rate.z]), sequence
        )


class JointReading(NamedTuple):
    """The encoders, in slot order."""

    capture_ns: int
    position: Vector
    velocity: Vector
    sequence: int = 0

    @classmethod
    def of(cls, message: Any, sequence: int = 0) -> JointReading:
        """From a decoded `sensor_msgs/JointState`."""
        return cls(stamp_ns(message), np.array(message.position), np.array(message.velocity), sequence)
