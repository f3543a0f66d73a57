"""Changes to a deployment as plain data: a user's override, or a mistake that parity found.

A value for joints is one number for all of them, or a mapping from some joints' names. `kp.left_knee_joint: 80` is
short for `kp: {left_knee_joint: 80}`. Factors, shifts and orders make sense for another policy of the robot too.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from g1_common.errors import name_some
from g1_flight_recorder.policy.base import PolicyError, Vector

if TYPE_CHECKING:
    from g1_flight_recorder.policy.deployment import Deployment

IMUS = ("base", "torso", "pelvis")

# The fields that a key gives new values for, by giving the old and the typed value to a function.
Combine = Callable[[Any, Any], Any]
_BY_JOINT: dict[str, tuple[tuple[str, ...], Combine]] = {
    "kp": (("kp",), lambda _, new: new),
    "kd": (("kd",), lambda _, new: new),
    "action_scale": (("action_scale",), lambda _, new: new),
    "default_pose": (("default_pose", "action_offset"), lambda _, new: new),
    "kp_factor": (("kp",), np.multiply),
    "kd_factor": (("kd",), np.multiply),
    "action_scale_factor": (("action_scale",), np.multiply),
    "pose_shift": (("default_pose", "action_offset"), np.add),
    "observed_pose_shift": (("default_pose",), np.add),
    "action_offset_shift": (("action_offset",), np.add),
}
_ORDERS = {
    "joint_order": ("joints", "action_joints"),
    "observed_joint_order": ("joints",),
    "action_joint_order": ("action_joints",),
}
_IMUS = {"imu": ("gyro_imu", "orientation_imu"), "gyro_imu": ("gyro_imu",), "orientation_imu": ("orientation_imu",)}
_OTHERS = (
    "rate_hz",
    "phase_rate_factor",
    "quaternion_order",
    "term_scale_factor",
    "term_order",
    "history_order",
    "history_layout",
)
KEYS = (*_BY_JOINT, *_ORDERS, *_IMUS, *_OTHERS)


def apply_changes(deployment: Deployment, changes: Mapping[str, Any]) -> Deployment:
    """The deployment after each change in turn. Raises PolicyError for a key or a value that makes no sense."""
    for typed, value in changes.items():
        key, _, part = typed.partition(".")
        if key not in KEYS:
            raise PolicyError(f"{typed[:80]} is not a setting of a deployment. The settings are: {', '.join(KEYS)}")
        try:
            deployment = replace(deployment, **_fields(deployment, key, {part: value} if part else value))
        except (TypeError, ValueError, AttributeError) as error:
            raise PolicyError(f"{typed} can't be {str(value)[:80]}: {error}") from None
    return deployment


def _fields(deployment: Deployment, key: str, value: Any) -> dict[str, Any]:
    if key in _BY_JOINT:
        return {name: _by_joint(deployment, name, value, _BY_JOINT[key][1]) for name in _BY_JOINT[key][0]}
    if key in _ORDERS:
        _check_joints(deployment, [*value, *value.values()])
        orders = {name: tuple(value.get(each, each) for each in getattr(deployment, name)) for name in _ORDERS[key]}
        if any(len(set(order)) < len(order) for order in orders.values()):
            raise ValueError("it puts one joint in two places")
        return orders
    if key in _IMUS:
        return dict.fromkeys(_IMUS[key], _one_of(value, IMUS))
    if key == "rate_hz":
        if not 1 <= float(value) <= 2000:
            raise ValueError("expected a rate from 1 to 2000 Hz")
        return {"period_s": 1 / float(value)}
    if key == "phase_rate_factor":
        return {"described_period_s": deployment.described_period_s * float(_finite(value))}
    if key == "quaternion_order":
        if sorted(value) != sorted("wxyz"):
            raise ValueError("expected w, x, y and z in some order, such as xyzw")
        return {key: value}
    return {"terms": tuple(_terms(deployment, key, value))}


def _terms(deployment: Deployment, key: str, value: Any) -> list[Any]:
    terms = list(deployment.terms)
    if key == "history_layout":
        return [term._replace(by_time=_one_of(value, ("by_term", "by_time")) == "by_time") for term in terms]
    if key == "history_order":
        order = _one_of(value, ("oldest_first", "newest_first", "newest_only"))
        if order == "newest_only":
            return [term._replace(lags=(0,) * len(term.lags)) for term in terms]
        return [term._replace(lags=tuple(sorted(term.lags, reverse=order == "oldest_first"))) for term in terms]
    labels = term_labels(deployment)
    for label in value:
        _one_of(label, labels)
    if key == "term_scale_factor":
        scaled = [term.scale * _finite(value.get(label, 1.0)) for label, term in zip(labels, terms, strict=True)]
        return [term._replace(scale=scale.reshape(term.scale.shape)) for term, scale in zip(terms, scaled, strict=True)]
    if len(set(value)) < len(value):
        raise ValueError("it names a term twice")
    # The terms that are named take each other's places, and the rest stay.
    moved = iter(value)
    return [terms[labels.index(next(moved) if label in value else label)] for label in labels]


def term_labels(deployment: Deployment) -> list[str]:
    """A name for each term. The second term of one name is `name#2`."""
    names = [term.name for term in deployment.terms]
    return [f"{name}#{names[:at].count(name) + 1}" if name in names[:at] else name for at, name in enumerate(names)]


def _by_joint(deployment: Deployment, name: str, value: Any, combine: Combine) -> Vector:
    old: Vector = getattr(deployment, name)
    own = deployment.joints if name == "default_pose" else deployment.action_joints
    joints = deployment.robot.joint_names if name in ("kp", "kd") else own
    if isinstance(value, Mapping):
        _check_joints(deployment, list(value))
        typed = _finite([value.get(joint, 0.0) for joint in joints])
        new = np.where([joint in value for joint in joints], combine(old, typed), old)
    else:
        new = combine(old, np.full(len(old), _finite(float(value))))
    if name in ("kp", "kd") and (new < 0).any():
        raise ValueError("a gain can't be negative")
    return np.asarray(new, np.float64)


def _check_joints(deployment: Deployment, names: Sequence[str]) -> None:
    if unknown := [name for name in names if name not in deployment.robot.joint]:
        known = name_some(deployment.robot.joint_names, 4)
        raise ValueError(f"{deployment.robot.name} has no joint {str(unknown[0])[:80]}. Its joints are {known}")


def _finite(value: Any) -> Vector:
    numbers = np.asarray(value, np.float64)
    if not np.isfinite(numbers).all():
        raise ValueError("expected a finite number")
    return numbers


def _one_of(value: Any, choices: Sequence[str]) -> str:
    if value not in choices:
        raise ValueError(f"expected one of {', '.join(choices)}")
    return str(value)
