"""A simulated robot: its physics, motors and sensors, and the disturbances that act on them."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from functools import cached_property
from math import acos, ceil, degrees
from typing import Any, NamedTuple

import numpy as np

from g1_common.errors import G1Error, require
from g1_flight_recorder.policy.deployment import Deployment
from g1_flight_recorder.robots import Robot
from g1_flight_recorder.robots.quaternions import multiply, rotate
from g1_flight_recorder.sim import demo
from g1_flight_recorder.sim import disturbances as kinds
from g1_flight_recorder.sim.body import RobotBody
from g1_flight_recorder.sim.effects import Anchors, apply_forces, change_model, check_parts, joints_of, unit
from g1_flight_recorder.sim.faults import NO_FAULT, Fault
from g1_flight_recorder.sim.model import as_modelled, load_model
from g1_flight_recorder.sim.records import (
    PHYSICS_STEP_NS,
    Ack,
    Command,
    Drive,
    ImuReading,
    JointReading,
    Script,
    Vector,
    whole_steps_ns,
)
from g1_flight_recorder.sim.timetable import Timetable
from g1_state_tools.lanes.mujoco_state import model_sha256, restore_state, save_state

mujoco = require("mujoco", extra="sim")

INTRUDER = "stand_script"
FALLEN_TILT_DEG = 45.0
# Of its height at rest. That is rounded to 5 cm, which gives 0.45 m for a G1.
FALLEN_SHARE = 0.59
_FORCES = (kinds.OutsideForce, kinds.Rope, kinds.CaughtFoot)


class RobotAtRest(NamedTuple):
    """All that a world needs of a deployment, for a run that has none."""

    robot: Robot
    rest_pose: Vector
    kp: Vector
    kd: Vector
    period_ns: int


class World(RobotBody):
    """A robot on a floor. It starts at time 0, holding the deployment's pose.

    Args:
        fault: What is done to it.
        model: A model from `load_model`, if the caller has one.
        data: Its state, to be taken over as it is.
        deployment: It gives the robot, the pose and gains at rest, and the length of a tick. None is the demo's.

    Attributes:
        on_the_way: The commands that have not reached the motors yet, each with the physics step at which it will.
        script: If set, the motors get these commands and no others.
    """

    def __init__(
        self,
        fault: Fault = NO_FAULT,
        model: Any = None,
        data: Any = None,
        *,
        deployment: Deployment | RobotAtRest | None = None,
    ) -> None:
        self.deployment = deployment or demo.demo_deployment()
        robot = as_modelled(self.deployment.robot)
        model = load_model(robot) if model is None else model
        super().__init__(robot, model, mujoco.MjData(model) if data is None else data)
        self._qpos, self._qvel, self._ctrl = self.data.qpos, self.data.qvel, self.data.ctrl
        self.period_ns = whole_steps_ns(self.deployment.period_ns)
        self._rest = Drive.to_pose(self.deployment.rest_pose, self.deployment.kp, self.deployment.kd)
        self._anchors: Anchors = {}
        self.on_the_way: list[tuple[int, Command]] = []
        self.script: Script | None = None
        self._displaced: Command | None = None
        self._drive = self._rest
        self.fault = fault
        if data is None:
            self.data.qpos[self.angles] = self._rest.position
            self.put_on_floor()
            if demo.is_demo(self.deployment):
                self.data.qpos[2] = demo.START_HEIGHT_M
                mujoco.mj_forward(self.model, self.data)

    @cached_property
    def fallen_height_m(self) -> float:
        """The robot is down when its base is lower than this."""
        return round(FALLEN_SHARE * self.height_at(self._rest.position, np.eye(4)[0]) * 20) / 20

    @property
    def tilt_deg(self) -> float:
        """The angle between the base's z axis and the vertical."""
        _, x, y, _ = self.data.qpos[3:7].tolist()
        return degrees(acos(min(max(1 - 2 * (x * x + y * y), -1.0), 1.0)))

    @property
    def fault(self) -> Fault:
        """What is done to the robot. It can be swapped at any time."""
        return self._fault

    @fault.setter
    def fault(self, fault: Fault) -> None:
        timetable = Timetable(fault.disturbances(self.robot))
        for each in timetable.disturbances:
            check_parts(self, each)
        self._fault, self._timetable, self.physics = fault, timetable, self.model
        self._armature, self._damped_for = self.model.dof_armature[self.speeds].copy(), b""

    @property
    def drive(self) -> Drive:
        """What the motors follow now."""
        return self._drive

    @drive.setter
    def drive(self, drive: Drive) -> None:
        self._drive = drive
        if drive.kd.tobytes() != self._damped_for:
            self._set_armature()

    @property
    def physics_step(self) -> int:
        """The number of the next physics step."""
        return round(float(self.data.time) * 1e9 / PHYSICS_STEP_NS)

    @property
    def now_ns(self) -> int:
        """Simulated time."""
        return round(float(self.data.time) * 1e9 / PHYSICS_STEP_NS) * PHYSICS_STEP_NS

    @property
    def tick(self) -> int:
        """The control tick that `now_ns` lies in."""
        return self.now_ns // self.period_ns

    def apply(self, command: Command) -> Ack:
        """Have the motors follow `command` from the next physics step on.

        Raises:
            G1Error: It has the wrong length, or a value that is not finite.
        """
        drive, count = command.drive, len(self.robot.joints)
        if any(values.shape != (count,) for values in drive) or not np.isfinite(drive).all():
            raise G1Error(
                f"The command of {command.controller} in tick {command.tick} needs {count} finite values in each field."
            )
        self._now()
        self.drive = drive = drive._replace(kp=drive.kp * self._kp_share, kd=drive.kd * self._kd_share)
        return Ack(self.physics_step, command._replace(drive=drive))

    def send(self, command: Command, delay_ns: float) -> None:
        """Have `run_tick` apply a command after a delay. It displaces older ones that it would overtake."""
        due = self.physics_step + round(delay_ns / PHYSICS_STEP_NS)
        self.on_the_way = [*(each for each in self.on_the_way if each[0] < due), (due, command)]

    def step(self) -> None:
        """One physics step under the drive in force."""
        self._step_at(self.now_ns)

    def _step_at(self, now_ns: int) -> None:
        """Trials spend most of their time here, so it makes as few calls of NumPy as it can."""
        if self._timetable.move_to(now_ns):
            self._follow_timetable()
        if self._has_forces:
            apply_forces(self, self._timetable, self._anchors)
        (position, velocity, effort, kp, kd), angles = self._drive, self._qpos[self.angles]
        torque = kp * (position - (angles + self._encoder_rad if self._has_offsets else angles))
        torque += kd * (velocity - self._qvel[self.speeds])
        torque += effort
        np.maximum(np.minimum(torque, self._most_nm), self._least_nm, out=self._ctrl)
        if self._has_shares:
            self._ctrl *= self._torque_share
        mujoco.mj_step(self.physics, self.data)

    def run_tick(self, command: Command | None, steps: int = 0) -> Iterator[Ack | None]:
        """Run one control period, or that many physics steps.

        Yields the Ack of each command that takes effect, and None after each step.
        """
        first = self.physics_step
        if command:
            delay_s = max((each.size for each in self._now().acting(kinds.ActuatorDelay)), default=0.0)
            self.send(command, delay_s * 1e9)
        has_rival = self._timetable.has(kinds.RivalCommands) or self._displaced
        for step in range(first, first + (steps or self.period_ns // PHYSICS_STEP_NS)):
            if self.script is not None:
                yield from self._follow(self.script.get(step, []))
            elif self.on_the_way and self.on_the_way[0][0] <= step:
                self._displaced = None
                yield self.apply(self.on_the_way.pop(0)[1])
            if has_rival and self.script is None and (ack := self._take_turns(step)):
                yield ack
            self._step_at(step * PHYSICS_STEP_NS)
            yield None

    def imu(self) -> ImuReading | None:
        """What the IMU reads, or None while it is out."""
        timetable = self._now()
        if any(each.sensor != "joints" for each in timetable.acting(kinds.FrozenSensor)):
            return None
        quaternion, gyro = self.imu_motion()
        for tilt in timetable.acting(kinds.ImuTilt):
            turn = imu_turn(tilt)
            quaternion, gyro = multiply(quaternion, turn), rotate(turn * [1, -1, -1, -1], gyro)
        return ImuReading(self.now_ns, quaternion, gyro)

    def joints(self) -> JointReading:
        """What the encoders read."""
        timetable = self._now()
        values = np.array([self.data.qpos[self.angles] + self._encoder_rad, self.data.qvel[self.speeds]])
        for number, frozen in timetable.numbered(kinds.FrozenSensor).items():
            if frozen.sensor != "imu":
                last = np.reshape(self._anchors.setdefault(str(number), values.ravel().tolist()), values.shape)
                which = joints_of(self.robot, frozen.joint)
                values[:, which] = last[:, which]
        return JointReading(self.now_ns, *values)

    @property
    def stop_pressed(self) -> bool:
        """Whether someone holds the stop button."""
        return bool(self._now().numbered(kinds.StopButton))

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
            "extra_state": json.dumps({"drive": np.array(self.drive).tolist(), **self.under_way}),
        }

    def restore(self, keyframe: Any) -> None:
        """Take over the state, fault and drive of a decoded Keyframe. Comparing model hashes is up to the caller."""
        fault = Fault.from_json(keyframe.fault_state)
        try:
            extra = json.loads(keyframe.extra_state)
            self.take_over(fault, extra["drive"], extra)
        except (KeyError, TypeError, ValueError):
            raise G1Error(f"The keyframe's extra_state holds no drive of a simulated {self.robot.name}.") from None
        restore_state(self.model, self.data, keyframe.state)

    @property
    def under_way(self) -> dict[str, Any]:
        """What disturbances carry from step to step, as plain values. It is empty for most of them."""
        state = {
            "anchors": dict(self._anchors),
            "on_the_way": [[step, _plain(command)] for step, command in self.on_the_way],
            "displaced": self._displaced and _plain(self._displaced),
        }
        return {name: value for name, value in state.items() if value}

    def take_over(self, fault: Fault, drive: Any, under_way: Mapping[str, Any]) -> None:
        """Set all of the world's state that MuJoCo doesn't hold. Values of the wrong shape raise ValueError."""

        def shaped(values: Any) -> Drive:
            return Drive(*np.array(values, np.float64).reshape(5, len(self.robot.joints)))

        def command(plain: list[Any]) -> Command:
            return Command(str(plain[0]), str(plain[1]), int(plain[2]), shaped(plain[3]))

        self._drive = shaped(drive)
        self.fault = fault
        self._anchors = dict(under_way.get("anchors", {}))
        self.on_the_way = [(int(step), command(plain)) for step, plain in under_way.get("on_the_way", ())]
        self._displaced = command(under_way["displaced"]) if "displaced" in under_way else None

    def _now(self) -> Timetable:
        """The disturbances that act now, with the motors and the model brought up to date."""
        if self._timetable.move_to(self.now_ns):
            self._follow_timetable()
        return self._timetable

    def _follow_timetable(self) -> None:
        timetable = self._timetable
        self._set_motors(timetable)
        change_model(self, timetable)
        self._has_forces, self._least_nm = timetable.any_acts(*_FORCES), -self._most_nm
        self._has_offsets, self._has_shares = map(timetable.any_acts, (kinds.EncoderBias, kinds.TorqueShare))
        self.data.xfrc_applied[:] = 0
        acting = {str(number) for kind in (*_FORCES, kinds.FrozenSensor) for number in timetable.numbered(kind)}
        self._anchors = {key: anchor for key, anchor in self._anchors.items() if key in acting}

    def _set_motors(self, timetable: Timetable) -> None:
        robot = self.robot
        self._kp_share, self._kd_share, self._torque_share = np.ones((3, len(robot.joints)))
        self._most_nm, self._encoder_rad = robot.torque_limit_nm, np.zeros(len(robot.joints))
        self._armature = self.model.dof_armature[self.speeds].copy()
        for motor in timetable.acting(kinds.MotorRating):
            which = joints_of(robot, motor.joint)
            self._most_nm[which], self._armature[which] = motor.size, motor.armature_kg_m2
            self.own_model().actuator_ctrllimited[which] = False
        self._set_armature()
        for gains in timetable.acting(kinds.GainShare):
            self._kp_share[joints_of(robot, gains.joint)] *= gains.size
            self._kd_share[joints_of(robot, gains.joint)] *= gains.size if gains.kd_share is None else gains.kd_share
        for share in timetable.acting(kinds.TorqueShare):
            self._torque_share[joints_of(robot, share.joint)] *= share.size
        for cap in timetable.acting(kinds.TorqueCap):
            which = joints_of(robot, cap.joint)
            self._most_nm[which] = np.minimum(self._most_nm[which], cap.size)
        for bias in timetable.acting(kinds.EncoderBias):
            self._encoder_rad[joints_of(robot, bias.joint)] += bias.size

    def _set_armature(self) -> None:
        """A real motor's loop is far faster than a physics step.

        Where its damping would overshoot in one step, the joint gets the inertia that an implicit step would add.
        """
        self._damped_for = self._drive.kd.tobytes()
        needed = np.maximum(self._armature, self._drive.kd * PHYSICS_STEP_NS / 1e9)
        if (needed != self.physics.dof_armature[self.speeds]).any():
            self.own_model().dof_armature[self.speeds] = needed

    def _follow(self, commands: list[tuple[Command, bool]]) -> Iterator[Ack]:
        self.on_the_way, self._displaced = [], None
        for command, as_applied in commands:
            ack = self.apply(command)
            if as_applied:
                self.drive, ack = command.drive, ack._replace(command=command)
            yield ack

    def _take_turns(self, step: int) -> Ack | None:
        """Give the motors to a second controller for its share of the time, and then back."""
        rival = next((each for each in self._now().acting(kinds.RivalCommands) if _has_turn(each, step)), None)
        if rival and not self._displaced:
            self._displaced = Command(demo.CONTROLLER, "", self.tick, self.drive)
            return self.apply(Command(INTRUDER, INTRUDER, self.tick, self._drive_of(rival)))
        if self._displaced and not rival:
            resumed, self._displaced = self._displaced, None
            self.drive = resumed.drive
            return Ack(step, resumed)
        return None

    def _drive_of(self, rival: kinds.RivalCommands) -> Drive:
        position, kp, kd = (
            self.robot.in_joint_order(list(given.values()), list(given), rest)
            for given, rest in (
                (rival.position, self._rest.position),
                (rival.kp, self._rest.kp),
                (rival.kd, self._rest.kd),
            )
        )
        taken = [not rival.position or name in rival.position for name in self.robot.joint_names]
        return Drive(*np.where(taken, Drive.to_pose(position, kp, kd), self.drive))


def imu_turn(tilt: kinds.ImuTilt) -> Vector:
    """The quaternion by which an IMU is off."""
    return np.array([np.cos(tilt.size / 2), *np.sin(tilt.size / 2) * unit(tilt.axis)])


def _has_turn(rival: kinds.RivalCommands, step: int) -> bool:
    share = min(rival.size, 1.0)
    # Long enough for the briefer of the two turns to get a physics step.
    steps = max(round(rival.period_s * 1e9 / PHYSICS_STEP_NS), ceil(1 / max(min(share, 1 - share), 0.05) - 0.5))
    return step % steps >= round(steps * (1 - share))


def _plain(command: Command) -> list[Any]:
    return [*command[:3], np.array(command.drive).tolist()]
