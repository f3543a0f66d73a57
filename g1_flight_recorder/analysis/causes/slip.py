"""A foot that slid under load, on a floor with little grip."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from g1_flight_recorder.analysis.body.feet import Slide
from g1_flight_recorder.analysis.body.forces import plain
from g1_flight_recorder.analysis.body.survey import BodyStretch, in_each_stretch
from g1_flight_recorder.analysis.diagnosis.cause import Cause, CausePlot, Detector
from g1_flight_recorder.analysis.diagnosis.view import IncidentView
from g1_flight_recorder.sim.disturbances import FloorFriction

# Rubber on a dry floor has 0.5 or more. A foot that slides on that was dragged, and the floor is not the cause.
SLIPPERY, SURELY_SLIPPERY = 0.36, 0.25
LEAST_DISTANCE_M = 0.03
# Below this friction, the direction of the force on a foot is lost in its error.
_ICY = 0.05
# A foot takes a moment to gather speed, so the simulated floor is slippery from this much earlier.
_EARLY_S = 0.2


class Slip(Detector):
    """A loaded foot that moves, held back by a small share of its load."""

    name, title = "slip", "a slippery floor"
    brings = ("trip", "push", "tether")
    follows_a_fall = follows_a_stumble = True

    def detect(self, view: IncidentView) -> Sequence[Cause]:
        found = in_each_stretch(view, self._find)
        # A real Go2's feet skid a little in a fast trot, on a floor that it copes with.
        return [
            replace(each, confidence="low") if (each.size or 0) > SURELY_SLIPPERY and not view.fell else each
            for each in found
        ]

    def _find(self, stretch: BodyStretch) -> Iterator[Cause]:
        feet, time_s = stretch.feet, stretch.frames.time_s
        slips = [slide for slide in feet.slides if _is_slip(slide)]
        if not slips or (distance_m := sum(each.distance_m for each in slips)) < LEAST_DISTANCE_M:
            return
        first, link = slips[0], stretch.foot_names[slips[0].foot]
        friction = float(np.average([each.friction for each in slips], weights=[each.distance_m for each in slips]))
        # Feet that slid as far on good grip show a robot that is thrown about.
        gripped_m = sum(
            each.distance_m for each in feet.slides if not _is_slip(each) and each.frames.start < first.frames.stop + 10
        )
        way = feet.velocity_m_s[first.frames, first.foot].sum(axis=0)
        speeds_m_s = np.where(feet.loaded, np.linalg.norm(feet.velocity_m_s, axis=2), np.nan)
        lines = dict(zip(stretch.foot_names, speeds_m_s.T, strict=True))
        yield Cause(
            self.name,
            f"{link} slipped, on a floor with a friction of about {friction:.2f}",
            f"It slid at up to {first.speed_m_s:.1f} m/s while it bore weight, and the floor held it back with only "
            f"{first.friction:.0%} of its load. The feet slid {100 * distance_m:.0f} cm in all.",
            "Clean the floor and the soles, and check the soles for wear. If the robot has to walk there, train it "
            f"with friction down to {friction:.2f}.",
            stretch.confidence(
                clear=distance_m > 4 * LEAST_DISTANCE_M and friction < SURELY_SLIPPERY and gripped_m < distance_m / 4,
                likely=distance_m > 2 * LEAST_DISTANCE_M and gripped_m < distance_m,
            ),
            time_s=float(time_s[first.frames.start]),
            size=friction,
            unit="friction",
            details={
                "link": link,
                "direction": plain(np.append(way, 0) / np.linalg.norm(way)),
                "distance_m": distance_m,
            },
            plot=CausePlot("Speed of each foot while it bears weight", "m/s", time_s, lines, feet.sliding_m_s),
        )

    def disturbances(self, cause: Cause) -> Sequence[FloorFriction]:
        return [FloorFriction(start_s=cause.start_s - _EARLY_S, size=cause.size or 0)]


def _is_slip(slide: Slide) -> bool:
    return slide.friction < SLIPPERY and slide.against > (0 if slide.friction < _ICY else 0.6)
