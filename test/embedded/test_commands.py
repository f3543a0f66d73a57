"""Every command on the bundles of MuJoCo G1s that fall and reset."""

import csv
from functools import partial

import numpy as np
import onnx
import onnxruntime
import pytest
from gymnasium.vector import SyncVectorEnv

from g1_flight_recorder.embedded import Policy, Recorder
from g1_flight_recorder.embedded.gym import record_incidents
from g1_flight_recorder.sim.faults import Fault
from support.commands import cli
from support.counting_env import checked
from support.g1_env import G1Env, controller, walking_policy

pytestmark = pytest.mark.slow

PROFILE = {"guards": {"base_tilt": {"limit": 0.7}, "base_height": {}}}


def call(*arguments, code=0):
    result = cli(*arguments, code=code)
    return result.json if "--json" in arguments else result.output


def evaluate(directory, faults, mode, steps, keyframes=False):
    env = SyncVectorEnv([partial(G1Env, fault, keyframes) for fault in faults], autoreset_mode=mode)
    options = {"policy": walking_policy(), "robot": "g1_29dof", "profile": PROFILE}
    env = record_incidents(env, directory, signals=lambda env: env.call("signals"), **options)
    observations, _ = env.reset()
    for _ in range(steps):
        observations, *_ = env.step(np.stack([controller().policy(each) for each in observations]))
    env.close()
    return env.recorder.incidents


@pytest.fixture(scope="module")
def eight(tmp_path_factory):
    faults = [Fault("push", 2.1 + 0.05 * number, 0.2, 800.0) for number in range(8)]
    return evaluate(tmp_path_factory.mktemp("eight"), faults, "NextStep", 175)


def test_eight_g1s_that_fall_and_reset_give_bundles_whose_combined_timeline_prints(eight):
    assert sorted(incident.env_id for incident in eight) == list(range(8))
    for incident in eight:
        signals = checked(incident).signals
        assert incident.episode_end == "terminated"
        assert signals["tilt"].values[-1] > 1 or signals["base_height"].values[-1] < 0.3
    text = call("timeline", *(incident.path for incident in eight))
    counts = {words[3]: words[2] for line in text.splitlines() if len(words := line.split()) > 3}
    assert counts["lateral_velocity"] == counts["tilt"] == counts["guard:base_tilt"] == "8/8"
    assert text.index("lateral_velocity") < text.index("guard:base_tilt")


def test_the_other_commands_take_them(eight, tmp_path):
    incident = eight[0]
    listed = {(row["env_id"], row["step"]) for row in call("ls", incident.path.parent, "--json")}
    assert listed == {(each.env_id, round(each.time_s / 0.02)) for each in eight}
    assert {gate["status"] for gate in call("verify", incident.path, "--json")["gates"].values()} == {"pass"}
    assert call("parity", incident.path, "--json")["ticks"] > 100
    call("report", incident.path, "--out", tmp_path / "report.html")
    assert incident.incident_id in (tmp_path / "report.html").read_text()
    call("view", incident.path, "--out", tmp_path / "view.mcap")
    call("export", incident.path, "--out", tmp_path / "ticks.csv")
    with (tmp_path / "ticks.csv").open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    assert len(rows) > 100 and any("left_knee_joint" in column for column in rows[0])
    assert "has no keyframes" in call("replay", incident.path, code=2)


def test_with_keyframes_a_later_episode_replays_exactly(tmp_path):
    incident = evaluate(tmp_path, [Fault("push", 0.3, 0.2, 800.0)], "SameStep", 100, keyframes=True)[1]
    result = call("replay", incident.path, "--json")
    assert incident.episode_id == 1 and [loop["name"] for loop in result["loops"]] == ["open", "closed"]
    assert result["ok"] and result["signature_matches"] and result["max_abs_error"] <= 1e-6


@pytest.mark.parametrize(("when", "code"), [("before", 0), ("after", 1)])
def test_parity_of_a_recurrent_policy_from_a_window_that_starts_mid_run(tmp_path, when, code):
    path = tmp_path / "leaky.onnx"
    text = """<ir_version: 8, opset_import: ["" : 17]>
        leaky (float[1, 2] obs, float[1, 2] h_in) => (float[1, 2] action, float[1, 2] h_out) {
            sum = Add(obs, h_in)  h_out = Tanh(sum)  action = Mul(h_out, sum) }"""
    onnx.save(onnx.parser.parse_model(text), path)
    session, hidden = onnxruntime.InferenceSession(path), np.zeros((3, 2), np.float32)
    options = {"policy": Policy(path, recurrent_names=["h_in"]), "profile": {"pre_window_s": 0.2}}
    recorder = Recorder(tmp_path / "out", period_s=0.02, num_envs=3, autoreset="disabled", **options)
    for step, seen in enumerate(np.random.default_rng(0).normal(size=(30, 3, 2)).astype(np.float32)):
        outputs = [session.run(None, {"obs": seen[[env]], "h_in": hidden[[env]]}) for env in range(3)]
        before, (action, hidden) = hidden, map(np.concatenate, zip(*outputs, strict=True))
        state = before if when == "before" else hidden
        recorder.step({"observation": seen, "raw_action": action, "recurrent_state": state}, [0, 0, step == 29])
    assert call("parity", recorder.incidents[0].path, "--json", code=code)["ticks"] == 9
