"""How each steady fault, and each ordinary error of a model, would show in the checks."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from g1_flight_recorder.analysis.body.balance import rate
from g1_flight_recorder.analysis.body.checks import BodyChecks
from g1_flight_recorder.analysis.body.frames import widened
from g1_flight_recorder.analysis.diagnosis.cause import Array
from g1_flight_recorder.robots.legs import GRAVITY_M_S2, UP
from g1_flight_recorder.robots.quaternions import rotate

Kind = Literal["mass", "force", "torque", "encoder", "mount", "attitude", "horizon", "slope", "second_imu"]

# By its share of the robot's mass, a link is a part of the body, or only the piece between two joints.
_HEAVY_SHARE, _LIGHT_SHARE = 0.1, 0.01


class Suspect(NamedTuple):
    """Something steady that may be wrong, with the effect of a large amount of each of its values.

    | kind | part | values |
    |---|---|---|
    | `mass` | a link | kg, then kg m along the link's axes, then kg m^2 |
    | `force` | a link | N along the world's axes, then N m |
    | `torque` | a joint | dry and viscous friction, or the share of its torque that is missing |
    | `encoder` | a joint | rad |
    | `mount` | | rad about the IMU's x and y, by which all its sensors are turned |
    | `attitude` | | the same for its orientation alone |
    | `horizon` | | rad about the world's x and y, by which its orientation alone is off |
    | `slope` | | the same for the floor |
    | `second_imu` | | rad by which the trunk's own IMU is off |
    """

    kind: Kind
    part: int
    effect: Array
    large: Array


class Effects:
    """The effects on the checks of one stretch."""

    def __init__(self, checks: BodyChecks) -> None:
        self.checks, self.balance, self.frames = checks, checks.balance, checks.balance.frames
        self.imu_axes = np.stack([rotate(self.frames.imu_turn, axis) for axis in np.eye(3)], axis=2)
        masses_kg = self.balance.dynamics.mass_kg
        self.heavy = [0, *np.flatnonzero(masses_kg[1:] > _HEAVY_SHARE * masses_kg.sum()) + 1]

    def ordinary(self) -> Array:
        """The effects of all that differs between a healthy robot and its model, each by one standard deviation."""
        balance, frames, joints = self.balance, self.frames, self.balance.robot.joints
        by_mass = np.concatenate([each[..., :1] for each in self._masses], axis=2) * balance.dynamics.mass_kg
        by_torque = self.on_joints(frames.torques_nm)
        # Smaller masses with weaker motors would fit as well, and shrink the noise. So the busy motors are right on
        # average, and their common error counts as one of the masses.
        busy = (frames.torques_nm[balance.valid] ** 2).sum(axis=0) + 1e-9
        busy /= np.linalg.norm(busy)
        by_gear = self.on_joints(abs(frames.torques_nm) * frames.direction)
        at_rest = ~widened(abs(frames.direction) > 0.8, 3)
        by_holding = self.on_joints(at_rest * np.median(frames.torques_nm[balance.valid], axis=0))
        armature_kg_m2 = np.array([joint.armature_kg_m2 for joint in joints])
        turning = np.stack([self._lever_acceleration(axis) for axis in self.imu_axes.transpose(2, 0, 1)], axis=2)
        gravity = GRAVITY_M_S2 * UP[:, None]
        effects = [
            0.05 * by_mass,
            0.035 * by_mass.sum(axis=2, keepdims=True),
            # Batteries, computers and covers differ most.
            *(
                self._masses[link][..., :4] * balance.mass_kg * np.array([0.02, 0.003, 0.003, 0.003])
                for link in self.heavy
            ),
            0.03 * (by_torque - by_torque @ np.outer(busy, busy)),
            self.on_joints(frames.accelerations_rad_s2) * (0.4 * armature_kg_m2 + 4e-5 * balance.strength_nm),
            self.on_joints(frames.direction) * (0.15 + 0.007 * balance.strength_nm),
            # A gear loses a share of its load, up to a third in a real Go2's knee, and at rest may hold as much.
            0.08 * by_gear,
            0.15 * by_gear.sum(axis=2, keepdims=True),
            0.06 * by_holding,
            0.06 * by_holding.sum(axis=2, keepdims=True),
            self.on_joints(frames.speeds_rad_s) * (0.03 + 0.001 * balance.strength_nm),
            0.008 * self._encoders,
            0.01 * self._mount,
            0.01 * self._whole_turn @ self.imu_axes[..., :2],
            0.01 * self._slope,
            0.01 * self._second_mount,
            # The accelerometer's bias, scale and place, and the lags of the IMU and of the torques.
            0.1 * self._misread(self.imu_axes),
            0.02 * self.checks.effect(forces=self._per_acceleration @ balance.felt_m_s2[..., None], drift=gravity),
            0.04 * self._misread(turning, drifts=False),
            0.003 * self._misread(rate(balance.felt_m_s2)[..., None], drifts=False),
            0.003 * rate(by_torque).sum(axis=2, keepdims=True),
        ]
        return np.concatenate(effects, axis=2, dtype="f4")

    def suspects(self) -> Iterator[Suspect]:
        """Each steady fault that is looked for, and what must not be taken for one: a slope, or the second IMU."""
        balance, frames = self.balance, self.frames
        link_names, parents = balance.dynamics.link_names, {link.parent for link in balance.body.links}
        for link, effect in enumerate(self._masses):
            lever_m = balance.reach_m * (0.15 if link in self.heavy else 0.04)
            if balance.dynamics.mass_kg[link] < _LIGHT_SHARE * balance.mass_kg and link_names[link] in parents:
                continue
            yield Suspect("mass", link, effect, 0.3 * balance.mass_kg * lever_m ** np.array([0, 1, 1, 1, 2]))
        for link in self.heavy:
            large = 0.3 * balance.weight_n * np.repeat([1, 0.15 * balance.reach_m], 3)
            yield Suspect("force", link, self.checks.effect(forces=balance.per_wrench(link)), large)
        by_joint = [-self.on_joints(each) for each in (frames.direction, frames.speeds_rad_s, frames.torques_nm)]
        for joint, strength_nm in enumerate(balance.strength_nm):
            effect = np.stack([each[..., joint] for each in by_joint], axis=2)
            yield Suspect("torque", joint, effect[..., :2], strength_nm * np.array([0.2, 0.05]))
            yield Suspect("torque", joint, effect[..., 2:], np.ones(1))
            yield Suspect("encoder", joint, self._encoders[..., [joint]], np.array([0.3]))
        tilt_rad = np.full(2, 0.2)
        yield Suspect("mount", 0, self._mount[..., :2], tilt_rad)
        yield Suspect("attitude", 0, self._whole_turn @ self.imu_axes[..., :2], tilt_rad)
        yield Suspect("horizon", 0, self._whole_turn[..., :2], tilt_rad)
        yield Suspect("second_imu", 0, self._second_mount, tilt_rad)
        yield Suspect("slope", 0, self._slope, tilt_rad)

    @cached_property
    def _masses(self) -> list[Array]:
        """For each link, the effect of a kg at its centre of mass, a kg m along each of its axes, and a kg m^2."""
        links, effects = self.balance.links, []
        for link in range(links.axes.shape[1]):
            axes = links.axes[:, link]
            felt, spin, spin_rate = (
                each[:, link, :, None] for each in (links.felt_m_s2, links.spin_rad_s, links.spin_rad_s2)
            )
            swung = np.cross(spin_rate, axes, axis=1) + np.cross(spin, np.cross(spin, axes, axis=1), axis=1)
            wrenches = np.block([[felt, swung, 0 * felt], [0 * felt, np.cross(axes, felt, axis=1), spin_rate]])
            effects.append(self.checks.effect(forces=-self.balance.per_wrench(link) @ wrenches))
        return effects

    def on_joints(self, torques_nm: Array) -> Array:
        """For each joint, the effect of a torque on it."""
        count = torques_nm.shape[1]
        return self.checks.effect(forces=np.eye(6 + count, count, -6) * torques_nm[:, None])

    @cached_property
    def _encoders(self) -> Array:
        """A joint between the root and the IMU turns the root, since the IMU's orientation is given."""
        legs, per_turn = self.balance.legs, self.checks.per_turn
        to_imu = legs.jacobian(self.balance.body.imu_link, legs.imu_m)[:, 3:]
        return np.asarray(per_turn[..., 3:] - per_turn[..., :3] @ to_imu)

    @cached_property
    def _mount(self) -> Array:
        return np.asarray(self.checks.per_turn[..., :3] @ self.imu_axes)

    @cached_property
    def _second_mount(self) -> Array:
        return self.checks.effect(torso=self.balance.links.axes[:, self.balance.trunk, :2, :2])

    @cached_property
    def _whole_turn(self) -> Array:
        """A wrong orientation turns the measured forces with the body, so they still balance."""
        effect = self.checks.per_turn[..., :3].copy()
        effect[:, self.checks.parts["forces"]] = 0
        effect[:, self.checks.parts["drift"]] = GRAVITY_M_S2 * np.cross(UP, np.eye(3))
        return effect

    @cached_property
    def _slope(self) -> Array:
        on_floor = {name: self._whole_turn[:, self.checks.parts[name], :2] for name in ("soles", "heights")}
        return self.checks.effect(**on_floor)

    def _lever_acceleration(self, lever_m: Array) -> Array:
        spin, spin_rate = (rotate(self.frames.imu_turn, v) for v in (self.frames.gyro_rad_s, self.frames.gyro_rad_s2))
        return np.asarray(np.cross(spin_rate, lever_m) + np.cross(spin, np.cross(spin, lever_m)))

    @cached_property
    def _per_acceleration(self) -> Array:
        balance = self.balance
        return np.asarray(sum(kg * balance.per_wrench(n)[..., :3] for n, kg in enumerate(balance.dynamics.mass_kg)))

    def _misread(self, error_m_s2: Array, *, drifts: bool = True) -> Array:
        """The effect of errors of the accelerometer, (frames, 3, any)."""
        return self.checks.effect(forces=self._per_acceleration @ error_m_s2, drift=error_m_s2 * drifts)
