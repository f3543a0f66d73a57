"""The robot sinks."""

from __future__ import annotations

import numpy as np

from g1_flight_recorder.robots import Robot
from g1_flight_recorder.safety.guards.base import LimitGuard

# A G1 is 0.79 m high on straight legs, and can't recover below 0.45 m.
SHARE_OF_FULL_HEIGHT = 0.57


class BaseHeight(LimitGuard):
    """The base's height above the floor. The default limit follows the length of the robot's legs."""

    name, bit = "base_height", 4
    signals = ("base_height",)
    default_limit, unit = 0.45, "m"
    revokes_to = "damp"
    is_floor = on_motion = True

    @classmethod
    def default_for(cls, robot: Robot | None) -> float:
        if not (robot and (body := robot.kinematics)):
            return cls.default_limit
        straight = np.clip(0.0, robot.lower_rad, robot.upper_rad)[None]
        depths_m = [foot.radius_m - body.pose_of(foot.link, straight, foot.sole_m)[0][0, 2] for foot in body.feet]
        return round(SHARE_OF_FULL_HEIGHT * float(max([0.0, *depths_m])), 2) or cls.default_limit
