"""Runs a policy over recorded steps, and decides which recurrent state each one starts from."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import numpy as np

from g1_flight_recorder.policy.base import PolicyRunner, Vector

# recorded: a step's own state is used. carried: the policy keeps its own from step to step, and takes the recorded
# one only to get going. own: it never takes the recorded one. late: the state is taken from the step before, as if
# it had been recorded after the tick.
StateFrom = Literal["recorded", "carried", "own", "late"]


class Answer(NamedTuple):
    """What a policy made of one step.

    Attributes:
        expected_state: The state that the steps before lead to, or None after a gap.
        cold: In mid-episode it started from a state that is not its own: the initial one, or another policy's.
    """

    action: Vector
    expected_state: Vector | None
    cold: bool = False


class Rerun:
    """Give it the decoded PolicySteps of one policy in their order. Environments may be interleaved.

    Args:
        cold_starts: Whether a step whose state is unknown runs from the initial state, or not at all.
    """

    def __init__(
        self,
        policy: PolicyRunner,
        normalizer: Callable[[Vector], Vector] | None = None,
        state_from: StateFrom = "recorded",
        *,
        cold_starts: bool = False,
    ) -> None:
        self._policy, self._normalizer = policy, normalizer
        self._state_from, self._cold_starts = state_from, cold_starts
        self._initial: Vector | None = None
        self._last: dict[int, tuple[Any, Vector | None]] = {}

    def answer(self, step: Any, *, counts_episodes: bool = True) -> Answer | None:
        """The action for a step, or None if its recurrent state is unknown.

        Args:
            counts_episodes: False for a controller that leaves `episode_step` at 0.
        """
        seen = self._normalizer(step.observation) if self._normalizer else step.observation
        if self._initial is None:
            self._initial = self._policy.initial_state(seen)
        if not self._initial.size:
            return Answer(self._policy.step(seen, ())[0], None)
        before, expected = self._last.get(step.env_id, (None, None))
        if _begins_episode(before, step, counts_episodes):
            expected = self._initial
        elif not (before and _follows(before, step)):
            before = expected = None
        state = self._chosen(before, step, expected, self._initial.size)
        cold = expected is None and self._cold_starts
        state = self._initial if cold and state is None else state
        action, after = (None, None) if state is None else self._policy.step(seen, state)
        self._last[step.env_id] = step, after
        return None if action is None else Answer(action, expected, cold)

    def _chosen(self, before: Any, step: Any, expected: Vector | None, size: int) -> Vector | None:
        if self._state_from == "own":
            return expected
        recorded: Vector = step.recurrent_state
        if self._state_from == "recorded":
            return recorded if recorded.size else expected
        if self._state_from == "late":
            late = before and expected is not self._initial and before.recurrent_state.size
            return np.asarray(before.recurrent_state) if late else expected
        return recorded if expected is None and recorded.size == size else expected


def _follows(before: Any, step: Any) -> bool:
    """No step is missing between the two. A stalled controller skips ticks, but goes on counting its steps."""
    counted_on = step.episode_id == before.episode_id and step.episode_step == before.episode_step + 1
    return bool(step.run_id == before.run_id and (step.tick == before.tick + 1 or counted_on))


def _begins_episode(before: Any, step: Any, counts_episodes: bool) -> bool:
    if counts_episodes:
        return bool(step.episode_step == 0)
    ended = before and _follows(before, step) and (before.episode_end or before.episode_id != step.episode_id)
    return bool(step.tick == 0 or ended)
