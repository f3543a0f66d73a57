"""The charge is low."""

from g1_flight_recorder.safety.guards.base import LimitGuard
from g1_flight_recorder.safety.samples import Samples
from g1_flight_recorder.signals.role import Values


class Battery(LimitGuard):
    """The default is Unitree's limit for a G1 (terminations.hpp in unitree_sdk2)."""

    name, bit = "battery", 14
    signals = ("battery_charge",)
    default_limit, unit = 20.0, "%"
    on_hardware = is_floor = True

    def observe(self, samples: Samples) -> None:
        charge = samples.get(self.signal)
        if charge and not self.latches:  # An H1 and simulators leave the field at zero, as any robot does at first.
            first = next((row for row, value in enumerate(charge.values) if value.any()), None)
            if first is None:
                self.problem = "the robot reports no charge"
                return
            samples = Samples(samples.source, samples.times_ns[first:], {self.signal: Values(charge.values[first:])})
        super().observe(samples)
