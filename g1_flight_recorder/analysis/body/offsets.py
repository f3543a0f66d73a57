"""The offsets of encoders and of the IMU that were found, and what shows them."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from g1_flight_recorder.analysis.body.search import BodyFinding
from g1_flight_recorder.analysis.body.survey import BodyStretch
from g1_flight_recorder.analysis.diagnosis.cause import CausePlot, Confidence

OF_THE_IMU = ("mount", "attitude", "horizon")
# A healthy robot's zeros, and the floor that it stands on, are off by up to about half of this.
LEAST_RAD = 0.05
# A joint that stops further than this from its stop has met something else.
_MOST_RAD = 0.7


def offsets(stretch: BodyStretch, *kinds: str) -> Iterator[tuple[BodyFinding, float]]:
    """Each offset of these kinds that counts, with its size. A large one leaves a remainder, which doesn't count."""
    least_rad, seen = LEAST_RAD * max(1, stretch.misfit / 2), set()
    for finding in stretch.findings:
        if finding.kind in ("encoder", *OF_THE_IMU):
            size_rad, what = float(np.linalg.norm(finding.values)), finding.part if finding.kind == "encoder" else -1
            if finding.kind in kinds and what not in seen and size_rad > max(least_rad, 4 * finding.errors.max()):
                yield finding, size_rad
            least_rad = max(least_rad, 0.6 * size_rad)
            seen.add(what)


def misplaced_stops(stretch: BodyStretch) -> Iterator[tuple[BodyFinding, float, float]]:
    """Each joint that moved freely on one side of an angle and was stopped there: that angle, and its true stop."""
    for finding in stretch.findings:
        if finding.kind == "torque":
            rows = np.flatnonzero(stretch.valid[finding.frames]) + finding.frames.start
            torque_nm, angles_rad = finding.values[rows], stretch.frames.angles_rad[:, finding.part]
            pressed = rows[abs(torque_nm) > 0.05 * stretch.strength_nm[finding.part]]
            if len(pressed) < 10 or abs(side := -np.sign(finding.values[pressed]).mean()) < 0.95:
                continue
            joint, at_rad = stretch.robot.joints[finding.part], float(np.median(angles_rad[pressed]))
            stop_rad, beyond_rad = joint.upper_rad if side > 0 else joint.lower_rad, (angles_rad[rows] - at_rad) * side
            stays = (
                np.ptp(np.quantile(angles_rad[pressed], [0.1, 0.9])) < LEAST_RAD and beyond_rad.max() < 2 * LEAST_RAD
            )
            if stays and beyond_rad.min() < -2 * LEAST_RAD and 2 * LEAST_RAD < abs(at_rad - stop_rad) < _MOST_RAD:
                yield finding, at_rad, stop_rad


def offset_confidence(stretch: BodyStretch, finding: BodyFinding, size_rad: float) -> Confidence:
    """Feet that never leave their place may just stand on something uneven, or be pressed askew by someone's hands."""
    stepped = stretch.stepped(finding.frames)
    held = not stepped and any(each.kind == "force" and each.score > finding.score for each in stretch.findings)
    lead = np.inf if finding.kind in OF_THE_IMU and finding.rival and finding.rival[0] in OF_THE_IMU else finding.lead
    clear = stepped and finding.score > 40 and lead > 15 and size_rad > 1.5 * LEAST_RAD
    return stretch.confidence(clear=clear, likely=finding.score > 12 and not held)


def offset_plot(stretch: BodyStretch) -> CausePlot:
    """The tilt of the soles, or for round feet how far those that stand are from one level."""
    if np.isfinite(stretch.sole_tilt_rad).any():
        lines = dict(zip(stretch.foot_names, stretch.sole_tilt_rad.T, strict=True))
        return CausePlot("Tilt that each standing sole seems to have", "rad", stretch.frames.time_s, lines, LEAST_RAD)
    lines = dict(zip(stretch.foot_names, np.where(stretch.feet.loaded, stretch.feet.height_m, np.nan).T, strict=True))
    return CausePlot("Height that each standing foot seems to have", "m", stretch.frames.time_s, lines)


def sole_evidence(stretch: BodyStretch, finding: BodyFinding) -> str:
    """A sentence on the soles while an offset acted, or nothing if they don't show it."""
    tilts = [
        f"{name} by {np.nanmedian(tilt_rad):.2f} rad"
        for name, tilt_rad in zip(stretch.foot_names, stretch.sole_tilt_rad[finding.frames].T, strict=True)
        if np.isfinite(tilt_rad).sum() > 2 and np.nanmedian(tilt_rad) > LEAST_RAD / 2
    ]
    return f"A sole that must have been flat on the floor seems tilted: {', and '.join(tilts)}. " if tilts else ""
