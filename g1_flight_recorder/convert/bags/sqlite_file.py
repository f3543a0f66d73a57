"""Reads rosbag2's SQLite files, of every version, and what is whole in a damaged one."""

from __future__ import annotations

import shutil
import sqlite3
from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from tempfile import mkdtemp

from g1_flight_recorder.convert.bags.storage import (
    BLOCK_BYTES,
    BagError,
    BagFile,
    DamagedBlockError,
    StoredChannel,
    StoredMessage,
)

MAGIC = b"SQLite format 3\0"
# What a writer that was killed leaves beside the database: its newest rows, or how to undo its last change.
SIDE_FILES = ("-wal", "-journal")
# Stands for a topic number that no topic can have.
NO_CHANNEL = 0xFFFF
# The search for a row that can be read after a damaged page goes this far.
MAX_SKIPPED_ROWS = 1 << 24

_NUMBER = f"CASE WHEN topic_id BETWEEN 0 AND {NO_CHANNEL} THEN CAST(topic_id AS INTEGER) ELSE {NO_CHANNEL} END"
_TIME = "coalesce(CAST(timestamp AS INTEGER), -1)"


class SqliteFile(BagFile):
    """A .db3 file. Each block is about a megabyte of rows.

    Args:
        scratch: SQLite writes in order to recover a database, so one that needs that is copied to here.
    """

    def __init__(self, path: Path, name: str, scratch: Path) -> None:
        super().__init__(path, name)
        sides = [side for end in SIDE_FILES if (side := Path(f"{path}{end}")).is_file() and side.stat().st_size]
        self.closed = not sides
        self._rows: list[tuple[int, int]] = []
        try:
            if sides:
                self.path = _recovered(path, sides, Path(mkdtemp(dir=scratch)))
            with self._connect() as database:
                self._read_topics(database)
                self._index(database)
        except (sqlite3.DatabaseError, UnicodeError) as error:
            raise BagError(f"SQLite finds no bag in it: {error}") from None

    def read(self, block: int, wanted: Collection[int]) -> list[StoredMessage]:
        data = (
            f"CASE WHEN topic_id IN ({','.join(map(str, wanted))}) THEN coalesce(CAST(data AS BLOB), x'') ELSE x'' END"
        )
        query, (first, last) = f"SELECT {_NUMBER}, {_TIME}, {data} FROM messages WHERE rowid", self._rows[block]
        with self._connect() as database:
            with suppress(sqlite3.DatabaseError):
                return database.execute(f"{query} BETWEEN ? AND ?", (first, last)).fetchall()
            # A query fails as a whole if it so much as looks at a damaged page.
            found = []
            for row in range(first, last + 1):
                try:
                    found += database.execute(f"{query} = ?", (row,)).fetchall()
                except sqlite3.DatabaseError as error:
                    if row < last or block < len(self._rows) - 1:
                        raise DamagedBlockError(f"SQLite says: {error}") from None
                    self.closed = False
            return found

    @contextmanager
    def _connect(self) -> Iterator[sqlite3.Connection]:
        # `immutable` makes no lock and no side file. `writable_schema` lets a file that was cut off be opened.
        with closing(sqlite3.connect(f"{self.path.resolve().as_uri()}?mode=ro&immutable=1", uri=True)) as database:
            database.text_factory = lambda raw: raw.decode(errors="replace")
            database.execute("PRAGMA writable_schema = ON")
            yield database

    def _read_topics(self, database: sqlite3.Connection) -> None:
        definitions = {}
        with suppress(sqlite3.DatabaseError):  # There is no such table before Iron.
            query = "SELECT topic_type, encoding, CAST(encoded_message_definition AS TEXT) FROM message_definitions"
            definitions = {kind: (str(encoding), text) for kind, encoding, text in database.execute(query) if text}
        cursor = database.execute("SELECT * FROM topics")
        for values in cursor:
            row = {key[0]: str(value or "") for key, value in zip(cursor.description, values, strict=True)}
            topic, kind, wire = (row.get(key, "") for key in ("name", "type", "serialization_format"))
            described = definitions.get(kind, ("", ""))
            if isinstance(number := values[0], int) and 0 <= number < NO_CHANNEL:
                self.channels[number] = StoredChannel(
                    topic, kind, wire, *described, row.get("offered_qos_profiles", "")
                )

    def _index(self, database: sqlite3.Connection) -> None:
        query = f"SELECT rowid, {_NUMBER}, {_TIME}, coalesce(length(data), 0) FROM messages WHERE rowid"
        following = skipped = 0
        while skipped <= MAX_SKIPPED_ROWS:
            try:
                self._add(database.execute(f"{query} >= ? ORDER BY rowid", (following,)))
            except sqlite3.OperationalError:
                raise
            except sqlite3.DatabaseError:
                following = max(following, self._rows[-1][1] + 1 if self._rows else 0)
                with suppress(sqlite3.DatabaseError):  # Python reads one row ahead, and drops it with the error.
                    self._add(database.execute(f"{query} = ?", (following,)))
                if len(self.numbers) not in self.damaged_rows[-1:]:
                    self.damaged_rows.append(len(self.numbers))
                    skipped = 0
                step = 1 + skipped // 256
                following, skipped = following + step, skipped + step
            else:
                break
        if self.damaged_rows[-1:] == [len(self.numbers)]:
            self.damaged_rows.pop()
            self.closed = False

    def _add(self, rows: sqlite3.Cursor) -> None:
        """Index rows until they end or fail."""
        first, last, size = None, None, 0
        add_number, add_time = self.numbers.append, self.times_ns.append
        try:
            for last, number, log_ns, length in rows:
                first = last if first is None else first
                add_number(number)
                add_time(log_ns)
                if (size := size + length + 100) > BLOCK_BYTES:
                    self._end_block(first, last)
                    first, size = None, 0
        finally:
            if first is not None and last is not None:
                self._end_block(first, last)

    def _end_block(self, first: int, last: int) -> None:
        self._rows.append((first, last))
        self.block_ends.append(len(self.numbers))


def _recovered(path: Path, sides: list[Path], folder: Path) -> Path:
    for file in (path, *sides):
        shutil.copyfile(file, folder / file.name)
    with closing(sqlite3.connect(folder / path.name)) as database:
        database.execute("PRAGMA writable_schema = ON")
        database.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    return folder / path.name
