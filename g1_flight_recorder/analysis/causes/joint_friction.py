"""A joint that drags or is locked. The same check finds a motor that reports more torque than it gives."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from g1_flight_recorder.analysis.body.frames import FRAME_S, Mask
from g1_flight_recorder.analysis.body.search import BodyFinding
from g1_flight_recorder.analysis.body.survey import BodyStretch, in_each_stretch
from g1_flight_recorder.analysis.diagnosis.cause import Array, Cause, CausePlot, Detector
from g1_flight_recorder.analysis.diagnosis.view import IncidentView
from g1_flight_recorder.sim.disturbances import JointDrag, JointLock

# A healthy gear may take this torque, and this share of its motor's limit on top: a real Go2's knee takes 2.5 N m.
HEALTHY_NM, HEALTHY_SHARE = 1.0, 0.045
# Friction that sets in during the recording counts from this share of that.
SETTING_IN_SHARE = 0.6
# A joint that stays within this is not moving.
STILL_RAD = 0.03
LEAST_S = 0.2
# Torque constants differ by a few per cent. A motor that gives less than this share of what it reports is weak.
WEAK_SHARE = 0.65


class JointFriction(Detector):
    """A torque on one joint that its motor did not give, and that works against its motion."""

    name, title = "joint_friction", "friction in a joint"
    brings = ("trip", "slip", "push", "tether")
    follows_a_fall = True

    def detect(self, view: IncidentView) -> Sequence[Cause]:
        return in_each_stretch(view, self._find)

    def _find(self, stretch: BodyStretch) -> Iterator[Cause]:
        seen = set()
        for finding in stretch.findings:
            if finding.kind == "torque" and finding.part not in seen and (cause := self._judge(stretch, finding)):
                seen.add(finding.part)
                yield cause

    def _judge(self, stretch: BodyStretch, finding: BodyFinding) -> Cause | None:
        frames, joint = stretch.frames, finding.part
        name, lost_nm = stretch.robot.joint_names[joint], -finding.values
        limit_nm = min(stretch.robot.torque_limit_nm[joint], 2 * stretch.strength_nm[joint])
        least_nm = (HEALTHY_NM + HEALTHY_SHARE * limit_nm) * max(1, stretch.misfit / 2)
        least_nm *= 1 if stretch.start_s(finding.frames) is None else SETTING_IN_SHARE
        rows = np.flatnonzero(stretch.valid[finding.frames]) + finding.frames.start
        large = rows[abs(lost_nm[rows]) > least_nm]
        if len(large) < 4:
            return None
        # A joint that is seldom loaded may show a fault late that was there from the start.
        start = 0 if large[0] * FRAME_S < 0.6 and finding.frames.start < 4 else max(large[0] - 5, finding.frames.start)
        rows = rows[rows >= start]
        if len(rows) * FRAME_S < LEAST_S:
            return None
        lost, motor_nm = lost_nm[rows], frames.torques_nm[rows, joint]
        lines = {"reported by the motor": frames.torques_nm[:, joint], "lost in the joint": lost_nm}
        shown = {label: stretch.shown(line) for label, line in lines.items()}
        cause = partial(
            Cause,
            joint=name,
            time_s=stretch.start_s(slice(start, None)),
            plot=CausePlot(f"Torque of {name}", "N m", frames.time_s, shown, least_nm),
            confidence=stretch.confidence(
                clear=finding.score > 30 and finding.lead > 10 and np.quantile(abs(lost), 0.8) > 1.5 * least_nm,
                likely=finding.score > 12,
            ),
        )
        advice = f"With the power off, turn {name} by hand and compare it with a good joint. "

        angles_rad = frames.angles_rad[rows, joint]
        moves = abs(frames.direction[rows, joint]) > 0.9
        if np.ptp(np.quantile(angles_rad[3:], [0.05, 0.95])) < STILL_RAD:
            # A steady torque on a joint at rest may just as well be the model's error.
            if lost.std() < least_nm / 2 and not start:
                return None
            most_nm = float(abs(lost).max())
            return cause(
                self.name,
                f"{name} was locked at {np.median(angles_rad):.2f} rad",
                f"It did not move, although up to {most_nm:.1f} N m acted on it.",
                advice=advice + "Look for a jammed gear, a trapped cable or a locking bracket.",
                details={"locked": True, "held_nm": most_nm},
            )

        missing = float(lost @ motor_nm / (motor_nm @ motor_nm + 1e-9))
        dry_nm, damping_nm_s, drag_nm = _drag(
            lost, frames.direction[rows, joint], frames.speeds_rad_s[rows, joint], moves
        )
        by_share, by_drag = (
            float(abs(lost - each).mean() / abs(lost).mean()) for each in (missing * motor_nm, drag_nm)
        )
        if by_share < min(by_drag, 0.35) and WEAK_SHARE > 1 - missing > -0.2:
            share = max(1 - missing, 0.0)
            return cause(
                "weak_motor",
                f"{name} gave {share:.0%} of the torque that it reported",
                f"The robot's motion fits its model only if {missing:.0%} of that joint's reported torque is missing.",
                advice="Check that motor and its gear. The report comes from the current, so it misses weakened "
                "magnets and a slipping gear.",
                size=share,
                unit="share",
                details={"share": share},
            )
        size_nm = float(np.median(abs(drag_nm[moves]))) if moves.sum() >= 3 else 0.0
        # A torque that only ever acts one way comes from a stop, or from something that the limb leans on.
        one_way = abs(np.sign(lost_nm[large]).mean()) > 0.9 and len(rows) * FRAME_S > 1
        if by_drag > 0.5 or size_nm < least_nm or one_way:
            return None
        return cause(
            self.name,
            f"{name} dragged with {size_nm:.1f} N m of friction",
            f"The robot's motion fits its model only with a torque against that joint's motion: {dry_nm:.1f} N m, and "
            f"{damping_nm_s:.2f} N m more for each rad/s. A healthy joint takes less than {least_nm:.1f} N m.",
            advice=advice + "Look for a worn gear or bearing, and for a cover or a cable that rubs.",
            size=size_nm,
            unit="N m",
            details={"locked": False, "dry_nm": dry_nm, "damping_nm_s": damping_nm_s},
        )

    def disturbances(self, cause: Cause) -> Sequence[JointDrag | JointLock]:
        if cause.details["locked"]:
            return [JointLock(start_s=cause.time_s, joint=str(cause.joint))]
        dry_nm, damping_nm_s = cause.details["dry_nm"], cause.details["damping_nm_s"]
        return [JointDrag(start_s=cause.time_s, joint=cause.joint, size=dry_nm, damping_nm_s=damping_nm_s)]


def _drag(lost_nm: Array, direction: Array, speeds_rad_s: Array, moves: Mask) -> tuple[float, float, Array]:
    """Dry and viscous friction, and the torque that they take. At rest, dry friction takes any torque up to its own."""
    from scipy.optimize import nnls

    if moves.sum() < 3:
        return 0.0, 0.0, np.zeros_like(lost_nm)
    laws = np.column_stack([direction, speeds_rad_s])
    dry_nm, damping_nm_s = nnls(laws[moves], lost_nm[moves])[0]
    taken_nm = np.where(moves, laws @ [dry_nm, damping_nm_s], lost_nm.clip(-dry_nm, dry_nm))
    return float(dry_nm), float(damping_nm_s), taken_nm
