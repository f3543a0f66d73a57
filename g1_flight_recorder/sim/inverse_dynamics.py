"""The forces that a recorded motion needs, by a robot's MuJoCo model."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from g1_common.errors import require
from g1_flight_recorder.robots import Robot
from g1_flight_recorder.robots.quaternions import Array, rotate
from g1_flight_recorder.sim.model import load_model

if TYPE_CHECKING:
    import mujoco
else:
    mujoco = require("mujoco", extra="sim")

# Links that come this close may be pressing on each other.
TOUCH_WITHIN_M = 0.005


class Movement(NamedTuple):
    """A robot's state in each frame. Vectors have the world's axes, and joints are in the robot's order.

    Attributes:
        felt_m_s2: What an accelerometer at the root would read. Gravity is in it, so the root's velocity is not needed.
    """

    root_turn: Array
    spin_rad_s: Array
    spin_rad_s2: Array
    felt_m_s2: Array
    angles_rad: Array
    speeds_rad_s: Array
    accelerations_rad_s2: Array


class Loads(NamedTuple):
    """What a movement needs. Its freedoms are the root's three translations and three rotations, then the joints.

    Attributes:
        needed: (frames, freedoms): the force or torque along each, which motors and contacts must have given.
        twists: (frames, freedoms, 6): how a unit speed of each moves the point at the root, then how it turns.
        origin_m: (frames, links, 3): where each link is, from the root.
    """

    needed: Array
    twists: Array
    origin_m: Array


class LinkStates(NamedTuple):
    """Each link in each frame.

    Attributes:
        axes: (frames, links, 3, 3): its rotation matrix.
        centre_m: Its centre of mass, from the root.
        felt_m_s2: What an accelerometer there would read.
        touches: For two links that touch each other, where they do in each frame. NaN while they are apart.
    """

    axes: Array
    centre_m: Array
    felt_m_s2: Array
    spin_rad_s: Array
    spin_rad_s2: Array
    touches: dict[tuple[int, int], Array]


class InverseDynamics:
    """A robot's model, without the floor. Links are numbered as in `link_names`, the root first.

    Attributes:
        moves: (links, freedoms): whether a freedom moves a link.

    Raises:
        RobotError: The robot's links and masses are not known.
    """

    def __init__(self, robot: Robot) -> None:
        self._model = model = load_model(robot)
        model.opt.gravity[:] = 0
        model.geom_contype[model.geom("floor").id] = model.geom_conaffinity[model.geom("floor").id] = 0
        model.geom_margin[:] = TOUCH_WITHIN_M / 2
        self._data = mujoco.MjData(model)
        self._freedoms = np.append(np.arange(6), model.jnt_dofadr[model.actuator_trnid[:, 0]])
        self.link_names = tuple(model.body(body).name for body in range(1, model.nbody))
        self.mass_kg: Array = model.body_mass[1:].copy()
        self.centre_in_link_m: Array = model.body_ipos[1:].copy()
        moves = np.zeros((model.nbody, model.nv), bool)
        for body in range(1, model.nbody):
            moves[body] = moves[model.body_parentid[body]] | (model.dof_bodyid == body)
        self.moves: NDArray[np.bool_] = moves[1:, self._freedoms]

    def loads(self, movement: Movement) -> Loads:
        """The inverse dynamics of each frame."""
        model, data = self._model, self._data
        positions, speeds, accelerations = self._coordinates(movement)
        needed, twists = np.empty_like(speeds), np.empty((*speeds.shape, 6))
        origin_m, centre_m = np.empty((len(speeds), model.nbody, 3)), np.empty((len(speeds), 1, 3))
        qpos, qvel, qacc, cdof, xpos, com = data.qpos, data.qvel, data.qacc, data.cdof, data.xpos, data.subtree_com
        for frame in range(len(speeds)):
            qpos[:], qvel[:], qacc[:] = positions[frame], speeds[frame], accelerations[frame]
            mujoco.mj_kinematics(model, data)
            mujoco.mj_comPos(model, data)
            mujoco.mj_comVel(model, data)
            mujoco.mj_rne(model, data, 1, needed[frame])
            twists[frame], origin_m[frame], centre_m[frame] = cdof, xpos, com[1]
        needed += model.dof_armature * accelerations  # mj_rne leaves the rotors out.
        # MuJoCo gives the turn first, and the motion of the point at the robot's centre of mass.
        turns = twists[..., :3]
        twists = np.concatenate([twists[..., 3:] - np.cross(turns, centre_m), turns], axis=2)
        return Loads(needed[:, self._freedoms], twists[:, self._freedoms], origin_m[:, 1:])

    def link_states(self, movement: Movement) -> LinkStates:
        """Where each link is and how it accelerates, and which links touch."""
        model, data = self._model, mujoco.MjData(self._model)
        apart = mujoco.MjData(model)  # Contacts would count as forces in mj_rnePostConstraint.
        rows = []
        touches: dict[tuple[int, int], Array] = {}
        for frame, coordinates in enumerate(zip(*self._coordinates(movement), strict=True)):
            data.qpos[:], data.qvel[:], data.qacc[:] = coordinates
            for step in (mujoco.mj_kinematics, mujoco.mj_comPos, mujoco.mj_comVel, mujoco.mj_rnePostConstraint):
                step(model, data)
            lever_m = data.xipos - data.subtree_com[1]
            rows.append(np.hstack([data.xmat, data.xipos, lever_m, data.cvel, data.cacc])[1:])
            apart.qpos[:] = data.qpos
            mujoco.mj_kinematics(model, apart)
            mujoco.mj_collision(model, apart)
            for geoms, point_m in zip(apart.contact.geom, apart.contact.pos, strict=True):
                first, second = sorted(int(body) - 1 for body in model.geom_bodyid[geoms])
                if (first, second) not in touches:
                    touches[first, second] = np.full((len(movement.angles_rad), 3), np.nan)
                touches[first, second][frame] = point_m
        axes, *vectors = np.split(np.array(rows), range(9, 27, 3), axis=2)
        centre_m, lever_m, spin, velocity, spin_rate, acceleration = vectors
        felt_m_s2 = acceleration + np.cross(spin_rate, lever_m) + np.cross(spin, velocity + np.cross(spin, lever_m))
        return LinkStates(axes.reshape(*axes.shape[:2], 3, 3), centre_m, felt_m_s2, spin, spin_rate, touches)

    def per_wrench(self, loads: Loads, link: int, point_m: Array) -> Array:
        """(frames, freedoms, 6): what a unit force at a point of a link, then a moment, gives along each freedom."""
        turns = loads.twists[..., 3:]
        along = loads.twists[..., :3] + np.cross(turns, point_m[:, None])
        return np.asarray(np.concatenate([along, turns], axis=2) * self.moves[link, :, None])

    def _coordinates(self, movement: Movement) -> tuple[Array, Array, Array]:
        order, back = np.argsort(self._freedoms[6:]), movement.root_turn * [1, -1, -1, -1]
        still = np.zeros_like(movement.felt_m_s2)
        return (
            np.hstack([still, movement.root_turn, movement.angles_rad[:, order]]),
            np.hstack([still, rotate(back, movement.spin_rad_s), movement.speeds_rad_s[:, order]]),
            np.hstack(
                [movement.felt_m_s2, rotate(back, movement.spin_rad_s2), movement.accelerations_rad_s2[:, order]]
            ),
        )
