"""Reads incident.mcap back into evidence, checking its CRCs and refusing what would be too large."""

from __future__ import annotations

import io
import mmap
import struct
import zlib
from array import array
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import zstandard
from mcap import records as mcap
from mcap.opcode import Opcode
from mcap.stream_reader import StreamReader, breakup_chunk
from numpy.typing import NDArray

from g1_flight_recorder.bundle.bag import INCIDENT_RECORD, ROWS_MEDIA_TYPE, log_times_ns, stored_as
from g1_flight_recorder.bundle.evidence import Evidence, Track, has_payload, plain_rows
from g1_flight_recorder.bundle.files import MCAP, BundleError, DamagedFileError, checked_path
from g1_flight_recorder.bundle.manifest import Manifest
from g1_flight_recorder.bundle.records import ROW
from g1_flight_recorder.cdr.packed import Packed

MAX_CONTENT_BYTES = 8 << 30
MAX_CHUNK_BYTES = 512 << 20
MAX_MESSAGES = 20_000_000
MAX_TIME_NS = (1 << 62) - 1

_RECORD, _MESSAGE = struct.Struct("<BQ"), struct.Struct("<HIQQ")


class Messages(NamedTuple):
    """A topic's messages, in the order of the file."""

    log_ns: NDArray[np.int64]
    sequences: NDArray[np.int64]
    payloads: Packed


@dataclass
class Contents:
    """The parts of an MCAP file, by stored topic."""

    definitions: dict[str, tuple[str, Literal["ros2msg", "ros2idl"], str]] = field(default_factory=dict)
    messages: dict[str, Messages] = field(default_factory=dict)
    rows: dict[str, NDArray[Any]] = field(default_factory=dict)
    encodings: dict[str, str] = field(default_factory=dict)
    incident_record: dict[str, str] | None = None


def read_contents(directory: Path) -> Contents:
    """Everything in a bundle's MCAP."""
    path = checked_path(directory, MCAP)
    try:
        return _parse(path)
    except (BundleError, OSError):
        raise
    except Exception as error:  # A damaged file gets struct.error, KeyError, zstd's error and more from the library.
        raise DamagedFileError(
            f"{MCAP} in {directory} is truncated or damaged: {error or type(error).__name__}"
        ) from None


def _parse(path: Path) -> Contents:
    sizes = [
        record.uncompressed_size if isinstance(record, mcap.Chunk) else len(record.data)
        for record in _outer_records(path, validate_crcs=False)
        if isinstance(record, mcap.Chunk | mcap.Message)
    ]
    _refuse_over(sum(sizes), MAX_CONTENT_BYTES, "bytes of messages", path)
    _refuse_over(max(sizes, default=0), MAX_CHUNK_BYTES, "bytes in one chunk", path)
    contents, body, rows_count = Contents(), _Body(sum(sizes), path), 0
    schemas: dict[int, mcap.Schema] = {}
    for record in (inner for outer in _outer_records(path, validate_crcs=True) for inner in body.sift(outer)):
        if isinstance(record, mcap.Schema):
            schemas[record.id] = record
        elif isinstance(record, mcap.Channel):
            schema, body.topics[record.id] = schemas[record.schema_id], record.topic
            contents.encodings[record.topic] = record.message_encoding
            encoding: Literal["ros2msg", "ros2idl"] = "ros2msg" if schema.encoding == "ros2msg" else "ros2idl"
            contents.definitions[record.topic] = (schema.name, encoding, schema.data.decode(errors="replace"))
        elif isinstance(record, mcap.Attachment) and record.media_type == ROWS_MEDIA_TYPE:
            rows_count += max(zstandard.frame_content_size(record.data), 0) // ROW.itemsize
            _refuse_over(rows_count, MAX_MESSAGES, "rows", path)
            contents.rows[record.name] = np.frombuffer(zstandard.decompress(record.data), ROW)
        elif isinstance(record, mcap.Metadata) and record.name == INCIDENT_RECORD:
            contents.incident_record = record.metadata
    contents.messages = body.messages()
    return contents


def _outer_records(path: Path, *, validate_crcs: bool) -> Iterator[mcap.McapRecord]:
    with path.open("rb") as file:
        limit = max(path.stat().st_size, 1)
        yield from StreamReader(file, emit_chunks=True, validate_crcs=validate_crcs, record_size_limit=limit).records


class _Body:
    """Holds a file's messages in one buffer.

    They are unpacked here, since the library's reader takes longer over them than all the rest of a check.
    """

    def __init__(self, size_bytes: int, path: Path) -> None:
        self.topics: dict[int, str] = {}
        self._path = path
        self._buffer = mmap.mmap(-1, max(size_bytes, 1), mmap.MAP_PRIVATE)
        self._count = 0
        # By topic, four numbers for each message: its log time, its sequence number, its start and its end.
        self._found: defaultdict[str, array[int]] = defaultdict(lambda: array("Q"))

    def sift(self, record: mcap.McapRecord) -> Iterator[mcap.McapRecord]:
        """Keep the messages that a record is or holds, and give the rest."""
        start = self._buffer.tell()
        if isinstance(record, mcap.Chunk):
            self._buffer.write(_uncompressed(record))
            yield from self._sift_chunk(record, start)
        elif isinstance(record, mcap.Message):
            end = start + self._buffer.write(record.data)
            self._found[self.topics[record.channel_id]].extend((record.log_time, record.sequence, start, end))
            self._count += 1
        else:
            yield record
        _refuse_over(self._count, MAX_MESSAGES, "messages", self._path)

    def messages(self) -> dict[str, Messages]:
        """What was kept, by topic."""
        tables = {
            t: np.minimum(found, MAX_TIME_NS).astype(np.int64).reshape(-1, 4).T for t, found in self._found.items()
        }
        return {
            topic: Messages(table[0], table[1], Packed(self._buffer, *table[2:])) for topic, table in tables.items()
        }

    def _sift_chunk(self, chunk: mcap.Chunk, start: int) -> Iterator[mcap.McapRecord]:
        data, last = self._buffer, self._buffer.tell()
        while start < last:
            opcode, length = _RECORD.unpack_from(data, start)
            body, end = start + _RECORD.size, start + _RECORD.size + length
            if end > last or (opcode == Opcode.MESSAGE and length < _MESSAGE.size):
                raise ValueError("a record doesn't fit its chunk")
            if opcode == Opcode.MESSAGE:
                channel_id, sequence, log_time, _ = _MESSAGE.unpack_from(data, body)
                self._found[self.topics[channel_id]].extend((log_time, sequence, body + _MESSAGE.size, end))
                self._count += 1
            else:
                yield from breakup_chunk(replace(chunk, compression="", data=data[start:end]))
            start = end


def _uncompressed(chunk: mcap.Chunk) -> bytes:
    if chunk.compression not in ("zstd", ""):
        raise ValueError(f"a chunk is compressed with {chunk.compression[:20]!r}, not zstd")
    data = chunk.data
    if chunk.compression:
        # The library would believe the size in the zstd frame rather than the one that was checked.
        data = zstandard.ZstdDecompressor().stream_reader(io.BytesIO(data)).read(chunk.uncompressed_size)
    if chunk.uncompressed_crc and zlib.crc32(data) != chunk.uncompressed_crc:
        raise ValueError("a chunk doesn't match its CRC")
    return data


def _refuse_over(amount: int, limit: int, what: str, path: Path) -> None:
    if amount > limit:
        raise BundleError(f"{path} holds {amount} {what} or more, and at most {limit} are read")


def as_evidence(contents: Contents, manifest: Manifest) -> Evidence:
    """The messages as the MCAP has them, in the windows that the manifest gives."""
    topics = {channel.topic: stored_as(channel.topic) for channel in manifest.profile.recorded}
    incident = manifest.incident(
        {topic: contents.definitions[s] for topic, s in topics.items() if s in contents.definitions}
    )
    windows = {channel.topic: (channel.start_ns, channel.end_ns) for channel in manifest.channels}
    tables = Evidence(
        incident, {topic: (contents.rows[s], []) for topic, s in topics.items() if s in contents.rows}, windows
    )
    messages = {
        topic: _in_arrival_order(tables.tracks[topic], contents.messages.get(stored), manifest.window.log_offset_ns)
        for topic, stored in topics.items()
    }
    return Evidence(incident, messages, windows)


def _in_arrival_order(table: Track, messages: Messages | None, offset_ns: int) -> tuple[NDArray[Any], Sequence[bytes]]:
    """Pair messages with their rows, the n-th of one time with the n-th. A row without a message is left out."""
    keep = ~has_payload(table.rows)
    if messages is None:
        return table.rows[keep], []
    table_ns = log_times_ns(table, offset_ns)
    table_order, order = np.argsort(table_ns, kind="stable"), np.argsort(messages.log_ns, kind="stable")
    table_ns, log_ns = table_ns[table_order], messages.log_ns[order]
    partners = np.searchsorted(table_ns, log_ns) + np.arange(len(log_ns)) - np.searchsorted(log_ns, log_ns)
    if (partners >= np.searchsorted(table_ns, log_ns, "right")).any():
        # Another program has rewritten the file, so the table no longer describes it.
        return plain_rows(messages.log_ns - offset_ns, messages.sequences), messages.payloads
    places = np.flatnonzero(~keep)[table_order[partners]]
    keep[places] = True
    return table.rows[keep], messages.payloads.select(order[np.argsort(places)])
