"""Parity passes on faithful recordings, and names the tick, the joints and the cause on others."""

import json

import numpy as np
import pytest

from g1_common.errors import G1Error
from g1_flight_recorder.replay import Tolerance, check_parity
from g1_flight_recorder.safety.tap.identity import Policy
from support.policies import JOINTS, weights, with_changed_tensor, write_policy
from support.policy_runs import POSE, SCALE, edited, ours, policy_bundle, small_steps

SWAP = [1, 0, 2]


@pytest.fixture
def model(tmp_path):
    return write_policy(tmp_path / "walk.onnx")


@pytest.fixture
def check(tmp_path, model):
    def check(steps, *args, checkpoint=model, **identity):
        return check_parity(policy_bundle(tmp_path / "out", checkpoint, steps, **identity), *args)

    return check


def kinds(result):
    return [cause.kind for cause in result.causes]


def joints(result):
    return {difference.joint for difference in result.mismatch.joints}


def statistics(path, mean):
    path.write_text(json.dumps({"mean": [mean] * 5, "std": [2.0] * 5}))
    return path


def test_a_faithful_recording_passes(check):
    result = check(small_steps())
    assert (result.ok, result.ticks, result.skipped_ticks, result.remarks) == (True, 40, 0, [])
    assert max(result.max_abs_error, result.max_target_error_rad) < 1e-6


def test_one_wrong_value_is_found_by_tick_and_joint(check):
    steps = small_steps()
    steps[17]["raw_action"][1] += 0.01
    result = check(steps)
    assert (result.ok, result.mismatch.tick, result.differing_ticks) == (False, 17, 1)
    assert (joints(result), kinds(result)[0]) == ({"right_knee_joint"}, "unexplained")
    assert (result.mismatch.time_s, result.max_abs_error) == pytest.approx((-0.44, 0.01), abs=1e-6)


@pytest.mark.parametrize(("tensor", "kind"), [("w_out", "checkpoint"), ("w_in", "checkpoint"), ("mean", "normalizer")])
def test_a_changed_tensor_is_named_as_weight_or_as_normaliser(tmp_path, check, model, tensor, kind):
    result = check(small_steps(), [with_changed_tensor(model, tmp_path / "other.onnx", tensor)])
    assert (result.ok, result.other_policy, result.mismatch.tick, kinds(result)) == (False, True, 0, [kind])
    assert f": {tensor}." in result.causes[0].detail
    assert result.max_target_error_rad == pytest.approx((SCALE * result.comparisons[0].errors).max(), abs=1e-6)


def test_another_file_fails_even_where_its_actions_agree(tmp_path, check):
    result = check(small_steps(), [write_policy(tmp_path / "other" / "p.onnx", external=True)])
    assert (result.ok, result.mismatch, kinds(result)) == (False, None, ["checkpoint"])


def test_a_normaliser_beside_the_model_is_found_and_a_wrong_one_is_named(tmp_path, check):
    steps, right = small_steps(normalize=lambda seen: (seen - 1) / 2), statistics(tmp_path / "right.json", 1.0)
    assert check(steps, normalizer=right).ok
    result = check(steps, [], statistics(tmp_path / "wrong.json", 1.1), normalizer=right)
    assert (result.mismatch.tick, kinds(result)) == (0, ["normalizer"])


def test_a_normaliser_that_the_controller_left_out_is_named(tmp_path, check):
    assert kinds(check(small_steps(), normalizer=statistics(tmp_path / "n.json", 1.0))) == ["normalizer"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("signal", "changes"),
    [
        ("raw_action", {"raw_action": lambda s: s["raw_action"][SWAP], "composed_action": lambda _: []}),
        ("composed_action", {"composed_action": lambda s: s["composed_action"][SWAP]}),
        ("composed_action", {"composed_action": lambda s: POSE + SCALE * s["raw_action"][SWAP]}),
        ("applied_action", {"applied_action": lambda s: s["composed_action"][SWAP]}),
    ],
)
def test_two_swapped_joints_are_named_wherever_the_swap_is(check, signal, changes):
    result = check(edited(small_steps(), **changes))
    assert (result.mismatch.signal, joints(result), kinds(result)) == (signal, set(JOINTS[:2]), ["joint_order"])
    assert "left_knee_joint has the action of right_knee_joint" in result.causes[0].detail


@pytest.mark.parametrize(("order", "expected"), [([2, 1, 0], []), ([0, 1, 2], ["joint_order"])])
def test_commands_must_be_put_into_the_robots_joint_order(check, order, expected):
    steps = small_steps()
    commands = ours("JointCommand", [{"tick": s["tick"], "position": s["composed_action"][order]} for s in steps])
    assert kinds(check(steps, run={"robot_joints": JOINTS[::-1]}, more={"/joint_command": commands})) == expected


def test_targets_that_are_limited_on_their_way_are_no_mismatch(check):
    assert check(edited(small_steps(), applied_action=lambda s: s["composed_action"].clip(0, 0.7))).ok


def test_a_joint_order_that_the_model_contradicts_fails(tmp_path, check):
    model = write_policy(tmp_path / "named.onnx", joints=JOINTS)
    assert check(small_steps(), checkpoint=model).ok
    result = check(small_steps(), checkpoint=model, joint_order=[JOINTS[place] for place in SWAP])
    assert (joints(result), kinds(result)) == (set(JOINTS[:2]), ["joint_order"])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "detail", "changes"),
    [
        ("action_scale", "0.5, not 0.25, for left_knee", {"composed_action": lambda s: POSE + 0.5 * s["raw_action"]}),
        ("action_scale", "0.25, not 1, for", {"raw_action": lambda s: s["raw_action"] / 4}),
        ("default_pose", "0.7, not 0.6, for left_knee", {"composed_action": lambda s: s["composed_action"] + 0.1}),
        ("dtype", "float16", {"raw_action": lambda s: s["raw_action"].astype(np.float16)}),
        ("dtype", "bfloat16", {"raw_action": lambda s: (s["raw_action"].view("u4") & 0xFFFF0000).view("f4")}),
        ("clipping", "clipped to 0.5", {"raw_action": lambda s: s["raw_action"].clip(-0.5, 0.5)}),
        ("size", "5 values, and was given 4", {"observation": lambda s: s["observation"][:4]}),
    ],
)
def test_the_numbers_show_the_cause(check, kind, detail, changes):
    result = check(edited(small_steps(), **changes))
    assert (result.ok, kinds(result)[0]) == (False, kind)
    assert detail in result.causes[0].detail


def test_the_same_weights_in_another_dtype_are_named(tmp_path, check):
    result = check(small_steps(), [write_policy(tmp_path / "half.onnx", dtype=np.float16)])
    assert (result.ok, kinds(result)) == (False, ["dtype", "checkpoint"])


def test_other_weights_behind_the_right_hash_are_not_blamed_on_a_guess(check):
    result = check(edited(small_steps(weights(seed=1)), composed_action=lambda _: []))
    assert kinds(result) == ["unexplained"]
    assert "other weights or another normaliser" in result.causes[0].detail


def test_an_overlay_passes_only_on_the_joints_that_the_run_declares(check):
    steps = edited(small_steps(), composed_action=lambda s: s["composed_action"] + [0, 0, np.sin(s["tick"] + 1)])
    assert joints(check(steps)) == {"waist_yaw_joint"}
    assert check(steps, run={"extra": [{"key": "overlay_joints", "value": "waist_yaw_joint"}]}).ok


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_no_tolerance_excuses_a_difference_that_is_not_finite(check, value):
    steps = small_steps()
    steps[5]["raw_action"][0] = value
    result = check(steps, [], None, Tolerance(1e300, 1e300))
    assert (result.ok, result.mismatch.tick, result.max_abs_error) == (False, 5, np.inf)


def test_nan_in_and_nan_out_is_no_difference(check):
    steps = small_steps()
    steps[5] |= {name: steps[5][name] * np.nan for name in ("observation", "raw_action", "composed_action")}
    assert check(steps).ok


def test_tolerance_is_absolute_plus_relative():
    recorded, computed = np.array([0, 0, 100, 100.0]), np.array([0.9, 1.1, 110.9, 111.1])
    assert Tolerance(1, 0.1).exceeded(recorded, computed).tolist() == [False, True, False, True]
    with pytest.raises(G1Error, match="finite"):
        Tolerance(np.inf)


def test_the_baseline_runs_its_own_ticks_and_is_no_stand_in_for_the_candidate(tmp_path, model):
    stand = write_policy(tmp_path / "stand.onnx", weights(seed=2))
    steps = small_steps()[:25] + edited(small_steps(weights(seed=2))[25:], policy=lambda _: "stand")
    bundle = policy_bundle(tmp_path / "out", model, steps, run={"baseline": Policy(stand).fields}, keep=False)
    assert (check_parity(bundle, [stand, model]).ok, check_parity(bundle, [stand, model]).ticks) == (True, 40)
    partly = check_parity(bundle, [model])
    assert (partly.ok, partly.ticks, partly.skipped_ticks) == (True, 25, 15)
    assert Policy(stand).fields["checkpoint_sha256"] in partly.remarks[0]
    with pytest.raises(G1Error, match=Policy(model).fields["checkpoint_sha256"]):
        check_parity(bundle, [stand])


def test_targets_that_can_not_be_compared_in_full_get_a_remark(check):
    assert check(small_steps(), default_pose=()).remarks == [
        "The joint targets were not compared: walk has no default_pose."
    ]
    only_applied = edited(
        small_steps(), applied_action=lambda step: step["composed_action"], composed_action=lambda _: []
    )
    assert check(only_applied).remarks[0].startswith("With no composed_action")


def test_a_file_that_is_given_beside_the_one_that_ran_is_named_as_not_run(tmp_path, check, model):
    other = write_policy(tmp_path / "new.onnx", weights(1))
    assert check(small_steps(), [model, other]).remarks[0].startswith(f"{other} was not run")
