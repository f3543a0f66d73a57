"""The robot drifts sideways."""

from g1_flight_recorder.safety.guards.base import LimitGuard


class LateralVelocity(LimitGuard):
    """The base's speed along its own y axis, either way."""

    name, bit = "lateral_velocity", 6
    signals = ("lateral_velocity",)
    default_limit, unit = 1.5, "m/s"
    on_motion = True
    revokes_to = "baseline"
