"""Puts a robot whose height and speed nobody measured onto the floor."""

from __future__ import annotations

import numpy as np

from g1_common.errors import require
from g1_flight_recorder.sim.records import Vector
from g1_flight_recorder.sim.world import FEET, World

mujoco = require("mujoco", extra="sim")

# A foot this close to the lowest one is taken to stand too.
STANCE_M = 0.005


def place_base(world: World, body_velocity: Vector | None) -> list[str]:
    """Put the robot on the floor, and give its pelvis a linear velocity. Returns what was assumed.

    Args:
        world: Its orientation and joints, and their rates, are set already.
        body_velocity: In the pelvis's frame. None is the one at which the lowest foot stands still.
    """
    model, data = world.model, world.data
    data.qpos[:3] = 0, 0, 2.0
    mujoco.mj_forward(model, data)
    floor, ends = model.geom("floor").id, np.empty(6)
    lowest: dict[int, tuple[float, Vector]] = {}
    for geom in np.flatnonzero((model.geom_contype | model.geom_conaffinity) * model.geom_bodyid):
        height_m, body = mujoco.mj_geomDistance(model, data, floor, geom, 10.0, ends), int(model.geom_bodyid[geom])
        if body not in lowest or height_m < lowest[body][0]:
            lowest[body] = height_m, ends[3:].copy()
    gap_m = min(height_m for height_m, _ in lowest.values())
    if body_velocity is None:
        standing = {body: point for body, (height_m, point) in lowest.items() if height_m < gap_m + STANCE_M}
        data.qvel[:3] = -np.mean([_velocity(world, body, point) for body, point in standing.items()], axis=0)
        names = [model.body(body).name for body in standing]
        what = "the lowest foot" if set(names) <= set(FEET) else " and ".join(names)
        speed = f"The pelvis's linear velocity was not measured. It is the one at which {what} doesn't slip."
    else:
        mujoco.mju_rotVecQuat(data.qvel[:3], body_velocity, data.qpos[3:7])
        speed = "The pelvis's linear velocity is the recorded odometry's."
    data.qpos[2] -= gap_m
    mujoco.mj_forward(model, data)
    return ["The height is the one at which the robot's lowest point touches the floor.", speed]


def _velocity(world: World, body: int, point: Vector) -> Vector:
    jacobian = np.empty((3, world.model.nv))
    mujoco.mj_jac(world.model, world.data, jacobian, None, point, body)
    return np.array(jacobian @ world.data.qvel)
