"""Reads an MCAP file from its front, so that it needs no summary, no index and no end.

The `mcap` library's readers stop at the first fault, and drop the whole messages of a chunk that was cut off.
"""

from __future__ import annotations

import io
import mmap
import re
import struct
import zlib
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

import lz4.frame
import numpy as np
import zstandard
from mcap.data_stream import ReadDataStream
from mcap.exceptions import McapError
from mcap.opcode import Opcode
from mcap.records import Channel, Schema

from g1_flight_recorder.convert.bags.storage import (
    BLOCK_BYTES,
    BagError,
    BagFile,
    DamagedBlockError,
    StoredChannel,
    StoredMessage,
)

MAGIC = b"\x89MCAP0\r\n"
MAX_CHUNK_BYTES = 2 << 30

_RECORD = struct.Struct("<BQ")  # opcode, length
_MESSAGE = struct.Struct("<BQH4xq8x")  # opcode, length, channel, log time
_CHUNK = struct.Struct("<16xQII")  # uncompressed size, CRC, length of the compression's name
_INDEX_ENTRY = np.dtype([("log_ns", "<i8"), ("offset", "<u8")])
_MESSAGE_START = re.compile(rb"\x05.{4}\0{4}.{22}", re.DOTALL)
_CHUNK_START = re.compile(rb"\x06.{4}\0{4}.{20}\0{4}.{4}(\0{4}|\x04\0{3}zstd|\x03\0{3}lz4).{4}\0{4}", re.DOTALL)


class _Block(NamedTuple):
    """The content of a chunk record, or some records that are in no chunk."""

    start: int
    end: int
    is_chunk: bool
    is_whole: bool = True


class McapFile(BagFile):
    """An MCAP file. Each block is a chunk, or about a megabyte of the messages outside chunks."""

    def __init__(self, path: Path, name: str) -> None:
        super().__init__(path, name)
        self.closed = False
        self._schemas: dict[int, Schema] = {}
        self._described: dict[int, Channel] = {}
        self._blocks: list[_Block] = []
        with path.open("rb") as file:
            for block, indexes in self._find_blocks(file, path.stat().st_size):
                self._index(block, indexes)
        self._find_late_descriptions()
        for number, channel in self._described.items():
            schema = self._schemas.get(channel.schema_id)
            kind = (schema.name, schema.encoding, schema.data.decode(errors="replace")) if schema else ("", "", "")
            qos = channel.metadata.get("offered_qos_profiles", "")
            self.channels[number] = StoredChannel(channel.topic, kind[0], channel.message_encoding, *kind[1:], qos)

    def read(self, block: int, wanted: Collection[int]) -> list[StoredMessage]:
        return self._messages(self._blocks[block], wanted)

    def _find_blocks(self, file: BinaryIO, size: int) -> Iterator[tuple[_Block, list[bytes]]]:
        """Each block, with the message indexes that follow it if all of them were written."""
        position = loose = len(MAGIC)
        chunk, indexes, written = None, list[bytes](), _end_of_data(file, size)
        while position + _RECORD.size <= size and position < written and not self.closed:
            file.seek(position)
            opcode, length = _RECORD.unpack(file.read(_RECORD.size))
            start, end = position + _RECORD.size, position + _RECORD.size + length
            broken = not opcode or (end > written and end != size)
            if chunk and not broken and opcode == Opcode.MESSAGE_INDEX:
                indexes.append(file.read(length))
                position = loose = end
                continue
            if chunk:
                yield chunk, [] if broken else indexes
                chunk, indexes = None, []
            if broken or opcode == Opcode.CHUNK or length > BLOCK_BYTES or position - loose > BLOCK_BYTES:
                if loose < position:
                    yield _Block(loose, position, is_chunk=False), []
                loose = position
            if broken:
                position = loose = _next_record(file, position + 1, chunks_only=opcode == Opcode.CHUNK) or written
                if opcode == Opcode.CHUNK:
                    yield _Block(start, max(start, position), is_chunk=True, is_whole=False), []
                if position < written:
                    self.damaged_rows.append(len(self.numbers))
                continue
            if opcode == Opcode.CHUNK:
                chunk, loose = _Block(start, end, is_chunk=True), end
            elif opcode == Opcode.ATTACHMENT and loose == position:
                loose = end
            self.closed = opcode == Opcode.FOOTER and end + len(MAGIC) == written
            position = end
        yield chunk or _Block(loose, position, is_chunk=False), []

    def _index(self, block: _Block, indexes: list[bytes]) -> None:
        before = len(self.numbers)
        if not (indexes and self._take_indexes(indexes)):
            try:
                messages = self._messages(block, ())
            except DamagedBlockError:
                messages = []
                self.damaged_rows += [before] if block.is_whole else []
            self.numbers.extend([message[0] for message in messages])
            self.times_ns.extend([message[1] for message in messages])
        if len(self.numbers) > before:
            self._blocks.append(block)
            self.block_ends.append(len(self.numbers))

    def _take_indexes(self, indexes: list[bytes]) -> bool:
        """Spares unpacking a chunk, unless it may describe a new channel."""
        numbers = [int.from_bytes(index[:2], "little") for index in indexes]
        bodies = [index[6 : 6 + int.from_bytes(index[2:6], "little")] for index in indexes]
        if not self._described.keys() >= set(numbers) or any(len(body) % _INDEX_ENTRY.itemsize for body in bodies):
            return False
        entries = np.frombuffer(b"".join(bodies), _INDEX_ENTRY)
        order = np.argsort(entries["offset"], kind="stable")
        counts = [len(body) // _INDEX_ENTRY.itemsize for body in bodies]
        self.numbers.frombytes(np.repeat(np.array(numbers, np.uint16), counts)[order].tobytes())
        self.times_ns.frombytes(entries["log_ns"][order].astype(np.int64).tobytes())
        return len(entries) > 0

    def _find_late_descriptions(self) -> None:
        """With no summary, a channel may be described only in a chunk that was not unpacked, before its first use."""
        used = np.flatnonzero(np.bincount(self.numbers, minlength=1)).tolist()
        for block in self._blocks:
            channels = [self._described.get(number) for number in used]
            if all(channel and channel.schema_id in (0, *self._schemas) for channel in channels):
                return
            with suppress(DamagedBlockError):
                self._messages(block, ())

    def _messages(self, block: _Block, wanted: Collection[int]) -> list[StoredMessage]:
        data, position, size = self._records(block)
        found: list[StoredMessage] = []
        unpack, add, head = _MESSAGE.unpack_from, found.append, _MESSAGE.size
        while position + _RECORD.size <= size and (opcode := data[position]):
            if opcode == 5 and position + head <= size:  # Opcode.MESSAGE is several times slower here.
                _, length, number, log_ns = unpack(data, position)
                if (end := position + 9 + length) > size or length < 22:
                    break
                add((number, log_ns, data[position + head : end] if number in wanted else b""))
            else:
                if (end := position + _RECORD.size + _RECORD.unpack_from(data, position)[1]) > size:
                    break
                if opcode in (Opcode.SCHEMA, Opcode.CHANNEL):
                    self._describe(opcode, data[position + _RECORD.size : end])
            position = end
        if position < size and block.is_whole:
            raise DamagedBlockError("its records don't fit together")
        return found

    def _records(self, block: _Block) -> tuple[bytes, int, int]:
        """Bytes that hold a block's records, with their start and end."""
        if block.end - block.start > MAX_CHUNK_BYTES:
            raise DamagedBlockError(f"it has over {MAX_CHUNK_BYTES >> 30} GiB in one piece")
        with self.path.open("rb", buffering=0) as file:
            file.seek(block.start)
            data = file.read(block.end - block.start)
        if not block.is_chunk:
            return data, 0, len(data)
        try:
            size, crc, name_bytes = _CHUNK.unpack_from(data)
            name, length = struct.unpack_from(f"<{name_bytes}sQ", data, _CHUNK.size)
            start = _CHUNK.size + name_bytes + 8
            end = min(start + length, len(data))
            if name:
                # A writer that streams fills the size in afterwards.
                limit = min(size if block.is_whole or size else MAX_CHUNK_BYTES, MAX_CHUNK_BYTES)
                data = self._unpacked(name, memoryview(data)[start:end], limit)
                start, end = 0, len(data)
        except struct.error:
            raise DamagedBlockError("the head of a chunk is cut off") from None
        differs = end - start != size or (crc and zlib.crc32(memoryview(data)[start:end]) != crc)
        if differs and block.is_whole:
            raise DamagedBlockError("a chunk differs from its checksum or its size")
        return data, start, end

    def _unpacked(self, compression: bytes, packed: memoryview, limit: int) -> bytes:
        """As much as can be unpacked. The caller compares that with the chunk's size."""
        if compression not in (b"zstd", b"lz4"):
            name = compression[:20].decode(errors="replace")
            cause = f"a chunk is compressed with {name}, and only zstd and lz4 are read"
            raise DamagedBlockError(cause) if self._blocks else BagError(cause)
        reader = (
            lz4.frame.open(io.BytesIO(packed))
            if compression == b"lz4"
            else zstandard.ZstdDecompressor().stream_reader(packed, read_across_frames=True)
        )
        parts = []
        with suppress(zstandard.ZstdError, RuntimeError, EOFError):
            while limit > 0 and (part := reader.read1(min(limit, 4 * BLOCK_BYTES))):
                parts.append(part)
                limit -= len(part)
        return b"".join(parts)

    def _describe(self, opcode: int, content: bytes) -> None:
        stream = ReadDataStream(io.BytesIO(content))
        with suppress(McapError, struct.error, UnicodeError):  # Its messages are then counted as having no channel.
            if opcode == Opcode.SCHEMA:
                schema = Schema.read(stream)
                if schema.id:
                    self._schemas.setdefault(schema.id, schema)
            else:
                channel = Channel.read(stream)
                self._described.setdefault(channel.id, channel)


def _end_of_data(file: BinaryIO, size: int) -> int:
    """A power cut leaves zeros where data was still to be written, and they can begin inside a message."""
    for start in range(size - size % 4096, -1, -4096):
        file.seek(start)
        if data := file.read(min(4096, size - start)).rstrip(b"\0"):
            return start + len(data)
    return 0


def _next_record(file: BinaryIO, position: int, *, chunks_only: bool) -> int | None:
    """Where the next thing begins that looks like a chunk, or like two messages of about the same time."""
    with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        limit = chunk.start() if (chunk := _CHUNK_START.search(data, position)) else len(data)
        while not chunks_only and (found := _MESSAGE_START.search(data, position, limit)):
            position, (_, length, _, log_ns) = found.start() + 1, _MESSAGE.unpack(found[0])
            following = _MESSAGE_START.match(data, found.start() + _RECORD.size + length)
            if log_ns and following and abs(_MESSAGE.unpack(following[0])[3] - log_ns) < 10**10:
                return found.start()
        return limit if chunk else None
