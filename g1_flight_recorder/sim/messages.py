"""The messages of the simulated robot and its controller, as bytes."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from g1_flight_recorder.cdr.encode import by_letter, encode, header
from g1_flight_recorder.host import SIM_CLOCK
from g1_flight_recorder.message_codes import SOURCE_BASELINE, SOURCE_NONE, TRIPPED
from g1_flight_recorder.profile import Profile
from g1_flight_recorder.resources import VERSION
from g1_flight_recorder.sim.controller import BASELINE, CANDIDATE, CONTROLLER, ControlTick, SimController
from g1_flight_recorder.sim.observation import ACTION_SCALE, joint_targets
from g1_flight_recorder.sim.records import CONTROL_PERIOD_NS, DEFAULT_POSE, G1, Command, Drive
from g1_flight_recorder.sim.topics import TYPES
from g1_flight_recorder.sim.world import INTRUDER, Ack, World

TICKS_PER_KEYFRAME = 5


class Message(NamedTuple):
    """One message on one of TYPES' topics."""

    topic: str
    payload: bytes
    time_ns: int


def message(topic: str, time_ns: int, frame_id: str = "", /, **fields: Any) -> Message:
    """A message with a header that is stamped `time_ns`."""
    return Message(topic, encode(TYPES[topic], **{"header": header(time_ns, frame_id), **fields}), time_ns)


def run_tick(world: World, command: Command | None) -> Iterator[Message]:
    """Run one control period under `command`, and give all that the robot publishes in it."""
    for ack in world.run_tick(command):
        if ack:
            yield from _acknowledge(ack, world.now_ns)
        else:
            yield from _fast_sensors(world)
    now_ns, qpos, forces = world.now_ns, world.data.qpos, world.foot_forces()
    pose = {"position": by_letter("xyz", qpos[:3]), "orientation": by_letter("wxyz", qpos[3:7])}
    twist = {"linear": by_letter("xyz", world.base_velocity()), "angular": by_letter("xyz", world.data.qvel[3:6])}
    yield message("/odom", now_ns, "world", child_frame_id="pelvis", pose={"pose": pose}, twist={"twist": twist})
    yield message(
        "/foot_contacts", now_ns, name=("left_foot", "right_foot"), in_contact=forces > 0, normal_force=forces
    )
    yield Message("/stop_button", encode(TYPES["/stop_button"], data=world.stop_pressed), now_ns)
    if world.tick % TICKS_PER_KEYFRAME == 0:
        yield message("/keyframe", now_ns, **world.keyframe())


def answer(step: ControlTick | None, now_ns: int, run_id: str, *, last: bool = False) -> Iterator[Message]:
    """All that the controller publishes in one tick. With no step, that is a command that says "no command"."""
    tick = now_ns // CONTROL_PERIOD_NS
    named = {"controller": CONTROLLER, "run_id": run_id, "tick": tick, "last": last}
    if not step:
        yield message("/joint_command", now_ns, source=SOURCE_NONE, **named)
        return
    decision = step.decision
    yield message("/joint_command", now_ns, source=decision.source, **named, **step.drive._asdict())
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
        episode_step=step.memory.gait_tick,
        inputs=inputs,
        estimate_ns=now_ns,
        send_ns=now_ns,
        observation=step.observation,
        controller_state=step.memory.to_vector(),
        raw_action=step.raw_action,
        composed_action=joint_targets(step.raw_action),
        applied_action=step.drive.position,
        source=decision.source,
        alpha=decision.alpha,
        authority_epoch=decision.epoch,
    )
    if decision.violation:
        yield message("/controller_event", now_ns, clock_id=SIM_CLOCK, state=TRIPPED, **decision.violation._asdict())


def command_of(decoded: Any) -> Command | None:
    """The Command in a decoded JointCommand or ActuatorAck, or None if it says "no command"."""
    return (
        Command(decoded.controller, decoded.run_id, decoded.tick, Drive.of(decoded)) if len(decoded.position) else None
    )


def identity(controller: SimController, profile: Profile, run_id: str, now_ns: int = 0, **files: str) -> Message:
    """The run's identity. Nothing in the run is random.

    Args:
        files: Fields of a PolicyIdentity, for a policy that is not one ONNX file with its normaliser inside.
    """
    policy = {
        "checkpoint_path": str(controller.policy.path),
        "checkpoint_sha256": controller.policy.sha256,
        "format": "onnx",
        "dtype": "float32",
        "device": "cpu",
        "joint_order": G1.joint_names,
        "action_scale": np.full(len(G1.joint_names), ACTION_SCALE),
        "default_pose": DEFAULT_POSE,
        **files,
    }
    settings = profile.model_dump_json() + controller.fault.to_json()
    return message(
        "/run_identity",
        now_ns,
        run_id=run_id,
        controller=CONTROLLER,
        robot="g1_29dof",
        hardware_revision="mujoco",
        robot_joints=G1.joint_names,
        source_revision=f"g1_flight_recorder {VERSION}",
        config_sha256=hashlib.sha256(settings.encode()).hexdigest(),
        seed="0",
        scenario=controller.fault.name,
        baseline={"name": BASELINE, **policy},
        candidate={"name": CANDIDATE, **policy},
        mode=profile.authority.mode,
        alpha=profile.authority.share,
        control_period_s=CONTROL_PERIOD_NS / 1e9,
        envelope_min=controller.arbiter.lower,
        envelope_max=controller.arbiter.upper,
        clocks=[{"clock_id": SIM_CLOCK, "status": 1}],  # ClockSync.SAME
    )


def _acknowledge(ack: Ack, now_ns: int) -> Iterator[Message]:
    fields = ack.command._asdict()
    fields |= fields.pop("drive")._asdict()
    if ack.command.controller == INTRUDER:
        yield message("/joint_command", now_ns, source=SOURCE_BASELINE, **fields)
    yield message("/actuator_ack", now_ns, clock_id=SIM_CLOCK, physics_step=ack.physics_step, **fields)


def _fast_sensors(world: World) -> Iterator[Message]:
    if imu := world.imu():
        yield message(
            "/imu",
            imu.capture_ns,
            "pelvis",
            orientation=by_letter("wxyz", imu.quaternion_wxyz),
            angular_velocity=by_letter("xyz", imu.gyro),
            linear_acceleration=by_letter("xyz", world.acceleration()),
        )
    now_ns, position, velocity, _ = world.joints()
    yield message(
        "/joint_states", now_ns, name=G1.joint_names, position=position, velocity=velocity, effort=world.data.ctrl
    )
