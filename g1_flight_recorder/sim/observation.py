"""The walking policy's observation, from sensor values and the controller's memory."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from g1_common.errors import G1Error
from g1_flight_recorder.sim.records import CONTROL_PERIOD_NS, DEFAULT_POSE, ImuReading, JointReading, Vector

OBSERVATION_SIZE = 100
ACTION_SCALE = 0.25
GAIT_PERIOD_S = 1.0

WALK = np.array([0.5, 0.0, 0.0])
STAND = np.zeros(3)


class Memory(NamedTuple):
    """What the controller carries from tick to tick.

    Attributes:
        last_action: The raw action behind the last targets.
        gait_tick: Ticks since the gait's phase was zero.
        command: The wanted forward and leftward speed in m/s, and the yaw rate in rad/s.
    """

    last_action: Vector = np.zeros_like(DEFAULT_POSE)
    gait_tick: int = 0
    command: Vector = WALK

    def to_vector(self) -> Vector:
        """The form that PolicyStep.controller_state has."""
        return np.concatenate([self.last_action, [self.gait_tick], self.command])

    @classmethod
    def from_vector(cls, vector: ArrayLike) -> Memory:
        """The inverse of `to_vector`."""
        values, joints = np.array(vector, np.float64), len(DEFAULT_POSE)
        if values.shape != (joints + 4,) or not np.isfinite(values).all():
            raise G1Error(f"The G1 controller's state is {joints + 4} finite values, and this has {values.size}.")
        return cls(values[:joints], int(values[joints]), values[joints + 1 :])


def build_observation(imu: ImuReading, joints: JointReading, memory: Memory) -> Vector:
    """The policy's input, rounded to the float32 that it sees."""
    w, x, y, z = imu.quaternion_wxyz
    gravity = [2 * (w * y - x * z), -2 * (y * z + w * x), 2 * (x * x + y * y) - 1]
    phase = np.array([0, np.pi]) + 2 * np.pi * memory.gait_tick * CONTROL_PERIOD_NS / 1e9 / GAIT_PERIOD_S
    if not memory.command.any():
        phase = np.full(2, np.pi)  # Both feet in stance, or it would step on the spot.
    parts = (
        memory.last_action,
        imu.gyro * 0.25,
        memory.command[[2, 0, 1]],
        np.cos(phase),
        joints.position - DEFAULT_POSE,
        joints.velocity * 0.05,
        gravity,
        np.sin(phase),
    )
    return np.array(np.concatenate(parts).astype(np.float32), np.float64)


def joint_targets(raw_action: Vector) -> Vector:
    """The targets in rad that a raw action stands for."""
    return np.asarray(DEFAULT_POSE + ACTION_SCALE * raw_action)
