"""Where two descriptions of one policy differ, such as training's and the one that is deployed."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from g1_flight_recorder.policy.base import Vector
from g1_flight_recorder.policy.changes import term_labels
from g1_flight_recorder.policy.deployment import Deployment, Term

# Unitree's exporter keeps three significant digits.
ROUNDED_SHARE = 0.005


class Difference(NamedTuple):
    """One setting, with its value in each description.

    Attributes:
        where: A joint or a term, or None for a setting of the whole.
        rounded: It is no larger than the rounding of the digits that are written.
    """

    setting: str
    where: str | None
    first: Any
    second: Any
    rounded: bool = False


def differences(first: Deployment, second: Deployment) -> list[Difference]:
    """Every setting that differs. Joints are matched by name, so the order of a file doesn't matter."""
    found = [*_settings(first, second), *_joints(first, second), *_terms(first, second)]
    return sorted(found, key=lambda each: each.rounded)


def _settings(first: Deployment, second: Deployment) -> Iterator[Difference]:
    names = ["period_s", "gyro_imu", "orientation_imu", "quaternion_order", "action_clip"]
    if all(any(max(term.lags) for term in each.terms) for each in (first, second)):
        names.append("history_start")
    for name in names:
        ours, theirs = getattr(first, name), getattr(second, name)
        if ours != theirs:
            yield Difference(name, None, ours, theirs, name == "period_s" and abs(ours / theirs - 1) < ROUNDED_SHARE)
    if first.normalizer_sha256 != second.normalizer_sha256:
        yield Difference("normalizer", None, first.normalizer_sha256 or None, second.normalizer_sha256 or None)
    if first.command_source == second.command_source == "remote" and "command" in first.reads & second.reads:
        for name in ("command_ranges", "stick_scale"):
            pairs = zip(getattr(first, name).tolist(), getattr(second, name).tolist(), strict=True)
            for axis, (ours, theirs) in zip(("forward", "leftward", "yaw_rate"), pairs, strict=True):
                if ours != theirs:
                    yield Difference(name, axis, ours, theirs)
    if (one := first.motion) and (other := second.motion):
        if one.anchor_link != other.anchor_link:
            yield Difference("motion anchor", None, one.anchor_link, other.anchor_link)
        if len(one) != len(other):
            yield Difference("motion ticks", None, len(one), len(other))
        elif one.joint_position.shape == other.joint_position.shape:
            row, column = np.unravel_index(
                np.abs(one.joint_position - other.joint_position).argmax(), one.joint_position.shape
            )
            ours, theirs = float(one.joint_position[row, column]), float(other.joint_position[row, column])
            if abs(ours - theirs) > 1e-3:
                yield Difference(f"motion at tick {row}", first.joints[column], ours, theirs)


def _joints(first: Deployment, second: Deployment) -> Iterator[Difference]:
    if first.joints != second.joints:
        yield Difference("joints", None, list(first.joints), list(second.joints))
    alike = all(each.joints == each.action_joints for each in (first, second))
    if first.action_joints != second.action_joints and not alike:
        yield Difference("action_joints", None, list(first.action_joints), list(second.action_joints))
    tables = [_by_joint(each) for each in (first, second)]
    for setting, ours in tables[0].items():
        theirs = tables[1][setting]
        repeats = setting == "action_offset" and all(each[setting] == each["default_pose"] for each in tables)
        names = [] if repeats else [name for name in ours if name in theirs]
        least_decimals = 1 if setting in ("kp", "kd") else 2
        values = [np.array([each[name] for name in names]) for each in (ours, theirs)]
        yield from _numbers(setting, names, values[0], values[1], least_decimals)


def _by_joint(deployment: Deployment) -> dict[str, dict[str, float]]:
    driven, described = deployment.action_joints, deployment.description()
    lists = {
        "action_scale": (driven, deployment.action_scale),
        "default_pose": (deployment.joints, deployment.default_pose),
        "action_offset": (driven, deployment.action_offset),
        "lower target limit": (driven, deployment.target_limits[:, 0]),
        "upper target limit": (driven, deployment.target_limits[:, 1]),
    }
    tables = {name: dict(zip(joints, values.tolist(), strict=True)) for name, (joints, values) in lists.items()}
    return tables | {name: described[name] for name in ("kp", "kd", "held")}


def _terms(first: Deployment, second: Deployment) -> Iterator[Difference]:
    ours, theirs = (dict(zip(term_labels(each), each.terms, strict=True)) for each in (first, second))
    if list(ours) != list(theirs):
        yield Difference("terms", None, list(ours), list(theirs))
    for label in (label for label in ours if label in theirs):
        one, other = ours[label], theirs[label]
        for (setting, value), counterpart in zip(_shape(one).items(), _shape(other).values(), strict=True):
            if value != counterpart:
                yield Difference(setting, label, value, counterpart)
        if len(one.scale) == len(other.scale):
            whole = np.ptp(one.scale) == np.ptp(other.scale) == 0
            places = [label] if whole else [f"{label}[{place}]" for place in range(len(one.scale))]
            yield from _numbers("scale", places, one.scale[: len(places)], other.scale[: len(places)], 3)


def _shape(term: Term) -> dict[str, Any]:
    return {
        "size": len(term.scale),
        "columns": term.columns and list(term.columns),
        "params": dict(term.params),
        "clip": term.clip and list(term.clip),
        "scale_first": bool(term.clip and term.scale_first),
        "lags": list(term.lags),
        "by_time": len(term.lags) > 1 and term.by_time,
    }


def _numbers(
    setting: str, places: Sequence[str], ours: Vector, theirs: Vector, least_decimals: int
) -> Iterator[Difference]:
    def last_digit(values: Vector) -> float:
        decimals = range(least_decimals, 7)
        return next((10.0**-each for each in decimals if np.array_equal(values.round(each), values)), 0.0)

    half_digit = max(last_digit(ours), last_digit(theirs)) / 2 + 1e-9
    for place, one, other in zip(places, ours.tolist(), theirs.tolist(), strict=True):
        if not np.isclose(one, other, rtol=1e-6, atol=1e-9):
            rounded = abs(one - other) <= max(half_digit, ROUNDED_SHARE * min(abs(one), abs(other)))
            yield Difference(setting, place, one, other, rounded)
