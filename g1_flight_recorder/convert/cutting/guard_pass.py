"""Runs a profile's guards over a bag, and keeps account of what they could judge."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Collection, Iterator
from operator import itemgetter

import numpy as np

from g1_flight_recorder.bundle.control_time import ControlCounter, ControlSpan, targets_name
from g1_flight_recorder.bundle.incident import MAX_NOTE_CHARS, Reason
from g1_flight_recorder.convert.bags.bag import Bag
from g1_flight_recorder.convert.bags.pieces import BagMessage
from g1_flight_recorder.convert.bags.recordings import BagRecording
from g1_flight_recorder.convert.bags.topics import BagTopic
from g1_flight_recorder.convert.cutting.matching import topics_for
from g1_flight_recorder.message_codes import UNAVAILABLE
from g1_flight_recorder.profile import Channel, Profile
from g1_flight_recorder.profile.channel import CONTROLLER_EVENTS, RUN_IDENTITY
from g1_flight_recorder.safety.guard_set import Event
from g1_flight_recorder.safety.watch import GuardWatch
from g1_flight_recorder.signals.role import Role

# The guards judge this much at once. Most of their cost is per batch, not per message.
BATCH_NS = 1_000_000_000
# A new run's identity applies to all the commands of its batch, so a bag of our own controller's gets short ones.
CONTROLLER_BATCH_NS = 50_000_000

_time = itemgetter(0)


class GuardPass:
    """What a profile's guards say of a bag. Each recording in it gets guards that have seen nothing.

    Attributes:
        events: By recording, on its window clock.
        control: By recording, when a policy was in control.
        examined: The guards that had their input at some time.
        not_examined: Why each of the others had none.
        unreadable: The required topics that they read, and of which nothing can be decoded.
        notes: What else the user should know, in sentences.
    """

    def __init__(self, bag: Bag, profile: Profile, progress: Callable[[float, float], None]) -> None:
        self.notes: list[str] = []
        self.unreadable: list[str] = []
        self.events: dict[BagRecording, list[Event]] = {}
        self.control: dict[BagRecording, list[ControlSpan]] = {}
        self._commands: dict[BagTopic, Role] = {}
        self._bag, self._progress = bag, progress
        self._undecodable: dict[BagTopic, int] = {}
        watch, why = GuardWatch(profile), {}
        self._topics = self._inputs(watch)
        for recording in bag.recordings:
            self.events[recording] = self._run(watch, recording)
            why = {name: detail for name, (_, detail) in watch.states().items()}
            watch = watch.anew()
        judged = {event.guard for events in self.events.values() for event in events if event.state != UNAVAILABLE}
        self.examined = [name for name in profile.guards.bits() if name in judged]
        self.not_examined = {name: why[name] for name in profile.guards.bits() if name not in judged}
        for topic, count in self._undecodable.items():
            self.notes.append(f"The guards skipped {count} messages of {topic.name} that can't be decoded.")
            self.unreadable += [topic.name] if count >= topic.count and topic.name in profile.expected_topics else []
        self.notes += self._lapses()

    def trips(self, recording: BagRecording) -> list[Reason]:
        """The requests to freeze that the guards would have made."""
        return [
            Reason(
                reason=e.guard, note=e.evidence.detail[:MAX_NOTE_CHARS], time_ns=e.time_ns, guard_bits=e.tripped_bits
            )
            for e in self.events[recording]
            if e.tripped
        ]

    def _inputs(self, watch: GuardWatch) -> list[BagTopic]:
        """The topics that the guards read."""
        found = [
            topic for name in (RUN_IDENTITY, CONTROLLER_EVENTS) for topic in topics_for(self._bag, Channel(topic=name))
        ]
        for channel in watch.profile.channels:
            for topic in topics_for(self._bag, channel):
                route = watch.route(topic.name, topic.facts.type or "")
                if topic.count and targets_name(route.role) and all(t.name == topic.name for t in self._commands):
                    self._commands[topic] = route.role
                if (route.urgent + route.patient or topic in self._commands) and topic not in found:
                    found.append(topic)
                    if schema := topic.facts.reading_schema():
                        self.notes += [f"The guard {problem}." for problem in watch.meet(topic.name, schema)]
        for topic in found:
            if topic.count and not topic.facts.reading_schema():
                self.notes.append(f"The guards can't read {topic.name}. {' '.join(topic.facts.problems)}")
                self.unreadable += [topic.name] if topic.name in watch.profile.expected_topics else []
        return [topic for topic in found if topic.count and topic.facts.reading_schema()]

    def _run(self, watch: GuardWatch, recording: BagRecording) -> list[Event]:
        origin_ns, events = recording.origin_ns, []
        schemas = {topic: schema for topic in self._topics if (schema := topic.facts.reading_schema())}
        ours = any(topic.name in (RUN_IDENTITY, CONTROLLER_EVENTS) for topic in schemas)
        counter = ControlCounter(watch.profile, self.control.setdefault(recording, []), marked=True)
        for batch in _batches(recording, schemas, CONTROLLER_BATCH_NS if ours else BATCH_NS):
            streams: dict[BagTopic, tuple[list[bytes], list[int]]] = {topic: ([], []) for topic in schemas}
            for time_ns, topic, payload in batch:
                payloads, times_ns = streams[topic]
                payloads.append(payload)
                times_ns.append(time_ns - origin_ns)
            for topic in _in_order(watch, streams):
                payloads, times_ns = streams[topic]
                watch.feed(topic.name, schemas[topic], payloads, times_ns)
                if role := self._commands.get(topic):
                    counter.feed(role, schemas[topic], payloads, np.array(times_ns, np.int64) + origin_ns)
                if lost := len(payloads) - len(schemas[topic].columns(payloads)):
                    self._undecodable[topic] = self._undecodable.get(topic, 0) + lost
            events += watch.advance(batch[-1][0] - origin_ns)
            watch.reports.clear()
            self._progress(self._bag.into_ns(recording, batch[-1][0]), self._bag.length_ns)
        # Other topics may go on after the last that the guards read, which then fell silent.
        events += watch.advance(recording.end_ns - origin_ns)
        holes = [(first_ns - origin_ns, last_ns - origin_ns) for _, first_ns, last_ns, _ in recording.damaged]
        return [
            event._replace(state=UNAVAILABLE) if any(first < event.time_ns <= last for first, last in holes) else event
            for event in events  # A silence in a damaged part of a file is not the robot's.
        ]

    def _lapses(self) -> Iterator[str]:
        """A guard that lost its input for good said nothing of the rest of that recording."""
        for recording, events in self.events.items():
            had_input = {event.guard for event in events if event.state != UNAVAILABLE}
            by_time: dict[tuple[str, str], list[str]] = {}
            for guard, last in {event.guard: event for event in events}.items():
                if guard in had_input and last.state == UNAVAILABLE:
                    into_ns = self._bag.into_ns(recording, last.time_ns + recording.origin_ns)
                    by_time.setdefault((f"{into_ns / 1e9:.1f} s", last.evidence.detail), []).append(guard)
            yield from (
                f"After {at}, the bag was not checked for {', '.join(names)}, because {why}."
                for (at, why), names in by_time.items()
            )


def _in_order(watch: GuardWatch, streams: dict[BagTopic, tuple[list[bytes], list[int]]]) -> list[BagTopic]:
    """The topics that have messages. Where a topic's definition changes, the earlier one comes first."""
    topics = [topic for topic, (payloads, _) in streams.items() if payloads]
    names = watch.in_order(topic.name for topic in topics)
    return sorted(topics, key=lambda topic: (names.index(topic.name), streams[topic][1][0]))


def _batches(recording: BagRecording, topics: Collection[BagTopic], length_ns: int) -> Iterator[list[BagMessage]]:
    """Batches that end at the same times however the file was divided, so that every form of a bag gives one result."""
    waiting: list[BagMessage] = []
    for messages in recording.batches(topics):
        waiting += messages
        while waiting[-1][0] >= (
            end_ns := waiting[0][0] - (waiting[0][0] - recording.start_ns) % length_ns + length_ns
        ):
            count = bisect_left(waiting, end_ns, key=_time)
            yield waiting[:count]
            del waiting[:count]
    if waiting:
        yield waiting
