"""What a parity check finds."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from g1_common.errors import name_some
from g1_flight_recorder.replay.parity.tolerance import Matrix, abs_error

Kind = Literal[
    "checkpoint",
    "normalizer",
    "joint_order",
    "action_scale",
    "default_pose",
    "dtype",
    "recurrent_state",
    "clipping",
    "size",
    "unexplained",
]


@dataclass(frozen=True)
class ParityCause:
    """One thing that differs between the run and the check, with the evidence for it."""

    kind: Kind
    detail: str


@dataclass(frozen=True)
class JointDifference:
    """One joint in one tick. `time_s` is from t0."""

    joint: str
    tick: int
    time_s: float
    recorded: float
    computed: float


@dataclass(frozen=True)
class Mismatch:
    """The first tick that differs.

    Attributes:
        signal: What was compared: `raw_action`, or the targets in `composed_action`, `applied_action` or
            `commanded_position`.
        ticks: How many ticks of this policy differ.
        joints: Those that differ in this tick, the furthest first.
    """

    signal: str
    policy: str
    tick: int
    time_s: float
    ticks: int
    joints: list[JointDifference]


@dataclass(frozen=True)
class ActionComparison:
    """The recorded and the computed values of one policy: a row for each tick, and a column for each joint."""

    signal: str
    policy: str
    joints: list[str]
    tick: NDArray[np.int64]
    time_s: Matrix
    recorded: Matrix
    computed: Matrix

    @property
    def errors(self) -> Matrix:
        """The absolute differences."""
        return abs_error(self.recorded, self.computed)

    def at(self, row: int, column: int) -> JointDifference:
        """One pair of values."""
        values = float(self.recorded[row, column]), float(self.computed[row, column])
        return JointDifference(self.joints[column], int(self.tick[row]), float(self.time_s[row]), *values)

    def mismatch(self, wrong: NDArray[np.bool_]) -> Mismatch | None:
        """The first row in which something is wrong."""
        rows = np.flatnonzero(wrong.any(axis=1))
        if not len(rows):
            return None
        columns = np.argsort(-self.errors[rows[0]], kind="stable")
        joints = [self.at(rows[0], column) for column in columns if wrong[rows[0], column]]
        return Mismatch(self.signal, self.policy, joints[0].tick, joints[0].time_s, len(rows), joints)

    def largest(self) -> list[JointDifference]:
        """For each joint, the tick in which the two are furthest apart."""
        return [self.at(row, column) for column, row in enumerate(self.errors.argmax(axis=0))]


@dataclass
class Parity:
    """The result for one bundle.

    Attributes:
        ticks: How many were run again.
        skipped_ticks: How many could not be. The remarks say why.
        max_abs_error: Of the raw actions. It is infinite for a difference that is not finite.
        max_target_error_rad: Of the joint targets, or None if the bundle has none to compare.
        other_policy: A file that was given is not the one that ran.
        causes: Empty if all agrees. The most specific comes first.
        comparisons: The raw actions side by side, one item for each policy.
    """

    path: str
    incident_id: str
    ticks: int = 0
    differing_ticks: int = 0
    skipped_ticks: int = 0
    max_abs_error: float = 0.0
    max_target_error_rad: float | None = None
    other_policy: bool = False
    mismatch: Mismatch | None = None
    causes: list[ParityCause] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)
    comparisons: list[ActionComparison] = field(default_factory=list, repr=False)

    @property
    def ok(self) -> bool:
        """Whether the policy that ran gives the recorded actions and targets."""
        return not (self.mismatch or self.causes)

    @property
    def summary(self) -> str:
        """The outcome in a sentence, without the causes."""
        if first := self.mismatch:
            joints = name_some([difference.joint for difference in first.joints])
            return (
                f"{first.signal} of {first.policy or 'the policy'} differs first at tick {first.tick} "
                f"({first.time_s:+.3f} s), in {joints}. {self.differing_ticks} of {self.ticks} ticks differ."
            )
        if not self.ticks:
            return "The policy can't be run on the recorded steps."
        targets = "" if self.max_target_error_rad is None else " and joint targets"
        return f"{self.ticks} ticks give the recorded actions{targets}, within {self.max_abs_error:.2g}."
