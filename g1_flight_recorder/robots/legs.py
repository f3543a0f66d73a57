"""How a robot's feet and IMU move around its root, from the joints and the IMU. NumPy alone."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from g1_flight_recorder.robots.kinematics import Foot, Kinematics
from g1_flight_recorder.robots.quaternions import Array, rotate

UP = np.array([0.0, 0.0, 1.0])
GRAVITY_M_S2 = 9.81
# Corners of a sole that are within about this of the lowest one share the contact.
_SOLE_GIVES_M = 0.003


class Legs:
    """A robot's motion around its root. Vectors have the world's axes, and positions start at the root.

    Args:
        body: Its links. It must have feet.
        angles_rad: (frames, joints), in the order of `body.joint_names`.
        speeds_rad_s: The same.
        imu_turn: The IMU's unit quaternions.
        gyro_rad_s: The IMU's angular velocity, along its own axes.

    Attributes:
        spin_rad_s: The root's angular velocity.
    """

    def __init__(
        self, body: Kinematics, angles_rad: Array, speeds_rad_s: Array, imu_turn: Array, gyro_rad_s: Array
    ) -> None:
        self.body = body
        self.speeds_rad_s = speeds_rad_s
        self.root_turn = body.root_turn(angles_rad, imu_turn)
        self.poses = body.link_poses(angles_rad, 0.0, self.root_turn)
        self.imu_m = body.point_on(self.poses, body.imu_link, body.imu_offset_m)
        self.spin_rad_s = rotate(imu_turn, gyro_rad_s) - self._by_joints(body.imu_link, self.imu_m)[:, 3:]

    def jacobian(self, link: str, point_m: Array) -> Array:
        """(frames, 6, joints): the velocity of a point of a link, then its angular velocity, for each joint's speed."""
        columns = np.zeros((len(point_m), 6, len(self.body.joint_names)))
        for each in self.body.chain(link):
            if each.joint:
                index = self.body.link_names.index(each.name)
                axis = rotate(self.poses.quaternion[:, index], each.axis)
                along = np.cross(axis, point_m - self.poses.position_m[:, index])
                columns[:, :, self.body.joint_names.index(each.joint)] = np.hstack([along, axis])
        return columns

    def _by_joints(self, link: str, point_m: Array) -> Array:
        return np.asarray(np.einsum("fij,fj->fi", self.jacobian(link, point_m), self.speeds_rad_s))

    def velocity_m_s(self, link: str, point_m: Array) -> Array:
        """The velocity of a point of a link, less the root's."""
        return np.asarray(self._by_joints(link, point_m)[:, :3] + np.cross(self.spin_rad_s, point_m))

    @cached_property
    def imu_velocity_m_s(self) -> Array:
        """The IMU's velocity, less the root's."""
        return self.velocity_m_s(self.body.imu_link, self.imu_m)

    @cached_property
    def contact_m(self) -> Array:
        """(frames, feet, 3): where each foot would touch a level floor. It moves from heel to toe as a foot rolls."""
        return np.stack([self._lowest_point_m(foot) for foot in self.body.feet], axis=1)

    @cached_property
    def contact_velocity_m_s(self) -> Array:
        """(frames, feet, 3): the velocity of each foot at that point, less the IMU's."""
        feet = [self.velocity_m_s(foot.link, self.contact_m[:, n]) for n, foot in enumerate(self.body.feet)]
        return np.stack(feet, axis=1) - self.imu_velocity_m_s[:, None]

    @cached_property
    def floor_m(self) -> Array:
        """The height of the robot's lowest point, which is below the root and so negative."""
        lowest_m = self.contact_m[..., 2].min(axis=1)
        if self.body.bones:
            radii_m = np.array([bone.radius_m for bone in self.body.bones])[:, None]
            lowest_m = np.minimum(lowest_m, (self.body.bone_ends(self.poses)[..., 2] - radii_m).min(axis=(1, 2)))
        return np.asarray(lowest_m)

    def _lowest_point_m(self, foot: Foot) -> Array:
        bones = [] if foot.radius_m else [bone for bone in self.body.bones if bone.link == foot.link]
        spheres = [(end, bone.radius_m) for bone in bones for end in (bone.start_m, bone.end_m)]
        corners_m = np.stack(
            [
                self.body.point_on(self.poses, foot.link, centre) - radius_m * UP
                for centre, radius_m in spheres or [(foot.sole_m, foot.radius_m)]
            ]
        )
        share = np.exp((corners_m[..., 2:].min(axis=0) - corners_m[..., 2:]) / _SOLE_GIVES_M)
        return np.asarray((share * corners_m).sum(axis=0) / share.sum(axis=0))
