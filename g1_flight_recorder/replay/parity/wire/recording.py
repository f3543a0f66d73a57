"""What parity takes from a recording: the states that a controller could have read, and the ticks to explain."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from g1_common.errors import G1Error, name_some
from g1_flight_recorder.policy.base import Vector
from g1_flight_recorder.policy.deployment import Deployment
from g1_flight_recorder.policy.sensors import Sensors
from g1_flight_recorder.replay.parity.ticks import Indices, PolicyRun, Times
from g1_flight_recorder.robots import Robot
from g1_flight_recorder.signals import Signal, Signals
from g1_flight_recorder.signals.timing import outside

Mask = NDArray[np.bool_]

# Unitree's C++ takes 0.03 of a stick's new value each millisecond, outside a dead zone.
STICK_SMOOTHING, STICK_DEAD_ZONE = 0.03, 0.01
MAX_LOST_TICKS = 4
_STATE = ("orientation", "angular_velocity", "joint_position", "joint_velocity")
_TORSO = ("torso_orientation", "torso_angular_velocity")


class NotOnTheWireError(G1Error):
    """The recording lacks something that parity needs."""


@dataclass(frozen=True)
class States:
    """The newest value of every sensor, at each time that one of them changed."""

    time_ns: Times
    sensors: Sensors

    @cached_property
    def step_ns(self) -> float:
        """The usual time from one to the next."""
        return max(float(np.median(np.diff(self.time_ns))), 1e4)

    def rows_at(self, time_ns: NDArray[np.number]) -> Indices:
        """The newest state at each time, or the first."""
        return np.maximum(np.searchsorted(self.time_ns, time_ns, "right") - 1, 0)

    def read(self, rows: Indices) -> Sensors:
        """For each row of four, the orientation, gyro, angles and speeds of those states."""
        each, (turn, rate, angle, speed) = self.sensors, np.clip(rows, 0, len(self.time_ns) - 1).T
        return Sensors(
            each.orientation[turn],
            each.angular_velocity[rate],
            each.joint_position[angle],
            each.joint_velocity[speed],
            None,
            None if each.torso_orientation is None else each.torso_orientation[turn],
            None if each.torso_angular_velocity is None else each.torso_angular_velocity[rate],
        )


@dataclass(frozen=True)
class TickTrack:
    """The ticks, with a row too for each one whose only command was lost.

    Attributes:
        targets: In the robot's order. NaN where the command was lost.
        start: The first tick of each tick's run.
        regular: The tick came one period after one whose targets are known.
        cut: Its run began before the recording did.
        first_compared: The ticks before this one only lead up to the others.
        skips: At most this many ticks were never sent, at places that are not known.
    """

    time_ns: Times
    targets: Vector
    start: Indices
    regular: Mask
    sent: Mask
    cut: Mask
    first_compared: int = 0
    skips: int = 0

    def __len__(self) -> int:
        return len(self.time_ns)

    def part(self, first: int, end: int, first_compared: int) -> TickTrack:
        """The ticks from `first` to before `end`, as if the recording had only those."""
        rows, regular = slice(first, end), np.append(False, self.regular[first + 1 : end])
        start, cut = np.maximum(self.start[rows] - first, 0), self.cut[rows] | (self.start[rows] < first)
        return TickTrack(
            self.time_ns[rows], self.targets[rows], start, regular, self.sent[rows], cut, first_compared - first
        )


@dataclass(frozen=True)
class WireRecording:
    """A recording as one deployment's robot.

    Attributes:
        sticks: Forward, leftward and turning, from -1 to 1, or None without a remote.
    """

    signals: Signals
    robot: Robot
    track: TickTrack
    sticks: Signal | None
    _states: dict[bool, States]

    def states_for(self, deployment: Deployment) -> States:
        """The torso's IMU has times of its own, so it is mixed in only for a deployment that reads it."""
        torso = "torso" in (deployment.gyro_imu, deployment.orientation_imu)
        if torso not in self._states:
            self._states[torso] = read_states(self.signals, deployment, torso)
        return self._states[torso]

    def part(self, first: int, end: int, first_compared: int) -> WireRecording:
        """The same with only some of its ticks."""
        return replace(self, track=self.track.part(first, end, first_compared))

    def sticks_at(self, time_ns: Times, smoothing: float = STICK_SMOOTHING) -> Vector:
        """The sticks as they would have been smoothed by then, by default as Unitree's C++ does it."""
        if self.sticks is None:
            return np.zeros((len(time_ns), 3))
        ages_ms = np.arange(150) * 0.06 / smoothing
        weights = (1 - smoothing) ** ages_ms
        rows = np.maximum(self.sticks.rows_at(time_ns[:, None] - (ages_ms * 1e6).astype(np.int64)), 0)
        return np.asarray(weights @ self.sticks.values[rows] / weights.sum())

    def states_known_at(self, time_ns: Times) -> Mask:
        """Whether states were being recorded, leaving aside the loss of a few."""
        known = np.ones(len(time_ns), bool)
        for name in ("orientation", "joint_position"):
            long = [each for each in self.signals.unrecorded(name) if each.end_ns - each.start_ns > 12_000_000]
            known &= outside(long, time_ns)
        return known


def read_wire(
    signals: Signals, deployment: Deployment, runs: list[PolicyRun], labels: tuple[str, ...], period_s: float
) -> WireRecording:
    """Raises NotOnTheWireError if the commands lack a joint that the policy drives."""
    sticks = signals.timed("remote_sticks") if "remote_sticks" in signals else None
    if sticks:
        with np.errstate(invalid="ignore"):
            values = np.nan_to_num(sticks.values[:, [1, 0, 2]].astype(np.float64) * [1, -1, -1]).clip(-1, 1)
        sticks = replace(sticks, values=np.where(np.abs(values) < STICK_DEAD_ZONE, 0, values))
    silences = [each for each in signals.unrecorded("commanded_position") if each.sent is not False]
    parts, count, skips = [], 0, 0
    for run in runs:
        targets = by_joint(deployment.robot, run.targets, labels, deployment.action_joints, "commands")
        time_ns = run.time_ns.copy()
        # The first targets may have been sent since before the recording began.
        time_ns[0] = min(time_ns[0], time_ns[1] - round(period_s * 1e9))
        periods = np.diff(time_ns) / 1e9 / period_s
        silent = ~outside(silences, time_ns[1:] - round(period_s * 1e9))
        lost = np.where(silent & (periods > 1.5) & (periods < MAX_LOST_TICKS + 1.5), np.rint(periods) - 1, 0)
        places = np.append(0, np.cumsum(1 + lost)).astype(np.intp)
        all_ns = time_ns[0] + np.interp(np.arange(places[-1] + 1), places, time_ns - time_ns[0]).astype(np.int64)
        all_targets, sent = np.full((len(all_ns), targets.shape[1]), np.nan), np.zeros(len(all_ns), bool)
        all_targets[places], sent[places] = targets, True
        known = np.isfinite(all_targets[:, deployment.action_columns]).all(axis=1)
        regular = np.append(False, known[:-1] & (np.abs(np.diff(all_ns) / 1e9 / period_s - 1) <= 0.55))
        if timer_period_s(run, deployment):
            skips += 1 + int((run.repeats == 2).sum())
        cut = np.full(len(all_ns), run.time_ns[0] <= signals.timed("commanded_position").time_ns.min())
        parts.append((all_ns, all_targets, np.full(len(all_ns), count), regular, sent, cut))
        count += len(all_ns)
    joined: list[Any] = [np.concatenate(each) for each in zip(*parts, strict=True)]
    return WireRecording(signals, deployment.robot, replace(TickTrack(*joined), skips=skips), sticks, {})


def timer_period_s(run: PolicyRun, deployment: Deployment) -> float | None:
    """The period of a timer that publishes at the policy's rate but not in step with it, or None without one.

    When the two are nearly in phase, it sends some ticks twice and others never.
    """
    repeats = run.repeats[:-1]
    period_s = float(np.median(np.diff(run.time_ns) / repeats)) / 1e9
    return period_s if abs(period_s / deployment.period_s - 1) < 0.08 and 0 < np.mean(repeats == 2) < 0.7 else None


def by_joint(robot: Robot, values: Vector, labels: tuple[str, ...], needed: tuple[str, ...], what: str) -> Vector:
    """Values in the robot's order. A recording of an unknown robot has motors' numbers, or no labels at all."""
    by_motor = {f"motor_{joint.slot}": joint.name for joint in robot.joints}
    names = [by_motor.get(label, label) for label in labels]
    if not names and values.shape[-1] == len(robot.joints):
        names = list(robot.joint_names)
    if missing := [name for name in needed if name not in names]:
        raise NotOnTheWireError(f"the recorded {what} have no {name_some(missing, 3)}")
    return robot.in_joint_order(values, names)


def read_states(signals: Signals, deployment: Deployment, torso: bool) -> States:
    """The recorded states, with the torso's IMU if that is wanted and recorded. Raises NotOnTheWireError."""
    names = _STATE + (_TORSO if torso and all(name in signals for name in _TORSO) else ())
    if missing := [name for name in names if name not in signals]:
        raise NotOnTheWireError(f"the recording has no {name_some(missing)}")
    found = [signals.timed(name) for name in names]
    # Two messages of one topic may have the same time, and a controller may have read either.
    topics = {each.topic: each.time_ns for each in found}
    time_ns = np.concatenate(list(topics.values()))
    order = np.argsort(time_ns, kind="stable")
    owner = np.repeat(np.arange(len(topics)), [len(each) for each in topics.values()])[order]
    row = np.concatenate([np.arange(len(each)) for each in topics.values()])[order]
    time_ns = time_ns[order]
    # Topics that are published together make one state.
    whole = np.append((np.diff(time_ns) > 0) | (np.diff(owner) <= 0), True)
    values = []
    for each in found:
        own = owner == list(topics).index(each.topic)
        newest = np.maximum.accumulate(np.where(own, np.arange(len(own)), np.argmax(own)))
        with np.errstate(invalid="ignore"):
            values.append(each.values[row[newest[whole]]].astype(np.float64))
    for place in (2, 3):
        values[place] = by_joint(deployment.robot, values[place], found[place].labels, deployment.joints, "states")
    new = np.append(True, np.any([(each[1:] != each[:-1]).any(axis=1) for each in values], axis=0))
    if new.sum() < 2:
        raise NotOnTheWireError("the recorded state never changes")
    kept = [each[new] for each in values]
    return States(time_ns[whole][new], Sensors(kept[0], kept[1], kept[2], kept[3], None, *kept[4:]))
