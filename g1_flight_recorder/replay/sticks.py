"""The velocity command that Unitree's remote stands for."""

from __future__ import annotations

import numpy as np

from g1_flight_recorder.policy.base import Vector
from g1_flight_recorder.policy.deployment import Deployment


def velocity_of_sticks(sticks: Vector, deployment: Deployment | None) -> Vector:
    """Forward, leftward and yaw from `remote_sticks`, within a deployment's ranges if there is one."""
    velocity = sticks[..., [1, 0, 2]] * np.array([1.0, -1.0, -1.0])
    if deployment:
        velocity = np.clip(velocity * deployment.stick_scale, *deployment.command_ranges.T)
    return np.asarray(velocity)
