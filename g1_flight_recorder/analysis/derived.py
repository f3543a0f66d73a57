"""Signals that are worked out from the recorded ones."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from g1_flight_recorder.robots import Robot
from g1_flight_recorder.robots.quaternions import roll_pitch_yaw
from g1_flight_recorder.signals import Signal, Signals
from g1_flight_recorder.signals.leg_odometry import estimate_base
from g1_flight_recorder.signals.timing import outside

Array = NDArray[np.float64]

# A command is taken to be in force for this long, if no other follows it.
COMMAND_HOLDS_NS = 500_000_000
# A shorter silence hides no command of a policy: the messages on either side have it.
HARMLESS_SILENCE_NS = 10_000_000


class SignalLookup(Protocol):
    """What signals are derived from."""

    robot: Robot | None
    recorded: Signals

    def signal(self, name: str) -> Signal | None:
        """A recorded or derived signal, in order of time."""


class Derivation(NamedTuple):
    """Signals that are worked out together. `derive` gives those of them that the bundle allows."""

    names: tuple[str, ...]
    derive: Callable[[SignalLookup], Iterable[Signal]]


def table(signal: Signal) -> Array:
    """A signal's values with one column or more."""
    return np.asarray(signal.values, np.float64).reshape(len(signal.time_ns), -1)


def column_names(signal: Signal) -> list[str]:
    """A name for each column: its label, or else its number. A signal with one value has an empty one."""
    if signal.values.ndim == 1:
        return [""]
    width = signal.values.shape[1]
    return list(signal.labels) if len(set(signal.labels)) == width else [str(column) for column in range(width)]


def rows_of(signal: Signal, rows: NDArray[Any]) -> Signal:
    """Some of a signal's samples."""
    return replace(signal, time_ns=signal.time_ns[rows], time_s=signal.time_s[rows], values=signal.values[rows])


def in_time_order(signal: Signal) -> Signal:
    """Messages come in the order of arrival, which their stamps need not follow."""
    return rows_of(signal, np.argsort(signal.time_ns, kind="stable")) if (np.diff(signal.time_ns) < 0).any() else signal


def by_joint(signal: Signal, joints: Sequence[str]) -> Array:
    """The columns of these joints, with NaN for one that the signal lacks."""
    padded = np.column_stack([table(signal), np.full(len(signal.time_ns), np.nan)])
    return padded[:, [signal.labels.index(joint) if joint in signal.labels else -1 for joint in joints]]


def in_force(command: Signal, joints: Sequence[str], times_ns: NDArray[np.int64]) -> Array:
    """What the last command before each time says. A message that says "no command" changes nothing."""
    values = by_joint(command, joints)
    rows, unknown = rows_in_force(command.time_ns, values, times_ns)
    held: Array = values[rows]
    held[unknown] = np.nan
    return held


def rows_in_force(
    sent_ns: NDArray[np.int64], values: Array, times_ns: NDArray[np.int64]
) -> tuple[NDArray[np.intp], NDArray[np.bool_]]:
    """A command's row for each time, and the times at which none was in force."""
    given = np.flatnonzero(~np.isnan(values).all(axis=1))
    before = np.searchsorted(sent_ns[given], times_ns)
    rows = np.append(0, given)[before]
    return rows, (before == 0) | (times_ns - sent_ns[rows] > COMMAND_HOLDS_NS)


def were_recorded(known: SignalLookup, name: str, times_ns: NDArray[np.int64], before_ns: int = 0) -> NDArray[np.bool_]:
    """Whether all the commands of a signal are there from `before_ns` before each time up to it."""
    spans = [span for span in known.recorded.unrecorded(name) if span.end_ns - span.start_ns > HARMLESS_SILENCE_NS]
    return outside(spans, times_ns, before_ns)


def targets(reading: SignalLookup) -> Signal | None:
    """The joint targets that were sent, with NaN where no stiffness stood behind one."""
    sent = reading.signal("commanded_position") or reading.signal("applied_action")
    kp = reading.signal("commanded_kp")
    if sent and kp and kp.topic == sent.topic and kp.values.shape == sent.values.shape:
        return replace(sent, values=np.where(kp.values == 0, np.nan, sent.values))
    return sent


def like(signal: Signal, name: str, unit: str, values: Array, labels: Sequence[str] = ()) -> Signal:
    """An inferred signal with the times of another."""
    return replace(signal, name=name, unit=unit, values=values, labels=tuple(labels), inferred=True)


def _tracking_error(known: SignalLookup) -> Iterator[Signal]:
    measured, kp = known.signal("joint_position"), known.signal("commanded_kp")
    sent = known.signal("commanded_position") or known.signal("applied_action")
    if measured and sent and (joints := [joint for joint in measured.labels if joint in sent.labels]):
        error = in_force(sent, joints, measured.time_ns) - by_joint(measured, joints)
        if kp and kp.topic == sent.topic:
            error[in_force(kp, joints, measured.time_ns) == 0] = np.nan
        error[~were_recorded(known, sent.name, measured.time_ns, 1)] = np.nan
        yield like(measured, "tracking_error", "rad", error, joints)


def _foot_gap(known: SignalLookup) -> Iterator[Signal]:
    joints, robot = known.signal("joint_position"), known.robot
    if not (joints and robot and (body := robot.kinematics) and len(body.feet) == 2):
        return
    legs = [robot.joint[link.joint] for foot in body.feet for link in body.chain(foot.link) if link.joint]
    # Without the ankles, which mode_pr 1 hides, a sole is off by 2 cm at most.
    if all(joint.name in joints.labels or joint.linkage_motor for joint in legs):
        yield like(joints, "foot_gap", "m", body.foot_gap_m(robot.in_joint_order(joints.values, joints.labels)))


def _attitude(known: SignalLookup) -> Iterator[Signal]:
    turn = known.signal("orientation") or known.signal("base_orientation")
    if turn and table(turn).shape[1] == 4:
        angles = roll_pitch_yaw(table(turn) / np.linalg.norm(table(turn), axis=1, keepdims=True))
        yield like(turn, "attitude", "rad", angles, ("roll", "pitch", "yaw"))


def _base_motion(known: SignalLookup) -> Iterator[Signal]:
    if base := estimate_base(known.robot, known.signal):
        yield from base
        yield like(base.velocity, "lateral_velocity", "m/s", base.velocity.values[:, 1])


DERIVATIONS = (
    Derivation(("attitude",), _attitude),
    Derivation(("tracking_error",), _tracking_error),
    Derivation(("foot_gap",), _foot_gap),
    Derivation(("base_height", "base_velocity", "lateral_velocity"), _base_motion),
)
