"""What came on one channel."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from g1_flight_recorder.bundle.incident import ChannelFacts
from g1_flight_recorder.bundle.records import HEADER_BYTES, Sample
from g1_flight_recorder.cdr.schema import Schema
from g1_flight_recorder.profile import Channel
from g1_flight_recorder.robots.wire import TICK_NS
from g1_flight_recorder.signals.channel_roles import role_of
from g1_flight_recorder.signals.role import Role

# In a shorter span, a burst would pass for a rate.
MIN_RATE_SPAN_NS = 200_000_000
KEPT_NS = 10 * 10**9


@dataclass
class ChannelStats:
    """Counts and times.

    Attributes:
        skipped: Sequence numbers that never came. It means something only with one publisher.
        kept: The last KEPT_NS of messages, if the channel gives signals.
        silence_ns: The time since the last message.
        ticks: The source's own time and the receive time of each message, where its role has a clock.
    """

    channel: Channel
    facts: ChannelFacts = field(default_factory=ChannelFacts)
    publishers: int = 0
    count: int = 0
    total_bytes: int = 0
    skipped: int = 0
    silence_ns: int = 0
    longest_silence_ns: int = 0
    first_ns: int = 0
    last: Sample | None = None
    kept: deque[Sample] = field(default_factory=deque)
    ticks: list[tuple[int, int]] = field(default_factory=list)

    @property
    def role(self) -> Role:
        """What the channel means."""
        return role_of(self.channel, self.facts.type)

    @property
    def schema(self) -> Schema | None:
        """How to read its messages, if that is known."""
        return self.facts.reading_schema()

    @property
    def refusal(self) -> str | None:
        """Why its type gives no signals, if so."""
        return self.role.refusal(schema) if (schema := self.schema) else None

    @property
    def rate_hz(self) -> float | None:
        """From the first message to the last, so the time that discovery took doesn't count."""
        span_ns = self.last[1] - self.first_ns if self.last else 0
        return (self.count - 1) * 1e9 / span_ns if span_ns >= MIN_RATE_SPAN_NS else None

    @property
    def lost(self) -> int | None:
        """How many messages went missing on the way, or None where there is no telling."""
        if not self.last or self.facts.publishers_seen > 1:
            return None
        return self.skipped if self.last[3] else self._lost_by_ticks()

    def _lost_by_ticks(self) -> int | None:
        """Without sequence numbers: a slow robot's tick takes even steps, and over a lossy link it jumps."""
        steps = np.rint(np.diff([tick_ns for tick_ns, _ in self.ticks]) / TICK_NS).astype(np.int64)
        if not (steps > 0).any() or (steps < 0).any():
            return None
        sizes, counts = np.unique(steps[steps > 0], return_counts=True)
        usual = sizes[counts.argmax()]  # However many are lost at random, most often none is.
        # A tick is rounded, so a step that is longer by one means nothing. Nor does one that repeats made up for.
        jumps = steps[steps >= max(1.75 * usual, usual + 2)]
        return int(max(min((np.rint(jumps / usual) - 1).sum(), steps.sum() // usual - len(steps)), 0))

    def bytes_for(self, span_ns: int) -> int:
        """The room that `span_ns` of the channel takes in a ring, at the rate that was measured."""
        if not self.count:
            return 0
        rate_hz = min(self.rate_hz or self.channel.rate_hz or 0, self.channel.max_rate_hz or math.inf)
        return math.ceil(max(rate_hz * span_ns / 1e9, 1) * (self.total_bytes / self.count + HEADER_BYTES))

    def add(self, samples: Sequence[Sample]) -> None:
        """Take messages in the order of arrival."""
        for sample in samples:
            if self.last:
                self.wait_until(sample[1])
                self.skipped += max(sample[3] - self.last[3] - 1, 0)
            else:
                self.first_ns = sample[1]
            self.last = sample
            self.count += 1
            self.total_bytes += len(sample[0])
        if self.role.quantities:
            self.kept.extend(samples)
        while self.kept and self.kept[-1][1] - self.kept[0][1] > KEPT_NS:
            self.kept.popleft()
        if samples and (clock := self.role.clock) and (schema := self.schema) and not self.refusal:
            columns = schema.columns([sample[0] for sample in samples])
            if columns:
                receives_ns = [samples[row][1] for row in columns.decodable]
                self.ticks += zip(clock.read_ns(columns).tolist(), receives_ns, strict=True)

    def wait_until(self, now_ns: int) -> None:
        """Nothing came between the last message and `now_ns`."""
        if self.last:
            self.silence_ns = now_ns - self.last[1]
            self.longest_silence_ns = max(self.longest_silence_ns, self.silence_ns)
