"""The simulated robot. It owns /clock, and runs a tick when the authority and the controller have answered."""

from __future__ import annotations

import json
import threading
import time
from contextlib import suppress
from typing import Any

from g1_common.process import STOP_CHECK_S, repeating
from g1_flight_recorder.cdr.encode import encode, header, shipped_schema, stamp_ns, type_name
from g1_flight_recorder.message_codes import TRIPPED
from g1_flight_recorder.nodes._inbox import LATCHED_STREAM, Inbox
from g1_flight_recorder.nodes._lockstep import Lockstep, Outbox, Stopped, Turn
from g1_flight_recorder.nodes.transport import run
from g1_flight_recorder.nodes.transport.base import CLOCK, CLOCK_TYPE, LATCHED, Taken, Transport
from g1_flight_recorder.profile import load_profile
from g1_flight_recorder.sim import messages
from g1_flight_recorder.sim.demo import deployment_named
from g1_flight_recorder.sim.faults import fault_named
from g1_flight_recorder.sim.records import Command
from g1_flight_recorder.sim.schedule import PATIENCE_S, WALK_S, Schedule
from g1_flight_recorder.sim.topics import FROM_SIMULATOR, TYPES
from g1_flight_recorder.sim.world import INTRUDER, World

STATUS, COMMITTED = "/recorder_status", "/incident_committed"
INPUTS = ("/joint_command", "/guard_event")
TICKS_PER_PROGRESS = 5


class Simulator:
    """One run, from finding the other nodes to the commit of its incident."""

    def __init__(self, transport: Transport, stop: threading.Event) -> None:
        profile = load_profile(transport.parameter("profile", "demo", "The profile that gives the post-window."))
        fault = fault_named(transport.parameter("fault", "push", "The fault to stage, as for the controller."))
        deploy = transport.parameter("deploy", "", "The deployment, for its robot and its rate. Empty is the demo's.")
        walk_s = transport.parameter("walk_s", WALK_S, "How long a run with no incident lasts, in simulated seconds.")
        patience_s = transport.parameter(
            "patience_s", PATIENCE_S, "How long another node may be silent, in real seconds."
        )
        self._recorded = transport.parameter(
            "with_recorder", True, "Start when a recorder listens, and end on its commit."
        )
        self._json = transport.parameter("print_progress", False, "Print progress as lines of JSON.")
        self._log, self._stop = transport.log, stop
        self._world, self._schedule = World(fault, deployment=deployment_named(deploy)), Schedule(profile, walk_s)

        published = {topic: TYPES[topic] for topic in (*FROM_SIMULATOR, "/joint_command")}
        if fault.name != "second-controller":
            del published["/joint_command"]
        self._inbox, self._outbox = Inbox(transport), Outbox(transport, published | {CLOCK: CLOCK_TYPE})
        for topic in INPUTS:
            self._inbox.subscribe(topic, TYPES[topic])
        self._inbox.subscribe(STATUS, type_name("RecorderStatus"), LATCHED)
        self._inbox.subscribe(COMMITTED, type_name("IncidentCommitted"), LATCHED_STREAM)
        self._lockstep = Lockstep(transport, "simulator", self._inbox, self._outbox, stop, patience_s, self._tell)

    def run(self) -> None:
        """Run to the end. Once it has started, it doesn't wait for the recorder until it is over."""
        lockstep, world = self._lockstep, self._world
        lockstep.meet()
        lockstep.hand_on(Turn(0))
        lockstep.take_turn(())
        if self._recorded:
            lockstep.wait_until(self._recorder_listens, lambda: "recorder")
        command, last, due_s = None, False, time.monotonic()
        while not last:
            published = [each for ack in world.run_tick(command) for each in messages.of_step(world, ack)]
            published += messages.of_tick(world)
            # Time that a busy machine lost is not made up, which would be faster than real time.
            due_s = max(due_s + world.period_ns / 1e9, time.monotonic())
            time.sleep(max(due_s - time.monotonic(), 0))
            for message in published:
                self._outbox.publish(message.topic, message.payload)
            self._outbox.publish(CLOCK, encode(CLOCK_TYPE, clock=header(world.now_ns)["stamp"]))
            last = self._schedule.is_over(world.now_ns)
            if not self._schedule.reasons:
                self._inbox.take(COMMITTED)  # The recorder may commit what an earlier run left.
            lockstep.hand_on(Turn(world.now_ns, last))
            command = self._receive(lockstep.take_turn(INPUTS)[1])
            if world.tick % TICKS_PER_PROGRESS == 0 or last:
                self._tell(time_s=world.now_ns / 1e9, end_s=self._schedule.end_ns / 1e9, over=last)
        if self._recorded and self._schedule.reasons:
            lockstep.wait_until(self._is_committed, lambda: "recorder")

    def _receive(self, taken: dict[str, list[Taken]]) -> Command | None:
        for event in self._decoded("GuardEvent", taken["/guard_event"]):
            if event.state == TRIPPED:
                self._schedule.tripped(event.guard, stamp_ns(event))
                self._tell(guard=event.guard, at_s=stamp_ns(event) / 1e9, detail=event.detail, action=event.action)
        commands = [
            sent for sent in self._decoded("JointCommand", taken["/joint_command"]) if sent.controller != INTRUDER
        ]
        return messages.command_of(commands[-1]) if commands else None

    def _recorder_listens(self) -> bool:
        self._inbox.wait([STATUS], STOP_CHECK_S)
        statuses = self._decoded("RecorderStatus", self._inbox.take(STATUS))
        return any(
            all(channel.publishers for channel in status.channels if channel.topic in TYPES) for status in statuses
        )

    def _is_committed(self) -> bool:
        self._inbox.wait([COMMITTED], STOP_CHECK_S)
        for incident in self._decoded("IncidentCommitted", self._inbox.take(COMMITTED)):
            if incident.first_reason in self._schedule.reasons:
                self._tell(path=incident.path)
                return True
        return False

    def _decoded(self, kind: str, taken: list[Taken]) -> list[Any]:
        return [shipped_schema(kind).decode(payload) for payload, *_ in taken]

    def _tell(self, **news: object) -> None:
        if self._json:
            print(json.dumps(news), flush=True)
        elif "path" in news:
            self._log(f"The incident is in {news['path']}")


def simulate(transport: Transport, stop: threading.Event) -> None:
    """Run one demo, or until `stop` is set."""
    simulator = Simulator(transport, stop)
    with repeating(transport.spin, stop), suppress(Stopped):
        simulator.run()


def main() -> None:
    """Run the simulator node."""
    run("simulator", simulate)


if __name__ == "__main__":
    main()
