"""The recorder in a plain loop."""

import math
import subprocess
import sys

import numpy as np
import pytest

from g1_common.errors import G1Error
from g1_flight_recorder.bundle import list_bundles
from g1_flight_recorder.embedded import Policy, Recorder, RecorderError
from support.counting_env import checked
from support.g1 import G1

SHORT = {"pre_window_s": 0.1, "post_window_s": 0.06}


def leaning(rad):
    return [math.cos(rad / 2), 0, math.sin(rad / 2), 0]


def test_the_window_holds_the_last_three_seconds(tmp_path):
    with Recorder(tmp_path, period_s=0.02) as recorder:
        saved = [recorder.step({"observation": [n], "height": n + 1}, terminated=n == 399) for n in range(400)]
    assert saved == [[]] * 399 + [recorder.incidents]
    bundle = checked(recorder.incidents[0])
    assert bundle.signals["height"].values.tolist() == list(range(251, 401))
    assert bundle.signals["height"].time_s[[0, -1]].tolist() == [-2.98, 0]
    assert bundle.signals["observation"].values[:, 0].tolist() == list(range(251, 400))
    assert (bundle.manifest.origin.kind, recorder.incidents[0].time_s) == ("embedded", 8)
    assert {channel.lost for channel in bundle.manifest.channels if channel.count} == {0}


@pytest.mark.parametrize("period_s", [1 / 30, 0.007, 0.05])
def test_a_period_that_does_not_divide_the_windows(tmp_path, period_s):
    recorder = Recorder(tmp_path, period_s=period_s, profile=SHORT)
    for n in range(60):
        recorder.step({"observation": n, "x": math.nan if n == 40 else n})
    times_s = checked(*recorder.incidents).signals["x"].time_s
    assert -0.1 < times_s[0] <= -0.1 + period_s + 1e-9 and 0.06 - period_s < times_s[-1] <= 0.06


def test_later_reasons_join_and_extend_a_post_window_that_is_longer_than_the_rings(tmp_path):
    guards = {"base_tilt": {"limit": 0.5}, "base_height": {}}
    recorder = Recorder(tmp_path, period_s=0.02, profile={"pre_window_s": 0.1, "post_window_s": 0.5, "guards": guards})
    for n in range(1, 100):
        recorder.step({"orientation": leaning(0.6 * (n >= 20)), "base_position": [n, 0, 0.3 if n >= 40 else 0.8]})
    bundle = checked(*recorder.incidents)
    assert bundle.signals["base_position"].values[:, 0].tolist() == list(range(16, 66))
    assert bundle.signals["tilt"].values[-1] == pytest.approx(0.6) and bundle.signals["base_height"].values[-1] == 0.3
    trigger = bundle.manifest.trigger
    assert [reason.note for reason in trigger.reasons] == [
        "tilt is 0.6 rad, above 0.5",
        "base_height is 0.3 m, below 0.45",
    ]
    assert (trigger.guard_bits, bundle.manifest.status) == (0b110000, "complete")
    assert {name: guard.at_trigger for name, guard in bundle.manifest.guards.items()} == {
        "non_finite": "ok",
        "base_height": "ok",
        "base_tilt": "tripped",
    }


@pytest.mark.slow
@pytest.mark.parametrize(
    ("guard", "settings", "name", "good", "bad", "words"),
    [
        ("non_finite", {}, "joint_torque", np.full(29, 3e38, "f4"), np.eye(29)[3] * 1e300, "left_knee_joint is inf"),
        ("joint_speed", {}, "joint_velocity", np.zeros(29), np.eye(29)[3] * -11, "left_knee_joint is -11 rad/s"),
        ("command_envelope", {}, "applied_action", np.zeros(29), np.eye(29)[3] * 4, "left_knee_joint is 4 rad"),
        ("gyro", {}, "angular_velocity", [0, 0, 0], [0, 7, 0], "of y is 7 rad/s"),
        ("lateral_velocity", {"limit": 1}, "base_velocity", [9, 0, 0], [0, -2, 0], "is -2 m/s"),
        ("base_tilt", {}, "orientation", leaning(0.99), leaning(-1.01), "is 1.01 rad"),
        ("base_tilt", {}, "orientation", leaning(0), [0, 0, 0, 0], "is nan"),
        ("base_tilt", {}, "tilt", 0, 2, "is 2 rad"),
        ("slip", {"field": "feet[1]", "max": 1}, "feet", [5, 0], [0, 2], "feet[1] is 2, above 1"),
    ],
)
def test_each_guard_freezes_only_its_own_environment(tmp_path, guard, settings, name, good, bad, words):
    guards = (
        {"custom": [{"name": guard, "topic": "/user_signals", **settings}]} if guard == "slip" else {guard: settings}
    )
    with (
        Recorder(
            tmp_path, period_s=0.02, num_envs=3, autoreset="disabled", robot="g1_29dof", profile={"guards": guards}
        ) as recorder,
        np.errstate(over="ignore"),
    ):
        for rows in ([good] * 3, [good, bad, good]):
            recorder.step({name: np.array(rows, np.float32)})
    (incident,) = recorder.incidents
    assert (incident.env_id, incident.reasons, incident.time_s) == (1, (guard,), 0.04)
    assert words in checked(incident).manifest.trigger.reasons[0].note


def test_a_guard_without_its_input_is_unavailable_and_says_so(tmp_path, caplog):
    recorder = Recorder(tmp_path, period_s=0.02, profile="demo")
    guards = checked(*recorder.step({"orientation": leaning(0)}, True)).manifest.guards
    assert (guards["base_tilt"].at_trigger, guards["base_height"].at_trigger) == ("ok", "unavailable")
    assert "base_height is unavailable: it needs the signal base_height or base_position" in caplog.text
    assert "left out: stale_sensor, deadline_miss" in caplog.text


def test_guards_judge_the_terminal_snapshot_and_never_the_reset_pose(tmp_path):
    profile = {"guards": {"base_height": {}}}
    recorder = Recorder(tmp_path, period_s=0.02, num_envs=3, autoreset="same_step", profile=profile, freeze_on=())
    recorder.step({"base_height": [0.8, 0.8, 0.8]})
    terminal = [{"base_height": 0.1}, None, {"base_height": math.nan}]
    saved = recorder.step({"base_height": [0.8, math.nan, 0.8]}, [True, True, False], terminal=terminal)
    assert [(each.env_id, each.reasons) for each in recorder.close()] == [(0, ("base_height",))]
    assert checked(*saved).signals["base_height"].values.tolist() == [0.8, 0.1]


def test_an_episode_of_one_step_with_no_snapshot_has_no_state(tmp_path):
    recorder = Recorder(tmp_path, period_s=0.02, autoreset="same_step")
    signals = checked(*recorder.step({"raw_action": [3], "joint_position": [0]}, True)).signals
    assert "joint_position" not in signals and signals["raw_action"].values.tolist() == [[3]]


def test_signals_keep_their_names_labels_and_values(tmp_path):
    given = {
        "orientation": leaning(0.2),
        "angular_velocity": [1, 2, 3],
        "base_position": [4, 5, 6],
        "base_velocity": [7, 8, 9],
        "linear_acceleration": [0, 0, 9],
        "joint_position": np.arange(29),
        "acked_kp": np.arange(29) * 2,
        "foot_contact": [True, False],
        "foot_force": [300, 0],
        "command": [0.5, 0.1],
        "지형": [[1, 2], [3, 4]],
    }
    recorder = Recorder(
        tmp_path, period_s=0.02, robot="g1_29dof", labels={"command": ["vx", "vy"]}, seed=3, extra={"a": 1}
    )
    bundle = checked(*recorder.step(given, True))
    for name, values in given.items():
        assert bundle.signals[name].values.tolist() == [np.ravel(values).tolist()], name
    assert bundle.signals["joint_position"].labels == G1.joint_names and bundle.signals["command"].labels == (
        "vx",
        "vy",
    )
    assert bundle.signals["user_signals"].labels[:3] == ("command[vx]", "command[vy]", "지형[0]")
    assert [bundle.signals[name].topic for name in ("tilt", "base_height", "foot_force")] == [
        "/imu",
        "/odom",
        "/foot_contacts",
    ]
    assert "never_given" not in bundle.signals
    assert (bundle.manifest.identity.seed, bundle.manifest.identity.extra["a"]) == ("3", "1")


def test_values_are_not_cut_to_the_type_of_the_first(tmp_path):
    recorder = Recorder(tmp_path, period_s=0.02)
    for value in (False, 2, np.float32(0.5), 0.1, np.float32(0.25)):
        recorder.step({"reward": np.asarray(value)})
    recorder.freeze()
    assert checked(*recorder.close()).signals["reward"].values.tolist() == [0, 2, 0.5, 0.1, 0.25]


def test_recurrent_state_is_copied_when_added_with_its_layers_first(tmp_path):
    recorder = Recorder(tmp_path, period_s=0.02, num_envs=2, autoreset="disabled")
    hidden = np.arange(8.0).reshape(2, 2, 2)
    recorder.add({"recurrent_state": (hidden, -hidden)})
    hidden[:] = 0
    (step,) = checked(*recorder.step({}, [False, True])).signals.messages("policy_step")
    assert step.recurrent_state.tolist() == [2, 3, 6, 7, -2, -3, -6, -7]


def test_freezing_by_hand_joins_and_can_follow_the_end_of_an_episode(tmp_path):
    recorder = Recorder(tmp_path, period_s=0.02)
    with pytest.raises(RecorderError, match="no step"):
        recorder.freeze()
    recorder.step({"x": 1})
    assert recorder.freeze(note="limps") == recorder.freeze("slow")
    (cut,) = recorder.reset()
    assert (cut.reasons, cut.episode_end, checked(cut).manifest.status) == (("manual", "slow"), None, "cut_short")
    assert recorder.step({"x": 2}, truncated=True) == []
    recorder.freeze("missed_the_goal")
    last = recorder.incidents[-1]
    assert (last.episode_id, last.episode_end, checked(last).signals["x"].values.tolist()) == (1, "timed_out", [2])


def test_a_window_across_new_weights_names_and_keeps_both_policies(tmp_path):
    file, hashes = tmp_path / "latest.pt", []
    recorder = Recorder(tmp_path / "out", period_s=0.02, profile=SHORT)
    for weights in (b"a", b"b", b"c"):
        file.write_bytes(weights)
        recorder.set_policy(policy := Policy(file))
        hashes.append(policy.fields["checkpoint_sha256"])
        for _ in range(3):
            recorder.step({"raw_action": [0]})
    recorder.freeze()
    signals = checked(*recorder.close()).signals
    by_run = {run.run_id: run.candidate.checkpoint_sha256 for run in signals.messages("identity")}
    assert [by_run[step.run_id] for step in signals.messages("policy_step")] == hashes[1:2] + hashes[2:] * 3
    assert (tmp_path / "out/.policies" / hashes[1] / "latest.pt").read_bytes() == b"b"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("signals", "words"),
    [
        ({"x": np.zeros(3)}, r"shape \(3,\).*each of the 2 environments"),
        ({"x": np.zeros((2, 2))}, "2 values for each environment, and it had 1"),
        ({"x": ["a", "b"]}, "not real numbers"),
        ({"x": [[1], [1, 2]]}, "of one shape"),
        ({"x": None}, "x is None"),
        ({}, "lacks x"),
        ({"y": [0, 0]}, "first step had no signal y"),
        ([{"x": 1}, {"y": 1}], "Only some environments give"),
        ([{"x": 1}, None], "environment 1 are None"),
        (np.zeros(2), "Expected a dict of arrays"),
        ({"keyframe": [{"state": [0], "qpos": 1}, None]}, "has no field qpos"),
    ],
)
def test_a_bad_step_is_refused_and_loses_nothing(tmp_path, signals, words):
    recorder = Recorder(tmp_path, period_s=0.02, num_envs=2, autoreset="next_step")
    recorder.step({"x": [1, 2]})
    with pytest.raises(RecorderError, match=words):
        recorder.step(signals)
    assert checked(*recorder.step({"x": [3, 4]}, [0, 1])).signals["x"].values.tolist() == [2, 4]


@pytest.mark.parametrize(
    ("options", "signals", "words"),
    [
        ({"period_s": 20}, {}, "period_s is 20"),
        ({"period_s": math.nan}, {}, "period_s is nan"),
        ({"num_envs": 0}, {}, "num_envs is 0"),
        ({"num_envs": 2}, {}, "Say when an ended environment is reset"),
        ({"freeze_on": ["truncated"]}, {}, "Expected 'terminated', 'timed_out'"),
        ({"policy": "walk.onnx"}, {}, "Expected Policy"),
        ({"profile": {"guards": {"tilt": {}}}}, {}, "Did you mean base_tilt"),
        ({"robot_joints": ["a", "a"]}, {}, "repeat"),
        ({"robot": "g1_23dof"}, {"joint_position": np.zeros(29)}, "29 values for each environment. Expected 23"),
        ({}, {"orientation": [0, 0, 0]}, r"Expected 4 \(w, x, y, z\)"),
        ({}, {"foot_contact": [1, 1], "foot_force": np.zeros((2, 3))}, "foot_force has 6 values"),
        ({}, {"a[0]": 1}, "can't name a signal"),
        ({}, {"tick": 1}, "can't name a signal"),
        ({"sampling": {"burst": 3}}, {}, "sampling is a dict. Expected Sampling"),
        ({"freeze_on": None}, {}, "freeze_on is a NoneType"),
        ({"extra": "x"}, {}, "extra is a str"),
    ],
)
def test_bad_settings_name_their_cause(tmp_path, options, signals, words):
    with pytest.raises(G1Error, match=words):
        Recorder(tmp_path, **{"period_s": 0.02, **options}).step(signals)


@pytest.mark.slow
def test_it_needs_no_ros_and_no_extra_and_a_crash_keeps_the_open_incident(tmp_path):
    script = """
import sys
sys.modules.update(dict.fromkeys("rclpy torch gymnasium mujoco onnx onnxruntime jinja2 pyarrow".split()))
from g1_flight_recorder.embedded import Recorder
recorder = Recorder(sys.argv[1], period_s=0.02)
recorder.step({"raw_action": [float("nan")]})
import g1_flight_recorder.embedded.gym, g1_flight_recorder.embedded.resets
raise SystemError('the end')
"""
    done = subprocess.run([sys.executable, "-c", script, tmp_path], capture_output=True, text=True, check=False)
    assert "SystemError: the end" in done.stderr
    (bundle,), _ = list_bundles(tmp_path)
    assert (bundle.manifest.trigger.first_reason, bundle.manifest.status) == ("non_finite", "cut_short")


def test_hysteresis_keeps_a_guard_from_tripping_again_near_its_limit(tmp_path):
    profile = {"post_window_s": 0, "guards": {"base_tilt": {"limit": 0.5, "hysteresis": 0.2, "clear_s": 0}}}
    recorder = Recorder(tmp_path, period_s=1, profile=profile)
    for rad in (0, 0.6, 0.4, 0.6, 0.2, 0.6):
        recorder.step({"orientation": leaning(rad)})
    assert [each.time_s for each in recorder.incidents] == [2, 6]


def test_a_refused_step_leaves_no_value_for_the_next(tmp_path):
    with Recorder(tmp_path, period_s=0.02) as recorder:
        recorder.step({"observation": 0, "a": 1, "b": 1})
        recorder.add({"observation": 1})
        with pytest.raises(RecorderError, match="b is None"):
            recorder.step({"a": 2, "b": None})
        with pytest.raises(RecorderError, match="lacks a"):
            recorder.step({"b": 3})
        (incident,) = recorder.step({"a": 3, "b": 3}, terminated=True)
    signals = checked(incident).signals
    assert (signals["observation"].values.tolist(), signals["a"].values.tolist()) == ([[0], [1]], [1, 3])


def test_a_nan_that_was_added_is_an_incident_though_its_step_never_comes(tmp_path):
    with Recorder(tmp_path, period_s=0.02, num_envs=2, autoreset="disabled") as recorder:
        recorder.step({"raw_action": [0.0, 0.0]})
        recorder.add({"raw_action": [0.0, math.nan]})
    (incident,) = recorder.close()
    assert (incident.env_id, incident.reasons) == (1, ("non_finite",))
    assert "raw_action is not finite" in checked(incident).manifest.trigger.reasons[0].note


def test_a_nan_before_an_episodes_first_step_is_named_in_a_warning(tmp_path, caplog):
    with Recorder(tmp_path, period_s=0.02) as recorder:
        recorder.add({"observation": math.nan})
    assert "observation is not finite" in caplog.text


@pytest.mark.slow
def test_a_recorder_that_prunes_a_shared_directory_leaves_anothers_policy_until_that_one_closes(tmp_path):
    (tmp_path / "walk.pt").write_bytes(b"weights")
    out, tight = tmp_path / "out", {"store": {"max_bytes": 100_000}}
    other = Recorder(out, period_s=0.02, policy=Policy(tmp_path / "walk.pt"), first_env_id=1)
    with Recorder(out, period_s=0.02, profile=tight) as recorder:
        for _ in range(10):
            recorder.step({"tilt": 0.0}, True)
        assert len(recorder.incidents) < 10
        assert list(out.glob(".policies/*/walk.pt"))
        other.close()
        for _ in range(2):
            recorder.step({"tilt": 0.0}, True)
    assert not list(out.glob(".policies/*/walk.pt"))
