"""Commands took too long to reach the motors."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from g1_flight_recorder.analysis.causes._delays import LATE_COMMAND_S, OF_A_LATE_LOOP, command_delays
from g1_flight_recorder.analysis.diagnosis.cause import Cause, CausePlot, Confidence, Detector
from g1_flight_recorder.analysis.diagnosis.view import IncidentView
from g1_flight_recorder.sim.disturbances import ActuatorDelay, Disturbance

SURELY_LATE_S = 0.02


class ActuatorLatency(Detector):
    """The delay is that from a command's message to the first state that shows its torque."""

    name, title = "actuator_latency", "late commands"
    brings = OF_A_LATE_LOOP
    follows_a_fall = True

    def detect(self, view: IncidentView) -> Sequence[Cause]:
        time_s, delay_s, blur_s, late = view.shared(command_delays)
        view.measurements["actuator_delay_s"] = max(
            late.size_s if late and late.end_s is None else float(np.median(delay_s)), 0.0
        )
        if not late:
            return []
        confidence: Confidence = "high" if late.size_s >= SURELY_LATE_S + blur_s and late.samples >= 5 else "medium"
        during_s = delay_s[(time_s >= (late.time_s or -np.inf)) & (delay_s > LATE_COMMAND_S)]
        if np.mean(abs(during_s - np.median(during_s)) < 0.5 * late.size_s) < 0.5:
            confidence = "low"  # The shifts that fit best are all over the place, as they are by chance.
        before = (
            f"Before that it took {1e3 * late.usual_s:.0f} ms." if late.usual_s else "A healthy robot takes 4 to 6 ms."
        )
        return [
            Cause(
                self.name,
                f"Commands took {1e3 * late.size_s:.0f} ms to reach the motors",
                f"The torques fit the PD law only with the commands taken {1e3 * late.size_s:.0f} ms late. {before}",
                "Look for a queue or a slow link between the controller and the motors, such as Wi-Fi or a bridge. "
                "If the delay has to stay, train with it.",
                confidence,
                time_s=late.time_s,
                end_s=late.end_s,
                size=late.size_s,
                unit="s",
                plot=CausePlot(
                    "From a command to its torque", "ms", time_s, {"delay": 1e3 * delay_s}, 1e3 * LATE_COMMAND_S
                ),
            )
        ]

    def disturbances(self, cause: Cause) -> Sequence[Disturbance]:
        return [ActuatorDelay(size=cause.size or 0, **cause.schedule)]
