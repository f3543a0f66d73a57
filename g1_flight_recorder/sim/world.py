"""The simulated robot: its physics, motors and sensors, and the faults that act on them."""

from __future__ import annotations

import json
from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from g1_common.errors import G1Error, require
from g1_flight_recorder.sim.faults import NO_FAULT, Fault
from g1_flight_recorder.sim.model import PHYSICS_STEP_NS, load_model
from g1_flight_recorder.sim.records import (
    CONTROL_PERIOD_NS,
    DEFAULT_POSE,
    G1,
    Command,
    Drive,
    ImuReading,
    JointReading,
    Vector,
)
from g1_state_tools.lanes.mujoco_state import model_sha256, restore_state, save_state

mujoco = require("mujoco", extra="sim")

STEPS_PER_TICK = CONTROL_PERIOD_NS // PHYSICS_STEP_NS
START_HEIGHT_M = 0.79
FEET = ("left_ankle_roll_link", "right_ankle_roll_link")
INTRUDER = "stand_script"

_LEFT_KNEE = G1.joint_names.index("left_knee_joint")


class Ack(NamedTuple):
    """A command took effect at `physics_step`. Its drive holds the values that the motors use."""

    physics_step: int
    command: Command


class World:
    """The G1 on a floor. It starts at time 0, holding its default pose.

    Args:
        fault: The disturbance.
        model: A model from `load_model`, if the caller has one. It is never changed.
        data: Its state, to be taken over as it is.
    """

    def __init__(self, fault: Fault = NO_FAULT, model: Any = None, data: Any = None) -> None:
        self.fault = fault
        self.model = load_model(G1) if model is None else model
        if (self.model.nq, self.model.nu) != (7 + len(G1.joint_names), len(G1.joint_names)):
            raise G1Error(f"The model has {self.model.nu} motors. The G1's controller needs the 29-joint G1.")
        self.data = mujoco.MjData(self.model) if data is None else data
        self.drive = Drive.to_pose(DEFAULT_POSE)
        self._torso = self.model.body("torso_link").id
        if data is None:
            self.data.qpos[2], self.data.qpos[7:] = START_HEIGHT_M, DEFAULT_POSE
            mujoco.mj_forward(self.model, self.data)

    @property
    def physics_step(self) -> int:
        """The number of the next physics step."""
        return round(float(self.data.time) * 1e9 / PHYSICS_STEP_NS)

    @property
    def now_ns(self) -> int:
        """Simulated time."""
        return self.physics_step * PHYSICS_STEP_NS

    @property
    def tick(self) -> int:
        """The control tick that `now_ns` lies in."""
        return self.physics_step // STEPS_PER_TICK

    def apply(self, command: Command) -> Ack:
        """Have the motors follow `command` from the next physics step on.

        Raises:
            G1Error: It has the wrong length, or a value that is not finite.
        """
        drive = command.drive
        if any(values.shape != DEFAULT_POSE.shape for values in drive) or not np.isfinite(drive).all():
            raise G1Error(f"The command of {command.controller} in tick {command.tick} isn't 29 finite values a field.")
        if self.fault.acts("weak-knee", self.now_ns):
            share = np.ones_like(drive.kp)
            share[_LEFT_KNEE] = self.fault.size
            drive = drive._replace(kp=drive.kp * share, kd=drive.kd * share)
        self.drive = drive
        return Ack(self.physics_step, command._replace(drive=drive))

    def step(self) -> None:
        """One physics step under the drive in force."""
        data, drive = self.data, self.drive
        data.xfrc_applied[self._torso, 1] = self.fault.size if self.fault.acts("push", self.now_ns) else 0.0
        torque = drive.kp * (drive.position - data.qpos[7:]) + drive.kd * (drive.velocity - data.qvel[6:])
        data.ctrl[:] = np.clip(torque + drive.effort, -G1.torque_limit_nm, G1.torque_limit_nm)
        mujoco.mj_step(self.model, data)

    def run_tick(self, command: Command | None) -> Iterator[Ack | None]:
        """Run one control period. Yields the Ack of each command that takes effect, and None after each step."""
        if command:
            yield self.apply(command)
        for step in range(STEPS_PER_TICK):
            if step == STEPS_PER_TICK // 2 and self.fault.acts("second-controller", self.now_ns):
                yield self.apply(Command(INTRUDER, INTRUDER, self.tick, Drive.to_pose(DEFAULT_POSE)))
            self.step()
            yield None

    def imu(self) -> ImuReading | None:
        """The pelvis IMU, or None while it is out."""
        if self.fault.acts("sensor-dropout", self.now_ns):
            return None
        return ImuReading(self.now_ns, self.data.qpos[3:7].copy(), self.data.qvel[3:6].copy())

    def joints(self) -> JointReading:
        """The encoders."""
        return JointReading(self.now_ns, self.data.qpos[7:].copy(), self.data.qvel[6:].copy())

    def acceleration(self) -> Vector:
        """What the pelvis IMU's accelerometer felt in the last physics step."""
        return np.array(self.data.sensor("imu_lin_acc").data)

    def base_velocity(self) -> Vector:
        """The pelvis's linear velocity in its own frame."""
        rotation = np.empty(9)
        mujoco.mju_quat2Mat(rotation, self.data.qpos[3:7])
        return np.array(self.data.qvel[:3] @ rotation.reshape(3, 3))

    def foot_forces(self) -> Vector:
        """The floor's normal force on each of FEET in the last physics step, in N."""
        feet, floor = [self.model.body(name).id for name in FEET], self.model.geom("floor").id
        forces, wrench = np.zeros(len(FEET)), np.empty(6)
        for index, (first, second) in enumerate(self.data.contact.geom):
            body = self.model.geom_bodyid[second if first == floor else first]
            if floor in (first, second) and body in feet:
                mujoco.mj_contactForce(self.model, self.data, index, wrench)
                forces[feet.index(body)] += wrench[0]
        return forces

    @property
    def stop_pressed(self) -> bool:
        """Whether someone holds the stop button."""
        return self.fault.acts("stop-button", self.now_ns)

    @cached_property
    def model_sha256(self) -> str:
        """The hash that keyframes name the model by."""
        return model_sha256(self.model)

    def keyframe(self) -> dict[str, Any]:
        """The fields of a Keyframe message, but for its header."""
        return {
            "tick": self.tick,
            "physics_step": self.physics_step,
            "simulator": "mujoco",
            "simulator_version": mujoco.__version__,
            "model_sha256": self.model_sha256,
            "state": save_state(self.model, self.data),
            "fault_state": self.fault.to_json(),
            "extra_state": json.dumps({"drive": np.array(self.drive).tolist()}),
        }

    def restore(self, keyframe: Any) -> None:
        """Take over the state, fault and drive of a decoded Keyframe. Comparing model hashes is up to the caller."""
        try:
            drive = np.array(json.loads(keyframe.extra_state)["drive"], np.float64).reshape(np.shape(self.drive))
        except (KeyError, TypeError, ValueError):
            raise G1Error("The keyframe's extra_state holds no drive of the simulated G1.") from None
        fault = Fault.from_json(keyframe.fault_state)
        restore_state(self.model, self.data, keyframe.state)
        self.fault, self.drive = fault, Drive(*drive)
