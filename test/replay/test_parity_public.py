"""Parity on recordings of other people's policies."""

import numpy as np
import onnx
import pytest

from g1_flight_recorder.replay import check_parity, verify_with_parity
from support.policies import with_changed_tensor
from support.policy_runs import edited, policy_bundle
from support.public_policies import END_TICK, FIRST_TICK, ONNX, plain_onnx, walk

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module", params=ONNX)
def recording(request, test_data):
    policy = ONNX[request.param]
    path = test_data / "policies" / policy.file
    return path, walk(policy, plain_onnx(path)), policy.identity


def test_a_window_that_starts_in_mid_run_passes(tmp_path, recording):
    path, steps, identity = recording
    bundle = policy_bundle(tmp_path, path, steps[:20] + steps[23:], **identity)
    result = check_parity(bundle)
    assert (result.ok, result.ticks, result.remarks) == (True, END_TICK - FIRST_TICK - 3, [])
    assert verify_with_parity(bundle).gates["offline_parity"].status == "pass"


def test_a_changed_weight_fails_as_the_checkpoint(tmp_path, recording):
    path, steps, identity = recording
    last_layer = [node for node in onnx.load(path).graph.node if node.op_type == "Gemm"][-1].input[1]
    changed = with_changed_tensor(path, tmp_path / "changed.onnx", last_layer)
    result = check_parity(policy_bundle(tmp_path, path, steps, **identity), [changed])
    assert [cause.kind for cause in result.causes] == ["checkpoint"]
    assert [difference.joint for difference in result.mismatch.joints] == ["left_hip_pitch_joint"]


def test_a_wrong_normaliser_fails_as_the_normaliser(tmp_path, recording):
    path, steps, identity = recording
    bundle, first = policy_bundle(tmp_path, path, steps, **identity), onnx.load(path).graph.node[0]
    if first.op_type == "Sub":
        result = check_parity(bundle, [with_changed_tensor(path, tmp_path / "changed.onnx", first.input[1])])
    else:
        np.savez(tmp_path / "wrong.npz", mean=np.full(len(steps[0]["observation"]), 0.1), std=1)
        result = check_parity(bundle, normalizer=tmp_path / "wrong.npz")
    assert ([cause.kind for cause in result.causes], result.mismatch.tick) == (["normalizer"], FIRST_TICK)


def test_two_swapped_joints_fail_as_the_joint_order(tmp_path, recording):
    path, steps, identity = recording
    order = np.arange(len(identity["joint_order"]))
    order[[3, 9]] = 9, 3
    swapped = edited(steps, composed_action=lambda step: step["composed_action"][order])
    result = check_parity(policy_bundle(tmp_path, path, swapped, **identity))
    assert [cause.kind for cause in result.causes] == ["joint_order"]
    assert {each.joint for each in result.mismatch.joints} == {identity["joint_order"][place] for place in (3, 9)}
