"""A joint whose zero is wrong."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from g1_flight_recorder.analysis.body.jumps import LEAST_JUMP_RAD
from g1_flight_recorder.analysis.body.offsets import (
    misplaced_stops,
    offset_confidence,
    offset_plot,
    offsets,
    sole_evidence,
)
from g1_flight_recorder.analysis.body.survey import BodyStretch, in_each_stretch
from g1_flight_recorder.analysis.diagnosis.cause import Cause, CausePlot, Confidence, Detector
from g1_flight_recorder.analysis.diagnosis.view import IncidentView
from g1_flight_recorder.sim.disturbances import EncoderBias

# Another joint is named too if it scores within this.
_CLOSE_SCORE = 15


class EncoderOffset(Detector):
    """An angle that must be corrected by a constant for the feet to stand on the floor and the forces to balance."""

    name, title = "encoder_offset", "an encoder's offset"
    brings = ("trip", "slip", "tether", "payload", "joint_friction", "bad_start")
    follows_a_fall = True

    def detect(self, view: IncidentView) -> Sequence[Cause]:
        return in_each_stretch(view, self._find)

    def _find(self, stretch: BodyStretch) -> Iterable[Cause]:
        found = [*self._by_stops(stretch), *self._by_fit(stretch), *self._by_jumps(stretch)]
        return {cause.joint: cause for cause in found}.values()

    def _cause(self, joint: str, offset_rad: float, evidence: str, confidence: Confidence, **more: Any) -> Cause:
        return Cause(
            self.name,
            f"{joint} read {abs(offset_rad):.2f} rad {'more' if offset_rad > 0 else 'less'} than its true angle",
            evidence,
            f"Calibrate the zero of {joint}. If it shifts again, look for a loose coupling or a gear that skips.",
            confidence,
            joint=joint,
            size=offset_rad,
            unit="rad",
            **more,
        )

    def _by_fit(self, stretch: BodyStretch) -> Iterator[Cause]:
        names = stretch.robot.joint_names
        for finding, size_rad in offsets(stretch, "encoder"):
            evidence = "The feet stand on one floor, and the forces balance, once that angle is corrected."
            if finding.rival and finding.rival[0] == "encoder" and finding.lead < _CLOSE_SCORE:
                evidence += f" An offset of {names[finding.rival[1]]} fits almost as well."
            yield self._cause(
                names[finding.part],
                float(finding.values[0]),
                sole_evidence(stretch, finding) + evidence,
                offset_confidence(stretch, finding, size_rad),
                time_s=stretch.start_s(finding.frames),
                plot=offset_plot(stretch),
            )

    def _by_jumps(self, stretch: BodyStretch) -> Iterator[Cause]:
        frames = stretch.frames
        for jump in frames.jumps[::-1]:
            joint, true_rad = stretch.robot.joint_names[jump.joint], frames.angles_rad[:, jump.joint]
            lines = {"read": true_rad + jump.size_rad * (frames.time_s >= jump.time_s), "without the jump": true_rad}
            yield self._cause(
                joint,
                jump.size_rad,
                "Its angle jumped by that much from one sample to the next and stayed there, while its speed shows no "
                "such motion.",
                "high" if abs(jump.size_rad) > 1.5 * LEAST_JUMP_RAD else "medium",
                time_s=jump.time_s,
                plot=CausePlot(f"Angle of {joint}", "rad", frames.time_s, lines),
            )

    def _by_stops(self, stretch: BodyStretch) -> Iterator[Cause]:
        for finding, at_rad, stop_rad in misplaced_stops(stretch):
            joint, frames = stretch.robot.joint_names[finding.part], stretch.frames
            lines = {"read": frames.angles_rad[:, finding.part]}
            yield self._cause(
                joint,
                at_rad - stop_rad,
                f"It moved freely up to a reading of {at_rad:.2f} rad and met a hard stop there. Its stop is at "
                f"{stop_rad:.2f} rad. Something that blocks the joint would look the same.",
                stretch.confidence(clear=False, likely=finding.score > 30),
                time_s=stretch.start_s(finding.frames),
                plot=CausePlot(f"Angle of {joint}", "rad", frames.time_s, lines, stop_rad),
            )

    def disturbances(self, cause: Cause) -> Sequence[EncoderBias]:
        return [EncoderBias(**cause.schedule, joint=str(cause.joint), size=cause.size or 0)]
