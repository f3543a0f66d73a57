"""Subscribes to the channels that the guards read, and feeds them."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Iterable

from g1_common.errors import G1Error
from g1_flight_recorder.cdr.encode import shipped_schema, type_name
from g1_flight_recorder.cdr.schema import schema_for
from g1_flight_recorder.host import SIM_CLOCK
from g1_flight_recorder.nodes._inbox import DEPTH, LATCHED_STREAM, Inbox
from g1_flight_recorder.nodes._log import BackgroundLog
from g1_flight_recorder.nodes.transport.base import Delivery, Endpoint, Taken, Transport
from g1_flight_recorder.profile import Channel
from g1_flight_recorder.profile.channel import CONTROLLER_EVENTS, RUN_IDENTITY
from g1_flight_recorder.recorder.clocks import leading_stamp_ns
from g1_flight_recorder.safety.authority import Authority

LOOKS_PER_ROUND = 4


class GuardInputs:
    """The authority's intake.

    Attributes:
        urgent: The topics that can cause a revocation.
        topics: Every topic that is subscribed, with the run identity first since it names the others' joints.
    """

    def __init__(self, transport: Transport, inbox: Inbox, authority: Authority, log: BackgroundLog) -> None:
        self.urgent, self.topics = [CONTROLLER_EVENTS], [RUN_IDENTITY, CONTROLLER_EVENTS]
        self._transport, self._inbox, self._authority, self._say = transport, inbox, authority, log.say
        self._schemas = {RUN_IDENTITY: shipped_schema("RunIdentity"), CONTROLLER_EVENTS: shipped_schema("GuardEvent")}
        self._subscribed: dict[str, tuple[str, bool, bool]] = {}
        self._drained_ns: dict[str, int] = {}
        inbox.subscribe(RUN_IDENTITY, type_name("RunIdentity"), LATCHED_STREAM)
        inbox.subscribe(CONTROLLER_EVENTS, type_name("GuardEvent"))
        channels = (channel for channel in authority.watch.profile.channels if channel.topic not in self.topics)
        self._of_interest = deque(channel for channel in channels if not channel.type or self._follow(channel))

    def look_around(self, now_ns: int) -> None:
        """Check some channels' publishers for their type, QoS and number. A few calls cover all channels."""
        for _ in range(-(-len(self._of_interest) // LOOKS_PER_ROUND)):
            channel = self._of_interest.popleft()
            found = self._transport.publishers(channel.topic)
            kind = channel.type or (found[0].type if found else None)
            offers = [publisher for publisher in found if publisher.type == kind]
            if kind and offers:
                if not self._follow(channel.model_copy(update={"type": kind}), offers):
                    continue
                if self._authority.watch.route(channel.topic, kind).role.name == "low_command":
                    names = [publisher.name for publisher in found]
                    ids = [publisher.guid for publisher in found]
                    self._authority.watch.count_publishers(channel.topic, names, now_ns, ids)
            self._of_interest.append(channel)

    def drain(self, topics: Iterable[str], now_ns: int) -> bool:
        """Feed the guards what has arrived on `topics`. True if there was anything."""
        found = False
        for topic in topics:
            if taken := self._inbox.take(topic):
                if topic != RUN_IDENTITY and not self._authority.watch.identity:
                    self.drain([RUN_IDENTITY], now_ns)
                self.feed(topic, taken, now_ns)
                found = True
            self._drained_ns[topic] = now_ns
        return found

    def feed(self, topic: str, taken: list[Taken], now_ns: int) -> None:
        """Feed messages with the times at which they came, held between the last drain and now."""
        schema, payloads = self._schemas[topic], [message[0] for message in taken]
        if self._authority.clock_id == SIM_CLOCK:
            times_ns = [(schema.has_header and leading_stamp_ns(payload)) or now_ns for payload in payloads]
        elif len(taken) == 1 and topic in self.urgent:
            times_ns = [now_ns]
        elif self._transport.stamps_arrivals:
            offset_ns = time.monotonic_ns() - time.time_ns()
            times_ns = [arrival_ns + offset_ns if arrival_ns else now_ns for _, arrival_ns, *_ in taken]
        else:
            # Each sender's last message has just come, and its others as much earlier as they were sent.
            last_ns = {publisher: send_ns for _, _, send_ns, _, publisher in taken}
            times_ns = [now_ns - last_ns[publisher] + send_ns for _, _, send_ns, _, publisher in taken]
        earliest_ns = min(self._drained_ns.get(topic, 0), now_ns)
        for row, time_ns in enumerate(times_ns):
            times_ns[row] = earliest_ns = now_ns if time_ns > now_ns else max(time_ns, earliest_ns)
        self._authority.watch.feed(topic, schema, payloads, times_ns)

    def _follow(self, channel: Channel, offers: Iterable[Endpoint] = ()) -> bool:
        """Subscribe so as to get the messages of every publisher. False if no guard reads the channel, or none can."""
        topic, kind, offers = channel.topic, channel.type or "", list(offers)
        route = self._authority.watch.route(topic, kind)
        if not (route.urgent or route.patient):
            return False
        best_effort = channel.best_effort or not all(offer.reliable for offer in offers)
        # A switch that was thrown before the authority started is still thrown.
        is_switch = not (best_effort or channel.rate_hz or route.role.quantities)
        latched = is_switch and {offer.latched for offer in offers} == {True}
        if self._subscribed.get(topic) == (kind, best_effort, latched):
            return True
        try:
            self._schemas[topic] = schema_for(kind, self._transport.definition(kind).text)
            self._inbox.subscribe(topic, kind, Delivery(DEPTH, not best_effort, latched))
        except G1Error as error:
            self._say(f"The guards can't read {topic}: {error}")
            for guard in route.urgent + route.patient:
                guard.problem = f"{topic}: {error}"
            return False
        if self._subscribed.get(topic, ("",))[0] != kind:
            for problem in self._authority.watch.meet(topic, self._schemas[topic]):
                self._say(problem)
        if topic not in self._subscribed:
            self.topics.append(topic)
            self.urgent[1:] = self._authority.watch.in_order(self.urgent[1:] + ([topic] if route.urgent else []))
        self._subscribed[topic] = (kind, best_effort, latched)
        return True
