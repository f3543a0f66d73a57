"""A motor reports a fault code."""

from __future__ import annotations

from typing import cast

import numpy as np

from g1_flight_recorder.profile.safety import StateSettings
from g1_flight_recorder.safety.guards.base import Guard
from g1_flight_recorder.safety.joint_latches import JointLatches
from g1_flight_recorder.safety.latch import ChangeDetail, column_name
from g1_flight_recorder.safety.samples import Samples


class MotorFault(Guard[StateSettings]):
    """Any code but zero is a fault, unless it has only bits that the robot's description calls warnings."""

    name, bit = "motor_fault", 15
    settings_type = StateSettings
    signals = ("motor_fault",)

    def observe(self, samples: Samples) -> None:
        if not (signal := samples.get("motor_fault")):
            self.problem = samples.problems.get("motor_fault", self.problem)
            return
        latch = cast(JointLatches, self.latch(samples.source, "motor_fault", on_hardware=True, kind=JointLatches))
        if not signal.values.any():
            latch.all_healthy(samples.times_ns)
            return
        values, robot = signal.values.reshape(len(samples.times_ns), -1), self.robot
        codes = np.where(np.isfinite(values), values, -1).astype(np.int64)
        faulty = codes & ~(robot.warning_bits if robot else 0) != 0

        def explain(column: int, row: int) -> ChangeDetail:
            motor, code = column_name(signal.labels, column, codes.shape[1]), int(codes[row, column])
            fault = robot.describe_fault(code) if robot and robot.fault_bits and code > 0 else f"the fault {code:#x}"
            return ChangeDetail(f"{motor or 'a motor'} reports {fault}", motor, float(values[row, column]))

        latch.judge_joints(samples.times_ns, signal.labels, faulty, ~faulty, explain)
