"""How a controller runs a policy: what it feeds it, and what it makes of its output."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from g1_flight_recorder.policy.base import PolicyError, PolicyRunner, Vector
from g1_flight_recorder.policy.changes import apply_changes
from g1_flight_recorder.policy.loading import load_policy
from g1_flight_recorder.policy.motion import Motion
from g1_flight_recorder.policy.normalizer import Normalized, load_normalizer
from g1_flight_recorder.policy.terms.registry import term_kind
from g1_flight_recorder.robots import Robot


class Term(NamedTuple):
    """One part of the observation.

    Attributes:
        name: The function that gives its values, which gets `params` as keywords.
        scale: A factor for each value, so its length is the term's size.
        columns: Which of the function's values it has, or None for all.
        lags: For each frame of its history in order, how many ticks old that frame is.
        by_time: Its frames are interleaved with those of the neighbouring terms that are marked so.
    """

    name: str
    scale: Vector
    params: Mapping[str, Any] = {}
    columns: tuple[int, ...] | None = None
    clip: tuple[float, float] | None = None
    scale_first: bool = False
    lags: tuple[int, ...] = (0,)
    by_time: bool = False

    @property
    def reads(self) -> frozenset[str]:
        """What its values depend on."""
        return term_kind(self.name).reads


@dataclass(frozen=True, eq=False)
class Deployment:
    """A policy and how it is run. `load_deployment` makes one.

    Attributes:
        joints: The joints that the policy sees, in its order. `default_pose` has that order.
        action_joints: The joints that it drives, in its order. So have `action_scale`, `action_offset` and
            `target_limits`. A target is offset + scale * action, within the limits.
        held: The target of each joint that the controller holds still.
        kp: In the robot's order, as `kd` is. Both are 0 for a joint that is neither driven nor held.
        described_period_s: The length of a tick to the terms that count time. A loop at the wrong rate keeps it.
        paced: False for a loop that sleeps for a whole period after its work, and so runs slower.
        history_start: What the history holds before the first tick: copies of the `first` frame, or `zeros`.
        command_source: `remote` if the velocity command follows the sticks, or else `other`.
        stick_scale: The command at a stick's full travel, before `command_ranges` clamps it.
        gyro_imu: `base` for the state message's IMU as it is, or the link `torso` or `pelvis`. So is `orientation_imu`.
        quaternion_order: Which part the controller takes each of the message's four numbers for.
        rounding: How far the pose, scales and gains may be from the true ones, for having been rounded.
        notes: What had to be assumed in reading it.
    """

    name: str
    robot: Robot
    policy_path: Path | None
    policy_sha256: str
    joints: tuple[str, ...]
    default_pose: Vector
    action_joints: tuple[str, ...]
    action_scale: Vector
    action_offset: Vector
    target_limits: Vector
    kp: Vector
    kd: Vector
    period_s: float
    described_period_s: float
    terms: tuple[Term, ...] = ()
    held: Mapping[str, float] = field(default_factory=dict)
    action_clip: float | None = None
    paced: bool = True
    history_start: str = "first"
    command_source: str = "remote"
    command_ranges: Vector = field(default_factory=lambda: np.array([[-1.0, 1.0]] * 3))
    stick_scale: Vector = field(default_factory=lambda: np.ones(3))
    gyro_imu: str = "base"
    orientation_imu: str = "base"
    quaternion_order: str = "wxyz"
    motion: Motion | None = None
    normalizer_path: Path | None = None
    normalizer_sha256: str = ""
    recurrent_names: tuple[str, ...] = ()
    rounding: float = 0.0
    term_files: tuple[Path, ...] = ()
    notes: tuple[str, ...] = ()

    @property
    def period_ns(self) -> int:
        """The time between ticks."""
        return round(self.period_s * 1e9)

    @property
    def observation_size(self) -> int:
        """The number of values that the policy is given."""
        return sum(len(term.scale) * len(term.lags) for term in self.terms)

    @property
    def action_size(self) -> int:
        """The number of values that the policy gives."""
        return len(self.action_joints)

    @cached_property
    def reads(self) -> frozenset[str]:
        """What the observation depends on, from `terms.registry.READS`."""
        return frozenset(each for term in self.terms for each in term.reads)

    @cached_property
    def joint_columns(self) -> NDArray[np.intp]:
        """Where each of `joints` is among the robot's."""
        return np.array([self.robot.joint_names.index(name) for name in self.joints], np.intp)

    @cached_property
    def action_columns(self) -> NDArray[np.intp]:
        """Where each of `action_joints` is among the robot's."""
        return np.array([self.robot.joint_names.index(name) for name in self.action_joints], np.intp)

    @cached_property
    def rest_pose(self) -> Vector:
        """The targets for an action of zero, in the robot's order."""
        pose = self.robot.in_joint_order(self.default_pose, self.joints)
        pose = self.robot.in_joint_order(list(self.held.values()), list(self.held), pose)
        return self.robot.in_joint_order(self.action_offset, self.action_joints, pose)

    @cached_property
    def sha256(self) -> str:
        """The hash of all that decides the commands: the description, the policy, its normaliser and its motion."""
        digest = hashlib.sha256(json.dumps([self.description(), self.policy_sha256, self.normalizer_sha256]).encode())
        for table in self.motion.tables().values() if self.motion else ():
            digest.update(np.ascontiguousarray(table, "<f8").tobytes())
        return digest.hexdigest()

    def identity(self) -> dict[str, str]:
        """Its name and hashes, for JSON."""
        return {"name": self.name, "sha256": self.sha256, "policy_sha256": self.policy_sha256}

    def load_policy(self) -> PolicyRunner:
        """The policy, behind its normaliser if it has one. A process loads it once."""
        if self.policy_path is None:
            raise PolicyError(f"The deployment {self.name} has no policy file.")
        hashes = self.policy_sha256 + self.normalizer_sha256
        return _runner(self.policy_path, self.normalizer_path, self.recurrent_names, hashes)

    def changed(self, changes: Mapping[str, Any]) -> Deployment:
        """This deployment with other settings, such as {"kp.left_knee_joint": 80}. `policy.changes` lists them."""
        return apply_changes(self, changes)

    def description(self) -> dict[str, Any]:
        """It as a description in our own format, without the names of its files."""
        commanded = [name for name in self.robot.joint_names if name in self.action_joints or name in self.held]
        terms = [
            {**term._asdict(), "scale": term.scale.tolist(), "params": dict(sorted(term.params.items()))}
            for term in self.terms
        ]
        document = {
            "robot": self.robot.name,
            "period_s": self.period_s,
            "described_period_s": self.described_period_s,
            "paced": self.paced,
            "joints": self.joints,
            "default_pose": self.default_pose.tolist(),
            "action_joints": self.action_joints,
            "action_scale": self.action_scale.tolist(),
            "action_offset": self.action_offset.tolist(),
            "action_clip": self.action_clip,
            "target_limits": self.target_limits.tolist(),
            "held": dict(self.held),
            "kp": {name: float(self.kp[self.robot.joint_names.index(name)]) for name in commanded},
            "kd": {name: float(self.kd[self.robot.joint_names.index(name)]) for name in commanded},
            "command_source": self.command_source,
            "command_ranges": self.command_ranges.tolist(),
            "stick_scale": self.stick_scale.tolist(),
            "gyro_imu": self.gyro_imu,
            "orientation_imu": self.orientation_imu,
            "quaternion_order": self.quaternion_order,
            "history_start": self.history_start,
            "recurrent_names": self.recurrent_names,
            "rounding": self.rounding,
            "terms": terms,
        }
        return dict(json.loads(json.dumps(document)))


@lru_cache(maxsize=16)
def _runner(path: Path, normalizer: Path | None, recurrent_names: tuple[str, ...], _hashes: str) -> PolicyRunner:
    policy = load_policy(path, recurrent_names)
    return Normalized(policy, load_normalizer(normalizer)) if normalizer else policy
