"""What passes between the simulated robot and its controller."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from g1_flight_recorder.cdr.encode import stamp_ns

Vector = NDArray[np.float64]

PHYSICS_STEP_NS = 2_000_000


def whole_steps_ns(period_ns: float) -> int:
    """The nearest period that the simulator can keep."""
    return max(round(period_ns / PHYSICS_STEP_NS), 1) * PHYSICS_STEP_NS


class Drive(NamedTuple):
    """What the motors follow: torque = kp * (position - q) + kd * (velocity - dq) + effort."""

    position: Vector
    velocity: Vector
    effort: Vector
    kp: Vector
    kd: Vector

    @classmethod
    def to_pose(cls, position: Vector, kp: Vector, kd: Vector) -> Drive:
        """A spring and damper toward `position`."""
        return cls(position, np.zeros(len(position)), np.zeros(len(position)), kp, kd)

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


# By physics step, the commands that take effect, and whether a fault's effect is in them already.
Script = dict[int, list[tuple[Command, bool]]]


class Ack(NamedTuple):
    """A command took effect at `physics_step`. Its drive holds the values that the motors use."""

    physics_step: int
    command: Command


class ImuReading(NamedTuple):
    """The IMU. `sequence` is the publisher's number for the record, or 0."""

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
    """The encoders, in the order of the robot's joints."""

    capture_ns: int
    position: Vector
    velocity: Vector
    sequence: int = 0

    @classmethod
    def of(cls, message: Any, sequence: int = 0) -> JointReading:
        """From a decoded `sensor_msgs/JointState`."""
        return cls(stamp_ns(message), np.array(message.position), np.array(message.velocity), sequence)
