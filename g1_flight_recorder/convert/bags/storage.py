"""What the readers of MCAP and SQLite files have in common."""

from __future__ import annotations

from array import array
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from g1_common.errors import G1Error

BLOCK_BYTES = 1 << 20
# A log time from here on is no time. This is the year 2116.
MAX_LOG_NS = 1 << 62

# Channel number, log time in ns, payload. The payload of a channel that was not asked for is empty.
StoredMessage = tuple[int, int, bytes]


class BagError(G1Error):
    """A recording can't be read, or can't be cut as asked."""


class DamagedBlockError(BagError):
    """One part of a file can't be read. The rest still can."""


class StoredChannel(NamedTuple):
    """A channel as its file describes it. What the file doesn't say is empty."""

    topic: str
    type: str
    message_encoding: str
    definition_encoding: str
    definition: str
    qos: str


class BagFile:
    """One file of a recording, as blocks of messages in the order they were written. Making one indexes the file.

    Attributes:
        name: The file's name in the bag. `path` may be that of a temporary copy.
        channels: By the file's own numbers.
        numbers: The channel of each message. This and `times_ns` are emptied once the bag has been put in order.
        times_ns: The log time of each message.
        block_ends: For each block, how many messages it and those before it hold.
        damaged_rows: For each place where something can't be read, how many messages come before it.
        closed: Whether its writer finished it.
    """

    def __init__(self, path: Path, name: str) -> None:
        self.path, self.name = path, name
        self.channels: dict[int, StoredChannel] = {}
        self.numbers, self.times_ns = array("H"), array("q")
        self.block_ends: list[int] = []
        self.damaged_rows: list[int] = []
        self.closed = True

    def read(self, block: int, wanted: Collection[int]) -> list[StoredMessage]:
        """Every message of a block, with the payloads of some channels. Raises DamagedBlockError."""
        raise NotImplementedError
