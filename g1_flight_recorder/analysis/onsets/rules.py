"""Which signals the timeline judges, and the limits that hold for each."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from g1_flight_recorder.analysis.derived import Array
from g1_flight_recorder.analysis.reading import Reading
from g1_flight_recorder.analysis.torque_law import SATURATED, tolerance_nm
from g1_flight_recorder.profile import Profile
from g1_flight_recorder.robots import Robot
from g1_flight_recorder.robots.robot import Joint
from g1_flight_recorder.safety.guards import guard_limits

# Commands that take longer than this to show in the torques are late.
LATE_S = 0.0275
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
        least_hold_s: It must stay out of range for this long, whatever `hold_s` says.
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
    least_hold_s: float = 0.0


# Onsets at one time are listed in this order, which is that of the control loop.
RULES = (
    OnsetRule("sensor_age", "sensor_age", 0.01, "+", per_tick=True),
    OnsetRule("tick_latency", "tick_latency", 0.01, "+", per_tick=True),
    OnsetRule("raw_action", "raw_action", 0.4, per_tick=True, must_be_finite=True),
    OnsetRule("command", "commanded_position", 0.1, per_tick=True),
    OnsetRule("command_delay", "command_delay", None, "+", least_hold_s=0.3),
    OnsetRule("torque_mismatch", "torque_mismatch", None, each=True, least_hold_s=0.025),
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
RULE = {rule.kind: rule for rule in RULES}


def users_rules(reading: Reading, profile: Profile, *, has_baseline: bool) -> list[OnsetRule]:
    """A rule for each further signal that has limits, and with a baseline, for each that the user named.

    The window's start is no measure for these: one may be a counter or a distance, which leaves any range.
    """
    names = dict.fromkeys([*profile.onsets.signals, *(reading.users_names if has_baseline else ())])
    return [OnsetRule(name, name, 0.0) for name in names if name not in RULE]


def group_of(joint: str, robot: Robot | None) -> str:
    """A joint's group: as its robot's description says, or else by the words that robots' joint names have."""
    if robot and joint in robot.joint and robot.joint[joint].group in GROUP_WORDS:
        return robot.joint[joint].group
    return next((group for group, words in GROUP_WORDS.items() if any(w in joint.lower() for w in words)), "other")


def set_limits(rule: OnsetRule, profile: Profile, reading: Reading, labels: list[str], usual: Array) -> Array:
    """The least and greatest value of each column that `onsets:` gives, in two rows. NaN where it says nothing.

    Args:
        usual: Each column's healthy middle, which stands in for a default pose that the run didn't give.
    """
    settings = profile.onsets
    limits = np.full((2, len(labels)), np.nan)
    if size := getattr(settings, rule.kind, None) if rule.kind in RULE else None:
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


def outer_limits(rule: OnsetRule, profile: Profile, reading: Reading, labels: list[str]) -> Array:
    """What is wrong however the window began, in two rows: by the guards' limits, and by the robot's build."""
    if rule.kind == "torque_mismatch":
        return np.asarray(np.array([[-1.0], [1.0]]) * tolerance_nm(reading, labels))
    if rule.kind == "command" and reading.robot and (envelope := profile.guards.command_envelope):
        joints = [reading.robot.joint.get(label, Joint(label, 0)) for label in labels]
        return np.array([(j.lower_rad - envelope.margin_rad, j.upper_rad + envelope.margin_rad) for j in joints]).T
    by_build = {
        "torque_saturation": (-np.inf, SATURATED),
        "foot_crossing": (0.0, np.inf),
        "command_delay": (-np.inf, LATE_S),
    }
    guarded = guard_limits(profile, also=["base_tilt"] if reading.robot else [])
    ends = by_build.get(rule.kind) or guarded.get(rule.kind) or (-np.inf, np.inf)
    return np.array([ends] * len(labels), np.float64).T
