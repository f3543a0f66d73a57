"""A robot: its joints, their limits by hardware revision, and the shape of its body."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import inf
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from g1_flight_recorder.robots.kinematics import Kinematics
from g1_flight_recorder.robots.quaternions import Array


class Joint(NamedTuple):
    """One joint. A limit that is not known is infinite.

    Attributes:
        slot: Its place in the arrays of the robot's messages.
        torque_limit_nm: The limit that a simulation of this joint uses.
        least_torque_limit_nm: Set where the real limit is uncertain, to the lowest that it may be. The real limit may
            then also lie above `torque_limit_nm`. A linkage's limit depends on its pose, and a motor's on a hardware
            revision that may not be known.
        armature_kg_m2: The rotor's inertia as the joint feels it.
        linkage_motor: For a joint that two motors drive through a linkage, the name of the motor that has its slot.
    """

    name: str
    slot: int
    group: str = "joints"
    lower_rad: float = -inf
    upper_rad: float = inf
    torque_limit_nm: float = inf
    least_torque_limit_nm: float | None = None
    speed_limit_rad_s: float = inf
    armature_kg_m2: float = 0.0
    linkage_motor: str | None = None

    @property
    def sure_torque_nm(self) -> float:
        """The torque that a healthy motor is sure to give if it is asked for."""
        return self.torque_limit_nm if self.least_torque_limit_nm is None else self.least_torque_limit_nm


@dataclass(frozen=True, eq=False)
class Robot:
    """One robot, at one hardware revision. Arrays and names are in the order of `joints`, which is the wire's.

    Attributes:
        kinematics: Its links, or None if only its joints are known.
        wire: The package of its maker's messages, such as `unitree_hg`.
        revision: Its hardware revision, or None if that is not known.
        revisions: By revision and joint, the fields that differ from those of `joints`.
        overrides: By joint, the fields that the user has set. They hold at every revision.
        fault_bits: What each bit of a motor's fault code means.
        warning_bits: The bits of that code that are no fault.
        low_voltage_v: The supply voltage under which its battery is nearly flat.
        model_asset: The name of its maker's MuJoCo model, where simulations use that in place of `kinematics`.
    """

    name: str
    joints: tuple[Joint, ...]
    kinematics: Kinematics | None = None
    wire: str | None = None
    revision: str | None = None
    revisions: Mapping[str, Mapping[str, Mapping[str, Any]]] = field(default_factory=dict)
    overrides: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    fault_bits: Mapping[int, str] = field(default_factory=dict)
    warning_bits: int = 0
    low_voltage_v: float | None = None
    model_asset: str | None = None
    _without_revision: Robot | None = field(default=None, repr=False)

    @classmethod
    def from_description(cls, name: str, description: Mapping[str, Any]) -> Robot:
        """A robot from plain data, in the form of the files in config/robots/."""
        joints = tuple(Joint(**{"slot": slot} | joint) for slot, joint in enumerate(description["joints"]))
        return cls(
            name,
            joints,
            Kinematics.from_description(description, [j.name for j in joints]) if description.get("links") else None,
            wire=description.get("wire"),
            revisions=description.get("revisions", {}),
            fault_bits={int(bit, 0): meaning for bit, meaning in description.get("fault_bits", {}).items()},
            warning_bits=sum(int(bit, 0) for bit in description.get("warning_bits", ())),
            low_voltage_v=description.get("low_voltage_v"),
            model_asset=description.get("model_asset"),
        )

    def at_revision(self, revision: str | int | None) -> Robot:
        """This robot with the limits of a revision, such as a G1's `mode_machine`. An unknown one changes nothing."""
        if str(revision) not in self.revisions:
            return self
        base = self._without_revision or self
        revised = replace(base, revision=str(revision), overrides=self.overrides, _without_revision=base)
        return revised._with(self.revisions[str(revision)])._with(self.overrides)

    def with_overrides(self, overrides: Mapping[str, Mapping[str, Any]]) -> Robot:
        """This robot with some fields of some joints set by the user."""
        return replace(self, overrides=overrides)._with(overrides)

    def _with(self, changes: Mapping[str, Mapping[str, Any]]) -> Robot:
        def changed(joint: Joint) -> Joint:
            fields = changes.get(joint.name, {})
            certain: dict[str, Any] = {"least_torque_limit_nm": None} if "torque_limit_nm" in fields else {}
            return joint._replace(**{**certain, **fields})

        return replace(self, joints=tuple(map(changed, self.joints)))

    @cached_property
    def joint_names(self) -> tuple[str, ...]:
        """The joints' names."""
        return tuple(joint.name for joint in self.joints)

    @cached_property
    def joint(self) -> dict[str, Joint]:
        """The joints by name."""
        return {joint.name: joint for joint in self.joints}

    @cached_property
    def groups(self) -> dict[str, tuple[str, ...]]:
        """The joints' names by group, such as `legs`."""
        groups = dict.fromkeys(joint.group for joint in self.joints)
        return {group: tuple(joint.name for joint in self.joints if joint.group == group) for group in groups}

    @property
    def lower_rad(self) -> Array:
        """The least angle of each joint."""
        return np.array([joint.lower_rad for joint in self.joints])

    @property
    def upper_rad(self) -> Array:
        """The greatest angle of each joint."""
        return np.array([joint.upper_rad for joint in self.joints])

    @property
    def torque_limit_nm(self) -> Array:
        """The torque limit of each joint."""
        return np.array([joint.torque_limit_nm for joint in self.joints])

    def in_joint_order(self, values: ArrayLike, labels: Sequence[str], otherwise: ArrayLike = 0.0) -> Array:
        """Values with a last axis of all the robot's joints. A joint that `labels` lacks is taken from `otherwise`."""
        given = np.asarray(values, np.float64)
        placed = np.full((*given.shape[:-1], len(self.joints)), otherwise, np.float64)
        for column, name in enumerate(labels):
            if name in self.joint:
                placed[..., self.joint_names.index(name)] = given[..., column]
        return placed

    def describe_fault(self, code: int) -> str:
        """A motor's fault code in words, such as `winding too hot (0x200)`."""
        names = [meaning for bit, meaning in self.fault_bits.items() if code & bit]
        if code & ~sum(self.fault_bits):
            names.append("a fault with no known meaning")
        return f"{', '.join(names) or 'no fault'} ({code:#x})"
