"""A gantry, a rope or a cable that pulls on the robot."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from g1_flight_recorder.analysis.body.forces import force_events, under_the_policy, which_way
from g1_flight_recorder.analysis.body.survey import BodyStretch, in_each_stretch
from g1_flight_recorder.analysis.diagnosis.cause import Cause, Detector
from g1_flight_recorder.analysis.diagnosis.view import IncidentView
from g1_flight_recorder.sim.disturbances import Rope

# A robot that swings on a rope is jerked by it, for less time than a person pushes.
LONGEST_JERK_S = 0.1


class Tether(Detector):
    """An outside force that lasts, and is not a weight."""

    name, title = "tether", "a rope or gantry that pulls"
    brings = ("trip", "slip")
    follows_a_fall = follows_a_stumble = True

    def detect(self, view: IncidentView) -> Sequence[Cause]:
        return under_the_policy(view, in_each_stretch(view, self._find))

    def _find(self, stretch: BodyStretch) -> Iterator[Cause]:
        for event in force_events(stretch):
            if event.nature == "tether":
                way, share = which_way(stretch, event.frames.start, event.direction), event.size_n / stretch.weight_n
                yield Cause(
                    self.name,
                    f"Something pulled {event.link} {way} with {event.size_n:.0f} N, as a rope or a gantry does",
                    f"For {event.duration_s:.1f} s the motors and the feet can't account for the motion. A force on "
                    f"{event.link} of {share:.0%} of the robot's weight can.",
                    "Give the rope and the cables slack, and move the gantry with the robot. A policy that was trained "
                    "without a rope expects its whole weight on its feet.",
                    stretch.confidence(
                        clear=event.is_clear,
                        likely=event.is_likely,
                    ),
                    time_s=stretch.start_s(event.frames),
                    end_s=stretch.end_s(event.frames),
                    size=event.size_n,
                    unit="N",
                    details=event.details(),
                    plot=event.plot(stretch),
                )

    def explains(self, cause: Cause, other: Cause) -> bool:
        if other.name == "push" and other.details["link"] == cause.details["link"]:
            during = cause.start_s <= other.start_s and (cause.end_s is None or other.start_s <= cause.end_s)
            return during and other.details["duration_s"] < LONGEST_JERK_S
        return super().explains(cause, other)

    def disturbances(self, cause: Cause) -> Sequence[Rope]:
        found = cause.details
        return [Rope(**cause.schedule, size=cause.size or 0, direction=found["direction"], link=found["link"])]
