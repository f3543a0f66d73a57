"""Where the marks of the page's small charts go, in per cent of their size, so that they fit any width."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from g1_flight_recorder.analysis.summary.joints import Series, day_text
from g1_flight_recorder.analysis.summary.trends import Array

MAX_SPARK_POINTS = 30


class Chart(NamedTuple):
    """Dots are (x, y, text, lateness from 0 to 1), and y runs downwards. `levels` are grid lines, as (y, text)."""

    dots: list[tuple[float, float, str, float]]
    line: str
    levels: list[tuple[float, str]]
    ends: tuple[str, str]


def over_days(series: Series) -> Chart:
    """Each day's value, and the fitted shape."""
    x, (low, high) = _across(series.days), _span(series)
    line = _points(x, _down(series.trend.fitted, low, high)) if series.trend else ""
    return _chart(series, x, line, (day_text(series.days[0]), day_text(series.days[-1])))


def against_load(series: Series) -> Chart | None:
    """Each day's temperature over its load."""
    if (loads := series.loads_nm) is None:
        return None
    return _chart(series, _across(loads), "", (f"load {loads.min():.1f} N m", f"{loads.max():.1f} N m"))


def spark(series: Series) -> str:
    """The points of a line without axes. It spans at least twice the least change, so that noise looks small."""
    parts = np.array_split(np.arange(len(series.days)), min(len(series.days), MAX_SPARK_POINTS))
    x, values = (np.array([each[part].mean() for part in parts]) for each in (_across(series.days), series.values))
    return _points(x, _down(values, *_span(series)))


def _chart(series: Series, x: Array, line: str, ends: tuple[str, str]) -> Chart:
    (low, high), measure = _span(series), series.measure
    texts = [f"{day_text(day)}: {measure.text(value)}" for day, value in zip(series.days, series.values, strict=True)]
    lateness = (_across(series.days) / 100).round(2).tolist()
    dots = list(zip(x.tolist(), _down(series.values, low, high).tolist(), texts, lateness, strict=True))
    decade = 10 ** np.floor(np.log10((high - low) / 2))
    step = max(each * decade for each in (1, 2, 5) if each * decade <= (high - low) / 2)
    ticks = np.arange(np.ceil(low / step), np.floor(high / step) + 1) * step
    levels = list(zip(_down(ticks, low, high).tolist(), map(measure.text, ticks), strict=True))
    return Chart(dots, line, levels, ends)


def _span(series: Series) -> tuple[float, float]:
    values = np.append(series.values, series.trend.fitted if series.trend else [])
    middle, half = (values.max() + values.min()) / 2, max(0.58 * np.ptp(values), series.measure.least_change)
    return float(middle - half), float(middle + half)


def _across(values: Array) -> Array:
    if not np.ptp(values):
        return np.full(len(values), 50.0)
    return np.asarray(np.round(2 + 96 * (values - values.min()) / np.ptp(values), 1))


def _down(values: Array, low: float, high: float) -> Array:
    return np.round(100 * (high - values) / (high - low), 1)


def _points(x: Array, y: Array) -> str:
    return " ".join(f"{across:.3g},{down:.3g}" for across, down in zip(x, y, strict=True))
