"""Rotations as quaternions w, x, y, z, many at once. NumPy alone."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = NDArray[np.float64]


def multiply(first: ArrayLike, second: ArrayLike) -> Array:
    """The product of quaternions: the turn `second`, then `first`."""
    a, b = np.asarray(first, np.float64), np.asarray(second, np.float64)
    scalar = a[..., :1] * b[..., :1] - (a[..., 1:] * b[..., 1:]).sum(axis=-1, keepdims=True)
    vector = a[..., :1] * b[..., 1:] + b[..., :1] * a[..., 1:] + np.cross(a[..., 1:], b[..., 1:])
    return np.concatenate([scalar, vector], axis=-1)


def rotate(quaternion: Array, vector: ArrayLike) -> Array:
    """Vectors turned by unit quaternions."""
    point = np.asarray(vector, np.float64)
    twice = 2 * np.cross(quaternion[..., 1:], point)
    return np.asarray(point + quaternion[..., :1] * twice + np.cross(quaternion[..., 1:], twice))


def roll_pitch_yaw(quaternion: ArrayLike) -> Array:
    """The z-y-x Euler angles of unit quaternions, in rad."""
    w, x, y, z = np.asarray(quaternion, np.float64).T
    roll = np.arctan2(2 * (w * x + y * z), 1 - 2 * (x * x + y * y))
    yaw = np.arctan2(2 * (w * z + x * y), 1 - 2 * (y * y + z * z))
    return np.column_stack([roll, np.arcsin(np.clip(2 * (w * y - z * x), -1, 1)), yaw])


def tilt_rad(quaternion: ArrayLike) -> Array:
    """The angle between the body's z axis and the vertical. NaN for a quaternion that is zero or not finite."""
    w, x, y, z = np.asarray(quaternion, np.float64).T
    leaning, upright = np.hypot(x, y), np.hypot(w, z)
    size = leaning + upright
    return np.where(np.isfinite(size) & (size > 0), 2 * np.arctan2(leaning, upright), np.nan)
