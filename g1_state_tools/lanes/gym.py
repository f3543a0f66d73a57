"""Gymnasium environments that reset to a start state."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from g1_common.errors import require
from g1_state_tools.lanes.backend import Backend, LaneError
from g1_state_tools.lanes.lane import Lane
from g1_state_tools.lanes.start_files import read_start_state, start_state_indices

if TYPE_CHECKING:
    import gymnasium
else:
    gymnasium = require("gymnasium", extra="gym")

__all__ = ["LaneEnv", "StartStateWrapper"]


class StartStateWrapper(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Makes every `reset` end at a start state. Put wrappers that change observations outside this one.

    `reset(options={"start_state": k})` picks a state. The info has `start_state` and `restore_error`.

    Args:
        env: A `LaneEnv`, a ManiSkill environment, or a MuJoCo one with `model` and `data`, as Gymnasium's have.
        path: A start-state file.
        index: Which of its states. With None, each reset draws one, from the seed of `reset`.
        backend: The environment's simulator, if it is of another kind or has a controller with memory.
        observe: Gives the observation after a restore. By default the environment's `get_obs` or `_get_obs`.
        grasps: As for `Lane.load`.
    """

    def __init__(
        self,
        env: gymnasium.Env[Any, Any],
        path: str | Path,
        index: int | None = None,
        *,
        backend: Backend | None = None,
        observe: Callable[[], Any] | None = None,
        grasps: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__(env)
        self._path = path
        self._indices = start_state_indices(path) if index is None else [index]
        read_start_state(path, min(self._indices, default=0))
        self._observe = observe or _observer(env)
        inner = env.unwrapped
        self._lane = inner.lane if isinstance(inner, LaneEnv) else Lane(backend or _backend_of(env), record=False)
        self._grasps = grasps
        self._rng = np.random.default_rng()

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        if seed is not None:
            self._rng = np.random.default_rng(seed)
        others = dict(options or {})
        if "env_idx" in others and len(others["env_idx"]) != getattr(self.unwrapped, "num_envs", 1):
            raise LaneError("A start state is loaded into the whole batch. Reset all of its environments at once.")
        index = others.pop("start_state") if "start_state" in others else int(self._rng.choice(self._indices))
        start = read_start_state(self._path, index)
        # The environment's own reset comes first, for its wrappers' counters. Its info is of a pose that is gone.
        self.env.reset(seed=seed, options=others or None)
        report = self._lane.load(start, grasps=self._grasps)
        if not report.ok:  # Nobody reads a report in the middle of training.
            raise LaneError(f"State {index} of {self._path} was not restored faithfully. {report}")
        return self._observe(), {"start_state": index, "restore_error": report.max_abs_error}


class LaneEnv(gymnasium.Env[Any, Any]):
    """A lane as an environment, for a scene that has none, such as the G1. `reset` returns to the lane's start.

    Args:
        lane: The lane. Load a start state into it, or wrap this in a `StartStateWrapper`.
        observation_space: What `observe` returns.
        action_space: What the lane's `step` takes.
        observe: Gives the observation, from the lane.
        reward: Gives a step's reward. By default 0.
        terminated: Says whether the episode is over. By default never.
    """

    def __init__(
        self,
        lane: Lane,
        observation_space: gymnasium.Space[Any],
        action_space: gymnasium.Space[Any],
        *,
        observe: Callable[[Lane], Any],
        reward: Callable[[Lane], float] = lambda lane: 0.0,
        terminated: Callable[[Lane], bool] = lambda lane: False,
    ) -> None:
        self.lane = lane
        self.observation_space, self.action_space = observation_space, action_space
        self._observe, self._reward, self._terminated = observe, reward, terminated

    def get_obs(self) -> Any:
        return self._observe(self.lane)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.lane.reset()
        return self.get_obs(), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        self.lane.step(action)
        return self.get_obs(), float(self._reward(self.lane)), bool(self._terminated(self.lane)), False, {}


def _backend_of(env: gymnasium.Env[Any, Any]) -> Backend:
    inner: Any = env.unwrapped
    if hasattr(inner, "get_state_dict"):
        from g1_state_tools.lanes.maniskill_backend import ManiSkillBackend

        return ManiSkillBackend(env)
    if hasattr(inner, "model") and hasattr(inner, "data"):
        from g1_state_tools.lanes.mujoco_backend import MuJoCoBackend

        return MuJoCoBackend(inner.model, data=inner.data)
    raise LaneError(
        f"{type(inner).__name__} is neither a MuJoCo nor a ManiSkill environment. Give its simulator as backend=."
    )


def _observer(env: gymnasium.Env[Any, Any]) -> Callable[[], Any]:
    layer = env
    while isinstance(layer, gymnasium.Wrapper):
        if isinstance(layer, gymnasium.ObservationWrapper) or layer.observation_space != layer.env.observation_space:
            raise LaneError(f"{type(layer).__name__} changes observations. Put it outside the StartStateWrapper.")
        layer = layer.env
    observe: Callable[[], Any] | None = getattr(layer, "get_obs", None) or getattr(layer, "_get_obs", None)
    if observe is None:
        raise LaneError(f"{type(layer).__name__} has no get_obs or _get_obs. Give a function as observe=.")
    return observe
