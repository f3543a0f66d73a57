"""Our own format of description. Every reader gives this form, and here it is checked and becomes a `Deployment`."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field, JsonValue, ValidationError

from g1_common.errors import name_some
from g1_flight_recorder.checkpoint import checkpoint_sha256
from g1_flight_recorder.policy.base import PolicyError, Vector
from g1_flight_recorder.policy.deployment import Deployment, Term
from g1_flight_recorder.policy.motion import Motion, read_motion
from g1_flight_recorder.policy.observation import raw_values
from g1_flight_recorder.policy.sensors import TORSO_LINK, Sensors
from g1_flight_recorder.policy.terms.registry import TermInputs
from g1_flight_recorder.profile.base import Section
from g1_flight_recorder.robots import Joint, Robot, find_robot, shipped_robot
from g1_flight_recorder.robots.shipped import refuse_misspelt, shipped_names

MAX_HISTORY = 200

JointKey = int | str
ByJoint = float | list[float] | dict[JointKey, float]
Limit = Annotated[float, Field(allow_inf_nan=True)]
Period = Annotated[float, Field(ge=0.0005, le=1)]
Imu = Literal["base", "torso", "pelvis"]


class TermDescription(Section):
    """One entry of `terms`. `history: 3` is short for `lags: [2, 1, 0]`."""

    name: str
    scale: float | list[float] = 1.0
    params: dict[str, JsonValue] = Field(default_factory=dict)
    columns: tuple[int, ...] | None = None
    clip: tuple[Limit, Limit] | None = None
    scale_first: bool = False
    history: int = Field(default=1, ge=1, le=MAX_HISTORY)
    lags: tuple[Annotated[int, Field(ge=0, le=MAX_HISTORY)], ...] = ()
    by_time: bool = False


class MotionDescription(Section):
    """Where the reference motion is."""

    file: Path | None = None
    fps: float | None = Field(default=None, gt=0)
    start_s: float = Field(default=0.0, ge=0)
    anchor: str = TORSO_LINK


class Description(Section):
    """docs/deployments.md describes the keys. A joint is given by its name or by its motor's number."""

    name: str
    robot: str | None = None
    policy: Path | None = None
    normalizer: Path | None = None
    recurrent_names: tuple[str, ...] = ()
    period_s: Period = 0.02
    described_period_s: Period | None = None
    paced: bool = True
    joints: list[JointKey] | None = Field(default=None, min_length=1, max_length=500)
    default_pose: ByJoint
    action_joints: list[JointKey] | None = Field(default=None, min_length=1, max_length=500)
    action_scale: ByJoint
    action_offset: ByJoint | None = None
    action_clip: float | None = Field(default=None, gt=0)
    target_limits: list[tuple[Limit, Limit]] | None = None
    held: dict[JointKey, float] = Field(default_factory=dict)
    kp: ByJoint
    kd: ByJoint
    command_source: Literal["remote", "other"] = "remote"
    command_ranges: tuple[tuple[float, float], tuple[float, float], tuple[float, float]] = ((-1, 1),) * 3
    stick_scale: tuple[float, float, float] = (1, 1, 1)
    gyro_imu: Imu = "base"
    orientation_imu: Imu = "base"
    quaternion_order: str = "wxyz"
    history_start: Literal["first", "zeros"] = "first"
    rounding: float = Field(default=0.0, ge=0, le=0.05)
    motion: MotionDescription = MotionDescription()
    terms: list[TermDescription] = Field(min_length=1, max_length=200)
    notes: tuple[str, ...] = ()


def deployment_from(document: Mapping[str, Any], robot: Robot | None) -> Deployment:
    """The deployment that a description gives. Raises ValueError or G1Error, which name the key that is wrong."""
    try:
        given = Description.model_validate(document)
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(str(part) for part in first["loc"][: 3 if first["loc"][0] in ("terms", "motion") else 1])
        problem = {"missing": "it is missing", "extra_forbidden": "there is no such key"}.get(first["type"])
        raise ValueError(f"{place}: {problem or first['msg'].lower()}") from None
    robot = robot or _robot_of(given)
    joints = _names(robot, given.joints or robot.joint_names, "joints")
    driven = _names(robot, given.action_joints or joints, "action_joints")
    held = dict(zip(_names(robot, list(given.held), "held"), given.held.values(), strict=True))
    commanded = (*driven, *(name for name in held if name not in driven))

    def values(key: str, order: Sequence[str], wanted: Sequence[str], otherwise: float | None = None) -> Vector:
        return _by_joint(robot, key, getattr(given, key), order, wanted, otherwise)

    pose = values("default_pose", joints, joints, 0.0)
    offset = values("default_pose", joints, driven, 0.0)
    gains = [robot.in_joint_order(values(key, joints, commanded), commanded) for key in ("kp", "kd")]
    limits = np.array(given.target_limits or [(-np.inf, np.inf)] * len(driven))
    if len(limits) != len(driven) or not (limits[:, 0] <= limits[:, 1]).all():
        raise ValueError(f"target_limits: expected {len(driven)} pairs of a lower and an upper limit")
    if np.min(gains) < 0:
        raise ValueError("kp and kd can't be negative")
    motion = given.motion
    same = ("name", "period_s", "paced", "action_clip", "history_start", "command_source", "gyro_imu")
    deployment = Deployment(
        **{key: getattr(given, key) for key in (*same, "orientation_imu", "recurrent_names", "rounding", "notes")},
        robot=robot,
        policy_path=given.policy,
        policy_sha256=checkpoint_sha256(given.policy) if given.policy else "",
        normalizer_path=given.normalizer,
        normalizer_sha256=checkpoint_sha256(given.normalizer) if given.normalizer else "",
        described_period_s=given.described_period_s or given.period_s,
        joints=joints,
        default_pose=pose,
        action_joints=driven,
        action_scale=values("action_scale", driven, driven),
        action_offset=offset if given.action_offset is None else values("action_offset", driven, driven, 0.0),
        target_limits=limits,
        held=held,
        kp=gains[0],
        kd=gains[1],
        command_ranges=np.array(given.command_ranges, np.float64),
        stick_scale=np.array(given.stick_scale, np.float64),
        motion=read_motion(motion.file, robot, joints, motion.anchor, given.period_s, motion.fps, motion.start_s)
        if motion.file
        else None,
    ).changed({"quaternion_order": given.quaternion_order})
    inputs = resting_inputs(deployment if deployment.motion else replace(deployment, motion=_still(deployment)))
    return replace(deployment, terms=tuple(_term(each, inputs) for each in given.terms))


def resting_inputs(deployment: Deployment) -> TermInputs:
    """One tick of a robot that is upright and still."""
    upright, zeros = np.array([[1.0, 0, 0, 0]]), np.zeros((1, 3))
    pose, action = deployment.rest_pose[None], np.zeros((1, deployment.action_size))
    return TermInputs(deployment, Sensors(upright, zeros, pose, 0 * pose, zeros), zeros, action, *np.zeros((2, 1)))


def _still(deployment: Deployment) -> Motion:
    """A stand-in that gives the sizes of the terms, so that a description can be compared without its motion."""
    pose, upright, body = deployment.default_pose[None], np.array([[1.0, 0, 0, 0]]), deployment.robot.kinematics
    return Motion(pose, 0 * pose, upright, upright, body.imu_link if body else TORSO_LINK)


def _term(given: TermDescription, inputs: TermInputs) -> Term:
    lags = given.lags or tuple(range(given.history))[::-1]
    clip = None if given.clip == (-np.inf, np.inf) else given.clip
    if clip and not clip[0] <= clip[1]:
        raise ValueError(f"the term {given.name} has a clip whose lower end is not below its upper end")
    term = Term(given.name, np.ones(0), given.params, given.columns, clip, given.scale_first, lags, given.by_time)
    size = raw_values(term, inputs).shape[1]
    if np.size(given.scale) not in (1, size):
        raise ValueError(f"the term {given.name} has {size} values, and its scale has {np.size(given.scale)}")
    return term._replace(scale=np.full(size, given.scale, np.float64))


def _robot_of(given: Description) -> Robot:
    """The shipped robot that is named, or that has just these joints. Any other is known by its joints alone."""
    keys = list(dict.fromkeys([*(given.joints or ()), *(given.action_joints or ()), *given.held]))
    if given.robot:
        refuse_misspelt(given.robot)
    if named := find_robot(given.robot):
        return named
    if not keys:
        raise ValueError(f"give joints, or as robot one of {', '.join(shipped_names())}")
    for robot in map(shipped_robot, shipped_names()):
        if set(keys) in ({joint.slot for joint in robot.joints}, set(robot.joint_names)):
            return robot
    if all(re.fullmatch(r"(motor_)?\d+", str(key)) for key in keys):
        slots = sorted({int(str(key).removeprefix("motor_")) for key in keys})
        return Robot(given.robot or "unnamed", tuple(Joint(f"motor_{slot}", slot) for slot in slots))
    return Robot(given.robot or "unnamed", tuple(Joint(str(key), slot) for slot, key in enumerate(keys)))


def _names(robot: Robot, keys: Sequence[JointKey], what: str) -> tuple[str, ...]:
    known: dict[JointKey, str] = {}
    for joint in robot.joints:
        known |= dict.fromkeys((joint.slot, f"motor_{joint.slot}", joint.name), joint.name)
    if unknown := [f"motor {key}" if isinstance(key, int) else key[:80] for key in keys if key not in known]:
        raise PolicyError(f"{what}: the robot {robot.name} has no {name_some(unknown, 3)}")
    names = tuple(known[key] for key in keys)
    if twice := [name for name in names if names.count(name) > 1]:
        raise ValueError(f"{what}: {twice[0]} is listed twice")
    return names


def _by_joint(
    robot: Robot, key: str, given: ByJoint, order: Sequence[str], wanted: Sequence[str], otherwise: float | None
) -> Vector:
    if isinstance(given, dict):
        by_name = dict(zip(_names(robot, list(given), key), given.values(), strict=True))
    elif not isinstance(given, list):
        by_name = dict.fromkeys(wanted, given)
    elif len(given) == len(order):
        by_name = dict(zip(order, given, strict=True))
    else:
        raise ValueError(f"{key} has {len(given)} values, for {len(order)} joints")
    if otherwise is None and (missing := [name for name in wanted if name not in by_name]):
        raise ValueError(f"{key} has no value for {name_some(missing, 3)}")
    return np.array([by_name.get(name, otherwise) for name in wanted], np.float64)
