"""Small tools for series in time."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from g1_flight_recorder.analysis.diagnosis.cause import Array

Mask = NDArray[np.bool_]
Rows = NDArray[np.intp]


def runs(mask: Mask) -> list[tuple[int, int]]:
    """The first and the last row of each stretch in which `mask` holds."""
    edges = np.flatnonzero(np.diff(mask.astype(np.int8), prepend=0, append=0))
    return list(zip(edges[::2].tolist(), (edges[1::2] - 1).tolist(), strict=True))


def best_stretch(gains: Array) -> tuple[int, int, float]:
    """The first and the last row of the stretch with the greatest sum, and that sum."""
    total = np.append(0.0, gains.cumsum())
    end = int((total - np.minimum.accumulate(total))[1:].argmax()) + 1
    start = end - 1 - int(total[:end][::-1].argmin())
    return start, end - 1, float(total[end] - total[start])


def usual_step_s(time_s: Array) -> float:
    """The usual time from one sample to the next, whether they come evenly or in bursts."""
    stride = int(np.clip(len(time_s) // 4, 1, 20))
    return float(np.median(time_s[stride:] - time_s[:-stride])) / stride if len(time_s) > 1 else np.inf


def within(time_s: Array, start_s: float, end_s: float) -> slice:
    """The rows from one time up to another."""
    return slice(*np.searchsorted(time_s, [start_s, end_s]).tolist())
