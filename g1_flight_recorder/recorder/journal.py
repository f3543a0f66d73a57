"""The journal: a thinned copy of the last window on the output disk, which outlasts a power cut.

It is the newest two files in `<output directory>/.journal/`. A file is a series of blocks, each its size and then one
zstd frame with a checksum. A block is a line of JSON and then records. The first of a file has the run's description.
"""

from __future__ import annotations

import math
import os
import shutil
import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import zstandard
from numpy.typing import NDArray

from g1_common.files import sync
from g1_flight_recorder.bundle.files import DIRECTORY_MODE
from g1_flight_recorder.bundle.incident import Run, Stored
from g1_flight_recorder.bundle.records import Scan, frame_all, scan
from g1_flight_recorder.profile import Channel
from g1_flight_recorder.profile.channel import ALWAYS_RECORDED
from g1_flight_recorder.recorder.ring_tail import RingTail
from g1_flight_recorder.recorder.workspace import RUN_DIR, RUN_FILE, ring_path
from g1_flight_recorder.signals.channel_roles import role_of

JOURNAL_DIR = ".journal"
PERIOD_S = 0.4
RATE_HZ = 50.0
# With the descriptions, and with each sync rounded up to a page, this stays under 100 kB/s.
BYTES_PER_S = 75_000
MIN_FILE_NS = 10 * 10**9
COMMAND_ROLES = ("command", "low_command", "arm_command")
_EVENT_TOPICS = {channel.topic for channel in ALWAYS_RECORDED}
_SIZE = struct.Struct("<I")


class _Header(Stored):
    """By channel number, `sizes` has the bytes of records that follow, and `rates_hz` what they were thinned to."""

    run: Run | None = None
    restart: bool = False
    """A new writer began here, with the whole window again."""
    sizes: dict[int, int] = {}
    rates_hz: dict[int, float] = {}


class JournalContents(NamedTuple):
    """The run, whose profile says how each channel was thinned, and the records of each channel."""

    run: Run
    scans: list[Scan]


def _is_journalled(run: Run, channel: Channel) -> bool:
    """The journal has the required channels and the commands."""
    return not channel.optional or role_of(channel, run.channels[channel.topic].type).name in COMMAND_ROLES


class _Thinner:
    """One channel's new records, and those of them that go to the disk."""

    def __init__(self, tail: RingTail, salt: int) -> None:
        self.tail, self._salt = tail, salt
        self.new = scan(salt, b"")
        self.latest: list[bytes] = []
        self.rate_hz = RATE_HZ
        self._order = self._skipped = 0
        self._slot = -1
        self._tried: tuple[Scan, float, list[bytes], NDArray[np.intp], int] | None = None

    def frames(self, rate_hz: float, *, advance: bool = False) -> list[bytes]:
        """The first record in each period of `rate_hz`, numbered afresh, so that thinning isn't taken for damage."""
        rows = self.new.rows
        messages = self._skipped + np.cumsum(rows["skipped"].astype(np.int64) + 1)  # How many there were up to each.
        if not self._tried or self._tried[0] is not self.new or self._tried[1] != rate_hz:
            slots = np.array([self._slot])
            kept: NDArray[np.intp] = np.arange(len(rows) if rate_hz else 0)
            if 0 < rate_hz < math.inf:
                slots = np.append(slots, rows["window_ns"] // round(1e9 / rate_hz))
                kept = np.flatnonzero(slots[1:] != slots[:-1])
            chosen = rows[kept]
            chosen["order"] = self._order + np.arange(len(kept))
            chosen["skipped"] = np.diff(messages[kept], prepend=0) - 1
            payloads = [self.new.payloads[row] for row in kept.tolist()]
            framed = frame_all(self._salt, payloads, *zip(*chosen.tolist(), strict=True))
            self._tried = self.new, rate_hz, framed, kept, int(slots[-1])
        _, _, framed, kept, slot = self._tried
        if advance:
            self._order, self._slot, self._tried = self._order + len(kept), slot, None
            self._skipped = int(messages[-1] - (messages[kept[-1]] if len(kept) else 0))
        return framed


class Journal:
    """Call `update` every PERIOD_S, in the writer process. It reads the rings, so the recorder never waits for it.

    Args:
        show: Is shown the run, a channel's number and its new records, before they are thinned.
    """

    def __init__(self, root: Path, output_dir: Path, show: Callable[[Run, int, Scan], None] = lambda *_: None) -> None:
        self._show = show
        self._root, self._directory = root, output_dir / JOURNAL_DIR
        self._compressor = zstandard.ZstdCompressor(level=1, write_checksum=True)
        self._thinners: dict[int, _Thinner] = {}
        self._file: Path | None = None
        self._file_began_ns = 0
        self._described = b""
        self._latest_run: Run
        self._written_run: Run | None = None

    def update(self) -> None:
        """Write and sync what the rings have gained. After an OSError, the next call writes the whole window again."""
        try:
            if (described := (self._root / RUN_DIR / RUN_FILE).read_bytes()) != self._described:
                self._described, self._latest_run = described, Run.model_validate_json(described)
            self._update(self._latest_run)
        except OSError:
            self._thinners, self._file = {}, None
            raise

    def _update(self, run: Run) -> None:
        news = self._read_rings(run)
        if not news:
            return
        for number, thinner in news.items():
            self._show(run, number, thinner.new)
        times_ns = [int(thinner.new.rows["receive_ns"][end]) for thinner in news.values() for end in (0, -1)]
        keep_ns = max(MIN_FILE_NS, *(run.profile.hold_ns(run.profile.recorded[n]) for n in self._thinners))
        span_s = min(max((max(times_ns) - min(times_ns)) / 1e9, PERIOD_S), keep_ns / 1e9)
        rates_hz = self._choose_rates(run, news, span_s)
        frames = {number: thinner.frames(rates_hz[number], advance=True) for number, thinner in news.items()}
        header = _Header(restart=not self._file, rates_hz={n: r for n, r in rates_hz.items() if math.isfinite(r)})
        begins = not self._file or max(times_ns) - self._file_began_ns > keep_ns
        for number, thinner in self._thinners.items():
            facts = run.channels[run.profile.recorded[number].topic]
            carried, fresh = thinner.latest if begins else [], frames.get(number, [])
            if facts.latched:
                thinner.latest = [*thinner.latest, *fresh][-max(facts.publishers_seen, 1) :]
            frames[number] = [*carried, *fresh]
        header.run = run if begins or run is not self._written_run else None
        data = {number: b"".join(each) for number, each in frames.items()}
        header.sizes = {number: len(each) for number, each in data.items()}
        self._write(header, b"".join(data.values()), begins=begins)
        self._written_run, self._file_began_ns = run, max(times_ns) if begins else self._file_began_ns

    def _read_rings(self, run: Run) -> dict[int, _Thinner]:
        for number, channel in enumerate(run.profile.recorded):
            if number not in self._thinners and _is_journalled(run, channel):
                tail = RingTail(ring_path(self._root / RUN_DIR, number), run.salt)
                self._thinners[number] = _Thinner(tail, run.salt)
        for thinner in self._thinners.values():
            thinner.new = thinner.tail.read()
        return {number: thinner for number, thinner in self._thinners.items() if len(thinner.new.rows)}

    def _choose_rates(self, run: Run, news: dict[int, _Thinner], span_s: float) -> dict[int, float]:
        """RATE_HZ where a channel is faster, and less for the largest until all fit. Infinity keeps every record."""
        flowing = [number for number in news if run.profile.recorded[number].topic not in _EVENT_TOPICS]
        rates_hz = dict.fromkeys(news, math.inf)
        for number in flowing:
            # A rate that was lowered gets the chance to double again.
            rate_hz = min(RATE_HZ, 2 * max(news[number].rate_hz, 1 / span_s))
            if len(news[number].new.rows) > 1.25 * rate_hz * span_s + 1:
                rates_hz[number] = rate_hz

        def size_bytes(number: int) -> int:
            return len(self._compressor.compress(b"".join(news[number].frames(rates_hz[number]))))

        sizes = {number: size_bytes(number) for number in news}
        while sum(sizes.values()) > BYTES_PER_S * span_s and (left := [n for n in flowing if rates_hz[n]]):
            largest = max(left, key=sizes.__getitem__)
            halved_hz = min(rates_hz[largest], len(news[largest].new.rows) / span_s) / 2
            rates_hz[largest] = halved_hz if halved_hz * span_s >= 1 else 0
            sizes[largest] = size_bytes(largest)
        for number in flowing:
            news[number].rate_hz = min(rates_hz[number], RATE_HZ)
        return rates_hz

    def _write(self, header: _Header, records: bytes, *, begins: bool) -> None:
        block = self._compressor.compress(header.model_dump_json().encode() + b"\n" + records)
        older = _files(self._directory) if begins else []
        if begins or not self._file:
            self._directory.mkdir(DIRECTORY_MODE, exist_ok=True)
            self._file = self._directory / str(int(older[-1].name) + 1 if older else 0)
        try:
            with self._file.open("ab") as file:
                file.write(_SIZE.pack(len(block)) + block)
                file.flush()
                os.fsync(file.fileno())
        except OSError:
            if begins:
                self._file.unlink(missing_ok=True)
            raise
        if begins:
            sync(self._directory)
            sync(self._directory.parent)
            for path in older if header.restart else older[:-1]:
                path.unlink()


def read_journal(output_dir: Path) -> JournalContents | None:
    """What a recorder's journal holds, up to the first block of each file that is not whole."""
    run: Run | None = None
    blocks: list[tuple[_Header, bytes]] = []
    for header, records in (block for path in _files(output_dir / JOURNAL_DIR) for block in _blocks(path)):
        run, blocks = header.run or run, [] if header.restart else blocks
        blocks.append((header, records))
    if not run:
        return None
    parts: list[list[bytes]] = [[] for _ in run.profile.recorded]
    for header, records in blocks:
        position = 0
        for number, size in header.sizes.items():
            parts[number].append(records[position : (position := position + size)])
    channels = [
        _as_thinned(channel, n, [header for header, _ in blocks]) for n, channel in enumerate(run.profile.channels)
    ]
    run.profile = run.profile.model_copy(update={"channels": tuple(channels)})
    return JournalContents(run, [scan(run.salt, b"".join(each)) for each in parts])


def remove_journal(output_dir: Path) -> None:
    """Delete it for good: one that came back after a power cut would be taken for a crash."""
    if (directory := output_dir / JOURNAL_DIR).exists():
        shutil.rmtree(directory, ignore_errors=True)
        with suppress(OSError):
            sync(output_dir)


def _as_thinned(channel: Channel, number: int, headers: Sequence[_Header]) -> Channel:
    rates_hz = [rate_hz for header in headers if (rate_hz := header.rates_hz.get(number))]
    return (
        channel.model_copy(update={"max_rate_hz": min(*rates_hz, channel.max_rate_hz or math.inf)})
        if rates_hz
        else channel
    )


def _files(directory: Path) -> list[Path]:
    return sorted((path for path in directory.glob("*") if path.name.isdecimal()), key=lambda path: int(path.name))


def _blocks(path: Path) -> Iterator[tuple[_Header, bytes]]:
    with suppress(OSError, ValueError, struct.error, zstandard.ZstdError), path.open("rb") as file:
        while size := _SIZE.unpack(file.read(_SIZE.size))[0]:
            line, _, records = zstandard.ZstdDecompressor().decompressobj().decompress(file.read(size)).partition(b"\n")
            header = _Header.model_validate_json(line)
            if len(records) != sum(header.sizes.values()):
                return
            yield header, records
