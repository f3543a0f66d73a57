"""A swinging foot that hit something."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from g1_flight_recorder.analysis.body.forces import plain
from g1_flight_recorder.analysis.body.survey import BodyStretch, in_each_stretch
from g1_flight_recorder.analysis.diagnosis.cause import Cause, CausePlot, Detector
from g1_flight_recorder.analysis.diagnosis.view import IncidentView
from g1_flight_recorder.sim.disturbances import CaughtFoot

# Hits that follow each other within this are one trip.
ONE_TRIP_S = 1.5
# A foot is simulated as caught for at least this long, and is caught a little early so that it is the same step.
_LEAST_CAUGHT_S, _EARLY_S = 0.1, 0.04


class Trip(Detector):
    """A level force that stops a foot, and is more than friction with the floor could give."""

    name, title = "trip", "a trip"
    brings = ("slip", "push", "tether", "trip", "joint_friction")
    follows_a_fall = follows_a_stumble = True

    def detect(self, view: IncidentView) -> Sequence[Cause]:
        # A robot that is already thrashing kicks its own legs, and whatever else is near.
        found = in_each_stretch(view, self._find)
        return [
            replace(each, confidence="low") if view.upset_before(each.start_s - _EARLY_S) else each for each in found
        ]

    def _find(self, stretch: BodyStretch) -> Iterator[Cause]:
        feet, time_s, free_s = stretch.feet, stretch.frames.time_s, -np.inf
        for block in feet.blocks:
            start_s, end_s = float(time_s[block.frames.start]), float(time_s[block.frames.stop - 1])
            again, free_s = start_s < free_s, end_s + ONE_TRIP_S
            if again:
                continue
            link, size_n = stretch.foot_names[block.foot], float(np.linalg.norm(block.force_n))
            hits = [each for each in feet.blocks if start_s <= time_s[each.frames.start] < free_s]
            hardest_n = max(feet.beyond_friction_n[each.frames, each.foot].max() for each in hits)
            lines = dict(zip(stretch.foot_names, map(stretch.shown, feet.beyond_friction_n.T), strict=True))
            yield Cause(
                self.name,
                f"{link} hit something as it swung, with {size_n:.0f} N",
                f"It came at {block.speed_m_s:.1f} m/s, {100 * block.height_m:.0f} cm above the lowest foot, and was "
                "stopped by a level force that friction with the floor can't give.",
                "Look for an edge, a cable or a mat where it happened. If the robot has to cross such things, train "
                "it on rough ground, with a reward for lifting its feet.",
                stretch.confidence(clear=hardest_n > 2.5 * feet.blocking_n, likely=hardest_n > 1.3 * feet.blocking_n),
                time_s=start_s,
                end_s=end_s,
                size=size_n,
                unit="N",
                details={"link": link, "direction": plain(block.force_n / size_n), "height_m": float(block.height_m)},
                plot=CausePlot(
                    "Level force on each foot beyond what friction can give", "N", time_s, lines, feet.blocking_n
                ),
            )

    def disturbances(self, cause: Cause) -> Sequence[CaughtFoot]:
        # The measured force is smoothed, and an obstacle gives whatever it takes, so no limit is put on it.
        # An edge stays where it is. A doubtful hit may have been the robot's own leg, which does not.
        caught_s = max((cause.end_s or 0) - cause.start_s, _LEAST_CAUGHT_S) + _EARLY_S
        duration_s = caught_s if cause.confidence == "low" else None
        return [CaughtFoot(start_s=cause.start_s - _EARLY_S, duration_s=duration_s, link=cause.details["link"])]
