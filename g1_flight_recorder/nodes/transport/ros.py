"""The transport on ROS 2."""

from __future__ import annotations

import importlib
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import islice
from typing import Any

from rclpy.callback_groups import ReentrantCallbackGroup
from rclpy.executors import SingleThreadedExecutor
from rclpy.impl.implementation_singleton import rclpy_implementation
from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy
from rclpy.utilities import get_rmw_implementation_identifier

import g1_flight_recorder.msg  # noqa: F401  Without our messages, ROS is of no use.
from g1_common.errors import G1Error
from g1_common.node import main_node, parameter, ros_node
from g1_flight_recorder.cdr.definitions import Definition, installed_definition
from g1_flight_recorder.cdr.layout import DecodeError
from g1_flight_recorder.nodes.transport.base import (
    Call,
    Client,
    Delivery,
    Endpoint,
    Fields,
    Publisher,
    Service,
    Subscription,
    Taken,
    Transport,
    Value,
    relative_name,
)
from g1_flight_recorder.nodes.transport.buffers import enlarge_receive_buffers
from g1_flight_recorder.nodes.transport.calls import REQUESTS, TopicClient, serve_on_topics
from g1_flight_recorder.resources import add_unitree_packages

_NO_NODE = "_NODE_NAME_UNKNOWN_", "_CREATED_BY_BARE_DDS_APP_"


def message_class(type_name: str) -> Any:
    """The generated class of a type. Raises G1Error if it is not installed."""
    try:
        add_unitree_packages()
        package, kind, name = type_name.split("/")
        module = importlib.import_module(f"{package}.{kind}")
        if not hasattr(module, name) and "_" in name:  # A part of an action, such as Walk_FeedbackMessage.
            module = importlib.import_module(getattr(module, name.partition("_")[0]).__module__)
        return getattr(module, name)
    except (ImportError, AttributeError, ValueError):
        raise _not_installed(type_name) from None


def _not_installed(type_name: str) -> G1Error:
    package = type_name.partition("/")[0]
    return G1Error(f"The type {type_name} is not installed. Build and source {package}, then restart.")


def _qos(delivery: Delivery) -> QoSProfile:
    return QoSProfile(
        depth=delivery.depth,
        reliability=ReliabilityPolicy.RELIABLE if delivery.reliable else ReliabilityPolicy.BEST_EFFORT,
        durability=DurabilityPolicy.TRANSIENT_LOCAL if delivery.latched else DurabilityPolicy.VOLATILE,
    )


def _number(gid: Any) -> int:
    """A small number for a publisher's id, which messages carry from Kilted on. Never 0."""
    return zlib.crc32(bytes(gid)) % 0xFFFF + 1


def _fields(message: Any) -> Fields:
    return {name: getattr(message, name) for name in message.get_fields_and_field_types()}


class _HiddenFromExecutors(ReentrantCallbackGroup):  # type: ignore[misc]
    def can_execute(self, entity: object) -> bool:
        return False


class _Subscription:
    def __init__(self, node: Node, kind: Any, topic: str, qos: QoSProfile) -> None:
        try:
            events = importlib.import_module("rclpy.event_handler")
        except ImportError:  # Humble
            events = importlib.import_module("rclpy.qos_event")
        # Without rclpy's warning of incompatible QoS: we subscribe again in the way that such a publisher needs.
        silent = events.SubscriptionEventCallbacks(use_default_callbacks=False)
        self._node = node
        self._subscription = node.create_subscription(
            kind, topic, lambda _: None, qos, callback_group=_HiddenFromExecutors(), raw=True, event_callbacks=silent
        )
        self.handle = self._subscription.handle
        self._take_one = partial(self.handle.take_message, kind, True)

    def take(self, most: int) -> list[Taken]:
        return [
            (
                payload,
                info["received_timestamp"],
                info["source_timestamp"],
                info.get("publication_sequence_number") or 0,
                _number(gid["data"]) if (gid := info.get("publisher_gid")) else 0,
            )
            for payload, info in islice(iter(self._take_one, None), most)
        ]

    def close(self) -> None:
        self._node.destroy_subscription(self._subscription)


class _ServiceCall:
    def __init__(self, client: Any, request: Any) -> None:
        self._client, self._future = client, client.call_async(request)

    def reply(self) -> Fields | None:
        return _fields(self._future.result()) if self._future.done() else None

    def forget(self) -> None:
        if not self._future.done():
            self._client.remove_pending_request(self._future)


class _Client:
    """Calls the ROS service where there is one. A server on plain DDS has only the topics."""

    def __init__(self, transport: RosTransport, service: Service) -> None:
        self._kind, self._name = message_class(service.type), relative_name(service.name)
        self._client = transport.node.create_client(self._kind, self._name, qos_profile=_qos(REQUESTS))
        self._on_topics = TopicClient(transport, transport.remapped(service))

    def is_ready(self) -> bool:
        return self._client.service_is_ready() or self._on_topics.is_ready()

    def call(self, request: Fields) -> Call:
        if self._client.service_is_ready():
            return _ServiceCall(self._client, self._kind.Request(**request))
        return self._on_topics.call(request)


class RosTransport(Transport):
    """Make it from a new node."""

    def __init__(self, node: Node) -> None:
        self.node = node
        self.middleware, self.interface = get_rmw_implementation_identifier(), None
        self.name, self.namespace = node.get_name(), node.get_namespace()
        # Only Fast DDS stamps a message's arrival. Others give 0, or the time at which it is taken.
        self.stamps_arrivals = "fastrtps" in self.middleware
        self.takes_any_type = False
        enlarge_receive_buffers()
        self.uses_sim_time = node.get_parameter("use_sim_time").value
        # Under use_sim_time, rclpy's own subscription would wake the executor for each reading.
        for subscription in list(node.subscriptions):
            node.destroy_subscription(subscription)
        self._executor: SingleThreadedExecutor | None = None
        self._wait_sets: dict[int, Any] = {}
        self._resolved: dict[str, str] = {}

    def parameter(self, name: str, default: Value, description: str) -> Value:
        return parameter(self.node, name, default, description)

    def log(self, line: str, *, warning: bool = False) -> None:
        if warning:  # rclpy allows one severity for each line that logs.
            self.node.get_logger().warning(line)
        else:
            self.node.get_logger().info(line)

    def resolve(self, topic: str) -> str:
        if topic not in self._resolved:
            self._resolved[topic] = self.node.resolve_topic_name(relative_name(topic))
        return self._resolved[topic]

    def topics(self) -> list[str]:
        prefix = self.namespace.rstrip("/")
        names = (name for name, _ in self.node.get_topic_names_and_types() if name.startswith(f"{prefix}/"))
        # A program on plain DDS can have a name that rclpy refuses to look at.
        valid = (name for name in names if all(part.isidentifier() and part.isascii() for part in name[1:].split("/")))
        return [name.removeprefix(prefix) for name in valid if self.node.count_publishers(name)]

    def publishers(self, topic: str) -> list[Endpoint]:
        return [
            Endpoint(
                bytes(found.endpoint_gid),
                _number(found.endpoint_gid),
                found.topic_type,
                found.qos_profile.reliability == ReliabilityPolicy.RELIABLE,
                found.qos_profile.durability == DurabilityPolicy.TRANSIENT_LOCAL,
                "" if found.node_name in _NO_NODE else found.node_name,
            )
            for found in self.node.get_publishers_info_by_topic(relative_name(topic))  # rclpy remaps it.
        ]

    def count_publishers(self, topic: str) -> int:
        return int(self.node.count_publishers(self.resolve(topic)))

    def definition(self, type_name: str) -> Definition:
        message_class(type_name)
        try:
            return installed_definition(type_name)
        except DecodeError:
            raise _not_installed(type_name) from None

    def subscribe(self, topic: str, type_name: str, delivery: Delivery) -> Subscription:
        kind = message_class(type_name)
        try:
            return _Subscription(self.node, kind, relative_name(topic), _qos(delivery))
        except Exception as error:  # rclpy raises its own classes for missing type support and for a type clash.
            raise G1Error(f"The type {type_name} can't be subscribed to: {error}") from None

    def wait(self, subscriptions: Sequence[_Subscription], timeout_s: float) -> None:
        if (count := len(subscriptions)) not in self._wait_sets:
            self._wait_sets[count] = rclpy_implementation.WaitSet(count, 0, 0, 0, 0, 0, self.node.context.handle)
        wait_set = self._wait_sets[count]
        wait_set.clear_entities()
        for subscription in subscriptions:
            wait_set.add_subscription(subscription.handle)
        wait_set.wait(max(round(timeout_s * 1e9), 0))

    def publisher(self, topic: str, type_name: str, delivery: Delivery, *, shared: bool = False) -> Publisher:
        name = topic if shared else relative_name(topic)
        publisher: Publisher = self.node.create_publisher(message_class(type_name), name, _qos(delivery))
        return publisher

    def listen(self, topic: str, type_name: str, delivery: Delivery, callback: Callable[[bytes], None]) -> None:
        kind, name = message_class(type_name), relative_name(topic)
        self.node.create_subscription(kind, name, callback, _qos(delivery), raw=True)

    def serve(self, service: Service, answer: Callable[[Fields], Fields]) -> None:
        kind = message_class(service.type)
        self.node.create_service(
            kind, relative_name(service.name), lambda request, _: kind.Response(**answer(_fields(request)))
        )
        serve_on_topics(self, self.remapped(service), answer)

    def remapped(self, service: Service) -> Service:
        """A service under the name that it was remapped to, which its hidden topics must follow."""
        name = self.node.resolve_service_name(relative_name(service.name))
        return service._replace(name=name.removeprefix(f"{self.namespace}/"))

    def client(self, service: Service) -> Client:
        return _Client(self, service)

    def spin(self, timeout_s: float) -> None:
        if not self._executor:
            self._executor = SingleThreadedExecutor(context=self.node.context)
            self._executor.add_node(self.node)
        self._executor.spin_once(timeout_sec=max(timeout_s, 0))


@contextmanager
def open_ros(name: str, args: Sequence[str], namespace: str) -> Iterator[Transport]:
    """The node of a command."""
    with ros_node(name, args, namespace=namespace, start_parameter_services=False) as node:
        yield RosTransport(node)


@contextmanager
def open_main_ros(name: str, args: Sequence[str]) -> Iterator[Transport]:
    """The node that a process is there for."""
    with main_node(name, args) as node:
        yield RosTransport(node)
