"""Takes a topic's raw messages in batches, from every publisher that it has or gets."""

from __future__ import annotations

import importlib
import math
import time
import zlib
from collections import deque
from typing import Any

from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy
from rclpy.utilities import get_rmw_implementation_identifier

from g1_flight_recorder.bundle.incident import ChannelFacts, Qos
from g1_flight_recorder.bundle.records import Sample
from g1_flight_recorder.cdr.definitions import installed_definition
from g1_flight_recorder.cdr.layout import DecodeError
from g1_flight_recorder.nodes._raw import Taken, message_class, ros_name, subscribe, take
from g1_flight_recorder.profile import Channel
from g1_flight_recorder.recorder.clocks import MonotonicClock
from g1_flight_recorder.recorder.send_times import SendTimes

# The most that Fast DDS holds for a subscription. A channel's rate is no guide: a simulator can outrun real time.
DEPTH = 5000
MAX_PROBLEMS = 8
MAX_PUBLISHERS_KNOWN = 4096
_STAMP_TYPES = ("std_msgs/Header", "builtin_interfaces/Time")


class Intake:
    """The subscriptions of one channel: one for each kind of QoS that its publishers offer.

    Attributes:
        facts: What is known of the channel. It is replaced, never changed.
        publishers: How many there are now.
        memory_s: How long a publisher that has gone still counts as seen, since a window may hold its messages.
    """

    def __init__(self, node: Node, channel: Channel, drain_period_ns: int) -> None:
        self.channel = channel
        self.publishers = 0
        self._node = node
        self._name = ros_name(channel.topic)
        self.resolved_name: str = node.resolve_topic_name(self._name)
        # Only Fast DDS stamps a message's arrival. Others give 0, or the time at which it is taken.
        self._has_arrival_times = "fastrtps" in get_rmw_implementation_identifier()
        self.facts = ChannelFacts(receive_uncertainty_ns=0 if self._has_arrival_times else drain_period_ns)
        self._send_times = SendTimes()
        self._class: Any = None
        self._subscriptions: dict[Qos, Any] = {}
        self._retiring: list[Any] = []
        self.memory_s = math.inf
        self._gone_s: dict[bytes, float | None] = {}  # By publisher, when it went, if it has.
        self._recent: deque[tuple[int, int]] = deque(maxlen=2 * DEPTH)
        self._seen: set[tuple[int, int]] | None = None
        if channel.type:
            self._load(channel.type)
            self._subscribe({Qos(reliable=not channel.best_effort)})

    def has_news(self) -> bool:
        """A cheap look at whether `discover` has anything to do."""
        return bool(self._node.count_publishers(self.resolved_name) != self.publishers)

    def discover(self) -> None:
        """Find the type and match the publishers that there are now."""
        endpoints = self._node.get_publishers_info_by_topic(self._name)
        self.publishers = len(endpoints)
        if endpoints and not self.facts.type:
            self._load(endpoints[0].topic_type)
        for other in sorted({endpoint.topic_type for endpoint in endpoints} - {self.facts.type}):
            self._add_problem(f"A publisher has the type {other}, not {self.facts.type}, and is not recorded.")
        endpoints = [endpoint for endpoint in endpoints if endpoint.topic_type == self.facts.type]
        now_s = time.monotonic()
        known = self._gone_s | {gid: now_s for gid in self._gone_s if self._gone_s[gid] is None}
        self._gone_s = {
            gid: gone_s
            for gid, gone_s in list(known.items())[-MAX_PUBLISHERS_KNOWN:]
            if self.facts.latched or now_s - (gone_s or now_s) < self.memory_s
        } | {bytes(endpoint.endpoint_gid): None for endpoint in endpoints}
        offered = [_offered(endpoint.qos_profile) for endpoint in endpoints]
        ever_offered = tuple(dict.fromkeys([*self.facts.offered, *offered]))
        if (ever_offered, len(self._gone_s)) != (self.facts.offered, self.facts.publishers_seen):
            self._learn(offered=ever_offered, publishers_seen=len(self._gone_s))
        if offered:
            self._subscribe(
                {Qos(reliable=q.reliable and not self.channel.best_effort, latched=q.latched) for q in offered}
            )

    def take(self) -> list[Taken]:
        """The messages that have come, with the middleware's information on each."""
        taken = []
        for subscription in (*self._retiring, *self._subscriptions.values()):
            taken += take(subscription, DEPTH)
        while self._retiring:
            self._node.destroy_subscription(self._retiring.pop())
        return taken

    def samples(self, taken: list[Taken], clock: MonotonicClock) -> list[Sample]:
        """What `take` gave, each message once, with monotonic receive times. Advance the clock in between."""
        if not taken:
            return []
        keys = [(info["source_timestamp"], info.get("publication_sequence_number") or 0) for _, info in taken]
        sends_ns = [send_ns for send_ns, _ in keys]
        if not self._has_arrival_times:
            arrivals_ns = self._send_times.without_arrivals(sends_ns, clock)
        else:
            arrivals_ns = clock.arrivals_ns([info["received_timestamp"] for _, info in taken])
            arrivals_ns = self._send_times.with_arrivals(sends_ns, arrivals_ns, clock)
        samples = [
            (payload, arrival_ns, *key, _publisher(gid) if (gid := info.get("publisher_gid")) else 0)
            for (payload, info), arrival_ns, key in zip(taken, arrivals_ns, keys, strict=True)
        ]
        if self._seen is None:
            self._recent.extend(keys)
            return samples
        return self._without_doubles(samples, self._seen)

    def _without_doubles(self, samples: list[Sample], seen: set[tuple[int, int]]) -> list[Sample]:
        """A publisher that two of our subscriptions match delivers to both."""
        fresh = []
        for sample in sorted(samples, key=lambda sample: sample[1]):
            if (key := sample[2:4]) not in seen or not key[0]:
                if len(self._recent) == self._recent.maxlen:
                    seen.discard(self._recent[0])
                self._recent.append(key)
                seen.add(key)
                fresh.append(sample)
        return fresh

    def _load(self, type_name: str) -> None:
        self._learn(type=type_name)
        try:
            found = message_class(type_name)
            encoding, definition = installed_definition(type_name)
        except (ImportError, AttributeError, ValueError, DecodeError):
            package = type_name.partition("/")[0]
            self._add_problem(f"The type {type_name} is not installed. Build and source {package}, then restart.")
            return
        self._class = found
        first_type = next(iter(found.get_fields_and_field_types().values()), None)
        self._learn(encoding=encoding, definition=definition, stamped=first_type in _STAMP_TYPES)

    def _subscribe(self, wanted: set[Qos]) -> None:
        if self._class is None or wanted == self._subscriptions.keys():
            return
        if self._subscriptions or len(wanted) > 1:
            self._seen = set(self._recent)
        for qos in wanted - self._subscriptions.keys():
            profile = QoSProfile(
                depth=DEPTH,
                reliability=ReliabilityPolicy.RELIABLE if qos.reliable else ReliabilityPolicy.BEST_EFFORT,
                durability=DurabilityPolicy.TRANSIENT_LOCAL if qos.latched else DurabilityPolicy.VOLATILE,
            )
            try:
                self._subscriptions[qos] = _silent_subscription(self._node, self._class, self.channel.topic, profile)
            except Exception as error:  # rclpy raises its own classes for missing type support and for a type clash.
                self._add_problem(f"The type {self.facts.type} can't be subscribed to: {error}")
                return
        for qos in self._subscriptions.keys() - wanted:
            self._retiring.append(self._subscriptions.pop(qos))

    def _learn(self, **facts: object) -> None:
        self.facts = self.facts.model_copy(update=facts)

    def _add_problem(self, problem: str) -> None:
        if problem not in self.facts.problems and len(self.facts.problems) < MAX_PROBLEMS:
            self._learn(problems=(*self.facts.problems, problem))


def _silent_subscription(node: Node, kind: Any, topic: str, profile: QoSProfile) -> Any:
    """Without rclpy's warning of incompatible QoS: another of our subscriptions is there for that publisher."""
    try:
        events = importlib.import_module("rclpy.event_handler")
    except ImportError:  # Humble
        events = importlib.import_module("rclpy.qos_event")
    callbacks = events.SubscriptionEventCallbacks(use_default_callbacks=False)
    return subscribe(node, kind, topic, profile, event_callbacks=callbacks)


def _offered(profile: QoSProfile) -> Qos:
    return Qos(
        reliable=profile.reliability == ReliabilityPolicy.RELIABLE,
        latched=profile.durability == DurabilityPolicy.TRANSIENT_LOCAL,
    )


def _publisher(gid: Any) -> int:
    """A small number for a publisher's id, which messages carry from Kilted on. Never 0."""
    return zlib.crc32(bytes(gid["data"])) % 0xFFFF + 1
