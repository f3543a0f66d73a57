"""An ONNX policy, with any recurrent state as further inputs and outputs."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from g1_common.errors import require
from g1_flight_recorder.checkpoint import checkpoint_sha256
from g1_flight_recorder.policy.base import PolicyError, PolicyRunner, Rows, Vector, flatten, unflatten
from g1_flight_recorder.policy.onnx_graph import checked_operators, sources_of, with_open_batch

# A model with a loop in it may never return.
MAX_STEP_S = 10.0
MAX_INPUT_VALUES = 1 << 24

_DTYPES = {"float": "float32", "double": "float64", **{name: name for name in ("float16", "int64", "int32", "bool")}}


class OnnxPolicy(PolicyRunner):
    """Runs on one CPU thread, so that every process gets the same action from the same observation.

    The action is the output named `action` or `actions`, or else the first. Inputs that are not recurrent state
    take their parts of the observation in the model's order. One that the action doesn't depend on, such as a
    tracking export's `time_step`, is given zeros. A model with a fixed batch is given the same row throughout.

    Args:
        recurrent_names: The inputs that are recurrent state, in the order of the flat vector. The default is every
            input after the first that has an output of its shape.
    """

    def __init__(self, path: Path, recurrent_names: Sequence[str] = ()) -> None:
        self._runtime = require("onnxruntime", extra="onnx")
        self.path, self.sha256 = path, checkpoint_sha256(path)
        self._may_hang = "Loop" in checked_operators(path)
        self._session = self._open(str(path))
        inputs, outputs = self._session.get_inputs(), self._session.get_outputs()
        action = next((output for output in outputs if output.name.lower() in ("action", "actions")), outputs[0])
        used = sources_of(path, [action.name]) if len(inputs) > 1 else {each.name for each in inputs}
        state = self._state_pairs(inputs, [output for output in outputs if output is not action], recurrent_names)
        if not (recurrent_names or used & state.keys()):  # A further input only happens to have an output's shape.
            state = {}
        self._outputs = [action.name, *state.values()]
        given = [each for each in inputs if each.name not in state]
        used = sources_of(path, self._outputs) if state and len(given) > 1 else used
        seen = [each for each in given if each.name in used] or given
        carried = [next(each for each in inputs if each.name == name) for name in state]
        if not seen or sum(prod(_shape(each)) for each in inputs) > MAX_INPUT_VALUES:
            raise PolicyError(f"{path} must take an observation, and at most {MAX_INPUT_VALUES} values in all.")
        self._batch = _fixed_batch(seen, action)
        # The batch is an input's first axis, but the last but one of an LSTM's or a GRU's state.
        self._axes = {each.name: 0 for each in given} | {each.name: max(len(each.shape) - 2, 0) for each in carried}
        self._shapes = {each.name: self._one_row(each) for each in inputs}
        self._dtypes = {each.name: self._dtype(each) for each in inputs}
        self._given, self._seen, self._carried = ([each.name for each in group] for group in (given, seen, carried))
        self.dtype = self._dtypes[self._seen[0]]
        self.observation_size = self._size(self._seen) if all(map(_has_fixed_width, seen)) else None
        self.action_size = prod(_shape(action)) // self._batch if _has_fixed_width(action) else None
        self.metadata = self._session.get_modelmeta().custom_metadata_map

    def initial_state(self, observation: ArrayLike) -> Vector:
        return np.zeros(self._size(self._carried))

    def step(self, observation: ArrayLike, state: ArrayLike) -> tuple[Vector, Vector]:
        # A controller may have recorded the unused inputs too.
        names = self._given if np.size(observation) == self._size(self._given) else self._seen
        shapes = [self._shapes[name] for name in names]
        if self.observation_size is None and len(shapes) == 1:
            shapes = [(*(shapes[0] or (1, 1))[:-1], np.size(observation))]
        tensors = unflatten(observation, shapes, "an observation", self.path)
        tensors += unflatten(state, [self._shapes[name] for name in self._carried], "a recurrent state", self.path)
        feed = self._feed(dict(zip(names + self._carried, tensors, strict=True)), 1)
        if self._batch > 1:
            feed = {name: self._filled(name, tensor) for name, tensor in feed.items()}
        try:
            action, *after = self._run_briefly(feed) if self._may_hang else self._session.run(self._outputs, feed)
            if self._batch > 1:
                action, after = action[0], [each.take(0, max(each.ndim - 2, 0)) for each in after]
            return np.asarray(action, np.float64).ravel(), flatten(after)
        except Exception as error:
            raise PolicyError(f"{self.path} failed to run: {error}") from None

    def step_many(self, observations: Rows, states: Rows) -> tuple[Vector, Vector]:
        if observations.shape[1] == self.observation_size and self._batched:
            return self._run_batch(self._batched, observations, states)
        return super().step_many(observations, states)

    @cached_property
    def _batched(self) -> Any:
        """A session that takes any number of rows, which is several times faster. None if the model allows none."""
        if self._may_hang:
            return None
        rng = np.random.default_rng(0)
        probe = rng.normal(size=(3, self._size(self._seen))), rng.normal(size=(3, self._size(self._carried)))
        for reshapes_too in (False, True):
            with suppress(Exception):  # A batch of one may be built into the graph in any way.
                session = self._open(with_open_batch(self.path, self._axes, reshapes_too=reshapes_too))
                pairs = zip(self._run_batch(session, *probe), super().step_many(*probe), strict=True)
                if all(np.allclose(many, one, rtol=1e-4, atol=1e-4) for many, one in pairs):
                    return session
        return None

    def _run_batch(self, session: Any, observations: Rows, states: Rows) -> tuple[Vector, Vector]:
        count, tensors = len(observations), {}
        for names, rows in ((self._seen, observations), (self._carried, states)):
            parts = np.split(rows, np.cumsum([prod(self._shapes[name]) for name in names]), axis=1)
            for name, part in zip(names, parts, strict=False):
                shape, axis = self._shapes[name], self._axes[name]
                tensors[name] = np.moveaxis(part.reshape(count, *shape[:axis], *shape[axis + 1 :]), 0, axis)
        action, *after = session.run(self._outputs, self._feed(tensors, count))
        flat = [np.moveaxis(each, max(each.ndim - 2, 0), 0).reshape(count, -1) for each in after]
        return np.asarray(action, np.float64).reshape(count, -1), np.hstack([np.zeros((count, 0)), *flat])

    def _feed(self, tensors: dict[str, Any], count: int) -> dict[str, Any]:
        """Every input in its own type, with zeros for those that the action doesn't depend on."""
        for name in self._shapes.keys() - tensors.keys():
            shape = self._shapes[name]
            tensors[name] = np.zeros((count, *shape[1:]) if count > 1 else shape)
        with np.errstate(over="ignore", invalid="ignore"):
            return {name: tensor.astype(self._dtypes[name], copy=False) for name, tensor in tensors.items()}

    def _open(self, model: str | bytes) -> Any:
        options = self._runtime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.log_severity_level = 4  # Its errors reach us as exceptions too.
        try:
            return self._runtime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
        except Exception as error:  # onnxruntime's errors share no base class.
            raise PolicyError(f"{self.path} is not a usable ONNX model: {error}") from None

    def _size(self, names: Sequence[str]) -> int:
        return sum(prod(self._shapes[name]) for name in names)

    def _one_row(self, value: Any) -> tuple[int, ...]:
        axis = self._axes[value.name]
        return tuple(1 if at == axis and size == self._batch else size for at, size in enumerate(_shape(value)))

    def _filled(self, name: str, tensor: Any) -> Any:
        """One row, repeated to fill a fixed batch."""
        axis = self._axes[name]
        return tensor.repeat(self._batch, axis) if tensor.ndim > 1 and tensor.shape[axis] == 1 else tensor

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


def _fixed_batch(seen: Sequence[Any], action: Any) -> int:
    """The number of rows that a model was exported for: the first size that its inputs and its action all have."""
    sizes = {_shape(each)[0] if len(each.shape) > 1 else 1 for each in (*seen, action)}
    return sizes.pop() if len(sizes) == 1 else 1


def _has_fixed_width(value: Any) -> bool:
    return bool(value.shape) and isinstance(value.shape[-1], int)
