"""A joint turns too fast."""

from g1_flight_recorder.safety.guards.base import LimitGuard


class JointSpeed(LimitGuard):
    """The default is Unitree's limit for a G1 (terminations.hpp in unitree_sdk2)."""

    name, bit = "joint_speed", 10
    signals = ("joint_velocity",)
    default_limit, unit = 10.0, "rad/s"
    on_hardware = by_joint = on_motion = True
