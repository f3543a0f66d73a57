"""A guard's state in every environment. The rules are those of `safety.latch.Latch`, for a batch."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from g1_flight_recorder.embedded.env_masks import EnvSet
from g1_flight_recorder.message_codes import OK, TRIPPED, UNAVAILABLE
from g1_flight_recorder.profile.base import to_ns
from g1_flight_recorder.profile.safety import GuardSettings


class GuardState(NamedTuple):
    """A guard in one environment after one step, and the joints or signals for which it tripped in that step."""

    state: int
    new_parts: tuple[str, ...]


class BatchLatch:
    """Arming, debounce and clearing of one condition, for all environments at once.

    Args:
        at_once: It is armed from an episode's start. Otherwise its first healthy sample arms it.
        armed: Where it is armed already.
    """

    def __init__(self, settings: GuardSettings, at_once: bool, period_ns: int, armed: EnvSet = 0) -> None:
        self._debounce_steps = -(-to_ns(settings.debounce_s) // period_ns)
        self._clear_steps = -(-to_ns(settings.clear_s) // period_ns)
        self._at_once = at_once
        self.armed, self.tripped, self.turning = armed, 0, 0
        # By step, the environments whose samples have contradicted their state ever since.
        self._since: dict[int, EnvSet] = {}

    def judge(self, step: int, sampled: EnvSet, bad: EnvSet, not_clear: EnvSet) -> EnvSet:
        """Take one step's verdicts, and give the environments in which it has just tripped.

        Args:
            sampled: Where the verdicts mean something.
            not_clear: Where a tripped latch has to stay tripped.
        """
        tripped, turns = self.tripped, 0
        self.armed |= sampled if self._at_once else sampled & ~bad
        contrary = sampled & (bad & self.armed & ~tripped | tripped & ~not_clear)
        if contrary or self._since:
            self._since[step] = contrary & ~self.turning
            trips = self._since.get(step - self._debounce_steps, 0) & ~tripped
            turns = contrary & (trips | self._since.get(step - self._clear_steps, 0) & tripped)
            self.tripped ^= turns
            self._keep_turning(contrary & ~turns)
        return turns & self.tripped

    def restart(self, envs: EnvSet) -> None:
        """These environments begin a new episode."""
        self.armed &= ~envs
        self.tripped &= ~envs
        self._keep_turning(self.turning & ~envs)

    def _keep_turning(self, envs: EnvSet) -> None:
        self.turning = envs
        self._since = {step: left for step, began in self._since.items() if (left := began & envs)}


class GuardLatches:
    """One guard's latches: one for each part, such as a joint, for as long as it is unhealthy in any environment.

    Args:
        depth: How many steps of history to keep.

    Attributes:
        tripped: Where any part is tripped.
    """

    def __init__(self, settings: GuardSettings, at_once: bool, period_ns: int, depth: int) -> None:
        self.parts: dict[str, BatchLatch] = {}
        self.tripped: EnvSet = 0
        self._settings = (settings, at_once, period_ns)
        self._sampled: EnvSet = 0
        self._history: list[tuple[EnvSet, EnvSet, dict[str, EnvSet]]] = [(0, 0, {})] * depth

    def judge(self, step: int, sampled: EnvSet, bad: Mapping[str, EnvSet], not_clear: Mapping[str, EnvSet]) -> EnvSet:
        """`BatchLatch.judge` with the verdicts by part. A part that is left out is healthy everywhere."""
        for part, envs in bad.items():
            if envs & sampled and part not in self.parts:
                self.parts[part] = BatchLatch(*self._settings, self._sampled)
        self._sampled |= sampled
        armed, trips, by_part, self.tripped = self._sampled, 0, {}, 0
        for part, latch in list(self.parts.items()):
            if new := latch.judge(step, sampled, bad.get(part, 0), not_clear.get(part, 0)):
                trips, by_part[part] = trips | new, new
            armed, self.tripped = armed & latch.armed, self.tripped | latch.tripped
            if not (latch.tripped or latch.turning) and latch.armed == self._sampled:
                del self.parts[part]
        self._history[step % len(self._history)] = (armed, self.tripped, by_part)
        return trips

    def restart(self, envs: EnvSet) -> None:
        """These environments begin a new episode."""
        self._sampled &= ~envs
        self.tripped &= ~envs
        for latch in self.parts.values():
            latch.restart(envs)

    def state(self, step: int, env: int) -> GuardState:
        """An environment's state after one of the last steps."""
        armed, tripped, by_part = self._history[step % len(self._history)]
        state = TRIPPED if tripped >> env & 1 else OK if armed >> env & 1 else UNAVAILABLE
        return GuardState(state, tuple(part for part, envs in by_part.items() if envs >> env & 1))
