"""The one-line wrapper on Gymnasium's own MuJoCo robots, checked against what MuJoCo computes."""

import json

import gymnasium
import mujoco
import numpy as np
import pytest

from g1_flight_recorder.embedded.gym import record_incidents
from g1_state_tools.lanes.gym import StartStateWrapper
from support.commands import cli
from support.counting_env import checked

pytestmark = pytest.mark.slow


def fall(env):
    """Steps until the episode ends, and gives every observation."""
    seen, ended = [env.reset(seed=0)[0]], False
    while not ended:
        observation, _, ended, *_ = env.step(np.zeros(env.action_space.shape))
        seen.append(observation)
    return seen


@pytest.fixture(scope="module")
def humanoid(tmp_path_factory):
    env = record_incidents(gymnasium.make("Humanoid-v5"), tmp_path_factory.mktemp("humanoid"))
    return fall(env), env.recorder.incidents[0]


@pytest.mark.parametrize("name", ["Humanoid-v5", "Ant-v5", "Walker2d-v5", "Hopper-v5", "HalfCheetah-v5", "Swimmer-v5"])
def test_the_base_and_the_joints_are_those_that_mujoco_computes(tmp_path, name):
    env = record_incidents(gymnasium.make(name, max_episode_steps=4), tmp_path, freeze_on=["terminated", "timed_out"])
    env.reset(seed=0)
    while not env.recorder.incidents:
        env.step(np.linspace(-0.4, 0.4, env.action_space.shape[0]))
    signals, model, data = checked(*env.recorder.incidents).signals, env.unwrapped.model, env.unwrapped.data
    mujoco.mj_forward(model, data)
    velocity, torso = np.zeros(6), data.body("torso")
    mujoco.mj_objectVelocity(model, data, mujoco.mjtObj.mjOBJ_XBODY, torso.id, velocity, 1)
    assert signals["base_position"].values[-1] == pytest.approx(torso.xpos)
    assert signals["tilt"].values[-1] == pytest.approx(np.arccos(min(torso.xmat[8], 1)), abs=1e-6)
    assert [*signals["angular_velocity"].values[-1], *signals["base_velocity"].values[-1]] == pytest.approx(velocity)
    angles = signals["joint_position"]
    assert len(angles.labels) == model.nu
    assert angles.values[-1].tolist() == [data.joint(joint).qpos[0] for joint in angles.labels]


def test_an_arm_has_joints_and_no_base(tmp_path):
    env = record_incidents(gymnasium.make("Reacher-v5", max_episode_steps=1), tmp_path, freeze_on=["timed_out"])
    env.reset()
    env.step(np.ones(2))
    signals = checked(*env.recorder.incidents).signals
    assert (signals["joint_position"].labels, "tilt" in signals) == (("joint0", "joint1"), False)


def test_a_humanoids_fall_has_onsets_and_a_picture(humanoid, tmp_path):
    from g1_flight_recorder.analysis.pose import motion
    from g1_flight_recorder.analysis.reading import Reading

    bundle = checked(humanoid[1])
    assert "no onsets" not in cli("timeline", bundle.path).output.lower()
    drawn = motion(Reading(bundle), 50)
    heights_m = drawn.poses.position_m[:, 0, 2]
    assert (drawn.assumed, heights_m[0] > 1.3, heights_m[-1] < 1.0) == ([], True, True)
    cli("report", bundle.path, "--out", tmp_path / "report.html")


def test_training_resets_to_just_before_the_fall_and_falls_in_the_same_way(humanoid, tmp_path):
    seen, incident = humanoid
    out = json.loads(cli("start-state", incident.path, "--at", "-0.15", "--out", tmp_path / "s.h5", "--json").stdout)
    assert out["states"][0]["estimated"] is False
    again = fall(StartStateWrapper(gymnasium.make("Humanoid-v5"), tmp_path / "s.h5"))
    assert np.array_equal(again[1:], seen[-10:])
    assert (
        "Choose a time from"
        in cli("start-state", incident.path, "--at", "-5", "--out", tmp_path / "t.h5", code=2).output
    )
    assert "StartStateWrapper" in cli("start-state", incident.path, "--out", tmp_path / "t.h5").output


@pytest.mark.parametrize(
    ("vectorization", "mode"),
    [("sync", "NextStep"), ("sync", "SameStep"), pytest.param("async", "NextStep", marks=pytest.mark.slow)],
)
def test_a_vector_environment_ends_on_each_robots_own_fall(tmp_path, vectorization, mode):
    env = gymnasium.make_vec("Hopper-v5", 2, vectorization_mode=vectorization, vector_kwargs={"autoreset_mode": mode})
    env = record_incidents(env, tmp_path)
    env.reset(seed=0)
    while len(env.recorder.incidents) < 2:
        env.step(np.array([[1.0] * 3, [-1.0] * 3]))
    env.close()
    for bundle in map(checked, env.recorder.incidents):
        last = bundle.signals["final_observation"].values[0]
        assert bundle.manifest.status == "complete"
        assert bundle.signals["base_height"].values[-1] == pytest.approx(last[0])
        assert bundle.signals["joint_position"].values[-1].tolist() == last[2:5].tolist()


def test_your_own_signals_and_joint_order_come_before_the_models(tmp_path):
    options = {"robot_joints": ["foot_joint", "thigh_joint"], "signals": lambda _: {"joint_torque": [1.0, 2.0]}}
    env = record_incidents(
        gymnasium.make("Hopper-v5", max_episode_steps=1), tmp_path, freeze_on=["timed_out"], **options
    )
    env.reset()
    env.step(np.ones(3))
    signals = checked(*env.recorder.incidents).signals
    assert signals["joint_position"].values.tolist() == [env.unwrapped.data.qpos[[5, 3]].tolist()]
    assert signals["joint_torque"].values.tolist() == [[1, 2]]
