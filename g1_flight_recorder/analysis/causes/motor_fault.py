"""A motor reported a fault code."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from g1_flight_recorder.analysis.causes._torque_loss import loss_details, loss_disturbances, loss_in_words, weak_joints
from g1_flight_recorder.analysis.diagnosis.cause import Cause, CausePlot, Detector, NotCheckedError
from g1_flight_recorder.analysis.diagnosis.view import IncidentView
from g1_flight_recorder.sim.disturbances import Disturbance


class MotorFaultCode(Detector):
    """A code counts most where that motor also lacked torque. An impact raises codes too."""

    name, title = "motor_fault", "a motor's fault code"
    brings = ("slip", "trip")
    rests_on_timing = False

    def detect(self, view: IncidentView) -> Sequence[Cause]:
        if not view.has("motor_fault"):
            raise NotCheckedError("the motors' fault codes were not recorded")
        robot, weak, found = view.reading.robot, weak_joints(view), []
        codes = np.nan_to_num(view.by_joint("motor_fault")).astype(np.int64) & ~(robot.warning_bits if robot else 0)
        for column in np.flatnonzero(codes.any(axis=0)):
            joint, rows = view.joints[column], np.flatnonzero(codes[:, column])
            code, loss = int(codes[rows[0], column]), weak.get(joint)
            meaning = robot.describe_fault(code) if robot else f"{code:#x}"
            effect = f"It {loss_in_words(loss)}." if loss else "It was not seen to lack torque."
            lines = {"fault code set": (codes[:, column] != 0).astype(np.float64)}
            found.append(
                Cause(
                    "motor_fault",
                    f"{joint} reported a fault: {meaning}",
                    f"The code was set in {len(rows)} of {len(codes)} states. {effect}",
                    "Restart the robot. If the code comes back, check that motor, its driver and its cable.",
                    "high" if loss or rows[0] else "medium",
                    joint,
                    float(view.time_s[rows[0]]) if rows[0] else None,
                    float(view.time_s[rows[-1]]) if rows[-1] < len(codes) - 1 else None,
                    details={"code": code, **loss_details([loss] if loss else [])},
                    plot=loss.plot if loss else CausePlot(f"Fault of {joint}", "", view.time_s, lines),
                    harmless=not (loss or rows[0]),
                )
            )
        return found

    def explains(self, cause: Cause, other: Cause) -> bool:
        if other.name in ("weak_motor", "sensor_dropout", "joint_friction", "encoder_offset"):
            return other.joint == cause.joint or (other.name == "weak_motor" and other.joint is None)
        return not cause.harmless and super().explains(cause, other)

    def disturbances(self, cause: Cause) -> Sequence[Disturbance]:
        return loss_disturbances(cause)
