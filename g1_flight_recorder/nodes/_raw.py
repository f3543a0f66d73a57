"""Subscriptions that no executor waits on, and that are emptied by hand as raw bytes.

Waking an executor for each message costs several times more than taking it.
"""

from __future__ import annotations

import importlib
from functools import partial
from itertools import islice
from typing import Any

from rclpy.callback_groups import ReentrantCallbackGroup
from rclpy.node import Node
from rclpy.qos import QoSProfile

CLOCK, CLOCK_TYPE = "/clock", "rosgraph_msgs/msg/Clock"

# A payload, and what the middleware knows of it, such as "received_timestamp".
Taken = tuple[bytes, dict[str, Any]]


class _HiddenFromExecutors(ReentrantCallbackGroup):  # type: ignore[misc]
    def can_execute(self, entity: object) -> bool:
        return False


def ros_name(topic: str) -> str:
    """A profile's topics lie under the node's namespace, so one profile serves several robots. The clock is shared."""
    return topic if topic == CLOCK else topic.lstrip("/")


def message_class(type_name: str) -> Any:
    """The generated class of a type. Raises ImportError or AttributeError if it is not installed."""
    package, kind, name = type_name.split("/")
    module = importlib.import_module(f"{package}.{kind}")
    if not hasattr(module, name) and "_" in name:  # A part of an action, such as Walk_FeedbackMessage.
        module = importlib.import_module(getattr(module, name.partition("_")[0]).__module__)
    return getattr(module, name)


def subscribe(node: Node, kind: Any, topic: str, qos: QoSProfile, **options: Any) -> Any:
    """A subscription for `take`, to a topic that is named as in a profile."""
    group = _HiddenFromExecutors()
    return node.create_subscription(
        kind, ros_name(topic), lambda _: None, qos, callback_group=group, raw=True, **options
    )


def take(subscription: Any, most: int) -> list[Taken]:
    """What has arrived, oldest first. With a bound, a flood on one topic can't keep the others waiting."""
    return list(islice(iter(partial(subscription.handle.take_message, subscription.msg_type, True), None), most))


def drop_clock_subscription(node: Node) -> None:
    """Call it on a new node. Under use_sim_time, rclpy's own subscription would wake an executor for each reading."""
    for subscription in list(node.subscriptions):
        node.destroy_subscription(subscription)
