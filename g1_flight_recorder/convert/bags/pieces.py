"""Divides a file into pieces in which the clock didn't jump, and reads their messages."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from g1_flight_recorder.cdr.layout import DecodeError
from g1_flight_recorder.convert.bags.jumps import between_steps_forward, steps_back
from g1_flight_recorder.convert.bags.storage import MAX_LOG_NS, BagFile, DamagedBlockError
from g1_flight_recorder.convert.bags.topics import BagTopic, TopicTable, unpacked
from g1_flight_recorder.robots import wire

SAMPLES = 3
# If the robot's own clock moved on by no more than this, a silence of over a second was a step of the log's clock.
MAX_TICKS_ACROSS_A_STEP = 50

# Time in ns, topic, CDR bytes.
BagMessage = tuple[int, BagTopic, bytes]


class Span(NamedTuple):
    """The messages among some rows of a block whose log times are from `first_ns` to `last_ns`."""

    file: BagFile
    block: int
    rows: slice
    first_ns: int
    last_ns: int
    topics: dict[int, BagTopic]

    def read(self, wanted: Collection[BagTopic], shift_ns: int = 0) -> list[BagMessage]:
        """The messages of some topics, in the order of writing. Raises DamagedBlockError."""
        topics = {number: topic for number, topic in self.topics.items() if topic in wanted}
        first_ns, last_ns = self.first_ns, self.last_ns
        found = [
            (log_ns + shift_ns, topics[number], payload)
            for number, log_ns, payload in (self.file.read(self.block, topics)[self.rows] if topics else ())
            if number in topics and first_ns <= log_ns <= last_ns
        ]
        if any(topic.compressed for topic in topics.values()):
            return [(time_ns, topic, unpacked(payload)) for time_ns, topic, payload in found]
        return found


class Extent(NamedTuple):
    """How many messages a topic has in a piece, and from when to when."""

    messages: int
    first_ns: int
    last_ns: int


@dataclass(eq=False)
class Piece:
    """Part of a file.

    Attributes:
        damaged: The log times before and after each part that can't be read.
    """

    file: BagFile
    spans: list[Span]
    extents: dict[BagTopic, Extent]
    damaged: list[tuple[int, int]]

    @cached_property
    def first_ns(self) -> int:
        """The least log time."""
        return min(extent.first_ns for extent in self.extents.values())

    @cached_property
    def last_ns(self) -> int:
        """The greatest log time."""
        return max(extent.last_ns for extent in self.extents.values())

    @cached_property
    def busiest(self) -> BagTopic:
        """The topic with the most messages."""
        return max(self.extents, key=lambda topic: self.extents[topic].messages)

    def messages(self, topic: BagTopic, first_ns: int, last_ns: int) -> set[BagMessage]:
        """A topic's messages from one log time to another, as far as they can be read."""
        found = set()
        for span in self.spans:
            with suppress(DamagedBlockError):
                if span.first_ns <= last_ns and first_ns <= span.last_ns:
                    found |= {message for message in span.read([topic]) if first_ns <= message[0] <= last_ns}
        return found


def pieces_of(file: BagFile, table: TopicTable, notes: list[str]) -> list[Piece]:
    """A file's pieces, in the order they were recorded. Its channels are added to `table`."""
    index = _Index(file, table)
    numbers, times_ns = index.numbers, index.times_ns
    if unknown := np.count_nonzero(~np.isin(numbers, list(file.channels))):
        notes.append(f"{unknown} messages of {file.name} are left out, since it doesn't describe their channels.")
    timed = (times_ns >= 0) & (times_ns < MAX_LOG_NS)
    if untimed := np.count_nonzero(~timed):
        notes.append(
            f"{untimed} messages of {file.name} are left out, since their log times are not from 1970 to 2116."
        )
    usable = timed & np.isin(numbers, list(index.topics))
    if not usable.any():
        return []
    rows = None if usable.all() else np.flatnonzero(usable)
    steps = steps_back(numbers, times_ns) if rows is None else rows[steps_back(numbers[rows], times_ns[rows])].tolist()
    found = []
    for start, end in pairwise([0, *steps, len(numbers)]):
        own_ns = times_ns[start:end] if rows is None else times_ns[start:end][usable[start:end]]
        for first_ns, last_ns in between_steps_forward(own_ns, _Ticks(index, start, end).took_no_time):
            found.append(index.piece(start, end, first_ns, last_ns))
    return found


class _Index:
    """Takes over a file's times and channel numbers, so that they are freed with it."""

    def __init__(self, file: BagFile, table: TopicTable) -> None:
        self.file, self.block_starts = file, np.array([0, *file.block_ends])
        self.numbers, self.times_ns = np.asarray(file.numbers), np.asarray(file.times_ns)
        file.numbers, file.times_ns = file.numbers[:0], file.times_ns[:0]
        self.topics: dict[int, BagTopic] = {}
        for number, stored in file.channels.items():
            rows = np.flatnonzero(self.numbers == number)
            picked = np.unique(rows[np.linspace(0, len(rows) - 1, SAMPLES).astype(int)]) if len(rows) else rows
            if topic := table.add(stored, list(self.payloads(picked)) if table.is_new(stored) else []):
                topic.count += len(rows)
                self.topics[number] = topic

    def payloads(self, rows: NDArray[Any]) -> Iterator[bytes]:
        """The messages at some rows, as far as they can be read."""
        for row in rows.tolist():
            block = int(np.searchsorted(self.block_starts, row, "right")) - 1
            with suppress(DamagedBlockError, IndexError):
                yield self.file.read(block, [int(self.numbers[row])])[row - self.block_starts[block]][2]

    def piece(self, start: int, end: int, first_ns: int, last_ns: int) -> Piece:
        """The messages among some rows that lie between two log times."""
        spans, extents = [], dict[BagTopic, Extent]()
        for block, (block_start, block_end) in enumerate(pairwise(self.block_starts.tolist())):
            low, high = max(start, block_start), min(end, block_end)
            if low >= high:
                continue
            numbers, times_ns = self.numbers[low:high], self.times_ns[low:high]
            inside = (times_ns >= first_ns) & (times_ns <= last_ns)
            topics = {n: self.topics[n] for n in np.unique(numbers[inside]).tolist() if n in self.topics}
            for number, topic in topics.items():
                own_ns = times_ns[inside & (numbers == number)]
                count, least, most = extents.get(topic, (0, last_ns, first_ns))
                extents[topic] = Extent(
                    count + len(own_ns), min(least, int(own_ns.min())), max(most, int(own_ns.max()))
                )
            if topics:
                rows, own_ns = slice(low - block_start, high - block_start), times_ns[inside]
                spans.append(Span(self.file, block, rows, int(own_ns.min()), int(own_ns.max()), topics))
        around = [
            self.times_ns[[max(row - 1, 0), min(row, end - 1)]] for row in self.file.damaged_rows if start <= row <= end
        ]
        damaged = [(int(pair.min()), int(pair.max())) for pair in around if first_ns <= pair[0] <= last_ns]
        return Piece(self.file, spans, extents, damaged)


class _Ticks(NamedTuple):
    """The clock in a Unitree robot's state, over some rows."""

    source: _Index
    start: int
    end: int

    def took_no_time(self, before_ns: int, after_ns: int) -> bool:
        numbers, times_ns = self.source.numbers[self.start : self.end], self.source.times_ns[self.start : self.end]
        for number, topic in self.source.topics.items():
            if topic.facts.type in (wire.LOW_STATE, wire.GO_LOW_STATE) and (schema := topic.facts.reading_schema()):
                rows = np.flatnonzero(numbers == number)
                around = np.concatenate([rows[times_ns[rows] <= before_ns][-1:], rows[times_ns[rows] >= after_ns][:1]])
                with suppress(DecodeError, ValueError):
                    payloads = [unpacked(payload) for payload in self.source.payloads(around + self.start)]
                    before, after = schema.columns(payloads)["tick"].tolist()
                    return bool(0 < after - before <= MAX_TICKS_ACROSS_A_STEP)
        return False
