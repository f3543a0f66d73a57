"""Where the G1's links are, given its joint angles. NumPy alone.

The offsets and axes are those of Unitree's 29-joint G1, as the model in mjlab 1.6.1 (Apache-2.0) gives them.
The 23-joint robot is the same chain with six joints held at zero. Quaternions are w, x, y, z.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from g1_flight_recorder.robots.joints import JOINT_NAMES
from g1_flight_recorder.robots.quaternions import Array, multiply, rotate

Point = tuple[float, float, float]

ROOT = "pelvis"
SOLE_M = (0.04, 0.0, -0.037)
_UNTURNED = (1.0, 0.0, 0.0, 0.0)
_AXES = {"roll": 0, "yaw": 2}  # Every other joint turns about y.

_LEFT_LEG = (
    ((0.0, 0.064452, -0.1027), _UNTURNED),
    ((0.0, 0.052, -0.030465), (0.99617869, 0.0, -0.08733857, 0.0)),
    ((0.025001, 0.0, -0.12412), _UNTURNED),
    ((-0.078273, 0.0021489, -0.17734), (0.99617869, 0.0, 0.08733857, 0.0)),
    ((0.0, -9.4445e-05, -0.30001), _UNTURNED),
    ((0.0, 0.0, -0.017558), _UNTURNED),
)
_WAIST = (((0.0, 0.0, 0.0), _UNTURNED), ((-0.0039635, 0.0, 0.044), _UNTURNED), ((0.0, 0.0, 0.0), _UNTURNED))
_LEFT_ARM = (
    ((0.0039563, 0.10022, 0.24778), (0.99026414, 0.13920102, 1.387e-05, -9.869e-05)),
    ((0.0, 0.038, -0.013831), (0.99026822, -0.13917203, 0.0, 0.0)),
    ((0.0, 0.00624, -0.1032), _UNTURNED),
    ((0.015783, 0.0, -0.080518), _UNTURNED),
    ((0.1, 0.00188791, -0.01), _UNTURNED),
    ((0.038, 0.0, 0.0), _UNTURNED),
    ((0.046, 0.0, 0.0), _UNTURNED),
)


class Link(NamedTuple):
    """The link that a joint moves, and where it sits on its parent while that joint is at zero."""

    name: str
    parent: str
    offset_m: Point
    turn: tuple[float, float, float, float]
    axis: int


class Bone(NamedTuple):
    """A capsule between two points that are fixed in one link. `joints` are those that it stands for in a picture."""

    link: str
    start_m: Point
    end_m: Point
    radius_m: float
    joints: tuple[str, ...] = ()


class Poses(NamedTuple):
    """Positions (frames, links, 3) and quaternions (frames, links, 4), in the order of LINK_NAMES."""

    position_m: Array
    quaternion: Array


def _links() -> tuple[Link, ...]:
    links: list[Link] = []
    chains = ((ROOT, _LEFT_LEG, 1), (ROOT, _LEFT_LEG, -1), (ROOT, _WAIST, 1))
    for parent, chain, side in (*chains, ("torso_link", _LEFT_ARM, 1), ("torso_link", _LEFT_ARM, -1)):
        for place, ((x, y, z), (qw, qx, qy, qz)) in enumerate(chain):
            joint = JOINT_NAMES[len(links)].removesuffix("_joint")
            name = "torso_link" if joint == "waist_pitch" else f"{joint}_link"
            turn, axis = (qw, side * qx, qy, side * qz), _AXES.get(joint.rpartition("_")[2], 1)
            links.append(Link(name, links[-1].name if place else parent, (x, side * y, z), turn, axis))
    return tuple(links)


# One for each joint, in slot order.
LINKS = _links()
LINK_NAMES = (ROOT, *(link.name for link in LINKS))


def _bones() -> tuple[Bone, ...]:
    origin = (0.0, 0.0, 0.0)
    waist = tuple(name for name in JOINT_NAMES if name.startswith("waist"))
    bones = [
        Bone(ROOT, (0.0, 0.05, -0.08), (0.0, -0.05, -0.08), 0.06),
        Bone(ROOT, (0.0, 0.0, -0.06), (0.0, 0.0, 0.04), 0.04, waist),
        Bone("torso_link", (0.01, 0.0, 0.09), (0.01, 0.0, 0.21), 0.085, waist),
        Bone("torso_link", (0.0, 0.1, 0.248), (0.0, -0.1, 0.248), 0.04),
        Bone("torso_link", (0.0, 0.0, 0.38), (0.0, 0.0, 0.42), 0.06),
    ]
    for joint, link in zip(JOINT_NAMES, LINKS, strict=True):
        radius_m = 0.04 if "hip" in joint or "knee" in joint else 0.028
        if joint not in waist:
            ends = [child.offset_m for child in LINKS if child.parent == link.name]
            if "ankle_roll" in joint:
                bones += [
                    Bone(link.name, (-0.05, y, -0.022), (0.12, y, -0.022), 0.015, (joint,)) for y in (-0.015, 0.015)
                ]
            else:
                bones.append(Bone(link.name, origin, ends[0] if ends else (0.12, 0.0, 0.0), radius_m, (joint,)))
    return tuple(bones)


# A likeness for pictures, not collision geometry.
BONES = _bones()


def joint_turn(slot: int, angles_rad: Array) -> Array:
    """The quaternion of a link in its parent's frame, for each angle of its joint."""
    turn = np.zeros((len(angles_rad), 4))
    turn[:, 0], turn[:, 1 + LINKS[slot].axis] = np.cos(angles_rad / 2), np.sin(angles_rad / 2)
    return multiply(LINKS[slot].turn, turn)


def link_poses(angles_rad: Array, position_m: ArrayLike = 0.0, quaternion: ArrayLike = _UNTURNED) -> Poses:
    """Each link's pose, given the pelvis's. `angles_rad` may stop after any slot, and the result stops there too."""
    frames, slots = angles_rad.shape
    poses = Poses(np.empty((frames, 1 + slots, 3)), np.empty((frames, 1 + slots, 4)))
    poses.position_m[:, 0], poses.quaternion[:, 0] = position_m, quaternion
    for slot, link in enumerate(LINKS[:slots]):
        parent = LINK_NAMES.index(link.parent)
        poses.position_m[:, 1 + slot] = point_on(poses, link.parent, link.offset_m)
        poses.quaternion[:, 1 + slot] = multiply(poses.quaternion[:, parent], joint_turn(slot, angles_rad[:, slot]))
    return poses


def point_on(poses: Poses, link: str, point_m: Point) -> Array:
    """Where a point that is fixed in a link is, in each frame."""
    index = LINK_NAMES.index(link)
    return np.asarray(poses.position_m[:, index] + rotate(poses.quaternion[:, index], point_m))


def bone_ends(poses: Poses) -> Array:
    """Both ends of each of BONES, as (frames, bones, 2, 3)."""
    ends = [point_on(poses, bone.link, point) for bone in BONES for point in (bone.start_m, bone.end_m)]
    return np.stack(ends, axis=1).reshape(len(poses.position_m), len(BONES), 2, 3)


def foot_gap_m(angles_rad: Array) -> Array:
    """How far the middle of the left sole is to the left of the right one's, as the pelvis sees it.

    It is negative while the feet are crossed.
    """
    legs = link_poses(angles_rad[:, : 2 * len(_LEFT_LEG)])
    left, right = (point_on(legs, f"{side}_ankle_roll_link", SOLE_M) for side in ("left", "right"))
    return np.asarray(left[:, 1] - right[:, 1])
