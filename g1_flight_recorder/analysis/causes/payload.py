"""Mass that the robot's model doesn't have."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from g1_flight_recorder.analysis.body.forces import force_events, plain
from g1_flight_recorder.analysis.body.survey import BodyStretch, in_each_stretch
from g1_flight_recorder.analysis.diagnosis.cause import Cause, CausePlot, Detector
from g1_flight_recorder.analysis.diagnosis.view import IncidentView
from g1_flight_recorder.robots.legs import GRAVITY_M_S2
from g1_flight_recorder.sim.disturbances import AddedMass

# The least payload, as a share of the robot's mass. A real G1 is 5 % heavier than its model, and each of its hands
# may add 2 %. Mass that arrives during the recording is no such error.
ON_THE_BODY_SHARE, ON_A_LIMB_SHARE, ARRIVING_SHARE = 0.11, 0.04, 0.03
_MAX_LEVER_M = 0.5
_ADVICE = (
    "Take the load off, or train with at least this much added mass on {link}. "
    "If it belongs to the robot, add it to the model that robot.model names."
)


class Payload(Detector):
    """A mass on one link, which weighs and has to be accelerated."""

    name, title = "payload", "a payload"
    brings = ("trip",)
    follows_a_fall = True

    def detect(self, view: IncidentView) -> Sequence[Cause]:
        return in_each_stretch(view, lambda stretch: [*self._masses(stretch)] or [*self._weights(stretch)])

    def _masses(self, stretch: BodyStretch) -> Iterator[Cause]:
        least_kg = 0.0
        for finding in stretch.findings:
            if finding.kind != "mass":
                continue
            mass_kg, link = float(finding.values[0]), stretch.link_names[finding.part]
            start_s = stretch.start_s(finding.frames)
            always = ON_A_LIMB_SHARE if finding.part in stretch.limbs else ON_THE_BODY_SHARE
            least_kg = max(least_kg, stretch.mass_kg * (always if start_s is None else ARRIVING_SHARE))
            if mass_kg > max(least_kg, 3 * finding.errors[0]):
                lever_m = (finding.values[1:4] / mass_kg).clip(-_MAX_LEVER_M, _MAX_LEVER_M)
                point_m = plain(stretch.centre_in_link_m[finding.part] + lever_m)
                yield Cause(
                    self.name,
                    f"The robot carried {mass_kg:.1f} kg on {link} that its model doesn't have",
                    f"The joints' torques fit the model, of {stretch.mass_kg:.1f} kg, only with {mass_kg:.1f} ± "
                    f"{finding.errors[0]:.1f} kg more, at {point_m} m in the frame of {link}.",
                    _ADVICE.format(link=link),
                    stretch.confidence(clear=mass_kg > 1.5 * least_kg and finding.score > 20, likely=finding.score > 8),
                    time_s=start_s,
                    size=mass_kg,
                    unit="kg",
                    details={"link": link, "direction": [0.0, 0.0, -1.0], "point_m": point_m},
                    plot=_plot(stretch, least_kg),
                )
                least_kg = max(least_kg, mass_kg / 2)  # A mass that is spread out leaves a remainder on other links.

    def _weights(self, stretch: BodyStretch) -> Iterator[Cause]:
        """A load that swings, or is put on and taken off, shows as a force."""
        for event in force_events(stretch):
            mass_kg = event.size_n / GRAVITY_M_S2
            if event.nature == "payload" and mass_kg > ON_THE_BODY_SHARE * stretch.mass_kg:
                yield Cause(
                    self.name,
                    f"A load of {mass_kg:.1f} kg pulled {event.link} downwards",
                    f"For {event.duration_s:.1f} s the motors and the feet can't account for the motion. A downward "
                    f"force of {event.size_n:.0f} N on {event.link} can.",
                    _ADVICE.format(link=event.link),
                    stretch.confidence(clear=False, likely=event.finding.score > 12),
                    time_s=stretch.start_s(event.frames),
                    end_s=stretch.end_s(event.frames),
                    size=mass_kg,
                    unit="kg",
                    details=event.details(),
                    plot=event.plot(stretch),
                )

    def disturbances(self, cause: Cause) -> Sequence[AddedMass]:
        found = cause.details
        return [AddedMass(**cause.schedule, size=cause.size or 0, link=found["link"], point_m=found.get("point_m"))]


def _plot(stretch: BodyStretch, least_kg: float) -> CausePlot:
    from scipy.ndimage import median_filter

    extra_kg = median_filter(stretch.extra_load_n / GRAVITY_M_S2, 15)
    lines = {"beyond the model": stretch.shown(np.asarray(extra_kg))}
    return CausePlot("Load that the legs carried", "kg", stretch.frames.time_s, lines, least_kg)
