"""The balance of forces in each frame: what the motion needed, less what the motors and the feet gave."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from g1_flight_recorder.analysis.body.frames import FRAME_S, Mask, SmoothFrames, widened
from g1_flight_recorder.analysis.diagnosis.cause import Array
from g1_flight_recorder.robots import Robot
from g1_flight_recorder.robots.kinematics import Kinematics
from g1_flight_recorder.robots.legs import GRAVITY_M_S2, Legs
from g1_flight_recorder.robots.quaternions import multiply, rotate

if TYPE_CHECKING:
    from g1_flight_recorder.sim.inverse_dynamics import InverseDynamics, Movement

# A foot that bears this share of the robot's weight touches the floor.
TOUCHING_SHARE = 0.05
# A joint this close to a limit may be on its stop, and a part this close to the floor may be on it.
STOP_WITHIN_RAD = 0.02
FLOOR_WITHIN_M = 0.03
_MAX_TOUCHING_PAIRS = 6
_NUDGE_RAD = 1e-4


class ForceBalance:
    """A stretch of motion, put through the robot's model. Vectors have the world's axes, and start at the root.

    Attributes:
        unbalanced: (frames, freedoms): what the motion needed and the motors did not give. Contacts gave the rest.
        error: (frames, freedoms): how far off that is expected to be for a healthy robot.
        valid: The frames with all their signals, in which only feet are on the floor.
        feet: The number of each foot's link.
        trunk: The number of the heaviest link.
        reach_m: A leg's length.
    """

    def __init__(self, robot: Robot, body: Kinematics, dynamics: InverseDynamics, frames: SmoothFrames) -> None:
        self.robot, self.body, self.dynamics, self.frames = robot, body, dynamics, frames
        self.legs = Legs(body, frames.angles_rad, frames.speeds_rad_s, frames.imu_turn, frames.gyro_rad_s)
        self.felt_m_s2 = rotate(frames.imu_turn, frames.felt_m_s2)
        self.movement = self._movement()
        self.loads, self.links = dynamics.loads(self.movement), dynamics.link_states(self.movement)
        self.unbalanced = self.loads.needed - np.pad(frames.torques_nm, [(0, 0), (6, 0)])
        self.feet = [dynamics.link_names.index(foot.link) for foot in body.feet]
        self.trunk = int(dynamics.mass_kg.argmax())
        self.mass_kg = float(dynamics.mass_kg.sum())
        self.weight_n = self.mass_kg * GRAVITY_M_S2
        self.reach_m = float(np.linalg.norm(self.legs.contact_m, axis=2).mean())
        self.strength_nm = np.minimum(robot.torque_limit_nm, self.weight_n * self.reach_m / 2)
        self.error = self._expected_error()
        self.valid = frames.valid & ~widened(self._lies_on_the_floor(), 2)

    def _movement(self) -> Movement:
        from g1_flight_recorder.sim.inverse_dynamics import Movement

        frames, legs = self.frames, self.legs
        by_joints_rad_s = rotate(frames.imu_turn, frames.gyro_rad_s) - legs.spin_rad_s
        return Movement(
            legs.root_turn,
            legs.spin_rad_s,
            rotate(frames.imu_turn, frames.gyro_rad_s2) - rate(by_joints_rad_s),
            self.felt_m_s2 - rate(legs.imu_velocity_m_s),
            frames.angles_rad,
            frames.speeds_rad_s,
            frames.accelerations_rad_s2,
        )

    def _expected_error(self) -> Array:
        frames, robot = self.frames, self.robot
        on_stop = np.minimum(frames.angles_rad - robot.lower_rad, robot.upper_rad - frames.angles_rad) < STOP_WITHIN_RAD
        joints_nm = 0.05 + 0.003 * self.strength_nm + 0.01 * abs(frames.torques_nm) + frames.torque_doubt_nm
        # At rest, friction may take any torque up to its own.
        joints_nm += (0.1 + 0.002 * self.strength_nm) * (1 - abs(frames.direction))
        joints_nm[widened(on_stop, 2) | frames.unmeasured] = self.weight_n * self.reach_m
        root_n = 0.01 * self.weight_n + 0.5 * self.mass_kg * frames.felt_doubt_m_s2
        return np.hstack([root_n * np.repeat([1, 0.25 * self.reach_m], 3), joints_nm])

    def _lies_on_the_floor(self) -> Mask:
        body, legs = self.body, self.legs
        if not body.bones:
            return np.zeros(len(legs.floor_m), bool)
        ends_m = body.bone_ends(legs.poses)
        lowest_m = ends_m[..., 2] - np.array([bone.radius_m for bone in body.bones])[:, None]
        to_feet_m = np.linalg.norm(ends_m[..., None, :] - legs.contact_m[:, None, None], axis=-1)
        is_foot = np.median(to_feet_m, axis=0).min(axis=-1) < 0.25 * self.reach_m
        is_foot |= np.isin([bone.link for bone in body.bones], [foot.link for foot in body.feet])[:, None]
        height_m = np.where(is_foot, np.inf, lowest_m).min(axis=(1, 2)) - legs.contact_m[..., 2].min(axis=1)
        return np.asarray(height_m < FLOOR_WITHIN_M)

    def per_wrench(self, link: int, point_m: Array | None = None) -> Array:
        """(frames, freedoms, 6): the effect of a force and a moment on a link, by default at its centre of mass."""
        return self.per_link_wrench[:, link] if point_m is None else self.dynamics.per_wrench(self.loads, link, point_m)

    @cached_property
    def per_link_wrench(self) -> Array:
        """(frames, links, freedoms, 6): the same at every link's centre of mass."""
        centres_m = self.links.centre_m.swapaxes(0, 1)
        return np.stack([self.per_wrench(link, centre_m) for link, centre_m in enumerate(centres_m)], axis=1)

    @cached_property
    def per_foot_wrench(self) -> Array:
        """(frames, freedoms, feet, 6): the same at each foot's contact. A round foot takes no moment."""
        feet = [
            self.per_wrench(link, self.legs.contact_m[:, number]) * np.repeat([1, not foot.radius_m], 3)
            for number, (link, foot) in enumerate(zip(self.feet, self.body.feet, strict=True))
        ]
        return np.stack(feet, axis=2)

    @cached_property
    def _per_touch(self) -> Array:
        """(frames, freedoms, any): the effect of forces between links that touch each other, while they do."""
        columns = [np.zeros((*self.unbalanced.shape, 0))]
        counts = {pair: (np.isfinite(at[:, 0]) & self.valid).sum() for pair, at in self.links.touches.items()}
        for pair in sorted(filter(counts.get, counts), key=counts.__getitem__)[-_MAX_TOUCHING_PAIRS:]:
            at_m = self.links.touches[pair]
            seen, time_s = np.isfinite(at_m[:, 0]), self.frames.time_s
            at_m = np.column_stack([np.interp(time_s, time_s[seen], axis[seen]) for axis in at_m.T])
            between = self.per_wrench(pair[0], at_m) - self.per_wrench(pair[1], at_m)
            columns.append(between[..., :3] * widened(seen, 2)[:, None, None])
        return np.concatenate(columns, axis=2)

    def _contacts(self, touching: Mask) -> Array:
        feet = (self.per_foot_wrench * touching[:, None, :, None]).reshape(*self.unbalanced.shape, -1)
        return np.asarray(np.concatenate([feet, self._per_touch], axis=2) / self.error[..., None])

    @cached_property
    def _to_foot_wrenches(self) -> Array:
        everywhere = np.ones(self.legs.contact_m.shape[:2], bool)
        return self._inverse(self._contacts(everywhere))[:, : 6 * len(self.feet)] / self.error[:, None]

    def _inverse(self, effects: Array) -> Array:
        across = effects.transpose(0, 2, 1)
        ridge = np.eye(effects.shape[2]) / (10 * self.weight_n) ** 2
        return np.asarray(np.linalg.solve(across @ effects + ridge, across))

    def foot_wrenches(self, explained: Array | float = 0.0) -> Array:
        """(frames, feet, 6): the force and moment on each foot, once what is `explained` otherwise is taken away."""
        wrenches = self._to_foot_wrenches @ (self.unbalanced - explained)[..., None]
        return np.asarray(wrenches.reshape(len(wrenches), -1, 6))

    @cached_property
    def wrenches_by_legs(self) -> Array:
        """The same from the legs' torques alone. It is noisier, but a force on the body doesn't distort it."""
        lever = np.repeat([1, 0.1 * self.reach_m], 3)
        feet = self.per_foot_wrench[:, 6:] * lever / self.error[:, 6:, None, None]
        wrenches = self._inverse(feet.reshape(*feet.shape[:2], -1)) @ (self.unbalanced / self.error)[:, 6:, None]
        return np.asarray(wrenches.reshape(len(wrenches), -1, 6) * lever)

    @cached_property
    def touching(self) -> Mask:
        """(frames, feet): whether a foot may be on the floor. It errs towards yes."""
        up_n = np.maximum(self.foot_wrenches()[..., 2], self.wrenches_by_legs[..., 2])
        return widened(up_n > TOUCHING_SHARE * self.weight_n, 2)

    @cached_property
    def beyond_contacts(self) -> Array:
        """(frames, freedoms, freedoms): keeps the part of a force, in units of `error`, that no contact can give."""
        contacts = self._contacts(self.touching)
        return np.asarray(np.eye(contacts.shape[1]) - contacts @ self._inverse(contacts))

    def per_turn(self) -> Array:
        """(frames, freedoms, 3 + joints): how `unbalanced` is off for each rad that the pose is off.

        The first three turn the whole robot about the world's axes, and each of the others turns one joint.
        """
        wrenches = self.foot_wrenches() * self.touching[..., None]
        levers_m = self.legs.contact_m - self.loads.origin_m[:, self.feet]

        def remainder(movement: Movement) -> Array:
            loads = self.dynamics.loads(movement)
            at_m = loads.origin_m[:, self.feet] + levers_m
            about_root = np.concatenate([wrenches[..., :3], wrenches[..., 3:] + np.cross(at_m, wrenches[..., :3])], 2)
            given = (loads.twists @ about_root.transpose(0, 2, 1) * self.dynamics.moves[self.feet].T).sum(axis=2)
            return np.asarray(loads.needed - given)

        now = self.movement
        nudged = [now._replace(root_turn=multiply([1, *axis * _NUDGE_RAD / 2], now.root_turn)) for axis in np.eye(3)]
        nudged += [now._replace(angles_rad=now.angles_rad + one * _NUDGE_RAD) for one in np.eye(len(self.robot.joints))]
        return np.asarray((np.stack(list(map(remainder, nudged)), axis=2) - remainder(now)[..., None]) / _NUDGE_RAD)


def rate(values: Array) -> Array:
    """The change of each frame's values in a second."""
    return np.asarray(np.gradient(values, FRAME_S, axis=0))
