"""Tells a channel's publishers apart by their sequence numbers, and finds the numbers that are missing.

Before Kilted a message doesn't say who published it. A restart or a second publisher must not look like loss.
"""

from __future__ import annotations

from collections import defaultdict, deque
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

MAX_PUBLISHERS = 32


class Jump(NamedTuple):
    """Sequence numbers that one publisher skipped between two rows."""

    before: int
    after: int
    missing: int


class Streams(NamedTuple):
    """The rows of each publisher, and the jumps within them."""

    rows: list[list[int]]
    jumps: list[Jump]


def split_streams(records: NDArray[Any], *, several_publishers: bool) -> Streams:
    """Split rows, which are in the order of arrival. Without sequence numbers they are one stream.

    Args:
        several_publishers: More than one was seen. A jump is then loss only if its length in time fits.
    """
    sequence = records["sequence"].astype(np.int64)
    # The number that each row's predecessor has, if nothing was lost between them.
    expected = sequence - records["skipped"].astype(np.int64) - 1
    if not sequence.any() or np.array_equal(expected[1:], sequence[:-1]):
        return Streams([list(range(len(records)))] if len(records) else [], [])
    publisher, times_ns = records["publisher"].tolist(), records["receive_ns"]
    streams: list[list[int]] = []
    jumps = []
    for run in _unbroken_runs(publisher, sequence.tolist(), expected.tolist()):
        first = run[0]
        options = [
            (int(expected[first] - sequence[stream[-1]]), index)
            for index, stream in list(enumerate(streams))[-MAX_PUBLISHERS:]
            if stream[-1] < first and publisher[stream[-1]] == publisher[first]
        ]
        missing, index = min((option for option in options if option[0] > 0), default=(0, 0))
        if missing and (publisher[first] or not several_publishers or _fits(streams[index], run, missing, times_ns)):
            jumps.append(Jump(streams[index][-1], first, missing))
            streams[index].extend(run)
        else:
            streams.append(run)
    return Streams(streams, jumps)


def _unbroken_runs(publisher: list[int], sequence: list[int], expected: list[int]) -> list[list[int]]:
    runs: list[list[int]] = []
    ending_at: defaultdict[tuple[int, int], deque[list[int]]] = defaultdict(deque)
    for row, source in enumerate(publisher):
        if waiting := ending_at.get((source, expected[row])):
            run = waiting.popleft()
        else:
            runs.append(run := [])
        run.append(row)
        ending_at[source, sequence[row]].append(run)
    return runs


def _fits(stream: list[int], run: list[int], missing: int, times_ns: NDArray[np.int64]) -> bool:
    """Whether one publisher could have sent `missing` messages in the silence, at about its usual pace."""
    steps_ns = np.concatenate([np.diff(times_ns[stream[-50:]]), np.diff(times_ns[run[:50]])])
    if not len(steps_ns):
        return False
    silence_ns = times_ns[run[0]] - times_ns[stream[-1]]
    return bool((missing - 2) * np.median(steps_ns) <= 2 * silence_ns)
