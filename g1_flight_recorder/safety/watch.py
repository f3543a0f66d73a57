"""A profile's guards over raw messages, live or from a recording. It needs no ROS."""

from __future__ import annotations

import math
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from itertools import groupby
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from g1_flight_recorder.cdr.layout import DecodeError
from g1_flight_recorder.cdr.schema import Columns, Schema, schema_for
from g1_flight_recorder.message_codes import TRIPPED, UNAVAILABLE
from g1_flight_recorder.profile import Channel, Profile
from g1_flight_recorder.profile.channel import CONTROLLER_EVENTS, RUN_IDENTITY
from g1_flight_recorder.safety.arbiter import Violation
from g1_flight_recorder.safety.guard_set import Event, GuardSet
from g1_flight_recorder.safety.guards import Guard
from g1_flight_recorder.safety.guards.ownership_conflict import Ownership
from g1_flight_recorder.safety.guards.stale_sensor import SENSOR_ROLES
from g1_flight_recorder.safety.runs import Runs
from g1_flight_recorder.safety.samples import MessageSamples, field_signal
from g1_flight_recorder.signals.channel_roles import role_of
from g1_flight_recorder.signals.role import Context, Quantity, Role, Values, numbers
from g1_flight_recorder.signals.roles.control import input_ages

BATCH_NS = 50_000_000

_COMMAND, _STEP = "g1_flight_recorder/msg/JointCommand", "g1_flight_recorder/msg/PolicyStep"
# Guards check these on every channel that gives them. Any other signal is that of the first such channel.
_FROM_EVERY_CHANNEL = ("commanded_", "joint_", "remote_buttons")


class Route(NamedTuple):
    """Who reads a channel: the guards that can revoke, and those that only record and so can wait."""

    role: Role
    quantities: dict[str, Quantity]
    urgent: list[Guard[Any]]
    patient: list[Guard[Any]]


class GuardWatch:
    """Give it messages with `feed`, then call `advance` for the events.

    Attributes:
        identity: The latest RunIdentity, or None.
        reports: What arbiters have reported, for the caller to take.
        runs: The controllers' runs.
    """

    def __init__(self, profile: Profile) -> None:
        self.profile = profile
        self.guards = GuardSet(profile)
        self.identity: Any = None
        self.reports: list[Violation] = []
        self.runs = Runs()
        self._robot = profile.robot.resolve()
        self._channels = {channel.topic: channel for channel in profile.channels}
        self._types = {channel.topic: channel.type for channel in profile.channels}
        self._urgent = [guard for guard in self.guards.active if guard.action != "record"]
        self._sensors: set[str] = set()
        self._routes: dict[str, Route] = {}
        self._schemas: dict[str, Schema] = {}
        self._refused: set[str] = set()
        self._waiting: dict[str, tuple[list[bytes], list[int]]] = defaultdict(lambda: ([], []))
        self._ends: list[tuple[int, str]] = []

    def anew(self) -> GuardWatch:
        """A watch whose guards have seen nothing. It knows the runs and types that this one does."""
        watch = GuardWatch(self.profile)
        watch.identity, watch.runs = self.identity, self.runs
        watch.runs.start_over()
        for topic, schema in self._schemas.items():
            watch.meet(topic, schema)
        return watch

    def route(self, topic: str, type_name: str) -> Route:
        """Which guards read one of the profile's channels."""
        if self._types[topic] != type_name:
            self._types[topic], self._routes = type_name, {}
        if topic not in self._routes:
            channel = self._channels[topic]
            role = role_of(channel, type_name)
            quantities = self._quantities(channel, role)
            if role.name in SENSOR_ROLES:
                self._sensors.add(topic)
            readers = [guard for guard in self.guards.active if guard.wants(channel, role, frozenset(quantities))]
            urgent = [guard for guard in readers if guard in self._urgent]
            self._routes[topic] = Route(role, quantities, urgent, [guard for guard in readers if guard not in urgent])
        return self._routes[topic]

    def meet(self, topic: str, schema: Schema) -> list[str]:
        """Check a channel's type before any message, as a switch may send none for hours. Gives the problems."""
        route, problems = self.route(topic, schema.type_name), []
        self._schemas[topic] = schema
        self._waiting.pop(topic, None)
        self._refused.discard(topic)
        if refusal := route.role.refusal(schema):
            self._refused.add(topic)
        for guard in route.urgent + route.patient:
            if problem := refusal or _unreadable(schema, [field for at, field in guard.fields if at == topic]):
                guard.problem = f"{topic}: {problem}"
                problems.append(f"{guard.name} can't read {guard.problem}")
        return problems

    def feed(self, topic: str, schema: Schema, payloads: Sequence[bytes], times_ns: Sequence[int]) -> None:
        """Take one topic's messages with their times. A topic that no guard reads is ignored."""
        if topic in (CONTROLLER_EVENTS, RUN_IDENTITY):
            self._take_run_messages(topic, schema, payloads, times_ns)
        if topic not in self._channels or not payloads:
            return
        route = self.route(topic, schema.type_name)
        if self._schemas.get(topic) is not schema:
            self.meet(topic, schema)
        if topic in self._refused:
            return
        if route.urgent:
            self._judge(topic, route.urgent, payloads, times_ns)
        if route.patient:
            self._waiting[topic][0].extend(payloads)
            self._waiting[topic][1].extend(times_ns)

    def count_publishers(self, topic: str, nodes: Sequence[str], now_ns: int, ids: Sequence[Hashable] = ()) -> None:
        """Take the node name of each publisher of a command topic whose messages name no sender.

        With each one's DDS id, a controller that has crashed is told from the one that took its place.
        """
        if isinstance(guard := self.guards.guards.get(Ownership.name), Ownership):
            guard.count_publishers(topic, dict(zip(ids or range(len(nodes)), nodes, strict=True)), now_ns)

    def in_order(self, topics: Iterable[str]) -> list[str]:
        """The order in which to feed one span of time.

        The identity names the joints of the commands, and whether a gap in those is the controller's depends on
        the sensors.
        """
        return sorted(topics, key=lambda topic: (topic != RUN_IDENTITY, topic not in self._sensors))

    def may_revoke(self, now_ns: int) -> bool:
        """Whether `advance` is worth calling at once. This skips the guards that only record, so it is cheap."""
        return bool(self.reports) or self.guards.changed(now_ns, self._urgent)

    def coming_trips(self) -> list[Guard[Any]]:
        """After `may_revoke`: the guards that can revoke and that `advance` will show tripping, in that order."""
        trips = [
            (change.time_ns, guard) for guard in self._urgent for change in guard.changes if change.state == TRIPPED
        ]
        return [guard for _, guard in sorted(trips, key=itemgetter(0))]

    def advance(self, now_ns: int) -> list[Event]:
        """The events up to `now_ns`. Feed it every message up to then first."""
        while self._waiting or self._ends:
            # What came after the end of a run belongs to the next, however long the batch is.
            self._judge_waiting(min(self._ends)[0] if self._ends else math.inf)
            if self._ends:
                self._ends.remove(end := min(self._ends))
                self.guards.end_run(*end)
                self.runs.end(*end)
        return self.guards.advance(now_ns)

    def states(self) -> dict[str, tuple[int, str]]:
        """Each guard's state as of the last `advance`, and why it isn't ok."""
        return self.guards.states()

    def _quantities(self, channel: Channel, role: Role) -> dict[str, Quantity]:
        earlier = self.profile.channels[: self.profile.channels.index(channel)]
        taken = {name for other in earlier for name in role_of(other, self._types[other.topic]).quantities}
        own = {n: q for n, q in role.quantities.items() if n not in taken or n.startswith(_FROM_EVERY_CHANNEL)}
        if role.name == "command":
            own["sender"] = Quantity("", _senders)
        if role.name in ("command", "policy_step"):
            own["run_id"] = Quantity("", _run_ids)
        if "sensor_age" in own:
            own["input_age"] = Quantity("s", input_ages)
        fields = (field for guard in self.guards.active for topic, field in guard.fields if topic == channel.topic)
        return own | {field_signal(channel.topic, field): numbers("", field) for field in fields}

    def _take_run_messages(
        self, topic: str, schema: Schema, payloads: Sequence[bytes], times_ns: Sequence[int]
    ) -> None:
        kind = "RunIdentity" if topic == RUN_IDENTITY else "GuardEvent"
        if schema.type_name != f"g1_flight_recorder/msg/{kind}":
            return
        for row in schema.columns(payloads).decodable:
            message = schema.decode(payloads[row])
            if topic == RUN_IDENTITY:
                self.identity = message
                self.runs.announce(message.run_id, message.controller)
            elif message.state == TRIPPED:
                self.reports.append(Violation(*(getattr(message, name) for name in Violation._fields)))
                self.guards.report(times_ns[row], self.reports[-1])
            elif message.state == UNAVAILABLE and not message.guard:
                self._ends.append((times_ns[row], message.subject))

    def _judge_waiting(self, until_ns: float) -> None:
        for topic in self.in_order(self._waiting):
            payloads, times_ns = self._waiting.pop(topic)
            if count := bisect_right(times_ns, until_ns):
                guards = self.route(topic, self._schemas[topic].type_name).patient
                self._judge(topic, guards, payloads[:count], times_ns[:count])
            if count < len(times_ns):
                self._waiting[topic] = (payloads[count:], times_ns[count:])

    def _judge(self, topic: str, guards: list[Guard[Any]], payloads: Sequence[bytes], times_ns: Sequence[int]) -> None:
        route, context = self._routes[topic], Context(self._robot, self.identity)
        for columns, times in _alike(self._schemas[topic], route.role, payloads, times_ns):
            samples = MessageSamples(topic, times, columns, route.quantities, context)
            for guard in guards:
                guard.observe(samples)
            if columns.schema.type_name in (_COMMAND, _STEP) and guards is (route.urgent or route.patient):
                run_ids = columns.text("run_id")
                self.runs.note_sent(times, run_ids)
                if columns.schema.type_name == _COMMAND and columns["last"][-1]:
                    self._ends.append((times[-1], run_ids[-1]))


def run_guards(profile: Profile, messages: Iterable[tuple[str, str, str | Schema, bytes, int]]) -> Iterator[Event]:
    """The events in a recording. Memory doesn't grow with its length.

    Args:
        messages: (topic, type name, Schema or its ros2msg text, payload, time in ns), in order of time.
            An event is given at most BATCH_NS after its time has passed.
    """
    watch = GuardWatch(profile)
    read = {CONTROLLER_EVENTS, RUN_IDENTITY, *(channel.topic for channel in profile.channels)}
    for _, batch in groupby(messages, lambda message: message[4] // BATCH_NS):
        streams: dict[tuple[str, Schema], tuple[list[bytes], list[int]]] = defaultdict(lambda: ([], []))
        for topic, type_name, schema, payload, time_ns in batch:
            if topic in read:
                payloads, times_ns = streams[
                    topic, schema_for(type_name, schema) if isinstance(schema, str) else schema
                ]
                payloads.append(payload)
                times_ns.append(time_ns)
        order = watch.in_order(topic for topic, _ in streams)
        for topic, known in sorted(streams, key=lambda stream: order.index(stream[0])):
            watch.feed(topic, known, *streams[topic, known])
        yield from watch.advance(time_ns)
        watch.reports.clear()


def _unreadable(schema: Schema, fields: Iterable[str]) -> str:
    try:
        for field in fields:
            schema.check_numbers(field)
    except DecodeError as error:
        return str(error)
    return ""


def _senders(columns: Columns, _: Context) -> Values:
    return Values(np.array([columns.text("controller"), columns.text("run_id")], object).T)


def _run_ids(columns: Columns, _: Context) -> Values:
    return Values(np.array(columns.text("run_id"), object))


def _alike(
    schema: Schema, role: Role, payloads: Sequence[bytes], times_ns: Sequence[int]
) -> list[tuple[Columns, Sequence[int]]]:
    """Runs of messages of one shape. Mixed shapes would be padded with NaN, which no guard lets pass."""
    columns = schema.columns(payloads)
    if len(columns) == len(payloads) and (len(payloads) == 1 or schema.has_one_shape):
        return [(columns, times_ns)]
    shapes: list[object] = list(map(schema.layout, columns.payloads))
    if role.name == "joints" and "name" in schema.field_names:
        shapes = list(zip(shapes, columns.text("name"), strict=True))
    if len(columns) == len(payloads) and len(set(shapes)) == 1:
        return [(columns, times_ns)]
    runs = ([row for row, _ in run] for _, run in groupby(zip(columns.decodable, shapes, strict=True), itemgetter(1)))
    return [(schema.columns([payloads[row] for row in rows]), [times_ns[row] for row in rows]) for rows in runs]
