"""Which signals the timeline judges, and the limits that hold for each."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from g1_flight_recorder.analysis.derived import Array
from g1_flight_recorder.analysis.reading import Reading
from g1_flight_recorder.profile import Profile
from g1_flight_recorder.safety.guards.base_height import BaseHeight
from g1_flight_recorder.safety.guards.base_tilt import BaseTilt
from g1_flight_recorder.safety.guards.lateral_velocity import LateralVelocity

SATURATED = 0.98
GROUP_WORDS = {
    "arms": ("shoulder", "elbow", "wrist", "arm"),
    "waist": ("waist", "torso"),
    "legs": ("hip", "knee", "ankle", "thigh", "calf", "leg"),
}


class OnsetRule(NamedTuple):
    """How one kind of onset is found.

    Attributes:
        least_margin: The healthy range is widened by at least this, in the signal's unit, so that the noise of a
            still robot is no onset. None: there is no healthy range, only limits.
        sides: Which way is wrong: "-" for down, "+" for up.
        each: Every column has an onset of its own. Otherwise the first column to go wrong stands for all.
        per_tick: Its samples are events, with nothing unseen between them.
        must_be_finite: NaN is a fault here, and not just a message without the field.
    """

    kind: str
    signal: str
    least_margin: float | None
    sides: str = "-+"
    each: bool = False
    per_tick: bool = False
    must_be_finite: bool = False
    group: str | None = None


# Onsets at one time are listed in this order, which is that of the control loop.
RULES = (
    OnsetRule("sensor_age", "sensor_age", 0.01, "+", per_tick=True),
    OnsetRule("tick_latency", "tick_latency", 0.01, "+", per_tick=True),
    OnsetRule("raw_action", "raw_action", 0.4, per_tick=True, must_be_finite=True),
    OnsetRule("command", "commanded_position", 0.1, per_tick=True),
    OnsetRule("torque_mismatch", "torque_mismatch", 5.0, each=True),
    OnsetRule("tracking_error", "tracking_error", 0.15, each=True),
    OnsetRule("torque_saturation", "torque_saturation", None, "+", each=True),
    *(OnsetRule(f"{g}_range", "joint_position", 0.1, must_be_finite=True, group=g) for g in (*GROUP_WORDS, "other")),
    OnsetRule("angular_velocity", "angular_velocity", 1.0, must_be_finite=True),
    OnsetRule("lateral_velocity", "lateral_velocity", 0.2, must_be_finite=True),
    OnsetRule("tilt", "tilt", 0.05, "+", must_be_finite=True),
    OnsetRule("base_height", "base_height", 0.03, "-", must_be_finite=True),
    OnsetRule("foot_gap", "foot_gap", 0.04, "-"),
    OnsetRule("foot_crossing", "foot_gap", None, "-"),
)
_KINDS = {rule.kind for rule in RULES}


def users_rules(reading: Reading, profile: Profile, *, has_baseline: bool) -> list[OnsetRule]:
    """A rule for each further signal that has limits, and with a baseline, for each that the user named.

    The window's start is no measure for these: one may be a counter or a distance, which leaves any range.
    """
    names = dict.fromkeys([*profile.onsets.signals, *(reading.users_names if has_baseline else ())])
    return [OnsetRule(name, name, 0.0) for name in names if name not in _KINDS]


def group_of(joint: str) -> str:
    """A joint's group, by the words that robots' joint names have."""
    return next((group for group, words in GROUP_WORDS.items() if any(w in joint.lower() for w in words)), "other")


def set_limits(rule: OnsetRule, profile: Profile, reading: Reading, labels: list[str], usual: Array) -> Array:
    """The least and greatest value of each column that `onsets:` gives, in two rows. NaN where it says nothing.

    Args:
        usual: Each column's healthy middle, which stands in for a default pose that the run didn't give.
    """
    settings = profile.onsets
    limits = np.full((2, len(labels)), np.nan)
    if size := getattr(settings, rule.kind, None) if rule.kind in _KINDS else None:
        policies = reading.manifest.identity.policies[::-1] if reading.manifest.identity and rule.group else []
        pose = {
            name: q for policy in policies for name, q in zip(policy.joint_order, policy.default_pose, strict=False)
        }
        middle = np.array([pose.get(*pair) for pair in zip(labels, usual, strict=True)]) if rule.group else 0.0
        limits[0], limits[1] = (size, np.inf) if rule.sides == "-" else (middle - size, middle + size)
    for column, label in enumerate(labels):
        if ends := (settings.joints.get(label) if rule.group else None) or settings.signals.get(rule.kind):
            limits[:, column] = -np.inf if ends[0] is None else ends[0], np.inf if ends[1] is None else ends[1]
    return limits


def outer_limits(rule: OnsetRule, profile: Profile, reading: Reading) -> tuple[float, float]:
    """What is wrong however the window began: the guards' limits, and those of the robot's build."""
    guards, none = profile.guards, (-np.inf, np.inf)
    if rule.kind == "tilt" and (guards.base_tilt or reading.robot):
        return -np.inf, (guards.base_tilt and guards.base_tilt.limit) or BaseTilt.default_limit
    if rule.kind == "base_height" and guards.base_height:
        return guards.base_height.limit or BaseHeight.default_limit, np.inf
    if rule.kind == "lateral_velocity" and guards.lateral_velocity:
        limit = guards.lateral_velocity.limit or LateralVelocity.default_limit
        return -limit, limit
    if rule.kind == "sensor_age" and guards.stale_sensor:
        return -np.inf, guards.stale_sensor.limit_s
    if rule.kind == "tick_latency" and guards.deadline_miss:
        return -np.inf, guards.deadline_miss.limit_s
    return {"torque_saturation": (-np.inf, SATURATED), "foot_crossing": (0.0, np.inf)}.get(rule.kind, none)
