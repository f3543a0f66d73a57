"""A ring of records, bounded by time and by bytes."""

from __future__ import annotations

import mmap
from bisect import bisect_left
from collections import deque
from collections.abc import Sequence
from itertools import accumulate, takewhile
from typing import NamedTuple, TypeAlias

# A place on the window clock: its epoch, then nanoseconds.
RingTime: TypeAlias = tuple[int, int]
# Under a paused clock nothing ages, so the list of what was pushed out needs a bound of its own.
MAX_PUSHED_OUT = 50_000


class Block(NamedTuple):
    """Whole records that follow each other: where they lie, and their bytes."""

    moments: Sequence[RingTime]
    parts: Sequence[bytes | memoryview]


class Ring:
    """Holds the newest records that fit in a buffer and are younger than a horizon.

    The buffer is one endless stream of bytes, so a record may wrap from its end to its start.

    Attributes:
        expired: The newest moment that has aged out.
        pushed_out: The moments of records that the byte bound took while they were still young.
    """

    def __init__(self, buffer: bytearray | mmap.mmap) -> None:
        self._buffer = buffer
        self.capacity = len(buffer)
        self._moments: deque[RingTime] = deque()
        self._sizes: deque[int] = deque()
        self._head = 0
        self.used_bytes = 0
        self.expired: RingTime = (-1, 0)
        self.pushed_out: deque[RingTime] = deque(maxlen=MAX_PUSHED_OUT)
        self.pushed_out_total = 0

    def __len__(self) -> int:
        return len(self._moments)

    def append(self, moments: Sequence[RingTime], frames: Sequence[bytes]) -> bytes:
        """Add records, none larger than the ring. Returns them joined."""
        joined = b"".join(frames)
        self._moments.extend(moments)
        self._sizes.extend(map(len, frames))
        self.used_bytes += len(joined)
        while self.used_bytes > self.capacity:
            self.used_bytes -= self._sizes.popleft()
            self.pushed_out.append(self._moments.popleft())
            self.pushed_out_total += 1
        data = memoryview(joined)[-self.capacity :]
        start = (self._head + len(joined) - len(data)) % self.capacity
        first = min(len(data), self.capacity - start)
        self._buffer[start : start + first] = data[:first]
        self._buffer[: len(data) - first] = data[first:]
        self._head = (start + len(data)) % self.capacity
        return joined

    def expire(self, horizon: RingTime, *, keep_records: bool = False) -> None:
        """Let go of what is at or before `horizon`. With `keep_records`, only the byte bound removes any."""
        while not keep_records and self._moments and self._moments[0] <= horizon:
            self.expired = self._moments.popleft()
            self.used_bytes -= self._sizes.popleft()
        while self.pushed_out and self.pushed_out[0] <= horizon:
            self.pushed_out.popleft()

    def move_to(self, buffer: bytearray | mmap.mmap) -> None:
        """Go on in another buffer, of the same size or larger."""
        if len(buffer) == self.capacity:
            buffer[:] = self._buffer
        else:
            old, start = memoryview(self._buffer), (self._head - self.used_bytes) % self.capacity
            first = min(self.used_bytes, self.capacity - start)
            buffer[:first], buffer[first : self.used_bytes] = old[start : start + first], old[: self.used_bytes - first]
            self._head, self.capacity = self.used_bytes, len(buffer)
        self._buffer = buffer

    def bytes_after(self, horizon: RingTime) -> int:
        """The size of the records that are younger than `horizon`."""
        old = takewhile(lambda record: record[0] <= horizon, zip(self._moments, self._sizes, strict=True))
        return self.used_bytes - sum(size for _, size in old)

    @property
    def oldest(self) -> RingTime | None:
        """Where its oldest record lies."""
        return self._moments[0] if self._moments else None

    def span_ns(self) -> int:
        """The time from the oldest record to the newest."""
        return max(self._moments[-1][1] - self._moments[0][1], 0) if self._moments else 0

    def blocks(self, block_bytes: int) -> list[Block]:
        """The records that are held, oldest first and about `block_bytes` at a time, without a copy.

        Appending some bytes may overwrite as many of these, from the oldest on.
        """
        moments, offsets = list(self._moments), [0, *accumulate(self._sizes)]
        view, blocks, first = memoryview(self._buffer), [], 0
        while first < len(moments):
            last = min(bisect_left(offsets, offsets[first] + block_bytes), len(moments))
            start = (self._head - self.used_bytes + offsets[first]) % self.capacity
            end = start + offsets[last] - offsets[first]
            blocks.append(Block(moments[first:last], (view[start:end], view[: max(end - self.capacity, 0)])))
            first = last
        return blocks
