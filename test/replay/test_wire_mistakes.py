"""Parity against Unitree's stack as its threads run it. benchmarks/parity.py tries every mistake with both stacks."""

from dataclasses import replace

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from g1_flight_recorder.bundle import open_bundle
from g1_flight_recorder.policy.deployments import load_deployment
from g1_flight_recorder.replay import check_wire_parity
from g1_flight_recorder.replay.parity.wire import check_wire
from support.threaded_stack import Habits, run, write_bundle

pytestmark = pytest.mark.slow

LAB = Habits("unitree_rl_lab", state_hz=500, command_hz=500, start_ms=200, policy_ms=800)
MJLAB = replace(LAB, stack="unitree_rl_mjlab")


@pytest.fixture
def parity(test_data, tmp_path):
    def check(habits, edit=lambda made: None):
        made = run(habits, test_data / "policies")
        edit(made)
        return check_wire_parity(write_bundle(habits, made, tmp_path / "out"), test_data / "policies" / habits.stack)

    return check


def test_a_faithful_run_passes_from_passive_to_passive_with_a_stick_that_never_rests(parity):
    result = parity(replace(LAB, command="raw", age_ms=(2, 14), lost=0.02))
    assert result.ok and result.max_abs_error < 1e-4, result.reason
    assert [each.kind for each in result.stretches] == ["damping", "standing_up", "policy", "damping"]
    assert len(result.time_ns) == 40, "The zeros that are sent before the first step is done are no tick."
    assert "follows the remote's sticks" in " ".join(result.notes)


def test_a_timer_that_repeats_some_ticks_and_skips_others_is_no_mistake(parity):
    def resample(made):
        ticks = [row for row, command in enumerate(made.commands) if 200 <= command[0] < made.end_ms]
        for row in ticks[5::9]:
            made.commands[row] = (made.commands[row][0], *made.commands[row - 1][1:])

    result = parity(replace(MJLAB, command_hz=None), resample)
    assert result.ok and result.period_s == pytest.approx(0.02, abs=0.001), result.reason
    assert "never have been sent" in " ".join(result.notes)


def test_a_slow_policy_is_found_behind_a_timer_at_the_right_rate(parity):
    result = parity(replace(MJLAB, mistake="rate/slow", command_hz=50))
    assert result.mistake.kind == "rate" and result.period_s == pytest.approx(0.023, abs=0.001)


def test_states_that_were_thinned_are_no_ground_for_a_failure(parity):
    def thin(made):
        made.states = made.states[1::2]

    assert parity(replace(MJLAB, state_hz=1000, age_ms=(0, 0), jitter_ms=0), thin).ok is None


@pytest.mark.parametrize(
    ("habits", "mistake"),
    [
        (MJLAB, "joint_order/three_in_a_ring"),
        (MJLAB, "action_scale/doubled"),
        (MJLAB, "default_pose/hips"),
        (LAB, "gains/policy_order"),
        (MJLAB, "imu_source/torso"),
        (replace(MJLAB, torso_recorded=False), "imu_source/gyro"),
        (MJLAB, "quaternion_order/xyzw"),
        (replace(MJLAB, command="keyboard"), "term_scale/no_action"),
        (MJLAB, "term_order/command_first"),
        (LAB, "history_order/newest_first"),
    ],
    ids=lambda each: each if isinstance(each, str) else each.stack,
)
def test_each_kind_of_mistake_is_named_and_explains_the_commands(parity, habits, mistake):
    result = parity(replace(habits, mistake=mistake))
    assert result.ok is False and result.mistake.kind == mistake.split("/")[0], result.reason
    assert np.nanmedian(result.error_rad) < (1e-4 if habits.torso_recorded else result.max_abs_error / 5)
    assert result.mistake.deployment.sha256 == result.deployment.changed(result.mistake.changes).sha256


def test_the_next_checkpoint_fails_though_it_differs_by_less_than_the_sensors_noise(test_data, tmp_path):
    habits, policies = replace(MJLAB, mistake="other_policy/next_checkpoint", policy_ms=1500), test_data / "policies"
    signals = open_bundle(write_bundle(habits, run(habits, policies), tmp_path)).signals
    result = check_wire(signals, load_deployment(policies / habits.stack), name_mistake=False)
    assert (result.ok, result.mistake.kind, result.mistake.deployment) == (False, "other_policy", None)
    assert np.nanmedian(result.error_rad) < 0.01


def test_a_gait_phase_that_is_zero_while_standing_is_recognised(parity, test_data, tmp_path):
    term = "  gait_phase:\n    params: {period: 0.6}\n    clip: null\n    scale: [1.0, 1.0]\n    history_length: 1\n"
    text = (test_data / "policies/unitree_rl_mjlab/deploy.yaml").read_text()
    (tmp_path / "deploy.yaml").write_text(text.replace("  joint_pos_rel:", f"{term}  joint_pos_rel:"))
    weights = np.random.default_rng(0).normal(0, 0.1, (98, 29)) * np.where(np.arange(98) < 40, 1, 0.05)[:, None]
    sides = [[helper.make_tensor_value_info(name, 1, [1, size])] for name, size in (("obs", 98), ("actions", 29))]
    nodes = [helper.make_node("MatMul", ["obs", "weight"], ["actions"])]
    graph = helper.make_graph(nodes, "gait", *sides, [numpy_helper.from_array(np.float32(weights), "weight")])
    onnx.save(
        helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 13)]), tmp_path / "policy.onnx"
    )

    result = parity(replace(MJLAB, stack=str(tmp_path), command="keyboard", hung=True))
    assert result.ok and result.ticks - result.approximate_ticks > 35, result.reason
    assert "gait_phase is zero" in " ".join(result.notes)
