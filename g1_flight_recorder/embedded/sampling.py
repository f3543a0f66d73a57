"""Which triggers become bundles, so that thousands of environments can't flood the disk."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral, Real

import numpy as np

from g1_flight_recorder.embedded.env_masks import EnvSet, members
from g1_flight_recorder.embedded.names import RecorderError


@dataclass(frozen=True, kw_only=True)
class Sampling:
    """Limits on what is recorded. The profile's `store` limits the directory as well.

    Attributes:
        share: The chance that a trigger is considered at all. A non-finite value always is.
        burst: How many bundles each first reason may have at once.
        per_minute: How fast that allowance comes back, in real time.
        max_incidents: The most bundles from this recorder. None is any number.
        envs: Only the first so many environments get a window. None is all.
        max_memory_bytes: The most that the windows may take.
        seed: Seeds the choice. No other random generator is touched.
    """

    share: float = 1.0
    burst: int = 64
    per_minute: float = 6.0
    max_incidents: int | None = None
    envs: int | None = None
    max_memory_bytes: int = 4 << 30
    seed: int = 0

    def __post_init__(self) -> None:
        for name, most in (("share", 1), ("per_minute", 1e9)):
            if not isinstance(value := getattr(self, name), Real) or not 0 <= float(value) <= most:
                raise RecorderError(f"Sampling.{name} is {value!r}. Expected a number from 0 to {most:g}.")
        for name, least in (("burst", 1), ("max_incidents", 0), ("envs", 1), ("max_memory_bytes", 1), ("seed", 0)):
            if (value := getattr(self, name)) is not None or name not in ("max_incidents", "envs"):
                whole_number(f"Sampling.{name}", value, least)


def whole_number(name: str, value: object, least: int, most: float = math.inf) -> int:
    """`value`, if it is an integer in this range."""
    if isinstance(value, bool) or not isinstance(value, Integral) or not least <= int(value) <= most:
        bounds = f"from {least} to {most}" if most < math.inf else f"of at least {least}"
        raise RecorderError(f"{name} is {value!r}. Expected a whole number {bounds}.")
    return int(value)


class Sampler:
    """Each reason has an allowance of its own, so that ordinary falls can't crowd out a rare NaN.

    Attributes:
        skipped: How many triggers got no bundle, by the limit that stopped them.
    """

    def __init__(self, sampling: Sampling, monotonic_s: Callable[[], float]) -> None:
        self.skipped: Counter[str] = Counter()
        self._sampling, self._monotonic_s = sampling, monotonic_s
        self._random = np.random.default_rng(sampling.seed)
        self._allowances: dict[str, tuple[float, float]] = {}
        self._left = math.inf if sampling.max_incidents is None else sampling.max_incidents

    def choose(self, reason: str, envs: EnvSet) -> list[int]:
        """Those of `envs` that get a bundle. The choice is random, so that low ids aren't favoured."""
        sampling, now_s = self._sampling, self._monotonic_s()
        allowance, then_s = self._allowances.get(reason, (sampling.burst, now_s))
        allowance = min(allowance + (now_s - then_s) * sampling.per_minute / 60, sampling.burst)
        count = envs.bit_count()
        if sampling.share < 1 and reason != "non_finite":
            count = self._limit("share", count, self._random.binomial(count, sampling.share))
        count = self._limit("per_minute", self._limit("max_incidents", count, self._left), allowance)
        self._allowances[reason] = (allowance - count, now_s)
        self._left -= count
        return sorted(self._random.choice(members(envs), count, replace=False).tolist()) if count else []

    def _limit(self, name: str, count: int, most: float) -> int:
        if count <= most:
            return count
        self.skipped[name] += count - int(most)
        return int(most)
