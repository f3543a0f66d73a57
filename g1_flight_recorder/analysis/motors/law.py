"""The torque that each motor was asked for, and the range in which a healthy one answers."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from g1_common.errors import name_some
from g1_flight_recorder.analysis.diagnosis.cause import Array, NotCheckedError
from g1_flight_recorder.analysis.diagnosis.commands import JointCommands, commands
from g1_flight_recorder.analysis.diagnosis.series import Mask, usual_step_s
from g1_flight_recorder.analysis.diagnosis.view import IncidentView
from g1_flight_recorder.analysis.motors.delay import STEADY_S, DelayTrack, delays_by_joint, track_delay
from g1_flight_recorder.robots import Joint

# The shares of the commanded kd with which healthy joints act. On a real G1 the ankles and the waist, which two
# motors drive through a linkage, show 0.5 about roll and 1.6 about pitch.
DAMPING_SHARES, LINKAGE_DAMPING_SHARES = (0.75, 1.25), (0.35, 1.8)
DELAY_JITTER_S = 0.003
# Data sheets, models and hardware revisions disagree on limits: one G1's hip has 88 N m and the next one's 139.
SURE_SHARE_OF_LIMIT = 0.6
LEAST_NOISE_NM, NOISE_SHARE_OF_LIMIT = 0.25, 0.008
LEAST_SAMPLES = 20
# A healthy motor's torque is within this share of the law's. Real ones are within 0.1.
TOLERANCE = 0.15
LEAST_SHARE_OFF = 0.15


@dataclass(frozen=True, eq=False)
class MotorLaw:
    """One row a state, and one column a joint. Torques are in N m.

    Attributes:
        spring: The law's term in kp, with the feed-forward torque.
        damper: Its term in kd.
        low: The least torque that a healthy motor would report, but for noise.
        available: The torque that a healthy motor is sure to have at that speed.
        known: Where the command in force was recorded and the state is fresh.
        gains_inferred: The gains were not recorded, and are those of the recording's first part.
    """

    time_s: Array
    torque: Array
    spring: Array
    damper: Array
    kp: Array
    low: Array
    high: Array
    available: Array
    noise_nm: Array
    known: Mask
    delay: DelayTrack
    sent: JointCommands
    gains_inferred: bool

    @property
    def asked(self) -> Array:
        """What the PD law asks for."""
        return self.spring + self.damper

    @cached_property
    def outside(self) -> Mask:
        """Where the torque is not one that a healthy motor would report."""
        low, high = self.low - TOLERANCE * abs(self.low), self.high + TOLERANCE * abs(self.high)
        return self.known & ((self.torque < low - self.noise_nm) | (self.torque > high + self.noise_nm))


def motor_law(view: IncidentView) -> MotorLaw:
    """Ask for it through `view.shared`."""
    sent, time_s = view.shared(commands), view.time_s
    torque, q, dq = (view.by_joint(f"joint_{name}") for name in ("torque", "position", "velocity"))
    if not np.nan_to_num(torque).any():
        raise NotCheckedError("the motors' torques were not recorded")
    if inferred := bool(np.isnan(sent.kp).all()):
        sent = _with_fitted_gains(sent, time_s, q, dq, torque)
    fresh = np.append(True, np.diff(np.nan_to_num(np.hstack([q, dq, torque])), axis=0).any(axis=1))
    delay = track_delay(
        sent, time_s, q, dq, torque, fresh & _commanded(sent, time_s) & sent.stiff[sent.rows_at(time_s)]
    )
    due_s = time_s - np.nan_to_num(delay_s := delay.at(time_s))
    known = (fresh & np.isfinite(delay_s) & _commanded(sent, due_s))[:, None]

    def spring_at(times_s: Array) -> Array:
        at = sent.rows_at(times_s)
        return np.asarray(np.where(sent.kp[at] == 0, 0, sent.kp[at] * (sent.position[at] - q)) + sent.effort[at])

    rows = sent.rows_at(due_s)
    spring, damper = spring_at(due_s), sent.kd[rows] * (sent.velocity[rows] - dq)
    known = known & np.isfinite(spring + damper + torque)
    if known.any(axis=1).sum() < LEAST_SAMPLES:
        raise NotCheckedError("too few states were recorded together with commands")
    # A torque may belong to the state before the one that it is sent with, or to a moment between the two.
    changes = [gain[rows] * np.diff(each, axis=0, prepend=each[:1]) for gain, each in ((sent.kp, q), (sent.kd, dq))]
    age = min((0, 0.25, 0.5, 1), key=lambda age: _misfit(torque - spring - damper - age * sum(changes), known))
    springs = [spring_at(due_s - DELAY_JITTER_S), spring_at(due_s + DELAY_JITTER_S), spring, spring + changes[0]]
    joints = [_joint(view, name) for name in view.joints]
    # A waist that is locked, or a wrist that is not fitted, reports constants whatever it is told.
    absent = (np.ptp(torque, axis=0) == 0) & (np.ptp(q, axis=0) < 0.01) & [joint.group != "legs" for joint in joints]
    known = known & ~absent
    if idle := [
        joint.name
        for joint, each in zip(joints, absent & (np.nan_to_num(sent.kp) > 0).any(axis=0), strict=True)
        if each
    ]:
        view.notes.append(
            f"These joints report only constants, so they count as locked or not fitted: {name_some(idle)}."
        )
    shares = np.array([LINKAGE_DAMPING_SHARES if joint.linkage_motor else DAMPING_SHARES for joint in joints]).T
    dampers = [share * each for share in shares for each in (damper, damper + changes[1])]
    limit_nm = np.array([joint.sure_torque_nm for joint in joints])
    # A motor's voltage limits the torque with which it can drive, the more so the faster it turns.
    driving = np.nan_to_num((dq * np.sign(spring + damper)).clip(0) / [joint.speed_limit_rad_s for joint in joints])
    available = limit_nm * np.minimum(SURE_SHARE_OF_LIMIT, 1 - driving).clip(1e-9)
    return MotorLaw(
        time_s,
        torque,
        spring + age * changes[0],
        damper + age * changes[1],
        sent.kp[rows],
        np.minimum(np.minimum.reduce(springs) + np.minimum.reduce(dampers), available),
        np.maximum(np.maximum.reduce(springs) + np.maximum.reduce(dampers), -available),
        available,
        np.maximum(NOISE_SHARE_OF_LIMIT * np.nan_to_num(limit_nm, posinf=60), LEAST_NOISE_NM),
        known,
        delay,
        sent,
        inferred,
    )


def joint_delays(view: IncidentView) -> Array:
    """Each joint's time from command to torque, shortly before any fall, or NaN. Ask for it through `view.shared`."""
    law = view.shared(motor_law)
    shown_s = law.delay.end_s[np.isfinite(law.delay.delay_s)]
    usable = law.known.any(axis=1) & (law.time_s <= min(view.until_s, shown_s.max(initial=-np.inf)))
    q, dq = view.by_joint("joint_position"), view.by_joint("joint_velocity")
    delays_s = delays_by_joint(law.sent, law.time_s, q, dq, law.torque, usable)
    if not np.isfinite(delays_s).any():
        return delays_s
    # With free gains, some shift fits a chattering joint best by chance. A joint that obeys the law is on time.
    apart = abs(delays_s - np.nanmedian(delays_s)) > STEADY_S
    off_the_law = (law.outside & usable[:, None]).sum(axis=0) > LEAST_SHARE_OFF * usable.sum()
    return np.where(apart & ~off_the_law, np.nan, delays_s)


def effective_gains(law: MotorLaw, column: int, rows: Mask) -> tuple[float | None, float | None]:
    """The shares of kp and of kd with which a joint acted. None for one whose term stayed within the noise."""
    rows = rows & law.known[:, column] & (abs(law.spring + law.damper)[:, column] < law.available[:, column])
    terms, torque = np.column_stack([law.spring[rows, column], law.damper[rows, column]]), law.torque[rows, column]
    if len(torque) < LEAST_SAMPLES:
        return None, None
    shares = _robust_fit(terms, torque)
    # Noise pulls the share of a small term towards zero. On a light limb the two terms are large, but nearly cancel,
    # so only the part of each that the other can't stand in for counts.
    others = terms[:, ::-1]
    apart = terms - others * (terms * others).sum(axis=0) / (others**2).sum(axis=0).clip(1e-12)
    seen = np.sqrt((apart**2).mean(axis=0)) > law.noise_nm[column] * np.array([2, 0.5])
    return (float(shares[0]) if seen[0] else None), (float(shares[1]) if seen.all() else None)


def _robust_fit(terms: Array, torque: Array) -> Array:
    """Least squares, and again without the worst tenth, where a command's timing was off."""
    left = abs(torque - terms @ np.linalg.lstsq(terms, torque, rcond=None)[0])
    keep = left <= np.quantile(left, 0.9)
    return np.asarray(np.linalg.lstsq(terms[keep], torque[keep], rcond=None)[0])


def _joint(view: IncidentView, name: str) -> Joint:
    robot = view.reading.robot
    return robot.joint[name] if robot and name in robot.joint else Joint(name, 0)


def _misfit(residual: Array, known: Mask) -> float:
    return float(abs(residual[known]).mean())


def _commanded(sent: JointCommands, time_s: Array) -> Mask:
    """The times at which no newer command than the last recorded one can have been in force."""
    rows = sent.rows_at(time_s)
    age_s, next_s = time_s - sent.time_s[rows], np.diff(sent.time_s, append=np.inf)[rows]
    return np.asarray((age_s > 0) & ((age_s <= sent.period_s) | (next_s <= 1.5 * sent.period_s + 0.005)))


def _with_fitted_gains(sent: JointCommands, time_s: Array, q: Array, dq: Array, torque: Array) -> JointCommands:
    """The commands with the gains that explain the first third of the recording, for each joint that has such."""
    early = (time_s > sent.time_s[0]) & (time_s < time_s[0] + max(np.ptp(time_s) / 3, 30 * usual_step_s(time_s)))
    error = sent.position[sent.rows_at(time_s)] - q
    gains = np.full((2, q.shape[1]), np.nan)
    for column in range(q.shape[1]):
        rows = early & np.isfinite(error[:, column] + dq[:, column] + torque[:, column])
        if rows.sum() >= LEAST_SAMPLES:
            terms, given = np.column_stack([error[rows, column], -dq[rows, column]]), torque[rows, column]
            fitted = _robust_fit(terms, given)
            if fitted[0] > 0 and np.std(given - terms @ fitted) < 0.3 * given.std():
                gains[:, column] = fitted
    if np.isnan(gains).all():
        raise NotCheckedError("the gains were not recorded")
    return replace(sent, kp=np.broadcast_to(gains[0], sent.kp.shape), kd=np.broadcast_to(gains[1], sent.kd.shape))
