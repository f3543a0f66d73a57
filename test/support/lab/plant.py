"""A G1 in MuJoCo that is not quite its model, with the motors and sensors that real logs show. It steps at 1 kHz."""

from xml.etree import ElementTree

import mujoco
import numpy as np

from support.lab.cases import JOINTS

STEP_S = 0.001
# Where each value lies in a row of measurements.
FIELDS = {
    "q": slice(0, 29),
    "dq": slice(29, 58),
    "tau": slice(58, 87),
    "quaternion": slice(87, 91),
    "gyro": slice(91, 94),
    "accelerometer": slice(94, 97),
    "torso_quaternion": slice(97, 101),
    "torso_gyro": slice(101, 104),
    "torso_accelerometer": slice(104, 107),
}
WIDTH = 107


def _motor(joint, mode_machine):
    """Gear, armature, torque limit, and the effective share of kp and kd."""
    if "knee" in joint or "hip_roll" in joint or ("hip_pitch" in joint and mode_machine in (11, 15)):
        return 22.5, 0.025101925, 139, 1, 1
    if "hip" in joint or "waist_yaw" in joint:
        return 14.3, 0.01017752, 88, 1, 1
    if "ankle" in joint or "waist" in joint:  # Two motors through a linkage: their values lie on no grid.
        return (1e3, 0.00721945, 60, 1.08, 1.6) if "pitch" in joint else (1e3, 0.00721945, 42, 1, 0.5)
    if "wrist_pitch" in joint or "wrist_yaw" in joint:
        return 25, 0.00425, 13.4 if mode_machine == 15 else 5, 1, 1
    return 16, 0.003609725, 25, 1, 1


def _model(file):
    root = ElementTree.parse(file).getroot()
    for parent in list(root.iter()):
        parent[:] = [
            c for c in parent if c.tag not in ("mesh", "sensor", "actuator", "keyframe") and "mesh" not in c.attrib
        ]
    add = ElementTree.SubElement
    add(root, "option", timestep=str(STEP_S), integrator="implicitfast")
    world = root.find("worldbody")
    add(world, "geom", name="floor", type="plane", size="0 0 1")
    add(add(world, "body", name="obstacle", mocap="true", pos="0 0 -5"), "geom", type="box", size="0.03 1 0.3")
    motors, sensors = add(root, "actuator"), add(root, "sensor")
    for joint in JOINTS:
        add(motors, "general", name=joint, joint=joint, biastype="affine", forcerange="-1 1")
    for kind, key in (("jointpos", "joint"), ("jointvel", "joint"), ("actuatorfrc", "actuator")):
        for joint in JOINTS:
            add(sensors, kind, {key: joint})
    for site in ("imu_in_pelvis", "imu_in_torso"):
        add(sensors, "framequat", objtype="site", objname=site)
        add(sensors, "gyro", site=site)
        add(sensors, "accelerometer", site=site)
    return mujoco.MjModel.from_xml_string(ElementTree.tostring(root, encoding="unicode"))


class Plant:
    """`strength`, `cap_nm` and `encoder_rad` are for faults to change, followed by `drive`."""

    def __init__(self, file, case, pose, random):
        self.model = model = _model(file)
        self.random, self.quirks = random, case.quirks
        gear, armature, self.limit_nm, kp_share, kd_share = np.array([_motor(j, case.mode_machine) for j in JOINTS]).T

        def off_by(share, count):
            return 1 + case.quirks * random.uniform(-share, share, count)

        self.kp_share, self.kd_share = (kp_share, kd_share) if case.quirks else (1, 1)
        self.torque_constant = off_by(0.04, 29)
        model.dof_armature[6:] = armature * off_by(0.15, 29)
        model.body_mass[:] *= off_by(0.05, model.nbody)
        model.geom_friction[:, 0] = random.uniform(0.6, 1.0)
        self.bias, self.noise, self.grid = np.zeros((3, WIDTH))
        self.encoder_rad = np.zeros(29)
        if case.quirks:
            model.body("torso_link").mass += random.uniform(0, 1.7)
            model.body("torso_link").ipos += random.uniform(-0.008, 0.008, 3)
            model.dof_frictionloss[6:] = np.where(self.limit_nm > 80, 0.6, 0.15) * off_by(0.5, 29)
            model.dof_damping[6:] = 0.03
            self.encoder_rad = random.normal(0, 0.003, 29)
            self.tilt_imu(random.uniform(0, 0.008), random.uniform(-np.pi, np.pi))
            spread = {"q": 1e-5, "dq": 0.008, "tau": 0.06, "quaternion": 1e-4, "gyro": 0.008, "accelerometer": 0.07}
            steps = {"q": 2 * np.pi / 32768 / gear, "dq": 2 * np.pi / 256 / gear, "gyro": 0.00107}
            steps |= {"tau": np.where(gear < 100, gear / 256, 0), "accelerometer": 0.0012}
            for name, place in FIELDS.items():
                self.noise[place] = spread[name.removeprefix("torso_")]
                self.grid[place] = steps.get(name.removeprefix("torso_"), 0)
            self.bias[FIELDS["gyro"]] = random.normal(0, 0.005, 3)
        self.grid[self.grid == 0] = 1e-9
        self.strength, self.cap_nm = np.ones(29), self.limit_nm.copy()
        self.data = mujoco.MjData(model)
        mujoco.mj_setConst(model, self.data)
        self.place(pose, random.uniform(-np.pi, np.pi))
        self.last = None

    def place(self, pose, yaw_rad, tilt_rad=0.0, towards_rad=0.0):
        """Put it at rest with its lowest point on the floor."""
        model, data = self.model, self.data
        data.qpos[7:], data.qvel[:], data.qpos[2] = pose, 0, 1
        lean = [np.cos(tilt_rad / 2), *np.sin(tilt_rad / 2) * np.array([-np.sin(towards_rad), np.cos(towards_rad), 0])]
        mujoco.mju_mulQuat(data.qpos[3:7], np.array([np.cos(yaw_rad / 2), 0, 0, np.sin(yaw_rad / 2)]), np.array(lean))
        mujoco.mj_forward(model, data)
        floor, feet = model.geom("floor").id, [g for g in range(model.ngeom) if "foot" in model.geom(g).name]
        data.qpos[2] -= min(mujoco.mj_geomDistance(model, data, floor, foot, 2, None) for foot in feet)
        mujoco.mj_forward(model, data)

    def tilt_imu(self, angle_rad, towards_rad):
        """Turn the pelvis's IMU on its mount, so that all three of its sensors are off."""
        site = self.model.site("imu_in_pelvis")
        site.quat = [
            np.cos(angle_rad / 2),
            *np.sin(angle_rad / 2) * np.array([np.cos(towards_rad), np.sin(towards_rad), 0]),
        ]
        self.model.site_sameframe[site.id] = 0

    def drive(self, target, kp, kd):
        """The motors take a command. One whose target is not a number gives no torque."""
        scale = self.torque_constant * self.strength * np.isfinite(target)
        kp, kd = kp * self.kp_share * scale, kd * self.kd_share * scale
        self.model.actuator_biasprm[:, 1], self.model.actuator_biasprm[:, 2] = -kp, -kd
        self.data.ctrl[:] = kp * (np.nan_to_num(target) - self.encoder_rad)
        most_nm = np.minimum(self.cap_nm, self.limit_nm * np.maximum(self.strength, 1e-3)) * self.torque_constant
        self.model.actuator_forcerange[:] = np.outer(most_nm, [-1, 1])

    def step(self):
        mujoco.mj_step(self.model, self.data)

    def measure(self):
        """One row of what the robot would send now."""
        row = self.data.sensordata + self.bias + self.noise * self.random.standard_normal(WIDTH)
        row[:29] += self.encoder_rad
        row[58:87] /= self.torque_constant
        row = (np.rint(row / self.grid) * self.grid).astype(np.float32)
        if self.quirks and self.last is not None:  # Now and then a motor's values are the last ones again.
            np.copyto(row[:87].reshape(3, 29), self.last[:87].reshape(3, 29), where=self.random.random(29) < 0.03)
        self.last = row
        return row

    @property
    def tilt_rad(self):
        _, x, y, _ = self.data.qpos[3:7]
        return np.arccos(max(1 - 2 * (x * x + y * y), -1))

    @property
    def heading_rad(self):
        w, x, y, z = self.data.qpos[3:7]
        return np.arctan2(2 * (w * z + x * y), 1 - 2 * (y * y + z * z))
