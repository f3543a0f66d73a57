"""Reads an ONNX file without running it: whether it is safe to load, and how it differs from another."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from g1_common.errors import require
from g1_flight_recorder.checkpoint import checkpoint_files
from g1_flight_recorder.policy.base import PolicyError, Vector

STANDARD_DOMAINS = ("", "ai.onnx", "ai.onnx.ml")
_ELEMENTWISE = ("Add", "Sub", "Mul", "Div", "Sqrt", "Clip", "Cast", "Identity")


class WeightDifference(NamedTuple):
    """The tensors in which two models of one shape differ, and whether all of those scale the observation."""

    names: list[str]
    only_normalizer: bool


def checked_operators(path: Path) -> set[str]:
    """The operators that a model uses.

    Raises:
        G1Error: It is no ONNX model, has a custom operator, or has data outside its folder.
    """
    # A download cache links both the model and its weights into one other folder.
    folders = path.parent.resolve(), path.resolve().parent
    for file in checkpoint_files(path)[1:]:
        if not any(file.resolve().is_relative_to(folder) for folder in folders):
            raise PolicyError(f"{path} keeps its weights in {file.name}, which is a link out of its folder.")
    model = _parse(path)
    own = {(function.domain, function.name) for function in model.functions}
    nodes = list(_nodes([model.graph, *model.functions]))
    for node in nodes:
        if node.domain not in STANDARD_DOMAINS and (node.domain, node.op_type) not in own:
            raise PolicyError(
                f"{path} uses the custom operator {node.domain[:80]}.{node.op_type[:80]}. "
                "Export it with standard ONNX operators only."
            )
    return {node.op_type for node in nodes}


def inputs_and_metadata(path: Path) -> tuple[list[str], dict[str, str]]:
    """The names of a model's inputs, and the text that its exporter stored in it."""
    model = _parse(path)
    return [each.name for each in model.graph.input], {each.key: each.value for each in model.metadata_props}


def sources_of(path: Path, outputs: Iterable[str]) -> set[str]:
    """The names of all the values that these outputs are made from."""
    makers = {name: node for node in _parse(path).graph.node for name in node.output}
    found, pending = set(), list(outputs)
    while pending:
        if (name := pending.pop()) not in found:
            found.add(name)
            if node := makers.get(name):  # The body of a branch or a loop can use any value around it.
                bodies = [graph for each in node.attribute for graph in (each.g, *each.graphs)]
                pending += [*node.input, *(each.name for body in bodies for each in body.output)]
                pending += [name for inner in _nodes(bodies) for name in inner.input]
    return found


def gathered_tables(path: Path) -> dict[str, Vector]:
    """For each output that is a row of a constant table, that table. A tracking export holds its motion in this way."""
    onnx, graph = require("onnx", extra="onnx"), _parse(path).graph
    checked_operators(path)
    tensors, outputs = _tensors(graph), {each.name for each in graph.output}
    lookups = (node for node in graph.node if node.op_type in ("Gather", "GatherND") and node.output[0] in outputs)
    return {
        node.output[0]: np.asarray(onnx.numpy_helper.to_array(tensors[node.input[0]], str(path.parent)), np.float64)
        for node in lookups
        if node.input[0] in tensors
    }


def with_open_batch(path: Path, axes: Mapping[str, int], *, reshapes_too: bool) -> bytes:
    """The model with that axis of each of these inputs left open. Whether it still runs has to be tried.

    With `reshapes_too`, a Reshape to a first size of 1 keeps the first size that it is given.
    """
    onnx, model = require("onnx", extra="onnx"), _parse(path)
    onnx.load_external_data_for_model(model, str(path.parent))
    for each in model.graph.input:
        if each.name in axes:
            each.type.tensor_type.shape.dim[axes[each.name]].dim_param = "batch"
    for each in model.graph.output:
        each.type.tensor_type.ClearField("shape")
    model.graph.ClearField("value_info")
    tensors = _tensors(model.graph) if reshapes_too else {}
    for name in {node.input[1] for node in model.graph.node if node.op_type == "Reshape"} & tensors.keys():
        if (shape := onnx.numpy_helper.to_array(tensors[name])).size > 1 and shape[0] == 1:
            tensors[name].CopyFrom(onnx.numpy_helper.from_array(np.append(0, shape[1:]), tensors[name].name))
    return bytes(model.SerializeToString())


def weight_difference(first: Path, second: Path) -> WeightDifference | None:
    """How two models' weights differ. None unless they have the same operators and tensor names."""
    (graph, weights), (other_graph, other_weights) = _weights(first), _weights(second)
    if weights.keys() != other_weights.keys() or [n.op_type for n in graph.node] != [
        n.op_type for n in other_graph.node
    ]:
        return None
    names = [name for name in weights if weights[name] != other_weights[name]]
    return WeightDifference(names, bool(names) and set(names) <= _scaling_the_input(graph, set(weights)))


def _parse(path: Path) -> Any:
    onnx = require("onnx", extra="onnx")
    try:
        model = onnx.load_model_from_string(path.read_bytes())
    except OSError:
        raise
    except Exception:  # Protobuf's own error.
        model = None
    if not (model and model.graph.output):
        raise PolicyError(f"{path} is neither an ONNX model nor a TorchScript archive.")
    return model


def _nodes(graphs: Iterable[Any]) -> Iterator[Any]:
    pending = list(graphs)
    while pending:
        graph = pending.pop()
        attributes = list(getattr(graph, "attribute_proto", ()))  # A function's default values.
        for node in graph.node:
            yield node
            attributes += node.attribute
        for attribute in attributes:
            pending += [attribute.g, *attribute.graphs] if attribute.HasField("g") else attribute.graphs


def _weights(path: Path) -> tuple[Any, dict[str, bytes]]:
    onnx, graph = require("onnx", extra="onnx"), _parse(path).graph
    tensors = _tensors(graph)
    return graph, {name: onnx.numpy_helper.to_array(t, str(path.parent)).tobytes() for name, t in tensors.items()}


def _tensors(graph: Any) -> dict[str, Any]:
    constants = (node for node in graph.node if node.op_type == "Constant" and node.attribute[0].HasField("t"))
    return {each.name: each for each in graph.initializer} | {node.output[0]: node.attribute[0].t for node in constants}


def _scaling_the_input(graph: Any, weights: set[str]) -> set[str]:
    """The weights that act on an input value by value, before any layer mixes them."""
    made_from = {name: {name} for name in weights}
    unmixed = {value.name for value in graph.input} - weights
    found: set[str] = set()
    for node in (node for node in graph.node if node.op_type in _ELEMENTWISE):
        inputs = [name for name in node.input if name]
        sources = {source for name in inputs for source in made_from.get(name, ())}
        if all(name in made_from for name in inputs):
            made_from[node.output[0]] = sources
        elif all(name in made_from or name in unmixed for name in inputs):
            unmixed.add(node.output[0])
            found |= sources
    return found
