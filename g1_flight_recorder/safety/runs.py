"""The runs that controllers have announced, and which of them owns the robot if the profile doesn't say."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass

# An owner that the profile doesn't name gives up its place by being silent for this long.
VACANT_NS = 1_000_000_000
MAX_RUNS = 64


@dataclass
class _Run:
    controller: str
    sent_ns: float = -math.inf


class Runs:
    """The first controller to announce itself is the owner, until it ends its run or is silent while another sends.

    Identities are latched and a crash announces nothing, so a run that is listed here may be long dead.
    """

    def __init__(self) -> None:
        self._runs: dict[str, _Run] = {}
        self._owner = ""

    def announce(self, run_id: str, controller: str) -> None:
        """Take a run identity."""
        if len(self._runs) >= MAX_RUNS:
            del self._runs[min(self._runs, key=lambda key: self._runs[key].sent_ns)]
        self._runs.setdefault(run_id or controller, _Run(controller))
        self._owner = self._owner or controller

    def note_sent(self, times_ns: Iterable[int], run_ids: Iterable[str]) -> None:
        """These runs sent a policy step or a command."""
        for time_ns, run_id in zip(times_ns, run_ids, strict=True):
            if run := self._runs.get(run_id):
                run.sent_ns = time_ns

    def end(self, time_ns: int, run_id: str) -> None:
        """A run has ended cleanly. With no id, it is the owner's."""
        owned = [key for key, run in self._runs.items() if run.controller == self._owner]
        for key in [run_id] if run_id else owned:
            self._runs.pop(key, None)
        if not run_id or run_id in owned:
            self.vacate(time_ns)

    def vacate(self, now_ns: int) -> None:
        """Unless the owner is sending, give its place to the latest controller to have announced itself."""
        if self._owner not in self._sending(now_ns):
            self._owner = next((run.controller for run in reversed(self._runs.values())), "")

    def start_over(self) -> None:
        """The clock has gone back, so the times of what was sent mean nothing."""
        for run in self._runs.values():
            run.sent_ns = -math.inf

    def owner(self, now_ns: int) -> str:
        """The owner, or "" if there is no run."""
        sending = self._sending(now_ns)
        if sending and self._owner not in sending:
            self._owner = sending[0]
        return self._owner

    def _sending(self, now_ns: int) -> list[str]:
        return [run.controller for run in self._runs.values() if now_ns - run.sent_ns <= VACANT_NS]
