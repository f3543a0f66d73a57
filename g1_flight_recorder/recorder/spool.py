"""An incident's own copy of its records, from the request until the commit."""

from __future__ import annotations

import math
import mmap
import shutil
import time
from collections import deque
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

import numpy as np

from g1_common.files import atomic_file
from g1_flight_recorder.bundle.incident import Drops, Incident
from g1_flight_recorder.bundle.records import HEADER_BYTES, Sample, Scan, scan
from g1_flight_recorder.cdr.packed import BLOCK_BYTES, Buffer
from g1_flight_recorder.profile import Channel, Profile
from g1_flight_recorder.profile.base import to_ns
from g1_flight_recorder.recorder.buffer import ChannelBuffer
from g1_flight_recorder.recorder.history import Batch
from g1_flight_recorder.recorder.ring import Block, Ring, RingTime

INCIDENT_FILE = "incident.json"
# Room that is set aside for the description, so that an incident can be closed in a file system that has filled up.
RESERVE_FILE = "reserve"
RESERVE_BYTES = 512 << 10
# Large rings are copied over several drains. All at once, that can take longer than the middleware's queues last.
COPY_STEP_BYTES = 16 << 20
# Linux lets a thread finish its time slice of a few milliseconds before one that wakes on its core, such as a control
# loop. So the copy rests after each block, unless the step has already taken long because the computer is busy.
COPY_BLOCK_BYTES = 256 << 10
REST_S = 1e-5
RESTS_END_AFTER_S = 0.02


def records_path(directory: Path, number: int, *, resumed: bool = False) -> Path:
    """The records of the profile's n-th recorded channel. Those of a run that resumed the incident lie apart."""
    return directory / f"{number}{'-resumed' * resumed}.records"


def read_records(incident: Incident, directories: Sequence[Path], number: int) -> Scan:
    """That channel's records from every copy of a spool, with any that were salvaged or recorded after a restart."""
    first = scan(incident.run.salt, _joined(directories, f"{number}.*"))
    if incident.resumed_salt is None:
        return first
    later = scan(incident.resumed_salt, _joined(directories, f"{number}-resumed.*"))
    if len(first.rows) and len(later.rows):
        later.rows["order"] += first.rows["order"][-1] + np.uint64(1) - later.rows["order"][0]
    return Scan(np.concatenate([first.rows, later.rows]), [*first.payloads, *later.payloads], later.torn_at_end)


def _joined(directories: Sequence[Path], pattern: str) -> Buffer:
    """The durable copy is nearly always the start of the first. Then the payloads stay in that, which is mapped."""
    parts: list[mmap.mmap] = []
    for path in (path for directory in directories for path in directory.glob(pattern)):
        with path.open("rb") as file:
            if path.stat().st_size and not (parts and _is_start_of(parts[0], file)):
                parts.append(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
    return parts[0] if len(parts) == 1 else b"".join(parts)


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
    """Collects an open incident: a copy of the rings, then every new record, up to a bound for each channel.

    Attributes:
        open_until_ns: It is not closed before this monotonic time, as more late requests may be on their way.
        out_of_space: Whether records were dropped because the file system is full.
    """

    def __init__(self, incident: Incident, parent: Path, began_ns: int) -> None:
        self.incident = incident
        self.began_ns = began_ns
        self.directory = parent / incident.incident_id
        self.reached_end_ns: int | None = None
        self.resumed_ns: int | None = None
        self.open_until_ns = 0
        self.out_of_space = False
        self._channels = incident.run.profile.recorded
        self._room_bytes = [self._post_bound_bytes(channel) for channel in self._channels]
        self._waiting: list[deque[Block]] = []
        self._first_orders: list[int] = []
        self._from_history: deque[tuple[int, Batch]] = deque()

    def _post_bound_bytes(self, channel: Channel) -> int:
        """As many bytes a second as the channel's ring is sized for, over the longest post-window."""
        profile = self.incident.run.profile
        longest_ns = max(to_ns(profile.max_incident_s), profile.post_ns(channel))
        return channel.max_bytes * max(math.ceil(longest_ns / profile.hold_ns(channel)), 1)

    @property
    def copied(self) -> bool:
        """Whether the files have caught up with the rings."""
        return bool(self._waiting) and not any(self._waiting) and not self._from_history

    def save(self) -> None:
        """Write the description. From then on a crash can't lose the incident, since the rings hold the rest."""
        save_incident(self.incident, self.directory)

    def begin(self, buffers: Sequence[ChannelBuffer]) -> None:
        """Note where the rings begin, and what they have lost of the window. Call it before the first `copy`."""
        incident = self.incident
        self._first_orders = [buffer.oldest_order for buffer in buffers]
        for channel, ring in zip(self._channels, (buffer.ring for buffer in buffers), strict=True):
            start, end = self._bounds(channel)
            if pushed_out := sum(start < moment <= end for moment in ring.pushed_out):
                incident.drops.setdefault(channel.topic, Drops()).byte_bound = pushed_out
            facts = incident.run.channels[channel.topic]
            if facts.latched and facts.publishers_seen > 1 and ring.pushed_out_total:
                incident.remarks.append(
                    f"The ring of {channel.topic} was full, so max_bytes may have pushed out a quiet publisher's "
                    "latched message."
                )
            if ring.expired > start:
                incident.expired_ns[channel.topic] = ring.expired[1]

    def reach_back(self, buffers: Sequence[ChannelBuffer]) -> None:
        """For a late request, add what the rings held at its time. So max_bytes bounds its pre-window as any other."""
        incident = self.incident
        for number, (channel, buffer) in enumerate(zip(self._channels, buffers, strict=True)):
            start, end = self._bounds(channel)
            if (oldest := buffer.ring.oldest) and oldest <= start:
                continue
            trigger = (incident.epoch, start[1] + incident.run.profile.pre_ns(channel))
            room_bytes, left_out = channel.max_bytes, 0
            for batch in buffer.history.between(start, self._first_orders[number]):
                if room_bytes > 0:
                    room_bytes -= batch.size_bytes if batch.last <= trigger else 0
                    self._from_history.append((number, batch))
                    self._first_orders[number] = batch.first_order
                else:
                    left_out += sum(start < moment <= end for moment in batch.moments)
            gone = buffer.history.expired
            if left_out or channel.topic in incident.drops:
                incident.drops.setdefault(channel.topic, Drops()).byte_bound = left_out
            if gone > start:
                incident.expired_ns[channel.topic] = min(gone[1], incident.expired_ns.get(channel.topic, gone[1]))
            else:
                incident.expired_ns.pop(channel.topic, None)

    def copy(self, rings: Sequence[Ring]) -> None:
        """Take a step in copying the rings, as they were at the first step. They stay as they are."""
        if not self._waiting:
            with suppress(OSError):
                (self.directory / RESERVE_FILE).write_bytes(bytes(RESERVE_BYTES))
            self._waiting = [deque(ring.blocks(COPY_BLOCK_BYTES)) for ring in rings]
        left_bytes, rests_end_s = COPY_STEP_BYTES, time.monotonic() + RESTS_END_AFTER_S
        for number, waiting in enumerate(self._waiting):
            while waiting and left_bytes > 0:
                left_bytes -= self._catch_up(number, 1)
                if time.monotonic() < rests_end_s:
                    time.sleep(REST_S)
        while self._from_history and left_bytes > 0:
            number, batch = self._from_history.popleft()
            self._keep(number, batch.block())
            left_bytes -= batch.size_bytes

    def follow(self, profile: Profile) -> None:
        """Take the run's profile, which has gained a channel or a larger ring."""
        bounds = list(map(self._post_bound_bytes, self._channels))
        self.incident.run.profile, self._channels = profile, profile.recorded
        for number, channel in enumerate(self._channels):
            if number >= len(bounds):
                self._room_bytes.append(self._post_bound_bytes(channel))
                self._first_orders.append(0)
                self._waiting += [deque()] * bool(self._waiting)
            elif self._room_bytes[number] >= 0:
                self._room_bytes[number] += self._post_bound_bytes(channel) - bounds[number]

    def start_over(self, buffers: Sequence[ChannelBuffer]) -> None:
        """The files were removed, so all is to be copied again, with what couldn't be written."""
        self._waiting, self.out_of_space = [], False
        self._first_orders = [buffer.oldest_order for buffer in buffers]
        self._room_bytes = [self._post_bound_bytes(channel) for channel in self._channels]
        self._from_history.clear()
        self.reach_back(buffers)
        for drops in self.incident.drops.values():
            drops.no_space = 0

    def make_way(self, number: int, samples: Sequence[Sample]) -> None:
        """Copy whatever these samples may overwrite in a channel's ring. Call it before they go there."""
        if self._waiting[number]:
            self._catch_up(number, sum(HEADER_BYTES + len(sample[0]) for sample in samples))

    def append(self, number: int, moments: Sequence[RingTime], data: bytes) -> None:
        """Add a channel's new records. Once some don't fit, the rest are only counted."""
        self._room_bytes[number] -= len(data)
        if self._room_bytes[number] < 0:
            self._drop(number, moments, "byte_bound")
        elif self._waiting[number]:
            self._waiting[number].append(Block(moments, [data]))
        else:
            self._keep(number, Block(moments, [data]))

    def discard(self) -> None:
        """Forget the incident."""
        remove_spool(self.directory)

    def _catch_up(self, number: int, wanted_bytes: int) -> int:
        waiting, done_bytes = self._waiting[number], 0
        while waiting and done_bytes < wanted_bytes:
            done_bytes += sum(map(len, waiting[0].parts))
            self._keep(number, waiting.popleft())
        return done_bytes

    def _keep(self, number: int, block: Block) -> None:
        # One failure stops every channel, or another would take the room that the description needs.
        if self.out_of_space or not self._write(number, block.parts):
            self.out_of_space = True
            self._drop(number, block.moments, "no_space")

    def _write(self, number: int, parts: Iterable[bytes | memoryview]) -> bool:
        path = records_path(self.directory, number, resumed=self.incident.resumed_salt is not None)
        with suppress(OSError), path.open("ab", buffering=0) as file:
            size = file.tell()
            if all(file.write(part) == len(part) for part in parts):
                return True
            file.truncate(size)
        return False

    def _drop(self, number: int, moments: Iterable[RingTime], cause: str) -> None:
        channel = self._channels[number]
        start, end = self._bounds(channel)
        drops = self.incident.drops.setdefault(channel.topic, Drops())
        setattr(drops, cause, getattr(drops, cause) + sum(start < moment <= end for moment in moments))

    def _bounds(self, channel: Channel) -> tuple[RingTime, RingTime]:
        start_ns, end_ns = self.incident.window_ns(channel)
        return (self.incident.epoch, start_ns), (self.incident.epoch, end_ns)
