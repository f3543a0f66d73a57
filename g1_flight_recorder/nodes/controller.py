"""The simulated G1's controller. It takes turns with the simulator and the authority."""

from __future__ import annotations

import threading
import uuid
from contextlib import suppress
from pathlib import Path

from rclpy.node import Node

from g1_common.node import parameter, run, spinning
from g1_flight_recorder.cdr.encode import shipped_schema, stamp_ns
from g1_flight_recorder.nodes._inbox import LATCHED_STREAM, STREAM, Inbox
from g1_flight_recorder.nodes._lockstep import Lockstep, Outbox, Stopped
from g1_flight_recorder.nodes._raw import Taken
from g1_flight_recorder.profile import load_profile
from g1_flight_recorder.safety.arbiter import Grant
from g1_flight_recorder.safety.guards import envelope
from g1_flight_recorder.sim import messages
from g1_flight_recorder.sim.controller import SimController
from g1_flight_recorder.sim.faults import fault_named
from g1_flight_recorder.sim.records import G1, ImuReading, JointReading
from g1_flight_recorder.sim.topics import FROM_CONTROLLER, TYPES

INPUTS = ("/imu", "/joint_states", "/authority")


def control(node: Node, stop: threading.Event) -> None:
    """Answer every tick until `stop` is set."""
    profile = load_profile(parameter(node, "profile", "demo", "The profile that gives the mode and the envelope."))
    fault = fault_named(parameter(node, "fault", "push", "What goes wrong. Give the simulator the same."))
    policy = parameter(node, "policy", "", "An ONNX file with the G1 walking observation. Empty is the demo's.")
    controller = SimController(Path(policy).resolve() if policy else None, fault, envelope(profile, G1.joint_names))
    run_id = uuid.uuid4().hex[:16]

    inbox, outbox = Inbox(node), Outbox(node, {topic: TYPES[topic] for topic in FROM_CONTROLLER})
    for topic in INPUTS:
        inbox.subscribe(topic, TYPES[topic], LATCHED_STREAM if topic == "/authority" else STREAM)
    lockstep = Lockstep(node, "controller", inbox, outbox, stop)
    with spinning(node, stop), suppress(Stopped):
        lockstep.meet()
        while True:
            turn, taken = lockstep.take_turn(INPUTS)
            if turn.now_ns:
                _receive(controller, taken)
                answers = list(messages.answer(controller.tick(turn.now_ns), turn.now_ns, run_id, last=turn.last))
            else:
                answers = [messages.identity(controller, profile, run_id)]
            for message in answers:
                outbox.publish(message.topic, message.payload)
            lockstep.hand_on(turn)


def _receive(controller: SimController, taken: dict[str, list[Taken]]) -> None:
    for topic, reading in (("/imu", ImuReading), ("/joint_states", JointReading)):
        for payload, info in taken[topic][-1:]:
            message = shipped_schema(TYPES[topic]).decode(payload)
            controller.link.add(reading.of(message, info.get("publication_sequence_number") or 0))
    for payload, _ in taken["/authority"]:
        said = shipped_schema("Authority").decode(payload)
        controller.hear(
            Grant(said.epoch, said.state, said.alpha, said.fallback, said.lease_ns, stamp_ns(said), said.owner)
        )


def main() -> None:
    """Run the controller node."""
    run("controller", control)


if __name__ == "__main__":
    main()
