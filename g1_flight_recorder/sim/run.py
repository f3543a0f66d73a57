"""The whole demo in one process."""

from __future__ import annotations

from collections.abc import Iterator

from g1_flight_recorder.policy.deployment import Deployment
from g1_flight_recorder.profile import Profile
from g1_flight_recorder.safety.guards import envelope
from g1_flight_recorder.sim import reports
from g1_flight_recorder.sim.controller import SimController
from g1_flight_recorder.sim.faults import Fault
from g1_flight_recorder.sim.loop import Supervisor, TickLoop
from g1_flight_recorder.sim.messages import Message
from g1_flight_recorder.sim.schedule import Schedule
from g1_flight_recorder.sim.world import World


def run(profile: Profile, fault: Fault, run_id: str = "run", deployment: Deployment | None = None) -> Iterator[Message]:
    """Every message of a demo, as fast as it can be computed."""
    world, schedule, supervisor = World(fault, deployment=deployment), Schedule(profile), Supervisor(profile, 0)
    controller = SimController(deployment, fault, envelope(profile, world.robot.joint_names), run_id=run_id)
    loop, command, last = TickLoop(world, controller, supervisor), None, False
    supervisor.publish([reports.identity(controller, profile)])
    while not last:
        loop.advance(command)
        command = loop.decide(last=(last := schedule.is_over(world.now_ns)))
        for event in supervisor.trips:
            schedule.tripped(event.guard, event.time_ns)
        yield from supervisor.messages
        supervisor.messages.clear()
