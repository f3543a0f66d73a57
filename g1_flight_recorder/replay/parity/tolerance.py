"""When two numbers count as the same."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from g1_common.errors import G1Error

Matrix = NDArray[np.float64]

# Absolute and relative. Two runtimes add up a layer in different orders, which costs some tens of roundings.
_FULL_PRECISION = 1e-5, 1e-4
_BY_DTYPE = {"float16": (1e-2, 1e-2), "bfloat16": (5e-2, 5e-2)}


@dataclass(frozen=True)
class Tolerance:
    """A difference may be `absolute + relative * |recorded|`. None is the default for the policy's dtype."""

    absolute: float | None = None
    relative: float | None = None

    def __post_init__(self) -> None:
        for value in (self.absolute, self.relative):
            if value is not None and not (math.isfinite(value) and value >= 0):
                raise G1Error(f"A tolerance is {value}. It must be a finite number, 0 or more.")

    def for_dtype(self, dtype: str) -> Tolerance:
        """With the defaults filled in."""
        return Tolerance(*self._filled(*_BY_DTYPE.get(dtype, _FULL_PRECISION)))

    def exceeded(self, recorded: Matrix, computed: Matrix) -> NDArray[np.bool_]:
        """Which values differ. One that is not finite equals only its like."""
        absolute, relative = self._filled(*_FULL_PRECISION)
        errors = abs_error(recorded, computed)
        with np.errstate(over="ignore"):
            return np.asarray(np.isinf(errors) | (errors > absolute + relative * np.nan_to_num(abs(recorded))))

    def _filled(self, absolute: float, relative: float) -> tuple[float, float]:
        return (
            absolute if self.absolute is None else self.absolute,
            relative if self.relative is None else self.relative,
        )


def abs_error(recorded: Matrix, computed: Matrix) -> Matrix:
    """0 where both are NaN or the same infinity, and infinite for any other pair that is not finite."""
    with np.errstate(invalid="ignore", over="ignore"):
        errors = abs(recorded - computed)
    same = (recorded == computed) | (np.isnan(recorded) & np.isnan(computed))
    return np.where(same, 0.0, np.where(np.isnan(errors), np.inf, errors))
