"""A channel's records from further back than its ring reaches, for requests that come late."""

from __future__ import annotations

from array import array
from collections import deque
from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

import zstandard

from g1_flight_recorder.recorder.ring import Block, RingTime


class Batch(NamedTuple):
    """The records of one drain, compressed. `places` has each one's epoch and time in turn, as tuples take far more."""

    first_order: int
    places: Sequence[int]
    size_bytes: int
    compressed: bytes

    @property
    def moments(self) -> list[RingTime]:
        """Where each record lies."""
        return list(zip(self.places[::2], self.places[1::2], strict=True))

    @property
    def last(self) -> RingTime:
        """Where the last record lies."""
        return self.places[-2], self.places[-1]

    def block(self) -> Block:
        """The records as they were."""
        return Block(self.moments, [zstandard.decompress(self.compressed)])


class History:
    """Lives in the recorder's own memory, so a silent channel costs nothing and /dev/shm can be small.

    Args:
        max_bytes: The bound on its records, before compression.

    Attributes:
        expired: The newest moment that has gone.
    """

    def __init__(self, max_bytes: int) -> None:
        self.expired: RingTime = (-1, 0)
        self._batches: deque[Batch] = deque()
        self.max_bytes, self._used_bytes = max_bytes, 0
        self._compressor = zstandard.ZstdCompressor(level=-1)

    def append(self, first_order: int, moments: Sequence[RingTime], data: bytes) -> None:
        """Add the records of a drain."""
        # The compressor's result keeps the memory of its worst case, and a copy doesn't.
        compressed = bytes(memoryview(self._compressor.compress(data)))
        self._batches.append(Batch(first_order, array("q", [*chain.from_iterable(moments)]), len(data), compressed))
        self._used_bytes += len(data)
        while self._used_bytes > self.max_bytes:
            self._drop_oldest()

    def expire(self, horizon: RingTime) -> None:
        """Let go of the batches that end at or before `horizon`."""
        while self._batches and self._batches[0].last <= horizon:
            self._drop_oldest()

    def span_ns(self) -> int:
        """The time from the oldest record to the newest."""
        return max(self._batches[-1].places[-1] - self._batches[0].places[1], 0) if self._batches else 0

    def between(self, start: RingTime, before_order: int) -> list[Batch]:
        """The batches with records after `start` and before that order, newest first, and then their neighbour."""
        found = []
        for batch in reversed(self._batches):
            if batch.first_order < before_order:
                found.append(batch)
                if batch.last <= start and max(batch.moments) <= start:
                    break
        return found

    def _drop_oldest(self) -> None:
        batch = self._batches.popleft()
        self.expired = batch.last
        self._used_bytes -= batch.size_bytes
