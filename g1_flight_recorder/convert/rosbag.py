"""Reads an ordinary rosbag2 recording, a message at a time."""

from __future__ import annotations

import heapq
import re
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal

import yaml
import zstandard
from rosbags.interfaces import Connection, ConnectionExtRosbag2, MessageDefinitionFormat, QosDurability, QosReliability
from rosbags.rosbag2 import Reader

from g1_common.errors import G1Error
from g1_flight_recorder.bundle.bag import PREFIX
from g1_flight_recorder.bundle.files import METADATA
from g1_flight_recorder.bundle.incident import ChannelFacts, Qos
from g1_flight_recorder.cdr.definitions import installed_definition, join_msg_texts
from g1_flight_recorder.cdr.encode import definition_text
from g1_flight_recorder.cdr.layout import DecodeError
from g1_flight_recorder.cdr.schema import full_name
from g1_flight_recorder.robots import wire

SUFFIXES = (".mcap", ".db3")
# Topic, log time in ns, CDR bytes.
BagMessage = tuple[str, int, bytes]


class BagError(G1Error):
    """A recording can't be read."""


class Bag:
    """An open recording. Topics under /recorded/, as in a bundle, go by their first names.

    Attributes:
        facts: By topic.
        start_ns: The log time of its first message.
        end_ns: That of its last.
    """

    def __init__(self, path: Path, readers: list[Reader], *, compressed_messages: bool) -> None:
        self.path, self._readers, self._compressed = path, readers, compressed_messages
        filled = [reader for reader in readers if reader.message_count]
        if not filled:
            raise BagError(f"{path} has no messages.")
        self.start_ns = min(reader.start_time for reader in filled)
        self.end_ns = max(reader.end_time for reader in filled) - 1
        self.facts: dict[str, ChannelFacts] = {}
        for connection in (each for reader in readers for each in reader.connections):
            if _topic(connection) not in self.facts and _is_cdr(connection):
                self.facts[_topic(connection)] = _facts(connection)

    def messages(self, topics: Collection[str], after_ns: int = -1, until_ns: int = 1 << 62) -> Iterator[BagMessage]:
        """The messages of some topics in (after_ns, until_ns], by log time."""
        streams = [
            self._of_file(reader, topics, max(after_ns + 1, 0), until_ns + 1)
            for reader in self._readers
            if reader.message_count and reader.end_time > after_ns and reader.start_time <= until_ns
        ]
        with _reading(self.path):
            yield from (message for message in heapq.merge(*streams, key=lambda message: message[1]) if message[0])

    def _of_file(self, reader: Reader, topics: Collection[str], start_ns: int, stop_ns: int) -> Iterator[BagMessage]:
        yield "", reader.start_time, b""  # So that a merge reads nothing of a file before its turn.
        wanted = [c for c in reader.connections if _topic(c) in topics and full_name(c.msgtype) == self._type(c)]
        names = {connection.id: _topic(connection) for connection in wanted}
        for connection, time_ns, data in reader.messages(wanted, start_ns, stop_ns) if wanted else ():
            yield names[connection.id], time_ns, zstandard.decompress(data) if self._compressed else bytes(data)

    def _type(self, connection: Connection) -> str | None:
        return self.facts[_topic(connection)].type if _is_cdr(connection) else None


@contextmanager
def open_bag(path: Path) -> Iterator[Bag]:
    """Open a bag's directory, one of its files, or a directory of such files that has lost its metadata.yaml."""
    path = path.expanduser()
    path = path.parent if path.name == METADATA else path
    if not path.exists():
        raise BagError(f"{path} doesn't exist. Give a bag's directory, an .mcap file or a .db3 file.")
    with ExitStack() as stack:
        with _reading(path):
            parts, mode = _parts(path)
            # Each file is opened by itself: rosbags' reader of directories gives no messages, and no error,
            # for a topic whose QoS in metadata.yaml is not that in the file.
            readers = [stack.enter_context(Reader(_uncompressed(part, stack))) for part in parts]
        yield Bag(path, readers, compressed_messages=mode == "message")


def _parts(path: Path) -> tuple[list[Path], str]:
    """A bag's files, and rosbag2's own compression mode."""
    listing = (path if path.is_dir() else path.parent) / METADATA
    information = yaml.safe_load(listing.read_bytes())["rosbag2_bagfile_information"] if listing.is_file() else {}
    listed = [listing.parent / Path(name).name for name in information.get("relative_file_paths", ())]
    parts = (listed or sorted(path.iterdir())) if path.is_dir() else [path]
    parts = [part for part in parts if part.name.removesuffix(".zstd").endswith(SUFFIXES)]
    if not parts:
        raise BagError(f"{path} is not a ROS 2 bag. Give a bag's directory, an .mcap file or a .db3 file.")
    if missing := [part.name for part in parts if not part.is_file()]:
        raise BagError(f"{listing} lists {', '.join(missing)}, which the directory lacks.")
    return parts, str(information.get("compression_mode", "")).lower() if parts[0] in listed else ""


def _uncompressed(part: Path, stack: ExitStack) -> Path:
    if part.suffix != ".zstd":
        return part
    plain = Path(stack.enter_context(TemporaryDirectory()), part.stem)
    with part.open("rb") as source, plain.open("wb") as target:
        zstandard.ZstdDecompressor().copy_stream(source, target)
    return plain


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, G1Error):
        raise
    except Exception as error:  # The readers let struct's, SQLite's and zstd's own errors through.
        raise BagError(
            f"{path} can't be read as a ROS 2 bag: {str(error).rstrip('.') or type(error).__name__}. "
            "If its recorder was killed, repair it with `mcap recover` or `ros2 bag reindex`."
        ) from None


def _topic(connection: Connection) -> str:
    return re.sub(f"^{PREFIX}/", "/", "/" + connection.topic.lstrip("/"))


def _is_cdr(connection: Connection) -> bool:
    return isinstance(connection.ext, ConnectionExtRosbag2) and connection.ext.serialization_format == "cdr"


def _facts(connection: Connection) -> ChannelFacts:
    profiles = connection.ext.offered_qos_profiles if isinstance(connection.ext, ConnectionExtRosbag2) else []
    offered = tuple(
        Qos(
            reliable=qos.reliability != QosReliability.BEST_EFFORT,
            latched=qos.durability == QosDurability.TRANSIENT_LOCAL,
        )
        for qos in profiles
    )
    name = full_name(connection.msgtype)
    encoding: Literal["ros2msg", "ros2idl"] = (
        "ros2idl" if connection.msgdef.format == MessageDefinitionFormat.IDL else "ros2msg"
    )
    text, problem = connection.msgdef.data, None
    if not text:
        encoding, text, problem = _definition_from_elsewhere(name)
    problems = (problem,) if problem else ()
    return ChannelFacts(
        type=name, encoding=encoding, definition=text, offered=offered, publishers_seen=len(offered), problems=problems
    )


def _definition_from_elsewhere(name: str) -> tuple[Literal["ros2msg", "ros2idl"], str, str]:
    """Before Iron, an SQLite bag holds no definitions."""
    lacks = f"The bag has no definition of {name}"
    if re.fullmatch(r"\w+/\w+/\w+", name):
        with suppress(DecodeError):
            return *installed_definition(name), f"{lacks}, so the installed one is assumed."
        with suppress(DecodeError, OSError):
            text = join_msg_texts(name, _unitree_text) if name in wire.FIELDS else definition_text(name)
            return "ros2msg", text, f"{lacks}, so the one that this program knows is assumed."
    return "ros2msg", "", f"{lacks}, so its messages can't be decoded. Source its workspace and cut again."


def _unitree_text(name: str) -> str:
    lines = (
        f"{kind.replace('/msg/', '/')}{f'[{length}]' if length else ''} {field}\n"
        for field, kind, length in wire.FIELDS[name]
    )
    return "".join(lines)
