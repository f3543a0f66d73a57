"""The time from a command to its torque.

Shift the commands, regress each joint's torque on the two terms of the PD law, and take the shift that fits best.
The gains are free, so neither a weak motor nor a linkage moves the result. Cross-correlating targets with angles
would measure the joint's inertia and the policy's reaction instead.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from g1_flight_recorder.analysis.diagnosis.cause import Array
from g1_flight_recorder.analysis.diagnosis.commands import JointCommands
from g1_flight_recorder.analysis.diagnosis.series import Mask, Rows, usual_step_s, within

# A gait repeats itself, so commands whose clock is behind would fit a stride late if no shift were below zero.
_SHIFTS_MS = np.r_[-154:-10:8, -10:30, 30:90:2, 90:202:4, 202:330:8]
SHIFTS_S = _SHIFTS_MS / 1e3
BLOCK_S, LEAST_BLOCK_SAMPLES = 0.1, 12
SAMPLE_STEP_S = 0.002
MOST_JOINTS = 12
LAST_BLOCKS = 16
TORQUE_NOISE_NM = 0.05
# In the logarithm of the squared residual: how much worse a wrong shift must fit, and what counts as no worse.
LEAST_CONTRAST, TIE = 0.6, 0.03
# A real Go2 leaves 0.03 of its torques' variance unexplained.
OBEYED = 0.2
STEADY_S = 0.007


@dataclass(frozen=True, eq=False)
class DelayTrack:
    """The delay over time, with one value for each block of samples.

    Attributes:
        delay_s: NaN where the targets changed too little to show it.
        unexplained: The share of a typical joint's variance in torque that no shift and no gains explain.
        spread_nm: A typical joint's standard deviation in torque.
    """

    start_s: Array
    end_s: Array
    delay_s: Array
    unexplained: Array
    spread_nm: Array

    @property
    def obeyed(self) -> bool:
        """Whether the torques mostly follow the recorded commands, as far as they vary at all."""
        varying = self.spread_nm > 10 * TORQUE_NOISE_NM
        return not varying.any() or bool(np.mean(self.unexplained[varying] < OBEYED) >= 0.25)

    def at(self, time_s: Array) -> Array:
        """The delay at each time, from the blocks around it: NaN while it changes, and 0 if no block shows it."""
        known = np.isfinite(self.delay_s)
        if not known.any():
            return np.zeros(len(time_s))
        padded_s = np.pad(self.delay_s[known], 1, "reflect")
        delay_s = np.median([padded_s[:-2], padded_s[1:-1], padded_s[2:]], axis=0)
        start_s, end_s = self.start_s[known], self.end_s[known]
        found_s: Array = delay_s[np.searchsorted((end_s[:-1] + start_s[1:]) / 2, time_s)]
        for block in np.flatnonzero(abs(np.diff(delay_s)) > STEADY_S):
            found_s[within(time_s, start_s[block], end_s[block + 1])] = np.nan
        return found_s


def track_delay(sent: JointCommands, time_s: Array, q: Array, dq: Array, torque: Array, usable: Mask) -> DelayTrack:
    """The delay in the samples that are `usable`. The arrays have a row for each time and a column for each joint."""
    (rows, step_s), joints = _blocks(time_s, usable), _busiest(sent, torque)
    if not (len(rows) and len(joints)):
        return DelayTrack(*np.zeros((5, 0)))
    left, costs = _misfits(sent, time_s, q, dq, torque, rows, joints)
    cost = costs.mean(axis=2)
    delay_s, best = _best_shifts_s(cost, step_s), cost.argmin(axis=0)
    variance = np.nan_to_num(torque[:, joints][rows]).var(axis=1)
    unexplained = np.median(left[best, np.arange(len(best))] / (variance + 4 * TORQUE_NOISE_NM**2), axis=1)
    delay_s[unexplained > 0.5] = np.nan
    edges_s = time_s[rows]
    return DelayTrack(edges_s[:, 0], edges_s[:, -1], delay_s, unexplained, np.sqrt(np.median(variance, axis=1)))


def delays_by_joint(sent: JointCommands, time_s: Array, q: Array, dq: Array, torque: Array, usable: Mask) -> Array:
    """Each joint's own delay in the last of the samples that are `usable`. NaN where they don't show it."""
    rows, step_s = _blocks(time_s, usable)
    if len(rows) < LAST_BLOCKS // 4:
        return np.full(q.shape[1], np.nan)
    rows = rows[-LAST_BLOCKS:]
    left, costs = _misfits(sent, time_s, q, dq, torque, rows, np.arange(q.shape[1]))
    variance = np.nan_to_num(torque[rows]).var(axis=1) + 4 * TORQUE_NOISE_NM**2
    fits = np.median(left / variance, axis=1).min(axis=0) < OBEYED
    return np.where(fits, _best_shifts_s(costs.mean(axis=1), step_s), np.nan)


def _blocks(time_s: Array, usable: Mask) -> tuple[Rows, float]:
    """The rows as (blocks, samples), and the time between those samples."""
    step_s = usual_step_s(time_s)
    stride = max(round(SAMPLE_STEP_S / step_s), 1)
    rows, size = np.flatnonzero(usable)[::stride], max(round(BLOCK_S / (step_s * stride)), LEAST_BLOCK_SAMPLES)
    return rows[: len(rows) // size * size].reshape(-1, size), step_s * stride


def _misfits(
    sent: JointCommands, time_s: Array, q: Array, dq: Array, torque: Array, rows: Rows, joints: Rows
) -> tuple[Array, Array]:
    """(shifts, blocks, joints): the mean squared residual with the best gains, and its logarithm with the noise."""

    def dot(a: Array, b: Array) -> Array:
        return np.asarray(np.einsum("ksj,ksj->kj", a, b) / rows.shape[1])

    time_s = time_s[rows]
    q, dq, torque = (np.nan_to_num(values[:, joints][rows]) for values in (q, dq, torque))
    kp, kd, pull, speed = (
        np.nan_to_num(values[:, joints], posinf=0, neginf=0)
        for values in (sent.kp, sent.kd, sent.kp * np.nan_to_num(sent.targets) + sent.effort, sent.velocity)
    )
    power = dot(torque, torque)
    left = np.empty((len(SHIFTS_S), *power.shape))
    for index, shift_s in enumerate(SHIFTS_S):
        at = sent.rows_at(time_s - shift_s)
        p, d = pull[at] - kp[at] * q, kd[at] * (speed[at] - dq)
        pp, pd, dd, pt, dt = dot(p, p) + 1e-6, dot(p, d), dot(d, d) + 1e-6, dot(p, torque), dot(d, torque)
        left[index] = power - (dd * pt**2 - 2 * pd * pt * dt + pp * dt**2) / (pp * dd - pd**2)
    left = np.nan_to_num(left).clip(0)
    return left, np.log(left + TORQUE_NOISE_NM**2 + 1e-4 * power)


def _best_shifts_s(cost: Array, step_s: float) -> Array:
    """For each column the shift that costs least, or NaN if it doesn't stand out."""
    best, least = cost.argmin(axis=0), cost.min(axis=0)
    # Between two samples every shift fits alike, so the middle of those is taken.
    tied = (cost <= least + TIE) & (abs(SHIFTS_S[:, None] - SHIFTS_S[best]) <= step_s + 0.002)
    clear = np.quantile(cost, 0.75, axis=0) - least >= LEAST_CONTRAST
    return np.where(clear, SHIFTS_S @ tied / tied.sum(axis=0), np.nan)


def _busiest(sent: JointCommands, torque: Array) -> Rows:
    """The joints whose targets move the torque most."""
    activity = np.nansum(abs(np.diff(sent.targets[sent.ticks], axis=0)) * sent.kp[sent.ticks[1:]], axis=0)
    activity[~np.isfinite(activity) | ~(np.nan_to_num(torque) != 0).any(axis=0)] = 0
    return np.argsort(-activity)[: min(MOST_JOINTS, np.count_nonzero(activity))]
