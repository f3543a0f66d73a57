"""Signals that are worked out from the recorded ones."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from g1_flight_recorder.robots.quaternions import roll_pitch_yaw
from g1_flight_recorder.signals import Signal

if TYPE_CHECKING:
    from g1_flight_recorder.analysis.reading import Reading

Array = NDArray[np.float64]

# A command is taken to be in force for this long, if no other follows it.
COMMAND_HOLDS_NS = 500_000_000
# Feedback may still show the command of this long ago.
FEEDBACK_LAGS_NS = (0, 10_000_000, 20_000_000)
_LAW = tuple(f"commanded_{name}" for name in ("position", "velocity", "effort", "kp", "kd"))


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
    rows, unknown = _rows_in_force(command.time_ns, values, times_ns)
    held: Array = values[rows]
    held[unknown] = np.nan
    return held


def _rows_in_force(
    sent_ns: NDArray[np.int64], values: Array, times_ns: NDArray[np.int64]
) -> tuple[NDArray[np.intp], NDArray[np.bool_]]:
    """A command's row for each time, and the times at which none was in force."""
    given = np.flatnonzero(~np.isnan(values).all(axis=1))
    before = np.searchsorted(sent_ns[given], times_ns)
    rows = np.append(0, given)[before]
    return rows, (before == 0) | (times_ns - sent_ns[rows] > COMMAND_HOLDS_NS)


def latest(signal: Signal, times_ns: NDArray[np.int64]) -> Array:
    """The last sample at or before each time, or NaN before the first."""
    rows = np.searchsorted(signal.time_ns, times_ns, "right") - 1
    return np.where(rows[:, None] < 0, np.nan, table(signal)[rows])


def targets(reading: Reading) -> Signal | None:
    """The joint targets that were sent, with NaN where no stiffness stood behind one."""
    sent = reading.signal("commanded_position") or reading.signal("applied_action")
    kp = reading.signal("commanded_kp")
    if sent and kp and kp.topic == sent.topic and kp.values.shape == sent.values.shape:
        return replace(sent, values=np.where(kp.values == 0, np.nan, sent.values))
    return sent


def _like(signal: Signal, name: str, unit: str, values: Array, labels: Sequence[str] = ()) -> Signal:
    return replace(signal, name=name, unit=unit, values=values, labels=tuple(labels), inferred=True)


def _tracking_error(reading: Reading) -> Signal | None:
    measured, kp = reading.signal("joint_position"), reading.signal("commanded_kp")
    sent = reading.signal("commanded_position") or reading.signal("applied_action")
    joints = [joint for joint in measured.labels if joint in sent.labels] if measured and sent else []
    if not (measured and sent and joints):
        return None
    error = in_force(sent, joints, measured.time_ns) - by_joint(measured, joints)
    if kp and kp.topic == sent.topic:
        error[in_force(kp, joints, measured.time_ns) == 0] = np.nan
    return _like(measured, "tracking_error", "rad", error, joints)


def _torque_limits_nm(reading: Reading) -> dict[str, float]:
    joints = reading.robot.joints if reading.robot else ()
    return {joint.name: joint.torque_limit_nm for joint in joints if np.isfinite(joint.torque_limit_nm)}


def _torque_saturation(reading: Reading) -> Signal | None:
    torque = reading.signal("joint_torque")
    limits_nm = _torque_limits_nm(reading)
    joints = [joint for joint in torque.labels if joint in limits_nm] if torque else []
    if not (torque and joints):
        return None
    share = abs(by_joint(torque, joints)) / [limits_nm[joint] for joint in joints]
    return _like(torque, "torque_saturation", "", share, joints)


def _torque_mismatch(reading: Reading) -> Signal | None:
    """Measured torque minus what the command's gains ask for. A healthy motor keeps it near zero in any pose."""
    state = list(filter(None, map(reading.signal, ("joint_position", "joint_velocity", "joint_torque"))))
    law = list(filter(None, map(reading.signal, _LAW)))
    if len(state) < 3 or len(law) < len(_LAW) or any(len({s.topic for s in part}) > 1 for part in (state, law)):
        return None
    joints = [joint for joint in state[0].labels if joint in law[0].labels]
    if not joints:
        return None
    q, dq, torque = (by_joint(signal, joints) for signal in state)
    limits_nm = np.array([_torque_limits_nm(reading).get(joint, np.inf) for joint in joints])
    position, velocity, effort, kp, kd = (by_joint(part, joints) for part in law)
    at_rest = kp * position + kd * velocity + effort
    asked = []
    for lag_ns in FEEDBACK_LAGS_NS:
        rows, unknown = _rows_in_force(law[0].time_ns, position, state[0].time_ns - lag_ns)
        asked.append(np.clip(at_rest[rows] - kp[rows] * q - kd[rows] * dq, -limits_nm, limits_nm))
        asked[-1][unknown] = np.nan
    # A torque may also belong to the state of one sample earlier.
    asked += [np.concatenate([each[:1], each[:-1]]) for each in asked[:1]]
    mismatch = torque - np.clip(torque, reduce(np.minimum, asked), reduce(np.maximum, asked))
    return _like(state[0], "torque_mismatch", "N m", mismatch, joints)


def _foot_gap(reading: Reading) -> Signal | None:
    joints, robot = reading.signal("joint_position"), reading.robot
    if not (joints and robot and (body := robot.kinematics) and len(body.feet) == 2):
        return None
    legs = [robot.joint[link.joint] for foot in body.feet for link in body.chain(foot.link) if link.joint]
    # Without the ankles, which mode_pr 1 hides, a sole is off by 2 cm at most.
    if not all(joint.name in joints.labels or joint.linkage_motor for joint in legs):
        return None
    return _like(joints, "foot_gap", "m", body.foot_gap_m(robot.in_joint_order(joints.values, joints.labels)))


def _attitude(reading: Reading) -> Signal | None:
    turn = reading.signal("orientation") or reading.signal("base_orientation")
    if not turn or table(turn).shape[1] != 4:
        return None
    angles = roll_pitch_yaw(table(turn) / np.linalg.norm(table(turn), axis=1, keepdims=True))
    return _like(turn, "attitude", "rad", angles, ("roll", "pitch", "yaw"))


SIGNALS: dict[str, Callable[[Reading], Signal | None]] = {
    "attitude": _attitude,
    "tracking_error": _tracking_error,
    "torque_saturation": _torque_saturation,
    "torque_mismatch": _torque_mismatch,
    "foot_gap": _foot_gap,
}
