"""An incident's start state under the user's own controller, in the user's own model, and in a report."""

import copy
import re
from pathlib import Path

import mujoco
import numpy as np
import pytest

from g1_common.errors import G1Error
from g1_flight_recorder.analysis.report import write_report
from g1_flight_recorder.bundle import open_bundle
from g1_flight_recorder.replay.lane import SCENE, g1
from g1_flight_recorder.replay.moment import Moments
from g1_flight_recorder.replay.trajectory import trajectory_as_bundle
from g1_flight_recorder.replay.trials.start_states import start_state
from g1_flight_recorder.robots import shipped_robot
from g1_flight_recorder.sim.demo import demo_deployment
from g1_flight_recorder.sim.model import load_model, model_xml
from g1_state_tools.lanes import Lane, LaneError, open_backend
from g1_state_tools.lanes.check import check_restore
from g1_state_tools.lanes.mujoco_backend import MuJoCoBackend
from g1_state_tools.lanes.scenes import load_controller
from support.demos import demo_bundle
from support.g1 import G1
from support.toy_lane import run, toy

pytestmark = pytest.mark.slow

WALKER = f"{Path(__file__).parents[1] / 'cli/walker.py'}:Walker"


@pytest.fixture(scope="module")
def start(tmp_path_factory):
    """1.2 s before the fall, and before the knee gives way."""
    return start_state(Moments(open_bundle(demo_bundle(tmp_path_factory, "weak-knee")), demo_deployment()), -1.2)


def angles(start):
    return dict(zip(G1.joint_names, start.entries["qpos"][7:], strict=True))


def test_your_controller_gets_its_memory_and_is_told_that_the_cause_is_gone(start):
    model = g1().model
    lane = Lane(MuJoCoBackend(model, load_controller(WALKER, model)))
    report = lane.load(start)
    assert (report.ok, report.differed) == (True, ("controller",))
    assert "with the recorded controller_state" in str(report) and "(weak-knee) does not act here" in str(report)
    assert lane.state()["controller.controller_state"].tolist() == start.provenance["memory"]["controller_state"]
    assert run(lane, 70)[-1]["qpos"][2] > 0.7


def test_in_the_robots_scene_your_controller_meets_the_cause_and_is_restored_exactly(start):
    lane, ours = Lane(open_backend(SCENE, WALKER)), Lane(g1())
    assert lane.load(start).ok and ours.load(start).differed == ()
    end, expected = run(lane, 60)[-1]["qpos"], run(ours, 60)[-1]["qpos"]
    assert end[2] < 0.65 and end[:7] == pytest.approx(expected[:7], abs=0.05)
    assert [each.max_abs_error for each in check_restore(lane, start, steps=4)] == [0] * 7


def test_a_model_with_other_masses_and_friction_takes_it_and_the_report_says_so(start):
    model = copy.copy(g1().model)
    model.body("torso_link").mass += 3
    model.geom_friction[:, 0] = 0.5
    lane = Lane(MuJoCoBackend(model))
    report = lane.load(start)
    assert (report.ok, report.differed) == (True, ("body_mass", "geom_friction", "controller"))
    here, there = map(float, re.search(r"mass in kg is (\S+) here, and was (\S+)\.", str(report)).groups())
    assert here - there == pytest.approx(3, abs=0.02) and "friction is 0.5 here" in str(report)
    assert all((lane.state()[name] == start.entries[name]).all() for name in ("qpos", "qvel", "ctrl"))


def test_the_robots_own_lane_tells_of_a_model_that_was_changed_in_place(start):
    lane = Lane(g1())
    lane.backend.model.geom_friction[:, 0] = 0.02
    assert lane.load(start).differed == ("geom_friction",)
    assert run(lane, 45)[-1]["qpos"][2] < 0.6


def test_position_servos_behind_a_box_on_a_higher_floor_get_their_targets_by_name(start):
    text = model_xml(G1).replace("<worldbody>", '<worldbody><body pos="3 3 1"><freejoint/><geom size=".1"/></body>')
    text = text.replace('name="floor"', 'name="floor" pos="0 0 0.04"').partition("<actuator>")[0]
    servos = "".join(f'<position joint="{name}" kp="80" kv="2"/>' for name in reversed(G1.joint_names))
    text = re.sub(r'"(\w+_joint)"', r'"robot/\1"', f"{text}<actuator>{servos}</actuator></mujoco>")
    lane = Lane(MuJoCoBackend(mujoco.MjModel.from_xml_string(text)))
    report, data = lane.load(start), lane.backend.data
    assert {name: data.joint(f"robot/{name}").qpos[0] for name in G1.joint_names} == angles(start)
    assert data.ctrl[::-1].tolist() == start.entries["controller.drive"][0].tolist()
    assert data.qpos[:3].tolist() == [3, 3, 1] and data.qvel[6:12].tolist() == start.entries["qvel"][:6].tolist()
    assert data.qpos[9] - start.entries["qpos"][2] == pytest.approx(0.04, abs=0.01) and "raised by" in str(report)


def test_unitrees_model_of_the_legs_takes_the_joints_that_it_has(start, test_data):
    text = (test_data / "policies/unitree_rl_gym/g1_12dof.xml").read_text()
    model = mujoco.MjModel.from_xml_string(re.sub(r"<(mesh|geom[^>]* mesh=)[^>]*>", "", text))
    lane = Lane(MuJoCoBackend(model))
    assert "values were dropped: waist_yaw_joint" in str(lane.load(start))
    assert lane.state()["qpos"].tolist() == start.entries["qpos"][:19].tolist()


@pytest.mark.parametrize("other", [toy, lambda: MuJoCoBackend(load_model(shipped_robot("h1")))], ids=["toy", "h1"])
def test_another_robot_is_refused_though_it_shares_some_names(start, other):
    lane = Lane(other())
    before = lane.state()["qpos"]
    with pytest.raises(LaneError, match=r"another robot .* lacks the joints left_"):
        lane.load(start)
    assert (lane.state()["qpos"] == before).all()


def test_a_trajectory_is_watched_in_a_report_with_its_motion_and_its_fall(start, tmp_path):
    lane = Lane(g1())
    lane.load(start)
    states = [lane.state(), *run(lane, 200)][-201:]
    lane.save_trajectory(tmp_path / "run.h5")
    with trajectory_as_bundle(tmp_path / "run.h5") as bundle:
        assert bundle.fall.fell and bundle.signals["joint_position"].time_s[0] == pytest.approx(-1.2, abs=0.05)
        assert bundle.signals["joint_position"].values[-1].tolist() == states[-1]["qpos"][7:].tolist()
        assert "left_knee_joint" in write_report(bundle, tmp_path / "run.html").read_text()


def test_a_trajectory_of_any_floating_robot_is_drawn_and_one_with_none_is_refused(tmp_path):
    arm = '<body><joint name="elbow" axis="0 1 0"/><geom type="capsule" size=".03" fromto="0 0 0 .3 0 -.2"/></body>'
    body = f'<body pos="0 0 1"><freejoint/><geom size=".1"/>{arm}</body>'
    for name, bodies in (("own", body), ("bolted", body.replace("<freejoint/>", ""))):
        model = mujoco.MjModel.from_xml_string(f"<mujoco><worldbody>{bodies}</worldbody></mujoco>")
        run(lane := Lane(MuJoCoBackend(model)), 50)
        lane.save_trajectory(tmp_path / f"{name}.h5")
    with trajectory_as_bundle(tmp_path / "own.h5") as bundle:
        assert bundle.signals["joint_position"].labels == ("elbow",)
        assert np.diff(bundle.signals["base_height"].values.ravel()).max() < 0
    with pytest.raises(G1Error, match="nothing to draw"), trajectory_as_bundle(tmp_path / "bolted.h5"):
        pass
