"""What every kind of policy has."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from g1_common.errors import G1Error

Vector = NDArray[np.float64]
Rows = NDArray[np.floating[Any]]


class PolicyError(G1Error):
    """A policy or a normaliser can't be loaded or run."""


class SizeError(PolicyError):
    """A policy or a normaliser was given more or fewer values than it takes."""


class PolicyRunner(ABC):
    """A checkpoint, ready to run on the CPU. Its caller holds the recurrent state.

    Attributes:
        sha256: As `checkpoint_sha256` gives it.
        dtype: The type of its input, such as float32.
        observation_size: None where the file doesn't say. So is `action_size`.
        metadata: The text that its exporter stored in it.
    """

    path: Path
    sha256: str
    dtype: str
    observation_size: int | None = None
    action_size: int | None = None
    metadata: Mapping[str, str] = {}

    @abstractmethod
    def initial_state(self, observation: ArrayLike) -> Vector:
        """The recurrent state before an episode's first tick, given any observation. Empty if it has none."""

    @abstractmethod
    def step(self, observation: ArrayLike, state: ArrayLike) -> tuple[Vector, Vector]:
        """The raw action for one observation, and the next recurrent state. All are flat."""

    def step_many(self, observations: Rows, states: Rows) -> tuple[Vector, Vector]:
        """`step` for each row, of one or more. The results may differ from its own in the last digit."""
        actions, after = zip(*map(self.step, observations, states), strict=True)
        return np.array(actions), np.array(after)

    def __call__(self, observation: ArrayLike) -> Vector:
        """The raw action of a policy that has no recurrent state."""
        return self.step(observation, ())[0]


def unflatten(values: ArrayLike, shapes: Sequence[Sequence[int]], what: str, path: Path) -> list[Vector]:
    """Cut a flat vector into tensors of these shapes."""
    flat, sizes = np.asarray(values, np.float64).ravel(), [prod(shape) for shape in shapes]
    if flat.size != sum(sizes):
        raise SizeError(f"{path} takes {what} of {sum(sizes)} values, and was given {flat.size}.")
    tensors, start = [], 0
    for size, shape in zip(sizes, shapes, strict=True):
        tensors.append(flat[start : start + size].reshape(shape))
        start += size
    return tensors


def flatten(tensors: Sequence[ArrayLike]) -> Vector:
    """The inverse of `unflatten`."""
    return np.concatenate([np.asarray(tensor, np.float64).ravel() for tensor in tensors]) if tensors else np.zeros(0)
