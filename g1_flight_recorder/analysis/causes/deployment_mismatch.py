"""The controller did not run the policy as its deployment describes it."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from g1_flight_recorder.analysis.causes._policy_inputs import as_clause, why_unchecked, wire_parity
from g1_flight_recorder.analysis.diagnosis.cause import Cause, CausePlot, Confidence, Detector, NotCheckedError
from g1_flight_recorder.analysis.diagnosis.commands import commands
from g1_flight_recorder.analysis.diagnosis.view import IncidentView
from g1_flight_recorder.replay.parity.wire import WireParity
from g1_flight_recorder.sim.disturbances import ChangedDeployment, Disturbance

ADVICE = "Make the controller's code or config agree with the deployment, and confirm it with `g1-incident parity`."
ADVICE_IF_NOTHING_FITS = (
    "Check that --deploy names the folder that ran. If it does, compare the controller's observation with training's, "
    "term by term."
)


class DeploymentMismatch(Detector):
    """A mistake that gives the recorded targets exactly is sure. That nothing gives them can have other causes."""

    name, title = "deployment_mismatch", "a mismatch with the deployment"
    brings = ("slip", "trip")
    follows_a_fall = True
    rests_on_timing = False

    def detect(self, view: IncidentView) -> Sequence[Cause]:
        parity = wire_parity(view)
        if parity.ok is None:
            raise NotCheckedError(why_unchecked(parity))
        if parity.ok:
            if parity.not_checked:
                left_out = "; ".join(map(as_clause, parity.not_checked))
                view.notes.append(f"The comparison with the deployed policy left out {left_out}.")
            return []
        mistake = parity.mistake
        fits = bool(mistake and mistake.deployment)
        confidence: Confidence = "high" if fits else "medium"
        if not fits and parity.mismatch_from_s is not None and not view.fell:
            confidence = "low"  # A controller may have a mode that its description leaves out, as for standing still.
        name = view.deployment.name if view.deployment else "the deployment"
        size, unit, plot = _difference(view, parity)
        return [
            Cause(
                self.name,
                f"The controller ran {name} with the wrong {mistake.kind.replace('_', ' ')}"
                if mistake and fits
                else f"The commands differ from what {name} gives",
                parity.reason,
                ADVICE if fits else ADVICE_IF_NOTHING_FITS,
                confidence,
                time_s=parity.mismatch_from_s,
                size=size,
                unit=unit,
                details={"mistake": mistake.to_json() if mistake else None},
                plot=plot,
            )
        ]

    def explains(self, cause: Cause, other: Cause) -> bool:
        kind = (cause.details["mistake"] or {}).get("kind")
        if other.name == "controller_stall":
            return kind == "rate" and "period_s" in other.details
        if other.name == "command_out_of_range":
            began_first = cause.confidence == "high" or cause.time_s is None or other.confidence == "low"
            return began_first and other.start_s >= cause.start_s
        if other.name == "bad_start":
            return kind in ("default_pose", "joint_order") or other.confidence != "high"
        return super().explains(cause, other)

    def disturbances(self, cause: Cause) -> Sequence[Disturbance]:
        mistake = cause.details["mistake"]
        if not (mistake and mistake["changes"]):
            return []
        return [ChangedDeployment(mistake=mistake["kind"], changes=mistake["changes"], start_s=cause.time_s)]


def _difference(view: IncidentView, parity: WireParity) -> tuple[float | None, str | None, CausePlot]:
    """The size, the unit and the plot of what differs: the rate, a gain, or else the targets."""
    kind, given = parity.mistake and parity.mistake.kind, parity.deployment
    if kind == "rate":
        sent = view.shared(commands)
        ticks_s = sent.time_s[sent.ticks]
        lines = {"asked": np.full(len(ticks_s) - 1, 1e3 * given.period_s), "sent": 1e3 * np.diff(ticks_s)}
        return parity.period_s, "s", CausePlot("Time between the policy's ticks", "ms", ticks_s[1:], lines)
    if kind == "gains":
        sent = view.shared(commands)
        asked = view.in_joint_order(np.array([given.kp, given.kd], float), given.robot.joint_names)
        gains = np.stack([sent.kp, sent.kd], axis=1)
        last = sent.ticks[max(int(np.searchsorted(sent.time_s[sent.ticks], min(view.until_s, 0))) - 1, 0)]
        shares = np.where(asked > 0, gains[last] / asked, np.nan)
        gain, column = np.unravel_index(np.nan_to_num(abs(shares - 1)).argmax(), shares.shape)
        lines = {"asked": np.full(len(gains), asked[gain, column]), "sent": gains[:, gain, column]}
        name, unit = (("kp", "N m/rad"), ("kd", "N m s/rad"))[gain]
        return (
            float(shares[gain, column]),
            "share",
            CausePlot(f"{name} of {view.joints[column]}", unit, sent.time_s, lines),
        )
    errors = {"largest error": np.asarray(parity.error_rad, np.float64)}
    plot = CausePlot("Targets sent against the deployment's", "rad", parity.time_s, errors)
    return (parity.max_abs_error, "rad", plot) if parity.differing_ticks else (None, None, plot)
