"""An open bag: its topics, its recordings, and what is wrong with its files."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import groupby, pairwise
from pathlib import Path
from tempfile import TemporaryDirectory

from g1_flight_recorder.bundle.files import METADATA
from g1_flight_recorder.convert.bags.files import find_files, open_file, split_place
from g1_flight_recorder.convert.bags.jumps import DAY_NS
from g1_flight_recorder.convert.bags.pieces import Piece, pieces_of
from g1_flight_recorder.convert.bags.recordings import STEP_NS, BagRecording, assemble
from g1_flight_recorder.convert.bags.storage import BagError
from g1_flight_recorder.convert.bags.topics import BagTopic, TopicTable

MAX_NOTES_OF_A_KIND = 5


class Bag:
    """A bag, with its files indexed. "Seconds into the bag" run on through all its recordings.

    Attributes:
        recordings: Usually one. Another begins where a simulator started over, or a file doesn't go on from the last.
        table: Its topics.
    """

    def __init__(self, path: Path, scratch: Path) -> None:
        self.path = path
        self._notes: list[str] = []
        self.table = TopicTable(self._notes)
        files, listed = find_files(path, self._notes)
        groups = [
            [piece for file in group for piece in self._pieces(file, scratch)]
            for _, group in groupby(files, lambda file: split_place(file.name)[0])
        ]
        if not any(groups):
            raise BagError(" ".join([f"{path} has no messages that can be cut.", *self._notes]))
        # What metadata.yaml lists is the bag itself, so a stray file doesn't move its times.
        groups = sorted(filter(None, groups), key=lambda group: (group[0].file.name not in listed, group[0].first_ns))
        self.recordings = assemble([piece for group in groups for piece in group], listed)
        self._begins_ns = {self.recordings[0]: 0}
        for earlier, later in pairwise(self.recordings):
            between_ns = later.start_ns - earlier.end_ns
            between_ns = between_ns if 0 < between_ns < DAY_NS else STEP_NS
            self._begins_ns[later] = self.into_ns(earlier, earlier.end_ns) + between_ns

    @property
    def topics(self) -> list[BagTopic]:
        """Every topic, once for each definition that it has."""
        return self.table.topics

    @property
    def length_ns(self) -> int:
        """How far into the bag its last message is."""
        return self.into_ns(self.recordings[-1], self.recordings[-1].end_ns)

    def into_ns(self, recording: BagRecording, time_ns: int) -> int:
        """How far into the bag a time of one of its recordings is."""
        return self._begins_ns[recording] + time_ns - recording.start_ns

    def notes(self) -> list[str]:
        """What the user should know of the files, in sentences. Reading messages may add to it."""
        kinds = (self._breaks(), self._steps(), self._damage(), self._ends())
        copies = any(recording.has_copies for recording in self.recordings)
        once = ["Some messages are in more than one file. Each is counted once."] if copies else []
        return list(dict.fromkeys([*self._notes, *once, *(note for kind in kinds for note in _first_few(list(kind)))]))

    def _pieces(self, path: Path, scratch: Path) -> list[Piece]:
        try:
            file = open_file(path, scratch)
        except (BagError, PermissionError) as error:
            cause = "it may not be read" if isinstance(error, PermissionError) else error
            if path == self.path:
                raise BagError(f"{path} is not a ROS 2 bag that can be read: {cause}.") from None
            self._notes.append(f"{path.name} is left out: {cause}.")
            return []
        pieces = pieces_of(file, self.table, self._notes)
        if not pieces and (file.damaged_rows or not file.closed):
            self._notes.append(f"{path.name} is damaged or was never closed, and holds no whole message.")
        return pieces

    def _at(self, recording: BagRecording, time_ns: int) -> str:
        return f"{self.into_ns(recording, time_ns) / 1e9:.3f} s"

    def _breaks(self) -> Iterator[str]:
        for earlier, later in pairwise(self.recordings):
            before, file = earlier.stretches[-1].pieces[-1].file, later.stretches[0].pieces[0].file
            why = "the simulated clock jumps back" if file is before else f"{file.name} doesn't continue {before.name}"
            yield f"At {self._at(later, later.start_ns)} {why}, so what follows is cut as a recording of its own."

    def _steps(self) -> Iterator[str]:
        for recording in self.recordings:
            for earlier, later in pairwise(recording.stretches):
                at, step_s = (
                    self._at(recording, later.first_ns + later.shift_ns),
                    (later.first_ns - earlier.last_ns) / 1e9,
                )
                yield f"At {at} the recorder's clock jumps by {step_s:+.3f} s. The jump is taken out of all times."

    def _damage(self) -> Iterator[str]:
        for recording in self.recordings:
            for name, first_ns, last_ns, why in sorted(recording.damaged):
                first, last = self._at(recording, first_ns), self._at(recording, last_ns)
                yield f"{name} is damaged from {first} to {last}, and that part is left out: {why}."

    def _ends(self) -> Iterator[str]:
        ends = {
            piece.file.name: self._at(recording, piece.last_ns + stretch.shift_ns)
            for recording in self.recordings
            for stretch in recording.stretches
            for piece in stretch.pieces
            if not piece.file.closed
        }
        for name, at in ends.items():
            yield f"{name} was never closed. Its complete messages were read, and they end at {at}."


def _first_few(notes: list[str]) -> list[str]:
    if len(notes) <= MAX_NOTES_OF_A_KIND:
        return notes
    *first, last = notes[:MAX_NOTES_OF_A_KIND]
    return [*first, f"{last} The same holds at {len(notes) - MAX_NOTES_OF_A_KIND} later places."]


@contextmanager
def open_bag(path: str | Path) -> Iterator[Bag]:
    """Open a bag's directory or one of its files. Raises BagError if no message in it can be read."""
    path = Path(path).expanduser()
    with TemporaryDirectory() as scratch:
        yield Bag(path.parent if path.name == METADATA else path, Path(scratch))
