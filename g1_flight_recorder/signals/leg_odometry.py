"""The base's height and velocity, inferred from the legs and the IMU. A real G1 sends neither."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from g1_flight_recorder.robots import Robot
from g1_flight_recorder.robots.legs import GRAVITY_M_S2, UP, Legs
from g1_flight_recorder.robots.quaternions import Array, rotate
from g1_flight_recorder.signals.named import Signal

# The accelerometer is trusted over about this long, and the feet over longer.
BLEND_S = 0.1
# A foot that moves this fast against the estimate counts half: it is sliding, or not on the floor.
SLIDING_M_S = 0.15
# The accelerometer is not integrated across a longer gap, and an older IMU sample is not used.
MAX_GAP_S = 0.1
_FLOOR_WITHIN_M = 0.03


class BaseEstimate(NamedTuple):
    """The signals `base_height` (of the root, above the robot's lowest point) and `base_velocity` (in its frame)."""

    height: Signal
    velocity: Signal


def estimate_base(robot: Robot | None, signal: Callable[[str], Signal | None]) -> BaseEstimate | None:
    """The base's height and velocity at the times of `joint_position`, marked as inferred.

    It takes some part of the robot to be on the floor, so the height is too low in a jump or on a gantry. Joint
    torques and the accelerometer make the velocity better, and are not needed.

    Args:
        robot: The robot that was recorded.
        signal: Gives a signal by name, or None, as `Signals.get` does.

    Returns:
        None without the robot's feet, the positions and speeds of its legs' joints, the orientation or the gyro.
    """
    joints, speeds, turn, gyro = map(signal, ("joint_position", "joint_velocity", "orientation", "angular_velocity"))
    if not (robot and (body := robot.kinematics) and body.feet and joints and speeds and turn and gyro):
        return None
    ends = [body.imu_link, *(foot.link for foot in body.feet)]
    needed = {link.joint for end in ends for link in body.chain(end) if link.joint}
    if not needed <= set(joints.labels) & set(speeds.labels):
        return None

    time_ns = np.unique(joints.time_ns)
    angles_rad, speeds_rad_s = (robot.in_joint_order(each.at(time_ns), each.labels) for each in (joints, speeds))
    imu_turn, gyro_rad_s = turn.at(time_ns), gyro.at(time_ns)
    size = np.linalg.norm(imu_turn, axis=1, keepdims=True)
    known = np.isfinite(np.hstack([angles_rad, speeds_rad_s, size, gyro_rad_s])).all(axis=1) & (size[:, 0] > 0)
    known &= time_ns - turn.time_ns[turn.rows_at(time_ns)] <= MAX_GAP_S * 1e9
    if known.sum() < 2:
        return None
    time_ns, imu_turn = time_ns[known], imu_turn[known] / size[known]
    legs = Legs(body, angles_rad[known], speeds_rad_s[known], imu_turn, gyro_rad_s[known])

    torques, felt = signal("joint_torque"), signal("linear_acceleration")
    support = _support(legs, robot.in_joint_order(torques.at(time_ns), torques.labels) if torques else None)
    if felt and np.nan_to_num(felt.values).any():
        acceleration_m_s2 = np.nan_to_num(rotate(imu_turn, felt.at(time_ns)) - GRAVITY_M_S2 * UP)
        velocity_m_s = blend((time_ns - time_ns[0]) / 1e9, acceleration_m_s2, -legs.contact_velocity_m_s, support)
    else:
        velocity_m_s = -(support[..., None] * legs.contact_velocity_m_s).sum(axis=1) / support.sum(axis=1)[:, None]
    own_m_s = rotate(legs.root_turn * [1, -1, -1, -1], velocity_m_s - legs.imu_velocity_m_s)

    like = replace(joints, time_ns=time_ns, time_s=joints.time_s[joints.rows_at(time_ns)], inferred=True)
    return BaseEstimate(
        replace(like, name="base_height", unit="m", values=-legs.floor_m, labels=()),
        replace(like, name="base_velocity", unit="m/s", values=own_m_s, labels=("x", "y", "z")),
    )


def _support(legs: Legs, torques_nm: Array | None) -> Array:
    """(frames, feet): how sure it is that each foot stands, from 0 to 1. It must be low, and its leg must push."""
    support = np.exp((legs.floor_m[:, None] - legs.contact_m[..., 2]) / _FLOOR_WITHIN_M)
    if torques_nm is not None:
        pushes = []
        for number, foot in enumerate(legs.body.feet):
            jacobian = legs.jacobian(foot.link, legs.contact_m[:, number])
            # A flat foot also takes a small moment, and a straight leg bears weight with no torque: hence the damping.
            jacobian[:, 3:] *= 0.0 if foot.radius_m else 0.1
            normal = jacobian @ jacobian.transpose(0, 2, 1) + 1e-4 * np.eye(6)
            pushes.append(-np.linalg.solve(normal, jacobian @ np.nan_to_num(torques_nm)[..., None])[:, 2, 0])
        load = np.clip(np.column_stack(pushes), 0, None)
        if (usual := np.median(load.max(axis=1))) > 0:
            support *= np.clip(load / usual, 0.03, 1) ** 2
    return np.asarray(support + 1e-6)


def blend(time_s: Array, acceleration_m_s2: Array, by_foot_m_s: Array, support: Array) -> Array:
    """The velocity that best fits both an acceleration and what each supporting foot says, (frames, feet, 3)."""
    from scipy.linalg import solveh_banded

    step_s = np.diff(time_s)
    stiffness = np.where(step_s <= MAX_GAP_S, BLEND_S**2 / step_s, 1e-9)
    gained = (stiffness * step_s)[:, None] * (acceleration_m_s2[1:] + acceleration_m_s2[:-1]) / 2
    pull = np.diff(-gained, axis=0, prepend=0, append=0)
    prior = weight = support * np.minimum(np.gradient(time_s), MAX_GAP_S)[:, None]
    for _ in range(4):
        diagonal = weight.sum(axis=1) + np.append(stiffness, 0) + np.append(0, stiffness)
        bands = np.stack([np.append(0, -stiffness), diagonal * (1 + 1e-12)])
        velocity_m_s = solveh_banded(bands, pull + (weight[..., None] * by_foot_m_s).sum(axis=1))
        weight = prior / (1 + ((by_foot_m_s - velocity_m_s[:, None]) ** 2).sum(axis=2) / SLIDING_M_S**2)
    return np.asarray(velocity_m_s)
