"""An incident's own copy of its records, from the request until the commit."""

from __future__ import annotations

import math
import mmap
import shutil
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from g1_flight_recorder.capture.records import Scan, scan
from g1_flight_recorder.capture.ring import Moment, Ring
from g1_flight_recorder.capture.state import Drops, Incident
from g1_flight_recorder.profile import Channel
from g1_flight_recorder.profile.base import to_ns
from g1_flight_recorder.signals.packed import BLOCK_BYTES
from g1_state_tools.files import atomic_file

INCIDENT_FILE = "incident.json"
# Room that is set aside for the description, so that an incident can be closed in a file system that has filled up.
RESERVE_FILE = "reserve"
RESERVE_BYTES = 512 << 10


def records_path(directory: Path, number: int) -> Path:
    """The records of the profile's n-th recorded channel."""
    return directory / f"{number}.records"


def read_records(incident: Incident, directories: Sequence[Path], number: int) -> Scan:
    """That channel's records from every copy of a spool, with any that were salvaged from a ring.

    The durable copy is nearly always the start of the first. Then the payloads stay in the first, which is mapped.
    """
    parts: list[mmap.mmap] = []
    for path in (path for directory in directories for path in directory.glob(f"{number}.*")):
        with path.open("rb") as file:
            if path.stat().st_size and not (parts and _is_start_of(parts[0], file)):
                parts.append(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
    return scan(incident.run.salt, parts[0] if len(parts) == 1 else b"".join(parts))


def _is_start_of(whole: mmap.mmap, file: BinaryIO) -> bool:
    blocks = iter(lambda: file.read(BLOCK_BYTES), b"")
    return all(block == whole[file.tell() - len(block) : file.tell()] for block in blocks)


def read_incident(directories: Sequence[Path]) -> Incident | None:
    """The description in the first copy of a spool that has a whole one."""
    for directory in directories:
        with suppress(OSError, ValueError):
            return Incident.model_validate_json((directory / INCIDENT_FILE).read_bytes())
    return None


def remove_spool(directory: Path) -> None:
    """Delete one copy, the description first, so that half a spool is never taken for an incident."""
    with suppress(OSError):
        (directory / INCIDENT_FILE).unlink()
    shutil.rmtree(directory, ignore_errors=True)


def save_incident(incident: Incident, directory: Path, *, durable: bool = False) -> None:
    """Replace the description in a spool."""
    directory.mkdir(parents=True, exist_ok=True)
    try:
        with atomic_file(directory / INCIDENT_FILE, overwrite=True, durable=durable) as path:
            path.write_text(incident.model_dump_json(), encoding="utf-8")
    except OSError:
        if not (directory / RESERVE_FILE).exists():
            raise
        (directory / RESERVE_FILE).unlink()
        save_incident(incident, directory, durable=durable)


class Spool:
    """Collects an open incident: a copy of the rings, then every new record, up to a bound for each channel."""

    def __init__(self, incident: Incident, parent: Path) -> None:
        self.incident = incident
        self.directory = parent / incident.incident_id
        self.reached_end_ns: int | None = None
        self.copied = False
        self._channels = incident.run.profile.recorded
        self._room_bytes = [self._post_bound_bytes(channel) for channel in self._channels]
        self._stopped: dict[int, str] = {}

    def _post_bound_bytes(self, channel: Channel) -> int:
        """As many bytes a second as the channel's ring is sized for, over the longest post-window."""
        profile = self.incident.run.profile
        longest_ns = max(to_ns(profile.max_incident_s), profile.post_ns(channel))
        return channel.max_bytes * max(math.ceil(longest_ns / profile.hold_ns(channel)), 1)

    @property
    def out_of_space(self) -> bool:
        """Whether records were dropped because the file system is full."""
        return "no_space" in self._stopped.values()

    def save(self) -> None:
        """Write the description. From then on a crash can't lose the incident, since the rings hold the rest."""
        save_incident(self.incident, self.directory)

    def note_missing(self, rings: Sequence[Ring]) -> None:
        """Record what the rings have already lost of the window."""
        incident = self.incident
        for channel, ring in zip(self._channels, rings, strict=True):
            start, end = self._bounds(channel)
            if pushed_out := sum(start < moment <= end for moment in ring.pushed_out):
                incident.drops[channel.topic] = Drops(byte_bound=pushed_out)
            facts = incident.run.channels[channel.topic]
            if facts.latched and facts.publishers_seen > 1 and ring.pushed_out_total:
                incident.remarks.append(
                    f"max_bytes may have pushed a quiet publisher's message out of {channel.topic}."
                )
            if ring.expired > start:
                incident.expired_ns[channel.topic] = ring.expired[1]

    def copy(self, rings: Sequence[Ring]) -> None:
        """Copy the rings, which stay as they are."""
        with suppress(OSError):
            (self.directory / RESERVE_FILE).write_bytes(bytes(RESERVE_BYTES))
        for number, ring in enumerate(rings):
            if ring.used_bytes and not self._write(number, ring.views()):
                self._drop(number, ring.moments())
        self.copied = True

    def append(self, number: int, moments: Sequence[Moment], data: bytes) -> None:
        """Add a channel's new records. Once some don't fit, the rest are only counted."""
        self._room_bytes[number] -= len(data)
        if self._room_bytes[number] < 0:
            self._stopped.setdefault(number, "byte_bound")
        if number in self._stopped or not self._write(number, [data]):
            self._drop(number, moments)

    def discard(self) -> None:
        """Forget the incident."""
        remove_spool(self.directory)

    def _write(self, number: int, parts: Iterable[bytes | memoryview]) -> bool:
        try:
            with records_path(self.directory, number).open("ab", buffering=0) as file:
                size = file.tell()
                if all(file.write(part) == len(part) for part in parts):
                    return True
                file.truncate(size)
        except OSError:
            pass
        # Every channel stops, or another would take the room that the description needs.
        self._stopped = dict.fromkeys(range(len(self._channels)), "no_space") | self._stopped
        return False

    def _drop(self, number: int, moments: Iterable[Moment]) -> None:
        channel, cause = self._channels[number], self._stopped[number]
        start, end = self._bounds(channel)
        drops = self.incident.drops.setdefault(channel.topic, Drops())
        setattr(drops, cause, getattr(drops, cause) + sum(start < moment <= end for moment in moments))

    def _bounds(self, channel: Channel) -> tuple[Moment, Moment]:
        start_ns, end_ns = self.incident.window_ns(channel)
        return (self.incident.epoch, start_ns), (self.incident.epoch, end_ns)
