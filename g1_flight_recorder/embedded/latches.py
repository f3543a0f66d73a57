"""A guard's state in every environment. The rules are those of `safety.latch.Latch`, for a batch."""

from __future__ import annotations

from g1_flight_recorder.embedded.env_masks import EnvSet
from g1_flight_recorder.message_codes import OK, TRIPPED, UNAVAILABLE
from g1_flight_recorder.profile.base import to_ns
from g1_flight_recorder.profile.safety import GuardSettings


class BatchLatch:
    """Arming, debounce and clearing for all environments at once.

    Args:
        at_once: It is armed from an episode's start. Otherwise its first healthy sample arms it.
        depth: How many steps of history to keep.
    """

    def __init__(self, settings: GuardSettings, at_once: bool, period_ns: int, depth: int) -> None:
        self._debounce_steps = -(-to_ns(settings.debounce_s) // period_ns)
        self._clear_steps = -(-to_ns(settings.clear_s) // period_ns)
        self._at_once = at_once
        self._armed = self._tripped = self._contrary = 0
        # By step, the environments whose samples have contradicted their state ever since.
        self._since: dict[int, EnvSet] = {}
        self._history = [(0, 0)] * depth

    def judge(self, step: int, sampled: EnvSet, bad: EnvSet, unwell: EnvSet) -> EnvSet:
        """Take one step's verdicts, and give the environments in which the guard has just tripped.

        Args:
            sampled: Where the verdicts mean something.
            unwell: Where a tripped guard has to stay tripped.
        """
        tripped, turns = self._tripped, 0
        self._armed |= sampled if self._at_once else sampled & ~bad
        contrary = sampled & (bad & self._armed & ~tripped | tripped & ~unwell)
        if contrary or self._since:
            self._since[step] = contrary & ~self._contrary
            trips = self._since.get(step - self._debounce_steps, 0) & ~tripped
            turns = contrary & (trips | self._since.get(step - self._clear_steps, 0) & tripped)
            self._tripped ^= turns
            self._keep_turning(contrary & ~turns)
        self._history[step % len(self._history)] = (self._armed, self._tripped)
        return turns & self._tripped

    def restart(self, envs: EnvSet) -> None:
        """These environments begin a new episode."""
        self._armed &= ~envs
        self._tripped &= ~envs
        self._keep_turning(self._contrary & ~envs)

    def state(self, step: int, env: int) -> int:
        """An environment's state after one of the last steps."""
        armed, tripped = self._history[step % len(self._history)]
        return TRIPPED if tripped >> env & 1 else OK if armed >> env & 1 else UNAVAILABLE

    def _keep_turning(self, envs: EnvSet) -> None:
        self._contrary = envs
        self._since = {step: left for step, began in self._since.items() if (left := began & envs)}
