"""A motor's casing is too hot."""

from g1_flight_recorder.safety.guards.base import LimitGuard


class CasingTemperature(LimitGuard):
    """The default is Unitree's limit for a G1 (terminations.hpp in unitree_sdk2)."""

    name, bit = "casing_temperature", 12
    signals = ("casing_temperature",)
    default_limit, unit = 85.0, "degC"
    on_hardware = by_joint = True
