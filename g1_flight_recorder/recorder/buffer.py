"""One channel's way in: thinning, the size limit, framing, and counts for the status."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import count, repeat
from typing import Any

from g1_flight_recorder.bundle.records import HEADER_BYTES, OVERSIZE, Sample, frame_all
from g1_flight_recorder.profile import Channel
from g1_flight_recorder.profile.base import to_ns
from g1_flight_recorder.recorder.history import History
from g1_flight_recorder.recorder.ring import Ring, RingTime

MAX_MESSAGE_BYTES = 256 << 20


class ChannelBuffer:
    """Turns a channel's samples into records in its ring and its history.

    Attributes:
        newest: Where the last message lay on the window clock.
        skipped_numbers: Jumps in the sequence numbers; they mean loss only while there is one publisher.
    """

    def __init__(self, channel: Channel, ring: Ring, history: History, salt: int) -> None:
        self.channel = channel
        self.ring = ring
        self.history = history
        self.newest: RingTime = (-1, 0)
        self.received = 0
        self.oversize = 0
        self.skipped_numbers = 0
        self.publishers = 0
        self.latched = False
        self._salt = salt
        self._order = 0
        self._last_sequence = 0
        self._period_ns = to_ns(1 / channel.max_rate_hz) if channel.max_rate_hz else 0
        self._due: RingTime = (-1, 0)
        self._thinned = 0

    def add(self, samples: Sequence[Sample], moments: Sequence[RingTime]) -> tuple[list[RingTime], bytes]:
        """Store samples. Returns the moments and the bytes of the new records."""
        payloads, receives_ns, sends_ns, sequences, publishers = zip(*samples, strict=True)
        self._count_skipped(sequences)
        columns: Sequence[Sequence[Any]] = (payloads, moments, receives_ns, sends_ns, sequences, publishers)
        thinned: Iterable[int] = repeat(0)
        # A latched message that is not one of a stream may be the last word for a long time.
        if self._period_ns and (self.channel.rate_hz or not self.latched):
            rows, thinned = self._thin(moments)
            columns = [[column[row] for row in rows] for column in columns]
        kept, frames = list(columns[1]), self._frames(*columns, thinned=thinned) if columns[0] else []
        self._order += len(kept)
        self.received += len(samples)
        self.newest = moments[-1]
        data = self.ring.append(kept, frames)
        if kept:
            self.history.append(self._order - len(kept), kept, data)
        return kept, data

    def _count_skipped(self, sequences: Sequence[int]) -> None:
        if self.publishers == 1 and self._last_sequence + len(sequences) != sequences[-1] != 0:
            pairs = zip((self._last_sequence, *sequences), sequences, strict=False)
            self.skipped_numbers += sum(max(number - last - 1, 0) for last, number in pairs if last)
        self._last_sequence = sequences[-1]

    def _thin(self, moments: Sequence[RingTime]) -> tuple[list[int], list[int]]:
        """The rows to keep, and how many were thinned away before each."""
        rows, thinned = [], []
        for row, moment in enumerate(moments):
            if self._is_due(moment):
                rows.append(row)
                thinned.append(self._thinned)
                self._thinned = 0
            else:
                self._thinned += 1
        return rows, thinned

    def _frames(self, *columns: Sequence[Any], thinned: Iterable[int]) -> list[bytes]:
        payloads, moments, *times_and_numbers, publishers = columns
        flags: Iterable[int] = repeat(0)
        if max(map(len, payloads)) > (largest := min(self.ring.capacity - HEADER_BYTES, MAX_MESSAGE_BYTES)):
            flags = [OVERSIZE * (len(payload) > largest) for payload in payloads]
            payloads = [payload * (len(payload) <= largest) for payload in payloads]
            self.oversize += sum(flags)
        places = zip(*moments, strict=True)
        return frame_all(
            self._salt, payloads, count(self._order), *places, *times_and_numbers, thinned, publishers, flags
        )

    @property
    def oldest_order(self) -> int:
        """The order of the oldest record in the ring, or of the next to come."""
        return self._order - len(self.ring)

    def set_publishers(self, publishers: int) -> None:
        """Another set of publishers has other sequence numbers."""
        self.publishers, self._last_sequence = publishers, 0

    def _is_due(self, moment: RingTime) -> bool:
        epoch, time_ns = moment
        # A little early is fine, or jitter would thin a source that is already at the limit.
        if (epoch, time_ns + self._period_ns // 8) < self._due:
            return False
        self._due = (epoch, max(moment, self._due)[1] + self._period_ns)
        return True
