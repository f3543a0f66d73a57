"""An observation normaliser that lies beside its policy: statistics in a file, or a model of its own."""

from __future__ import annotations

import json
import zipfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from g1_common.documents import each_key_once
from g1_flight_recorder.policy.base import PolicyError, PolicyRunner, Rows, SizeError, Vector
from g1_flight_recorder.policy.loading import load_policy

Normalizer = Callable[[ArrayLike], Vector]

STATISTICS_SUFFIXES = (".json", ".npz")
MAX_STATISTICS_BYTES = 16 << 20
_KEYS = ("mean", "std", "var", "eps", "clip")
# Stable-Baselines3 and Gymnasium keep the number of samples beside their statistics.
_IGNORED = ("count",)
_EXPECTED = "It takes mean and one of std and var, and may have eps and clip."


class Statistics:
    """(x - mean) / (std + eps), or (x - mean) / sqrt(var + eps), then clipped to [-clip, clip]."""

    def __init__(self, path: Path) -> None:
        self.path = path
        found = {key: value for key, value in _read(path).items() if value is not None}
        if unknown := sorted(found.keys() - {*_KEYS, *_IGNORED}):
            raise PolicyError(f"The normaliser {path} has the key {unknown[0][:40]!r}. {_EXPECTED}")
        if "mean" not in found or ("std" in found) == ("var" in found):
            raise PolicyError(f"The normaliser {path} has {', '.join(found) or 'nothing'}. {_EXPECTED}")
        values = {key: self._numbers(key, found[key]) for key in _KEYS if key in found}
        self._mean, self._clip = values["mean"], values.get("clip", np.inf)
        for key, numbers in values.items():
            if numbers.size not in (1, self._mean.size):
                raise PolicyError(
                    f"The normaliser {path} has {self._mean.size} values in mean, {numbers.size} in {key}."
                )
        spread = values.get("std", values.get("var", 0.0)) + values.get("eps", 0.0)
        if np.min(spread) <= 0 or np.min(self._clip) <= 0:
            raise PolicyError(f"The normaliser {path} needs clip, and std or var plus eps, to be above 0.")
        self._scale = spread if "std" in values else np.sqrt(spread)

    def __call__(self, observation: ArrayLike) -> Vector:
        seen = np.asarray(observation, np.float64).ravel()
        if seen.size != self._mean.size:
            raise SizeError(f"{self.path} normalises {self._mean.size} values, and was given {seen.size}.")
        with np.errstate(over="ignore"):
            return np.asarray(np.clip((seen - self._mean) / self._scale, -self._clip, self._clip))

    def _numbers(self, key: str, value: Any) -> Vector:
        try:
            numbers = np.asarray(value, np.float64).ravel()
        except (TypeError, ValueError, OverflowError):
            numbers = np.zeros(0)
        if not numbers.size or not (np.isfinite(numbers) | (key == "clip") & (numbers > 0)).all():
            raise PolicyError(f"In the normaliser {self.path}, {key} is not a finite number or a list of them.")
        return numbers


class Normalized(PolicyRunner):
    """A policy behind its normaliser."""

    def __init__(self, policy: PolicyRunner, normalizer: Normalizer) -> None:
        self._policy, self._normalizer = policy, normalizer
        self.path, self.sha256, self.dtype, self.metadata = policy.path, policy.sha256, policy.dtype, policy.metadata
        self.observation_size, self.action_size = policy.observation_size, policy.action_size

    def initial_state(self, observation: ArrayLike) -> Vector:
        return self._policy.initial_state(self._normalizer(observation))

    def step(self, observation: ArrayLike, state: ArrayLike) -> tuple[Vector, Vector]:
        return self._policy.step(self._normalizer(observation), state)

    def step_many(self, observations: Rows, states: Rows) -> tuple[Vector, Vector]:
        return self._policy.step_many(np.array([self._normalizer(row) for row in observations]), states)


def load_normalizer(path: str | Path) -> Normalizer:
    """The statistics in a .json or .npz file, or else a model as `load_policy` takes it."""
    path = Path(path).expanduser()
    return Statistics(path) if path.suffix.lower() in STATISTICS_SUFFIXES else load_policy(path)


def _read(path: Path) -> Mapping[str, Any]:
    try:
        _check_size(path.stat().st_size)
        if path.suffix.lower() == ".json":
            found = json.loads(path.read_text(encoding="utf-8-sig"), object_pairs_hook=each_key_once)
            if not isinstance(found, dict):
                raise ValueError("it is not a JSON object")
            return found
        with zipfile.ZipFile(path) as archive:
            _check_size(sum(member.file_size for member in archive.infolist()))
        with np.load(path, allow_pickle=False) as arrays:
            return dict(arrays)
    except (ValueError, EOFError, RecursionError, MemoryError, zipfile.BadZipFile) as error:
        raise PolicyError(f"The normaliser {path} can't be read: {error}") from None


def _check_size(size: int) -> None:
    if size > MAX_STATISTICS_BYTES:
        raise ValueError(f"it holds {size} bytes, and at most {MAX_STATISTICS_BYTES} are read")
