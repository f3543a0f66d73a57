"""Many payloads that lie in one buffer, so that an incident is never held a second time as separate objects."""

from __future__ import annotations

import mmap
from collections.abc import Iterator, Sequence
from typing import TypeAlias, overload

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike, NDArray

Buffer: TypeAlias = "bytes | mmap.mmap"
Rows: TypeAlias = "slice | list[int] | NDArray[np.intp]"
BLOCK_BYTES = 1 << 18


class Packed(Sequence[bytes]):
    """The payloads `buffer[start:end]`. Each is copied out only when it is asked for."""

    def __init__(self, buffer: Buffer, starts: ArrayLike, ends: ArrayLike) -> None:
        self._buffer = buffer
        # A memoryview gives plain integers, several times faster than an array does.
        self._starts, self._ends = (np.ascontiguousarray(each, np.int64).data for each in (starts, ends))

    def __len__(self) -> int:
        return len(self._starts)

    @overload
    def __getitem__(self, row: int) -> bytes: ...
    @overload
    def __getitem__(self, row: slice) -> Packed: ...
    def __getitem__(self, row: int | slice) -> bytes | Packed:
        return self.select(row) if isinstance(row, slice) else self._buffer[self._starts[row] : self._ends[row]]

    def __iter__(self) -> Iterator[bytes]:
        return map(self._buffer.__getitem__, map(slice, self._starts, self._ends))

    def select(self, rows: Rows) -> Packed:
        """Some of the payloads, in the same buffer."""
        return Packed(self._buffer, np.asarray(self._starts)[rows], np.asarray(self._ends)[rows])

    def gather(self, indexes: NDArray[np.intp]) -> NDArray[np.uint8]:
        """The bytes at `indexes` of every payload, one row each. No payload may be too short for them."""
        gathered = np.empty((len(self), len(indexes)), np.uint8)
        if gathered.size:
            first, length = int(indexes.min()), int(np.ptp(indexes)) + 1
            spans = sliding_window_view(np.frombuffer(self._buffer, np.uint8, offset=first), length)
            starts, block = np.asarray(self._starts), max(BLOCK_BYTES // length, 1)
            for row in range(0, len(self), block):
                gathered[row : row + block] = spans[starts[row : row + block]].take(indexes - first, axis=1)
        return gathered


def select(payloads: Sequence[bytes], rows: list[int] | NDArray[np.intp]) -> Sequence[bytes]:
    """Some of any payloads, without copying one."""
    return payloads.select(rows) if isinstance(payloads, Packed) else [payloads[row] for row in rows]
