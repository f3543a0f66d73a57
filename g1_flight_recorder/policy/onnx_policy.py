"""An ONNX policy, with any recurrent state as further inputs and outputs."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from g1_common.errors import require
from g1_flight_recorder.checkpoint import checkpoint_sha256
from g1_flight_recorder.policy.base import PolicyError, PolicyRunner, Vector, flatten, unflatten
from g1_flight_recorder.policy.onnx_graph import checked_operators

# A model with a loop in it may never return.
MAX_STEP_S = 10.0
MAX_INPUT_VALUES = 1 << 24

_DTYPES = {"float": "float32", "double": "float64", **{name: name for name in ("float16", "int64", "int32", "bool")}}


class OnnxPolicy(PolicyRunner):
    """Runs on one CPU thread, so that every process gets the same action from the same observation.

    The action is the output named `action` or `actions`, or else the first. Inputs that are not recurrent state
    take their parts of the observation in the model's order.

    Args:
        recurrent_names: The inputs that are recurrent state, in the order of the flat vector. The default is every
            input after the first that has an output of its shape.
    """

    def __init__(self, path: Path, recurrent_names: Sequence[str] = ()) -> None:
        self._runtime = require("onnxruntime", extra="onnx")
        self.path, self.sha256 = path, checkpoint_sha256(path)
        self._may_hang = "Loop" in checked_operators(path)
        options = self._runtime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.log_severity_level = 4  # Its errors reach us as exceptions too.
        try:
            self._session = self._runtime.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])
        except Exception as error:  # onnxruntime's errors share no base class.
            raise PolicyError(f"{path} is not a usable ONNX model: {error}") from None
        inputs, outputs = self._session.get_inputs(), self._session.get_outputs()
        action = next((output for output in outputs if output.name.lower() in ("action", "actions")), outputs[0])
        state = self._state_pairs(inputs, [output for output in outputs if output is not action], recurrent_names)
        seen = [each for each in inputs if each.name not in state]
        carried = [next(each for each in inputs if each.name == name) for name in state]
        self._seen_shapes, self._state_shapes = list(map(_shape, seen)), list(map(_shape, carried))
        if not seen or sum(map(prod, self._seen_shapes + self._state_shapes)) > MAX_INPUT_VALUES:
            raise PolicyError(f"{path} must take an observation, and at most {MAX_INPUT_VALUES} values in all.")
        self._inputs = [(each.name, self._dtype(each)) for each in seen + carried]
        self._outputs = [action.name, *state.values()]
        self.dtype = self._inputs[0][1]
        self.observation_size = sum(map(prod, self._seen_shapes)) if all(map(_has_fixed_width, seen)) else None
        self.action_size = prod(_shape(action)) if _has_fixed_width(action) else None
        self.metadata = self._session.get_modelmeta().custom_metadata_map

    def initial_state(self, observation: ArrayLike) -> Vector:
        return np.zeros(sum(map(prod, self._state_shapes)))

    def step(self, observation: ArrayLike, state: ArrayLike) -> tuple[Vector, Vector]:
        shapes = self._seen_shapes
        if self.observation_size is None and len(shapes) == 1:
            shapes = [(*(shapes[0] or (1, 1))[:-1], np.size(observation))]
        tensors = unflatten(observation, shapes, "an observation", self.path)
        tensors += unflatten(state, self._state_shapes, "a recurrent state", self.path)
        with np.errstate(over="ignore", invalid="ignore"):
            feed = {name: tensor.astype(dtype) for (name, dtype), tensor in zip(self._inputs, tensors, strict=True)}
        try:
            action, *after = self._run_briefly(feed) if self._may_hang else self._session.run(self._outputs, feed)
            return np.asarray(action, np.float64).ravel(), flatten(after)
        except Exception as error:
            raise PolicyError(f"{self.path} failed to run: {error}") from None

    def _run_briefly(self, feed: dict[str, Any]) -> Any:
        options = self._runtime.RunOptions()
        timer = threading.Timer(MAX_STEP_S, setattr, (options, "terminate", True))
        timer.daemon = True
        timer.start()
        try:
            return self._session.run(self._outputs, feed, options)
        except Exception as error:
            raise TimeoutError(f"one step took more than {MAX_STEP_S:g} s") if options.terminate else error from None
        finally:
            timer.cancel()

    def _state_pairs(self, inputs: list[Any], outputs: list[Any], names: Sequence[str]) -> dict[str, str]:
        """For each input that is recurrent state, the output that gives its next value."""
        known = [each.name for each in inputs]
        if unknown := [name for name in names if name not in known]:
            raise PolicyError(f"{self.path} has no input {unknown[0]!r}. Its inputs are: {', '.join(known)}")
        pairs: dict[str, str] = {}
        for each in (each for each in inputs if each.name in names) if names else inputs[1:]:
            free = [out.name for out in outputs if _shape(out) == _shape(each) and out.name not in pairs.values()]
            usual = "out".join(each.name.rsplit("in", 1)), f"{each.name}_out", f"next_{each.name}"
            if free:
                pairs[each.name] = next((name for name in usual if name in free), free[0])
            elif names:
                raise PolicyError(f"{self.path} has no output with the shape of its state {each.name}, {each.shape}.")
        return {name: pairs[name] for name in names or pairs}

    def _dtype(self, value: Any) -> str:
        kind = value.type.removeprefix("tensor(").removesuffix(")")
        if kind not in _DTYPES:
            raise PolicyError(f"{self.path}: the input {value.name} is a {kind}, not one of {', '.join(_DTYPES)}.")
        return _DTYPES[kind]


def _shape(value: Any) -> tuple[int, ...]:
    """A dimension that is left open is the batch, which is 1."""
    return tuple(size if isinstance(size, int) and size > 0 else 1 for size in value.shape)


def _has_fixed_width(value: Any) -> bool:
    return bool(value.shape) and isinstance(value.shape[-1], int)
