"""Takes a topic's raw messages in batches, from every publisher that it has or gets."""

from __future__ import annotations

import math
import time
from collections.abc import Sequence
from itertools import groupby
from operator import itemgetter

from g1_common.errors import G1Error
from g1_flight_recorder.bundle.incident import ChannelFacts, Qos, Sender
from g1_flight_recorder.bundle.records import Sample
from g1_flight_recorder.nodes._doubles import Doubles
from g1_flight_recorder.nodes.transport.base import Delivery, Endpoint, Subscription, Taken, Transport
from g1_flight_recorder.profile import Channel
from g1_flight_recorder.recorder.clocks import MonotonicClock
from g1_flight_recorder.recorder.send_times import SendTimes

# The most that Fast DDS holds for a subscription. A channel's rate is no guide: a simulator can outrun real time.
DEPTH = 5000
MAX_PROBLEMS = 8
MAX_PUBLISHERS_KNOWN = 4096
MAX_SENDERS = 32
_STAMP_TYPES = ("std_msgs/msg/Header", "builtin_interfaces/msg/Time")
_RECEIVE_NS, _PUBLISHER = itemgetter(1), itemgetter(4)


class Intake:
    """The subscriptions of one channel: one for each kind of QoS that its publishers offer.

    Attributes:
        facts: What is known of the channel. It is replaced, never changed.
        publishers: How many there are now.
        memory_s: How long a publisher that has gone still counts as seen, since a window may hold its messages.
    """

    def __init__(self, transport: Transport, channel: Channel, drain_period_ns: int) -> None:
        self.channel = channel
        self.publishers = 0
        self._transport = transport
        self.resolved_name = transport.resolve(channel.topic)
        self.facts = ChannelFacts(receive_uncertainty_ns=0 if transport.stamps_arrivals else drain_period_ns)
        self._send_times: dict[int, SendTimes] = {}  # By publisher, since each may have a clock of its own.
        self._can_subscribe = False
        self._subscriptions: dict[Qos, Subscription] = {}
        self._retiring: list[Subscription] = []
        self.memory_s = math.inf
        self._gone_s: dict[bytes, float | None] = {}  # By publisher, when it went, if it has.
        self._senders: dict[bytes, Sender] = {}
        self._doubles = Doubles(2 * DEPTH)
        if channel.type:
            self._load(channel.type)
            self._subscribe({Qos(reliable=not channel.best_effort)})

    def has_news(self) -> bool:
        """A cheap look at whether `discover` has anything to do."""
        return self._transport.count_publishers(self.channel.topic) != self.publishers

    def discover(self) -> None:
        """Find the type and match the publishers that there are now."""
        endpoints = self._transport.publishers(self.channel.topic)
        self.publishers = len(endpoints)
        if endpoints and not self.facts.type:
            self._load(endpoints[0].type)
        for other in sorted({endpoint.type for endpoint in endpoints} - {self.facts.type}):
            self._add_problem(f"A publisher has the type {other}, not {self.facts.type}, and is not recorded.")
        endpoints = [endpoint for endpoint in endpoints if endpoint.type == self.facts.type]
        now_s = time.monotonic()
        known = self._gone_s | {gid: now_s for gid in self._gone_s if self._gone_s[gid] is None}
        self._gone_s = {
            gid: gone_s
            for gid, gone_s in list(known.items())[-MAX_PUBLISHERS_KNOWN:]
            if self.facts.latched or now_s - (gone_s or now_s) < self.memory_s
        } | {endpoint.guid: None for endpoint in endpoints}
        offered = [Qos(reliable=endpoint.reliable, latched=endpoint.latched) for endpoint in endpoints]
        ever_offered = tuple(dict.fromkeys([*self.facts.offered, *offered]))
        named = self._senders | {endpoint.guid: _sender(endpoint) for endpoint in endpoints}
        self._senders = {guid: named[guid] for guid in list(self._gone_s)[-MAX_SENDERS:] if guid in named}
        news = {"offered": ever_offered, "publishers_seen": len(self._gone_s), "senders": tuple(self._senders.values())}
        if any(getattr(self.facts, name) != value for name, value in news.items()):
            self._learn(**news)
        if offered:
            self._subscribe(
                {Qos(reliable=q.reliable and not self.channel.best_effort, latched=q.latched) for q in offered}
            )

    def take(self) -> list[Taken]:
        """The messages that have come, with the middleware's information on each."""
        taken = []
        for subscription in (*self._retiring, *self._subscriptions.values()):
            taken += subscription.take(DEPTH)
        while self._retiring:
            self._retiring.pop().close()
        return taken

    def samples(self, taken: list[Taken], clock: MonotonicClock) -> list[Sample]:
        """What `take` gave, each message once, with monotonic receive times. Advance the clock in between."""
        if not taken:
            return []
        if len(set(map(_PUBLISHER, taken))) == 1:
            samples = self._placed(taken, clock)
        else:
            groups = (list(group) for _, group in groupby(sorted(taken, key=_PUBLISHER), _PUBLISHER))
            samples = sorted((sample for group in groups for sample in self._placed(group, clock)), key=_RECEIVE_NS)
        return self._doubles.drop(samples)

    def _placed(self, taken: Sequence[Taken], clock: MonotonicClock) -> list[Sample]:
        """One publisher's messages."""
        payloads, stamps_ns, sends_ns, sequences, publishers = zip(*taken, strict=True)
        times = self._send_times.pop(publishers[0]) if publishers[0] in self._send_times else SendTimes()
        self._send_times[publishers[0]] = times  # Last, so that the one that has been silent longest is dropped.
        if len(self._send_times) > MAX_SENDERS:
            del self._send_times[next(iter(self._send_times))]
        if self._transport.stamps_arrivals:
            arrivals_ns = times.with_arrivals(sends_ns, clock.arrivals_ns(stamps_ns), clock)
        else:
            arrivals_ns = times.without_arrivals(sends_ns, clock)
        return list(zip(payloads, arrivals_ns, sends_ns, sequences, publishers, strict=True))

    def _load(self, type_name: str) -> None:
        self._learn(type=type_name)
        try:
            encoding, definition = self._transport.definition(type_name)
        except G1Error as error:
            self._add_problem(str(error))
            self._can_subscribe = self._transport.takes_any_type
            return
        self._can_subscribe = True
        self._learn(encoding=encoding, definition=definition)
        schema = self.facts.reading_schema()
        self._learn(
            stamped=bool(schema and any(f.type in _STAMP_TYPES and not f.length for f in schema.types[type_name][:1]))
        )

    def _subscribe(self, wanted: set[Qos]) -> None:
        if not self._can_subscribe or wanted == self._subscriptions.keys():
            return
        if self._subscriptions or len(wanted) > 1:
            self._doubles.expect()
        for qos in wanted - self._subscriptions.keys():
            try:
                delivery = Delivery(DEPTH, qos.reliable, qos.latched)
                self._subscriptions[qos] = self._transport.subscribe(
                    self.channel.topic, self.facts.type or "", delivery
                )
            except G1Error as error:
                self._add_problem(str(error))
                return
        for qos in self._subscriptions.keys() - wanted:
            self._retiring.append(self._subscriptions.pop(qos))

    def _learn(self, **facts: object) -> None:
        self.facts = self.facts.model_copy(update=facts)

    def _add_problem(self, problem: str) -> None:
        if problem not in self.facts.problems and len(self.facts.problems) < MAX_PROBLEMS:
            self._learn(problems=(*self.facts.problems, problem))


def _sender(endpoint: Endpoint) -> Sender:
    return Sender(
        number=endpoint.number, participant=endpoint.guid[:12].hex(), name=endpoint.name, where=endpoint.where
    )
