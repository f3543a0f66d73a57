"""The messages of the simulated robot, as bytes."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

from g1_flight_recorder.cdr.encode import by_letter, encode, header
from g1_flight_recorder.host import SIM_CLOCK
from g1_flight_recorder.message_codes import SOURCE_BASELINE
from g1_flight_recorder.sim.records import Ack, Command, Drive
from g1_flight_recorder.sim.topics import TYPES
from g1_flight_recorder.sim.world import INTRUDER, World

TICKS_PER_KEYFRAME = 5
_BIPEDS_FEET = ("left_foot", "right_foot")


class Message(NamedTuple):
    """One message on one of TYPES' topics."""

    topic: str
    payload: bytes
    time_ns: int


def message(topic: str, time_ns: int, frame_id: str = "", /, **fields: Any) -> Message:
    """A message with a header that is stamped `time_ns`."""
    return Message(topic, encode(TYPES[topic], **{"header": header(time_ns, frame_id), **fields}), time_ns)


def of_step(world: World, ack: Ack | None) -> Iterator[Message]:
    """What the robot publishes for one thing that `World.run_tick` yields."""
    now_ns = world.now_ns
    if ack:
        fields = ack.command._asdict()
        fields |= fields.pop("drive")._asdict()
        if ack.command.controller == INTRUDER:
            yield message("/joint_command", now_ns, source=SOURCE_BASELINE, **fields)
        yield message("/actuator_ack", now_ns, clock_id=SIM_CLOCK, physics_step=ack.physics_step, **fields)
        return
    if imu := world.imu():
        yield message(
            "/imu",
            now_ns,
            world.imu_link,
            orientation=by_letter("wxyz", imu.quaternion_wxyz),
            angular_velocity=by_letter("xyz", imu.gyro),
            linear_acceleration=by_letter("xyz", world.acceleration()),
        )
    _, position, velocity, _ = world.joints()
    names = world.robot.joint_names
    yield message("/joint_states", now_ns, name=names, position=position, velocity=velocity, effort=world.data.ctrl)


def of_tick(world: World) -> Iterator[Message]:
    """What the robot publishes at the end of a control period."""
    now_ns, forces = world.now_ns, world.foot_forces()
    feet = _BIPEDS_FEET if len(world.feet) == len(_BIPEDS_FEET) else world.feet
    yield odometry(world, now_ns)
    yield message("/foot_contacts", now_ns, name=feet, in_contact=forces > 0, normal_force=forces)
    yield Message("/stop_button", encode(TYPES["/stop_button"], data=world.stop_pressed), now_ns)
    if world.tick % TICKS_PER_KEYFRAME == 0:
        yield keyframe(world)


def odometry(world: World, now_ns: int) -> Message:
    """The base's true pose and velocity."""
    qpos, base = world.data.qpos, world.model.body(1).name
    pose = {"position": by_letter("xyz", qpos[:3]), "orientation": by_letter("wxyz", qpos[3:7])}
    twist = {"linear": by_letter("xyz", world.base_velocity()), "angular": by_letter("xyz", world.data.qvel[3:6])}
    return message("/odom", now_ns, "world", child_frame_id=base, pose={"pose": pose}, twist={"twist": twist})


def keyframe(world: World) -> Message:
    """The world's whole state."""
    return message("/keyframe", world.now_ns, **world.keyframe())


def command_of(decoded: Any) -> Command | None:
    """The Command in a decoded JointCommand or ActuatorAck, or None if it says "no command"."""
    return (
        Command(decoded.controller, decoded.run_id, decoded.tick, Drive.of(decoded)) if len(decoded.position) else None
    )
