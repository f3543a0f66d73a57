"""A motor was so hot that it held torque back, or was past the temperature at which it may."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from g1_flight_recorder.analysis.causes._torque_loss import loss_details, loss_disturbances, loss_in_words, weak_joints
from g1_flight_recorder.analysis.diagnosis.cause import Array, Cause, CausePlot, Detector, NotCheckedError
from g1_flight_recorder.analysis.diagnosis.view import IncidentView
from g1_flight_recorder.analysis.motors.departures import TorqueDeparture
from g1_flight_recorder.sim.disturbances import Disturbance

# Unitree's SDK advises going passive at these. A profile's guard can set others.
LIMITS_C = {"winding": 120.0, "casing": 85.0}
# A weak motor is taken to be held back by heat from this share of the limit on, if it is also hotter than most.
WARM_SHARE, WARMER_THAN_MOST_C = 0.75, 15.0
# One sample can be garbled.
LEAST_SAMPLES = 3


class Overheat(Detector):
    """Heat counts most where the same motor lacked torque."""

    name, title = "overheat", "heat"
    brings = ("slip", "trip")
    rests_on_timing = False

    def detect(self, view: IncidentView) -> Sequence[Cause]:
        measured = {part: view.by_joint(name) for part in LIMITS_C if view.has(name := f"{part}_temperature")}
        measured = {part: values for part, values in measured.items() if np.nan_to_num(values).any()}
        if not measured:
            raise NotCheckedError("the motors' temperatures were not recorded")
        weak, found = weak_joints(view), {}
        for part, values_c in measured.items():
            guard = getattr(view.reading.manifest.profile.guards, f"{part}_temperature")
            limit_c = guard.limit if guard and guard.limit is not None else LIMITS_C[part]
            peaks_c = np.sort(np.nan_to_num(values_c), axis=0)[-min(LEAST_SAMPLES, len(values_c))]
            warm_c = max(WARM_SHARE * limit_c, np.median(peaks_c) + WARMER_THAN_MOST_C)
            for joint, column_c, peak_c in zip(view.joints, values_c.T, peaks_c.tolist(), strict=True):
                if joint not in found and peak_c >= (min(warm_c, limit_c) if joint in weak else limit_c):
                    found[joint] = _hot(view, joint, part, column_c, peak_c, limit_c, weak.get(joint))
        return sorted(found.values(), key=lambda cause: -(cause.size or 0))

    def explains(self, cause: Cause, other: Cause) -> bool:
        if other.name in ("weak_motor", "motor_fault") and other.joint in (cause.joint, None):
            return bool(cause.details["losses"]) or other.name == "motor_fault"
        return bool(cause.details["losses"]) and super().explains(cause, other)

    def disturbances(self, cause: Cause) -> Sequence[Disturbance]:
        return loss_disturbances(cause)


def _hot(
    view: IncidentView,
    joint: str,
    part: str,
    values_c: Array,
    peak_c: float,
    limit_c: float,
    weak: TorqueDeparture | None,
) -> Cause:
    first = int((values_c >= limit_c).argmax())
    effect = f"It {loss_in_words(weak)}." if weak else "It was not seen to lack torque."
    return Cause(
        "overheat",
        f"{joint} overheated to {peak_c:.0f} °C" + (f" and {loss_in_words(weak)}" if weak else ""),
        f"Its {part} went from {values_c[0]:.0f} to {peak_c:.0f} °C, where the limit is {limit_c:.0f} °C. {effect}",
        "Let it cool. Then lower the load on that joint: a stance that needs less torque, or lower gains.",
        "high" if weak else "medium",
        joint,
        weak.time_s if weak else float(view.time_s[first]) if first else None,
        size=peak_c,
        unit="degC",
        details=loss_details([weak] if weak else []),
        plot=CausePlot(f"Temperature of {joint}", "°C", view.time_s, {part: values_c}, limit_c),
        harmless=not weak,
    )
