"""The framing of one received message in a ring or a spool.

A record checks itself, so a reader needs no head or tail pointer: whatever a crash or a power cut left is scanned.
"""

from __future__ import annotations

import itertools
import struct
import zlib
from array import array
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from g1_flight_recorder.cdr.packed import Buffer, Packed

MAGIC = b"\x89G1R"
_PREFIX = struct.Struct("<4sI")  # magic, CRC-32 of the fields and the payload
_FIELDS = struct.Struct("<IQIqqqQIHH")  # payload size, then the fields of Record
_START = struct.Struct("<4xIIQ")  # CRC-32, payload size, order
_LINK = struct.Struct("<4s4xIQ")  # magic, payload size, order
_LINK_ROW = np.dtype([("magic", "S4"), ("crc", "<u4"), ("size", "<u4"), ("order", "<i8")])
HEADER_BYTES = _PREFIX.size + _FIELDS.size

OVERSIZE = 1  # The message was too large for its ring. The record stands in for it, with no payload.
OUTSIDE = 2  # In a bundle: the neighbour just before or after the window, with no payload.
LATCHED = 4  # In a bundle: a latched message from before the window.

# A message as the middleware gave it: payload, receive_ns (monotonic), send_ns (the sender's wall clock),
# sequence and publisher. What is unknown is 0. A plain tuple, because one is made for every message.
Sample: TypeAlias = tuple[bytes, int, int, int, int]


class Record(NamedTuple):
    """A stored message.

    Attributes:
        order: Counts the channel's records, in the order of arrival.
        epoch: Counts the restarts of the window clock.
        skipped: How many messages were thinned away since the record before.
    """

    order: int
    epoch: int
    window_ns: int
    receive_ns: int
    send_ns: int
    sequence: int
    skipped: int
    publisher: int
    flags: int
    payload: bytes


# One row a record, as a bundle stores them. The fields are those of Record.
ROW = np.dtype(
    [
        ("order", "<u8"),
        ("epoch", "<u4"),
        ("window_ns", "<i8"),
        ("receive_ns", "<i8"),
        ("send_ns", "<i8"),
        ("sequence", "<u8"),
        ("skipped", "<u4"),
        ("publisher", "<u2"),
        ("flags", "<u2"),
    ]
)


@dataclass(frozen=True)
class Scan:
    """The whole records in some bytes, in order. One that is torn shows as a hole in `order`, or is counted here."""

    rows: NDArray[Any]
    payloads: Sequence[bytes]
    torn_at_end: int

    @cached_property
    def records(self) -> list[Record]:
        """Each row with a copy of its payload."""
        return [Record._make((*row, payload)) for row, payload in zip(self.rows.tolist(), self.payloads, strict=True)]


def frame(salt: int, payload: bytes, *fields: int) -> bytes:
    """A record's bytes. `salt` seeds the CRC, so records of another run, or inside a payload, never pass."""
    packed = _FIELDS.pack(len(payload), *fields)
    return b"".join((_PREFIX.pack(MAGIC, zlib.crc32(payload, zlib.crc32(packed, salt))), packed, payload))


def frame_all(salt: int, payloads: Sequence[bytes], *columns: Iterable[int]) -> list[bytes]:
    """`frame` for many records, from a column for each field. No Python code runs for each record."""
    packed = list(map(_FIELDS.pack, map(len, payloads), *columns))
    crcs = map(zlib.crc32, payloads, map(zlib.crc32, packed, itertools.repeat(salt)))
    return list(map(b"".join, zip(map(_PREFIX.pack, itertools.repeat(MAGIC), crcs), packed, payloads, strict=True)))


def record_ends(data: bytes, order: int) -> tuple[list[int], int]:
    """Where each record ends, of those that `data` begins with and that count up from `order`. No CRC is checked.

    The second result is how long `data` has to be to show that no further one follows.
    """
    ends = _even_ends(data, order)
    position = ends[-1] if ends else 0
    while position + HEADER_BYTES <= len(data):
        magic, size, found = _LINK.unpack_from(data, position)
        if magic != MAGIC or found != order + len(ends):
            break
        if (position := position + HEADER_BYTES + size) <= len(data):
            ends.append(position)
    return ends, position + HEADER_BYTES


def _even_ends(data: bytes, order: int) -> list[int]:
    """The same for the first records, for as long as they have one size, as a robot's do. All are looked at at once."""
    if len(data) < HEADER_BYTES or not data.startswith(MAGIC):
        return []
    size = _LINK.unpack_from(data)[1]
    step = HEADER_BYTES + size
    links: NDArray[Any] = np.ndarray(len(data) // step, _LINK_ROW, data, strides=step)
    fits = (links["magic"] == MAGIC) & (links["size"] == size) & (links["order"] == order + np.arange(len(links)))
    return list(range(step, step * (len(links) if fits.all() else int(fits.argmin())) + 1, step))


def scan_run(salt: int, data: bytes, ends: Sequence[int]) -> Scan:
    """The records that `record_ends` found, without any at the end that were still being written."""
    edges, view = [0, *ends], memoryview(data)
    while len(edges) > 1:
        if zlib.crc32(view[edges[-2] + _PREFIX.size : edges[-1]], salt) == _PREFIX.unpack_from(data, edges[-2])[1]:
            break
        edges.pop()
    starts = np.array(edges[:-1], np.int64) + HEADER_BYTES
    return Scan(_rows(data, starts), Packed(data, starts, edges[1:]), 0)


def scan(salt: int, data: Buffer, *, circular: bool = False) -> Scan:
    """Find every whole record in `data`, each once. With `circular`, the last may wrap to the start."""
    length, data = len(data), data[:] * 2 if circular else data
    starts, ends, broken = array("q"), array("q"), set()
    view, position = memoryview(data), data.find(MAGIC, 0)
    while 0 <= position < length and (body := position + HEADER_BYTES) <= len(data):
        crc, size, order = _START.unpack_from(data, position)
        if body + size <= len(data) and zlib.crc32(view[position + _PREFIX.size : body + size], salt) == crc:
            starts.append(body)
            ends.append(body + size)
            position = data.find(MAGIC, body + size)
        else:
            broken.add(order)
            position = data.find(MAGIC, position + 1)
    rows = _rows(data, np.asarray(starts))
    orders, first = np.unique(rows["order"], return_index=True)
    following = int(orders[-1]) + 1 if len(orders) else 0
    torn = next(count for count in itertools.count() if following + count not in broken)
    return Scan(rows[first], Packed(data, starts, ends).select(first), torn)


def _rows(data: Buffer, payload_starts: NDArray[np.int64]) -> NDArray[Any]:
    headers = Packed(data, payload_starts - ROW.itemsize, payload_starts)
    return headers.gather(np.arange(ROW.itemsize)).reshape(-1).view(ROW)
