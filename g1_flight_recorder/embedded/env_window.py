"""One environment's part of an incident, copied to the host."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from g1_flight_recorder.bundle.incident import Incident
from g1_flight_recorder.embedded.latches import GuardState
from g1_flight_recorder.embedded.run import PolicySpan
from g1_flight_recorder.embedded.watch import BatchGuards
from g1_flight_recorder.embedded.windows import Keyframe, Windows

# A place here is the value of PolicyStep.episode_end.
EPISODE_ENDS = (None, "terminated", "timed_out")


@dataclass
class EnvWindow:
    """Consecutive steps of one episode. Steps count from the recorder's start, and ticks from the episode's.

    Tick k begins at k periods, which is the time of its observation and action. Its state is a period later.

    Attributes:
        env: The environment's place in the batch.
        episode_start: The step of tick 0.
        values: Each signal, one row for each of `steps`.
        guard_states: The same, one column a guard.
        overwritten: The signals whose last row shows the next episode.
        following: The observation after the last step, if it is known.
        deploy_sha256: The kept deployment that it ran under.
        mujoco_model: As JSON, what the signal `mujoco_state` is a state of.
    """

    incident: Incident
    env: int
    episode_id: int
    episode_start: int
    steps: range
    values: dict[str, NDArray[np.float64]] = field(default_factory=dict)
    guard_states: list[list[GuardState]] = field(default_factory=list)
    keyframes: dict[int, Keyframe] = field(default_factory=dict)
    spans: list[PolicySpan] = field(default_factory=list)
    episode_end: str | None = None
    overwritten: frozenset[str] = frozenset()
    following: NDArray[np.float64] | None = None
    deploy_sha256: str | None = None
    mujoco_model: str = ""

    @property
    def ticks(self) -> range:
        """The tick of each row."""
        return range(self.steps.start - self.episode_start, self.steps.stop - self.episode_start)

    def extend(self, stop: int, windows: Windows, watch: BatchGuards) -> None:
        """Copy the steps before `stop` that it doesn't have yet."""
        if not (new := range(self.steps.stop, stop)):
            return
        for name, rows in windows.read(self.env, new).items():
            self.values[name] = np.concatenate([self.values[name], rows]) if name in self.values else rows
        self.guard_states += watch.states(self.env, new)
        self.keyframes |= windows.read_keyframes(self.env, new)
        self.steps = range(self.steps.start, stop)

    def span_at(self, step: int) -> PolicySpan:
        """Which policy ran a step."""
        return next(span for span in reversed(self.spans) if span.first_step <= step)

    def at(self, row: int) -> dict[str, NDArray[np.float64]]:
        """All that the guards saw in one step."""
        last = row == len(self.steps) - 1
        seen = {name: values[row] for name, values in self.values.items() if not (last and name in self.overwritten)}
        if "observation" in seen and (not last or self.following is not None):
            seen["the next observation"] = self.following if last else self.values["observation"][row + 1]
        return seen
