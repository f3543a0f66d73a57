"""The robot leans too far."""

import math

from g1_flight_recorder.profile import Profile
from g1_flight_recorder.profile.safety import LimitSettings
from g1_flight_recorder.safety.guards.base import LimitGuard


class BaseTilt(LimitGuard):
    """The angle between the base's z axis and the vertical. Unitree advises going passive at 1 rad."""

    name, bit = "base_tilt", 5
    signals = ("tilt",)
    default_limit, unit = 1.0, "rad"
    on_motion = True
    revokes_to = "damp"

    def __init__(self, settings: LimitSettings, profile: Profile) -> None:
        super().__init__(settings, profile)
        if settings.limit and settings.limit >= math.pi:
            raise self.error("limit", f"no tilt can pass {settings.limit:g}. It is in radians: 45 degrees is 0.785")
