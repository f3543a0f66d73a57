"""One channel's way in: thinning, the size limit, framing, and counts for the status."""

from __future__ import annotations

from collections.abc import Sequence

from g1_flight_recorder.bundle.records import HEADER_BYTES, OVERSIZE, Sample, frame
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
        kept, frames = [], []
        largest_bytes = min(self.ring.capacity - HEADER_BYTES, MAX_MESSAGE_BYTES)
        # A latched message that is not one of a stream may be the last word for a long time.
        thinning = self._period_ns and (self.channel.rate_hz or not self.latched)
        for (payload, receive_ns, send_ns, sequence, publisher), moment in zip(samples, moments, strict=True):
            if sequence > self._last_sequence + 1 and self._last_sequence and self.publishers == 1:
                self.skipped_numbers += sequence - self._last_sequence - 1
            self._last_sequence = sequence
            if thinning and not self._is_due(moment):
                self._thinned += 1
                continue
            flags = OVERSIZE if len(payload) > largest_bytes else 0
            self.oversize += flags
            fields = (self._order, *moment, receive_ns, send_ns, sequence, self._thinned, publisher, flags)
            frames.append(frame(self._salt, b"" if flags else payload, *fields))
            kept.append(moment)
            self._order += 1
            self._thinned = 0
        self.received += len(samples)
        self.newest = moments[-1]
        data = self.ring.append(kept, frames)
        if kept:
            self.history.append(self._order - len(kept), kept, data)
        return kept, data

    @property
    def oldest_order(self) -> int:
        """The order of the oldest record in the ring, or of the next to come."""
        return self._order - len(self.ring)

    def set_publishers(self, count: int) -> None:
        """Another set of publishers has other sequence numbers."""
        self.publishers, self._last_sequence = count, 0

    def _is_due(self, moment: RingTime) -> bool:
        epoch, time_ns = moment
        # A little early is fine, or jitter would thin a source that is already at the limit.
        if (epoch, time_ns + self._period_ns // 8) < self._due:
            return False
        self._due = (epoch, max(moment, self._due)[1] + self._period_ns)
        return True
