"""Raw subscriptions by topic, which can be waited on."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from typing import Any

from rclpy.impl.implementation_singleton import rclpy_implementation
from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile

from g1_common.errors import G1Error
from g1_flight_recorder.nodes._raw import Taken, message_class, subscribe, take

DEPTH = 2000
STREAM = QoSProfile(depth=DEPTH)
LATCHED_STREAM = QoSProfile(depth=DEPTH, durability=DurabilityPolicy.TRANSIENT_LOCAL)


class Inbox:
    """Topics are named as in a profile.

    Attributes:
        taken: How many messages each topic has given.
    """

    def __init__(self, node: Node) -> None:
        self.taken: Counter[str] = Counter()
        self._node = node
        self._subscriptions: dict[str, Any] = {}
        self._wait_sets: dict[int, Any] = {}

    def subscribe(self, topic: str, type_name: str, qos: QoSProfile = STREAM) -> None:
        """Subscribe, in place of any earlier subscription to `topic`."""
        try:
            kind = message_class(type_name)
        except (ImportError, AttributeError):
            raise G1Error(f"the type {type_name} is not installed. Build and source its package") from None
        earlier = self._subscriptions.get(topic)
        self._subscriptions[topic] = subscribe(self._node, kind, topic, qos)
        if earlier:
            self._node.destroy_subscription(earlier)

    def take(self, topic: str) -> list[Taken]:
        """What has arrived, oldest first."""
        if taken := take(self._subscriptions[topic], DEPTH):
            self.taken[topic] += len(taken)
        return taken

    def wait(self, topics: Iterable[str], timeout_s: float) -> None:
        """Return when one of `topics` has a message, or after `timeout_s`."""
        handles = [self._subscriptions[topic].handle for topic in topics]
        if len(handles) not in self._wait_sets:
            self._wait_sets[len(handles)] = rclpy_implementation.WaitSet(
                len(handles), 0, 0, 0, 0, 0, self._node.context.handle
            )
        wait_set = self._wait_sets[len(handles)]
        wait_set.clear_entities()
        for handle in handles:
            wait_set.add_subscription(handle)
        wait_set.wait(max(round(timeout_s * 1e9), 0))
