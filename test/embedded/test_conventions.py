"""What other simulators do differently, other robots, and one joint that is always bad."""

import math
import sys
from types import SimpleNamespace

import numpy as np
import pytest

from g1_common.errors import G1Error
from g1_flight_recorder.embedded import Recorder, RecorderError
from g1_flight_recorder.embedded.gym import record_incidents
from g1_flight_recorder.robots import shipped_robot
from support.counting_env import checked

GO2 = shipped_robot("go2")
# As in Isaac Lab's description of the Go2, with its default pose.
ISAAC_GO2 = [f"{leg}_{part}_joint" for part in ("hip", "thigh", "calf") for leg in ("FL", "FR", "RL", "RR")]
ISAAC_GO2_POSE = [0.1, -0.1, 0.1, -0.1, 0.8, 0.8, 1.0, 1.0, -1.5, -1.5, -1.5, -1.5]


def xyzw(axis, rad):
    return [*np.eye(3)[axis] * math.sin(rad / 2), math.cos(rad / 2)]


@pytest.mark.parametrize("yaw", [0, 1.0, 3.0])
def test_quaternions_with_w_last_are_refused_until_their_order_is_given(tmp_path, yaw):
    with pytest.raises(RecorderError, match='quaternion_order="xyzw"'):
        Recorder(tmp_path, period_s=0.02).step({"orientation": xyzw(2, yaw)})
    Recorder(tmp_path, period_s=0.02, quaternion_order="wxyz").step({"orientation": [0, 0, 0, 1]})


def test_with_w_last_a_turn_is_no_tilt_and_a_fall_is_one_in_the_terminal_snapshot_too(tmp_path):
    options = {"quaternion_order": "xyzw", "autoreset": "same_step", "profile": {"guards": {"base_tilt": {}}}}
    recorder = Recorder(tmp_path, period_s=0.02, **options)
    for yaw in (0, 1.5, 3):
        recorder.step({"orientation": np.array(xyzw(2, yaw))})
    (fall,) = recorder.step({"orientation": np.array(xyzw(2, 0))}, True, terminal={"orientation": xyzw(0, 1.2)})
    assert fall.reasons == ("base_tilt", "terminated")
    assert checked(fall).signals["tilt"].values == pytest.approx([0, 0, 0, 1.2])


def test_joints_in_isaac_labs_order_are_refused_until_they_are_named(tmp_path, monkeypatch):
    pose = {"joint_position": ISAAC_GO2_POSE}
    with pytest.raises(RecorderError, match=r"only in Isaac Lab's order.*robot_joints"):
        Recorder(tmp_path, period_s=0.02, robot="go2").step(pose)
    monkeypatch.setitem(sys.modules, "isaaclab", SimpleNamespace())
    with pytest.raises(RecorderError, match="Isaac Lab has its joints in another order"):
        Recorder(tmp_path, period_s=0.02, robot="g1_29dof").step({"joint_position": np.zeros(29)})
    saved = Recorder(tmp_path, period_s=0.02, robot="go2", robot_joints=ISAAC_GO2).step(pose, True)
    angles = checked(*saved).signals["joint_position"]
    assert angles.values[0, angles.labels.index("RL_thigh_joint")] == 1.0


def test_a_go2_has_its_own_joints_feet_and_limits(tmp_path):
    profile = {"guards": {"command_envelope": {}, "base_height": {}}}
    with Recorder(tmp_path, period_s=0.02, robot="go2", profile=profile) as recorder:
        for calf in (-1.5, 0.0):
            recorder.step(
                {"applied_action": [0, 0.8, -1.5] * 3 + [0, 0.8, calf], "foot_force": np.ones(4), "base_height": 0.3}
            )
    bundle = checked(*recorder.incidents)
    assert bundle.manifest.trigger.reasons[0].note.startswith("applied_action of RL_calf_joint is 0 rad")
    assert bundle.signals["foot_force"].labels == tuple(foot.link for foot in GO2.kinematics.feet)
    assert bundle.manifest.guards["base_height"].at_trigger == "ok"


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"robot": "Go2"}, "Did you mean go2"),
        ({"robot": "G1", "robot_joints": ["a"]}, "Did you mean g1_"),
        ({"robot": "spot"}, "The joints of spot are not known"),
        ({"robot": "spot", "robot_joints": ["a"], "profile": {"guards": {"command_envelope": {}}}}, "joints' limits"),
        ({"robot": "go2", "robot_joints": ["FR_hip"]}, "No name in robot_joints is a joint of go2"),
        ({"quaternion_order": "zyx"}, "Expected 'wxyz' or 'xyzw'"),
    ],
)
def test_a_robot_that_would_have_numbered_joints_or_blind_guards_is_refused(tmp_path, options, words):
    with pytest.raises(G1Error, match=words):
        Recorder(tmp_path, period_s=0.02, **options).step({"joint_position": [0.0]})


class Mjlab:
    """Has the attributes of mjlab's ManagerBasedRlEnv, which is no Gymnasium class, and its way of resetting."""

    is_vector_env, num_envs, step_dt = True, 2, 0.02

    def __init__(self, auto_reset=True, groups=("critic", "actor")):
        self.cfg, self.scene = SimpleNamespace(auto_reset=auto_reset), {"robot": SimpleNamespace(joint_names=ISAAC_GO2)}
        self.unwrapped, self.tilt, self._groups = self, np.zeros(2), groups

    def reset(self, *, seed=None, env_ids=None, options=None):
        self._reset_idx(slice(None) if env_ids is None else env_ids)
        return self._observe(), {}

    def step(self, action):
        self.tilt += [0, 0.5]
        fell = self.tilt >= 1
        if fell.any() and self.cfg.auto_reset:
            self._reset_idx(fell.nonzero()[0])
        return self._observe(), np.zeros(2), fell, np.zeros(2, bool), {}

    def _reset_idx(self, env_ids):
        self.tilt[env_ids] = 0

    def _observe(self):
        return {name: np.full((2, 1), len(name)) for name in self._groups}


@pytest.mark.parametrize("auto_reset", [True, False])
def test_mjlab_gives_the_actors_observation_and_the_state_before_each_reset(tmp_path, auto_reset):
    env = record_incidents(Mjlab(auto_reset), tmp_path, signals=lambda env: {"tilt": env.tilt})
    env.reset()
    for _ in range(2 * env.num_envs):
        fell = env.step(np.zeros((2, 1)))[2]
        if fell.any() and not auto_reset:
            env.reset(env_ids=fell.nonzero()[0])
    assert len(env.recorder.incidents) == 2
    for bundle in map(checked, env.recorder.incidents):
        assert (bundle.manifest.status, bundle.signals["tilt"].values.tolist()) == ("complete", [0.5, 1])
        assert bundle.signals["observation"].values.tolist() == [[len("actor")]] * 2


def test_a_critics_group_is_never_joined_to_the_observation(tmp_path):
    with pytest.raises(RecorderError, match="has the group critic"):
        record_incidents(Mjlab(groups=("student", "critic")), tmp_path).reset()
    saved = Recorder(tmp_path, period_s=0.02).step({"observation": {"actor": [1], "critic": [2]}}, True)
    assert checked(*saved).signals["observation"].values.tolist() == [[1]]


def test_a_simulator_that_lists_its_joints_in_another_order_has_to_name_them(tmp_path):
    env = record_incidents(Mjlab(), tmp_path, robot="go2", signals=lambda _: {"joint_velocity": np.zeros((2, 12))})
    env.reset()
    with pytest.raises(RecorderError, match="The simulator has its joints in another order"):
        env.step(np.zeros((2, 1)))


@pytest.mark.parametrize("post_window_s", [0, 1])
@pytest.mark.parametrize(
    ("guard", "signal", "bad"),
    [
        ("non_finite", "joint_position", math.nan),
        ("joint_speed", "joint_velocity", 11),
        ("casing_temperature",) * 2 + (90,),
    ],
)
def test_a_joint_that_is_bad_from_the_start_trips_once_and_hides_no_other(tmp_path, guard, signal, bad, post_window_s):
    options = {"profile": {"guards": {guard: {}}, "post_window_s": post_window_s}, "autoreset": "disabled"}
    with Recorder(tmp_path, period_s=0.02, num_envs=2, robot_joints=["hip", "knee"], **options) as recorder:
        for knee in (0, 0, bad, bad):
            recorder.step({signal: np.array([[0, 0], [bad, knee]], float)})
    reasons = [reason for each in recorder.incidents for reason in checked(each).manifest.trigger.reasons]
    assert [(reason.reason, reason.note.split()[2]) for reason in reasons] == [(guard, "hip"), (guard, "knee")]
    assert {each.env_id for each in recorder.incidents} == {1}


def test_a_ray_cast_that_is_always_infinite_does_not_hide_a_nan_action(tmp_path):
    recorder = Recorder(tmp_path, period_s=0.02, profile={"post_window_s": 0})
    for action in (0, 0, math.nan):
        recorder.step({"observation": [math.inf], "raw_action": [action]})
    notes = [checked(each).manifest.trigger.reasons[0].note for each in recorder.incidents]
    assert notes == ["observation is inf", "raw_action is nan"]
