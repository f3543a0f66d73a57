"""Reads one incident's messages from a bag. Only one window is ever in memory."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from g1_flight_recorder.bundle.evidence import MAX_LATCHED, Evidence, cut_window, plain_rows
from g1_flight_recorder.bundle.incident import ChannelFacts, Incident, Qos
from g1_flight_recorder.cdr.encode import definition_text, encode, type_name
from g1_flight_recorder.convert.bags.bag import Bag
from g1_flight_recorder.convert.bags.recordings import BagRecording
from g1_flight_recorder.convert.bags.storage import BagError
from g1_flight_recorder.convert.bags.topics import BagTopic
from g1_flight_recorder.profile import Channel
from g1_flight_recorder.safety.guard_set import Event
from g1_flight_recorder.signals.channel_roles import role_of
from g1_flight_recorder.signals.role import NO_ROLE

# What the guards said of the bag. The bag's own /guard_event, if it has one, is kept beside it.
EVENTS_TOPIC = "/cut/guard_event"
MAX_WINDOW_BYTES = 2 << 30
# Neighbours this close to a window show whether a gap reaches across its edge.
NEIGHBOURS_NS = 500_000_000

# Time on the window clock, and payload.
Timed = list[tuple[int, bytes]]


def read_window(
    bag: Bag, recording: BagRecording, incident: Incident, events: Sequence[Event], notes: list[str]
) -> Evidence:
    """An incident with its messages. This fills in what its run knows of the channels."""
    profile, kept = incident.run.profile, _messages(bag, recording, incident, notes)
    tracks: dict[str, tuple[Channel, ChannelFacts, Timed]] = {}
    added = []
    for channel in profile.recorded:
        main, *others = _by_rank(bag, channel, kept) or [None]
        facts = _facts(main, len(kept[main])) if main else ChannelFacts(type=channel.type)
        tracks[channel.topic] = channel, facts, kept[main] if main else []
        for number, other in enumerate((other for other in others if other and kept[other]), 2):
            name = f"{channel.topic}/definition_{number}"
            notes.append(f"{channel.topic} has more than one definition in a window. The other messages are on {name}.")
            windows = channel.model_dump(include={"pre_window_s", "post_window_s", "max_rate_hz", "sensitive"})
            added.append(Channel(topic=name, role="none", optional=True, **windows))
            tracks[name] = added[-1], _facts(other, len(kept[other])), kept[other]
    channels = [*profile.channels, *added]
    if events:
        ours = Channel(topic=EVENTS_TOPIC, type=type_name("GuardEvent"))
        channels = [ours, *(channel for channel in channels if channel.topic != EVENTS_TOPIC)]
        facts = ChannelFacts(type=ours.type, definition=definition_text("GuardEvent"), offered=(Qos(),))
        tracks[EVENTS_TOPIC] = ours, facts, _event_messages(incident, events)
    incident.run = incident.run.model_copy(
        update={
            "profile": profile.model_copy(update={"channels": tuple(channels)}),
            "channels": {topic: facts for topic, (_, facts, _) in tracks.items()},
        }
    )
    windows = {topic: cut_window(incident, c, *_thinned(messages, c)) for topic, (c, _, messages) in tracks.items()}
    evidence = Evidence(incident, windows)
    for topic, track in evidence.tracks.items():
        count, facts = len(track.payloads), track.facts
        if lost := count - (len(track.source.columns) if track.source else 0):
            cause = " ".join(facts.problems) or f"They don't fit the definition of {facts.type}."
            notes.append(f"{topic}: {lost} of a window's {count} messages are kept but can't be decoded. {cause}")
    return evidence


def _messages(bag: Bag, recording: BagRecording, incident: Incident, notes: list[str]) -> defaultdict[BagTopic, Timed]:
    origin_ns = recording.origin_ns
    by_name = {channel.topic: incident.window_ns(channel) for channel in incident.run.profile.recorded}
    windows = {
        topic: (by_name[topic.name][0] - NEIGHBOURS_NS, by_name[topic.name][1] + NEIGHBOURS_NS)
        for topic in bag.topics
        if topic.name in by_name
    }
    kept, sizes = defaultdict[BagTopic, Timed](list), Counter[BagTopic]()
    for start_ns, end_ns in sorted(set(windows.values())):
        topics = {topic for topic, window in windows.items() if window == (start_ns, end_ns)}
        for topic in topics:
            kept[topic] = _latched(bag, recording, topic, start_ns) if topic.facts.latched else []
        for batch in recording.batches(topics, start_ns + origin_ns, end_ns + origin_ns):
            for time_ns, topic, payload in batch:
                if topic in topics:
                    kept[topic].append((time_ns - origin_ns, payload))
                    sizes[topic] += len(payload)
            while sizes.total() > MAX_WINDOW_BYTES:
                ((largest, _),) = sizes.most_common(1)
                notes.append(_left_out(largest, incident, bag.into_ns(recording, incident.t0_ns + origin_ns)))
                topics.discard(largest)
                del kept[largest], sizes[largest]
    return kept


def _left_out(topic: BagTopic, incident: Incident, into_ns: int) -> str:
    """A camera gives way to the other topics. Raises BagError for a topic that the analysis would miss."""
    problem = f"The window at {into_ns / 1e9:.3f} s has over {MAX_WINDOW_BYTES >> 30} GiB"
    channel = next(channel for channel in incident.run.profile.recorded if channel.topic == topic.name)
    if role_of(channel, topic.facts.type) is not NO_ROLE:
        raise BagError(f"{problem}, most of it on {topic.name}. Shorten it with --pre and --post.")
    return f"{problem}, so {topic.name} is left out. A shorter window, by --pre and --post, can hold it."


def _latched(bag: Bag, recording: BagRecording, topic: BagTopic, start_ns: int) -> Timed:
    """What was latched before a time. A simulator that starts over doesn't send it again."""
    count = MAX_LATCHED if _is_static_tf(topic) else max(topic.facts.publishers_seen, 1)
    if found := recording.latest(topic, start_ns + recording.origin_ns, count):
        return [(time_ns - recording.origin_ns, payload) for time_ns, _, payload in found]
    files = {piece.file for stretch in recording.stretches for piece in stretch.pieces}
    for earlier in reversed(bag.recordings[: bag.recordings.index(recording)]):
        if earlier.stretches[-1].pieces[-1].file not in files:
            break
        if found := earlier.latest(topic, earlier.end_ns, count):
            return [(start_ns, payload) for _, _, payload in found]
        files |= {piece.file for stretch in earlier.stretches for piece in stretch.pieces}
    return []


def _is_static_tf(topic: BagTopic) -> bool:
    return topic.facts.latched and topic.facts.type == "tf2_msgs/msg/TFMessage"


def _facts(topic: BagTopic, count: int) -> ChannelFacts:
    """rosbag2 lists only the publishers that it saw at first, and each static transform may have its own."""
    publishers = max(topic.facts.publishers_seen, count if _is_static_tf(topic) else 0)
    return topic.facts.model_copy(update={"publishers_seen": publishers})


def _by_rank(bag: Bag, channel: Channel, kept: defaultdict[BagTopic, Timed]) -> Sequence[BagTopic | None]:
    """The definitions of a channel's topic: first that of the profile's type, then by their share of the window."""
    topics = [topic for topic in bag.topics if topic.name == channel.topic]
    return sorted(topics, key=lambda topic: (channel.type not in (None, topic.facts.type), -len(kept[topic])))


def _event_messages(incident: Incident, events: Sequence[Event]) -> Timed:
    """The guards' events in a window, after the state that each was in when it opened."""
    start_ns, end_ns = incident.window_ns()
    before = {event.guard: event for event in events if event.time_ns <= start_ns}
    inside = [event for event in events if start_ns < event.time_ns <= end_ns]
    return [
        (
            max(e.time_ns, start_ns + 1),
            encode("GuardEvent", **e._replace(action="record").message(incident.run.clock_id)),
        )
        for e in (*before.values(), *inside)
    ]


def _thinned(messages: Timed, channel: Channel) -> tuple[NDArray[Any], list[bytes]]:
    """Rows with no sequence numbers and their payloads, at no more than the channel's `max_rate_hz`."""
    times_ns = np.array([time_ns for time_ns, _ in messages], np.int64)
    kept: NDArray[np.intp] = np.arange(len(messages))
    if channel.max_rate_hz:
        kept = np.fromiter(_due_rows(times_ns.tolist(), round(1e9 / channel.max_rate_hz)), np.intp)
    rows = plain_rows(times_ns[kept])
    rows["skipped"] = np.diff(kept, prepend=-1) - 1
    return rows, [messages[row][1] for row in kept.tolist()]


def _due_rows(times_ns: list[int], period_ns: int) -> Iterator[int]:
    """As in the recorder, a little early is fine, or jitter would thin a topic that is already at the limit."""
    due_ns = min(times_ns, default=0)
    for row, time_ns in enumerate(times_ns):
        if time_ns + period_ns // 8 >= due_ns:
            due_ns = max(time_ns, due_ns) + period_ns
            yield row
