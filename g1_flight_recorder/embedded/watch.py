"""Judges one step of every environment, with a single small copy from the device."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from g1_flight_recorder.embedded import arrays
from g1_flight_recorder.embedded.env_masks import EnvSet
from g1_flight_recorder.embedded.latches import BatchLatch
from g1_flight_recorder.embedded.limits import Columns, build_limits, explain
from g1_flight_recorder.embedded.windows import Windows
from g1_flight_recorder.profile import Profile
from g1_flight_recorder.profile.safety import GuardSettings
from g1_flight_recorder.safety.latch import ChangeDetail


class Resets(NamedTuple):
    """What a reset inside `step` has done to the environments that ended.

    Attributes:
        spoilt: Signals that show the next episode.
        mended: Signals that a terminal snapshot has put right.
        lacking: Environments that the snapshot leaves out.
    """

    spoilt: Collection[str] = ()
    mended: Collection[str] = ()
    lacking: EnvSet = 0

    def spoilt_in(self, env: int) -> frozenset[str]:
        """The signals of an ended environment whose last values are not its own."""
        return frozenset((*self.spoilt, *(self.mended if self.lacking >> env & 1 else ())))


class StepTrips(NamedTuple):
    """One step, on the host. `trips` has the environments in which each guard has just tripped, in order of bit."""

    terminated: EnvSet
    ended: EnvSet
    trips: dict[str, EnvSet]


# The observation after the step is judged at once, since a NaN there often crashes the policy before the next.
NEXT_OBSERVATION = "[next observation]"
_ARMED_AT_ONCE = ("non_finite", "command_envelope")


class Watch:
    """The profile's guards over a batch. The first is `non_finite`, which covers every signal."""

    def __init__(self, profile: Profile, columns: Columns, windows: Windows, period_ns: int) -> None:
        self._limits, self._columns, self._windows = build_limits(profile, columns), columns, windows
        settings = {"non_finite": profile.guards.non_finite or GuardSettings()}
        settings |= {limit.guard: limit.settings for limit in self._limits}
        self.guards = list(settings)
        self._latches = {
            name: BatchLatch(each, name in _ARMED_AT_ONCE, period_ns, windows.depth) for name, each in settings.items()
        }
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
        kinds: tuple[list[Any], ...] = ([], [], [], [])  # Sound, mended, spoilt, and the next observation.
        for name, values in suspects.items():
            kind = 3 if name == NEXT_OBSERVATION else 2 if name in resets.spoilt else int(name in resets.mended)
            kinds[kind].append(values)
        with np.errstate(all="ignore"):
            kinds += ([part for part in final if arrays.is_suspect(part)],)
            groups = [ends[:1], ends[1:], *(kind and arrays.non_finite_rows(kind) for kind in kinds)]
            for limit in self._limits:
                masks = limit.inside(self._windows.row(step, limit.source))
                groups += [masks[:1], masks[1:]]
        terminated, truncated, bad, bad_mended, bad_spoilt, bad_next, bad_final, *verdicts = arrays.gather(groups)

        running = self._all & ~idle
        ended = (terminated | truncated) & running
        unspoilt, mended = running & ~ended, running & ~(ended & resets.lacking)
        bad |= bad_mended & mended | bad_spoilt & unspoilt | (self._bad_observation if seen else 0)
        bad |= bad_next & unspoilt if NEXT_OBSERVATION in resets.spoilt else bad_next
        bad |= bad_final & ended
        self._bad_observation = bad_next
        trips = {"non_finite": self._latches["non_finite"].judge(step, running, bad, bad)}
        for limit, inside, well in zip(self._limits, verdicts[::2], verdicts[1::2], strict=True):
            sampled = (
                unspoilt if limit.source in resets.spoilt else mended if limit.source in resets.mended else running
            )
            unwell = ~well if limit.hysteresis else ~inside
            trips[limit.guard] = self._latches[limit.guard].judge(step, sampled, ~inside, unwell)
        return StepTrips(terminated & running, ended, trips)

    def restart(self, envs: EnvSet) -> None:
        """These environments begin a new episode."""
        for latch in self._latches.values():
            latch.restart(envs)

    def states(self, env: int, steps: range) -> list[list[int]]:
        """An environment's guard states in some of the last steps, one row a step."""
        return [[latch.state(step, env) for latch in self._latches.values()] for step in steps]

    def explain(self, guard: str, values: Mapping[str, NDArray[np.float64]]) -> ChangeDetail:
        """Why a guard is tripped, from one environment's values in one step."""
        for limit in self._limits:
            if limit.guard == guard:
                return limit.explain(values[limit.source]) if limit.source in values else ChangeDetail()
        for name, row in values.items():
            if not np.isfinite(row).all():
                return explain(name, row, self._columns[name][1] if name in self._columns else ())
        return ChangeDetail()
