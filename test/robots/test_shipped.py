"""The expected values are those of Unitree's URDF files and SDK examples."""

import mujoco
import numpy as np
import pytest

from g1_flight_recorder.profile import ProfileError, load_profile, parse_profile
from g1_flight_recorder.robots import shipped_robot
from g1_flight_recorder.robots.shipped import shipped_names
from g1_flight_recorder.sim.model import load_model
from support.unitree import low_state, signals, source


def state_of_mode(mode_machine):
    payload = bytearray(low_state())
    payload[13] = mode_machine
    return source("low_state", [bytes(payload)])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "slots"),
    [
        ("g1_29dof", {"left_hip_pitch": 0, "right_knee": 9, "waist_pitch": 14, "right_wrist_yaw": 28}),
        ("g1_23dof", {"waist_yaw": 12, "left_shoulder_pitch": 15, "right_wrist_roll": 26}),
        ("go2", {"FR_hip": 0, "FR_calf": 2, "FL_hip": 3, "RR_thigh": 7, "RL_calf": 11}),
        ("h1", {"right_hip_roll": 0, "torso": 6, "right_hip_yaw": 8, "left_ankle": 10, "left_elbow": 19}),
    ],
)
def test_joints_are_in_unitrees_slots_and_each_robot_has_a_profile(name, slots):
    robot = load_profile(name).robot.resolve()
    assert {joint: robot.joint[f"{joint}_joint"].slot for joint in slots} == slots
    assert len(robot.joints) == {"g1_29dof": 29, "g1_23dof": 23, "go2": 12, "h1": 19}[name]


@pytest.mark.parametrize(
    ("mode", "hip_pitch", "hip_roll", "wrist"),
    [(2, 88, 88, 5), (5, 88, 139, 5), (11, 139, 139, 5), (13, 88, 139, 13.4), (15, 139, 139, 13.4)],
)
def test_a_g1s_limits_follow_the_mode_that_it_sends(mode, hip_pitch, hip_roll, wrist):
    robot = signals(state_of_mode(mode)).robot
    joints = [robot.joint[f"right_{name}_joint"] for name in ("hip_pitch", "hip_roll", "wrist_yaw")]
    assert [joint.torque_limit_nm for joint in joints] == [hip_pitch, hip_roll, wrist]
    assert [joint.least_torque_limit_nm for joint in joints] == [None] * 3


def test_the_limits_of_an_unknown_mode_and_of_a_linkage_are_uncertain():
    robot = signals(state_of_mode(18)).robot
    assert robot.revision is None and robot.joint["left_hip_pitch_joint"].least_torque_limit_nm == 88
    assert signals(state_of_mode(15)).robot.joint["left_ankle_pitch_joint"].least_torque_limit_nm == 35


def test_a_later_revision_replaces_an_earlier_one_whole():
    robot = shipped_robot("g1_29dof")
    assert robot.at_revision(15).at_revision(5).joints == robot.at_revision(5).joints


def test_a_profiles_limits_hold_at_every_revision():
    limits = {"left_hip_pitch_joint": {"torque_limit_nm": 70, "upper_rad": 1}}
    robot = parse_profile(
        {"robot": {"name": "g1_29dof", "hardware_revision": 13, "limits": limits}}, "test"
    ).robot.resolve()
    assert robot.joint["left_wrist_yaw_joint"].torque_limit_nm == 13.4
    hip = robot.at_revision(15).joint["left_hip_pitch_joint"]
    assert (hip.sure_torque_nm, hip.upper_rad, hip.lower_rad) == (70, 1, -2.5307)


def test_fault_codes_have_names():
    describe = shipped_robot("g1_23dof").describe_fault
    assert describe(0x201) == "overcurrent, winding too hot (0x201)"
    assert describe(1 << 25) == "a fault with no known meaning (0x2000000)"


@pytest.mark.parametrize("name", shipped_names())
def test_the_kinematics_are_those_of_the_simulated_model(name):
    robot, random = shipped_robot(name), np.random.default_rng(0)
    data = mujoco.MjData(model := load_model(robot))
    angles = random.uniform(robot.lower_rad, robot.upper_rad)
    data.qpos[:3], data.qpos[model.jnt_qposadr[model.actuator_trnid[:, 0]]] = 0, angles
    mujoco.mj_kinematics(model, data)
    expected = [data.body(link).xpos for link in robot.kinematics.link_names]
    np.testing.assert_allclose(robot.kinematics.link_poses(angles[None]).position_m[0], expected, atol=2e-5)


@pytest.mark.parametrize(
    ("name", "mass_kg", "pose", "height_m"), [("go2", 16.1, [0, 0.9, -1.8] * 4, 0.287), ("h1", 59.3, [0] * 19, 1.036)]
)
def test_a_model_made_from_links_stands_on_its_feet(name, mass_kg, pose, height_m):
    data = mujoco.MjData(model := load_model(shipped_robot(name)))
    joints = model.actuator_trnid[:, 0]
    places, speeds = model.jnt_qposadr[joints], model.jnt_dofadr[joints]
    data.qpos[2], data.qpos[places] = height_m, pose
    for _ in range(150):
        data.ctrl = mass_kg * (12 * (pose - data.qpos[places]) - 0.15 * data.qvel[speeds])
        mujoco.mj_step(model, data)
    assert model.body_mass.sum() == pytest.approx(mass_kg, abs=0.3) and data.qpos[2] == pytest.approx(
        height_m, abs=0.02
    )


@pytest.mark.parametrize(
    ("name", "meant"),
    [
        ("Go2", "go2"),
        ("G1_29DOF", "g1_29dof"),
        ("g1-23dof", "g1_23dof"),
        ("unitree_h1", "h1"),
        ("g1", "g1_23dof or g1_29dof"),
        ("g1_29", "g1_29dof"),
        ("g1_92dof", "g1_29dof"),
    ],
)
def test_a_misspelt_name_is_refused(name, meant):
    with pytest.raises(ProfileError, match=f"Did you mean {meant}\\?"):
        parse_profile({"robot": {"name": name}}, "test")


@pytest.mark.parametrize(
    "rest",
    [
        {"channels": [{"topic": "/lowstate"}]},
        {"channels": [{"topic": "/state", "type": "unitree_go/LowState"}]},
        {"channels": [{"topic": "/state", "signals": {"joint_position": "q"}}]},
        {"guards": {"command_envelope": {}}},
    ],
)
def test_an_unknown_name_is_refused_wherever_something_depends_on_it(rest):
    with pytest.raises(ProfileError, match=r"b2 is not one of: g1_23dof, g1_29dof, go2, h1\. For another robot"):
        parse_profile({"robot": {"name": "b2"}} | rest, "test")


def test_an_unknown_name_is_only_a_label_for_messages_that_name_their_joints():
    assert parse_profile({"robot": {"name": "anymal"}}, "test").robot.resolve() is None


def test_a_robot_with_another_robots_messages_is_refused():
    with pytest.raises(ProfileError, match="go2 sends unitree_go messages"):
        parse_profile(
            {"robot": {"name": "go2"}, "channels": [{"topic": "/lowstate", "type": "unitree_hg/LowState"}]}, "test"
        )
