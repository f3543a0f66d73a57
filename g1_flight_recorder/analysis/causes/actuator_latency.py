"""Commands took too long to reach the motors."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from g1_common.errors import name_some
from g1_flight_recorder.analysis.causes._delays import LATE_COMMAND_S, OF_A_LATE_LOOP, command_delays
from g1_flight_recorder.analysis.diagnosis.cause import Cause, CausePlot, Confidence, Detector
from g1_flight_recorder.analysis.diagnosis.view import IncidentView
from g1_flight_recorder.analysis.motors.law import joint_delays, motor_law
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
            return self._of_some_joints(view, view.measurements["actuator_delay_s"], blur_s)
        confidence: Confidence = "high" if late.size_s >= SURELY_LATE_S + blur_s and late.samples >= 5 else "medium"
        during_s = delay_s[(time_s >= (late.time_s or -np.inf)) & (delay_s > LATE_COMMAND_S)]
        if np.mean(abs(during_s - np.median(during_s)) < 0.5 * late.size_s) < 0.5:
            confidence = "low"  # The shifts that fit best are all over the place, as they are by chance.
        before = (
            f"Earlier, commands took {1e3 * late.usual_s:.0f} ms."
            if late.usual_s
            else "A healthy robot takes 4 to 6 ms."
        )
        return [
            Cause(
                self.name,
                f"Commands took {1e3 * late.size_s:.0f} ms to reach the motors",
                f"The torques match the commands that were sent {1e3 * late.size_s:.0f} ms earlier. {before}",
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

    def _of_some_joints(self, view: IncidentView, usual_s: float, blur_s: float) -> list[Cause]:
        """A limb has a bus of its own, which can be late by itself."""
        law, delays_s = view.shared(motor_law), view.shared(joint_delays)
        columns = np.flatnonzero(delays_s > usual_s + SURELY_LATE_S + blur_s)
        if not len(columns):
            return []
        joints, size_s = [view.joints[column] for column in columns], float(np.median(delays_s[columns]))
        lines = {"asked": law.asked[:, columns[0]], "given": law.torque[:, columns[0]]}
        return [
            Cause(
                self.name,
                f"Commands took {1e3 * size_s:.0f} ms to reach {name_some(joints, 3)}",
                f"The torque matches the commands that were sent that much earlier. The other joints take "
                f"{1e3 * usual_s:.0f} ms.",
                "Check the bus and the cable of that limb, and any filter that your software applies to its targets.",
                "medium",
                joints[0] if len(joints) == 1 else None,
                size=size_s,
                unit="s",
                details={"joints": joints},
                plot=CausePlot(f"Torque of {joints[0]}", "N m", law.time_s, lines),
            )
        ]

    def explains(self, cause: Cause, other: Cause) -> bool:
        # A late torque is out of step with the one that was asked for, which can look like a share of it.
        is_late = other.name == "weak_motor" and other.joint in cause.details.get("joints", ())
        return is_late or super().explains(cause, other)

    def disturbances(self, cause: Cause) -> Sequence[Disturbance]:
        return [] if "joints" in cause.details else [ActuatorDelay(size=cause.size or 0, **cause.schedule)]
