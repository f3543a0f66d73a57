"""A motor gave a share of the torque that the PD law asked of it, or no more than a cap."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from g1_common.errors import name_some
from g1_flight_recorder.analysis.causes._torque_loss import (
    earliest_s,
    loss_details,
    loss_disturbances,
    loss_in_words,
)
from g1_flight_recorder.analysis.diagnosis.cause import Cause, Confidence, Detector, NotCheckedError
from g1_flight_recorder.analysis.diagnosis.view import IncidentView
from g1_flight_recorder.analysis.motors.departures import MANY_JOINTS, TorqueDeparture, departures
from g1_flight_recorder.analysis.motors.law import motor_law
from g1_flight_recorder.sim.disturbances import Disturbance

LEAST_LOADED_SAMPLES = 20


class WeakMotor(Detector):
    """The same fit shows a motor that follows another angle than the one it reports, which is an encoder's offset."""

    name, title = "weak_motor", "a weak motor"
    brings = ("slip", "trip")
    follows_a_fall = True

    def detect(self, view: IncidentView) -> Sequence[Cause]:
        law = view.shared(motor_law)
        off_law = [each for each in view.shared(departures) if each.weak or each.kind == "offset"]
        early = [each for each in off_law if each.time_s is None or each.time_s < view.until_s]
        weak = [each for each in off_law if each.weak]
        if sum(each.weak for each in early) >= MANY_JOINTS:
            # Weak motors still follow their commands, at lower gains. Those of another moment fit at no gains.
            if not law.delay.obeyed:
                raise NotCheckedError("the torques don't follow the recorded commands, so their times can't be right")
            return [_many(weak)]
        found = [_weak(each) for each in weak]
        offsets = [each for each in early if each.kind == "offset"]
        found += [_offset(each) for each in offsets if len(offsets) < MANY_JOINTS]
        if not found and law.gains_inferred:
            raise NotCheckedError("the gains were not recorded; no motor grew weaker inside the window")
        if not found and (law.known & (abs(law.asked) > 3 * law.noise_nm)).any(axis=1).sum() < LEAST_LOADED_SAMPLES:
            raise NotCheckedError("hardly any torque was asked of the motors")
        return found

    def disturbances(self, cause: Cause) -> Sequence[Disturbance]:
        return loss_disturbances(cause)


def _confidence(found: TorqueDeparture) -> Confidence:
    if found.weak and found.given_nm > found.asked_nm:  # It followed commands other than those that were fitted.
        return "low"
    clear = found.kind in ("cap", "offset") or found.size <= 0.7
    if clear and found.explained >= 0.7 and found.outside_s >= 0.1:
        return "high"
    least_s = 0.06 if found.end_s is None else 0.15  # A glitch in the timing passes, and a fault mostly stays.
    return "medium" if found.explained >= 0.6 and found.outside_s >= least_s else "low"


def _evidence(found: TorqueDeparture) -> str:
    return (
        f"For {found.outside_s:.2f} s in all, its torque was outside what a healthy motor gives: typically "
        f"{found.given_nm:.1f} N m where the PD law asked for {found.asked_nm:.1f} N m."
    )


def _weak(found: TorqueDeparture) -> Cause:
    capped = found.kind == "cap"
    return Cause(
        "weak_motor",
        f"{found.joint} {loss_in_words(found)}",
        _evidence(found),
        "Check that motor's torque limit, its driver and its cable." if capped else "Check that motor and its cable.",
        _confidence(found),
        found.joint,
        found.time_s,
        found.end_s,
        found.size,
        "N m" if capped else "share",
        loss_details([found]),
        found.plot,
    )


def _many(weak: Sequence[TorqueDeparture]) -> Cause:
    clearest = max(weak, key=lambda each: each.outside_s * each.explained)
    alike = [each for each in weak if (each.kind == "cap") == (clearest.kind == "cap")]
    size = float(np.median([each.size for each in alike]))
    amount = f"typically {size:.1f} N m at most" if clearest.kind == "cap" else f"typically {100 * size:.0f} % of it"
    # Where the recorded gains or times are wrong, every motor is off the law, but no one number says by how much.
    fits = np.median([each.explained for each in weak]) >= 0.75
    return Cause(
        "weak_motor",
        f"{len(weak)} motors gave less torque than was asked of them, {amount}",
        f"They are {name_some([each.joint for each in weak])}. The clearest is {clearest.joint}. {_evidence(clearest)}",
        "So many motors don't fail at once. Check the battery, the power cables, any torque limit that is set, and "
        "whether the robot's firmware switched to damping by itself.",
        "medium" if fits and _confidence(clearest) == "high" and clearest.outside_s >= 0.2 else "low",
        None,
        earliest_s(weak),
        size=size,
        unit="N m" if clearest.kind == "cap" else "share",
        details=loss_details(weak),
        plot=clearest.plot,
    )


def _offset(found: TorqueDeparture) -> Cause:
    return Cause(
        "encoder_offset",
        f"{found.joint} reported an angle {found.size:+.2f} rad off the one that its motor followed",
        f"{_evidence(found)} The difference is a constant angle times kp.",
        "Calibrate that joint's zero, and check any offset that your software adds to its angle or its target.",
        _confidence(found),
        found.joint,
        found.time_s,
        found.end_s,
        found.size,
        "rad",
        plot=found.plot,
    )
