"""Runs the simulated G1 on from a moment: under recorded commands, or under a policy."""

from __future__ import annotations

from bisect import bisect_right
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from g1_common.errors import G1Error
from g1_flight_recorder.cdr.encode import shipped_schema, stamp_ns
from g1_flight_recorder.host import SIM_CLOCK
from g1_flight_recorder.message_codes import GRANTED, REVOKED
from g1_flight_recorder.policy.base import PolicyRunner
from g1_flight_recorder.profile import Profile
from g1_flight_recorder.replay.moment import SimState
from g1_flight_recorder.replay.recording import Script, SimRecording, follow
from g1_flight_recorder.safety.arbiter import Grant
from g1_flight_recorder.safety.authority import Authority
from g1_flight_recorder.safety.guard_set import Event
from g1_flight_recorder.safety.guards import envelope
from g1_flight_recorder.sim import messages
from g1_flight_recorder.sim.controller import CONTROLLER, SimController
from g1_flight_recorder.sim.messages import Message
from g1_flight_recorder.sim.records import CONTROL_PERIOD_NS, G1, Command, ImuReading, JointReading, Vector
from g1_flight_recorder.sim.run import feed
from g1_flight_recorder.sim.topics import FROM_CONTROLLER, TYPES
from g1_flight_recorder.sim.world import INTRUDER, STEPS_PER_TICK, Ack, World

RUN_ID = "replay"
_READINGS: dict[str, type[ImuReading | JointReading]] = {"/imu": ImuReading, "/joint_states": JointReading}


@dataclass
class SimRun:
    """All that a run published, and the events in which its guards tripped."""

    profile: Profile
    start_ns: int
    end_ns: int
    messages: list[Message] = field(default_factory=list)
    trips: list[Event] = field(default_factory=list)


class _ScriptedWorld(World):
    script: Script

    def run_tick(self, command: Command | None) -> Iterator[Ack | None]:
        return follow(self.script, self, STEPS_PER_TICK)


class OpenLoop:
    """The motors get the recorded commands, and the guards see the recorded controller beside the new motion."""

    def __init__(self, moment: SimState, script: Script, recording: SimRecording | None) -> None:
        start = moment.world
        self.world = world = _ScriptedWorld(start.fault, start.model, start.data)
        world.drive, world.script = start.drive, script
        self._said = deque(sorted(_said(recording, world.now_ns) if recording else (), key=lambda m: m.time_ns))

    def tick(self, measured: Sequence[Message], announced: Message | None) -> tuple[Command | None, list[Message]]:
        """No command of its own, and what was recorded up to now."""
        said = [announced] if announced else []
        while self._said and self._said[0].time_ns <= self.world.now_ns:
            said.append(self._said.popleft())
        return None, said


class ClosedLoop:
    """The controller runs again, on the sensors of the new motion.

    Args:
        files: The fields of a PolicyIdentity that name the policy's files.
        recording: If given, each tick takes the sensor records that it named, and hears the recorded authority.
            Otherwise it takes the newest that reach it, and hears the guards of this run.
        velocity_commands: By tick, where the wanted velocity came from outside.
    """

    def __init__(
        self,
        moment: SimState,
        policy: PolicyRunner,
        files: Mapping[str, str],
        profile: Profile,
        recording: SimRecording | None,
        velocity_commands: Mapping[int, Vector],
    ) -> None:
        self.world = world = moment.world
        self._controller = controller = SimController(policy, world.fault, envelope(profile, G1.joint_names))
        controller.memory = moment.memory
        self._recording, self._velocity_commands = recording, velocity_commands
        self._pending = [messages.identity(controller, profile, RUN_ID, world.now_ns, **files)]
        self._grants = deque(_authority_messages(recording) if recording else ())
        for reading in (*moment.readings, world.imu(), world.joints()):
            controller.link.add(reading)
        self._records: dict[tuple[str, int], bytes] = {}
        for source in recording.signals.sources if recording else ():
            if source.topic in _READINGS:  # The first ticks may name records from before the start.
                timed = zip(source.time_ns.tolist(), source.columns.payloads, strict=True)
                self._records |= {(source.topic, t): payload for t, payload in timed if t <= world.now_ns}

    def tick(self, measured: Sequence[Message], announced: Message | None) -> tuple[Command | None, list[Message]]:
        """This tick's command, and what the controller heard and published."""
        world, controller = self.world, self._controller
        said, self._pending = self._pending, []
        if announced and not self._recording:
            self._grants.append(announced)
        while self._grants and self._grants[0].time_ns <= world.now_ns:
            said.append(self._grants.popleft())
            heard = shipped_schema("Authority").decode(said[-1].payload)
            fields = heard.epoch, heard.state, heard.alpha, heard.fallback, heard.lease_ns, stamp_ns(heard), heard.owner
            controller.hear(Grant(*fields))
        self._sense(measured)
        if world.tick in self._velocity_commands:
            controller.memory = controller.memory._replace(command=self._velocity_commands[world.tick])
        step = controller.tick(world.now_ns, self._named())
        said += messages.answer(step, world.now_ns, RUN_ID)
        return Command(CONTROLLER, RUN_ID, world.tick, step.drive) if step else None, said

    def _sense(self, measured: Sequence[Message]) -> None:
        for topic in _READINGS:
            own = [message for message in measured if message.topic == topic]
            if own:  # The controller takes the last of each period.
                self._controller.link.add(_reading(topic, own[-1].payload))
            if self._recording:
                self._records |= {(topic, message.time_ns): message.payload for message in own}

    def _named(self) -> tuple[ImuReading, JointReading] | None:
        step = self._recording.steps.get(self.world.tick) if self._recording else None
        named = {each.topic: self._records.get((each.topic, each.capture_ns)) for each in step.inputs} if step else {}
        imu, joints = map(named.get, _READINGS)
        return (_reading("/imu", imu), _reading("/joint_states", joints)) if imu and joints else None


def simulate(loop: OpenLoop | ClosedLoop, profile: Profile, end_ns: int, fallback: str, *, each_tick: bool) -> SimRun:
    """Run until `end_ns` of simulated time, under the profile's guards and in the order that the nodes take turns.

    Args:
        fallback: What the authority had ordered before the start. Empty if the candidate had its grant.
        each_tick: Whether the guards see only the samples on tick boundaries.
    """
    world = loop.world
    run, authority = SimRun(profile, world.now_ns, end_ns), Authority(profile, SIM_CLOCK, world.now_ns)
    authority.state, authority.fallback = REVOKED if fallback else GRANTED, fallback
    run.messages.append(messages.message("/keyframe", world.now_ns, **world.keyframe()))
    measured: list[Message] = []
    while True:
        now_ns = world.now_ns
        outcome = authority.update(now_ns)
        for event in outcome.events:
            fields = event.message(SIM_CLOCK, authority.request_id(event))
            run.messages.append(messages.message("/guard_event", event.time_ns, **fields))
        run.trips += [event for event in outcome.events if event.tripped]
        announced = messages.message("/authority", now_ns, **authority.message(now_ns)) if outcome.announce else None
        command, published = loop.tick(measured, announced)
        if now_ns >= end_ns:
            run.messages += published
            return run
        measured = list(messages.run_tick(world, command))
        if world.now_ns != now_ns + CONTROL_PERIOD_NS:  # MuJoCo starts over when its numbers blow up.
            raise G1Error(f"The simulation became unstable {(now_ns - run.start_ns) / 1e9:.2f} s after its start.")
        published += measured
        run.messages += published
        feed(authority, [each for each in published if not (each_tick and each.time_ns % CONTROL_PERIOD_NS)])


def fallback_at(recording: SimRecording, time_ns: int) -> str:
    """What the recorded authority had ordered by a window time, or "" if it had revoked nothing."""
    source = recording.signals.source("authority")
    count = bisect_right(source.time_ns.tolist(), time_ns) if source else 0
    last = source.messages[count - 1] if source and count else None
    return str(last.fallback) if last and last.state == REVOKED else ""


def _reading(topic: str, payload: bytes) -> Any:
    return _READINGS[topic].of(shipped_schema(TYPES[topic]).decode(payload))


def _authority_messages(recording: SimRecording) -> Sequence[Message]:
    source = recording.signals.source("authority")
    pairs = zip(source.columns.payloads, source.columns.stamps_ns().tolist(), strict=True) if source else ()
    return [Message("/authority", payload, time_ns) for payload, time_ns in pairs]


def _said(recording: SimRecording, start_ns: int) -> Iterator[Message]:
    for source in recording.signals.sources:
        if source.topic in FROM_CONTROLLER and source.schema.type_name == TYPES[source.topic]:
            rows = zip(source.messages, source.columns.payloads, source.time_ns.tolist(), strict=True)
            for message, payload, time_ns in rows:
                # The world publishes a second controller's commands with their acks.
                intrudes = source.role.name == "command" and message.controller == INTRUDER
                if not intrudes and (time_ns >= start_ns or source.role.name == "identity"):
                    yield Message(source.topic, payload, time_ns)
