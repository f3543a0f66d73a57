"""Profiles and messages for the tests of the guards and the authority."""

import numpy as np

from g1_flight_recorder.cdr.encode import encode, header, shipped_schema
from g1_flight_recorder.message_codes import STATE_NAMES
from g1_flight_recorder.profile import parse_profile

MS = 1_000_000
OURS = "g1_flight_recorder/msg/"
CHANNELS = [
    {"topic": "/imu", "type": "sensor_msgs/msg/Imu", "rate_hz": 100},
    {"topic": "/joint_command", "type": OURS + "JointCommand"},
    {"topic": "/policy_step", "type": OURS + "PolicyStep"},
    {"topic": "/stop", "type": "std_msgs/msg/Bool"},
]


def profile(guards, channels=CHANNELS, **rest):
    return parse_profile({"channels": channels, "guards": guards, **rest}, "test")


def story(events):
    """Events as (ms, guard, state)."""
    return [(event.time_ns / MS, event.guard, STATE_NAMES[event.state]) for event in events]


def message(topic, kind, ms, **fields):
    """An item for `run_guards`."""
    schema = shipped_schema(kind)
    if schema.has_header:
        fields["header"] = header(ms * MS)
    return topic, schema.type_name, schema, encode(kind, **fields), round(ms * MS)


def imu(ms, tilt=0.0, noise=None):
    turn = {"w": np.cos(tilt / 2), "x": np.sin(tilt / 2)}
    return message(
        "/imu", "sensor_msgs/Imu", ms, orientation=turn, angular_velocity={"x": ms * 1e-6 if noise is None else noise}
    )


def command(ms, position=(0.0, 0.0), controller="walker", run_id="a", **fields):
    fields = {"kp": np.ones(len(position))} | fields
    return message(
        "/joint_command", "JointCommand", ms, controller=controller, run_id=run_id, position=position, **fields
    )


def identity(ms=0, controller="walker", **fields):
    return message("/run_identity", "RunIdentity", ms, controller=controller, robot_joints=["hip", "knee"], **fields)


def report(ms, guard, action="baseline"):
    return message(
        "/controller_event", "GuardEvent", ms, guard=guard, state=2, action=action, detail="from the arbiter"
    )


def feed(watch, *messages):
    for topic, _, schema, payload, time_ns in messages:
        watch.feed(topic, schema, [payload], [time_ns])
