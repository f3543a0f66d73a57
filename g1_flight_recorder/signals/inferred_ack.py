"""Whether and when a robot followed each command, where it acknowledges none.

A motor that runs a command gives the torque kp (q* - q) + kd (dq* - dq) + effort. A command counts as followed
at the first later state whose measured torques fit that law, and fit it no worse than they fit the last
command that was different.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from g1_flight_recorder.signals.named import Signal, Signals

# Feedback that comes later than this says nothing about a command.
MAX_DELAY_NS = 100_000_000
MAX_STATES_TRIED = 200
# Over all joints, the torques may be off by this share of those expected, plus this much for each joint.
# Both tolerances come from simulation.
RELATIVE_TOLERANCE = 0.25
TOLERANCE_NM = 0.3

_COMMAND = tuple(f"commanded_{name}" for name in ("position", "velocity", "effort", "kp", "kd"))
_STATE = ("joint_position", "joint_velocity", "joint_torque")


def infer_acks(signals: Signals) -> Signal | None:
    """One row for each command, at its time. None if commands, or joint feedback with torque, were not recorded.

    The columns are `followed` (1, 0, or NaN where no feedback came in time) and `delay_s` (NaN unless followed).
    The delay is never shorter than the wait for the next state.
    """
    if not all(name in signals for name in (*_COMMAND, *_STATE)):
        return None
    sent, measured = signals.timed(_COMMAND[0]), signals.timed(_STATE[0])
    joints = [name for name in sent.labels if all(name in signals[other].labels for other in (*_COMMAND, *_STATE))]
    if not joints:
        return None
    commands, states = _stacked(signals, _COMMAND, joints), _stacked(signals, _STATE, joints)
    known = signals.robot.joint if signals.robot else {}
    limits_nm = np.array([known[name].torque_limit_nm if name in known else np.inf for name in joints])

    measured_ns = np.maximum.accumulate(measured.time_ns)
    first = np.searchsorted(measured_ns, sent.time_ns, "right")
    end = np.searchsorted(measured_ns, sent.time_ns + MAX_DELAY_NS, "right")
    previous = _last_different(commands)
    delay_s = np.full(len(commands), np.nan)
    for tried in range(MAX_STATES_TRIED):
        rows = np.flatnonzero(np.isnan(delay_s) & (first + tried < end))
        if not len(rows):
            break
        feedback = states[first[rows] + tried]
        error_nm, expected_nm = _misfit(commands[rows], feedback, limits_nm)
        old_error_nm, _ = _misfit(commands[previous[rows]], feedback, limits_nm)
        fits = (error_nm <= RELATIVE_TOLERANCE * expected_nm + TOLERANCE_NM * len(joints)) & ~(old_error_nm < error_nm)
        delay_s[rows[fits]] = (measured_ns[first[rows[fits]] + tried] - sent.time_ns[rows[fits]]) / 1e9
    followed = np.where(first < end, ~np.isnan(delay_s), np.nan)
    values = np.column_stack([followed, delay_s])
    return Signal("inferred_ack", sent.time_ns, sent.time_s, values, ("followed", "delay_s"), "", sent.topic, True)


def _stacked(signals: Signals, names: tuple[str, ...], joints: list[str]) -> NDArray[np.float64]:
    """Indexed by row, signal and joint."""
    parts = [signals[name].values[:, [signals[name].labels.index(joint) for joint in joints]] for name in names]
    return np.stack(parts, axis=1).astype(np.float64)


def _last_different(commands: NDArray[np.float64]) -> NDArray[np.intp]:
    """For each command, the row of the one that it replaced. A controller may repeat a command many times."""
    changed = np.flatnonzero((commands[1:] != commands[:-1]).any(axis=(1, 2)))
    previous = np.zeros(len(commands), np.intp)
    previous[changed + 1] = changed
    return np.maximum.accumulate(previous)


def _misfit(
    commands: NDArray[np.float64], states: NDArray[np.float64], limits_nm: NDArray[Any]
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """How far the measured torques are from those that the commands ask for, and how large the latter are."""
    position, velocity, effort, kp, kd = commands.transpose(1, 0, 2)
    q, dq, torque = states.transpose(1, 0, 2)
    with np.errstate(invalid="ignore", over="ignore"):
        expected = np.clip(kp * (position - q) + kd * (velocity - dq) + effort, -limits_nm, limits_nm)
        return abs(torque - expected).sum(axis=1), abs(expected).sum(axis=1)
