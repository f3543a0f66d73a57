"""A TorchScript policy, with any recurrent state in its buffers or as further arguments."""

from __future__ import annotations

import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import reduce
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from g1_common.errors import require
from g1_flight_recorder.checkpoint import checkpoint_sha256
from g1_flight_recorder.policy.base import PolicyError, PolicyRunner, Rows, Vector, flatten, unflatten


class TorchPolicy(PolicyRunner):
    """Loading one runs the code in it, so do that only with a file that the user has named.

    Args:
        recurrent_names: The buffers that are recurrent state, in the order of the flat vector. The default is those
            that a step changes. If `forward` takes its state as arguments, they come in that order instead.
    """

    def __init__(self, path: Path, recurrent_names: Sequence[str] = ()) -> None:
        self._torch = torch = require("torch", extra="torch")
        self.path, self.sha256 = path, checkpoint_sha256(path)
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # Newer versions call TorchScript deprecated.
                self._module = module = torch.jit.load(str(path), map_location="cpu").eval()
            arguments = module.forward.schema.arguments[2:]
        except Exception as error:
            raise PolicyError(
                f"{path} is not a TorchScript model. Export one with torch.jit.script; "
                f"a training checkpoint won't do. ({_last_line(error)})"
            ) from None
        tensors = [*module.parameters(), *module.buffers()]
        self._dtype = next((tensor.dtype for tensor in tensors if tensor.is_floating_point()), torch.float32)
        self.dtype = str(self._dtype).removeprefix("torch.")
        # For each argument after the observation, how many tensors are in its tuple, or 0 for one by itself.
        self._arguments = [
            len(each.type.elements()) if each.type.kind() == "TupleType" else 0
            for each in arguments
            if not each.has_default_value()
        ]
        self._takes_batches: bool | None = None
        self._names: list[str] | None = None
        self._initial: list[Any] = []
        if self._arguments:
            count = sum(max(size, 1) for size in self._arguments)
            self._names, self._initial = [], [torch.zeros(self._hidden_shape(), dtype=self._dtype)] * count
        elif recurrent_names:
            self._names = list(recurrent_names)
            self._initial = [self._tensor(name).clone() for name in self._names]

    def initial_state(self, observation: ArrayLike) -> Vector:
        self._state_names(observation)
        return flatten([_numbers(tensor) for tensor in self._initial])

    def step(self, observation: ArrayLike, state: ArrayLike) -> tuple[Vector, Vector]:
        names = self._state_names(observation)
        parts = unflatten(state, [tensor.shape for tensor in self._initial], "a recurrent state", self.path)
        tensors = [self._torch.tensor(part, dtype=like.dtype) for part, like in zip(parts, self._initial, strict=True)]
        for name, tensor in zip(names, tensors, strict=False):
            self._set(name, tensor)
        action, *rest = self._forward(observation, iter(tensors))
        after = rest[-len(tensors) :] if self._arguments else [self._tensor(name) for name in names]
        return _numbers(action).ravel(), flatten([_numbers(tensor) for tensor in after])

    def step_many(self, observations: Rows, states: Rows) -> tuple[Vector, Vector]:
        if self._takes_batches is None:
            rng = np.random.default_rng(0)
            probe = rng.normal(size=(3, observations.shape[1])), rng.normal(size=(3, states.shape[1]))
            alone, self._takes_batches = super().step_many(*probe), False
            with suppress(Exception):  # A batch of one may be built into the model in any way.
                pairs = zip(self._run_batch(*probe), alone, strict=True)
                self._takes_batches = all(np.allclose(many, one, rtol=1e-4, atol=1e-4) for many, one in pairs)
        return (self._run_batch if self._takes_batches else super().step_many)(observations, states)

    def _run_batch(self, observations: Rows, states: Rows) -> tuple[Vector, Vector]:
        """The batch is the last axis but one of an LSTM's or a GRU's state."""
        count, names, tensors = len(observations), self._state_names(observations[0]), []
        parts = np.split(states, np.cumsum([like.numel() for like in self._initial], dtype=int), axis=1)
        for part, like in zip(parts, self._initial, strict=False):
            rows = np.moveaxis(part.reshape(count, *like.shape[:-2], like.shape[-1]), 0, -2)
            tensors.append(self._torch.tensor(rows, dtype=like.dtype))
        for name, tensor in zip(names, tensors, strict=False):
            self._set(name, tensor)
        action, *rest = self._forward(observations, iter(tensors), count)
        after = rest[-len(tensors) :] if self._arguments else [self._tensor(name) for name in names]
        flat = [np.moveaxis(_numbers(tensor), -2, 0).reshape(count, -1) for tensor in after]
        return _numbers(action).reshape(count, -1), np.hstack([np.zeros((count, 0)), *flat])

    def _state_names(self, observation: ArrayLike) -> list[str]:
        if self._names is None:
            before = {name: tensor.clone() for name, tensor in self._module.named_buffers()}
            # Not the caller's values: zeros may leave the state at zero.
            self._forward(np.ones(np.size(observation)), iter(()))
            self._names = [name for name, tensor in before.items() if not self._tensor(name).equal(tensor)]
            self._initial = [before[name] for name in self._names]
        return self._names

    def _forward(self, observation: ArrayLike, state: Iterator[Any], rows: int = 1) -> list[Any]:
        seen = self._torch.tensor(np.asarray(observation, np.float64).reshape(rows, -1), dtype=self._dtype)
        arguments = [tuple(next(state) for _ in range(size)) if size else next(state) for size in self._arguments]
        try:
            with self._torch.no_grad(), self._torch.jit.optimized_execution(False):
                outputs = list(self._leaves(self._module(seen, *arguments)))
        except Exception as error:
            raise PolicyError(f"{self.path} failed on {seen.numel()} values: {_last_line(error)}") from None
        if not outputs:
            raise PolicyError(f"{self.path} returns no tensor. Its first result must be the action.")
        return outputs

    def _leaves(self, value: Any) -> Iterator[Any]:
        if isinstance(value, (tuple, list)):
            for item in value:
                yield from self._leaves(item)
        elif self._torch.is_tensor(value):
            yield value

    def _hidden_shape(self) -> tuple[int, ...]:
        """TorchScript stores no shapes of arguments, so take that of the state of its LSTM or GRU."""
        weights = {n: p for n, p in self._module.named_parameters() if re.search(r"weight_hh(_l\d+)?$", n)}
        if len({name.rpartition("weight_hh")[0] for name in weights}) != 1:
            raise PolicyError(f"{self.path} takes a state as arguments, which works only with one LSTM or GRU.")
        name, weight = next(iter(weights.items()))
        return (1, weight.shape[1]) if name.endswith("weight_hh") else (len(weights), 1, weight.shape[1])

    def _tensor(self, name: str) -> Any:
        found = reduce(lambda owner, part: getattr(owner, part, None), name.split("."), self._module)
        if not self._torch.is_tensor(found):
            buffers = ", ".join(name for name, _ in self._module.named_buffers()) or "none"
            raise PolicyError(f"{self.path} has no buffer {name!r}. Its buffers are: {buffers}")
        return found

    def _set(self, name: str, tensor: Any) -> None:
        *owners, last = name.split(".")
        setattr(reduce(getattr, owners, self._module), last, tensor)


def _numbers(tensor: Any) -> Vector:
    return np.array(tensor.detach().double().numpy())


def _last_line(error: Exception) -> str:
    """TorchScript puts a whole traceback before the cause."""
    return str(error).strip().rpartition("\n")[2][:300]
