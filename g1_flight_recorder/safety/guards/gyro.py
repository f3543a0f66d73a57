"""The base turns too fast about any axis."""

from g1_flight_recorder.safety.guards.base import LimitGuard


class Gyro(LimitGuard):
    """The default is Unitree's limit for a G1 (terminations.hpp in unitree_sdk2)."""

    name, bit = "gyro", 11
    signals = ("angular_velocity",)
    default_limit, unit = 6.0, "rad/s"
    on_hardware = on_motion = True
