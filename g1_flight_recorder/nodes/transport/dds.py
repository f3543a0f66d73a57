"""The transport on plain Cyclone DDS. It uses the names that ROS would, so ROS nodes are reached too."""

from __future__ import annotations

import ctypes as c
import json
import sys
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from itertools import repeat

from g1_common.errors import G1Error
from g1_common.process import as_type_of
from g1_flight_recorder.cdr.definitions import Definition, installed_definition, unitree_definition
from g1_flight_recorder.cdr.encode import PACKAGE, definition_text
from g1_flight_recorder.cdr.layout import DecodeError
from g1_flight_recorder.nodes.transport import libddsc
from g1_flight_recorder.nodes.transport.base import (
    Client,
    Delivery,
    Endpoint,
    Fields,
    Publisher,
    Service,
    Taken,
    Transport,
    Value,
    relative_name,
)
from g1_flight_recorder.nodes.transport.calls import TopicClient, serve_on_topics
from g1_flight_recorder.nodes.transport.dds_graph import PUBLISHER_NUMBERS, TOPIC_PREFIX, Graph, dds_type_name
from g1_flight_recorder.nodes.transport.libddsc import SAMPLE_INFO, checked, library

BATCH = 256
_OWN_TOPIC = "g1_flight_recorder/octet"


def _create(participant: int, kind: str, topic: int, delivery: Delivery) -> int:
    """A reader or a writer."""
    dds = library()
    qos = dds.dds_create_qos()
    dds.dds_qset_history(qos, libddsc.KEEP_LAST, delivery.depth)
    dds.dds_qset_reliability(qos, delivery.reliable, 0)
    dds.dds_qset_durability(qos, delivery.latched)
    dds.dds_qset_durability_service(qos, 0, libddsc.KEEP_LAST, delivery.depth, *[libddsc.UNLIMITED] * 3)
    entity = getattr(dds, f"dds_create_{kind}")(participant, topic, qos, None)
    dds.dds_delete_qos(qos)
    return checked(entity, f"make a {kind}")


class _Subscription:
    def __init__(self, reader: int) -> None:
        self.reader, self._dds = reader, library()
        self._messages, self._infos = (c.c_size_t * BATCH)(), c.create_string_buffer(BATCH * SAMPLE_INFO.size)

    @cached_property
    def condition(self) -> int:
        """Made only for those that are waited on, since it costs something for every message."""
        return checked(self._dds.dds_create_readcondition(self.reader, libddsc.ANY_STATE), "make a condition")

    def take(self, most: int) -> list[Taken]:
        dds, taken = self._dds, list[Taken]()
        while wanted := min(most - len(taken), BATCH):
            count = dds.dds_takecdr(self.reader, self._messages, wanted, self._infos, libddsc.ANY_STATE)
            if count <= 0:
                break
            messages = self._messages[:count]
            sizes = list(map(dds.ddsi_serdata_size, messages))
            payloads = list(map(bytes, sizes))  # Each is filled in place, before anything else can see it.
            deque(map(dds.ddsi_serdata_to_ser, messages, repeat(0), sizes, payloads), 0)
            deque(map(dds.ddsi_serdata_unref, messages), 0)
            taken += [
                (payload, 0, send_ns if send_ns > 0 else 0, 0, writer % PUBLISHER_NUMBERS + 1)
                for payload, (_, valid, send_ns, _, writer) in zip(payloads, SAMPLE_INFO.iter_unpack(self._infos))  # noqa: B905
                if valid  # The others only say that a writer has gone.
            ]
            if count < wanted:
                break
        return taken

    def close(self) -> None:
        self._dds.dds_delete(self.reader)


class _Publisher:
    def __init__(self, writer: int, opaque_type: int) -> None:
        self._writer, self._type, self._dds = writer, opaque_type, library()

    def publish(self, payload: bytes) -> None:
        payload += bytes(-len(payload) % 4)
        whole = c.byref(libddsc.Iovec(payload, len(payload)))
        if not (
            message := self._dds.ddsi_serdata_from_ser_iov(self._type, libddsc.WHOLE_SAMPLE, 1, whole, len(payload))
        ):
            raise G1Error(f"A message that starts with {payload[:4].hex()} is not CDR, and can't be published.")
        checked(self._dds.dds_writecdr(self._writer, message), "publish")

    def get_subscription_count(self) -> int:
        return max(int(self._dds.dds_get_matched_subscriptions(self._writer, None, 0)), 0)


class DdsTransport(Transport):
    """One participant."""

    def __init__(self, participant: int, interface: str, name: str, namespace: str, parameters: Fields) -> None:
        self.middleware, self.interface, self.name, self.namespace = "cyclonedds", interface, name, namespace
        self.stamps_arrivals, self.takes_any_type = False, True
        self._participant, self._parameters = participant, parameters
        self.uses_sim_time = self.parameter("use_sim_time", False, "")
        self._graph = Graph(participant)
        self._topics: dict[tuple[str, str], int] = {}
        self._wait_sets: dict[tuple[_Subscription, ...], int] = {}
        self._listeners: dict[_Subscription, Callable[[bytes], None]] = {}

    def parameter(self, name: str, default: Value, description: str) -> Value:
        return as_type_of(default, self._parameters.get(name, default), name)

    def log(self, line: str, *, warning: bool = False) -> None:
        with suppress(OSError):  # The terminal may be gone.
            level = "WARN" if warning else "INFO"
            print(f"[{level}] [{time.time():.3f}] [{self.name}]: {line}", file=sys.stderr, flush=True)

    def resolve(self, topic: str) -> str:
        name = relative_name(topic)
        return name if name.startswith("/") else f"{self.namespace.rstrip('/')}/{name}"

    def topics(self) -> list[str]:
        prefix = self.namespace.rstrip("/")
        return [name.removeprefix(prefix) for name in self._graph.by_topic() if name.startswith(f"{prefix}/")]

    def publishers(self, topic: str) -> list[Endpoint]:
        return list(self._graph.by_topic().get(self.resolve(topic), {}).values())

    def count_publishers(self, topic: str) -> int:
        return len(self._graph.by_topic().get(self.resolve(topic), ()))

    def definition(self, type_name: str) -> Definition:
        """A sourced workspace's definition if there is one, and otherwise Unitree's or the standard one."""
        if not type_name.startswith(PACKAGE):
            with suppress(DecodeError, ValueError):
                return installed_definition(type_name)
        with suppress(DecodeError, OSError):
            return unitree_definition(type_name) or Definition("ros2msg", definition_text(type_name))
        raise G1Error(
            f"The definition of {type_name} is not known, so its messages are stored and can't be decoded. To add it, "
            "put its .msg files in DIR/share/PACKAGE/msg/ and add DIR to AMENT_PREFIX_PATH."
        )

    def subscribe(self, topic: str, type_name: str, delivery: Delivery) -> _Subscription:
        return _Subscription(
            _create(self._participant, "reader", self._topic(self.resolve(topic), type_name), delivery)
        )

    def wait(self, subscriptions: Sequence[_Subscription], timeout_s: float) -> None:
        dds, key = library(), tuple(subscriptions)
        if key not in self._wait_sets:
            self._wait_sets[key] = checked(dds.dds_create_waitset(self._participant), "make a wait set")
            for subscription in key:
                dds.dds_waitset_attach(self._wait_sets[key], subscription.condition, 0)
        dds.dds_waitset_wait(self._wait_sets[key], None, 0, max(round(timeout_s * 1e9), 0))

    def publisher(self, topic: str, type_name: str, delivery: Delivery, *, shared: bool = False) -> Publisher:
        handle = self._topic(topic if shared else self.resolve(topic), type_name)
        return _Publisher(_create(self._participant, "writer", handle, delivery), self._opaque_type)

    def listen(self, topic: str, type_name: str, delivery: Delivery, callback: Callable[[bytes], None]) -> None:
        self._listeners[self.subscribe(topic, type_name, delivery)] = callback

    def serve(self, service: Service, answer: Callable[[Fields], Fields]) -> None:
        serve_on_topics(self, service, answer)

    def client(self, service: Service) -> Client:
        return TopicClient(self, service)

    def spin(self, timeout_s: float) -> None:
        self.wait(list(self._listeners), timeout_s)
        for subscription, callback in list(self._listeners.items()):
            for payload, *_ in subscription.take(BATCH):
                callback(payload)

    def _topic(self, name: str, type_name: str) -> int:
        if (key := (TOPIC_PREFIX + name, dds_type_name(type_name))) not in self._topics:
            self._topics[key] = libddsc.create_topic(self._participant, *key)
        return self._topics[key]

    @cached_property
    def _opaque_type(self) -> int:
        """Bytes become a message only through a type, and version 0.10 shows one only in a message that it delivers."""
        dds, topic = library(), libddsc.create_topic(self._participant, _OWN_TOPIC, "octet")
        reader, writer = (_create(self._participant, kind, topic, Delivery(1, False)) for kind in ("reader", "writer"))
        checked(dds.dds_write(writer, b"\0"), "publish")
        message = c.c_void_p()
        dds.dds_takecdr(reader, c.byref(message), 1, c.create_string_buffer(SAMPLE_INFO.size), libddsc.ANY_STATE)
        if not message.value:
            raise G1Error("Cyclone DDS did not deliver a message within this process, so nothing can be published.")
        found = int(libddsc.Serdata.from_address(message.value).type)
        dds.ddsi_serdata_unref(message)
        for entity in (writer, reader):
            dds.dds_delete(entity)
        return found


def _settings(args: Sequence[str]) -> tuple[str, Fields]:
    """The namespace and the parameters in a node's arguments, which are written as for ROS."""
    namespace, parameters, words = "/", {}, iter(word for word in args if word != "--ros-args")
    for flag in words:
        name, given, value = next(words, "").partition(":=")
        if flag == "-r" and name == "__ns":
            namespace = "/" + value.strip("/")
        elif flag == "-p" and given:
            parameters[name] = value
            with suppress(ValueError):
                parameters[name] = json.loads(value)
        else:
            raise G1Error(
                f"Plain DDS has no {flag} {name}{given}{value}. It takes only -p NAME:=VALUE and -r __ns:=NAMESPACE. "
                "To record a topic of another name, change the profile."
            )
    return namespace, parameters


@contextmanager
def open_dds(name: str, interface: str, args: Sequence[str] = ()) -> Iterator[Transport]:
    """Join the domain ROS_DOMAIN_ID on one network interface."""
    settings, domain = _settings(args), libddsc.create_domain(interface)
    try:
        participant = checked(library().dds_create_participant(libddsc.domain_id(), None, None), "join the domain")
        yield DdsTransport(participant, interface, name, *settings)
    finally:
        library().dds_delete(domain)
