"""Where a robot's links are, given its joint angles. NumPy alone. Quaternions are w, x, y, z."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from g1_flight_recorder.robots.quaternions import Array, multiply, rotate

Point = Sequence[float] | Array

ORIGIN = (0.0, 0.0, 0.0)
UNTURNED = (1.0, 0.0, 0.0, 0.0)


class Link(NamedTuple):
    """A rigid part, and where it sits on its parent while its joint is at zero. The root has no parent.

    Attributes:
        joint: The joint that turns it about `axis`, or None if it is fixed to its parent.
        inertia_kg_m2: About its centre of mass, along its own axes: xx, yy, zz, xy, xz, yz.
    """

    name: str
    parent: str | None = None
    joint: str | None = None
    offset_m: Point = ORIGIN
    turn: Sequence[float] | Array = UNTURNED
    axis: Point = (0.0, 0.0, 1.0)
    mass_kg: float = 0.0
    centre_of_mass_m: Point = ORIGIN
    inertia_kg_m2: Sequence[float] = (0.0,) * 6


class Bone(NamedTuple):
    """A capsule between two points that are fixed in one link. `joints` are those that it stands for in a picture."""

    link: str
    start_m: Point
    end_m: Point
    radius_m: float
    joints: Sequence[str] = ()


class Foot(NamedTuple):
    """A link that the robot stands on. A round foot touches the floor `radius_m` below `sole_m`; a flat one has 0."""

    link: str
    sole_m: Point
    radius_m: float = 0.0


class Poses(NamedTuple):
    """Positions (frames, links, 3) and quaternions (frames, links, 4), in the order of the links."""

    position_m: Array
    quaternion: Array


@dataclass(frozen=True, eq=False)
class Kinematics:
    """A robot's links, each after its parent. Angles are given as (frames, joints), in the order of `joint_names`.

    Attributes:
        feet: Of a biped, the left one and then the right one.
        imu_link: The link that carries the IMU whose values are `orientation` and `angular_velocity`.
        imu_offset_m: Where on that link the IMU sits. Its axes are the link's.
    """

    joint_names: tuple[str, ...]
    links: tuple[Link, ...]
    bones: tuple[Bone, ...]
    feet: tuple[Foot, ...]
    imu_link: str
    imu_offset_m: Point

    @classmethod
    def from_description(cls, description: Mapping[str, Any], joint_names: Sequence[str]) -> Kinematics:
        """From a robot's description. A link whose joint is not among `joint_names` is held at zero."""
        links = [Link(**link) for link in description["links"]]
        return cls(
            tuple(joint_names),
            tuple(link if link.joint in joint_names else link._replace(joint=None) for link in links),
            tuple(Bone(**bone) for bone in description.get("bones", ())),
            tuple(Foot(**foot) for foot in description.get("feet", ())),
            description.get("imu_link") or links[0].name,
            description.get("imu_offset_m", ORIGIN),
        )

    @cached_property
    def link_names(self) -> tuple[str, ...]:
        """The links' names, the root's first."""
        return tuple(link.name for link in self.links)

    def chain(self, link: str) -> list[Link]:
        """The links from the root's child down to `link`."""
        last = self.links[self.link_names.index(link)]
        return [*self.chain(last.parent), last] if last.parent else []

    def link_turn(self, link: Link, angles_rad: Array) -> Array:
        """The quaternion of a link in its parent's frame, in each frame."""
        half = angles_rad[:, self.joint_names.index(link.joint)] / 2 if link.joint else np.zeros(len(angles_rad))
        return multiply(link.turn, np.column_stack([np.cos(half), np.outer(np.sin(half), link.axis)]))

    def link_poses(self, angles_rad: Array, position_m: ArrayLike = 0.0, quaternion: ArrayLike = UNTURNED) -> Poses:
        """Each link's pose, given the root's."""
        poses = Poses(np.empty((len(angles_rad), len(self.links), 3)), np.empty((len(angles_rad), len(self.links), 4)))
        poses.position_m[:, 0], poses.quaternion[:, 0] = position_m, quaternion
        for index, link in enumerate(self.links):
            if link.parent:
                parent_turn = poses.quaternion[:, self.link_names.index(link.parent)]
                poses.position_m[:, index] = self.point_on(poses, link.parent, link.offset_m)
                poses.quaternion[:, index] = multiply(parent_turn, self.link_turn(link, angles_rad))
        return poses

    def pose_of(self, link: str, angles_rad: Array, point_m: Point = ORIGIN) -> tuple[Array, Array]:
        """Where a point of one link is and how that link is turned, as the root sees them."""
        position_m, turn = np.zeros((len(angles_rad), 3)), np.tile(UNTURNED, (len(angles_rad), 1))
        for each in self.chain(link):
            position_m += rotate(turn, each.offset_m)
            turn = multiply(turn, self.link_turn(each, angles_rad))
        return position_m + rotate(turn, point_m), turn

    def root_turn(self, angles_rad: Array, imu_turn: Array) -> Array:
        """The root's orientation, given the IMU's."""
        return multiply(imu_turn, self.pose_of(self.imu_link, angles_rad)[1] * [1, -1, -1, -1])

    def point_on(self, poses: Poses, link: str, point_m: Point) -> Array:
        """Where a point that is fixed in a link is, in each frame."""
        index = self.link_names.index(link)
        return np.asarray(poses.position_m[:, index] + rotate(poses.quaternion[:, index], point_m))

    def bone_ends(self, poses: Poses) -> Array:
        """Both ends of each bone, as (frames, bones, 2, 3)."""
        ends = [self.point_on(poses, bone.link, point) for bone in self.bones for point in (bone.start_m, bone.end_m)]
        return np.stack(ends, axis=1).reshape(len(poses.position_m), len(self.bones), 2, 3)

    def foot_gap_m(self, angles_rad: Array) -> Array:
        """How far a biped's left sole is to the left of its right one, as the root sees it: negative if crossed."""
        left, right = (self.pose_of(foot.link, angles_rad, foot.sole_m)[0] for foot in self.feet)
        return np.asarray(left[:, 1] - right[:, 1])
