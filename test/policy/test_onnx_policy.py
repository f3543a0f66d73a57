"""ONNX policies run as their weights say, and files that could do harm are refused."""

import numpy as np
import pytest
from onnx import TensorProto, helper

from g1_common.errors import G1Error
from g1_flight_recorder.policy import onnx_policy
from g1_flight_recorder.policy.base import PolicyError
from g1_flight_recorder.policy.loading import load_policy
from support.policies import act, save, weights, write_policy

SEEN = np.linspace(-1, 1, 5)


@pytest.mark.parametrize("external", [False, True])
def test_the_action_is_the_one_that_the_weights_give(tmp_path, external):
    policy = load_policy(write_policy(tmp_path / "any.name", external=external))
    assert (policy.observation_size, policy.action_size, policy.dtype) == (5, 3, "float32")
    assert policy(SEEN) == pytest.approx(act(weights(), SEEN)[0], abs=1e-6)


def test_a_fixed_batch_and_an_input_that_the_action_does_not_use_need_no_values(tmp_path):
    w, node = weights()["w_in"], helper.make_node
    nodes = [node("MatMul", ["obs", "w"], ["actions"]), node("Neg", ["time_step"], ["reference"])]
    ends = {"obs": [16, 5], "time_step": [16, 1]}, {"actions": [16, 4], "reference": [16, 1]}
    policy = load_policy(save(tmp_path / "tracking.onnx", nodes, *ends, {"w": w}))
    assert (policy.observation_size, policy.action_size) == (5, 4)
    assert policy(SEEN) == pytest.approx(SEEN @ w, abs=1e-6) == policy(np.append(SEEN, 7))


@pytest.mark.parametrize("name", ["cpp_deploy_go2/policy.onnx", "unitree_rl_gym/motion_converted.onnx"])
def test_many_rows_at_once_give_what_each_gives_alone(test_data, name):
    policy, random = load_policy(test_data / "policies" / name), np.random.default_rng(1)
    seen, states = (random.normal(size=(5, size)) for size in (policy.observation_size, len(policy.initial_state(()))))
    assert policy._batched
    for many, alone in zip(
        policy.step_many(seen, states), zip(*map(policy.step, seen, states), strict=True), strict=True
    ):
        assert many == pytest.approx(np.array(alone), abs=1e-4)


def test_recurrent_state_is_found_and_carried_by_the_caller(tmp_path):
    policy, state = load_policy(write_policy(tmp_path / "p.onnx", recurrent=True)), np.array([0.1, -0.2, 0.3, 0.4])
    assert policy.initial_state(SEEN).tolist() == [0] * 4
    for found, expected in zip(policy.step(SEEN, state), act(weights(), SEEN, state), strict=True):
        assert found == pytest.approx(expected, abs=1e-6)


def test_state_follows_the_named_order_and_pairs_with_outputs_by_name(tmp_path):
    nodes = [helper.make_node(*each) for each in (("Sub", ["h_in", "c_in"], ["actions"]), ("Neg", ["c_in"], ["c_out"]))]
    nodes.append(helper.make_node("Add", ["h_in", "obs"], ["h_out"]))
    inputs, outputs = (dict.fromkeys(names.split(), (1, 1)) for names in ("obs h_in c_in", "actions c_out h_out"))
    path = save(tmp_path / "p.onnx", nodes, inputs, outputs)
    assert [each.tolist() for each in load_policy(path).step([1], [10, 3])] == [[7], [11, -3]]
    assert [each.tolist() for each in load_policy(path, ["c_in", "h_in"]).step([1], [3, 10])] == [[7], [-3, 11]]
    with pytest.raises(PolicyError, match=r"no input 'cell'\. Its inputs are: obs, h_in, c_in"):
        load_policy(path, ["cell"])


def test_several_inputs_share_the_observation(tmp_path):
    nodes = [helper.make_node("Mul", ["obs", "time_step"], ["y"])]
    policy = load_policy(save(tmp_path / "p.onnx", nodes, {"obs": [1, 2], "time_step": [1, 1]}, {"y": [1, 2]}))
    assert policy([1, 2, 10]).tolist() == [10, 20]
    with pytest.raises(PolicyError, match="observation of 3 values, and was given 2"):
        policy([1, 2])


@pytest.mark.parametrize("nested", [False, True])
def test_a_custom_operator_is_refused(tmp_path, nested):
    node = helper.make_node("Gelu", ["obs"], ["y"], domain="com.microsoft")
    if nested:
        branch = helper.make_graph([node], "branch", [], [helper.make_tensor_value_info("y", TensorProto.FLOAT, [1])])
        node = helper.make_node("If", ["obs"], ["y"], then_branch=branch, else_branch=branch)
    with pytest.raises(PolicyError, match=r"custom operator com\.microsoft\.Gelu"):
        load_policy(save(tmp_path / "p.onnx", [node], {"obs": [1]}, {"y": [1]}))


def test_weights_linked_from_outside_the_folder_are_refused(tmp_path):
    path = write_policy(tmp_path / "model" / "p.onnx", external=True)
    (path.parent / "weights.data").rename(tmp_path / "elsewhere")
    (path.parent / "weights.data").symlink_to(tmp_path / "elsewhere")
    with pytest.raises(G1Error, match=r"weights\.data"):
        load_policy(path)


def test_a_model_that_never_returns_is_stopped(tmp_path, monkeypatch):
    def info(name, kind):
        return helper.make_tensor_value_info(name, kind, [1] if kind == TensorProto.FLOAT else [])

    body = helper.make_graph(
        [helper.make_node("Identity", ["on"], ["still_on"]), helper.make_node("Neg", ["x"], ["next"])],
        "body",
        [info("count", TensorProto.INT64), info("on", TensorProto.BOOL), info("x", TensorProto.FLOAT)],
        [info("still_on", TensorProto.BOOL), info("next", TensorProto.FLOAT)],
    )
    loop = helper.make_node("Loop", ["", "true", "obs"], ["y"], body=body)
    monkeypatch.setattr(onnx_policy, "MAX_STEP_S", 0.05)
    with pytest.raises(PolicyError, match="one step took more than"):
        load_policy(save(tmp_path / "p.onnx", [loop], {"obs": [1]}, {"y": [1]}, {"true": np.array(True)}))([1])


@pytest.mark.parametrize("content", [b"", b"version https://git-lfs.github.com/spec/v1\n", b"\x08\x08"])
def test_a_file_that_is_no_model_is_named(tmp_path, content):
    (tmp_path / "p.onnx").write_bytes(content)
    with pytest.raises(PolicyError, match=r"p\.onnx is neither"):
        load_policy(tmp_path / "p.onnx")
