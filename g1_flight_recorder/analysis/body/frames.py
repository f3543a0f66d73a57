"""The joints and the IMU on one even clock, smoothed alike, with the stretches marked that can't be trusted."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from g1_common.errors import name_some
from g1_flight_recorder.analysis.body.jumps import AngleJump, angle_jumps
from g1_flight_recorder.analysis.diagnosis.cause import Array, NotCheckedError
from g1_flight_recorder.robots import Robot
from g1_flight_recorder.robots.legs import GRAVITY_M_S2
from g1_flight_recorder.robots.quaternions import rotate
from g1_flight_recorder.signals import Signal

Mask = NDArray[np.bool_]

FRAME_S = 0.02
# The standard deviation of the Gaussian that smooths every signal. It keeps a footfall and removes motor ripple.
SMOOTHING_S = 0.014
# Slower states than this miss a footfall altogether.
MAX_PERIOD_S = 0.026
# A signal is not interpolated over a longer gap, unless that is under one and a half of its periods.
MAX_GAP_S = 0.025
# A sensor that repeats itself for this long while the robot moves is frozen.
FROZEN_S = 0.04
_MOVING_RAD_S = 0.3
_JOINTS = ("joint_position", "joint_velocity", "joint_torque")
_IMU = {"orientation": 4, "angular_velocity": 3, "linear_acceleration": 3}


@dataclass(frozen=True)
class SmoothFrames:
    """A stretch of a recording, a frame every FRAME_S. Joints are in the robot's order, vectors in the IMU's axes.

    Attributes:
        valid: Whether every signal was there, and alive.
        direction: The sign of each joint's speed, smoothed like the torque that its friction takes.
        unmeasured: The joints whose torque never changes, such as those of a waist that is bolted.
        torque_doubt_nm: How far a torque may be off for want of samples, going by how unevenly they run.
        felt_doubt_m_s2: The same for the accelerometer.
        torso_turn: The orientation of the second IMU, if there is one.
        jumps: The jumps of encoders in these frames. Every jump so far is taken out of the angles.
    """

    time_s: Array
    valid: Mask
    angles_rad: Array
    speeds_rad_s: Array
    accelerations_rad_s2: Array
    direction: Array
    torques_nm: Array
    unmeasured: Mask
    imu_turn: Array
    gyro_rad_s: Array
    gyro_rad_s2: Array
    felt_m_s2: Array
    torque_doubt_nm: Array
    felt_doubt_m_s2: Array
    torso_turn: Array | None
    jumps: list[AngleJump]


class BodySignals:
    """The signals that the rigid body needs.

    Attributes:
        jumps: The jumps of encoders. They are taken out of the angles.

    Raises:
        NotCheckedError: One of them is missing, or too slow.
    """

    def __init__(self, robot: Robot, signal: Callable[[str], Signal | None]) -> None:
        self._series: dict[str, tuple[Array, Array]] = {}
        for name in (*_JOINTS, *_IMU):
            if not (found := signal(name)):
                raise NotCheckedError(f"{name} was not recorded")
            if name in _JOINTS and (lacking := [joint for joint in robot.joint_names if joint not in found.labels]):
                raise NotCheckedError(f"{name} was not recorded for {name_some(lacking)}")
            if name in _IMU and found.values.shape[1:] != (_IMU[name],):
                raise NotCheckedError(f"{name} does not have {_IMU[name]} values")
            values = robot.in_joint_order(found.values, found.labels) if name in _JOINTS else found.values
            self._series[name] = time_s, values = _usable(name, found.time_s, values)
            if len(time_s) < 3 or not (values.any() or name in ("joint_position", "angular_velocity")):
                raise NotCheckedError(f"{name} was recorded without values")
        self.period_s = max(_period_s(time_s) for time_s, _ in self._series.values())
        if self.period_s > MAX_PERIOD_S:
            raise NotCheckedError(f"the state was recorded at {1 / self.period_s:.0f} Hz, and forces need 50 Hz")
        (turn_s, turn), (felt_s, felt_m_s2) = self._series["orientation"], self._series["linear_acceleration"]
        up_m_s2 = rotate(turn[np.searchsorted(turn_s, felt_s).clip(0, len(turn) - 1)], felt_m_s2)[:, 2]
        # A robot that thrashes on the floor feels far more than gravity, but upwards it feels just that on average.
        usual_m_s2 = np.median(np.linalg.norm(felt_m_s2, axis=1)), up_m_s2.mean()
        if not any(0.5 < each / GRAVITY_M_S2 < 2 for each in usual_m_s2):
            raise NotCheckedError("linear_acceleration is not in m/s^2 with gravity included")
        if np.median(up_m_s2) < 0 and up_m_s2.mean() < 0:
            raise NotCheckedError("orientation and linear_acceleration disagree on which way is up")
        if not np.ptp(self._series["linear_acceleration"][1], axis=0).any():
            raise NotCheckedError("linear_acceleration never changes")
        time_s, angles_rad = self._series["joint_position"]
        speeds_rad_s = _resampled(*self._series["joint_velocity"], time_s)[0]
        self.jumps = angle_jumps(time_s, angles_rad, speeds_rad_s, MAX_GAP_S)
        for jump in self.jumps:
            angles_rad[time_s >= jump.time_s, jump.joint] -= jump.size_rad
        self.start_s = max(time_s[0] for time_s, _ in self._series.values())
        self.end_s = min(time_s[-1] for time_s, _ in self._series.values())
        torso = signal("torso_orientation")
        # A simulator may send the second IMU's message without filling it in.
        is_filled = torso and torso.values.shape[1:] == (4,) and np.ptp(torso.values, axis=0).any()
        self._torso = _usable("orientation", torso.time_s, torso.values) if torso and is_filled else None

    def frames(self, start_s: float, end_s: float) -> SmoothFrames:
        """The frames between two times."""
        from scipy.ndimage import gaussian_filter1d

        steps = int(np.clip(round(FRAME_S / self.period_s), 5, 20))
        margin = 3 * steps
        count = int((end_s - start_s) / FRAME_S) * steps + 1
        fine_s = start_s + np.arange(-margin, count + margin) * FRAME_S / steps
        kept = slice(margin, margin + count, steps)

        def smooth(values: NDArray[Any], order: int = 0) -> Array:
            smoothed = gaussian_filter1d(values, SMOOTHING_S * steps / FRAME_S, axis=0, order=order, mode="nearest")
            return np.asarray(smoothed[kept] * (steps / FRAME_S) ** order)

        def doubt(name: str) -> Array:
            time_s, values = self._series[name]
            rows = np.searchsorted(time_s, fine_s).clip(1, len(time_s) - 2)
            bend = abs(values[rows + 1] - 2 * values[rows] + values[rows - 1])
            return smooth(0.25 * bend * (time_s[rows + 1] - time_s[rows - 1])[:, None].clip(0, 0.05) / (2 * FRAME_S))

        def unit(turn: Array) -> Array:
            return np.asarray(turn / np.linalg.norm(turn, axis=1, keepdims=True))

        fine, missing = zip(*(_resampled(*series, fine_s) for series in self._series.values()), strict=True)
        angles, speeds, torques, turn, gyro, felt = fine
        doubtful = np.any(missing, axis=0) | _frozen(
            angles, speeds, turn, gyro, felt, round(FROZEN_S * steps / FRAME_S)
        )
        torso_turn = None
        if self._torso and len(self._torso[0]) > 1:
            torso, torso_missing = _resampled(*self._torso, fine_s)
            torso_turn = np.where(smooth(torso_missing * 1.0)[:, None] < 0.01, unit(smooth(torso)), np.nan)
        return SmoothFrames(
            time_s=fine_s[kept],
            valid=smooth(doubtful * 1.0) < 0.01,
            angles_rad=smooth(angles),
            speeds_rad_s=smooth(speeds),
            accelerations_rad_s2=smooth(speeds, 1),
            direction=smooth(np.tanh(speeds / 0.05)),
            torques_nm=smooth(torques),
            unmeasured=np.ptp(torques, axis=0) + np.ptp(angles, axis=0) == 0,
            imu_turn=unit(smooth(turn)),
            gyro_rad_s=smooth(gyro),
            gyro_rad_s2=smooth(gyro, 1),
            felt_m_s2=smooth(felt),
            torque_doubt_nm=doubt("joint_torque"),
            felt_doubt_m_s2=np.linalg.norm(doubt("linear_acceleration"), axis=1, keepdims=True),
            torso_turn=torso_turn,
            jumps=[jump for jump in self.jumps if start_s < jump.time_s <= end_s],
        )


def _usable(name: str, time_s: Array, values: Array) -> tuple[Array, Array]:
    """The finite samples in order of time. Quaternions get unit length, and a sign that doesn't jump."""
    values = np.asarray(values, np.float64)
    good = (abs(values) < 1e6).all(axis=1) & (values.any(axis=1) | (name != "orientation"))
    time_s, first = np.unique(time_s[good], return_index=True)
    values = values[good][first]
    if name == "orientation" and len(values):
        flips = np.append(1, np.where((values[1:] * values[:-1]).sum(axis=1) < 0, -1, 1)).cumprod()
        values = values * (flips / np.linalg.norm(values, axis=1))[:, None]
    return time_s, values


def _period_s(time_s: Array) -> float:
    """The usual time between samples. It is taken over several, since they may come in bursts."""
    span = min(10, len(time_s) - 1)
    return float(np.median(time_s[span:] - time_s[:-span]) / span)


def _resampled(time_s: Array, values: Array, fine_s: Array) -> tuple[Array, Mask]:
    """Interpolated values, and the times that lie in a gap."""
    after = np.searchsorted(time_s, fine_s).clip(1, len(time_s) - 1)
    gap_s = time_s[after] - time_s[after - 1]
    share = (fine_s - time_s[after - 1]) / gap_s
    between = values[after - 1] + share.clip(0, 1)[:, None] * (values[after] - values[after - 1])
    longest_s = max(MAX_GAP_S, 1.6 * _period_s(time_s[after[0] - 1 : after[-1] + 1]))
    return between, (gap_s > longest_s) | (share < 0) | (share > 1)


def _frozen(angles: Array, speeds: Array, turn: Array, gyro: Array, felt: Array, steps: int) -> Mask:
    """The times at which an encoder or the IMU keeps one value although the robot moves."""
    from scipy.ndimage import binary_opening

    def same(values: Array) -> Mask:
        return np.asarray(np.diff(values, axis=0, prepend=np.nan) == 0)

    moving = abs(speeds) > _MOVING_RAD_S
    imu = np.column_stack([same(each).all(axis=1) for each in (turn, gyro, felt)]) & moving.any(axis=1, keepdims=True)
    stuck = np.hstack([same(angles) & moving, imu])
    return np.asarray(binary_opening(stuck, np.ones((steps, 1), bool)).any(axis=1))


def widened(mask: Mask, frames: int) -> Mask:
    """A mask that also holds this many frames before and after."""
    from scipy.ndimage import maximum_filter1d

    return np.asarray(maximum_filter1d(mask, 2 * frames + 1, axis=0))


def stretches(mask: Mask) -> list[slice]:
    """The runs of frames in which a mask holds."""
    edges = np.flatnonzero(np.diff(mask, prepend=False, append=False))
    return [slice(int(start), int(stop)) for start, stop in edges.reshape(-1, 2)]
