"""Our reader against the real serialiser, and against damaged input."""

import struct

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from rclpy.serialization import deserialize_message, serialize_message
from sensor_msgs.msg import Imu, JointState

from g1_flight_recorder import msg as ours
from g1_flight_recorder.cdr.definitions import installed_definition
from g1_flight_recorder.cdr.encode import encode, header, shipped_schema
from g1_flight_recorder.cdr.layout import DecodeError
from g1_flight_recorder.cdr.schema import Schema
from g1_flight_recorder.resources import share_dir

OUR_TYPES = sorted(path.stem for path in share_dir("msg").glob("*.msg"))


def installed(type_name):
    return Schema(type_name, installed_definition(type_name).text)


@pytest.mark.parametrize("name", OUR_TYPES)
def test_a_message_written_without_ros_is_what_ros_reads(name):
    real = getattr(ours, name)
    assert deserialize_message(encode(name), real) == real()
    assert list(vars(shipped_schema(name).decode(serialize_message(real())))) == list(real.get_fields_and_field_types())


def test_nested_sequences_survive_both_ways():
    inputs = [{"topic": "/imu", "sequence": 7, "capture_ns": -3}, {"topic": "/é", "capture_ns": 2**62}]
    payload = encode("PolicyStep", header=header(1_500_000_000), tick=9, inputs=inputs, raw_action=[0.1, -2.0])
    real = deserialize_message(payload, ours.PolicyStep)
    assert (real.header.stamp.nanosec, real.inputs[1].topic, list(real.raw_action)) == (500_000_000, "/é", [0.1, -2.0])
    step = installed("g1_flight_recorder/msg/PolicyStep").decode(serialize_message(real))
    assert [(ref.topic, ref.capture_ns) for ref in step.inputs] == [("/imu", -3), ("/é", 2**62)]


@given(st.lists(st.lists(st.tuples(st.text("abcé", max_size=5), st.floats(-1e6, 1e6)), max_size=4), min_size=1))
def test_columns_equal_what_the_real_serialiser_was_given(messages):
    payloads = [
        serialize_message(JointState(name=[name for name, _ in joints], velocity=[value for _, value in joints]))
        for joints in messages
    ]
    columns = installed("sensor_msgs/msg/JointState").columns(payloads)
    assert columns.text("name") == [tuple(name for name, _ in joints) for joints in messages]
    for row, joints in zip(columns["velocity"], messages, strict=True):
        assert list(row[: len(joints)]) == [value for _, value in joints]
        assert np.isnan(row[len(joints) :]).all()


def test_paths_reach_into_structs_and_arrays():
    imu = Imu(orientation_covariance=[float(k) for k in range(9)])
    imu.header.stamp.sec, imu.header.stamp.nanosec, imu.angular_velocity.y = 3, 4, 0.5
    columns = installed("sensor_msgs/msg/Imu").columns([serialize_message(imu), b"junk"])
    assert columns.decodable == [0]
    assert columns["angular_velocity"].tolist() == [[0, 0.5, 0]]
    assert columns["orientation_covariance[8]"].tolist() == [8]
    assert columns.stamps_ns().tolist() == [3_000_000_004]
    with pytest.raises(DecodeError, match=r"no field q.*x, y, z"):
        columns["angular_velocity.q"]


def test_big_endian_messages_are_read():
    schema = Schema("a/msg/B", "uint8 x\nint32[] y")
    assert schema.decode(bytes.fromhex("00000000 05000000 00000001 00000102")).y.tolist() == [258]


@pytest.mark.parametrize(
    ("text", "message"), [("B again", "nests"), ("other/Missing x", "other/msg/Missing"), ("!", "not a field")]
)
def test_an_unusable_definition_is_refused(text, message):
    with pytest.raises(DecodeError, match=message):
        Schema("a/msg/B", text)


@given(st.data())
def test_a_damaged_message_is_read_or_refused_with_our_error(data):
    payload = bytearray(encode("PolicyStep", inputs=[{"topic": "/imu"}], observation=[1.0, 2.0]))
    payload[data.draw(st.integers(0, len(payload) - 1))] = data.draw(st.integers(0, 255))
    payload = bytes(payload[: data.draw(st.integers(len(payload) - 9, len(payload)))])
    schema = shipped_schema("PolicyStep")
    if schema.columns([payload]):
        assert schema.decode(payload).tick == schema.columns([payload])["tick"][0]
    else:
        with pytest.raises(DecodeError):
            schema.decode(payload)


def test_a_type_without_a_msg_file_gets_its_idl():
    definition = installed_definition("std_srvs/srv/Trigger_Event")
    assert definition.encoding == "ros2idl"
    assert definition.text.startswith("=" * 80 + "\nIDL: std_srvs/srv/Trigger\n")


@pytest.mark.parametrize("order", "<>")
def test_a_wide_string_has_four_bytes_for_each_utf16_unit(order):
    units = np.frombuffer("é🤖".encode("utf-16-le"), "<u2").tolist()
    payload = bytes([0, order == "<", 0, 0]) + struct.pack(f"{order}4If", len(units), *units, 48)
    message = Schema("lab/msg/Power", "wstring<=9 label\nfloat32 volts\n").decode(payload)
    assert (message.label, message.volts) == ("é🤖", 48)


def test_a_line_break_that_only_unicode_knows_does_not_end_a_comment():
    assert Schema("lab/msg/Foot", "\ufeff# force\u2028in N\x0c\r\nfloat32 force\n").field_names == ["force"]
