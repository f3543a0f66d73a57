"""Who publishes what, from DDS's discovery, and ROS's names for DDS's topics and types."""

from __future__ import annotations

import ctypes as c
import re
from collections.abc import Iterator
from typing import Any

from g1_flight_recorder.nodes.transport import libddsc
from g1_flight_recorder.nodes.transport.base import Endpoint
from g1_flight_recorder.nodes.transport.libddsc import SAMPLE_INFO, checked, library

TOPIC_PREFIX = "rt"
MAX_NAME_CHARS = 100
# A publisher's number, from 1 up to this, comes from the handle by which Cyclone names a message's writer.
PUBLISHER_NUMBERS = 0xFFFF


def dds_type_name(type_name: str) -> str:
    """`unitree_hg/msg/LowState` as `unitree_hg::msg::dds_::LowState_`. A name that is not ROS's stays as it is."""
    return re.sub(r"^(\w+)/(\w+)/(\w+)$", r"\1::\2::dds_::\3_", type_name)


def _ros_type_name(dds_name: str) -> str:
    return re.sub(r"^(\w+)::(\w+)::dds_::(\w+)_$", r"\1/\2/\3", dds_name)


def _property(qos: int, name: bytes) -> str:
    value = c.c_char_p()
    if not library().dds_qget_prop(qos, name, c.byref(value)):
        return ""
    text = (value.value or b"").decode(errors="replace")
    library().dds_free(value)
    return "".join(filter(str.isprintable, text))[-MAX_NAME_CHARS:]


class Graph:
    """Follows the built-in topics, which Cyclone fills from discovery at no cost to anyone else."""

    def __init__(self, participant: int) -> None:
        self._participants, self._publications = (
            checked(library().dds_create_reader(participant, topic, None, None), "read its discovery")
            for topic in (libddsc.PARTICIPANTS, libddsc.PUBLICATIONS)
        )
        self._programs: dict[bytes, tuple[str, str]] = {}
        self._topic_of: dict[int, str] = {}
        self._by_topic: dict[str, dict[int, Endpoint]] = {}
        self._info = c.create_string_buffer(SAMPLE_INFO.size)
        self._take = library().dds_take

    def by_topic(self) -> dict[str, dict[int, Endpoint]]:
        """The publishers of each topic that has any and that ROS could name, by that name."""
        for sample, handle, alive in self._news(self._publications, libddsc.EndpointSample):
            if (topic := self._topic_of.pop(handle, None)) is not None:
                del self._by_topic[topic][handle]
                if not self._by_topic[topic]:
                    del self._by_topic[topic]
            if alive and (name := sample.topic_name.decode(errors="replace")).startswith(f"{TOPIC_PREFIX}/"):
                self._topic_of[handle] = topic = name.removeprefix(TOPIC_PREFIX)
                self._by_topic.setdefault(topic, {})[handle] = self._endpoint(sample, handle)
        return self._by_topic

    def _endpoint(self, sample: libddsc.EndpointSample, handle: int) -> Endpoint:
        reliability, durability = c.c_int32(libddsc.RELIABLE), c.c_int32()
        library().dds_qget_reliability(sample.qos, c.byref(reliability), None)
        library().dds_qget_durability(sample.qos, c.byref(durability))
        return Endpoint(
            bytes(sample.guid),
            handle % PUBLISHER_NUMBERS + 1,
            _ros_type_name(sample.type_name.decode(errors="replace")),
            reliability.value == libddsc.RELIABLE,
            durability.value >= libddsc.TRANSIENT_LOCAL,
            *self._program(bytes(sample.participant_guid)),
        )

    def _program(self, guid: bytes) -> tuple[str, str]:
        """The name of a participant's program, and where it runs. Cyclone DDS announces them, and Fast DDS doesn't."""
        for sample, _, alive in self._news(self._participants, libddsc.ParticipantSample):
            self._programs.pop(bytes(sample.guid), None)
            if alive:
                name, pid, host = (_property(sample.qos, key) for key in (b"__ProcessName", b"__Pid", b"__Hostname"))
                self._programs[bytes(sample.guid)] = name.rpartition("/")[2], f"process {pid} on {host}" if pid else ""
        return self._programs.get(guid, ("", ""))

    def _news(self, reader: int, kind: Any) -> Iterator[tuple[Any, int, bool]]:
        """Each sample, which is lent until the next, with its instance's handle and whether that is still there."""
        while True:
            loan, info = c.c_void_p(), self._info
            if self._take(reader, c.byref(loan), info, 1, 1) < 1:
                return
            state, valid, _, handle, _ = SAMPLE_INFO.unpack(info)
            yield kind.from_address(loan.value), handle, valid and state == libddsc.ALIVE
            library().dds_return_loan(reader, c.byref(loan), 1)
