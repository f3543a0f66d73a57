"""Lines as the page carries them: few enough samples to be mailed, and the spans in which there is nothing to draw."""

from __future__ import annotations

import base64
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from g1_flight_recorder.analysis.diagnosis.series import runs

MAX_POINTS, LEAST_POINTS = 6000, 24
# All lines together, as text.
MAX_BYTES = 1_800_000
# While the page is too large, a line that is in view keeps this many times the samples of a folded one.
IN_VIEW_FACTOR = 8
# A line is broken at a silence of this many usual periods.
BREAK_PERIODS = 5
MAX_SPANS = 100
NO_DATA = "no data"

Span = tuple[float, float, str]


class Trace(NamedTuple):
    """One line of a plot.

    Attributes:
        held: A value stays until the next sample.
        wide: It is what another line should follow, so it is drawn wide and pale behind that one.
        periodic: A long time between two samples is a gap.
        until_s: Samples are expected up to here, so a silence before it is a gap too.
        blanks: By what they mean, such as "NaN", which of the samples have no number.
    """

    name: str
    time_s: NDArray[np.float64]
    values: NDArray[Any]
    held: bool = False
    wide: bool = False
    periodic: bool = True
    until_s: float | None = None
    blanks: Sequence[tuple[str, NDArray[np.bool_]]] = ()


def packed(values: ArrayLike, dtype: str = "<f4") -> str:
    """Numbers as base64."""
    with np.errstate(over="ignore"):
        return base64.b64encode(np.asarray(values).astype(dtype).tobytes()).decode()


def silences(time_s: NDArray[np.float64], until_s: float | None = None) -> list[Span]:
    """The long times without a sample."""
    if len(time_s) <= 2 * BREAK_PERIODS:
        return []
    longest_s = max(BREAK_PERIODS * np.percentile(np.diff(time_s), 75), 0.015)
    edges_s = time_s if until_s is None or until_s < time_s[-1] + 2 * longest_s else np.append(time_s, until_s)
    return [(edges_s[row], edges_s[row + 1], NO_DATA) for row in np.flatnonzero(np.diff(edges_s) > longest_s)]


def spans_of(trace: Trace) -> list[Span]:
    """Where a line has nothing to draw, and why. Of very many, the longest."""
    spans = silences(trace.time_s, trace.until_s) if trace.periodic else []
    ends_s = np.append(trace.time_s[1:], max(trace.time_s[-1], trace.until_s or -np.inf))
    for label, rows in trace.blanks:
        spans += [(trace.time_s[first], ends_s[last], label) for first, last in runs(rows)]
    longest = sorted(spans, key=lambda span: span[0] - span[1])[:MAX_SPANS]
    return sorted((round(float(start_s), 6), round(float(end_s), 6), label) for start_s, end_s, label in longest)


def thinned(time_s: NDArray[Any], values: NDArray[Any], most: int = MAX_POINTS) -> tuple[NDArray[Any], NDArray[Any]]:
    """At most this many samples, with every peak kept."""
    if len(time_s) <= most:
        return time_s, values
    starts = np.arange(0, len(time_s), -(-2 * len(time_s) // most))
    ends = np.append(starts[1:], len(time_s)) - 1
    least, greatest = np.fmin.reduceat(values, starts), np.fmax.reduceat(values, starts)
    rising = values[ends] >= values[starts]
    values = np.column_stack([np.where(rising, least, greatest), np.where(rising, greatest, least)]).ravel()
    return np.column_stack([time_s[starts], time_s[ends]]).ravel(), values


def pack_lines(traces: Sequence[Trace], in_view: Sequence[bool]) -> dict[str, Any]:
    """The page's `lines`, with the time axes and the lists of spans that they share. All fit in MAX_BYTES."""
    span_lists: dict[tuple[Span, ...], int] = {}
    fixed, samples = [], []
    for trace in traces:
        values = np.asarray(trace.values, np.float64)
        # A float32 can't hold a large counter, but it holds how far that has gone.
        base = float(values[0]) if trace.values.dtype.kind in "iu" else 0.0
        spans = span_lists.setdefault(tuple(spans_of(trace)), len(span_lists))
        fixed.append({"name": trace.name, "held": trace.held, "wide": trace.wide, "base": base, "spans": spans})
        rows = _changes(values) if trace.held else slice(None)
        samples.append((trace.time_s[rows], values[rows] - base))
    most = MAX_POINTS
    while True:
        axes: dict[str, int] = {}
        lines: list[dict[str, Any]] = []
        for line, (time_s, values), shown in zip(fixed, samples, in_view, strict=True):
            allowed = max(min(most * IN_VIEW_FACTOR, MAX_POINTS) if shown else most, LEAST_POINTS)
            kept_s, kept = thinned(time_s, values, allowed)
            axis = axes.setdefault(packed(kept_s), len(axes))
            lines.append(line | {"t": axis, "y": packed(kept), "thinned": len(kept) < len(values)})
        size = sum(map(len, axes)) + sum(len(line["y"]) + 100 for line in lines) + 35 * sum(map(len, span_lists))
        if size <= MAX_BYTES or most * IN_VIEW_FACTOR <= LEAST_POINTS:
            return {"lines": lines, "times": list(axes), "spans": list(span_lists)}
        most //= 2


def _changes(values: NDArray[np.float64]) -> NDArray[np.bool_]:
    """The samples that steps need: a controller may repeat each command twenty times."""
    keep = np.ones(len(values), bool)
    keep[1:-1] = ((values[1:] != values[:-1]) & ~(np.isnan(values[1:]) & np.isnan(values[:-1])))[:-1]
    return keep
