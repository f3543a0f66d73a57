"""A NaN or an infinity."""

from __future__ import annotations

import numpy as np

from g1_flight_recorder.profile import Profile
from g1_flight_recorder.profile.safety import GuardSettings
from g1_flight_recorder.safety.guards.base import ARBITER, LARGEST, Guard
from g1_flight_recorder.safety.joint_latches import JointLatches
from g1_flight_recorder.safety.latch import ChangeDetail, Latch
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
# A NaN in an observation spreads to the actions, and is one fault.
_POLICY = "the policy"
_COMMANDED = (
    "observation",
    "raw_action",
    "composed_action",
    "applied_action",
    *(f"commanded_{part}" for part in ("position", "velocity", "effort", "kp", "kd")),
)


class NonFinite(Guard[GuardSettings]):
    """In what the robot measures, what the policy sees and says, and what is commanded."""

    name, bit = "non_finite", 2
    signals = _MEASURED + _COMMANDED
    revokes_to = "baseline"
    in_training = True

    def __init__(self, settings: GuardSettings, profile: Profile) -> None:
        super().__init__(settings, profile)
        self._last: dict[str, tuple[object, list[Latch]]] = {}

    def observe(self, samples: Samples) -> None:
        shape = samples.finite_shape()
        last_shape, latches = self._last.get(samples.source, (None, []))
        if shape and shape is last_shape:  # Reading each signal would cost more than all other guards together.
            for latch in latches:
                latch.all_healthy(samples.times_ns)
            return
        latches = []
        self._last[samples.source] = (shape, latches)
        for name in self.signals:
            if signal := samples.get(name):
                latch = self._latch_for(samples.source, name)
                latches.append(latch)
                if np.count_nonzero(np.isfinite(signal.values)) == signal.values.size:
                    latch.all_healthy(samples.times_ns)
                else:
                    latch.bound(samples.times_ns, signal, -LARGEST, LARGEST, 0.0, "")

    def _latch_for(self, source: str, name: str) -> Latch:
        measured, kind = name in _MEASURED, JointLatches if name.startswith(("joint_", "commanded_")) else Latch
        latch = self.latch(source, name, on_commands=not measured, on_hardware=measured, kind=kind)
        latch.part = source if measured else _POLICY
        return latch

    def report(self, time_ns: int, evidence: ChangeDetail) -> None:
        super().report(time_ns, evidence)
        self.latches[ARBITER].part = _POLICY

    def missing(self) -> str:
        return "a sensor value, a policy step or a command"
