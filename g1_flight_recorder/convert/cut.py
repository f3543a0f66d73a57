"""Makes bundles from an ordinary recording. Only one incident's window is ever in memory."""

from __future__ import annotations

import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import ValidationError

from g1_flight_recorder.bundle import open_bundle
from g1_flight_recorder.bundle.evidence import Evidence, cut_window
from g1_flight_recorder.bundle.files import MANIFEST, MCAP
from g1_flight_recorder.bundle.ids import IdSource
from g1_flight_recorder.bundle.incident import MAX_NOTE_CHARS, ChannelFacts, Incident, Origin, Qos, Reason, Run
from g1_flight_recorder.bundle.records import ROW, Record
from g1_flight_recorder.bundle.writer import commit
from g1_flight_recorder.cdr.encode import definition_text, encode, type_name
from g1_flight_recorder.cdr.layout import DecodeError
from g1_flight_recorder.cdr.schema import Schema, schema_for
from g1_flight_recorder.convert.rosbag import Bag, BagError
from g1_flight_recorder.host import SIM_CLOCK
from g1_flight_recorder.profile import Channel, Profile, parse_profile
from g1_flight_recorder.profile.channel import CONTROLLER_EVENTS, RUN_IDENTITY
from g1_flight_recorder.recorder.requests import join
from g1_flight_recorder.safety.guard_set import Event
from g1_flight_recorder.safety.watch import GuardWatch, run_guards

# What the guards said of the bag. The bag's own /guard_event, if it has one, is kept beside it.
EVENTS_TOPIC = "/cut/guard_event"
BAG_CLOCK = "bag"
# A log time before the year 2000 is a simulator's.
FIRST_WALL_NS = 946_684_800 * 10**9
MAX_WINDOW_BYTES = 2 << 30
# Neighbours this close to a window show whether a gap reaches across its edge.
NEIGHBOURS_NS = 500_000_000


class Cutter:
    """Cuts one bag. Window time is log time from the bag's start, or the log time itself if that is simulated.

    Args:
        profile: Its guards, windows and channels. None: every topic, with the default windows.
        all_topics: Keep the topics that the profile doesn't list too.

    Attributes:
        notes: What the user should know, in sentences.
    """

    def __init__(self, bag: Bag, profile: Profile | None, *, all_topics: bool = False) -> None:
        self.notes: list[str] = []
        self._bag = bag
        self._offset_ns = bag.start_ns if bag.start_ns >= FIRST_WALL_NS else 0
        self._profile = self._fitted(profile, all_topics)
        self._events: list[Event] = []
        self._latched: defaultdict[str, deque[tuple[int, bytes]]] = defaultdict(deque)
        self._latched_until_ns = -1

    def window_ns(self, log_ns: int) -> int:
        """A log time on the window clock."""
        return log_ns - self._offset_ns

    def trips(self, reached: Callable[[int], None]) -> list[Reason]:
        """Run the guards over the whole bag. `reached` is told each message's log time."""
        watch, schemas = GuardWatch(self._profile), {}
        listed = {channel.topic for channel in self._profile.channels}
        for topic, facts in self._bag.facts.items():
            route = watch.route(topic, facts.type or "") if topic in listed else None
            if topic in (CONTROLLER_EVENTS, RUN_IDENTITY) or (route and route.urgent + route.patient):
                try:
                    if facts.encoding != "ros2msg" or not facts.definition:
                        raise DecodeError("there is no .msg definition of its type")
                    schemas[topic] = schema_for(facts.type or "", facts.definition)
                except DecodeError as error:
                    self.notes.append(f"The guards can't read {topic}: {error}.")

        def stream() -> Iterator[tuple[str, str, Schema, bytes, int]]:
            for topic, log_ns, payload in self._bag.messages(schemas):
                reached(log_ns)
                yield topic, schemas[topic].type_name, schemas[topic], payload, self.window_ns(log_ns)

        self._events = list(run_guards(self._profile, stream()))
        armed = {event.guard for event in self._events}
        if blind := [name for name in self._profile.guards.bits() if name not in armed]:
            self.notes.append(f"These guards never saw a healthy input, so they could not trip: {', '.join(blind)}.")
        if not armed:
            raise BagError(f"{' '.join(self.notes)} The bag has: {', '.join(self._bag.facts)}.")
        return [
            Reason(
                reason=e.guard, note=e.evidence.detail[:MAX_NOTE_CHARS], time_ns=e.time_ns, guard_bits=e.tripped_bits
            )
            for e in self._events
            if e.tripped
        ]

    def incidents(self, reasons: Iterable[Reason], *, merge: bool = True) -> list[Incident]:
        """The incidents that a recorder would have made of these requests."""
        profile, facts = self._profile, dict(self._bag.facts)
        if self._events:
            ours = Channel(topic=EVENTS_TOPIC, type=type_name("GuardEvent"))
            others = (channel for channel in profile.channels if channel.topic != EVENTS_TOPIC)
            profile = profile.model_copy(update={"channels": (ours, *others)})
            facts[EVENTS_TOPIC] = ChannelFacts(
                type=ours.type, definition=definition_text("GuardEvent"), offered=(Qos(),)
            )
        run = Run(
            profile=profile,
            clock_id=BAG_CLOCK if self._offset_ns else SIM_CLOCK,
            log_offset_ns=self._offset_ns,
            origin=Origin(kind="cut", source=str(self._bag.path.resolve())),
            channels={c.topic: facts.get(c.topic, ChannelFacts(type=c.type)) for c in profile.recorded},
        )
        ids, now_ns = IdSource(), time.time_ns()
        found: list[Incident] = []
        for reason in sorted(reasons, key=lambda reason: reason.time_ns):
            if merge and found and reason.time_ns <= found[-1].window_ns()[1]:
                join(found[-1], reason)
            else:
                name = ids.next(reason.time_ns + self._offset_ns if self._offset_ns else now_ns)
                found.append(
                    Incident(incident_id=name, run=run, created_wall_ns=now_ns, t0_ns=reason.time_ns, reasons=[reason])
                )
        for incident in found:
            self._note_edges(incident)
        return found

    def write(self, incident: Incident, directory: Path) -> Path:
        """Commit one of `incidents`. Call it in their order."""
        channels = incident.run.profile.recorded
        windows = {channel.topic: incident.window_ns(channel) for channel in channels}
        first_ns = min(start_ns for start_ns, _ in windows.values()) - NEIGHBOURS_NS + self._offset_ns
        last_ns = max(end_ns for _, end_ns in windows.values()) + NEIGHBOURS_NS + self._offset_ns
        topics = [
            topic for topic in windows if topic in self._bag.facts and not (self._events and topic == EVENTS_TOPIC)
        ]
        latched = [topic for topic in topics if self._bag.facts[topic].latched]
        self._hold_latched(latched, first_ns)
        kept = defaultdict(list, {topic: list(self._latched[topic]) for topic in latched})
        size = 0
        for topic, log_ns, payload in self._bag.messages(topics, first_ns, last_ns):
            time_ns, (start_ns, end_ns) = self.window_ns(log_ns), windows[topic]
            if topic in latched or start_ns - NEIGHBOURS_NS < time_ns <= end_ns + NEIGHBOURS_NS:
                kept[topic].append((time_ns, payload))
                if (size := size + len(payload)) > MAX_WINDOW_BYTES:
                    raise BagError(
                        f"The window at {incident.t0_ns / 1e9:.3f} s has over {MAX_WINDOW_BYTES >> 30} GiB. "
                        "Give a profile with shorter windows, or without the largest topics."
                    )
        messages = {c.topic: cut_window(incident, c, *_records(kept[c.topic], c)) for c in channels}
        if self._events:
            messages[EVENTS_TOPIC] = cut_window(incident, channels[0], *_records(self._said(incident), channels[0]))
        return commit(Evidence(incident, messages), directory)

    def _fitted(self, profile: Profile | None, all_topics: bool) -> Profile:
        """The profile with the bag's other topics, and with what a bundle that is cut again marked as sensitive."""
        channels = list(profile.channels if profile else ())
        listed = {channel.topic for channel in (profile.recorded if profile else ())}
        if profile and not all_topics and listed.isdisjoint(self._bag.facts):
            raise BagError(f"{self._bag.path} has none of the profile's topics. It has: {', '.join(self._bag.facts)}.")
        for topic in self._bag.facts if all_topics or not profile else ():
            try:
                channels += [] if topic in listed else [Channel(topic=topic)]
            except ValidationError:
                self.notes.append(f"{topic} is left out, because that is not a valid topic name.")
        folder = self._bag.path if self._bag.path.is_dir() else self._bag.path.parent
        if (folder / MANIFEST).exists() and (folder / MCAP).exists():
            marked = {record.topic for record in open_bundle(folder).manifest.channels if record.sensitive}
            channels = [c.model_copy(update={"sensitive": c.sensitive or c.topic in marked}) for c in channels]
        return parse_profile(dict(profile or Profile()) | {"channels": channels}, str(self._bag.path))

    def _note_edges(self, incident: Incident) -> None:
        (start_ns, end_ns), bag = incident.window_ns(), self._bag
        into_s = (incident.t0_ns - self.window_ns(bag.start_ns)) / 1e9
        incident.remarks.append(f"Cut from a recording, {into_s:.3f} s after its start. Times are its log times.")
        if self._events:
            incident.remarks.append(f"The guards ran afterwards and moved nothing. Their events are on {EVENTS_TOPIC}.")
        if start_ns < self.window_ns(bag.start_ns):
            incident.remarks.append("The recording begins inside the pre-window.")
        if end_ns > self.window_ns(bag.end_ns):
            incident.status, incident.cut_ns = "cut_short", max(self.window_ns(bag.end_ns), incident.t0_ns)

    def _hold_latched(self, topics: Sequence[str], until_ns: int) -> None:
        for topic, log_ns, payload in self._bag.messages(topics, self._latched_until_ns, until_ns):
            self._latched[topic].append((self.window_ns(log_ns), payload))
            if len(self._latched[topic]) > max(self._bag.facts[topic].publishers_seen, 1):
                self._latched[topic].popleft()
        self._latched_until_ns = max(until_ns, self._latched_until_ns)

    def _said(self, incident: Incident) -> list[tuple[int, bytes]]:
        """The guards' events in a window, after the state that each was in when it opened."""
        start_ns, end_ns = incident.window_ns()
        before = {event.guard: event for event in self._events if event.time_ns <= start_ns}
        inside = [event for event in self._events if start_ns < event.time_ns <= end_ns]
        return [
            (
                max(e.time_ns, start_ns + 1),
                encode("GuardEvent", **e._replace(action="record").message(incident.run.clock_id)),
            )
            for e in (*before.values(), *inside)
        ]


def _records(messages: Sequence[tuple[int, bytes]], channel: Channel) -> tuple[NDArray[Any], list[bytes]]:
    """Records with no sequence numbers, thinned to the channel's `max_rate_hz`."""
    records: list[Record] = []
    period_ns, skipped = round(1e9 / channel.max_rate_hz) if channel.max_rate_hz else 0, 0
    for time_ns, payload in messages:
        if period_ns and records and time_ns // period_ns == records[-1].window_ns // period_ns:
            skipped += 1
        else:
            records.append(Record(len(records), 0, time_ns, time_ns, 0, 0, skipped, 0, 0, payload))
            skipped = 0
    return np.array([record[:-1] for record in records], ROW), [record.payload for record in records]
