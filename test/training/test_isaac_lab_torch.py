"""Isaac Lab 2 and 3, on a stand-in that was written from their source. Isaac Lab itself is not run."""

import json
import math
from types import SimpleNamespace

import numpy as np
import pytest

torch = pytest.importorskip("torch")

from g1_flight_recorder.embedded import Policy, RecorderError  # noqa: E402
from g1_flight_recorder.embedded.gym import record_incidents  # noqa: E402
from g1_flight_recorder.embedded.resets import reset_to_start_states  # noqa: E402
from g1_flight_recorder.policy.deployments.kept import deployment_of_bundle  # noqa: E402
from g1_flight_recorder.robots import shipped_robot  # noqa: E402
from g1_state_tools.store.start_state import Scene, StartState, write_start_states  # noqa: E402
from support import isaac_lab  # noqa: E402
from support.commands import cli, cli_json  # noqa: E402
from support.counting_env import checked  # noqa: E402
from support.isaac_lab import JOINTS, POSE, ManagerBasedRLEnv, RslRlVecEnvWrapper  # noqa: E402

CLIP, GO2 = 0.2, shipped_robot("go2")
both_versions = pytest.mark.parametrize("version", [2, 3])


@pytest.fixture(scope="module")
def actor(tmp_path_factory):
    torch.manual_seed(0)
    model, path = torch.nn.Linear(19, 12).requires_grad_(False), tmp_path_factory.mktemp("actor") / "walk.onnx"
    with pytest.warns(DeprecationWarning):
        torch.onnx.export(model, (torch.zeros(1, 19),), path, dynamo=False)
    return model, path


def fall(trainer, act=lambda seen: torch.zeros(3, 12)):
    observation = trainer.get_observations()
    for _ in range(10):
        observation = trainer.step(act(observation["policy"]))[0]
    (incident,) = trainer.recorder.close()
    return checked(incident)


@both_versions
@pytest.mark.parametrize("inside", [True, False])
def test_a_sideways_fall_trips_a_turn_does_not_and_parity_needs_no_description(tmp_path, actor, version, inside):
    env, options = ManagerBasedRLEnv(version), {"policy": Policy(actor[1]), "profile": {"guards": {"base_tilt": {}}}}
    if inside:
        trainer = RslRlVecEnvWrapper(record_incidents(env, tmp_path, **options), CLIP)
    else:
        trainer = record_incidents(RslRlVecEnvWrapper(env, CLIP), tmp_path, **options)
    bundle = fall(trainer, actor[0])
    signals, reasons = bundle.signals, bundle.manifest.trigger.reasons
    assert ([each.reason for each in reasons], "base_contact" in reasons[-1].note) == (
        ["base_tilt", "terminated"],
        True,
    )
    assert signals["tilt"].values == pytest.approx(0.11 * np.arange(1, 11), abs=1e-5)
    assert (signals.robot.name, signals["joint_position"].labels) == ("go2", tuple(JOINTS))
    assert signals["applied_action"].labels == tuple(JOINTS[::-1]) and np.abs(signals["raw_action"].values).max() > CLIP
    assert signals["base_height"].values == pytest.approx(0.3)
    (parity,) = cli_json("parity", bundle.path)["incidents"]
    assert (parity["ticks"], [each["status"] for each in parity["terms"]]) == (10, ["pass"] * 3)


def test_walking_down_stairs_is_no_fall_and_trips_no_guard(tmp_path):
    env = ManagerBasedRLEnv(2)
    env.scene.terrain = SimpleNamespace(cfg=SimpleNamespace(terrain_type="generator"))
    trainer = record_incidents(RslRlVecEnvWrapper(env, CLIP), tmp_path, profile={"guards": {"base_height": {}}})
    for step in range(60):
        env.scene.floor_m = -0.15 * (step // 15)
        trainer.step(torch.zeros(3, 12))
    trainer.recorder.freeze()
    bundle = checked(trainer.recorder.close()[-1])
    assert trainer.recorder.summary()["triggers"].keys() == {"terminated", "manual"}
    assert (bundle.manifest.fall.fell, bundle.manifest.fall.judged_by) == (False, ["tilt", "legs"])
    assert bundle.signals["position_from_origin"].values[-1, 2] == pytest.approx(-0.15)
    assert "base_velocity" in bundle.signals
    cli("report", bundle.path, "--out", tmp_path / "report.html")


def test_a_term_that_is_further_off_than_its_noise_fails_parity(tmp_path, actor):
    env = ManagerBasedRLEnv(2)
    gravity = env.observation_manager._group_obs_term_cfgs["policy"][0]

    def projected_gravity(env):
        return -isaac_lab.projected_gravity(env)

    gravity.func = projected_gravity
    trainer = record_incidents(RslRlVecEnvWrapper(env, CLIP), tmp_path, policy=Policy(actor[1]))
    for _ in range(30):
        trainer.step(actor[0](trainer.get_observations()["policy"]))
    trainer.recorder.freeze()
    assert "projected_gravity" in cli("parity", trainer.recorder.close()[-1].path, code=1).output


@both_versions
def test_the_deployment_and_the_ranges_are_those_of_the_configuration(tmp_path, version):
    bundle = fall(record_incidents(RslRlVecEnvWrapper(ManagerBasedRLEnv(version), CLIP), tmp_path))
    kept = deployment_of_bundle(bundle)
    assert (kept.policy_path, kept.action_joints, kept.action_clip) == (None, tuple(JOINTS[::-1]), CLIP)
    assert kept.rest_pose.tolist() == [POSE[JOINTS.index(name)] for name in GO2.joint_names]
    assert (kept.kp.tolist(), set(kept.kd)) == ([25, 25, 40] * 4, {0.5})
    ranges = json.loads((tmp_path / "randomization.json").read_text())
    wanted = {
        "added_mass_kg": [-0.7, 1.4],
        "kp_share": [0.8, 1.2],
        "kd_share": [1, 1],
        "actuator_delay_s": [0.005, 0.02],
    }
    assert ranges.items() >= wanted.items()


def test_beside_an_unknown_event_nothing_is_said_to_be_fixed(tmp_path):
    env = ManagerBasedRLEnv(2, resets={"own": SimpleNamespace(func=lambda env, env_ids: None, params={})})
    fall(record_incidents(RslRlVecEnvWrapper(env, CLIP), tmp_path))
    ranges = json.loads((tmp_path / "randomization.json").read_text())
    assert "kp_share" in ranges and "kd_share" not in ranges


def test_an_unknown_term_is_named_once_and_costs_no_bundle(tmp_path, caplog):
    env = ManagerBasedRLEnv(2, more_terms=[isaac_lab.observation_term(isaac_lab.height_scan)])
    assert deployment_of_bundle(fall(record_incidents(RslRlVecEnvWrapper(env, CLIP), tmp_path))) is None
    assert caplog.text.count("The observation term height_scan is unknown") == 1
    assert "height_scan" in (tmp_path / "training.yaml").read_text()


def test_a_go1_is_not_taken_for_the_go2_whose_joint_names_it_has(tmp_path):
    bundle = fall(record_incidents(RslRlVecEnvWrapper(ManagerBasedRLEnv(2, isaac_lab.GO1_LIMITS), CLIP), tmp_path))
    robot = bundle.signals.robot
    assert (robot.name, robot.joint["FL_hip_joint"].upper_rad) == ("robot", pytest.approx(0.863))
    assert deployment_of_bundle(bundle).joints == tuple(JOINTS)


@pytest.mark.parametrize("options", [{"robot": "go2"}, {"robot_joints": GO2.joint_names, "quaternion_order": "xyzw"}])
def test_options_that_describe_your_own_signals_mislabel_nothing_that_is_read(tmp_path, options):
    signals = fall(record_incidents(RslRlVecEnvWrapper(ManagerBasedRLEnv(3), CLIP), tmp_path, **options)).signals
    angles = signals["joint_position"]
    assert angles.values[0] == pytest.approx([POSE[JOINTS.index(name)] for name in angles.labels])
    assert signals["tilt"].values[-1] == pytest.approx(1.1, abs=1e-5)


def test_your_own_joint_signals_in_an_unsaid_order_are_still_refused(tmp_path):
    options = {"robot": "go2", "signals": lambda _: {"joint_torque": torch.zeros(3, 12)}}
    with pytest.raises(RecorderError, match="The simulator has its joints in another order"):
        fall(record_incidents(RslRlVecEnvWrapper(ManagerBasedRLEnv(2), CLIP), tmp_path, **options))


def test_your_own_joint_targets_keep_the_order_of_the_robots_joints(tmp_path):
    options = {"signals": lambda env: {"applied_action": env.scene["robot"].data.default_joint_pos}}
    bundle = fall(record_incidents(RslRlVecEnvWrapper(ManagerBasedRLEnv(2), CLIP), tmp_path, **options))
    targets = bundle.signals["applied_action"]
    assert (targets.labels, targets.values[-1]) == (tuple(JOINTS), pytest.approx(POSE))


def test_wrapping_twice_is_refused(tmp_path):
    with pytest.raises(RecorderError, match="recorded already"):
        record_incidents(RslRlVecEnvWrapper(record_incidents(ManagerBasedRLEnv(2), tmp_path), CLIP), tmp_path)


def saved(path, joints):
    """It is turned a quarter about z, and rolls about its own x at 1 rad/s. Each angle is its joint's place."""
    places = [{"name": "", "qpos": [0, 7], "qvel": [0, 6]}]
    places += [{"name": name, "qpos": [7 + at, 8 + at], "qvel": [6 + at, 7 + at]} for at, name in enumerate(joints)]
    half, count = math.sqrt(0.5), np.arange(len(joints))
    entries = {
        "qpos": np.array([3, 4, 0.25, half, 0, 0, half, *count]),
        "qvel": np.array([1, 2, 3, 1.0, 0, 0, *-count]),
    }
    write_start_states(path, [StartState(Scene(simulator="mujoco", name="", recipe={"joints": places}), entries)])
    return SimpleNamespace(func=reset_to_start_states, params={"path": str(path), "share": 1})


@both_versions
def test_a_start_state_is_written_by_joint_name_in_each_versions_convention(tmp_path, version):
    env = ManagerBasedRLEnv(version, resets={"falls": saved(tmp_path / "fall.h5", GO2.joint_names)})
    env.reset()
    written, half = {name: value[1].tolist() for name, value in env.scene["robot"].written.items()}, math.sqrt(0.5)
    assert written["root_pose"] == pytest.approx(
        [5, 0, 2.25, *([half, 0, 0, half] if version == 2 else [0, 0, half, half])]
    )
    assert written["root_velocity"] == pytest.approx([1, 2, 3, 0, 1, 0], abs=1e-6)
    assert written["position"] == [GO2.joint_names.index(name) for name in JOINTS] == [-v for v in written["velocity"]]


def test_another_robots_state_a_later_reset_and_a_wrong_share_are_refused(tmp_path):
    with pytest.raises(RecorderError, match="of another robot"):
        ManagerBasedRLEnv(2, resets={"falls": saved(tmp_path / "g1.h5", shipped_robot("g1_29dof").joint_names)}).reset()

    def reset_joints_by_scale(env, env_ids):
        pass

    resets = {"falls": saved(tmp_path / "go2.h5", JOINTS), "joints": SimpleNamespace(func=reset_joints_by_scale)}
    with pytest.raises(RecorderError, match="The event joints comes after"):
        ManagerBasedRLEnv(2, resets=resets).reset()
    with pytest.raises(RecorderError, match="from 0 to 1"):
        reset_to_start_states(ManagerBasedRLEnv(2), None, str(tmp_path), share=10)
