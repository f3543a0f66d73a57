"""Judges one step of every environment, with a single small copy from the device."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from g1_flight_recorder.embedded import arrays
from g1_flight_recorder.embedded.env_masks import EnvSet
from g1_flight_recorder.embedded.latches import GuardLatches, GuardState
from g1_flight_recorder.embedded.limits import Columns, build_limits
from g1_flight_recorder.embedded.names import JOINTS
from g1_flight_recorder.embedded.windows import Windows
from g1_flight_recorder.profile import Profile
from g1_flight_recorder.safety.guards.base import LARGEST
from g1_flight_recorder.safety.latch import ChangeDetail, column_name, worst_value


class Resets(NamedTuple):
    """What a reset inside `step` has done to the environments that ended.

    Attributes:
        overwritten: Signals that show the next episode.
        restored: Signals that a terminal snapshot has put right.
        lacking: Environments that the snapshot leaves out.
    """

    overwritten: Collection[str] = ()
    restored: Collection[str] = ()
    lacking: EnvSet = 0

    def intact(self, name: str, running: EnvSet, ended: EnvSet) -> EnvSet:
        """The environments in which a signal shows their own episode."""
        return running & ~(ended if name in self.overwritten else ended & self.lacking if name in self.restored else 0)

    def overwritten_in(self, env: int) -> frozenset[str]:
        """The signals of an ended environment whose last values are not its own."""
        return frozenset((*self.overwritten, *(self.restored if self.lacking >> env & 1 else ())))


class StepTrips(NamedTuple):
    """One step, on the host.

    Attributes:
        trips: The environments in which each guard has just tripped, in order of bit.
        again: Those in which it was tripped already, for another joint or signal.
    """

    terminated: EnvSet
    ended: EnvSet
    trips: dict[str, EnvSet]
    again: dict[str, EnvSet]


# The observation after the step is judged at once, since a NaN there often crashes the policy before the next.
NEXT_OBSERVATION = "[next observation]"


class BatchGuards:
    """The profile's guards over a batch. The first is `non_finite`, which covers every signal.

    A step takes one copy from the device, of a few flags for each environment. Only when those show something
    wrong does it look at which joint that is.
    """

    def __init__(self, profile: Profile, columns: Columns, windows: Windows, period_ns: int) -> None:
        self._limits, self._columns, self._windows = build_limits(profile, columns), columns, windows
        guards = {"non_finite": (profile.guards.non_finite, True)}
        guards |= {limit.guard: (limit.settings, limit.at_once) for limit in self._limits}
        self.guards = list(guards)
        self._latches = {name: GuardLatches(*each, period_ns, windows.depth) for name, each in guards.items()}
        self._all: EnvSet = (1 << windows.kept) - 1
        self._bad_observation: EnvSet = 0

    def judge(
        self,
        step: int,
        suspects: Mapping[str, Any],
        final: Sequence[Any],
        ends: Sequence[Any],
        resets: Resets,
        idle: EnvSet,
        seen: bool,
    ) -> StepTrips:
        """Judge what a step has written to the windows.

        Args:
            suspects: The signals that may have a non-finite value.
            final: The parts of the last observation of the environments that were reset inside the step.
            ends: The masks `terminated` and `truncated`.
            idle: The environments that spent this step on a reset.
            seen: The observation is the NEXT_OBSERVATION of the step before, so its verdict is known.
        """
        with np.errstate(all="ignore"):
            kinds = (list(suspects.values()), [part for part in final if arrays.is_suspect(part)])
            groups = [ends[:1], ends[1:], *(kind and arrays.non_finite_rows(kind) for kind in kinds)]
            outside = [
                [~mask for mask in limit.inside(self._windows.row(step, limit.source))] for limit in self._limits
            ]
        for masks in outside:
            by_env = [mask if mask.ndim == 1 else arrays.any_in_row(mask) for mask in masks]
            groups += [by_env[:1], by_env[1:]]
        terminated, truncated, any_bad, bad_final, *verdicts = arrays.gather(groups)

        running = self._all & ~idle
        ended = (terminated | truncated) & running
        before = {name: latches.tripped for name, latches in self._latches.items()}
        bad = {"observation": bad_final & ended | (self._bad_observation if seen else 0)}
        self._bad_observation = 0
        for (name, part), envs in self._not_finite(suspects).items() if any_bad else ():
            bad[part] = bad.get(part, 0) | envs & resets.intact(name, running, ended)
            self._bad_observation |= envs if name == NEXT_OBSERVATION else 0
        trips = {"non_finite": self._latches["non_finite"].judge(step, running, bad, bad)}
        for limit, masks, out, near in zip(self._limits, outside, verdicts[::2], verdicts[1::2], strict=True):
            latches, by_part = self._latches[limit.guard], [{"": out}, {"": near}][: len(masks)]
            if limit.parts:
                by_part = [arrays.by_column(mask, limit.parts) for mask in masks] if out or latches.parts else [{}]
            trips[limit.guard] = latches.judge(
                step, resets.intact(limit.source, running, ended), by_part[0], by_part[-1]
            )
        return StepTrips(
            terminated & running, ended, trips, {name: envs & before[name] for name, envs in trips.items()}
        )

    def restart(self, envs: EnvSet) -> None:
        """These environments begin a new episode."""
        for latches in self._latches.values():
            latches.restart(envs)

    def states(self, env: int, steps: range) -> list[list[GuardState]]:
        """An environment's guard states in some of the last steps, one row a step."""
        return [[latches.state(step, env) for latches in self._latches.values()] for step in steps]

    def explain(self, guard: str, values: Mapping[str, NDArray[np.float64]], parts: Collection[str]) -> ChangeDetail:
        """Why a guard is tripped, from one environment's values in one step. `parts` are those that just tripped it."""
        for limit in self._limits:
            if limit.guard == guard:
                return limit.explain(values[limit.source], parts) if limit.source in values else ChangeDetail()
        for name, row in values.items():
            for column in np.flatnonzero(~np.isfinite(row)):
                label = column_name(self._columns[name][1] if name in self._columns else (), column, len(row))
                if not parts or (label if name in JOINTS else name.removeprefix("the next ")) in parts:
                    return worst_value(name, row[[column]], [label], -LARGEST, LARGEST, "")
        return ChangeDetail()

    def _not_finite(self, signals: Mapping[str, Any]) -> dict[tuple[str, str], EnvSet]:
        """Where each part of each signal is not finite, in one copy from the device. Only joints are parts."""
        masks: dict[tuple[str, str], list[Any]] = {}
        with np.errstate(all="ignore"):
            for name, values in signals.items():
                if name in JOINTS:
                    (width, labels), bad = self._columns[name], values * 0 != 0
                    masks |= {(name, column_name(labels, at, width)): [bad[:, at]] for at in range(width)}
                else:
                    masks[name, "observation" if name == NEXT_OBSERVATION else name] = arrays.non_finite_rows([values])
        return dict(zip(masks, arrays.gather(list(masks.values())), strict=True))
