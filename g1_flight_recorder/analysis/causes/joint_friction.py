"""A joint that drags or is locked. The same check finds a motor that reports more torque than it gives."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from g1_flight_recorder.analysis.body.frames import FRAME_S
from g1_flight_recorder.analysis.body.search import BodyFinding
from g1_flight_recorder.analysis.body.survey import BodyStretch, in_each_stretch
from g1_flight_recorder.analysis.diagnosis.cause import Array, Cause, CausePlot, Detector
from g1_flight_recorder.analysis.diagnosis.view import IncidentView
from g1_flight_recorder.sim.disturbances import JointDrag, JointLock

# A healthy gear may take this torque, and this share of its motor's limit on top: a real Go2's knee takes 2.5 N m.
HEALTHY_NM, HEALTHY_SHARE = 1.0, 0.045
# Friction that sets in during the recording counts from this share of that.
SETTING_IN_SHARE = 0.6
# A joint that stays within this angle, or below this speed, is not moving.
STILL_RAD, STILL_RAD_S = 0.03, 0.2
LEAST_S = 0.2
# Torque constants differ by a few per cent. A motor that gives less than this share of what it reports is weak.
WEAK_SHARE = 0.65
_CREEPS_RAD_S = 1.0


class JointFriction(Detector):
    """A torque on one joint that its motor did not give, and that works against its motion."""

    name, title = "joint_friction", "friction in a joint"
    brings = ("trip", "slip", "push", "tether")
    follows_a_fall = follows_a_stumble = True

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

        angles_rad, speeds_rad_s = frames.angles_rad[rows, joint], frames.speeds_rad_s[rows, joint]
        if _is_locked(angles_rad[3:], speeds_rad_s[3:], lost[3:]):
            # A steady torque on a joint at rest may be the model's error, and a healthy gear holds a little.
            if not start and (lost.std() < least_nm / 2 or np.quantile(abs(lost), 0.95) < 1.3 * least_nm):
                return None
            most_nm = float(abs(lost).max())
            return cause(
                self.name,
                f"{name} was locked at {np.median(angles_rad):.2f} rad",
                f"It hardly moved, although up to {most_nm:.1f} N m acted on it.",
                advice=advice + "Look for a jammed gear, a trapped cable or a locking bracket.",
                details={"locked": True, "held_nm": most_nm},
            )

        missing = float(lost @ motor_nm / (motor_nm @ motor_nm + 1e-9))
        drag = _fit_drag(lost, frames.direction[rows, joint], speeds_rad_s)
        by_share = float(abs(lost - missing * motor_nm).mean() / abs(lost).mean())
        if by_share < min(drag.misfit, 0.35) and WEAK_SHARE > 1 - missing > -0.2:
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
        # Friction only takes energy, and acts both ways. A stop, or something that the limb leans on, does neither.
        takes_energy = lost @ speeds_rad_s > 0.8 * abs(lost * speeds_rad_s).sum()
        one_way = abs(np.sign(lost_nm[large]).mean()) > 0.9 and len(rows) * FRAME_S > 1
        if drag.size_nm < least_nm or one_way or not takes_energy:
            return None
        return cause(
            self.name,
            f"{name} dragged with {drag.size_nm:.1f} N m of friction",
            f"The robot's motion fits its model only with a torque against that joint's motion: {drag.dry_nm:.1f} N m, "
            f"and {drag.damping_nm_s:.2f} N m more for each rad/s. A healthy joint takes less than {least_nm:.1f} N m.",
            advice=advice + "Look for a worn gear or bearing, and for a cover or a cable that rubs.",
            size=drag.size_nm,
            unit="N m",
            details={"locked": False, "dry_nm": drag.dry_nm, "damping_nm_s": drag.damping_nm_s},
        )

    def disturbances(self, cause: Cause) -> Sequence[JointDrag | JointLock]:
        if cause.details["locked"]:
            return [JointLock(start_s=cause.time_s, joint=str(cause.joint))]
        dry_nm, damping_nm_s = cause.details["dry_nm"], cause.details["damping_nm_s"]
        return [JointDrag(start_s=cause.time_s, joint=cause.joint, size=dry_nm, damping_nm_s=damping_nm_s)]


def _is_locked(angles_rad: Array, speeds_rad_s: Array, lost_nm: Array) -> bool:
    """A lock may creep, or give a little as a stiff spring does."""
    travel_rad = np.ptp(np.quantile(angles_rad, [0.05, 0.95]))
    creeps = np.quantile(abs(speeds_rad_s), 0.95) < STILL_RAD_S
    gives = travel_rad < 5 * STILL_RAD and (creeps or np.corrcoef(angles_rad, lost_nm)[0, 1] > 0.8)
    return bool(travel_rad < STILL_RAD or gives)


class _Drag(NamedTuple):
    dry_nm: float = 0.0
    damping_nm_s: float = 0.0
    size_nm: float = 0.0
    misfit: float = 1.0


def _fit_drag(lost_nm: Array, direction: Array, speeds_rad_s: Array) -> _Drag:
    """At rest, dry friction takes any torque up to its own, and a joint may creep. So slow frames are left out."""
    from scipy.optimize import nnls

    moves = abs(direction) > 0.9
    if moves.sum() < 3:
        return _Drag()
    moves &= abs(speeds_rad_s) >= min(float(np.median(abs(speeds_rad_s[moves]))), _CREEPS_RAD_S)
    laws = np.column_stack([direction, speeds_rad_s])
    dry_nm, damping_nm_s = nnls(laws[moves], lost_nm[moves])[0]
    sliding_nm = laws @ [dry_nm, damping_nm_s]
    most_nm = np.maximum(abs(sliding_nm), dry_nm)
    taken_nm = np.where(moves, sliding_nm, np.where(lost_nm * direction < 0, 0, lost_nm.clip(-most_nm, most_nm)))
    misfit = abs(lost_nm - taken_nm).mean() / abs(lost_nm).mean()
    return _Drag(float(dry_nm), float(damping_nm_s), float(np.median(abs(sliding_nm[moves]))), float(misfit))
