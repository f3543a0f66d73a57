"""The mistakes that a search tries: single changes, and families of changes with numbers to fit."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from itertools import permutations
from typing import Any, NamedTuple

import numpy as np

from g1_common.errors import name_some
from g1_flight_recorder.policy.base import Vector
from g1_flight_recorder.policy.changes import term_labels
from g1_flight_recorder.policy.deployment import Deployment
from g1_flight_recorder.policy.mistakes import mirrored_joints
from g1_flight_recorder.policy.sensors import TORSO_LINK, has_link

Changes = dict[str, Any]

MAX_REORDERED_TERMS = 10
SIDES = {"joint_order": "", "observed_joint_order": " in the observation", "action_joint_order": " in the action"}


class Hypothesis(NamedTuple):
    """A kind of mistake, what happened in words, and the changes that make it."""

    kind: str
    what: str
    changes: Changes


class Family(NamedTuple):
    """Mistakes of one kind that differ in some numbers.

    Attributes:
        neutral: The numbers that change nothing.
        spread: How far from those they are expected to be.
        starts: Values to try for all the numbers at once, before they are fitted.
    """

    neutral: Vector
    spread: float
    starts: Sequence[float]
    make: Callable[[Vector], Hypothesis]


def single_changes(deployment: Deployment) -> Iterator[Hypothesis]:
    """Those that have no numbers to fit, the most common first."""
    yield from _imus(deployment)
    for order, what in (("xyzw", "x, y, z, w"), ("zwxy", "z, w, x, y"), ("wxyz", "w, x, y, z")):
        if order != deployment.quaternion_order:
            yield Hypothesis("quaternion_order", f"the quaternion was read as {what}", {"quaternion_order": order})
    yield from _histories(deployment)
    yield from _joint_orders(deployment)
    yield from _term_orders(deployment)


def rewired(deployment: Deployment, what: str, key: str, moved: dict[str, str]) -> list[Hypothesis]:
    """One order of the joints. A controller may keep the pose and the scale in their places, or look them up."""
    own = {"default_pose": dict(zip(deployment.joints, deployment.default_pose.tolist(), strict=True))}
    ways: list[Changes] = [{}, own]
    if np.ptp(deployment.action_scale) and key != "observed_joint_order":
        scales = dict(zip(deployment.action_joints, deployment.action_scale.tolist(), strict=True))
        ways.append(own | {"action_scale": scales})
    return [Hypothesis("joint_order", what + SIDES[key], {key: moved} | way) for way in ways]


def moves_in_words(moved: dict[str, str]) -> str:
    """What became of the joints, given for each joint the one that took its place."""
    if all(moved[new] == old for old, new in moved.items()):
        parts = [f"{old} and {new} were swapped" for old, new in moved.items() if old < new]
    else:
        parts = [f"{new} took the place of {old}" for old, new in moved.items()]
    return ", and ".join(parts[:3]) + (f" ({len(moved)} joints moved in all)" if len(parts) > 3 else "")


def families(deployment: Deployment) -> Iterator[Family]:
    """Scales and poses, with a number for each joint or value."""
    yield Family(np.ones(deployment.action_size), 1.0, (0.25, 0.5, 2, 4), lambda x: action_scale(deployment, x))
    for key in ("pose_shift", "observed_pose_shift", "action_offset_shift"):
        yield pose_family(deployment, key)
    for label, term in zip(term_labels(deployment), deployment.terms, strict=True):
        if term.name not in ("velocity_commands", "constant") and len(deployment.terms) <= 2 * MAX_REORDERED_TERMS:
            unscaled = 1 / term.scale[0] if term.scale[0] not in (0, 1) else 20
            starts = (-1, 0, 0.05, 0.25, 0.5, 2, 4, unscaled, *([np.degrees(1)] if term.name == "base_ang_vel" else []))
            yield Family(np.ones(len(term.scale)), 1.0, starts, lambda x, label=label: term_scale(deployment, label, x))  # type: ignore[misc]


def roundings(deployment: Deployment) -> Family:
    """The digits that a description's pose and action scale lost. These are no mistake."""

    def make(numbers: Vector) -> Hypothesis:
        scales, shifts = np.split(numbers, [deployment.action_size])
        changes = {
            "action_scale": dict(
                zip(deployment.action_joints, (deployment.action_scale + scales).tolist(), strict=True)
            ),
            "pose_shift": dict(zip(deployment.joints, shifts.tolist(), strict=True)),
        }
        return Hypothesis("", "", changes)

    return Family(np.zeros(deployment.action_size + len(deployment.joints)), deployment.rounding, (), make)


def term_scale(deployment: Deployment, label: str, factors: Vector) -> Hypothesis:
    """One term's values, each times a factor."""
    term = deployment.terms[term_labels(deployment).index(label)]
    if np.ptp(factors) == 0:
        what = f"{label} had the wrong sign" if factors[0] == -1 else f"{label} was {factors[0]:.4g} times too large"
        if factors[0] != -1 and np.ptp(term.scale) == 0:
            what = f"the scale of {label} was {factors[0] * term.scale[0]:.4g}, not {term.scale[0]:.4g}"
        return Hypothesis("term_scale", what, {"term_scale_factor": {label: float(factors[0])}})
    names: Sequence[str] = "xyz" if len(factors) == 3 else [f"value {place}" for place in range(len(factors))]
    if term.columns is None and term.name.startswith("joint_") and len(factors) == len(deployment.joints):
        names = deployment.joints
    elif term.name == "velocity_commands":
        names = [("the forward speed", "the leftward speed", "the yaw rate")[at] for at in term.columns or range(3)]
    parts = [
        f"{factor * scale:.4g} for {name}, not {scale:.4g}"
        for name, factor, scale in zip(names, factors, term.scale, strict=True)
        if factor != 1
    ]
    return Hypothesis(
        "term_scale", f"the scale of {label} was {_some(parts)}", {"term_scale_factor": {label: factors.tolist()}}
    )


def action_scale(deployment: Deployment, factors: Vector) -> Hypothesis:
    """Each joint's action scale, times a factor."""
    scale, used = deployment.action_scale, factors * deployment.action_scale
    if np.ptp(factors) == 0:
        relative = f"{factors[0]:.4g} times the described value"
        what = f"{used[0]:.4g}, not {scale[0]:.4g}" if np.ptp(scale) == 0 else relative
        return Hypothesis("action_scale", f"the action scale was {what}", {"action_scale_factor": float(factors[0])})
    changed = np.flatnonzero(factors != 1)
    what = _some([f"{used[at]:.4g} for {deployment.action_joints[at]}, not {scale[at]:.4g}" for at in changed])
    if np.ptp(used) < 1e-3:
        what = f"{used[0]:.3g} for every joint"
    by_joint = {deployment.action_joints[at]: float(factors[at]) for at in changed}
    return Hypothesis("action_scale", f"the action scale was {what}", {"action_scale_factor": by_joint})


def pose_family(deployment: Deployment, key: str) -> Family:
    """Shifts of the pose, in the observation, in the action or in both."""
    joints = deployment.action_joints if key == "action_offset_shift" else deployment.joints
    side = {"observed_pose_shift": " in the observation", "action_offset_shift": " in the action"}.get(key, "")

    def make(shifts: Vector) -> Hypothesis:
        changed = [at for at in np.argsort(-np.abs(shifts), kind="stable") if shifts[at]]
        what = _some([f"{shifts[at]:+.3g} rad at {joints[at]}" for at in changed])
        by_joint = {joints[at]: float(shifts[at]) for at in sorted(changed)}
        return Hypothesis("default_pose", f"the default pose{side} was off by {what}", {key: by_joint})

    return Family(np.zeros(len(joints)), 0.5, (), make)


def _some(parts: Sequence[str]) -> str:
    return "; ".join(parts[:4]) + (f"; and {len(parts) - 4} more" if len(parts) > 4 else "")


def _imus(deployment: Deployment) -> Iterator[Hypothesis]:
    body = deployment.robot.kinematics
    names = {"torso": "the torso's IMU", "pelvis": "the pelvis's motion", "base": "the state message's IMU as it is"}
    links = {"torso": TORSO_LINK, "pelvis": "pelvis"}
    others = [imu for imu, link in links.items() if body and has_link(deployment.robot, link) and link != body.imu_link]
    for imu in (each for each in (*others, "base") if each != deployment.gyro_imu):
        yield Hypothesis("imu_source", f"the policy was fed {names[imu]}", {"imu": imu})
        yield Hypothesis("imu_source", f"the policy's gyro came from {names[imu]}", {"gyro_imu": imu})
        yield Hypothesis("imu_source", f"the policy's orientation came from {names[imu]}", {"orientation_imu": imu})


def _histories(deployment: Deployment) -> Iterator[Hypothesis]:
    if not (long := [term for term in deployment.terms if len(term.lags) > 1]):
        return
    order = "newest_first" if long[0].lags[0] > long[0].lags[-1] else "oldest_first"
    layout = "by_term" if long[0].by_time else "by_time"
    turned, laid = f"had its {order.replace('_', ' frame ')}", f"was laid out {layout.replace('_', ' ')}"
    yield Hypothesis("history_order", f"the history {turned}", {"history_order": order})
    yield Hypothesis("history_order", f"the history {laid}", {"history_layout": layout})
    both = {"history_order": order, "history_layout": layout}
    yield Hypothesis("history_order", f"the history {laid}, and {turned}", both)
    yield Hypothesis("history_order", "the history held only the newest frame", {"history_order": "newest_only"})


def _joint_orders(deployment: Deployment) -> Iterator[Hypothesis]:
    robot, joints = deployment.robot, deployment.joints
    motors = [name for name in robot.joint_names if name in joints]
    orders = {
        "the joints were in the motors' order": motors,
        "the joint map was applied in reverse": [motors[joints.index(name)] for name in motors],
        "the joint map was applied twice": [joints[motors.index(name)] for name in joints],
        "the joints were in reverse order": list(joints[::-1]),
        "the joints were in alphabetical order": sorted(joints),
    }
    for shift, way in ((1, "back"), (-1, "on")):
        orders[f"the joints were shifted {way} by one place"] = list(np.roll(np.array(joints, object), shift))
        orders[f"the motors were shifted {way} by one place"] = [
            motors[(motors.index(name) - shift) % len(motors)] for name in joints
        ]
    if body := robot.kinematics:
        depths = {link.joint: len(body.chain(link.name)) for link in body.links if link.joint in joints}
        if len(depths) == len(joints):
            orders["the joints were in the model's order"] = [str(name) for name in depths]
            orders["the joints were in Isaac Lab's order"] = [
                str(name) for name in sorted(depths, key=depths.__getitem__)
            ]
    mirrored = mirrored_joints(deployment)
    for group, names in {"": joints, **{f" {name}": each for name, each in robot.groups.items()}}.items():
        swapped = [mirrored.get(name, name) if name in names else name for name in joints]
        orders[f"the left and right{group or ' sides'} were swapped"] = swapped
    tried = {joints}
    for what, order in orders.items():
        if tuple(order) in tried:
            continue
        tried.add(tuple(order))
        moved = {old: new for old, new in zip(joints, order, strict=True) if old != new}
        for key in SIDES:
            yield from rewired(deployment, what, key, moved)


def _term_orders(deployment: Deployment) -> Iterator[Hypothesis]:
    labels = term_labels(deployment)
    orders: dict[tuple[str, ...], tuple[str, list[str]]] = {tuple(labels): ("", [])}
    pairs = list(permutations(range(len(labels)), 2))
    if len(labels) > MAX_REORDERED_TERMS:
        pairs = [(first, second) for first, second in pairs if abs(first - second) == 1]
    for first, second in (pair for pair in pairs if pair[0] < pair[1]):
        order = list(labels)
        order[first], order[second] = order[second], order[first]
        orders[tuple(order)] = f"{labels[first]} and {labels[second]} were swapped", [labels[second], labels[first]]
    moved = [[*(rest := labels[:at] + labels[at + 1 :])[:to], labels[at], *rest[to:]] for at, to in pairs]
    for order in (*moved, sorted(labels), labels[::-1]):
        orders.setdefault(tuple(order), (f"the terms were in the order {name_some(order, 10)}", order))
    for what, order in list(orders.values())[1:]:
        yield Hypothesis("term_order", what, {"term_order": order})
