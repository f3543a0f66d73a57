"""What the guards need to know of commands beside their targets."""

from __future__ import annotations

import numpy as np

from g1_flight_recorder.safety.samples import Samples

COMMAND_SIGNALS = ("commanded_kp", "commanded_position", "commanded_velocity", "commanded_effort")


def passive(samples: Samples) -> list[bool]:
    """For each command, whether it only damps the joints or leaves them limp. Empty if none does."""
    kp = samples.get("commanded_kp")
    if not kp or np.count_nonzero(kp.values[:, 0]) == len(kp.values):
        return []
    drives = np.asarray(kp.values.any(axis=1))
    if effort := samples.get("commanded_effort"):
        drives |= effort.values.any(axis=1)
    if (kd := samples.get("commanded_kd")) and (velocity := samples.get("commanded_velocity")):
        drives |= (kd.values * velocity.values).any(axis=1) if kd.values.shape == velocity.values.shape else True
    return [] if drives.all() else [not row for row in drives]
