"""The whole simulated system in one process, in the order that its nodes take turns."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator

from g1_flight_recorder.cdr.encode import shipped_schema
from g1_flight_recorder.host import SIM_CLOCK
from g1_flight_recorder.profile import Profile
from g1_flight_recorder.safety.authority import Authority
from g1_flight_recorder.safety.guards import envelope
from g1_flight_recorder.sim import messages
from g1_flight_recorder.sim.controller import CONTROLLER, SimController
from g1_flight_recorder.sim.faults import Fault
from g1_flight_recorder.sim.messages import Message
from g1_flight_recorder.sim.records import G1, Command, ImuReading, JointReading
from g1_flight_recorder.sim.schedule import Schedule
from g1_flight_recorder.sim.topics import TYPES
from g1_flight_recorder.sim.world import World


def run(profile: Profile, fault: Fault, run_id: str = "run") -> Iterator[Message]:
    """Every message of a demo, as fast as it can be computed."""
    controller = SimController(None, fault, envelope(profile, G1.joint_names))
    return run_from(World(fault), controller, profile, Schedule(profile), run_id)


def run_from(
    world: World, controller: SimController, profile: Profile, schedule: Schedule, run_id: str = "run"
) -> Iterator[Message]:
    """The same for a world and a controller in any state. The first period runs under the drive in force."""
    authority = Authority(profile, SIM_CLOCK, world.now_ns)
    answered = [messages.identity(controller, profile, run_id, world.now_ns)]
    yield from answered
    command, last = None, False
    while not last:
        measured = list(messages.run_tick(world, command))
        yield from measured
        now_ns, last = world.now_ns, schedule.is_over(world.now_ns)

        if not last:
            feed(authority, answered + measured)
            outcome = authority.update(now_ns)
            if outcome.announce:
                controller.hear(authority.grant(now_ns))
                yield messages.message("/authority", now_ns, **authority.message(now_ns))
            for event in outcome.events:
                if event.tripped:
                    schedule.tripped(event.guard, event.time_ns)
                fields = event.message(SIM_CLOCK, authority.request_id(event))
                yield messages.message("/guard_event", event.time_ns, **fields)

        for topic, reading in (("/imu", ImuReading), ("/joint_states", JointReading)):
            for payload in [message.payload for message in measured if message.topic == topic][-1:]:
                controller.link.add(reading.of(shipped_schema(TYPES[topic]).decode(payload)))
        step = controller.tick(now_ns)
        command = Command(CONTROLLER, run_id, world.tick, step.drive) if step else None
        answered = list(messages.answer(step, now_ns, run_id, last=last))
        yield from answered


def feed(authority: Authority, published: Iterable[Message]) -> None:
    """Give the authority these messages, a topic at a time."""
    by_topic = defaultdict(list)
    for message in published:
        by_topic[message.topic].append(message)
    for topic, batch in by_topic.items():
        payloads, times_ns = [message.payload for message in batch], [message.time_ns for message in batch]
        authority.watch.feed(topic, shipped_schema(TYPES[topic]), payloads, times_ns)
