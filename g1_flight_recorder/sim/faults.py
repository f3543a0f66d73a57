"""What can go wrong in the simulated world. A fault changes that world, and never names a guard."""

from __future__ import annotations

import json
import math
from dataclasses import asdict, dataclass

from g1_common.errors import G1Error

START_S = 4.5
FOR_EVER_S = 1e9


@dataclass(frozen=True)
class Fault:
    """One disturbance and its schedule, in simulated time.

    Attributes:
        size: Its strength, for the faults that have one. The unit is given in FAULTS.
    """

    name: str = "none"
    start_s: float = START_S
    duration_s: float = FOR_EVER_S
    size: float = 0.0

    def acts(self, name: str, now_ns: int) -> bool:
        """Whether this is the fault `name`, and `now_ns` is inside its schedule."""
        return self.name == name and 0 <= now_ns - self.start_ns < round(self.duration_s * 1e9)

    def sensor_delay_ns(self, now_ns: int) -> int:
        """The age of the newest reading that can have reached the controller."""
        return min(round(self.size * 1e9), now_ns - self.start_ns) if self.acts("sensor-delay", now_ns) else 0

    @property
    def start_ns(self) -> int:
        """When it begins."""
        return round(self.start_s * 1e9)

    def to_json(self) -> str:
        """The form that a keyframe's `fault_state` has."""
        return json.dumps(asdict(self))

    @classmethod
    def from_json(cls, text: str) -> Fault:
        """The inverse of `to_json`."""
        try:
            fault = cls(**json.loads(text))
            if fault.name in FAULTS and math.isfinite(1e9 * (fault.start_s + fault.duration_s + fault.size)):
                return fault
        except (TypeError, ValueError, OverflowError):
            pass
        raise G1Error(f"{text[:200]!r} is not a fault of the simulated G1. One looks like {Fault().to_json()}")


NO_FAULT = Fault()
FAULTS = {
    fault.name: fault
    for fault in (
        NO_FAULT,
        Fault("push", duration_s=0.2, size=600.0),  # N on the torso, to the left
        Fault("weak-knee", size=0.0),  # the share of its gains that the left knee keeps
        Fault("sensor-delay", size=0.14),  # s from the sensors to the controller
        Fault("sensor-dropout", duration_s=0.4),
        Fault("policy-stall", duration_s=0.16),
        Fault("nan-action"),
        Fault("arm-runaway", size=-10.0),  # drift of the candidate's memory of one arm action, per second
        Fault("second-controller", duration_s=0.5),
        Fault("link-loss", duration_s=1.0),
        Fault("stop-button", duration_s=0.3),
    )
}


def fault_named(name: str) -> Fault:
    """One of FAULTS."""
    if name not in FAULTS:
        raise G1Error(f"There is no fault {name!r}. The faults are: {', '.join(FAULTS)}")
    return FAULTS[name]
