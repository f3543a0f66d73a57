"""Real mjlab and rsl_rl, on the CPU. `.ci/mjlab.sh` runs these, and all share one environment of four G1s."""

import json
import math
import os
import sys
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pytest

pytest.importorskip("mjlab")

import torch
from mjlab.envs import ManagerBasedRlEnv
from mjlab.managers.event_manager import EventTermCfg
from mjlab.rl import MjlabOnPolicyRunner, RslRlVecEnvWrapper
from mjlab.rl.exporter_utils import attach_metadata_to_onnx, get_base_metadata
from mjlab.tasks.registry import load_env_cfg, load_rl_cfg

from g1_flight_recorder.bundle import open_bundle
from g1_flight_recorder.embedded import Policy, RecorderError
from g1_flight_recorder.embedded.gym import record_incidents
from g1_flight_recorder.robots.quaternions import tilt_rad
from support.commands import cli, cli_json
from support.host_reads import HostReads
from support.pages import blocks_of
from support.real_g1 import real_bundle

TASK, ENVS, CLIP, FALLEN_RAD = "Mjlab-Velocity-Flat-Unitree-G1", 4, 0.1, math.radians(70)
ONE_LINE, RESET_EVENT = (block.text for block in blocks_of("training.md")[:2])
STORED = Path(__file__).parents[1] / "stored" / "9096c4f"

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900), pytest.mark.filterwarnings("ignore::DeprecationWarning")]


@pytest.fixture(scope="module")
def env():
    cfg = load_env_cfg(TASK)
    cfg.seed, cfg.scene.num_envs = 1, ENVS
    exec(RESET_EVENT, {"cfg": cfg, "EventTermCfg": EventTermCfg})
    cfg.events["real_falls"].params.update(path=str(STORED / "start_state.h5"), share=0.0)
    return ManagerBasedRlEnv(cfg, device="cpu")


def make_runner(trainer, log_dir=None, **actor):
    cfg = asdict(load_rl_cfg(TASK)) | {"logger": "tensorboard", "upload_model": False, "num_steps_per_env": 12}
    cfg["actor"] |= {"hidden_dims": (32,), **actor}
    cfg["critic"] |= {"hidden_dims": (32,)}
    return MjlabOnPolicyRunner(trainer, cfg, log_dir, "cpu")


def shove(env, place):
    """Sideways, which a reading of x, y, z, w with w first would take for a turn."""
    env.scene["robot"].write_root_link_velocity_to_sim(torch.tensor([[0, 3.0, 0, -8, 0, 0]]), torch.tensor([place]))


@pytest.fixture(scope="module")
def exported(env, tmp_path_factory):
    """An actor, and its file as mjlab exports it, with mjlab's own description of the environment."""
    runner, folder = make_runner(RslRlVecEnvWrapper(env)), tmp_path_factory.mktemp("exported")
    runner.export_policy_to_onnx(str(folder))
    attach_metadata_to_onnx(str(folder / "policy.onnx"), get_base_metadata(env, "test"))
    return runner.get_inference_policy(), folder / "policy.onnx"


def evaluate(env, trainer, actor):
    """Until environment 2 falls. Gives its bundle, its actions, and its qpos as mjlab was about to reset it."""
    actions, terminal, observation = [], [], trainer.get_observations()
    env.recorder_manager.record_pre_reset = lambda _: terminal.append(env.sim.data.qpos[2].clone())
    with torch.inference_mode():
        while not (found := [each for each in trainer.recorder.incidents if each.env_id == 2]):
            if len(actions) == 20:
                shove(env, 2)
            action = actor(observation)
            actions.append(action[2].clone())
            observation = trainer.step(action)[0]
    trainer.recorder.close()
    return open_bundle(found[0].path), torch.stack(actions).numpy(), terminal[-1].numpy()


@pytest.fixture(scope="module", autouse=True)
def inference_mode_leaves_no_mark(env):
    """mjlab keeps tensors from its steps, and changes them in place in a reset."""
    env.reset = torch.inference_mode()(env.reset)
    env.step = torch.inference_mode()(env.step)


@pytest.fixture(scope="module")
def outside(env, exported, tmp_path_factory):
    trainer = RslRlVecEnvWrapper(env, clip_actions=CLIP)
    trainer = record_incidents(trainer, tmp_path_factory.mktemp("outside"), policy=Policy(exported[1]))
    return evaluate(env, trainer, exported[0])


@pytest.fixture(scope="module")
def inside(env, exported, tmp_path_factory):
    trainer = RslRlVecEnvWrapper(record_incidents(env, tmp_path_factory.mktemp("inside")), clip_actions=CLIP)
    return evaluate(env, trainer, exported[0])


@pytest.mark.parametrize("where", ["inside", "outside"])
def test_a_bundle_has_the_actors_group_the_unclipped_action_and_the_terminal_state(env, request, where):
    bundle, actions, qpos = request.getfixturevalue(where)
    signals, (reason,) = bundle.signals, bundle.manifest.trigger.reasons
    assert (bundle.manifest.status, signals.robot.name, "fell_over" in reason.note) == ("complete", "g1_29dof", True)
    assert signals["observation"].values.shape[1:] == env.observation_manager.group_obs_dim["actor"]
    assert np.array_equal(signals["raw_action"].values, actions) and np.abs(actions).max() > CLIP
    assert signals["joint_position"].labels == env.scene["robot"].joint_names
    assert signals["joint_position"].values[-1].tolist() == qpos[7:].tolist()
    assert signals["base_height"].values[-1] == qpos[2]
    assert signals["tilt"].values[0] < 0.1 and signals["tilt"].values[-1] > FALLEN_RAD


def test_a_fall_verifies_passes_parity_and_gets_a_report(outside, tmp_path):
    path = outside[0].path
    cli("verify", path)
    parity = cli_json("parity", path)
    assert (parity["ok"], parity["ticks"]) == (True, len(outside[1]))
    passed = {each["term"] for each in parity["incidents"][0]["terms"] if each["status"] == "pass"}
    assert passed >= {"base_ang_vel", "projected_gravity", "joint_pos_rel", "joint_vel_rel", "last_action"}
    cli("report", path, "--out", tmp_path / "report.html")
    assert "left_knee_joint" in (tmp_path / "report.html").read_text()


def test_with_no_policy_recorded_its_file_is_all_that_parity_and_trials_need(inside, exported):
    path = inside[0].path
    cli("verify", path)
    assert "--policy" in cli("parity", path, code=2).output
    assert cli_json("parity", path, "--policy", exported[1])["ok"]
    result = cli("try-policy", path, "--policy", exported[1], "--trials", 1, "--workers", 1, "--json", code=1).json
    assert result["as_recorded"]["fell"] == 1  # It was never trained.


def test_the_saved_deployment_is_what_mjlab_itself_exports_with_the_trainers_clip(inside, exported):
    result = cli("compare", inside[0].path.parent / "training.yaml", exported[1], "--json", code=1).json
    assert [each["setting"] for each in result["differences"]] == ["action_clip"]


def test_the_ranges_that_training_randomises_over_are_saved(inside):
    bundle = inside[0]
    ranges = json.loads((bundle.path.parent / "randomization.json").read_text())
    assert ranges == json.loads(bundle.manifest.identity.extra["randomization"])
    assert ranges["push_m_s"] == pytest.approx([0, math.hypot(0.5, 0.5)])
    assert [ranges[key] for key in ("floor_friction", "kp_share", "actuator_delay_s")] == [[0.3, 1.2], [1, 1], [0, 0]]


@pytest.mark.parametrize("actor", [{}, {"class_name": "RNNModel", "rnn_type": "lstm", "rnn_hidden_dim": 8}])
def test_in_training_a_fall_keeps_the_actor_that_fell_and_passes_parity(env, tmp_path, monkeypatch, actor):
    runner = make_runner(RslRlVecEnvWrapper(env), obs_normalization=not actor, **actor)
    update = runner.alg.update
    runner.alg.update = lambda: (runner.current_learning_iteration or shove(env, 1), update())[1]
    monkeypatch.chdir(tmp_path)
    exec(ONE_LINE, {"runner": runner})
    fall = next(each for each in runner.env.recorder.close() if each.env_id == 1)
    cli("verify", fall.path)
    parity, steps = cli_json("parity", fall.path), round(fall.time_s / env.step_dt)
    # A normaliser changes in every step, and without one the weights change in every twelfth.
    assert (parity["ok"], parity["ticks"]) == (True, (steps - 1) % 12 + 1 if actor else 1)


def test_a_nan_that_ends_training_leaves_a_bundle(env, tmp_path):
    trainer = record_incidents(RslRlVecEnvWrapper(env), tmp_path)
    runner = make_runner(trainer)
    runner.learn(1)
    env.sim.data.qvel[3, 9] = math.nan
    with pytest.raises(ValueError, match="NaN"):
        runner.learn(1)
    (incident,) = trainer.recorder.close()
    assert (incident.env_id, incident.reasons[0]) == (3, "non_finite")
    angles = open_bundle(incident.path).signals["joint_position"].values
    assert np.isfinite(angles).all(axis=1).tolist() == [True] * 12 + [False]
    cli("report", incident.path, "--out", tmp_path / "report.html")


def is_ours():
    """Whether the wrapper, and not mjlab's own step, is behind the current call."""
    frame = sys._getframe()
    while frame := frame.f_back:
        if f"{os.sep}embedded{os.sep}" in frame.f_code.co_filename:
            return not frame.f_code.co_filename.endswith("resets.py") and frame.f_code.co_name != "read_then_compute"
        if frame.f_code.co_filename.endswith(("manager_based_rl_env.py", "vecenv_wrapper.py")):
            return False
    return False


def test_a_step_with_no_incident_reads_only_its_flags_even_when_an_episode_ends(env, tmp_path):
    profile = {"guards": {"base_tilt": {}, "base_height": {}}}
    trainer = record_incidents(RslRlVecEnvWrapper(env), tmp_path, profile=profile)
    trainer.step(torch.zeros(ENVS, 29))
    with torch.inference_mode():
        env.episode_length_buf[0] = env.max_episode_length
    with HostReads(is_ours) as reads:
        ended = [int(trainer.step(torch.zeros(ENVS, 29))[2].sum()) for _ in range(3)]
    assert (ended, trainer.recorder.close()) == ([1, 0, 0], [])
    assert len(reads.sizes) == 3 and max(reads.sizes) <= 8 * ENVS


@pytest.fixture
def reset_event(env):
    params = env.event_manager.get_term_cfg("real_falls").params
    before = dict(params)
    yield params
    params.update(before)


def test_environments_reset_to_a_state_from_the_wire_have_its_angles_and_tilt(env, reset_event, tmp_path):
    wire = open_bundle(real_bundle(tmp_path / "robot"))
    (source,) = cli_json("start-state", wire.path, "--at", -0.06, "--out", tmp_path / "fall.h5")["states"]
    reset_event.update(path=str(tmp_path), share=1.0)
    env.reset()
    robot, time_ns = env.scene["robot"], wire.signals.t0_ns + round(source["time_s"] * 1e9)
    measured = wire.signals.timed("joint_position")
    angles = dict(zip(measured.labels, measured.at(time_ns), strict=True))
    tilt, gyro = (wire.signals.timed(name).at(time_ns) for name in ("tilt", "angular_velocity"))
    assert tilt > 0.2
    for place in range(ENVS):
        assert robot.data.joint_pos[place].tolist() == pytest.approx([angles[name] for name in robot.joint_names])
        assert tilt_rad(robot.data.root_link_quat_w[place].numpy()) == pytest.approx(tilt, abs=1e-5)
        assert robot.data.root_link_ang_vel_b[place].tolist() == pytest.approx(gyro, abs=1e-4)
    assert torch.equal(robot.data.root_link_pos_w[:, :2], env.scene.env_origins[:, :2])


def test_the_chosen_share_of_episodes_starts_from_a_state_of_the_last_release(env, reset_event):
    reset_event.update(share=0.25)
    robot, moved = env.scene["robot"], []
    with torch.inference_mode():
        for _ in range(100):
            env._reset_idx(torch.arange(ENVS))
            moved += (robot.data.joint_pos - robot.data.default_joint_pos).abs().amax(dim=1).gt(0.01).tolist()
    assert np.mean(moved) == pytest.approx(0.25, abs=0.09)


def test_a_path_with_no_start_state_is_refused(env, reset_event, tmp_path):
    reset_event.update(path=str(tmp_path))
    with pytest.raises(RecorderError, match="holds no start state"):
        env.reset()
