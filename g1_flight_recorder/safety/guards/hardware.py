"""What Unitree advises watching on a G1, with its limits (terminations.hpp in unitree_sdk2)."""

from __future__ import annotations

import numpy as np

from g1_flight_recorder.profile.safety import StateSettings
from g1_flight_recorder.safety.guards.base import Guard, LimitGuard
from g1_flight_recorder.safety.latch import ChangeDetail
from g1_flight_recorder.safety.samples import Samples


class JointSpeed(LimitGuard):
    """Any joint turns too fast."""

    signals = ("joint_velocity",)
    unit = "rad/s"
    default_limit = 10.0


class Gyro(LimitGuard):
    """The base turns too fast about any axis."""

    signals = ("angular_velocity",)
    unit = "rad/s"
    default_limit = 6.0


class CasingTemperature(LimitGuard):
    """A motor's casing is too hot."""

    signals = ("casing_temperature",)
    unit = "degC"
    default_limit = 85.0


class WindingTemperature(LimitGuard):
    """A motor's winding is too hot."""

    signals = ("winding_temperature",)
    unit = "degC"
    default_limit = 120.0


class Battery(LimitGuard):
    """The charge is low."""

    signals = ("battery_charge",)
    unit = "%"
    default_limit = 20.0
    is_floor = True


class MotorFault(Guard[StateSettings]):
    """A motor reports a fault code."""

    signals = ("motor_fault",)

    def observe(self, samples: Samples) -> None:
        if not (signal := samples.get("motor_fault")):
            return
        codes, latch = signal.values.reshape(len(samples.times_ns), -1), self.latch(samples.source, "motor_fault")

        def explain(row: int) -> ChangeDetail:
            column = int(np.flatnonzero(codes[row])[0])
            motor, code = signal.labels[column] if signal.labels else f"motor {column}", codes[row, column].item()
            robot = self.profile.robot.resolve()
            fault = robot.describe_fault(code) if robot and isinstance(code, int) else f"the fault code {code}"
            return ChangeDetail(f"{motor} reports {fault}", motor, float(code))

        if codes.any():
            latch.judge(samples.times_ns, [bool(row.any()) for row in codes], explain)
        else:
            latch.all_well(samples.times_ns)
