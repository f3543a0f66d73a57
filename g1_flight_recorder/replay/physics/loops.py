"""The two controllers of a replay: the recorded commands, and the policy again."""

from __future__ import annotations

from bisect import bisect_right
from collections import deque
from collections.abc import Iterator

from g1_flight_recorder.message_codes import GRANTED, REVOKED
from g1_flight_recorder.profile import Profile
from g1_flight_recorder.replay.recording import SimRecording
from g1_flight_recorder.sim import messages, reports
from g1_flight_recorder.sim.controller import SimController
from g1_flight_recorder.sim.link import SensorLink, newest_of
from g1_flight_recorder.sim.loop import Supervisor, TickController, TickLoop
from g1_flight_recorder.sim.messages import Message
from g1_flight_recorder.sim.records import Command, ImuReading, JointReading, Script
from g1_flight_recorder.sim.topics import FROM_CONTROLLER, TYPES
from g1_flight_recorder.sim.world import INTRUDER, World


class OpenLoop(TickController):
    """The motors get the recorded commands, and the guards see the recorded controller beside the new motion."""

    def __init__(self, world: World, script: Script, recording: SimRecording | None) -> None:
        self.link, self.period_ns, world.script = SensorLink(), world.period_ns, script
        self._said = deque(sorted(_said(recording, world.now_ns) if recording else (), key=lambda m: m.time_ns))

    def command(self, now_ns: int) -> Command | None:
        return None

    def published(self, now_ns: int, *, last: bool = False) -> list[Message]:
        return _due(self._said, now_ns)


class AsRecorded(SimController):
    """Its ticks take the sensor records that the recorded ones named, and obey the recorded authority."""

    def follow(self, recording: SimRecording, start_ns: int) -> None:
        """Begin at a time, with the records from before it."""
        self._steps, self.link = recording.steps, SensorLink()
        self.link.history_ns, self.link.every_step = 2**62, True
        named = [
            record.capture_ns
            for step in recording.steps.values()
            for record in step.inputs
            if step.tick * self.period_ns >= start_ns
        ]
        for reading in recording.readings(min([start_ns, *named]) - 1, start_ns):
            self.link.add(reading)
        source = recording.signals.source("authority")
        pairs = zip(source.columns.payloads, source.columns.stamps_ns().tolist(), strict=True) if source else ()
        self._grants = deque(Message("/authority", payload, time_ns) for payload, time_ns in pairs)

    def listen(self, now_ns: int, announced: Message | None) -> list[Message]:
        received = _due(self._grants, now_ns)
        for grant in received:
            super().listen(now_ns, grant)
        return received

    def readings(self, now_ns: int) -> tuple[ImuReading, JointReading]:
        step = self._steps.get(now_ns // self.period_ns)
        named = {each.topic: each.capture_ns for each in step.inputs} if step else {}
        if not {"/imu", "/joint_states"} <= named.keys():
            return super().readings(now_ns)
        return newest_of(self.link.imu, named["/imu"]), newest_of(self.link.joints, named["/joint_states"])


def supervisor_for(
    world: World, controller: TickController, profile: Profile, fallback: str = "", sampled_ns: int = 0
) -> Supervisor:
    """A profile's guards for a run that is under way.

    Args:
        fallback: What the authority had ordered before. Empty if the candidate had its grant.
        sampled_ns: If set, the guards see only the samples at multiples of this time.
    """
    supervisor = Supervisor(profile, world.now_ns, sampled_ns)
    supervisor.authority.state, supervisor.authority.fallback = REVOKED if fallback else GRANTED, fallback
    supervisor.messages.append(messages.keyframe(world))
    if isinstance(controller, SimController):
        supervisor.publish([reports.identity(controller, profile, world.now_ns)])
    return supervisor


def run_until(loop: TickLoop, end_ns: int) -> None:
    """Run up to a simulated time, and let the authority and the controller have their turns there too."""
    while loop.world.now_ns < end_ns:
        loop.tick()
    loop.decide()


def fallback_at(recording: SimRecording, time_ns: int) -> str:
    """What the recorded authority had ordered by a window time, or "" if it had revoked nothing."""
    source = recording.signals.source("authority")
    count = bisect_right(source.time_ns.tolist(), time_ns) if source else 0
    last = source.messages[count - 1] if source and count else None
    return str(last.fallback) if last and last.state == REVOKED else ""


def _due(waiting: deque[Message], now_ns: int) -> list[Message]:
    due = []
    while waiting and waiting[0].time_ns <= now_ns:
        due.append(waiting.popleft())
    return due


def _said(recording: SimRecording, start_ns: int) -> Iterator[Message]:
    for source in recording.signals.sources:
        if source.topic in FROM_CONTROLLER and source.schema.type_name == TYPES[source.topic]:
            rows = zip(source.messages, source.columns.payloads, source.time_ns.tolist(), strict=True)
            for message, payload, time_ns in rows:
                # The world publishes a second controller's commands with their acks.
                intrudes = source.role.name == "command" and message.controller == INTRUDER
                if not intrudes and (time_ns >= start_ns or source.role.name == "identity"):
                    yield Message(source.topic, payload, time_ns)
