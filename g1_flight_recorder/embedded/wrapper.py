"""Passes an environment's resets and steps on to a recorder."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from g1_flight_recorder.embedded import arrays
from g1_flight_recorder.embedded.managers.rsl_rl import trainer_wrapper_being_made
from g1_flight_recorder.embedded.names import RecorderError
from g1_flight_recorder.embedded.output import SavedIncident
from g1_flight_recorder.embedded.reader import EnvReader
from g1_flight_recorder.embedded.recorder import Named, Recorder


def layers(env: Any) -> Iterator[Any]:
    """An environment's wrappers from the outside in, and then the environment."""
    yield env
    if env is not getattr(env, "unwrapped", env) and hasattr(env, "env"):
        yield from layers(env.env)


class RecordingMixin:
    """Gymnasium has a base class for each kind of environment, and this goes before either."""

    env: Any

    def start(
        self,
        recorder: Recorder,
        options: Mapping[str, Any],
        reader: EnvReader,
        signals: Callable[[Any], Named] | None,
        terminal: Callable[[Any], Named | None] | None,
        observation: Callable[[Any], Any],
    ) -> None:
        """Begin to record, with the arguments of `record_incidents`."""
        self.recorder, self._signals, self._terminal, self._pick = recorder, signals, terminal, observation
        self._batch: int | None = options["num_envs"]
        self._first_env_id: int = options.get("first_env_id", 0)
        self._same_step: bool = options["autoreset"] == "same_step"
        self._was_reset = self._stepping = False
        self._added: set[str] = set()
        self._before_reset: Named | None = None
        self._reader, self._trainer, self._unclipped, self._observation = reader, None, None, None
        reader.attach(recorder, observation)
        inner, conventions = self.env.unwrapped, recorder._feed.conventions
        with suppress(AttributeError, LookupError, TypeError):
            conventions.simulator_joints = reader.joint_names or inner.scene["robot"].joint_names
        # Behind a wrapper that changes observations, those that the environment keeps are not the policy's.
        self._sees_latest = not any(hasattr(type(layer), "observation") for layer in layers(self.env))
        if signals and not terminal and self._same_step and hasattr(inner, "_reset_idx"):
            inner._reset_idx = partial(self._snapshot_then_reset, signals, inner._reset_idx)
            self._terminal = lambda _: self._before_reset

    def go_inside(self, trainer: Any) -> None:
        """Stand between rsl_rl's wrapper and the environment, which that wrapper has reset already."""
        trainer.env = self
        self._follow(trainer)
        if not self._take_latest_observation():
            self.reset()

    def _follow(self, trainer: Any) -> None:
        """From now on, see the actions before rsl_rl's wrapper clips them."""
        step, self._trainer = trainer.step, trainer

        def step_unclipped(actions: Any) -> Any:
            self._unclipped = actions
            return step(actions)

        trainer.step, trainer.recorder = step_unclipped, self.recorder

    def _take_latest_observation(self) -> bool:
        """rsl_rl begins from `get_observations`, for which Isaac Lab 2 draws new noise. False if none is kept."""
        if (latest := self._reader.latest_observation() if self._sees_latest else None) is None:
            return False
        if latest is not self._observation and "observation" not in self._by_user():
            self._add_observation(latest)
        return True

    def _by_user(self) -> set[str]:
        """The coming step's signals so far, without the wrapper's own."""
        return self.recorder._feed.added.keys() - self._added

    def _add_observation(self, observation: Any) -> None:
        self._was_reset, self._observation = True, observation
        if (seen := self._pick(observation)) is not None:
            self.recorder.add({"observation": seen})
            self._added.add("observation")

    def _add_action(self, action: Any) -> None:
        action, self._unclipped = action if self._unclipped is None else self._unclipped, None
        if "raw_action" in self._by_user():
            return
        if (output := self._reader.policy_output()) is None:
            # It may have been sampled or clipped, so parity must not take it for the policy's own output.
            self.recorder._incidents.setting.identity["extra"]["raw_action"] = "as_given_to_step"
        self.recorder.add({"raw_action": action if output is None else output})
        self._added.add("raw_action")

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
        self._add_observation(observation)
        if self._trainer is None and (trainer := trainer_wrapper_being_made(self.env)):
            self._follow(trainer)
        return observation, self._with_incidents(info, saved)

    def step(self, action: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        recorder, reader = self.recorder, self._reader
        if not (self._take_latest_observation() or self._was_reset):
            raise RecorderError("Call reset() on the wrapper before step(), so that it has the first observation.")
        reader.leave_to_user(self._by_user() - reader.read)
        reader.before_step(getattr(self._trainer, "clip_actions", None))
        self._add_action(action)  # Now, since an environment may clip it in place.
        self._stepping, self._before_reset = True, None
        try:
            observation, reward, terminated, truncated, info = self.env.step(action)
        except Exception:
            recorder._judge_unfinished_step()
            raise
        finally:
            self._stepping = False
        reader.after_step()
        recorder.add({"reward": reward})
        signals = self._signals(self.env) if self._signals else {}
        # The user's signals replace the reader's of the same names.
        given = arrays.by_name(signals, self._batch or 1)[0].keys() if reader.read else set()
        own = recorder._feed.conventions.certain = reader.read.difference(given)
        reader.leave_to_user(given)
        terminal = self._terminal(self.env) if self._terminal else self._final_info(info) if self._same_step else None
        final = info.get("final_obs") if self._same_step else None
        saved = recorder._step(
            signals,
            (terminated, truncated),
            terminal,
            own if reader.sees_terminal else (),
            self._pick(observation),
            None if final is None else self._final_observations(final),
        )
        self._added, self._observation = set(), observation
        return observation, reward, terminated, truncated, self._with_incidents(info, saved)

    def close(self, **kwargs: Any) -> None:
        try:
            self._reader.close()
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


class PlainRecording(RecordingMixin):
    """For mjlab's environment, which has Gymnasium's methods and none of its classes."""

    def __init__(self, env: Any) -> None:
        self.env = env

    def __getattr__(self, name: str) -> Any:
        if name == "env":  # A copy that is being made has no attributes yet.
            raise AttributeError(name)
        return getattr(self.env, name)


def _filled(value: Any, ended: Any) -> Any:
    """Gymnasium batches lists and tuples as objects, with None for the environments that didn't end."""
    if isinstance(value, np.ndarray) and value.dtype == object and ended is not None:
        other = value[np.argmax(ended)]
        return [other if each is None else each for each in value]
    return value
