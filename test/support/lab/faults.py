"""The faults that act on the robot's body and motors. Those of the controller and the link are in run.py."""

import mujoco
import numpy as np

from support.lab.cases import JOINTS


def level(fault, time_s):
    """How much of a fault there is, from 0 to 1. Times count from the policy's start."""
    if fault.start_s == 0:
        return 1.0
    since_s = time_s - fault.start_s
    if not 0 <= since_s < fault.duration_s:
        return 0.0
    return min(since_s / fault.ramp_s, 1.0) if fault.ramp_s else 1.0


class Physical:
    """Call `update` before each step. It also gives what the motors and the battery report of themselves."""

    def __init__(self, plant, faults, random):
        self.plant, self.faults, self.levels = plant, faults, [0.0] * len(faults)
        self.encoder_rad = plant.encoder_rad.copy()
        self.winding = random.integers(38, 70, 29).astype(float)
        self.codes, self.volts, self.charge = np.zeros(29), random.uniform(48, 53), random.integers(45, 95)
        self.obstacle_placed, self.directions = False, {}
        if any(fault.cause == "low_battery" for fault in faults):
            self.volts, self.charge = 42.0, 6

    def update(self, time_s):
        """Whether the motors changed."""
        changed = False
        for number, fault in enumerate(self.faults):
            # The robot stands up before the policy starts, which it could not with these.
            now = 0.0 if time_s < 0 and fault.cause in ("tether", "payload", "weak_motor") else level(fault, time_s)
            if now != self.levels[number] or (now and fault.cause == "trip" and not self.obstacle_placed):
                self._set(fault, now, self.levels[number])
                self.levels[number], changed = now, True
        return changed

    def temperatures(self, time_s):
        """Casing and winding. A motor that will overheat has been getting hotter all along."""
        winding = self.winding.copy()
        for fault in self.faults:
            if fault.cause == "overheat":
                winding[JOINTS.index(fault.joint)] = 122 + 1.5 * (time_s - fault.start_s)
        return 10 + 0.62 * winding, winding

    def _set(self, fault, now, before):
        plant, model, data = self.plant, self.plant.model, self.plant.data
        joint = JOINTS.index(fault.joint) if fault.joint else None
        match fault.cause:
            case "weak_motor" if fault.form == "cap":
                plant.cap_nm[joint] = fault.size
            case "weak_motor" | "overheat":
                plant.strength[joint] = 1 - now * (1 - fault.size)
            case "motor_fault":
                plant.strength[joint], self.codes[joint] = 0, 0x400
            case "low_battery":
                plant.cap_nm[:], self.volts = plant.limit_nm * (1 - now * (1 - fault.size**1.5)), 42 - 7 * now
            case "joint_friction":
                model.dof_frictionloss[6 + joint] = fault.size
                model.dof_solref[6 + joint], model.dof_solimp[6 + joint, :2] = (0.004, 1), (0.99, 0.999)
            case "encoder_offset":
                plant.encoder_rad[joint] = self.encoder_rad[joint] + fault.size
            case "imu_offset":
                plant.tilt_imu(fault.size, fault.angle_rad)
            case "slip":
                model.geom_friction[:, 0] = fault.size
            case "push" | "tether":
                angle_rad = self.directions.setdefault(fault, plant.heading_rad + fault.angle_rad)
                flat = np.array([np.cos(angle_rad), np.sin(angle_rad), 0])
                direction = flat if fault.cause == "push" else 0.3 * flat + [0, 0, 0.954]
                data.body(fault.form or "torso_link").xfrc_applied[:3] += (now - before) * fault.size * direction
            case "payload":
                torso, added_kg = model.body("torso_link"), (now - before) * fault.size
                torso.ipos = (torso.mass * torso.ipos + added_kg * np.array([-0.08, 0, 0.2])) / (torso.mass + added_kg)
                torso.mass += added_kg
                torso.inertia += 0.005 * added_kg
                mujoco.mj_setConst(model, mujoco.MjData(model))
            case "trip":
                self._place_obstacle(fault)

    def _place_obstacle(self, fault):
        """A kerb across the way, just ahead of the leading toe."""
        data, heading_rad = self.plant.data, self.plant.heading_rad
        ahead = np.array([np.cos(heading_rad), np.sin(heading_rad), 0])
        toe = max((data.site(foot).xpos for foot in ("left_foot", "right_foot")), key=ahead.__matmul__)
        data.mocap_pos[0] = [*(toe + 0.22 * ahead)[:2], fault.size - 0.3]
        data.mocap_quat[0] = [np.cos(heading_rad / 2), 0, 0, np.sin(heading_rad / 2)]
        self.obstacle_placed = True
