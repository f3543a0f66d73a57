"""How far two states are apart."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray


def differences(first: Mapping[str, NDArray[Any]], second: Mapping[str, NDArray[Any]]) -> dict[str, float]:
    """The largest difference in each entry that differs: infinite for a missing one, another shape or other text."""
    found = {name: _difference(first.get(name), second.get(name)) for name in {**first, **second}}
    return {name: error for name, error in found.items() if error}


def with_signs_of(quaternions: NDArray[Any], others: NDArray[Any]) -> NDArray[Any]:
    """Each quaternion or its negative, which is the same rotation: whichever is nearer to its like in `others`."""
    rows = quaternions.reshape(-1, 4)
    with np.errstate(invalid="ignore", over="ignore"):
        opposed = (rows * others.reshape(-1, 4)).sum(axis=1, keepdims=True) < 0
    return np.where(opposed, -rows, rows).reshape(quaternions.shape)


def _difference(first: NDArray[Any] | None, second: NDArray[Any] | None) -> float:
    if first is None or second is None or first.shape != second.shape:
        return math.inf
    if "U" in (first.dtype.kind, second.dtype.kind):
        return 0.0 if first.tolist() == second.tolist() else math.inf
    unequal = (first != second) & ~(np.isnan(first) & np.isnan(second))
    largest = float(np.abs(first[unequal].astype(np.float64) - second[unequal]).max(initial=0.0))
    return math.inf if math.isnan(largest) else largest
