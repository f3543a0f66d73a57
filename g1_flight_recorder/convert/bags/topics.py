"""Gives each channel of a recording its topic, its definition and its QoS."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

import yaml
import zstandard

from g1_flight_recorder.bundle.bag import PREFIX
from g1_flight_recorder.bundle.incident import ChannelFacts, Qos
from g1_flight_recorder.cdr.schema import full_name
from g1_flight_recorder.convert.bags.definitions import find_definition
from g1_flight_recorder.convert.bags.files import ZSTD_MAGIC
from g1_flight_recorder.convert.bags.storage import StoredChannel

MAX_MESSAGE_BYTES = 1 << 30
MAX_QOS_CHARS = 1 << 16
MAX_TOPIC_CHARS = 180


@dataclass(eq=False)
class BagTopic:
    """The messages of one topic that have one definition. A topic whose type changed has several of these.

    Attributes:
        compressed: rosbag2 compressed each message. Only metadata.yaml says so, and that may be lost.
        count: How many messages the files hold, copies included.
        sample: One of them.
    """

    name: str
    facts: ChannelFacts
    compressed: bool = False
    count: int = 0
    sample: bytes = b""


class TopicTable:
    """Collects the channels of all files. Topics under /recorded/, as in a bundle, go by their first names.

    Attributes:
        topics: Every topic that can be cut.
    """

    def __init__(self, notes: list[str]) -> None:
        self.topics: list[BagTopic] = []
        self._notes = notes
        self._names: dict[str, str] = {}
        self._known: dict[StoredChannel, BagTopic | None] = {}

    def is_new(self, stored: StoredChannel) -> bool:
        """Whether `add` has a use for some of a channel's messages."""
        return stored not in self._known

    def add(self, stored: StoredChannel, samples: Sequence[bytes]) -> BagTopic | None:
        """The topic of a channel, or None if it has to be left out."""
        if stored not in self._known:
            topic = self._topic(stored, samples)
            if not samples:  # Another file may have some.
                return topic
            self._known[stored] = topic
        return self._known[stored]

    def rename(self, names: Mapping[str, str]) -> None:
        """Give some topics other names."""
        for topic in self.topics:
            topic.name = names.get(topic.name, topic.name)

    def _topic(self, stored: StoredChannel, samples: Sequence[bytes]) -> BagTopic | None:
        if stored.message_encoding.lower() != "cdr":
            encoding = stored.message_encoding or "not given"
            self._notes.append(f"{stored.topic} is left out: its encoding is {encoding}, and only CDR is read.")
            return None
        # A recorder of plain DDS has the type's name as unitree_hg::msg::dds_::LowState_.
        kind = full_name(re.sub(r"::dds_::(\w+)_$", r"::\1", stored.type).replace("::", "/"))
        plain = [unpacked(sample) for sample in samples]
        definition, problem = find_definition(kind, stored, plain)
        offered = _offered(stored.qos)
        facts = ChannelFacts(
            type=kind or None,
            encoding=definition.encoding,
            definition=definition.text,
            offered=offered,
            publishers_seen=len(offered),
            problems=(problem,) if problem else (),
        )
        name = self._valid_name(stored.topic)
        topic = next((each for each in self.topics if each.name == name and _alike(each.facts, facts)), None)
        if not topic:
            self.topics.append(topic := BagTopic(name, facts))
        elif len(offered) > len(topic.facts.offered):
            topic.facts = facts
        topic.compressed |= plain != list(samples)
        topic.sample = topic.sample or (plain[-1] if plain else b"")
        return topic

    def _valid_name(self, given: str) -> str:
        full = re.sub(f"^{PREFIX}/", "/", "/" + given.lstrip("/"))
        if full not in self._names:
            parts = (re.sub(r"^(?=\d)|\W", "_", part, flags=re.ASCII) for part in full.split("/") if part)
            name = ("/" + "/".join(parts))[:MAX_TOPIC_CHARS].rstrip("/") or "/_"
            while name in self._names.values():
                name += "_"
            if name != full:
                self._notes.append(f"{given} is called {name}, since a ROS topic can't have its name.")
            self._names[full] = name
        return self._names[full]


def unpacked(payload: bytes) -> bytes:
    """A message without rosbag2's compression. One that can't be unpacked stays as it is, and won't decode."""
    if payload.startswith(ZSTD_MAGIC):  # CDR begins with a zero.
        with suppress(zstandard.ZstdError):
            if (size := zstandard.frame_content_size(payload)) <= MAX_MESSAGE_BYTES:
                return zstandard.decompress(payload, MAX_MESSAGE_BYTES if size < 0 else size)
    return payload


def _alike(one: ChannelFacts, other: ChannelFacts) -> bool:
    """Whether two definitions differ in no more than comments and constants."""
    first, second = one.reading_schema(), other.reading_schema()
    same = first.types == second.types if first and second else one.definition == other.definition
    return one.type == other.type and same


def _offered(text: str) -> tuple[Qos, ...]:
    """The policies are numbers up to Iron, and words from Jazzy on."""
    with suppress(yaml.YAMLError, ValueError, TypeError, AttributeError, RecursionError):
        return tuple(
            Qos(
                reliable=entry.get("reliability") not in (2, "best_effort"),
                latched=entry.get("durability") in (1, "transient_local"),
            )
            for entry in yaml.safe_load(text[:MAX_QOS_CHARS])
        )
    return ()
