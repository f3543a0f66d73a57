"""A robot's MuJoCo model with its state, addressed by the robot's own joints and links."""

from __future__ import annotations

import copy
from typing import Any

import numpy as np
from numpy.typing import NDArray

from g1_common.errors import G1Error, name_some, require
from g1_flight_recorder.robots import Robot
from g1_flight_recorder.sim.records import Vector

mujoco = require("mujoco", extra="sim")

# A foot this close to the lowest one is taken to stand too.
STANCE_M = 0.005


class RobotBody:
    """The physics alone, with no motors and no clock.

    Attributes:
        model: From `load_model`. It is never changed, since states name their model by its hash.
        physics: The model that is stepped: `model`, or after `own_model` a copy that disturbances may change.
        angles: Where the robot's joints are in `data.qpos`, and `speeds` where in `data.qvel`.
    """

    def __init__(self, robot: Robot, model: Any, data: Any) -> None:
        motors = tuple(model.actuator(number).name for number in range(model.nu))
        if motors != robot.joint_names or model.nq != 7 + model.nu:
            raise G1Error(f"The model has {model.nu} motors, and is not that of the robot {robot.name}.")
        self.robot, self.model, self.physics, self.data = robot, model, model, data
        self.hinges = model.actuator_trnid[:, 0]
        in_order = (self.hinges == np.arange(1, model.nu + 1)).all()  # A slice is quicker.
        self.angles = slice(7, None) if in_order else model.jnt_qposadr[self.hinges]
        self.speeds = slice(6, None) if in_order else model.jnt_dofadr[self.hinges]
        self.feet = tuple(foot.link for foot in robot.kinematics.feet) if robot.kinematics else ()
        self.imu_link: str = robot.kinematics.imu_link if robot.kinematics else model.body(1).name
        self._imu_id = self.link_id(self.imu_link)
        self._floor = model.geom("floor").id
        self._solid = np.flatnonzero((model.geom_contype | model.geom_conaffinity) * model.geom_bodyid)

    def own_model(self) -> Any:
        """The model that is stepped, as a copy that may be changed."""
        if self.physics is self.model:
            self.physics = copy.copy(self.model)
        return self.physics

    def link_id(self, link: str | None) -> int:
        """A link's number in the model. None is the heaviest link."""
        if link is None:
            return int(self.model.body_mass.argmax())
        if (number := mujoco.mj_name2id(self.model, mujoco.mjtObj.mjOBJ_BODY, link)) < 1:
            links = [self.model.body(each).name for each in range(1, self.model.nbody)]
            raise G1Error(f"{self.robot.name} has no link {link[:60]!r}. It has: {name_some(links, 60)}")
        return int(number)

    def link_motion(self, link: int) -> tuple[Vector, Vector]:
        """Where a link's centre of mass is now, and its velocity, in the world frame."""
        self._update_links()
        velocity = np.empty(6)
        mujoco.mj_objectVelocity(self.physics, self.data, mujoco.mjtObj.mjOBJ_BODY, link, velocity, 0)
        return self.data.xipos[link].copy(), velocity[3:]

    def surface(self) -> tuple[NDArray[np.intp], Vector, Vector]:
        """The ends of the robot's capsules and spheres now: each one's link, its place and its radius."""
        self._update_links()
        model, data, geoms = self.model, self.data, self._solid
        is_capsule = model.geom_type[geoms] == mujoco.mjtGeom.mjGEOM_CAPSULE
        along = data.geom_xmat[geoms, 2::3] * (model.geom_size[geoms, 1] * is_capsule)[:, None]
        ends = np.concatenate([data.geom_xpos[geoms] + along, data.geom_xpos[geoms] - along])
        return np.tile(model.geom_bodyid[geoms], 2), ends, np.tile(model.geom_size[geoms, 0], 2)

    def imu_motion(self) -> tuple[Vector, Vector]:
        """The orientation of the IMU's link, and its rate of turn in its own frame."""
        if self._imu_id == 1:
            return self.data.qpos[3:7].copy(), self.data.qvel[3:6].copy()
        self._update_links()
        velocity = np.empty(6)
        mujoco.mj_objectVelocity(self.physics, self.data, mujoco.mjtObj.mjOBJ_XBODY, self._imu_id, velocity, 1)
        return self.data.xquat[self._imu_id].copy(), velocity[:3]

    def set_imu_motion(self, quaternion: Vector, gyro: Vector) -> None:
        """Turn the base so that the IMU's link moves like this. The joints and their speeds are set already."""
        data = self.data
        data.qpos[3:7], data.qvel[3:6] = (1, 0, 0, 0), 0
        turn, own_rate = self.imu_motion()
        mujoco.mju_mulQuat(data.qpos[3:7], quaternion / np.linalg.norm(quaternion), turn * [1, -1, -1, -1])
        mujoco.mju_rotVecQuat(data.qvel[3:6], gyro - own_rate, turn)

    def base_velocity(self) -> Vector:
        """The base's linear velocity in its own frame."""
        rotation = np.empty(9)
        mujoco.mju_quat2Mat(rotation, self.data.qpos[3:7])
        return np.array(self.data.qvel[:3] @ rotation.reshape(3, 3))

    def set_base_velocity(self, velocity: Vector) -> None:
        """The inverse of `base_velocity`."""
        mujoco.mju_rotVecQuat(self.data.qvel[:3], np.array(velocity, np.float64), self.data.qpos[3:7])

    @property
    def heading_rad(self) -> float:
        """Where the base faces."""
        w, x, y, z = self.data.qpos[3:7]
        return float(np.arctan2(2 * (w * z + x * y), 1 - 2 * (y * y + z * z)))

    def acceleration(self) -> Vector:
        """What the IMU's accelerometer felt in the last physics step."""
        return np.array(self.data.sensor("imu_lin_acc").data)

    def foot_forces(self) -> Vector:
        """The floor's normal force on each foot in the last physics step, in N."""
        feet = [self.link_id(name) for name in self.feet]
        forces, wrench = np.zeros(len(feet)), np.empty(6)
        for index, (first, second) in enumerate(self.data.contact.geom.tolist()):
            body = self.model.geom_bodyid[second if first == self._floor else first]
            if self._floor in (first, second) and body in feet:
                mujoco.mj_contactForce(self.physics, self.data, index, wrench)
                forces[feet.index(body)] += wrench[0]
        return forces

    def put_on_floor(self) -> Vector:
        """Move the robot up or down until it touches the floor.

        Returns:
            The base's velocity, in its own frame, at which the parts that touch don't slip.
        """
        model, data, ends = self.physics, self.data, np.empty(6)
        data.qpos[2] = 5.0
        self._update_links()
        lowest: dict[int, tuple[float, Vector]] = {}
        for geom in self._solid:
            height_m = mujoco.mj_geomDistance(model, data, self._floor, geom, 10.0, ends)
            if (link := int(model.geom_bodyid[geom])) not in lowest or height_m < lowest[link][0]:
                lowest[link] = height_m, ends[3:].copy()
        gap_m, slips, jacobian = min(height_m for height_m, _ in lowest.values()), [], np.empty((3, model.nv))
        for link, (height_m, point) in lowest.items():
            if height_m < gap_m + STANCE_M:
                mujoco.mj_jac(model, data, jacobian, None, point, link)
                slips.append(jacobian[:, 3:] @ data.qvel[3:])
        velocity = -np.mean(slips, axis=0) @ data.xmat[1].reshape(3, 3)
        data.qpos[2] -= gap_m
        mujoco.mj_forward(model, data)
        return np.asarray(velocity)

    def height_at(self, pose: Vector, quaternion: Vector) -> float:
        """How high the base would be with these angles and this orientation, on the floor."""
        posed = RobotBody(self.robot, self.model, mujoco.MjData(self.model))
        posed.data.qpos[3:7], posed.data.qpos[self.angles] = quaternion, pose
        posed.put_on_floor()
        return float(posed.data.qpos[2])

    def _update_links(self) -> None:
        """After a step these are one step old, and after a restore they are not."""
        mujoco.mj_kinematics(self.physics, self.data)
        mujoco.mj_comPos(self.physics, self.data)
        mujoco.mj_comVel(self.physics, self.data)
