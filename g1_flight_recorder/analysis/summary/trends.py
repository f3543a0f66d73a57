"""Tells a change over days from noise.

A day is one sample, since the bundles of a day share its floor, battery and weather. A series is fitted with a line,
with a step on each day, and with a slope that sets in on each day. The chance of so good a fit in noise alone is
multiplied for the shapes that were tried, and by Holm's method for the number of series.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]
Shape = Literal["line", "step", "ramp"]

LEAST_DAYS = 4
FALSE_ALARM_CHANCE = 0.05
# The shares of that chance: for a line, for all shapes that set in later, and for a line that ignores its worst day.
_LINE, _LATER, _BUT_ONE = 0.5, 0.3, 0.2
_LAST_DAYS = 3


@dataclass(frozen=True, eq=False)
class Trend:
    """The shape that fits a series best.

    Attributes:
        since: The day on which the change begins.
        fitted: The shape's value on each day, at the usual level of what else was allowed for.
        error: The standard error of `change`.
        lasting: The median of the last days less that of the first. One bad day doesn't move it, and a repair does.
        chance: That noise alone fits some shape so well, in this series taken alone.
    """

    shape: Shape
    since: float
    fitted: Array
    error: float
    lasting: float
    chance: float

    @property
    def change(self) -> float:
        """From the first day to the last."""
        return float(self.fitted[-1] - self.fitted[0])


def fit_trend(days: Array, values: Array, others: Array, least_noise: float) -> Trend | None:
    """None if there are too few days to tell time from the rest.

    Args:
        days: Increasing.
        others: (days, any): what else may move the values, such as the load.
        least_noise: The values are not taken to be more exact than this, however well they fit.
    """
    if len(days) < LEAST_DAYS:
        return None
    shapes: list[tuple[Shape, int, Array]] = [("line", 0, (days - days[0]) / (days[-1] - days[0]))]
    shapes += [("step", at, (days >= days[at]).astype(float)) for at in range(_LAST_DAYS, len(days) - 1)]
    shapes += [("ramp", at, (days - days[at]).clip(0) / (days[-1] - days[at])) for at in range(2, len(days) - 3)]
    columns = np.column_stack([shape for *_, shape in shapes])
    sizes, errors, chances, left = _regress(values, columns, others, least_noise)
    if not np.isfinite(errors[0]):
        return None
    chances /= [_LINE, *[_LATER / max(len(shapes) - 1, 1)] * (len(shapes) - 1)]
    best = int(chances.argmin())
    size, error, chance, rows = sizes[best], errors[best], chances[best], np.ones(len(days), bool)
    if len(days) > LEAST_DAYS + 1:
        rest = np.arange(len(days)) != abs(left[:, 0]).argmax()
        but_one = [each[0] for each in _regress(values[rest], columns[rest, :1], others[rest], least_noise)[:3]]
        if (but_one_chance := but_one[2] * len(days) / _BUT_ONE) < chance:
            best, size, error, chance, rows = 0, but_one[0], but_one[1], but_one_chance, rest
    shape, at, column = shapes[best]
    centred = np.column_stack([np.ones(len(days)), others - others[rows].mean(axis=0)])
    level, *effects = np.linalg.lstsq(centred[rows], (values - size * column)[rows], rcond=None)[0]
    alike, last = values - centred[:, 1:] @ np.array(effects), min(_LAST_DAYS, len(days) // 2)
    lasting = np.median(alike[-last:]) - np.median(alike[: max(at, last)])
    return Trend(shape, float(days[at]), level + size * column, float(error), float(lasting), min(float(chance), 1.0))


def holm(chances: Sequence[float]) -> list[float]:
    """Each chance, raised so that all of them together give a false alarm no more often than it says."""
    order, raised = np.argsort(chances), np.empty(len(chances))
    raised[order] = np.maximum.accumulate(np.asarray(chances)[order] * np.arange(len(chances), 0, -1)).clip(0, 1)
    return list(raised.tolist())


def _regress(values: Array, columns: Array, others: Array, least_noise: float) -> tuple[Array, Array, Array, Array]:
    """For each column taken alone beside `others`: its size, that size's error, Student's chance, and the residuals."""
    from scipy.special import stdtr

    spread = others.std(axis=0)
    known = np.column_stack(
        [np.ones(len(values)), (others - others.mean(axis=0))[:, spread > 1e-9] / spread[spread > 1e-9]]
    )
    both = np.column_stack([values, columns])
    amounts, _, rank, _ = np.linalg.lstsq(known, both, rcond=1e-9)
    rest, freedom = both - known @ amounts, len(values) - int(rank) - 1
    y, x = rest[:, :1], rest[:, 1:]
    power = (x**2).sum(axis=0)
    told = (power > 1e-6) & (freedom >= 2)
    sizes = np.where(told, (x * y).sum(axis=0) / power.clip(1e-6), 0)
    left = y - x * sizes
    noise = np.sqrt((left**2).sum(axis=0) / max(freedom, 1)).clip(least_noise)
    errors = np.where(told, noise / np.sqrt(power.clip(1e-6)), np.inf)
    return sizes, errors, 2 * stdtr(max(freedom, 1), -abs(sizes) / errors), left
