"""A short outside force on the body."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from g1_flight_recorder.analysis.body.forces import force_events, plain, under_the_policy, which_way
from g1_flight_recorder.analysis.body.survey import BodyStretch, in_each_stretch
from g1_flight_recorder.analysis.diagnosis.cause import Cause, CausePlot, Detector
from g1_flight_recorder.analysis.diagnosis.view import IncidentView
from g1_flight_recorder.sim.disturbances import OutsideForce

# A blow that the accelerometer missed is simulated as a force of this length.
BLOW_S = 0.02
_ADVICE = (
    "Find out what touched the robot: a person, a cable or furniture. "
    "If it has to withstand this, train it with pushes of at least {change_m_s:.1f} m/s."
)


class Push(Detector):
    """A force that neither the motors nor the feet gave, or the change of velocity that one left."""

    name, title = "push", "a push"
    brings = ("trip", "slip", "tether")
    follows_a_fall = follows_a_stumble = True

    def detect(self, view: IncidentView) -> Sequence[Cause]:
        found = in_each_stretch(view, lambda stretch: [*self._measured(stretch), *self._unfelt(stretch)])
        return under_the_policy(view, found)

    def _measured(self, stretch: BodyStretch) -> Iterator[Cause]:
        for event in force_events(stretch):
            if event.nature == "push":
                impulse_n_s, way = (
                    event.size_n * event.duration_s,
                    which_way(stretch, event.frames.start, event.direction),
                )
                start_s = float(stretch.frames.time_s[event.frames.start])
                yield Cause(
                    self.name,
                    f"Something pushed {event.link} {way}, with {event.size_n:.0f} N for {event.duration_s:.2f} s",
                    f"The motors and the feet can't account for the motion. A force on {event.link} can: "
                    f"{impulse_n_s:.0f} N s in all, enough to change the robot's velocity by "
                    f"{impulse_n_s / stretch.mass_kg:.1f} m/s. A force below {event.limit_n:.0f} N would have gone "
                    "unnoticed, because the robot's model is not exact.",
                    _ADVICE.format(change_m_s=impulse_n_s / stretch.mass_kg),
                    stretch.confidence(
                        clear=event.is_clear,
                        likely=event.is_likely and impulse_n_s > 0.15 * stretch.mass_kg,
                    ),
                    time_s=start_s,
                    end_s=start_s + event.duration_s,
                    size=event.size_n,
                    unit="N",
                    details=event.details() | {"duration_s": event.duration_s, "impulse_n_s": impulse_n_s},
                    plot=event.plot(stretch),
                )

    def _unfelt(self, stretch: BodyStretch) -> Iterator[Cause]:
        feet = stretch.feet
        for jolt in feet.jolts:
            change_m_s, start_s = float(np.linalg.norm(jolt.change_m_s)), float(stretch.frames.time_s[jolt.frame])
            impulse_n_s, direction = stretch.mass_kg * change_m_s, jolt.change_m_s / change_m_s
            along_m_s = np.where(feet.loaded, -feet.felt_velocity_m_s @ direction[:2], np.nan)
            along_m_s += jolt.before_m_s @ direction[:2]
            yield Cause(
                self.name,
                f"A sudden blow sent the robot {which_way(stretch, jolt.frame, direction)} at {change_m_s:.1f} m/s",
                "The legs show a lasting jump in the body's velocity, but the accelerometer shows none. "
                "The feet did not slip, since the floor's force on them acted against the jump. A blow that is too "
                "short or too hard for the accelerometer looks like this, as does a simulator that sets a velocity.",
                _ADVICE.format(change_m_s=change_m_s),
                "medium",
                time_s=start_s,
                end_s=start_s + BLOW_S,
                size=impulse_n_s,
                unit="N s",
                details={"link": None, "direction": plain(direction), "duration_s": BLOW_S, "impulse_n_s": impulse_n_s},
                plot=CausePlot(
                    "Velocity of the body from each standing foot, minus that from the accelerometer",
                    "m/s",
                    stretch.frames.time_s,
                    dict(zip(stretch.foot_names, along_m_s.T, strict=True)),
                ),
            )

    def disturbances(self, cause: Cause) -> Sequence[OutsideForce]:
        found = cause.details
        return [
            OutsideForce(
                start_s=cause.time_s,
                duration_s=found["duration_s"],
                size=found["impulse_n_s"] / found["duration_s"],
                direction=tuple(found["direction"]),
                link=found["link"],
                torque_nm=tuple(found.get("moment_nm", (0, 0, 0))),
            )
        ]
