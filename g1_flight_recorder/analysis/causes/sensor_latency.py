"""The policy acted on readings that were too old."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from g1_flight_recorder.analysis.causes._delays import OF_A_LATE_LOOP, LateStretch, command_delays, late_stretch
from g1_flight_recorder.analysis.causes._policy_inputs import held_readings, sensor_ages
from g1_flight_recorder.analysis.diagnosis.cause import Array, Cause, CausePlot, Confidence, Detector, NotCheckedError
from g1_flight_recorder.analysis.diagnosis.series import usual_step_s, within
from g1_flight_recorder.analysis.diagnosis.view import IncidentView
from g1_flight_recorder.sim.disturbances import Disturbance, SensorDelay

# On a wired computer the newest state is 1 to 2 ms old, and inference adds up to 10 ms.
OLD_S, SURELY_OLD_S = 0.02, 0.025
LEAST_TICKS = 8
LEAST_LATE_ON_THE_WIRE_S = 0.5


class SensorLatency(Detector):
    """The age is that of the state which the policy used, at the moment when its command came."""

    name, title = "sensor_latency", "old readings"
    brings = OF_A_LATE_LOOP
    follows_a_fall = True
    rests_on_timing = False

    def detect(self, view: IncidentView) -> Sequence[Cause]:
        on_the_wire = _late_on_the_wire(view)
        try:
            time_s, ages_s = view.shared(sensor_ages)
        except NotCheckedError:
            if not on_the_wire:
                raise
            return on_the_wire
        known = np.isfinite(ages_s)
        for first, last in held_readings(time_s, ages_s):  # That is a dropout.
            known[first + 1 : last + 1] = False
        if not known.any():
            raise NotCheckedError("the policy got no new readings")
        time_s, ages_s = time_s[known], ages_s[known]
        blur_s = usual_step_s(view.time_s) / 2 if view.has("joint_position") else 0.0
        late = late_stretch(time_s, ages_s, OLD_S + blur_s, LEAST_TICKS, view.until_s)
        view.measurements["sensor_age_s"] = late.size_s if late and late.end_s is None else float(np.median(ages_s))
        if not late:
            return on_the_wire
        how = (
            "The controller reported that age"
            if view.has("sensor_age")
            else "Only readings that old reproduce the policy's targets"
        )
        confidence: Confidence = "high" if late.size_s >= SURELY_OLD_S + blur_s else "medium"
        return [_late(late, f"{how}, in {late.samples} ticks.", confidence, time_s, ages_s)]

    def explains(self, cause: Cause, other: Cause) -> bool:
        if cause.details["on_the_wire"] and other.name in ("actuator_latency", "sensor_dropout"):
            # States that come late show each command's torque late, and leave a pause when they start to.
            return abs(other.start_s - cause.start_s) < 0.6 and (other.size or 0) < 1.5 * (cause.size or 0) + 0.01
        return super().explains(cause, other)

    def disturbances(self, cause: Cause) -> Sequence[Disturbance]:
        return [SensorDelay(size=min(cause.size or 0, 2), **cause.schedule)]


def _late(
    late: LateStretch, evidence: str, confidence: Confidence, time_s: Array, ages_s: Array, *, on_the_wire: bool = False
) -> Cause:
    before = "A few ms is usual." if late.usual_s is None else f"Before that they were {1e3 * late.usual_s:.0f} ms old."
    return Cause(
        "sensor_latency",
        f"The policy acted on readings that were {1e3 * late.size_s:.0f} ms old",
        f"{evidence} {before}",
        "Look for a queue between the robot and the policy: take the newest state, with a queue of one. Then time the "
        "inference and the sending. If the delay has to stay, train with it.",
        confidence,
        time_s=late.time_s,
        end_s=late.end_s,
        size=late.size_s,
        unit="s",
        details={"on_the_wire": on_the_wire},
        plot=CausePlot("Age of the readings", "ms", time_s, {"age": 1e3 * ages_s}, 1e3 * OLD_S),
    )


def _late_on_the_wire(view: IncidentView) -> list[Cause]:
    """States that began to come late inside the window. That needs no deployment."""
    if not view.has("joint_position"):
        return []
    source = view.reading.recorded.source_of("joint_position")
    if source.role.clock and source.capture_ns is not None and len(source.time_ns) > 50:
        blocks = np.array_split(np.arange(len(source.time_ns)), max(int(np.ptp(source.time_ns) / 1e8), 1))
        blocks = [rows for rows in blocks if len(rows) > 1 and np.ptp(source.capture_ns[rows])]
        time_s = np.array([view.reading.seconds(source.time_ns[rows[0]]) for rows in blocks])
        lags_s = np.array([(source.time_ns[rows] - source.capture_ns[rows]).min() / 1e9 for rows in blocks])
        lags_s -= lags_s[:3].min() if len(blocks) else 0
        late = late_stretch(time_s, lags_s, OLD_S, round(LEAST_LATE_ON_THE_WIRE_S / 0.1), view.until_s)
        # A simulator's clock that runs slow falls ever further behind, and a delay levels off.
        if late and late.time_s is not None and late.size_s < 0.5 and _levels_off(lags_s[time_s >= late.time_s]):
            evidence = "By the robot's own clock, the states reached the recorder that much later than before."
            confidence: Confidence = "medium" if view.fell else "low"
            return [_late(late, evidence, confidence, time_s, lags_s, on_the_wire=True)]
    with suppress(NotCheckedError):
        time_s, delays_s, _, late = view.shared(command_delays)
        if late and late.time_s is not None and late.usual_s is not None:
            rows = within(view.time_s, late.time_s - late.size_s - 0.6, late.time_s + 0.2)
            states = np.nan_to_num(np.hstack([view.by_joint(f"joint_{n}")[rows] for n in ("position", "velocity")]))
            repeated_s = (len(states) - len(np.unique(states, axis=0))) * usual_step_s(view.time_s)
            if repeated_s > 0.7 * (late.size_s - late.usual_s) + 0.004:
                late = late._replace(size_s=late.size_s - late.usual_s, usual_s=0.0)
                evidence = (
                    "The robot's states were repeated for that long, and then showed every torque that much later."
                )
                return [_late(late, evidence, "high", time_s, delays_s, on_the_wire=True)]
    return []


def _levels_off(lags_s: Array) -> bool:
    last_s = lags_s[-max(len(lags_s) // 3, 2) :]
    return bool(np.ptp(last_s) < 0.1 * lags_s.max() + 0.002)
