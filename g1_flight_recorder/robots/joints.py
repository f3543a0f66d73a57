"""The G1's joints: names in motor slot order, groups, limits and variants."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

# LowState and LowCmd always have this many slots, whatever the variant.
MOTOR_SLOTS = 35


class Joint(NamedTuple):
    """One joint. `armature_kg_m2` is its rotor's inertia as the joint feels it."""

    name: str
    group: str
    lower_rad: float
    upper_rad: float
    torque_limit_nm: float
    armature_kg_m2: float


_HIP, _KNEE, _ANKLE = (88.0, 0.01017752), (139.0, 0.025101925), (50.0, 0.00721945)
_ARM, _WRIST = (25.0, 0.003609725), (5.0, 0.00425)

_LEFT_LEG = (
    ("hip_pitch", -2.5307, 2.8798, _HIP),
    ("hip_roll", -0.5236, 2.9671, _KNEE),
    ("hip_yaw", -2.7576, 2.7576, _HIP),
    ("knee", -0.087267, 2.8798, _KNEE),
    ("ankle_pitch", -0.87267, 0.5236, _ANKLE),
    ("ankle_roll", -0.2618, 0.2618, _ANKLE),
)
_WAIST = (("yaw", -2.618, 2.618, _HIP), ("roll", -0.52, 0.52, _ANKLE), ("pitch", -0.52, 0.52, _ANKLE))
_LEFT_ARM = (
    ("shoulder_pitch", -3.0892, 2.6704, _ARM),
    ("shoulder_roll", -1.5882, 2.2515, _ARM),
    ("shoulder_yaw", -2.618, 2.618, _ARM),
    ("elbow", -1.0472, 2.0944, _ARM),
    ("wrist_roll", -1.97222, 1.97222, _ARM),
    ("wrist_pitch", -1.61443, 1.61443, _WRIST),
    ("wrist_yaw", -1.61443, 1.61443, _WRIST),
)
_CHAINS = (
    ("left", "legs", _LEFT_LEG),
    ("right", "legs", _LEFT_LEG),
    ("waist", "waist", _WAIST),
    ("left", "arms", _LEFT_ARM),
    ("right", "arms", _LEFT_ARM),
)

# A joint's slot is its place here. The right side mirrors the left, which turns its roll ranges round.
JOINTS = tuple(
    Joint(
        f"{side}_{part}_joint", group, *((-high, -low) if side == "right" and "roll" in part else (low, high)), *motor
    )
    for side, group, chain in _CHAINS
    for part, low, high, motor in chain
)
JOINT_NAMES = tuple(joint.name for joint in JOINTS)
GROUPS = {group: tuple(joint.name for joint in JOINTS if joint.group == group) for group in ("legs", "waist", "arms")}

LOWER_RAD = np.array([joint.lower_rad for joint in JOINTS])
UPPER_RAD = np.array([joint.upper_rad for joint in JOINTS])
TORQUE_LIMIT_NM = np.array([joint.torque_limit_nm for joint in JOINTS])

# The slots that each variant fills, by `robot.name`. The 23-joint robot keeps the 29-joint numbers.
SLOTS = {
    "g1_29dof": tuple(range(len(JOINTS))),
    "g1_23dof": tuple(slot for slot in range(len(JOINTS)) if slot not in (13, 14, 20, 21, 27, 28)),
}


def joints_of(robot: str | None) -> dict[str, Joint]:
    """The joints of a variant by name, in slot order. Empty for any other robot."""
    return {JOINT_NAMES[slot]: JOINTS[slot] for slot in SLOTS.get(robot or "", ())}


def in_slot_order(values: ArrayLike, labels: Sequence[str], otherwise: ArrayLike = 0.0) -> NDArray[np.float64]:
    """Values with a last axis of all 29 joints. A joint that `labels` lacks is taken from `otherwise`."""
    given = np.asarray(values, np.float64)
    placed = np.full((*given.shape[:-1], len(JOINTS)), otherwise, np.float64)
    for column, name in enumerate(labels):
        if name in JOINT_NAMES:
            placed[..., JOINT_NAMES.index(name)] = given[..., column]
    return placed
