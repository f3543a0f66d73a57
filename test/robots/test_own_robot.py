"""A robot that the product has never heard of: a three-legged stool with its own messages, known by a profile alone."""

import json
from pathlib import Path

import gymnasium
import mujoco
import numpy as np
import pytest
from rosbags.rosbag2 import StoragePlugin, Writer
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

from g1_flight_recorder.analysis import timeline
from g1_flight_recorder.analysis.pose import motion
from g1_flight_recorder.analysis.reading import Reading
from g1_flight_recorder.bundle import list_bundles, verify
from g1_flight_recorder.profile import ProfileError, load_profile
from g1_flight_recorder.robots import Robot
from g1_flight_recorder.robots.model_file import describe_model_file
from g1_flight_recorder.sim.model import load_model
from support.commands import g1_incident

INERTIAL = """<inertial><origin xyz="0 0 -0.05"/><mass value="{}"/>
  <inertia ixx="0.01" iyy="0.01" izz="0.01" ixy="0" ixz="0" iyz="0"/></inertial>"""
LEG = """
  <link name="{0}_thigh">{2}<visual><geometry><mesh filename="package://stool/thigh.dae"/></geometry></visual>
    <collision><geometry><mesh filename="package://stool/thigh.stl"/></geometry></collision></link>
  <link name="{0}_shin">{2}
    <collision><origin xyz="0 0 -0.2"/><geometry><sphere radius="0.02"/></geometry></collision></link>
  <joint name="{0}_hip" type="revolute"><parent link="seat"/><child link="{0}_thigh"/><origin xyz="{1}"/>
    <axis xyz="0 1 0"/><limit lower="-1" upper="1" effort="20" velocity="15"/></joint>
  <joint name="{0}_knee" type="revolute"><parent link="{0}_thigh"/><child link="{0}_shin"/><origin xyz="0 0 -0.2"/>
    <axis xyz="0 1 0"/><limit lower="-2" upper="0.5" effort="30" velocity="15"/></joint>"""
LEGS = {"front": "0.2 0 0", "left": "-0.1 0.15 0", "right": "-0.1 -0.15 0"}
URDF = f"""<robot name="stool">
  <link name="seat">{INERTIAL.format(3)}<collision><geometry><box size="0.4 0.3 0.06"/></geometry></collision></link>
  {"".join(LEG.format(name, place, INERTIAL.format(0.4)) for name, place in LEGS.items())}
</robot>"""
PROFILE = """
post_window_s: 0.5
robot:
  name: stool
  model: stool.urdf
  joints: [left_knee, left_hip, null, right_knee, right_hip, front_knee, front_hip]
channels:
  - topic: /stool/state
    rate_hz: 200
    signals:
      orientation: {field: attitude, order: xyzw}
      joint_position: {field: drives.degrees, scale: 0.017453292519943295}
      joint_velocity: drives.speed
      joint_torque: drives.torque
  - topic: /stool/goal
    signals:
      commanded_position: angles
      commanded_velocity: {value: 0}
      commanded_effort: {value: 0}
      commanded_kp: {value: 40}
      commanded_kd: {value: 1}
guards:
  base_tilt: {limit: 0.6}
  command_envelope: {margin_rad: 0.2}
  stale_sensor: {}
"""
MESSAGES = {
    "stool/msg/Drive": "float32 degrees\nfloat32 speed\nfloat32 torque",
    "stool/msg/State": "geometry_msgs/Quaternion attitude\nDrive[] drives",
    "stool/msg/Goal": "float64[7] angles",
}


def write_profile(folder, text=PROFILE):
    (folder / "stool.urdf").write_text(URDF)
    (folder / "stool.yaml").write_text(text)
    return folder / "stool.yaml"


def write_bag(path):
    """At 3 s the right knee's motor dies, at 3.4 s it begins to tip, and at 3.9 s a hip is sent out of range."""
    store = get_typestore(Stores.ROS2_JAZZY)
    for name, text in MESSAGES.items():
        store.register(get_types_from_msg(text, name))
    drive, state, goal = (store.types[name] for name in MESSAGES)
    with Writer(path, version=8, storage_plugin=StoragePlugin.MCAP) as bag:
        states = bag.add_connection("/stool/state", state.__msgtype__, typestore=store)
        goals = bag.add_connection("/stool/goal", goal.__msgtype__, typestore=store)
        for step in range(1000):
            time_s, time_ns = step / 200, 1_798_000_000 * 10**9 + step * 5_000_000
            q, dq = -0.05 * np.arange(7) + 0.02 * np.sin(6 * time_s), np.full(7, 0.12 * np.cos(6 * time_s))
            target = -0.05 * np.arange(7) + 0.2 + 1.3 * (np.arange(7) == 1) * (time_s >= 3.9)
            torque = np.clip(40 * (target - q) - dq, -20, 20) * ((np.arange(7) != 3) | (time_s < 3))
            half = np.clip(time_s - 3.4, 0.01, 0.7) + 0.001 * np.sin(6 * time_s)
            turn = store.types["geometry_msgs/msg/Quaternion"](np.sin(half), 0, 0, np.cos(half))
            drives = [drive(*values) for values in zip(np.degrees(q), dq, torque, strict=True)]
            bag.write(goals, time_ns, store.serialize_cdr(goal(target), goal.__msgtype__))
            bag.write(states, time_ns + 10**6, store.serialize_cdr(state(turn, drives), state.__msgtype__))
    return path


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    """The URDF is gone by the time the bundle is read, as on another computer."""
    folder = tmp_path_factory.mktemp("stool")
    result = g1_incident("cut", write_bag(folder / "bag"), "--profile", write_profile(folder), "--out", folder / "out")
    (folder / "stool.urdf").unlink()
    bundles, _ = list_bundles(folder / "out")
    assert len(bundles) == 1, result.output
    return bundles[0]


def test_its_guards_trip_by_its_own_fields_and_limits(bundle):
    assert verify(bundle).ok
    tilt, envelope = bundle.manifest.trigger.reasons
    assert (tilt.reason, envelope.reason) == ("base_tilt", "command_envelope")
    assert "left_hip" in envelope.note and "1.2" in envelope.note


def test_its_signals_have_its_joints_names_and_our_units(bundle):
    position = bundle.signals["joint_position"]
    assert position.labels == ("left_knee", "left_hip", "right_knee", "right_hip", "front_knee", "front_hip")
    np.testing.assert_allclose(
        position.values[0] - position.values[0, 0], [0, -0.05, -0.15, -0.2, -0.25, -0.3], atol=1e-6
    )
    assert bundle.signals["tilt"].at(bundle.manifest.window.t0_ns) == pytest.approx(0.6, abs=0.02)


def test_its_timeline_starts_with_the_motor_that_died(bundle):
    first = timeline(bundle).onsets[0]
    assert first.joint == "right_knee" and first.time_s == pytest.approx(-0.7, abs=0.05)


def test_its_skeleton_is_posed_as_mujoco_poses_it_and_is_in_the_report(bundle, tmp_path):
    reading = Reading(bundle)
    moving = motion(reading, 1000)
    data = mujoco.MjData(model := load_model(reading.robot))
    data.qpos[:7] = [*moving.poses.position_m[-1, 0], np.cos(0.7), np.sin(0.7), 0, 0]
    for name, angle in zip(reading.robot.joint_names, moving.angles_rad[-1], strict=True):
        data.joint(name).qpos = angle
    mujoco.mj_kinematics(model, data)
    np.testing.assert_allclose(moving.poses.position_m[-1], data.xpos[1:], atol=1e-3)
    assert [foot.link for foot in reading.robot.kinematics.feet] == ["front_shin", "left_shin", "right_shin"]
    assert g1_incident("report", bundle.path, "--out", tmp_path / "page.html").exit_code == 0
    assert json.dumps("front_thigh") in (tmp_path / "page.html").read_text()


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("stool.urdf", "chair.urdf", "chair.urdf is not a file"),
        ("stool.urdf", "stool.yaml", "can't be read as URDF or MJCF"),
        ("left_knee,", "left_kne,", "Did you mean left_knee?"),
        ("left_knee,", "left_hip,", "lists left_hip twice"),
        (", order: xyzw", "", "orientation needs the order of its numbers"),
        ("joint_torque:", "joint_torques:", "Did you mean joint_torque?"),
        ("  name: stool", "  feet: [toe]", "toe can't be a foot"),
        ("  name: stool", "  limits: {left_hip: {lower_rad: 2}}", "is above its upper_rad"),
    ],
)
def test_a_wrong_profile_says_what_is_wrong(old, new, said, tmp_path):
    with pytest.raises(ProfileError) as error:
        load_profile(write_profile(tmp_path, PROFILE.replace(old, new, 1)))
    assert said in str(error.value)


@pytest.mark.parametrize(
    ("name", "feet"), [("humanoid", ["left_foot", "right_foot"]), ("walker2d_v5", ["foot", "foot_left"])]
)
def test_an_mjcf_with_several_joints_to_a_body_or_joints_off_centre_is_posed_as_mujoco_poses_it(name, feet):
    file = Path(gymnasium.__file__).parent / f"envs/mujoco/assets/{name}.xml"
    robot = Robot.from_description(name, describe_model_file(file))
    data = mujoco.MjData(model := mujoco.MjModel.from_xml_path(str(file)))
    angles = np.random.default_rng(0).uniform(robot.lower_rad, robot.upper_rad)
    for joint, angle in zip(robot.joint_names, angles, strict=True):
        data.joint(joint).qpos = angle
    mujoco.mj_kinematics(model, data)
    poses = robot.kinematics.link_poses(angles[None], data.xpos[1], data.xquat[1])
    bodies = [robot.kinematics.link_names.index(model.body(body).name) for body in range(1, model.nbody)]
    np.testing.assert_allclose(poses.position_m[0, bodies], data.xpos[1:], atol=1e-6)
    assert [foot.link for foot in robot.kinematics.feet] == feet
    assert robot.torque_limit_nm.max() == pytest.approx({"humanoid": 120, "walker2d_v5": 100}[name])
