"""Terms of the base: its rates, its tilt and its speed."""

from __future__ import annotations

import numpy as np

from g1_flight_recorder.policy.base import PolicyError, Vector
from g1_flight_recorder.policy.terms.registry import TermInputs, observation_term
from g1_flight_recorder.robots.quaternions import roll_pitch_yaw


@observation_term("imu")
def base_ang_vel(inputs: TermInputs) -> Vector:
    """The gyro, in rad/s."""
    return inputs.angular_velocity


@observation_term("imu")
def projected_gravity(inputs: TermInputs) -> Vector:
    """The downward direction in the IMU's frame."""
    w, x, y, z = inputs.orientation.T
    return np.column_stack([2 * (w * y - x * z), -2 * (y * z + w * x), 2 * (x * x + y * y) - 1])


@observation_term("imu")
def base_euler(inputs: TermInputs) -> Vector:
    """Roll, pitch and yaw, in rad."""
    return roll_pitch_yaw(inputs.orientation)


@observation_term("linear_velocity")
def base_lin_vel(inputs: TermInputs) -> Vector:
    """The base's velocity in its own frame, in m/s."""
    if inputs.sensors.linear_velocity is None:
        raise PolicyError("The term base_lin_vel needs the base's linear velocity, which only a simulator gives.")
    return inputs.sensors.linear_velocity
