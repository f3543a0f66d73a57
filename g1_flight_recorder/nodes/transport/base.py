"""What a node needs of the network. Messages are CDR bytes, and topics are named as in a profile."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol, TypeAlias, TypeVar

from g1_flight_recorder.cdr.definitions import Definition

CLOCK, CLOCK_TYPE = "/clock", "rosgraph_msgs/msg/Clock"

# A payload, its arrival and its sending on the wall clock, its sequence number, and its publisher's `number`.
# What is unknown is 0. A plain tuple, because one is made for every message.
Taken: TypeAlias = tuple[bytes, int, int, int, int]
Fields: TypeAlias = dict[str, Any]
Value = TypeVar("Value", str, int, float, bool)


def relative_name(topic: str) -> str:
    """A profile's topics lie under the node's namespace, so one profile serves several robots. The clock is shared."""
    return topic if topic == CLOCK else topic.lstrip("/")


class Delivery(NamedTuple):
    """The QoS of a publisher or a subscription."""

    depth: int
    reliable: bool = True
    latched: bool = False


LATCHED = Delivery(1, latched=True)


class Endpoint(NamedTuple):
    """Someone's publisher.

    Attributes:
        guid: Its first 12 bytes name the participant, which is usually the process.
        number: What its messages carry as their publisher, on a transport whose messages carry one.
        name: Its ROS node, or on plain DDS its program. Empty if that is unknown.
        where: The process id and the computer, if known.
    """

    guid: bytes
    number: int
    type: str
    reliable: bool
    latched: bool
    name: str
    where: str = ""


class Service(NamedTuple):
    """A service. `request` has each field of a request with its empty value."""

    name: str
    type: str
    request: Fields


class Subscription(Protocol):
    """Holds messages until they are taken. Waking up for each one would cost several times more."""

    def take(self, most: int) -> list[Taken]:
        """What has arrived, oldest first. With a bound, a flood on one topic can't keep the others waiting."""

    def close(self) -> None:
        """Unsubscribe."""


class Publisher(Protocol):
    """Never waits for a subscriber."""

    def publish(self, payload: bytes) -> None:
        """Publish one message."""

    def get_subscription_count(self) -> int:
        """How many subscriptions it has found."""


class Call(Protocol):
    """A request that was sent. Its reply comes during `Transport.spin`."""

    def reply(self) -> Fields | None:
        """The reply, once it has come."""

    def forget(self) -> None:
        """Stop waiting for the reply."""


class Client(Protocol):
    """Calls one service, and never waits."""

    def is_ready(self) -> bool:
        """Whether a server has been found."""

    def call(self, request: Fields) -> Call:
        """Send a request."""


class Transport(ABC):
    """One node's place on the network.

    Attributes:
        middleware: Such as `rmw_fastrtps_cpp`.
        interface: The network interface of plain DDS. None under ROS.
        stamps_arrivals: Whether a message says when it arrived.
        takes_any_type: Whether it can subscribe to a type whose definition it doesn't know.
    """

    middleware: str
    interface: str | None
    name: str
    namespace: str
    stamps_arrivals: bool
    takes_any_type: bool
    uses_sim_time: bool

    def command(self, words: str) -> str:
        """For messages: a `g1-incident` command with the options by which it would reach this node."""
        interface = f" --interface {self.interface}" if self.interface else ""
        return f"g1-incident {words}{interface}{f' --namespace {self.namespace}' if self.namespace != '/' else ''}"

    @abstractmethod
    def parameter(self, name: str, default: Value, description: str) -> Value:
        """A setting that the node was started with."""

    @abstractmethod
    def log(self, line: str, *, warning: bool = False) -> None:
        """Tell the user."""

    @abstractmethod
    def resolve(self, topic: str) -> str:
        """A topic's name on the network."""

    @abstractmethod
    def topics(self) -> list[str]:
        """The topics under the namespace that have a publisher."""

    @abstractmethod
    def publishers(self, topic: str) -> list[Endpoint]:
        """A topic's publishers."""

    @abstractmethod
    def count_publishers(self, topic: str) -> int:
        """How many `publishers` would give, at less cost."""

    @abstractmethod
    def definition(self, type_name: str) -> Definition:
        """A type's definition. Raises G1Error if it is not known."""

    @abstractmethod
    def subscribe(self, topic: str, type_name: str, delivery: Delivery) -> Subscription:
        """Raises G1Error if that can't be done for this type."""

    @abstractmethod
    def wait(self, subscriptions: Sequence[Any], timeout_s: float) -> None:
        """Return when one of the subscriptions has a message, or after `timeout_s`."""

    @abstractmethod
    def publisher(self, topic: str, type_name: str, delivery: Delivery, *, shared: bool = False) -> Publisher:
        """With `shared`, the topic lies outside the namespace."""

    @abstractmethod
    def listen(self, topic: str, type_name: str, delivery: Delivery, callback: Callable[[bytes], None]) -> None:
        """Have `spin` give each of a quiet topic's messages to `callback`."""

    @abstractmethod
    def serve(self, service: Service, answer: Callable[[Fields], Fields]) -> None:
        """Have `spin` answer a service, for clients on either transport."""

    @abstractmethod
    def client(self, service: Service) -> Client:
        """A client, for a server on either transport."""

    @abstractmethod
    def spin(self, timeout_s: float) -> None:
        """Handle at least one message, request or reply, if any comes within `timeout_s`. Use one thread for it."""
