"""Small ONNX policies with known weights, and the same sums in NumPy."""

import json

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

JOINTS = ["left_knee_joint", "right_knee_joint", "waist_yaw_joint"]
SEEN, HIDDEN = 5, 4


def weights(seed=0):
    rng = np.random.default_rng(seed)
    shapes = {"mean": [SEEN], "w_in": [SEEN, HIDDEN], "w_state": [HIDDEN, HIDDEN], "w_out": [HIDDEN, len(JOINTS)]}
    return {name: (0.6 * rng.normal(size=shape)).astype(np.float32) for name, shape in shapes.items()}


def act(w, observation, state=None):
    """The action and the next state of `write_policy(w)`."""
    hidden = np.tanh((observation - w["mean"]) @ w["w_in"] + (0 if state is None else state @ w["w_state"]))
    return hidden @ w["w_out"], hidden


def save(path, nodes, inputs, outputs, tensors=None, *, dtype=TensorProto.FLOAT, metadata=None, **options):
    """`inputs` and `outputs` are shapes by name."""
    graph = helper.make_graph(
        nodes,
        "policy",
        *(
            [helper.make_tensor_value_info(name, dtype, shape) for name, shape in each.items()]
            for each in (inputs, outputs)
        ),
        [numpy_helper.from_array(values, name) for name, values in (tensors or {}).items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    helper.set_model_props(model, metadata or {})
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(model, path, **options)
    return path


def write_policy(path, w=None, *, recurrent=False, dtype=np.float32, joints=None, external=False):
    tensors = {
        name: values.astype(dtype) for name, values in (w or weights()).items() if recurrent or name != "w_state"
    }
    node = helper.make_node
    nodes = [node("Sub", ["obs", "mean"], ["centred"]), node("MatMul", ["centred", "w_in"], ["sum"])]
    inputs, outputs = {"obs": ["batch", SEEN]}, {"actions": ["batch", len(JOINTS)]}
    if recurrent:
        nodes += [node("MatMul", ["h_in", "w_state"], ["recalled"]), node("Add", ["sum", "recalled"], ["both"])]
        inputs, outputs = inputs | {"h_in": [1, HIDDEN]}, {"h_out": [1, HIDDEN]} | outputs
    nodes += [node("Tanh", [nodes[-1].output[0]], ["h_out"]), node("MatMul", ["h_out", "w_out"], ["actions"])]
    options = {"save_as_external_data": True, "location": "weights.data", "size_threshold": 0} if external else {}
    kind, metadata = helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), joints and {"dof_names": json.dumps(joints)}
    return save(path, nodes, inputs, outputs, tensors, dtype=kind, metadata=metadata, **options)


def with_changed_tensor(source, path, name):
    """A copy of any ONNX model in which the first value of one tensor is larger by 0.5."""
    model = onnx.load(source)
    (tensor,) = (tensor for tensor in model.graph.initializer if tensor.name == name)
    values = numpy_helper.to_array(tensor).copy()
    values.flat[0] += 0.5
    tensor.CopyFrom(numpy_helper.from_array(values, name))
    onnx.save(model, path)
    return path


def write_nan_when_walking(path):
    """A G1 policy that holds the default pose when it is told to stand, and gives NaN when it is told to walk."""
    nodes = [
        helper.make_node("Gather", ["obs", "forward"], ["speed"], axis=1),
        helper.make_node("Sub", ["slow", "speed"], ["margin"]),
        helper.make_node("Sqrt", ["margin"], ["root"]),
        helper.make_node("Mul", ["root", "zeros"], ["action"]),
    ]
    tensors = {"forward": np.array([33]), "slow": np.float32([0.1]), "zeros": np.zeros((1, 29), np.float32)}
    return save(path, nodes, {"obs": [1, 100]}, {"action": [1, 29]}, tensors)
