"""Takes each step into the windows, and keeps track of episodes under every auto-reset mode."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

import numpy as np

from g1_flight_recorder.embedded import arrays
from g1_flight_recorder.embedded.conventions import Conventions
from g1_flight_recorder.embedded.env_masks import EnvSet, as_set, members
from g1_flight_recorder.embedded.incidents import LatestStep, OpenIncidents
from g1_flight_recorder.embedded.names import KEYFRAME, OF_THE_STEP, RecorderError
from g1_flight_recorder.embedded.run import RunSettings
from g1_flight_recorder.embedded.sampling import Sampling
from g1_flight_recorder.embedded.watch import NEXT_OBSERVATION, BatchGuards, Resets
from g1_flight_recorder.embedded.windows import Windows
from g1_flight_recorder.safety.tap.identity import Policy

_NO_RESETS = Resets()


class Feed:
    """The first step fixes which signals there are.

    Attributes:
        added: The coming step's signals so far, and whether each may have a non-finite value.
    """

    def __init__(
        self,
        setting: RunSettings,
        num_envs: int | None,
        autoreset: str,
        sampling: Sampling,
        policy: Policy | None,
        conventions: Conventions,
    ) -> None:
        self.conventions = conventions
        self._setting, self._num_envs, self._autoreset, self._policy = setting, num_envs or 1, autoreset, policy
        kept = min(self._num_envs, sampling.envs or self._num_envs)
        # One step more than the window, for what is added before the coming step.
        self.windows = Windows(setting.pre_steps + 1, num_envs, kept, sampling.max_memory_bytes, self._check_new)
        self._mask_shape = (kept,) if kept == self._num_envs else None
        self.next_step = 0
        self.added: dict[str, bool] = {}
        self._keyframes: Any = {}
        self._watch: BatchGuards | None = None
        self._observed = False
        # An ended episode stays current until the next step, so that it can still be frozen by hand.
        self._ended: EnvSet = 0
        self._stepped: EnvSet = 0  # Those whose current episode has a step.

    @property
    def running(self) -> EnvSet:
        """The environments whose episode has a step and has not ended."""
        return self._stepped & ~self._ended

    def take_non_finite(self) -> dict[str, EnvSet]:
        """Where each of the coming step's signals so far is not finite. Each is reported once."""
        rows = {name: self.windows.row(self.next_step, name) for name, maybe in self.added.items() if maybe}
        self.added = dict.fromkeys(self.added, False)
        return dict(zip(rows, arrays.gather([arrays.non_finite_rows([row]) for row in rows.values()]), strict=True))

    def use(self, policy: Policy | None) -> None:
        """Check that another policy fits the signals."""
        for name, ring in self.windows.rings.items():
            self._setting.labels.check(name, ring.shape[2], policy)
        self._policy = policy

    def add(self, signals: Any) -> Collection[str]:
        """Copy signals of the coming step. Returns their names."""
        named, lacking = arrays.by_name(signals, self._num_envs)
        if lacking:
            raise RecorderError(f"The signals of environment {members(lacking)[0]} are None. Expected a dict.")
        for name, value in named.items():
            if name == KEYFRAME:
                self._keyframes = self.windows.keyframes_in(value)
            else:
                self.added[name] = self.windows.write(self.next_step, name, value)
        return named.keys()

    def step(
        self,
        incidents: OpenIncidents,
        signals: Any,
        ends: tuple[Any, Any],
        terminal: Any,
        untouched: Collection[str],
        next_observation: Any,
        final_observation: Any,
    ) -> LatestStep:
        """Copy and judge a step. Nothing moves on until all of it has proved usable.

        Args:
            untouched: The signals that a reset inside the step can't have touched.
        """
        number, windows = self.next_step, self.windows
        masks = [self._flags(name, value) for name, value in zip(("terminated", "truncated"), ends, strict=True)]
        given = self.add(signals)
        suspect, seen = dict(self.added), self._observed and "observation" not in self.added
        if seen:
            suspect["observation"] = False
        watch = self._guards_for(suspect)
        resets, terminal_keyframes = _NO_RESETS, None
        if self._autoreset == "same_step":
            exposed = {name for name in suspect.keys() - untouched if name not in OF_THE_STEP or name in given}
            resets, terminal_keyframes = self._restore(suspect, exposed, masks, terminal)
        elif terminal is not None:
            raise RecorderError(f"terminal needs autoreset='same_step', but autoreset is {self._autoreset!r}.")
        rows = {name: windows.row(number, name) for name, maybe in suspect.items() if maybe}
        if next_observation is not None and windows.write(number + 1, "observation", next_observation):
            rows[NEXT_OBSERVATION] = windows.row(number + 1, "observation")
        final = [] if final_observation is None else windows.matrices("observation", final_observation)

        idle = self._ended if self._autoreset == "next_step" else 0
        self._begin_episodes(incidents, self._ended, number + (self._autoreset == "next_step"))
        outcome = watch.judge(number, rows, final, masks, resets, idle, seen)
        self._ended, self._stepped = outcome.ended, ~idle
        if terminal_keyframes is not None and (self._keyframes or terminal_keyframes):
            own = {env: each for env, each in self._keyframes.items() if not outcome.ended >> env & 1}
            self._keyframes = own | {env: each for env, each in terminal_keyframes.items() if outcome.ended >> env & 1}
        windows.write_keyframes(number, self._keyframes)
        self.next_step, self.added, self._keyframes = number + 1, {}, {}
        self._observed = next_observation is not None
        return LatestStep(number, watch, outcome, resets, self._observed, final)

    def restart(self, incidents: OpenIncidents, envs: EnvSet) -> None:
        """These environments begin an episode with the coming step."""
        self._ended &= ~envs
        self._begin_episodes(incidents, envs & self._stepped, self.next_step)
        self._stepped &= ~envs

    def set_of(self, envs: Any) -> EnvSet:
        """Those environments that are kept, of some indices or of a mask."""
        mask = np.full(self._num_envs, envs is None)
        if isinstance(envs, slice):
            mask[envs] = True
        elif envs is not None:
            picked = np.asarray(arrays.beside(mask, arrays.as_array("envs", envs)))
            try:
                mask[picked if picked.size else []] = True
            except IndexError:
                raise RecorderError(
                    f"envs must be a mask over {len(mask)} environments, or indices below that."
                ) from None
        return as_set(mask[: self.windows.kept])

    def _begin_episodes(self, incidents: OpenIncidents, envs: EnvSet, step: int) -> None:
        if envs and self._watch:
            incidents.episode_ids.increment(envs)
            incidents.episode_starts.assign(envs, step)
            self._watch.restart(envs)

    def _flags(self, name: str, value: Any) -> Any:
        if value is None or (type(value) is np.ndarray and value.dtype == bool and value.shape == self._mask_shape):
            return value
        (matrix,) = self.windows.matrices(name, value)
        if matrix.shape[1] != 1:
            raise RecorderError(f"{name} has {matrix.shape[1]} values for one environment. Is num_envs right?")
        return matrix[:, 0] != 0

    def _check_new(self, name: str, width: int) -> None:
        if self._watch:
            raise RecorderError(f"The first step had no signal {name}. Every step needs the same signals.")
        self._setting.labels.check(name, width, self._policy)

    def _guards_for(self, names: Collection[str]) -> BatchGuards:
        windows, setting = self.windows, self._setting
        if len(names) < len(windows.rings):
            raise RecorderError(
                f"This step lacks {min(windows.rings.keys() - set(names))}. Every step needs the same signals."
            )
        if not self._watch:
            self.conventions.check(windows, self.next_step)
            widths = {name: int(ring.shape[2]) for name, ring in windows.rings.items()}
            columns = {name: (width, setting.labels.of(name, width, self._policy)) for name, width in widths.items()}
            self._watch = BatchGuards(setting.run.profile, columns, windows, setting.period_ns)
        return self._watch

    def _restore(
        self, suspect: dict[str, bool], exposed: set[str], masks: list[Any], terminal: Any
    ) -> tuple[Resets, dict[int, Any]]:
        """Put the terminal snapshot over the reset pose. Returns what stays overwritten, and its keyframes."""
        given = [mask for mask in masks if mask is not None]
        if terminal is None or not given:
            return Resets({*exposed, NEXT_OBSERVATION}), {}
        snapshot, lacking = arrays.by_name(terminal, self._num_envs)
        ended, restored = given[0] | arrays.beside(given[0], given[-1]), exposed & snapshot.keys()
        for name in restored:
            suspect[name] = self.windows.replace(self.next_step, name, snapshot[name], ended)
        keyframes = self.windows.keyframes_in(snapshot.get(KEYFRAME))
        keyframes = {env: each for env, each in keyframes.items() if not lacking >> env & 1}
        return Resets({*exposed - restored, NEXT_OBSERVATION}, restored, lacking), keyframes
