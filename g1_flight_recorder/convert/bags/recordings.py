"""Puts the pieces of a bag's files together into recordings, each on one time line with every message once."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from operator import itemgetter

from g1_flight_recorder.convert.bags.files import split_place
from g1_flight_recorder.convert.bags.jumps import DAY_NS, FIRST_WALL_NS, MIN_SILENCE_NS
from g1_flight_recorder.convert.bags.pieces import BagMessage, Piece, Span
from g1_flight_recorder.convert.bags.storage import MAX_LOG_NS, DamagedBlockError
from g1_flight_recorder.convert.bags.topics import BagTopic

# How much time a step of the clock is taken to have lasted.
STEP_NS = 1_000_000
# Files with consecutive numbers are one recording across a silence up to this long, even if no metadata.yaml says so.
MAX_SPLIT_SILENCE_NS = 60 * 10**9
COMPARED_SPANS = 32

_time = itemgetter(0)


@dataclass(eq=False)
class ClockStretch:
    """Pieces whose log times are on one clock. `shift_ns` moves them onto their recording's time line."""

    pieces: list[Piece]
    first_ns: int
    last_ns: int
    shift_ns: int = 0

    @classmethod
    def of(cls, piece: Piece) -> ClockStretch:
        """The stretch that a piece begins."""
        return cls([piece], piece.first_ns, piece.last_ns)

    def add(self, piece: Piece) -> None:
        """Take in a piece that is on the same clock."""
        self.pieces.append(piece)
        self.first_ns, self.last_ns = min(self.first_ns, piece.first_ns), max(self.last_ns, piece.last_ns)


@dataclass(eq=False)
class BagRecording:
    """One unbroken recording. Its times are log times, with those before a step of the clock moved by that step.

    Attributes:
        has_copies: Some of its messages are in more than one file.
        damaged: The name of a file, the times between which it can't be read, and why. Reading may find more.
    """

    stretches: list[ClockStretch]
    has_copies: bool = False
    damaged: set[tuple[str, int, int, str]] = field(default_factory=set)

    @property
    def start_ns(self) -> int:
        """The time of its first message."""
        return self.stretches[0].first_ns + self.stretches[0].shift_ns

    @property
    def end_ns(self) -> int:
        """The time of its last message."""
        return self.stretches[-1].last_ns

    @property
    def is_simulated(self) -> bool:
        """Whether its log times are a simulator's."""
        return self.end_ns < FIRST_WALL_NS

    @property
    def origin_ns(self) -> int:
        """The zero of a bundle's window clock. A simulator's clock is kept as it is."""
        return 0 if self.is_simulated else self.start_ns

    def log_ns(self, time_ns: int) -> int:
        """What the log's clock showed at a time."""
        begun = [each for each in self.stretches if each.first_ns + each.shift_ns <= time_ns] or self.stretches[:1]
        return time_ns - begun[-1].shift_ns

    def batches(
        self, topics: Collection[BagTopic], after_ns: int = -MAX_LOG_NS, until_ns: int = MAX_LOG_NS
    ) -> Iterator[list[BagMessage]]:
        """The messages of some topics in (after_ns, until_ns], in order of time, some at a time."""
        spans = self._spans(topics, after_ns, until_ns)
        waiting: list[BagMessage] = []
        seen: dict[object, Counter[BagMessage]] = {}
        for place, (_, shift_ns, span) in enumerate(spans):
            messages = self._read(span, topics, shift_ns)
            waiting += _not_yet_seen(messages, seen, span.file) if self.has_copies else messages
            waiting.sort(key=_time)
            next_ns = spans[place + 1][0] if place + 1 < len(spans) else until_ns + 1
            ready = bisect_left(waiting, next_ns, key=_time)
            if batch := waiting[bisect_right(waiting, after_ns, key=_time) : ready]:
                yield batch
            del waiting[:ready]
            for file, counts in seen.items():
                seen[file] = Counter({message: n for message, n in counts.items() if message[0] >= next_ns})

    def latest(self, topic: BagTopic, until_ns: int, count: int) -> list[BagMessage]:
        """The last few messages of a topic up to a time, however old."""
        found: list[BagMessage] = []
        for first_ns, _, _ in reversed(self._spans([topic], -MAX_LOG_NS, until_ns)):
            found[:0] = [message for batch in self.batches([topic], first_ns - 1, until_ns) for message in batch]
            until_ns = first_ns - 1
            if len(found) >= count:
                break
        return found[-count:]

    def _spans(self, topics: Collection[BagTopic], after_ns: int, until_ns: int) -> list[tuple[int, int, Span]]:
        found = (
            (span.first_ns + stretch.shift_ns, stretch.shift_ns, span)
            for stretch in self.stretches
            for piece in stretch.pieces
            for span in piece.spans
            if span.last_ns + stretch.shift_ns > after_ns and span.first_ns + stretch.shift_ns <= until_ns
        )
        return sorted((each for each in found if any(t in topics for t in each[2].topics.values())), key=_time)

    def _read(self, span: Span, topics: Collection[BagTopic], shift_ns: int) -> list[BagMessage]:
        try:
            return span.read(topics, shift_ns)
        except DamagedBlockError as error:
            self.damaged.add((span.file.name, span.first_ns + shift_ns, span.last_ns + shift_ns, str(error)))
            return []


def assemble(pieces: list[Piece], listed: Collection[str]) -> list[BagRecording]:
    """The recordings that some pieces make. `listed` names the files that metadata.yaml says belong together."""
    recordings: list[BagRecording] = []
    previous: tuple[Piece, BagRecording, ClockStretch] | None = None
    for piece in pieces:
        home = _home(piece, recordings)
        if not home and previous and _goes_on(previous[0], piece, listed):
            home = previous[1:]
        if home:
            home[1].add(piece)
        elif previous and previous[0].file is piece.file and _is_step(previous[0], piece):
            home = previous[1], ClockStretch.of(piece)
            home[0].stretches.append(home[1])
        else:
            stretch = ClockStretch.of(piece)
            recordings.append(BagRecording([stretch]))
            home = recordings[-1], stretch
        previous = piece, *home
    for recording in recordings:
        for earlier, later in zip(recording.stretches[-2::-1], recording.stretches[:0:-1], strict=True):
            earlier.shift_ns = later.first_ns + later.shift_ns - STEP_NS - earlier.last_ns
        recording.damaged = {
            (piece.file.name, first_ns + stretch.shift_ns, last_ns + stretch.shift_ns, "its records are broken")
            for stretch in recording.stretches
            for piece in stretch.pieces
            for first_ns, last_ns in piece.damaged
        }
    return recordings


def _home(piece: Piece, recordings: list[BagRecording]) -> tuple[BagRecording, ClockStretch] | None:
    """Where a piece belongs by its times: with a copy of it, or else with other files that it adds to."""
    near = [
        (recording, stretch)
        for recording in recordings
        for stretch in recording.stretches
        if piece.first_ns - MIN_SILENCE_NS <= stretch.last_ns and stretch.first_ns <= piece.last_ns + MIN_SILENCE_NS
        if all(other.file is not piece.file for other in stretch.pieces)
    ]
    for recording, stretch in near:
        if any(_is_copy(piece, other) for other in stretch.pieces if not _is_next_file(other, piece)):
            recording.has_copies = True
            return recording, stretch
    return next((each for each in reversed(near) if not any(_clash(piece, other) for other in each[1].pieces)), None)


def _overlap(piece: Piece, other: Piece) -> tuple[BagTopic, int, int]:
    """The busiest topic that both have, and from when to when they do. With none, the end is before the start."""
    if not (shared := [topic for topic in piece.extents if topic in other.extents]):
        return piece.busiest, 0, -1
    topic = max(shared, key=lambda topic: piece.extents[topic].messages)
    own, its = piece.extents[topic], other.extents[topic]
    return topic, max(own.first_ns, its.first_ns), min(own.last_ns, its.last_ns)


def _is_copy(piece: Piece, other: Piece) -> bool:
    """Two runs of a simulator have the same times and may begin and end alike, so many places are compared."""
    topic, first_ns, last_ns = _overlap(piece, other)
    spans = [span for span in piece.spans if span.first_ns <= last_ns and first_ns <= span.last_ns]
    alike = False
    for span in spans[:: -(len(spans) // COMPARED_SPANS + 1)] if first_ns <= last_ns else ():
        own, its = (each.messages(topic, span.first_ns, span.last_ns) for each in (piece, other))
        if not set(map(_time, own - its)).isdisjoint(map(_time, its - own)):
            return False
        alike = alike or not own.isdisjoint(its)
    return alike


def _clash(piece: Piece, other: Piece) -> bool:
    """Whether both tell of the same time. At a split, a few messages may have overtaken each other."""
    topic, first_ns, last_ns = _overlap(piece, other)
    return topic in (piece.busiest, other.busiest) and last_ns - first_ns > MIN_SILENCE_NS // 10


def _is_next_file(before: Piece, piece: Piece) -> bool:
    """Whether a split recording goes on here. On simulated time, both files may hold equal messages of one moment."""
    name, number = split_place(before.file.name)
    return split_place(piece.file.name) == (name, number + 1) and piece.first_ns >= before.last_ns


def _goes_on(before: Piece, piece: Piece, listed: Collection[str]) -> bool:
    """Whether a piece begins the next file of a split recording. rosbag2 splits at the message after a silence."""
    silence_ns = piece.first_ns - before.last_ns
    limit_ns = DAY_NS if before.file.name in listed and piece.file.name in listed else MAX_SPLIT_SILENCE_NS
    return _is_next_file(before, piece) and before.file.closed and silence_ns <= limit_ns


def _is_step(before: Piece, piece: Piece) -> bool:
    """Whether the world went on while the clock jumped. A simulator's clock goes back only when it starts over."""
    return piece.first_ns >= FIRST_WALL_NS or piece.first_ns > before.last_ns


def _not_yet_seen(
    messages: list[BagMessage], seen: dict[object, Counter[BagMessage]], file: object
) -> list[BagMessage]:
    """Those that no other file gave. One file may well hold the same message twice at one time."""
    own = seen.setdefault(file, Counter())
    others, found = [counts for counts in seen.values() if counts and counts is not own], []
    for message in messages:
        own[message] += 1
        if all(own[message] > counts[message] for counts in others):
            found.append(message)
    return found
