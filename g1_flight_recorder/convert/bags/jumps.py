"""Finds where the clock jumped while a file was written.

MCAP allows messages in any order, so a log time that goes back is not yet a jump. It is one if the same time is
recorded twice, or if nothing lies between the times before and after.
"""

from __future__ import annotations

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

# A log time before the year 2000 is a simulator's, or that of a clock that was never set.
FIRST_WALL_NS = 946_684_800 * 10**9
DAY_NS = 86_400 * 10**9
# Less than this is taken for messages that overtook each other, and is put right by sorting.
MIN_STEP_BACK_NS = 20_000_000
MIN_SILENCE_NS = 10**9
# The messages in order, on each side of a step back, that tell it from a shuffle.
MIN_ROWS = 10

Times = NDArray[np.int64]


def steps_back(numbers: NDArray[Any], times_ns: Times) -> list[int]:
    """The rows, in the order of writing, that are the first after the clock went back."""
    rows = np.flatnonzero(numbers == np.bincount(numbers).argmax())
    own_ns = times_ns[rows]
    edges = np.array([0, *np.flatnonzero(np.diff(own_ns) < -MIN_STEP_BACK_NS) + 1, len(rows)])
    lengths, found = np.diff(edges), []
    for place in np.flatnonzero((lengths[:-1] >= MIN_ROWS) & (lengths[1:] >= MIN_ROWS)):
        start, step, end = edges[place : place + 3]
        before_ns, after_ns = own_ns[start:step], own_ns[step:end]
        twice = len(np.unique(np.searchsorted(before_ns, after_ns)))  # How often the two take turns.
        apart = before_ns[0] - after_ns[-1] > MIN_SILENCE_NS
        if twice >= MIN_ROWS or (apart and not ((own_ns > after_ns[-1]) & (own_ns < before_ns[0])).any()):
            first, last = rows[step - 1], rows[step]
            found.append(int(first + 1 + np.diff(times_ns[first : last + 1]).argmin()))
    return found


def between_steps_forward(times_ns: Times, took_no_time: Callable[[int, int], bool]) -> list[tuple[int, int]]:
    """The first and last time of each part between the places where the clock was set forward.

    Args:
        took_no_time: Whether another clock shows that the silence between two log times is none.
    """
    ordered = times_ns if (times_ns[1:] >= times_ns[:-1]).all() else np.sort(times_ns)
    rows = np.flatnonzero(np.diff(ordered) > MIN_SILENCE_NS)
    silences = zip(rows.tolist(), ordered[rows].tolist(), ordered[rows + 1].tolist(), strict=True)
    starts = [
        row + 1
        for row, before_ns, after_ns in silences
        if not before_ns or after_ns - before_ns > DAY_NS or took_no_time(before_ns, after_ns)
    ]
    return [(int(ordered[start]), int(ordered[end - 1])) for start, end in pairwise([0, *starts, len(ordered)])]
