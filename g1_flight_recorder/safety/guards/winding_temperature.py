"""A motor's winding is too hot."""

from g1_flight_recorder.safety.guards.base import LimitGuard


class WindingTemperature(LimitGuard):
    """The default is Unitree's limit for a G1 (terminations.hpp in unitree_sdk2)."""

    name, bit = "winding_temperature", 13
    signals = ("winding_temperature",)
    default_limit, unit = 120.0, "degC"
    on_hardware = by_joint = True
