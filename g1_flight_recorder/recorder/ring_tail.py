"""Follows a ring's file from another process, while the recorder writes it."""

from __future__ import annotations

import mmap
from pathlib import Path

from g1_flight_recorder.bundle.records import HEADER_BYTES, Record, frame, read_record, record_bytes, scan


class RingTail:
    """Gives each record once. It shares nothing with the recorder but the file: a record that checks is whole."""

    def __init__(self, path: Path, salt: int) -> None:
        self._path, self._salt = path, salt
        self._order = 0
        self._position = 0
        self._last = (0, bytes(HEADER_BYTES))  # Where the last record began, and its header. A new ring is zeros.

    def read(self) -> list[Record]:
        """The records since the last call, or as many of them as the ring still has."""
        with self._path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as ring:
            records = self._follow(ring)
            if _bytes_at(ring, self._last[0], HEADER_BYTES) != self._last[1]:  # The recorder has lapped us.
                records += self._search(ring[:])
            return records

    def _follow(self, ring: mmap.mmap) -> list[Record]:
        records: list[Record] = []
        while (size := record_bytes(_bytes_at(ring, self._position, HEADER_BYTES))) <= len(ring):
            data = _bytes_at(ring, self._position, size)
            if not (record := read_record(self._salt, data)) or record.order != self._order:
                break
            records.append(record)
            self._pass(record, data, self._position, len(ring))
        return records

    def _search(self, ring: bytes) -> list[Record]:
        records = [record for record in scan(self._salt, ring, circular=True).records if record.order >= self._order]
        if records:
            data = frame(self._salt, records[-1].payload, *records[-1][:-1])
            self._pass(records[-1], data, (ring + ring[:HEADER_BYTES]).find(data[:HEADER_BYTES]), len(ring))
        return records

    def _pass(self, record: Record, data: bytes, position: int, capacity: int) -> None:
        self._last = (position, data[:HEADER_BYTES])
        self._order, self._position = record.order + 1, (position + len(data)) % capacity


def _bytes_at(ring: mmap.mmap, position: int, size: int) -> bytes:
    data = ring[position : position + size]
    return data if len(data) == size else data + ring[: size - len(data)]
