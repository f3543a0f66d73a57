"""Named signals from the standard sensor messages."""

import math

import numpy as np
import pytest

from g1_flight_recorder.cdr.encode import encode, shipped_schema
from g1_flight_recorder.profile import Channel, Profile
from g1_flight_recorder.signals.channel_roles import role_of
from g1_flight_recorder.signals.named import Signals, Source


def signals(name, *messages):
    schema = shipped_schema(name)
    payloads = [encode(name, **fields) for fields in messages]
    source = Source("/x", role_of(Channel(topic="x"), schema.type_name), schema, payloads, np.arange(len(payloads)))
    return Signals(Profile(), [source], 0)


def test_tilt_ignores_yaw_and_is_nan_for_a_quaternion_of_zeros():
    rolled, turned = {"x": math.sin(0.25), "w": math.cos(0.25)}, {"z": 1.0}
    tilt = signals("sensor_msgs/Imu", {"orientation": rolled}, {"orientation": turned}, {})["tilt"].values
    assert tilt.tolist() == pytest.approx([0.5, 0, math.nan], nan_ok=True)


def test_what_an_imu_says_it_does_not_measure_is_no_signal():
    absent = [-1.0] + [0.0] * 8
    found = signals("sensor_msgs/Imu", {"orientation_covariance": absent, "linear_acceleration_covariance": absent})
    assert list(found) == ["angular_velocity"]


def test_joints_are_matched_by_name_whatever_their_order():
    messages = ({"name": ["hip", "knee"], "position": [1, 2]}, {"name": ["knee", "hip"], "position": [4, 3]})
    position = signals("sensor_msgs/JointState", *messages)["joint_position"]
    assert (position.labels, position.values.tolist()) == (("hip", "knee"), [[1, 2], [3, 4]])
