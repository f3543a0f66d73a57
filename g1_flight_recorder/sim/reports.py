"""The messages of the simulated robot's controller, as bytes."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from g1_flight_recorder.host import SIM_CLOCK
from g1_flight_recorder.message_codes import SOURCE_CANDIDATE, SOURCE_NONE, TRIPPED
from g1_flight_recorder.policy.loading import is_archive
from g1_flight_recorder.policy.observation import Memory, PolicyTick
from g1_flight_recorder.profile import Profile
from g1_flight_recorder.resources import VERSION
from g1_flight_recorder.safety.arbiter import Decision
from g1_flight_recorder.sim.demo import CONTROLLER, REVISION
from g1_flight_recorder.sim.messages import Message, message
from g1_flight_recorder.sim.records import Command, ImuReading, JointReading

if TYPE_CHECKING:
    from g1_flight_recorder.sim.controller import SimController

BASELINE, CANDIDATE = "stand", "walk"


class ControlTick(NamedTuple):
    """One control tick. `memory` is from before it, and `policy` names the one that gave `output`."""

    imu: ImuReading
    joints: JointReading
    delay_ns: int
    memory: Memory
    policy: str
    output: PolicyTick
    decision: Decision


def answer(controller: SimController, now_ns: int, *, last: bool = False) -> Iterator[Message]:
    """All that the controller publishes in one tick. While it is stalled, that is a command that says "no command"."""
    step, drive, run_id, tick = controller.step, controller.sent, controller.run_id, now_ns // controller.period_ns
    named = {"controller": CONTROLLER, "run_id": run_id, "tick": tick, "last": last}
    if not (step and drive):
        yield message("/joint_command", now_ns, source=SOURCE_NONE, **named)
        return
    decision, driven = step.decision, controller.deployment.action_columns
    yield message("/joint_command", now_ns, source=decision.source, **named, **drive._asdict())
    inputs = [
        {
            "topic": topic,
            "clock_id": SIM_CLOCK,
            "sequence": reading.sequence,
            "capture_ns": reading.capture_ns,
            "receive_ns": min(reading.capture_ns + step.delay_ns, now_ns),
        }
        for topic, reading in (("/imu", step.imu), ("/joint_states", step.joints))
    ]
    yield message(
        "/policy_step",
        now_ns,
        clock_id=SIM_CLOCK,
        run_id=run_id,
        policy=step.policy,
        tick=tick,
        episode_step=round(step.memory.tick),
        inputs=inputs,
        estimate_ns=now_ns,
        send_ns=now_ns,
        observation=step.output.observation,
        controller_state=controller.memory_vector(step.memory),
        recurrent_state=step.memory.recurrent,
        raw_action=step.output.action,
        composed_action=step.output.targets[driven],
        applied_action=drive.position[driven],
        source=decision.source,
        alpha=decision.alpha,
        authority_epoch=decision.epoch,
    )
    if decision.violation:
        yield message("/controller_event", now_ns, clock_id=SIM_CLOCK, state=TRIPPED, **decision.violation._asdict())


def sent(command: Command, now_ns: int) -> Message:
    """The command of a controller that tells nothing else of itself."""
    fields = command._asdict()
    return message("/joint_command", now_ns, source=SOURCE_CANDIDATE, **fields.pop("drive")._asdict(), **fields)


def identity(controller: SimController, profile: Profile, now_ns: int = 0) -> Message:
    """The run's identity. Nothing in the run is random."""
    deployment, robot = controller.deployment, controller.robot
    policy: dict[str, Any] = {
        "checkpoint_path": str(deployment.policy_path),
        "checkpoint_sha256": deployment.policy_sha256,
        "format": "torchscript" if deployment.policy_path and is_archive(deployment.policy_path) else "onnx",
        "dtype": controller.policy.dtype,
        "device": "cpu",
        "joint_order": deployment.action_joints,
        "action_scale": deployment.action_scale,
        "default_pose": deployment.action_offset,
        "normalizer_path": str(deployment.normalizer_path or ""),
        "normalizer_sha256": deployment.normalizer_sha256,
    }
    settings, unbounded = profile.model_dump_json() + controller.fault.to_json(), np.full(len(robot.joints), np.inf)
    return message(
        "/run_identity",
        now_ns,
        run_id=controller.run_id,
        controller=CONTROLLER,
        robot=robot.name,
        hardware_revision=robot.revision or REVISION,
        robot_joints=robot.joint_names,
        source_revision=f"g1_flight_recorder {VERSION}",
        config_sha256=hashlib.sha256(settings.encode()).hexdigest(),
        seed="0",
        scenario=controller.fault.name,
        baseline={"name": BASELINE, **policy},
        candidate={"name": CANDIDATE, **policy},
        mode=profile.authority.mode,
        alpha=profile.authority.share,
        control_period_s=controller.period_ns / 1e9,
        envelope_min=controller.arbiter.lower if controller.arbiter else -unbounded,
        envelope_max=controller.arbiter.upper if controller.arbiter else unbounded,
        clocks=[{"clock_id": SIM_CLOCK, "status": 1}],  # ClockSync.SAME
    )
