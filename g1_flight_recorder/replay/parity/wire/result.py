"""What parity from the wire finds."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from g1_common.errors import G1Error
from g1_flight_recorder.policy.base import Vector
from g1_flight_recorder.policy.deployment import Deployment
from g1_flight_recorder.policy.mistakes import Mistake
from g1_flight_recorder.policy.observation import Memory
from g1_flight_recorder.replay.parity.result import ActionComparison
from g1_flight_recorder.replay.parity.ticks import Stretch, Times
from g1_flight_recorder.replay.parity.wire.rebuild import Rebuild


def _none(*shape: int, dtype: type = float) -> Callable[[], Any]:
    return lambda: np.zeros((0, *shape), dtype)


@dataclass
class WireParity:
    """The arrays have a row for each tick on the wire. Where a mistake was found, they are those with it.

    Attributes:
        ok: Whether the commands are the deployment's. None if that can't be checked.
        reason: The outcome in a sentence or two.
        as_run: The deployment with the mistake, or else as it was given.
        ticks: How many were compared. `approximate_ticks` of them used a state that the recording lacks.
        max_abs_error: Of the targets in rad, under the deployment as it was given. If `ok`, it leaves out the
            approximate ticks, whose largest error is `max_approximate_error`.
        sensor_age_s: The median of `sensor_ages_s`.
        period_s: The mean time between ticks, and `jitter_s` its standard deviation.
        mismatch_from_s: When the commands begin to differ, if earlier ones match.
        notes: What was fitted or assumed.
        not_checked: What was left out, and why.
        matched: The rebuilt targets are the recorded ones, or as near as a missing state allows.
        sensor_ages_s: From the oldest state that a tick read to its command, or NaN where that is not known.
        commands: The velocity command, or NaN where it is not known.
        comparisons: The recorded targets beside those of the deployment as it was given.
    """

    ok: bool | None
    reason: str
    deployment: Deployment
    as_run: Deployment
    ticks: int = 0
    approximate_ticks: int = 0
    differing_ticks: int = 0
    max_abs_error: float | None = None
    max_approximate_error: float | None = None
    sensor_age_s: float | None = None
    period_s: float | None = None
    jitter_s: float | None = None
    mistake: Mistake | None = None
    mismatch_from_s: float | None = None
    stretches: list[Stretch] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    not_checked: list[str] = field(default_factory=list)
    time_ns: Times = field(default_factory=_none(dtype=np.int64), repr=False)
    time_s: Vector = field(default_factory=_none(), repr=False)
    error_rad: Vector = field(default_factory=_none(), repr=False)
    matched: NDArray[np.bool_] = field(default_factory=_none(dtype=bool), repr=False)
    sensor_ages_s: Vector = field(default_factory=_none(), repr=False)
    commands: Vector = field(default_factory=_none(3), repr=False)
    observations: Vector = field(default_factory=_none(0), repr=False)
    actions: Vector = field(default_factory=_none(0), repr=False)
    comparisons: list[ActionComparison] = field(default_factory=list, repr=False)
    rebuild: Rebuild | None = field(default=None, repr=False)

    def memory_at(self, time_ns: int) -> Memory:
        """What the controller carried into its first tick at or after that time, for a builder of `as_run`."""
        if self.rebuild is None:
            raise G1Error(f"The controller's memory is not known: {self.reason}")
        return self.rebuild.memory_before(int(np.searchsorted(self.rebuild.track.time_ns, time_ns)))

    def command_at(self, time_ns: int) -> Vector:
        """The last velocity command that is known by then, or else the first. Zero if none is."""
        known = np.flatnonzero(np.isfinite(self.commands).all(axis=1))
        if not len(known):
            return np.zeros(3)
        return np.array(self.commands[known[max(int(np.searchsorted(self.time_ns[known], time_ns, "right")) - 1, 0)]])

    def to_json(self) -> dict[str, Any]:
        """Its keys in `parity --json`. A value that is not known is NaN or None."""
        same = ("ok", "ticks", "approximate_ticks", "differing_ticks", "max_abs_error", "max_approximate_error")
        more = ("sensor_age_s", "period_s", "jitter_s", "mismatch_from_s", "notes", "not_checked")
        return {
            **{name: getattr(self, name) for name in (*same, *more)},
            "detail": self.reason,
            "mistake": self.mistake.to_json() if self.mistake else None,
            "deployment": self.deployment.identity(),
            "stretches": [stretch._asdict() for stretch in self.stretches],
            "by_tick": {
                "time_s": self.time_s.tolist(),
                "error_rad": self.error_rad.tolist(),
                "sensor_age_s": self.sensor_ages_s.tolist(),
                "velocity_command": self.commands.round(5).tolist(),
            },
        }
