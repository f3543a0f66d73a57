"""Raw subscriptions by topic, which can be waited on."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable

from g1_flight_recorder.nodes.transport.base import Delivery, Subscription, Taken, Transport

DEPTH = 2000
STREAM = Delivery(DEPTH)
LATCHED_STREAM = Delivery(DEPTH, latched=True)


class Inbox:
    """Topics are named as in a profile.

    Attributes:
        taken: How many messages each topic has given.
    """

    def __init__(self, transport: Transport) -> None:
        self.taken: Counter[str] = Counter()
        self._transport = transport
        self._subscriptions: dict[str, Subscription] = {}

    def subscribe(self, topic: str, type_name: str, delivery: Delivery = STREAM) -> None:
        """Subscribe, in place of any earlier subscription to `topic`."""
        earlier = self._subscriptions.get(topic)
        self._subscriptions[topic] = self._transport.subscribe(topic, type_name, delivery)
        if earlier:
            earlier.close()

    def take(self, topic: str) -> list[Taken]:
        """What has arrived, oldest first."""
        if taken := self._subscriptions[topic].take(DEPTH):
            self.taken[topic] += len(taken)
        return taken

    def wait(self, topics: Iterable[str], timeout_s: float) -> None:
        """Return when one of `topics` has a message, or after `timeout_s`."""
        self._transport.wait([self._subscriptions[topic] for topic in topics], timeout_s)
