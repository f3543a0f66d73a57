"""What goes wrong in one run. A fault changes the simulated world, and never names a guard."""

from __future__ import annotations

import json
import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from g1_common.errors import G1Error

if TYPE_CHECKING:
    from g1_flight_recorder.robots import Robot
    from g1_flight_recorder.sim.disturbances import Disturbance

START_S = 4.5
FOR_EVER_S = 1e9


@dataclass(frozen=True)
class Fault:
    """One of the demo's faults with its schedule, and any other disturbances. Times are simulated time.

    Attributes:
        size: Its strength, for the faults that have one. The unit is given in FAULTS.
    """

    name: str = "none"
    start_s: float = START_S
    duration_s: float = FOR_EVER_S
    size: float = 0.0
    others: tuple[Disturbance, ...] = ()

    @classmethod
    def of(cls, disturbances: Iterable[Disturbance]) -> Fault:
        """Just these."""
        return cls(others=tuple(disturbances))

    def disturbances(self, robot: Robot) -> tuple[Disturbance, ...]:
        """All that it does to a robot."""
        from g1_flight_recorder.sim.demo import demo_disturbance  # Here, so that `--help` can list FAULTS quickly.

        return self.others if self.name == NO_FAULT.name else (demo_disturbance(self, robot), *self.others)

    @property
    def start_ns(self) -> int:
        """When the named fault begins."""
        return round(self.start_s * 1e9)

    def to_json(self) -> str:
        """The form that a keyframe's `fault_state` has."""
        named = {"name": self.name, "start_s": self.start_s, "duration_s": self.duration_s, "size": self.size}
        return json.dumps(named | ({"others": [each.as_json() for each in self.others]} if self.others else {}))

    @classmethod
    def from_json(cls, text: str) -> Fault:
        """The inverse of `to_json`."""
        from g1_flight_recorder.sim.disturbances import disturbance_from

        try:
            fault = cls(**(fields := json.loads(text)))
            if fault.name in FAULTS and math.isfinite(1e9 * (fault.start_s + fault.duration_s + fault.size)):
                return replace(fault, others=tuple(map(disturbance_from, fields.get("others", ()))))
        except (TypeError, ValueError, OverflowError):
            pass
        raise G1Error(f"{text[:200]!r} is not a fault of the simulated robot. A fault looks like {Fault().to_json()}")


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
