"""The real G1's messages as named signals."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest

from g1_flight_recorder.cdr.schema import Schema
from g1_flight_recorder.profile import Channel
from g1_flight_recorder.robots import wire
from g1_flight_recorder.signals.channel_roles import role_of
from support import unitree_types
from support.g1 import G1
from support.unitree import low_cmd, low_state, signals, source

SLOT = np.arange(35.0)

SERIALISE = """
import json
from rclpy.serialization import serialize_message
from unitree_go.msg import WirelessController
from unitree_hg.msg import BmsState, IMUState, LowCmd, LowState, MotorCmd, MotorState

imu = IMUState(quaternion=[0.5, 0.5, -0.5, 0.5], gyroscope=[1.0, 2.0, 3.0], accelerometer=[4.0, 5.0, 6.0])
slots = [float(slot) for slot in range(35)]
states = [
    MotorState(mode=1, q=k, dq=k + 100, ddq=-1.0, tau_est=k + 200, temperature=[int(k) + 30, int(k) + 70], vol=-2.0,
               sensor=[7, 7], motorstate=int(k) + 1000, reserve=[9] * 4)
    for k in slots
]
commands = [MotorCmd(mode=1, q=k, dq=k + 100, tau=k + 200, kp=k + 300, kd=k + 400, reserve=9) for k in slots]
messages = {
    "low_state": LowState(mode_machine=5, tick=4_000_000_000, imu_state=imu, motor_state=states,
                          wireless_remote=[0xFF, 0xFF, 0x20, 0x02] + [0xFF] * 36),
    "low_command": LowCmd(mode_machine=5, motor_cmd=commands),
    "torso_imu": imu,
    "battery": BmsState(current=-1, soc=63, soh=99),
    "remote": WirelessController(ry=1.0, keys=0x0008),
}
print(json.dumps({role: serialize_message(message).hex() for role, message in messages.items()}))
"""


@pytest.fixture(scope="module")
def serialised():
    """One message for each role, from ROS's own serialiser."""
    output = subprocess.check_output([sys.executable, "-c", SERIALISE], env=unitree_types.with_types(os.environ))
    return {role: bytes.fromhex(text) for role, text in json.loads(output).items()}


@pytest.mark.parametrize(
    ("role", "name", "expected"),
    [
        ("low_state", "orientation", [0.5, 0.5, -0.5, 0.5]),
        ("low_state", "tilt", np.pi / 2),
        ("low_state", "angular_velocity", [1, 2, 3]),
        ("low_state", "linear_acceleration", [4, 5, 6]),
        ("low_state", "joint_position", SLOT[:29]),
        ("low_state", "joint_velocity", SLOT[:29] + 100),
        ("low_state", "joint_torque", SLOT[:29] + 200),
        ("low_state", "casing_temperature", SLOT[:29] + 30),
        ("low_state", "winding_temperature", SLOT[:29] + 70),
        ("low_state", "motor_fault", SLOT[:29] + 1000),
        ("low_state", "remote_buttons", 0x0220),
        ("low_state", "mode_machine", 5),
        ("low_command", "commanded_position", SLOT[:29]),
        ("low_command", "commanded_velocity", SLOT[:29] + 100),
        ("low_command", "commanded_effort", SLOT[:29] + 200),
        ("low_command", "commanded_kp", SLOT[:29] + 300),
        ("low_command", "commanded_kd", SLOT[:29] + 400),
        ("torso_imu", "torso_tilt", np.pi / 2),
        ("torso_imu", "torso_angular_velocity", [1, 2, 3]),
        ("battery", "battery_charge", 63),
        ("remote", "remote_buttons", 0x0008),
    ],
)
def test_a_signal_has_what_the_real_serialiser_wrote(serialised, role, name, expected):
    np.testing.assert_allclose(signals(source(role, [serialised[role]] * 2))[name].values, [expected] * 2)


def test_the_real_serialiser_agrees_with_the_published_offsets(serialised):
    state = source("low_state", [serialised["low_state"]])
    assert state.capture_ns.tolist() == [4_000_000_000 * 10**6]
    offsets = [state.schema.layout(state.payloads[0]).find(path).offset for path in ("tick", "motor_state[3].q", "crc")]
    assert offsets == [16, 76 + 56 * 3, 2088]
    command = unitree_types.schema(wire.LOW_CMD).layout(serialised["low_command"])
    paths = ("motor_cmd[0].mode", "motor_cmd[0].q", "motor_cmd[1].mode", "motor_cmd[1].q", "crc")
    assert [command.find(path).offset for path in paths] == [6, 8, 32, 36, 1000]


def test_the_23_joint_robot_keeps_the_slot_numbers():
    position = signals(source("low_state", [low_state(q=SLOT)]), robot="g1_23dof")["joint_position"]
    by_name = dict(zip(position.labels, position.values[0], strict=True))
    assert len(by_name) == 23
    assert (by_name["waist_yaw_joint"], by_name["left_shoulder_pitch_joint"]) == (12, 15)
    assert by_name["right_wrist_roll_joint"] == 26


def test_another_robots_motors_get_no_g1_names():
    position = signals(source("low_state", [low_state(q=SLOT)]), robot="h1_2")["joint_position"]
    assert position.labels == tuple(f"motor_{slot}" for slot in range(35))


def test_linkage_motors_are_not_called_joints():
    labels = signals(source("low_command", [low_cmd(mode_pr=1)]))["commanded_position"].labels
    assert [slot for slot, label in enumerate(labels) if label not in G1.joint_names] == [4, 5, 10, 11, 13, 14]


def test_an_arm_command_has_its_weight_and_no_legs():
    named = signals(source("low_command", [low_cmd()]), source("arm_command", [low_cmd(q=SLOT / 100)]))
    assert named["arm_weight"].values == pytest.approx([0.29])
    assert named["arm_commanded_position"].labels == G1.joint_names[12:]
    assert named["commanded_position"].topic == "/low_command"


def test_a_real_g1_gives_no_base_height_or_velocity():
    named = signals(source("low_state", [low_state()]))
    assert "tilt" in named
    assert not {"base_height", "lateral_velocity"} & set(named)


def test_a_low_cmd_is_a_whole_body_command_unless_the_profile_says_otherwise():
    assert role_of(Channel(topic="/lowcmd"), wire.LOW_CMD).name == "low_command"


@pytest.mark.parametrize(
    ("old", "new", "named"),
    [
        ("uint32[2] version\n", "", "'uint8 mode_pr' where"),
        ("MotorState[35]", "MotorState[20]", r"MotorState\[20\] motor_state"),
        ("MotorState[35]", "MotorState[]", r"MotorState\[\] motor_state"),
        ("float32 q\nfloat32 dq", "float32 dq\nfloat32 q", "MotorState has 'float32 dq'"),
        ("int16[2] temperature", "int16 temperature", "MotorState has 'int16 temperature'"),
        ("uint32 tick", "int32 tick", "'int32 tick'"),
        ("uint32 crc\n", "", "no more fields"),
    ],
)
def test_a_type_with_another_layout_is_refused(old, new, named):
    changed = Schema(wire.LOW_STATE, unitree_types.definition(wire.LOW_STATE).replace(old, new))
    state = source("low_state", [low_state()], type_schema=changed)
    assert state.capture_ns is None
    assert not list(signals(state))
    with pytest.raises(KeyError, match=named):
        signals(state)["tilt"]


def test_comments_and_constants_do_not_change_a_layout():
    text = "# ours\nuint8 PR=0\n" + unitree_types.definition(wire.LOW_STATE)
    assert source("low_state", [low_state()], type_schema=Schema(wire.LOW_STATE, text)).refusal is None
