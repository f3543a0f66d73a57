"""Reads an ONNX file without running it: whether it is safe to load, and how it differs from another."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from g1_common.errors import require
from g1_flight_recorder.checkpoint import checkpoint_files
from g1_flight_recorder.policy.base import PolicyError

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
    tensors = {tensor.name: tensor for tensor in graph.initializer}
    constants = (node for node in graph.node if node.op_type == "Constant" and node.attribute[0].HasField("t"))
    tensors |= {node.output[0]: node.attribute[0].t for node in constants}
    return graph, {name: onnx.numpy_helper.to_array(t, str(path.parent)).tobytes() for name, t in tensors.items()}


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
