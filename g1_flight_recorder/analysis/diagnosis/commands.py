"""What the motors were told, in the order of the view's joints."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from g1_flight_recorder.analysis.diagnosis.cause import Array, NotCheckedError
from g1_flight_recorder.analysis.diagnosis.series import Mask, Rows, runs, usual_step_s, within
from g1_flight_recorder.analysis.diagnosis.view import IncidentView

# A shorter spell without stiffness is a glitch or another controller's, not a fallback.
LEAST_DAMPING_S = 0.2
# A ramp from one pose to another moves along one line. A policy's targets change direction by at least this angle.
LEAST_TURN_RAD = 0.02


@dataclass(frozen=True, eq=False)
class JointCommands:
    """One row a command, and one column a joint. A gain that was not recorded is NaN.

    Attributes:
        signal: The name of the signal that gives `position`.
    """

    signal: str
    time_s: Array
    position: Array
    velocity: Array
    effort: Array
    kp: Array
    kd: Array

    def rows_at(self, time_s: Array) -> Rows:
        """The last command before each time, or the first of all."""
        return (np.searchsorted(self.time_s, time_s) - 1).clip(0)

    @cached_property
    def targets(self) -> Array:
        """`position`, with NaN where no stiffness stands behind it."""
        return np.where(self.kp == 0, np.nan, self.position)

    @cached_property
    def stiff(self) -> Mask:
        """Which commands hold some joint to a target."""
        return np.asarray(np.isfinite(self.targets).any(axis=1))

    @cached_property
    def period_s(self) -> float:
        """The usual time from one message to the next."""
        return usual_step_s(self.time_s)

    @cached_property
    def ticks(self) -> Rows:
        """The commands that bring new targets. Many controllers repeat each of the policy's several times."""
        changed = np.diff(np.nan_to_num(self.targets), axis=0).any(axis=1)
        return np.flatnonzero(np.append(True, changed) & self.stiff)

    @cached_property
    def damped_s(self) -> list[tuple[float, float]]:
        """The spans in which the controller had given up its targets. One that lasts has no end."""
        limp = (self.kp == 0).any(axis=1) & ~self.stiff
        ends_s = np.append(self.time_s[1:], np.inf)
        spans_s = [(float(self.time_s[first]), float(ends_s[last])) for first, last in runs(limp)]
        return [(start_s, end_s) for start_s, end_s in spans_s if end_s - start_s >= LEAST_DAMPING_S]

    def policy_ran(self, start_s: float, end_s: float) -> bool:
        """Whether the targets of this span are a policy's, and not those of a held pose or of a ramp to one."""
        rows = self.ticks[within(self.time_s[self.ticks], start_s, end_s)]
        if len(rows) < 4:
            return False
        steps = np.nan_to_num(np.diff(self.targets[rows], axis=0), posinf=0, neginf=0)
        steps /= np.linalg.norm(steps, axis=1, keepdims=True).clip(1e-4)
        turned = np.linalg.norm(np.diff(steps, axis=0), axis=1) > LEAST_TURN_RAD
        return bool(turned.sum() >= min(4, len(turned)))


def commands(view: IncidentView) -> JointCommands:
    """The commands as they were sent, or else as they were acknowledged. Ask for it through `view.shared`."""
    name = next(filter(view.has, ("commanded_position", "acked_position", "applied_action")), None)
    if not name:
        raise NotCheckedError("the commands were not recorded")
    sent = view.signal(name)

    def field(part: str, otherwise: float) -> Array:
        other = name.replace("position", part)
        if not (name.endswith("position") and view.has(other) and view.signal(other).topic == sent.topic):
            return np.full((len(sent.time_s), len(view.joints)), otherwise)
        return view.in_joint_order(np.asarray(view.signal(other).values, np.float64), view.signal(other).labels)

    position, kp = field("position", np.nan), field("kp", np.nan)
    if name == "applied_action":
        position = view.in_joint_order(np.asarray(sent.values, np.float64), sent.labels)
    given = ~(np.isnan(position).all(axis=1) & np.isnan(kp).all(axis=1))  # Empty arrays mean "no command".
    if not given.any():
        raise NotCheckedError("the commands name none of the recorded joints")
    kd = field("kd", np.nan)
    velocity = np.where(kd == 0, 0, np.nan_to_num(field("velocity", 0), posinf=np.nan, neginf=np.nan))
    effort = np.nan_to_num(field("effort", 0), posinf=np.nan, neginf=np.nan)
    return JointCommands(name, *(values[given] for values in (sent.time_s, position, velocity, effort, kp, kd)))
