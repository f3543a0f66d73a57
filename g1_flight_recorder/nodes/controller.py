"""The simulated robot's controller. It takes turns with the simulator and the authority."""

from __future__ import annotations

import threading
import uuid
from contextlib import suppress

import numpy as np

from g1_common.process import repeating
from g1_flight_recorder.cdr.encode import shipped_schema
from g1_flight_recorder.nodes._inbox import LATCHED_STREAM, STREAM, Inbox
from g1_flight_recorder.nodes._lockstep import Lockstep, Outbox, Stopped
from g1_flight_recorder.nodes.transport import run
from g1_flight_recorder.nodes.transport.base import Taken, Transport
from g1_flight_recorder.profile import load_profile
from g1_flight_recorder.safety.guards import envelope
from g1_flight_recorder.sim import reports
from g1_flight_recorder.sim.controller import SimController
from g1_flight_recorder.sim.demo import deployment_named
from g1_flight_recorder.sim.faults import fault_named
from g1_flight_recorder.sim.messages import Message
from g1_flight_recorder.sim.records import ImuReading, JointReading
from g1_flight_recorder.sim.topics import FROM_CONTROLLER, TYPES

INPUTS = ("/imu", "/joint_states", "/odom", "/authority")


def control(transport: Transport, stop: threading.Event) -> None:
    """Answer every tick until `stop` is set."""
    profile = load_profile(transport.parameter("profile", "demo", "The profile that gives the mode and the envelope."))
    fault = fault_named(transport.parameter("fault", "push", "The fault to stage, as for the simulator."))
    deploy = transport.parameter(
        "deploy", "", "The deployment to run. Give the simulator the same. Empty is the demo's."
    )
    policy = transport.parameter("policy", "", "A policy file that replaces the deployment's.")
    deployment = deployment_named(deploy, policy=policy or None)
    limits = envelope(profile, deployment.robot.joint_names)
    controller = SimController(deployment, fault, limits, run_id=uuid.uuid4().hex[:16])

    inbox, outbox = Inbox(transport), Outbox(transport, {topic: TYPES[topic] for topic in FROM_CONTROLLER})
    for topic in INPUTS:
        inbox.subscribe(topic, TYPES[topic], LATCHED_STREAM if topic == "/authority" else STREAM)
    lockstep = Lockstep(transport, "controller", inbox, outbox, stop)
    with repeating(transport.spin, stop), suppress(Stopped):
        lockstep.meet()
        while True:
            turn, taken = lockstep.take_turn(INPUTS)
            if turn.now_ns:
                _receive(controller, taken, turn.now_ns)
                controller.command(turn.now_ns)
                answers = controller.published(turn.now_ns, last=turn.last)
            else:
                answers = [reports.identity(controller, profile)]
            for message in answers:
                outbox.publish(message.topic, message.payload)
            lockstep.hand_on(turn)


def _receive(controller: SimController, taken: dict[str, list[Taken]], now_ns: int) -> None:
    link = controller.link
    for topic, reading in (("/imu", ImuReading), ("/joint_states", JointReading)):
        for payload, _, _, sequence, _ in taken[topic][0 if link.may_be_late else -1 :]:
            message = shipped_schema(TYPES[topic]).decode(payload)
            link.add(reading.of(message, sequence))
    for payload, *_ in taken["/odom"][-1:] if "linear_velocity" in controller.deployment.reads else ():
        velocity = shipped_schema(TYPES["/odom"]).decode(payload).twist.twist.linear
        link.base_velocity = np.array([velocity.x, velocity.y, velocity.z])
    for payload, *_ in taken["/authority"]:
        controller.listen(now_ns, Message("/authority", payload, now_ns))


def main() -> None:
    """Run the controller node."""
    run("controller", control)


if __name__ == "__main__":
    main()
