"""Follows a ring's file from another process, while the recorder writes it."""

from __future__ import annotations

import mmap
from pathlib import Path

from g1_flight_recorder.bundle.records import HEADER_BYTES, Scan, frame, record_ends, scan, scan_run


class RingTail:
    """Gives each record once. It shares nothing with the recorder but the file."""

    def __init__(self, path: Path, salt: int) -> None:
        self._path, self._salt = path, salt
        self._order = 0
        self._position = 0
        self._last = (0, bytes(HEADER_BYTES))  # Where the last record began, and its header. A new ring is zeros.
        self._guess_bytes = 1 << 16
        self._nothing = scan(salt, b"")

    def read(self) -> Scan:
        """The records since the last call, or as many of them as the ring still has."""
        with self._path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as ring:
            data, ends = self._follow(ring)
            header = _bytes_at(ring, self._last[0], HEADER_BYTES)
            if header != self._last[1] and not (self._order == 0 and ends and header == data[:HEADER_BYTES]):
                return self._search(ring[:])  # The recorder has lapped us.
            if not ends:
                return self._nothing
            found = scan_run(self._salt, data, ends)
            if count := len(found.rows):
                start = ends[count - 2] if count > 1 else 0
                self._pass(self._order + count - 1, data[start : ends[count - 1]], self._position + start, len(ring))
            return found

    def _follow(self, ring: mmap.mmap) -> tuple[bytes, list[int]]:
        """A copy of the ring from our place on, and where each of the next records ends in it."""
        while True:
            data = _bytes_at(ring, self._position, min(self._guess_bytes, len(ring)))
            ends, wanted_bytes = record_ends(data, self._order)
            if wanted_bytes <= len(data) or len(data) == len(ring):
                self._guess_bytes = max(wanted_bytes * 9 // 8, 1 << 12)
                return data, ends
            self._guess_bytes = 2 * wanted_bytes

    def _search(self, ring: bytes) -> Scan:
        found = scan(self._salt, ring, circular=True)
        first = int(found.rows["order"].searchsorted(self._order))
        if first < len(found.rows):
            data = frame(self._salt, found.payloads[-1], *found.rows[-1].tolist())
            position = (ring + ring[:HEADER_BYTES]).find(data[:HEADER_BYTES])
            self._pass(int(found.rows["order"][-1]), data, position, len(ring))
        return Scan(found.rows[first:], found.payloads[first:], 0)

    def _pass(self, order: int, record: bytes, position: int, capacity: int) -> None:
        self._last = (position % capacity, record[:HEADER_BYTES])
        self._order, self._position = order + 1, (position + len(record)) % capacity


def _bytes_at(ring: mmap.mmap, position: int, size: int) -> bytes:
    data = ring[position : position + size]
    return data if len(data) == size else data + ring[: size - len(data)]
