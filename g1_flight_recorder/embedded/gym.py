"""The recorder as a Gymnasium wrapper, for single and vector environments. It needs the `gym` extra."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from g1_common.errors import require
from g1_flight_recorder.embedded import arrays
from g1_flight_recorder.embedded.names import RecorderError
from g1_flight_recorder.embedded.output import SavedIncident
from g1_flight_recorder.embedded.recorder import Named, Recorder
from g1_flight_recorder.embedded.windows import policy_group

if TYPE_CHECKING:
    import gymnasium
else:
    gymnasium = require("gymnasium", extra="gym")

__all__ = ["record_incidents"]

# What Gymnasium's MuJoCo robots, Isaac Lab and ManiSkill call the time of one step.
_PERIOD_NAMES = ("dt", "step_dt", "control_timestep")


def record_incidents(
    env: Any,
    directory: str | os.PathLike[str],
    *,
    signals: Callable[[Any], Named] | None = None,
    terminal: Callable[[Any], Named | None] | None = None,
    observation: Callable[[Any], Any] = policy_group,
    **options: Any,
) -> Any:
    """Wrap an environment, single or vector, so that it records its observations, actions and rewards.

    The wrapper's `recorder` is its Recorder. A step that completes a bundle has `incident_id` and `incident_path`
    in its `info`.

    Args:
        signals: Called with `env` after each step. It gives any other signals, as `Recorder.step` takes them.
        terminal: Called in the same way if environments reset inside `step`. It gives the same signals as they were
            before the reset, or None. The default calls `signals` just before Isaac Lab or mjlab resets, and
            elsewhere looks for their names in Gymnasium's `info["final_info"]`.
        observation: Picks what the policy sees from an observation. If it gives None, none is recorded.
        options: Those of Recorder. `num_envs`, `autoreset` and `period_s` are read from `env` where it has them.

    Raises:
        G1Error: One of those three is needed and `env` doesn't tell, or an option is wrong.
    """
    is_vector = isinstance(env, gymnasium.vector.VectorEnv)
    kind = _RecordVectorIncidents if is_vector else _RecordIncidents if isinstance(env, gymnasium.Env) else _RecordPlain
    if kind is _RecordPlain and not (getattr(env, "is_vector_env", False) and hasattr(env, "unwrapped")):
        raise RecorderError(
            f"A {type(env).__name__} is no Gymnasium or mjlab environment. If it is a trainer's wrapper, such as "
            "RslRlVecEnvWrapper, put this one inside it. For any other loop, use Recorder."
        )
    for name, function in (("signals", signals), ("terminal", terminal), ("observation", observation)):
        if not callable(function) and (function is not None or name == "observation"):
            raise RecorderError(f"{name} is a {type(function).__name__}. Expected a function with one argument.")
    options.setdefault("num_envs", getattr(env if is_vector else env.unwrapped, "num_envs", None))
    options["autoreset"] = _mode_name(options.get("autoreset") or _autoreset_of(env, options["num_envs"]))
    if "period_s" not in options:
        options["period_s"] = _period_s(env)
    if terminal and options["autoreset"] in ("next_step", "disabled"):
        terminal = None  # The state after the step is the terminal one already.
    wrapper = kind(env)
    wrapper.start(Recorder(directory, **options), options, signals, terminal, observation)
    return wrapper


class _Recording:
    """Gymnasium has a base class for each kind of environment, and this goes before either."""

    env: Any

    def start(
        self,
        recorder: Recorder,
        options: Mapping[str, Any],
        signals: Callable[[Any], Named] | None,
        terminal: Callable[[Any], Named | None] | None,
        observation: Callable[[Any], Any],
    ) -> None:
        self.recorder, self._signals, self._terminal, self._pick = recorder, signals, terminal, observation
        self._batch: int | None = options["num_envs"]
        self._first_env_id: int = options.get("first_env_id", 0)
        self._same_step: bool = options["autoreset"] == "same_step"
        self._was_reset = self._took_action = self._stepping = False
        self._before_reset: Named | None = None
        inner = self.env.unwrapped
        with suppress(AttributeError, LookupError, TypeError):
            recorder._feed.conventions.simulator_joints = inner.scene["robot"].joint_names
        if signals and not terminal and self._same_step and hasattr(inner, "_reset_idx"):
            inner._reset_idx = partial(self._snapshot_then_reset, signals, inner._reset_idx)
            self._terminal = lambda _: self._before_reset

    def _snapshot_then_reset(
        self, signals: Callable[[Any], Named], reset: Callable[..., Any], *args: Any, **kwargs: Any
    ) -> Any:
        """Stands in for the method by which Isaac Lab and mjlab reset the environments that have ended."""
        if self._stepping and self._before_reset is None:
            named, _ = arrays.by_name(signals(self.env), self._batch or 1)
            self._before_reset = {name: arrays.copied(value) for name, value in named.items()}
        return reset(*args, **kwargs)

    def reset(
        self, *, seed: Any = None, options: dict[str, Any] | None = None, **more: Any
    ) -> tuple[Any, dict[str, Any]]:
        # Read first: Gymnasium takes the mask out of the options. The other names are ManiSkill's and mjlab's.
        given = (options or {}) | more
        envs = given.get("reset_mask", given.get("env_idx", given.get("env_ids"))) if self._batch else None
        observation, info = self.env.reset(seed=seed, options=options, **more)
        if isinstance(info, list):
            raise RecorderError("info is a list, not a dict. Put DictInfoToList outside this wrapper.")
        saved = self.recorder.reset(envs)
        if (seen := self._pick(observation)) is not None:
            self.recorder.add({"observation": seen})
        self._was_reset = True
        return observation, self._with_incidents(info, saved)

    def step(self, action: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        recorder = self.recorder
        if not self._was_reset:
            raise RecorderError("Call reset() on the wrapper before step(), so that it has the first observation.")
        # After a step that failed, the action that is there already is that step's, and not the user's.
        self._took_action = self._took_action or "raw_action" not in recorder._feed.added
        if self._took_action:
            recorder.add({"raw_action": action})  # Now, since an environment may clip it in place.
            # It may have been sampled or clipped, so parity must not take it for the policy's own output.
            recorder._incidents.setting.identity["extra"]["raw_action"] = "as_given_to_step"
        self._stepping, self._before_reset = True, None
        try:
            observation, reward, terminated, truncated, info = self.env.step(action)
        except Exception:
            recorder._judge_unfinished_step()
            raise
        finally:
            self._stepping = False
        recorder.add({"reward": reward})
        signals = self._signals(self.env) if self._signals else {}
        terminal = self._terminal(self.env) if self._terminal else self._final_info(info) if self._same_step else None
        final = info.get("final_obs") if self._same_step else None
        saved = recorder._step(
            signals,
            (terminated, truncated),
            terminal,
            (),
            self._pick(observation),
            None if final is None else self._final_observations(final),
        )
        self._took_action = False
        return observation, reward, terminated, truncated, self._with_incidents(info, saved)

    def close(self, **kwargs: Any) -> None:
        try:
            self.recorder.close()
        finally:
            self.env.close(**kwargs)

    def _final_info(self, info: Mapping[str, Any]) -> Named | None:
        """The entries that every ended environment has given. Gymnasium fills the others' with zeros."""
        final = info.get("final_info") if self._signals else None
        if not isinstance(final, Mapping):
            return None
        ended: Any = info.get("_final_info")
        complete = {
            name: value
            for name, value in final.items()
            if f"_{name}" not in final or np.array_equal(final[f"_{name}"], ended)
        }
        return {name: _filled(value, ended) if name != "keyframe" else None for name, value in complete.items()}

    def _final_observations(self, final: Any) -> Any:
        """Gymnasium's vector environments give an object for each environment, and others a whole batch."""
        if not (isinstance(final, np.ndarray) and final.dtype == object):
            return self._pick(final)
        batch = None
        for env, own in enumerate(final):
            if own is not None and (seen := self._pick(own)) is not None:
                parts = self.recorder._feed.windows.parts("observation", seen)
                row = np.concatenate([arrays.to_host(arrays.as_array("final_obs", part)).ravel() for part in parts])
                batch = np.zeros((len(final), len(row))) if batch is None else batch
                batch[env] = row
        return batch

    def _with_incidents(self, info: dict[str, Any], saved: list[SavedIncident]) -> dict[str, Any]:
        if not saved:
            return info
        found: dict[str, Any] = {
            "incident_id": [each.incident_id for each in saved],
            "incident_path": [str(each.path) for each in saved],
        }
        if not self._batch:
            return {**info, **{key: values[0] for key, values in found.items()}}
        info = dict(info)  # Isaac Lab hands out the same dict in every step.
        places = [each.env_id - self._first_env_id for each in saved]
        for key, values in found.items():
            info[key], info[f"_{key}"] = np.full(self._batch, None), np.zeros(self._batch, bool)
            info[key][places], info[f"_{key}"][places] = values, True
        return info


class _RecordIncidents(_Recording, gymnasium.Wrapper):
    pass


class _RecordVectorIncidents(_Recording, gymnasium.vector.VectorWrapper):
    pass


class _RecordPlain(_Recording):
    """For mjlab's environment, which has Gymnasium's methods and none of its classes."""

    def __init__(self, env: Any) -> None:
        self.env = env

    def __getattr__(self, name: str) -> Any:
        return getattr(self.env, name)


def _filled(value: Any, ended: Any) -> Any:
    """Gymnasium batches lists and tuples as objects, with None for the environments that didn't end."""
    if isinstance(value, np.ndarray) and value.dtype == object and ended is not None:
        other = value[np.argmax(ended)]
        return [other if each is None else each for each in value]
    return value


def _mode_name(mode: Any) -> Any:
    """`AutoresetMode.NEXT_STEP` and its value `NextStep` as `next_step`."""
    text = getattr(mode, "value", mode)
    return re.sub(r"(?<=[a-z])(?=[A-Z])", "_", text).lower() if isinstance(text, str) else mode


def _autoreset_of(env: Any, num_envs: int | None) -> Any:
    layer = env
    while isinstance(layer, gymnasium.Wrapper):
        if isinstance(layer, gymnasium.wrappers.Autoreset):
            return "next_step"
        layer = layer.env
    if not num_envs:
        return "disabled"
    # The attribute comes first: `metadata` can be one dict that several vector environments have written to.
    if mode := getattr(env.unwrapped, "autoreset_mode", None) or getattr(env, "metadata", {}).get("autoreset_mode"):
        return mode
    if not getattr(env.unwrapped, "is_vector_env", False):
        return None
    return "same_step" if getattr(getattr(env.unwrapped, "cfg", None), "auto_reset", True) else "disabled"


def _period_s(env: Any) -> Any:
    inner = getattr(env.unwrapped, "envs", [env])[0].unwrapped
    for name in _PERIOD_NAMES:
        if (period_s := getattr(inner, name, None)) is not None:
            return period_s
    raise RecorderError("The environment doesn't tell how long a step is. Give period_s, such as period_s=0.02.")
