"""A NaN or an infinity."""

from __future__ import annotations

import numpy as np

from g1_flight_recorder.profile import Profile
from g1_flight_recorder.profile.safety import GuardSettings
from g1_flight_recorder.safety.guards.base import LARGEST, Guard
from g1_flight_recorder.safety.latch import Latch
from g1_flight_recorder.safety.samples import Samples

# Not joint_torque: drivers with no torque sensor publish NaN for it.
_MEASURED = (
    "orientation",
    "angular_velocity",
    "linear_acceleration",
    "joint_position",
    "joint_velocity",
    "base_position",
    "base_velocity",
)
_COMMANDED = (
    "observation",
    "raw_action",
    "composed_action",
    "applied_action",
    *(f"commanded_{part}" for part in ("position", "velocity", "effort", "kp", "kd")),
)


class NonFinite(Guard[GuardSettings]):
    """In what the robot measures, what the policy sees and says, and what is commanded."""

    signals = _MEASURED + _COMMANDED
    revokes_to = "baseline"

    def __init__(self, name: str, settings: GuardSettings, profile: Profile) -> None:
        super().__init__(name, settings, profile)
        self._last: dict[str, tuple[object, list[Latch]]] = {}

    def observe(self, samples: Samples) -> None:
        shape = samples.finite_shape()
        last_shape, latches = self._last.get(samples.source, (None, []))
        if shape and shape is last_shape:  # Reading each signal would cost more than all other guards together.
            for latch in latches:
                latch.all_well(samples.times_ns)
            return
        latches = []
        self._last[samples.source] = (shape, latches)
        for name in self.signals:
            if signal := samples.get(name):
                latch = self.latch(samples.source, name, on_commands=name in _COMMANDED)
                latches.append(latch)
                if np.count_nonzero(np.isfinite(signal.values)) == signal.values.size:
                    latch.all_well(samples.times_ns)
                else:
                    latch.bound(samples.times_ns, signal, -LARGEST, LARGEST, 0.0, "")

    def missing(self) -> str:
        return "a sensor value, a policy step or a command"
