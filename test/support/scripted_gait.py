"""Robots in MuJoCo that need no policy: a Go2 that trots and an H1 that sways, each a few per cent off its model."""

from dataclasses import dataclass, replace
from xml.etree import ElementTree

import mujoco
import numpy as np
from scipy.spatial.transform import Rotation

from g1_flight_recorder.cdr.encode import by_letter, encode, header
from g1_flight_recorder.profile import parse_profile
from g1_flight_recorder.robots import shipped_robot
from g1_flight_recorder.sim.model import model_xml
from support.bundles import S, bundle_of

SETTLE_S, STEP_S = 0.6, 0.002
# The H1 leans forwards, which puts its weight over the middle of its feet.
LEAN_RAD = 0.05


@dataclass(frozen=True)
class Gait:
    """Rows are 2 ms apart, from time 0. Quaternions are w, x, y, z. `height` and `velocity` are the root's."""

    robot: str
    time_s: np.ndarray
    q: np.ndarray
    dq: np.ndarray
    torque: np.ndarray
    orientation: np.ndarray
    gyro: np.ndarray
    accelerometer: np.ndarray
    height: np.ndarray
    velocity: np.ndarray

    def rows(self, kept):
        return replace(self, **{name: each[kept] for name, each in vars(self).items() if name != "robot"})

    def with_imu_turned(self, turn_rad, *, all_sensors):
        turn = Rotation.from_rotvec(turn_rad)
        orientation = (Rotation.from_quat(self.orientation[:, [1, 2, 3, 0]]) * turn).as_quat()[:, [3, 0, 1, 2]]
        back = turn.as_matrix() if all_sensors else np.eye(3)
        return replace(self, orientation=orientation, gyro=self.gyro @ back, accelerometer=self.accelerometer @ back)

    def bundle(self, out, *, without=()):
        """As /imu and /joint_states. The trigger is at the last row. `without` names fields to leave empty."""
        names, messages = shipped_robot(self.robot).joint_names, []
        for row, time_ns in enumerate(100 * S + np.rint(self.time_s * S).astype(int)):
            imu = {"orientation": by_letter("wxyz", self.orientation[row])}
            imu |= {"angular_velocity": by_letter("xyz", self.gyro[row])}
            imu |= {"linear_acceleration": by_letter("xyz", self.accelerometer[row])}
            joints = {"name": names, "position": self.q[row], "velocity": self.dq[row], "effort": self.torque[row]}
            for topic, fields in (("/imu", imu), ("/joint_states", joints)):
                kept = {key: value for key, value in fields.items() if key not in without}
                messages.append((topic, encode(_TYPES[topic], header=header(int(time_ns)), **kept), int(time_ns)))
        channels = [{"topic": topic, "type": kind, "max_bytes": "20 MB"} for topic, kind in _TYPES.items()]
        settings = {"pre_window_s": float(self.time_s[-1]) + 0.1, "post_window_s": 0.0}
        profile = parse_profile({"robot": {"name": self.robot}, "channels": channels} | settings, "test")
        return bundle_of(out, profile, messages, t0_ns=int(time_ns))


_TYPES = {"/imu": "sensor_msgs/Imu", "/joint_states": "sensor_msgs/JointState"}


def _trot(names, time_s):
    phase = 2 * np.pi * 2 * time_s + np.pi * np.array([name[:2] in ("FL", "RR") for name in names[::3]])
    size = np.clip(time_s * 3 - 0.3, 0, 1)
    lift, swing = size * 0.3 * np.sin(phase).clip(0), size * 0.18 * np.cos(phase)
    return np.column_stack([np.zeros(4), 0.85 + lift + swing, -1.5 - 2 * lift]).ravel(), 70, 2


def _sway(names, time_s):
    bend = 0.3 + 0.06 * (1 - np.cos(2 * np.pi * time_s))
    shares = {"hip_pitch": -bend, "knee": 2 * bend, "ankle": -bend - LEAN_RAD, "torso": 0.4 * np.sin(np.pi * time_s)}
    targets = [next((angle for part, angle in shares.items() if part in name), 0) for name in names]
    return np.array(targets), 1200, 8


def run_gait(robot_name, seconds=2.4, fault=None):
    """`fault(model, data, time_s)` is called before each step."""
    robot, random = shipped_robot(robot_name), np.random.default_rng(1)
    root, body = ElementTree.fromstring(model_xml(robot)), robot.kinematics
    place = " ".join(map(str, body.imu_offset_m))
    ElementTree.SubElement(root.find(f".//body[@name='{body.imu_link}']"), "site", name="gait_imu", pos=place)
    sensors = ElementTree.SubElement(root, "sensor")
    ElementTree.SubElement(sensors, "framequat", objtype="site", objname="gait_imu")
    for kind in ("gyro", "accelerometer"):
        ElementTree.SubElement(sensors, kind, site="gait_imu")
    model = mujoco.MjModel.from_xml_string(ElementTree.tostring(root, encoding="unicode"))
    model.body_mass[:] *= random.uniform(0.98, 1.08, model.nbody)
    model.dof_frictionloss[6:], model.dof_damping[6:] = 0.2, 0.03
    data, targets_at = mujoco.MjData(model), {"go2": _trot, "h1": _sway}[robot_name]
    mujoco.mj_setConst(model, data)
    angles, speeds = (each[model.actuator_trnid[:, 0]] for each in (model.jnt_qposadr, model.jnt_dofadr))
    data.qpos[angles], data.qpos[2] = targets_at(robot.joint_names, 0)[0], 2
    data.qpos[5] = LEAN_RAD / 2 * (robot_name == "h1")
    mujoco.mj_forward(model, data)
    floor = model.geom("floor").id
    data.qpos[2] -= min(
        mujoco.mj_geomDistance(model, data, floor, g, 3, None) for g in range(model.ngeom) if g != floor
    )
    strength, rows = random.uniform(0.97, 1.03, model.nu), []
    for step in range(round((SETTLE_S + seconds) / STEP_S)):
        time_s, q, dq = step * STEP_S - SETTLE_S, data.qpos[angles], data.qvel[speeds]
        targets, kp, kd = targets_at(robot.joint_names, step * STEP_S)
        torque = np.clip(kp * (targets - q) - kd * dq, -robot.torque_limit_nm, robot.torque_limit_nm)
        data.ctrl[:] = strength * torque
        if fault:
            fault(model, data, time_s)
        height, velocity = data.qpos[2], data.qvel[:3].copy()
        mujoco.mj_step(model, data)
        imu = np.split(data.sensordata[-10:] + random.normal(0, np.repeat([1e-4, 0.008, 0.07], [4, 3, 3])), [4, 7])
        noisy = (q, dq + random.normal(0, 0.02, model.nu), torque + random.normal(0, 0.04, model.nu))
        rows.append((time_s, *noisy, *imu, height, velocity @ data.xmat[1].reshape(3, 3)))
    return Gait(robot_name, *map(np.array, zip(*rows[round(SETTLE_S / STEP_S) :], strict=True)))
