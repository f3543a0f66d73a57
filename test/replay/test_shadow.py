"""What a candidate would have done."""

import subprocess
import sys
from itertools import islice
from types import SimpleNamespace

import numpy as np
import pytest

from g1_flight_recorder.bundle import open_bundle
from g1_flight_recorder.policy.deployments import load_deployment
from g1_flight_recorder.policy.loading import load_policy
from g1_flight_recorder.replay.shadow import Shadow
from g1_flight_recorder.robots.wire import TICK_CLOCK_ID
from g1_flight_recorder.sim.demo import demo_deployment
from support.demos import demo_bundle
from support.policies import weights, write_policy
from support.policy_runs import POSE, SCALE, policy_bundle, small_steps
from support.real_g1 import real_bundle


def demos_shadow(velocity=None):
    return Shadow(demo_deployment().load_policy(), demo_deployment(), velocity)


def answers(tmp_path, steps, candidate):
    signals = open_bundle(policy_bundle(tmp_path, candidate, steps)).signals
    shadow = Shadow(load_policy(candidate))
    shadow.identity = signals.identity
    return [SimpleNamespace(**shadow.step(step)) for step in signals.messages("policy_step")]


def test_a_recurrent_candidate_keeps_its_own_state(tmp_path):
    candidate = write_policy(tmp_path / "new.onnx", weights(seed=4), recurrent=True)
    found = answers(tmp_path, small_steps(recurrent=True, episodes=(0, 20)), candidate)
    own = np.array([step["raw_action"] for step in small_steps(weights(seed=4), recurrent=True, episodes=(0, 20))])
    assert np.array([each.raw_action for each in found]) == pytest.approx(own, abs=1e-5)
    assert found[7].composed_action == pytest.approx(POSE + SCALE * own[7], abs=1e-5)
    assert (found[7].request_id, found[7].sequence, found[7].tick, found[7].status) == ("run/7", 8, 7, "ok")


def test_a_step_that_cannot_be_answered_says_why_and_harms_no_other(tmp_path):
    steps = small_steps(count=5)
    for tick, observation in ((1, [np.nan] * 5), (2, [1, 2]), (3, [])):
        steps[tick]["observation"] = observation
    found = answers(tmp_path, steps, write_policy(tmp_path / "new.onnx", recurrent=True))
    statuses = [each.status.partition(":")[0] for each in found]
    assert statuses == ["ok", "non_finite_observation", "wrong_size", "no_observation", "ok"]
    assert [len(each.raw_action) for each in found] == [3, 0, 0, 0, 3]


def test_observations_built_from_sensors_are_those_that_the_controller_saw(tmp_path_factory):
    signals = open_bundle(demo_bundle(tmp_path_factory)).signals
    shadow = demos_shadow(np.array([0.5, 0, 0]))
    built = {fields["tick"]: fields for fields in shadow.measurements(signals)}
    measured = np.r_[29:35, 37:98]  # All but its own previous action and gait phase.
    step = signals.messages("policy_step")[50]
    assert built[step.tick]["observation"][measured].tolist() == step.observation[measured].tolist()
    assert built[step.tick]["observation"][:29] == pytest.approx(built[step.tick - 1]["raw_action"], abs=1e-6)
    assert list(built) == list(range(min(built), max(built) + 1))


def test_an_imu_that_is_out_gives_no_action(tmp_path_factory):
    signals = open_bundle(demo_bundle(tmp_path_factory, "sensor-dropout")).signals
    found = demos_shadow().measurements(signals)
    assert [fields["tick"] for fields in found if fields["status"].startswith("stale_input")] == list(range(230, 245))


def test_a_real_g1s_lowstate_is_enough(tmp_path):
    signals = open_bundle(real_bundle(tmp_path, commands=False)).signals
    found = list(demos_shadow().measurements(signals))
    assert (len(found), {fields["status"] for fields in found}) == (201, {"ok"})
    assert found[1]["inputs"] == [{"topic": "/lowstate", "clock_id": TICK_CLOCK_ID, "capture_ns": 18_000_000}]


def test_a_candidate_has_its_own_observation_history_scale_and_pose(tmp_path, test_data):
    deployment = load_deployment(test_data / "policies/unitree_rl_lab")
    signals = open_bundle(real_bundle(tmp_path, commands=False)).signals
    *_, before, last = islice(Shadow(deployment.load_policy(), deployment).measurements(signals), 20)
    assert (last["status"], len(last["observation"])) == ("ok", 480)
    assert last["observation"][:12].tolist() == before["observation"][3:15].tolist()  # The gyro's five frames.
    assert last["composed_action"] == pytest.approx(deployment.action_offset + 0.25 * last["raw_action"])


def test_no_replay_code_loads_anything_that_could_publish():
    script = """
import importlib, pkgutil, sys
import g1_flight_recorder.replay as package
for module in pkgutil.iter_modules(package.__path__, f"{package.__name__}."):
    importlib.import_module(module.name)
for name in ("parity", "replay", "verify"):
    importlib.import_module(f"g1_flight_recorder.cli.{name}")
print(*sys.modules)
"""
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert "g1_flight_recorder.replay.physics" in loaded
    barred = ("rclpy", "cyclonedds", "unitree_sdk2py", "g1_flight_recorder.nodes", "g1_flight_recorder.msg")
    assert [name for name in loaded if name.startswith(barred)] == []
