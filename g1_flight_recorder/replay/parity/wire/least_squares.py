"""Finds the blend of changes to each tick's frame that best removes the residuals of all the ticks that see it."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from g1_flight_recorder.policy.base import Vector

REWEIGHTINGS = 3
LEAST_NOISE_RAD = 1e-6


class Blend(NamedTuple):
    """The amount of each change by frame, the amount of each change to all ticks, and each tick's weight."""

    by_frame: Vector
    shared: Vector
    weights: Vector


def best_blend(effects: Vector, shared: Vector, residual: Vector) -> Blend:
    """Amounts are expected to be about 1 at most. A tick that no blend explains comes to count for little.

    Args:
        effects: By frame, lag, change and joint: what the change does to the targets of tick `frame + lag`.
        shared: By tick, change and joint: the same for changes to the deployment itself.
    """
    from scipy.linalg import solveh_banded

    count, depth, width, joints = effects.shape
    # Tick k sees the frames from k - depth + 1 to k, so the normal equations are banded.
    seen: Vector = np.zeros((count, depth, width, joints))
    for lag in range(min(depth, count)):
        seen[lag:, depth - 1 - lag] = effects[: count - lag, lag]
    seen = seen.reshape(count, depth * width, joints)
    sides = np.concatenate([residual[:, None], shared], axis=1)
    products, pulls = seen @ seen.transpose(0, 2, 1), seen @ sides.transpose(0, 2, 1)
    size = depth * width
    below, column = np.ogrid[:size, :size]
    bands = products[:, np.minimum(column + below, size - 1), column] * (column + below < size)
    noise = 0.1 * np.sqrt((residual**2).mean(axis=1))
    for _ in range(REWEIGHTINGS):
        weights = 1 / (noise**2 + (0.3 * np.median(noise)) ** 2 + LEAST_NOISE_RAD**2)
        band, pull = np.zeros((size, count + depth - 1, width)), np.zeros((count + depth - 1, width, sides.shape[1]))
        for place in range(depth):
            own = slice(place * width, (place + 1) * width)
            band[:, place : place + count] += (bands[:, :, own] * weights[:, None, None]).transpose(1, 0, 2)
            pull[place : place + count] += pulls[:, own] * weights[:, None, None]
        band[0] = band[0] * (1 + 1e-10) + 1
        pulled = pull.reshape(-1, sides.shape[1])
        solved = solveh_banded(band.reshape(size, -1), pulled, lower=True, check_finite=False)
        weighted = (sides * np.sqrt(weights)[:, None, None]).transpose(1, 0, 2).reshape(sides.shape[1], -1)
        rest = weighted @ weighted.T - pulled.T @ solved
        amounts = np.linalg.lstsq(rest[1:, 1:] + np.eye(len(rest) - 1), rest[1:, 0], rcond=None)[0]
        flat = solved[:, 0] - solved[:, 1:] @ amounts
        windows = np.lib.stride_tricks.sliding_window_view(flat, size)[::width]
        left = residual - (windows[:, None] @ seen)[:, 0] - amounts @ shared
        noise = np.sqrt((left**2).mean(axis=1))
    return Blend(flat.reshape(-1, width)[depth - 1 :], amounts, weights)
