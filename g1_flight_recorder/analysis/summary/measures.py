"""How each joint was in one bundle, before anything went wrong."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from g1_common.errors import MissingExtraError
from g1_flight_recorder.analysis.body.balance import ForceBalance
from g1_flight_recorder.analysis.body.checks import BodyChecks
from g1_flight_recorder.analysis.body.effects import Effects
from g1_flight_recorder.analysis.body.fit import RobustFit
from g1_flight_recorder.analysis.body.frames import FRAME_S, BodySignals
from g1_flight_recorder.analysis.body.survey import POOR_MISFIT, survey
from g1_flight_recorder.analysis.diagnosis.cause import Array, Cause, NotCheckedError
from g1_flight_recorder.analysis.diagnosis.result import Diagnosis
from g1_flight_recorder.analysis.diagnosis.series import usual_step_s
from g1_flight_recorder.analysis.diagnosis.view import IncidentView
from g1_flight_recorder.analysis.motors.law import motor_law
from g1_flight_recorder.robots.legs import GRAVITY_M_S2

LONGEST_S, LEAST_S = 4.0, 0.8
# A joint's own delay is looked for at these distances from the robot's.
SHIFTS_S = np.arange(-6, 25) / 1e3
# The least sizes of the PD law's terms, in units of the torque's noise.
LEAST_SPRING, LEAST_DAMPER = 3.0, 1.0
LEAST_CONTRAST, TIE = 0.3, 0.03
# The fit allows for six times a healthy joint's friction, and for this share of its torque to be lost.
FRICTION_NM, FRICTION_SHARE, LOST_SHARE = 0.9, 0.042, 0.4
# A fitted value is kept if the recording narrows it down to this share of what was allowed for.
TELLING_FRICTION, TELLING_SHARE = 0.26, 0.18
LEAST_JOINTS = 6
# These mislead a fit that allows only for a healthy robot's errors.
_MISLEADING = {"tether", "payload", "encoder_offset", "imu_offset", "slip"}


def every_cause(diagnosis: Diagnosis) -> list[Cause]:
    """The causes and their consequences, but for faint signs."""
    return [each for root in diagnosis.causes for each in (root, *root.consequences) if each.confidence != "low"]


def joint_measures(view: IncidentView, diagnosis: Diagnosis) -> dict[str, dict[str, float]]:
    """By measure, and then by joint."""
    if not view.has("joint_position"):
        return {}
    causes = every_cause(diagnosis)
    until_s = min([view.until_s, view.end_s, *(each.time_s for each in causes if each.time_s is not None)])
    misled = any(each.name in _MISLEADING and each.time_s is None for each in causes)
    delay_s = diagnosis.measurements["actuator_delay_s"]
    parts = [_heat(view, until_s), _gains(view, diagnosis.measurements["joints"]), _delays(view, until_s, delay_s)]
    found: dict[str, Mapping[str, Any]] = {}
    for part in parts if misled else [*parts, _gears(view, until_s)]:
        with suppress(NotCheckedError, MissingExtraError, np.linalg.LinAlgError), np.errstate(all="ignore"):
            found |= {key: dict(zip(joints, values.tolist(), strict=True)) for key, joints, values in part}
    return {key: kept for key, values in found.items() if (kept := _known(values))}


def robot_measures(view: IncidentView, diagnosis: Diagnosis) -> tuple[dict[str, float], list[float] | None]:
    """The delays and the mass beyond the model's; and each push, as the change of velocity that it stands for."""
    found = {key: diagnosis.measurements[key] for key in ("actuator_delay_s", "sensor_age_s")}
    causes, pushes_m_s = every_cause(diagnosis), None
    with suppress(NotCheckedError, MissingExtraError):
        stretches = view.shared(survey)
        if "push" not in diagnosis.not_checked:
            pushes_m_s = [each.details["impulse_n_s"] / stretches[0].mass_kg for each in causes if each.name == "push"]
        loads_n = np.concatenate([s.extra_load_n[s.valid & (s.frames.time_s < view.until_s)] for s in stretches])
        if payloads_kg := [each.size for each in causes if each.name == "payload" and each.size]:
            found["added_mass_kg"] = max(payloads_kg)
        elif len(loads_n) * FRAME_S > LEAST_S and all(each.name != "tether" for each in causes):
            found["added_mass_kg"] = float(np.median(loads_n)) / GRAVITY_M_S2
    return _known(found), pushes_m_s


def _known(values: Mapping[str, Any]) -> dict[str, float]:
    return {key: round(value, 5) for key, value in values.items() if value is not None and np.isfinite(value)}


Columns = Iterator[tuple[str, Sequence[str], Array]]


def _heat(view: IncidentView, until_s: float) -> Columns:
    """The load is the torque's root mean square, since heat goes with the square of the current."""
    rows = view.time_s <= until_s
    if not rows.any() or view.time_s[rows][-1] - view.time_s[0] < LEAST_S:
        return
    if name := next(filter(view.has, ("winding_temperature", "casing_temperature")), None):
        temperature_c = np.median(view.by_joint(name)[rows], axis=0)
        yield "temperature_c", view.joints, np.where(temperature_c == 0, np.nan, temperature_c)
    yield "load_nm", view.joints, np.sqrt(np.mean(view.by_joint("joint_torque")[rows] ** 2, axis=0))


def _gains(view: IncidentView, told: Mapping[str, Mapping[str, Any]]) -> Columns:
    """Noise in a term makes its fitted share too small, so a joint that is hardly loaded has none."""
    law = view.shared(motor_law)
    known = law.known & (law.time_s < view.until_s)[:, None] & (law.kp > 0)

    def where_loaded(key: str, term: Array, least: float) -> Array:
        size_nm = np.sqrt((np.where(known, term, 0) ** 2).sum(axis=0) / known.sum(axis=0))
        return np.where(size_nm > least * law.noise_nm, np.array([told[j][key] for j in view.joints], float), np.nan)

    kp_share = where_loaded("kp_share", law.spring, LEAST_SPRING)
    yield "kp_share", view.joints, kp_share
    yield "kd_share", view.joints, where_loaded("kd_share", law.damper, LEAST_DAMPER)
    # A motor that gave out in this bundle is an incident. Its trend is of how it was until then.
    throughout = where_loaded("torque_share", law.spring, LEAST_SPRING)
    yield "torque_share", view.joints, np.where(np.isnan(kp_share), throughout, kp_share)


def _delays(view: IncidentView, until_s: float, usual_s: float | None) -> Columns:
    """As for the whole robot: the shift of the commands at which the PD law, with free gains, fits best."""
    law = view.shared(motor_law)
    rows = np.flatnonzero(law.known.any(axis=1) & (law.time_s < until_s) & (law.time_s > until_s - LONGEST_S))
    step_s = usual_step_s(law.time_s)
    if usual_s is None or len(rows) * step_s < LEAST_S:
        return
    sent, known, shifts_s = law.sent, law.known[rows], usual_s + SHIFTS_S
    q, dq = (view.by_joint(f"joint_{name}")[rows] for name in ("position", "velocity"))
    torque = np.where(known, law.torque[rows], 0)

    def dot(a: Array, b: Array) -> Array:
        return np.asarray(np.einsum("sj,sj->j", a, b) / len(rows))

    left = np.empty((len(shifts_s), len(view.joints)))
    for index, shift_s in enumerate(shifts_s):
        at = sent.rows_at(law.time_s[rows] - shift_s)
        p = np.where(known, sent.kp[at] * (sent.position[at] - q) + sent.effort[at], 0)
        d = np.where(known, sent.kd[at] * (sent.velocity[at] - dq), 0)
        pp, pd, dd, pt, dt = dot(p, p) + 1e-6, dot(p, d), dot(d, d) + 1e-6, dot(p, torque), dot(d, torque)
        left[index] = dot(torque, torque) - (dd * pt**2 - 2 * pd * pt * dt + pp * dt**2) / (pp * dd - pd**2)
    cost = np.log(left.clip(0) + 1e-3)
    tied = cost <= cost.min(axis=0) + TIE
    clear = np.ptp(cost, axis=0) > LEAST_CONTRAST
    yield "delay_s", view.joints, np.where(clear & ~tied[-1], shifts_s @ tied / tied.sum(axis=0), np.nan)


def _gears(view: IncidentView, until_s: float) -> Columns:
    """What is lost between each motor and its link, by the rigid body: dry friction, and a share of the torque."""
    if max(each.misfit for each in view.shared(survey)) > POOR_MISFIT:
        return
    from g1_flight_recorder.sim.inverse_dynamics import InverseDynamics

    robot = view.robot
    signals = BodySignals(robot, lambda name: view.signal(name) if view.has(name) else None)
    end_s = min(signals.end_s, until_s)
    if end_s - signals.start_s < LEAST_S or not robot.kinematics:
        return
    frames = signals.frames(max(signals.start_s, end_s - LONGEST_S), end_s)
    if frames.valid.sum() * FRAME_S < LEAST_S:
        return
    balance = ForceBalance(robot, robot.kinematics, InverseDynamics(robot), frames)
    if balance.valid.sum() * FRAME_S < LEAST_S:
        return
    checks = BodyChecks(balance)
    fit = RobustFit.of(checks, Effects(checks).ordinary())
    allowed_nm = FRICTION_NM + FRICTION_SHARE * balance.strength_nm
    yield "friction_nm", robot.joint_names, allowed_nm * _losses(fit, frames.direction * allowed_nm, TELLING_FRICTION)
    # Weaker motors under a lighter robot would move alike, so only a joint's difference from the rest is known.
    lost = LOST_SHARE * _losses(fit, frames.torques_nm * LOST_SHARE, TELLING_SHARE)
    if np.isfinite(lost).sum() >= LEAST_JOINTS:
        yield "output_share", robot.joint_names, (1 - lost) / (1 - np.nanmedian(lost))


def _losses(fit: RobustFit, torques_nm: Array, telling: float) -> Array:
    """How much of each column is lost in its joint. NaN where the fit's error is above `telling`."""
    count = torques_nm.shape[1]
    fit = fit.with_effect(fit.checks.effect(forces=-np.eye(6 + count, count, -6) * torques_nm[:, None])).settled()
    errors = np.sqrt(np.linalg.inv(fit.information).diagonal()[-count:])
    return np.where(errors < telling, fit.amounts[-count:], np.nan)
