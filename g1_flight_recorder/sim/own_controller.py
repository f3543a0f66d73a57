"""Runs a user's own controller in the tick loop, so that it meets the same disturbances as a deployment.

Such a controller reads MuJoCo's state and steps the physics itself. So in each tick it is given a copy of the
simulation, set to what the sensors read, and the torques that it applies there are turned into the targets and gains
that it stands for. For a PD controller that is exact.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from g1_common.errors import G1Error, require
from g1_flight_recorder.sim import disturbances as kinds
from g1_flight_recorder.sim import reports
from g1_flight_recorder.sim.body import RobotBody
from g1_flight_recorder.sim.disturbed import DisturbedController
from g1_flight_recorder.sim.faults import NO_FAULT
from g1_flight_recorder.sim.messages import Message
from g1_flight_recorder.sim.records import (
    PHYSICS_STEP_NS,
    Command,
    Drive,
    ImuReading,
    JointReading,
    Vector,
    whole_steps_ns,
)
from g1_flight_recorder.sim.world import World
from g1_state_tools.lanes.backend import as_lane_error
from g1_state_tools.lanes.mujoco_transfer import MEMORY
from g1_state_tools.lanes.scenes import load_controller

mujoco = require("mujoco", extra="sim")

# Gains are taken for the controller's own once two ticks in a row give them this closely.
SAME_GAINS = 0.01
NO_FIT = -1.0
OWN = "own."
# These act on an observation or a memory that we build, so a user's controller can't be given them.
INSIDE_A_DEPLOYMENT = (kinds.ChangedDeployment, kinds.NonFiniteInput, kinds.ActionDrift)


class OwnController(DisturbedController):
    """The controller that `name` makes, as `MODULE:NAME` or `FILE.py:NAME`.

    Args:
        arguments: Keywords for that class or function, after the model.

    Attributes:
        stood_in: Whether it has given a torque that is not finite.
        action: What its next step is given in place of its policy's output, and `used` what the last one returned.
    """

    def __init__(self, world: World, name: str, arguments: Mapping[str, Any]) -> None:
        super().__init__(world.robot, NO_FAULT)
        self._world, self._copy = world, RobotBody(world.robot, world.model, mujoco.MjData(world.model))
        self._own = load_controller(name, world.model, arguments)
        self.period_ns, self.stood_in = whole_steps_ns(self._own.period_s * 1e9), False
        self.action: Vector | None = None
        self.used: Vector = np.zeros(len(world.robot.joints))
        self._gains: Vector = np.zeros(0)
        self._last_fit: Vector = np.full((2, len(world.robot.joints)), NO_FIT)
        self._command: Command | None = None

    def remember(self, recorded: Mapping[str, list[float]]) -> None:
        """Give it the recorded memory for those of its keys that are in MEMORY.

        Raises:
            G1Error: It has such a key, and the incident has nothing of that size for it.
        """
        with as_lane_error("The controller's get_state"):
            state = self._own.get_state()
        for name in state.keys() & MEMORY:
            own, values = np.asarray(state[name]), np.array(recorded.get(name, []))
            if own.size != values.size:
                raise G1Error(
                    f"The controller's {name} has {own.size} values, and the incident recorded {values.size} usable "
                    "ones at this moment. To begin without the recorded memory, give that key another name."
                )
            state[name] = values.reshape(own.shape).astype(own.dtype)
        with as_lane_error("The controller's set_state"):
            self._own.set_state(state)

    def get_state(self) -> dict[str, Any]:
        """The gains that were found, and the controller's own state under keys that begin with OWN."""
        found = {"gains": self._gains.copy(), "last_fit": self._last_fit.copy(), "used": np.array(self.used, float)}
        return found | {OWN + key: value for key, value in self._own.get_state().items()}

    def set_state(self, state: Mapping[str, Any]) -> None:
        """The inverse of `get_state`."""
        self._gains, self._last_fit, self.used = (np.array(state[key]) for key in ("gains", "last_fit", "used"))
        self._own.set_state({key.removeprefix(OWN): value for key, value in state.items() if key.startswith(OWN)})
        self.stood_in = False

    def command(self, now_ns: int) -> Command | None:
        self._command = super().command(now_ns)
        return self._command

    def published(self, now_ns: int, *, last: bool = False) -> list[Message]:
        return [reports.sent(self._command, now_ns)] if self._command else []

    def drive_for(self, now_ns: int, imu: ImuReading, joints: JointReading) -> Drive:
        angles, speeds, torques = self._try_out(imu, joints)
        in_force = self.sent or self._world.drive
        if not np.isfinite(torques).all():
            self.stood_in = True
            return in_force
        # A controller may clip its torques, which hides its gains.
        unclipped = abs(torques) < 0.999 * self._world.robot.torque_limit_nm
        weights = unclipped | ~unclipped.any(axis=0)
        fit = _fitted_gains(angles, speeds, torques, weights)
        agreed = np.isclose(fit, self._last_fit, SAME_GAINS, SAME_GAINS).all(axis=0) & (fit > -SAME_GAINS).all(axis=0)
        before = np.array([in_force.kp, in_force.kd]) if not self._gains.size else self._gains
        self._gains, self._last_fit = np.where(agreed, fit.clip(0), before), np.nan_to_num(fit, nan=NO_FIT)
        kp, kd = self._gains
        # torque = pull - kp * angle - kd * speed
        pull = np.average(torques + kp * angles + kd * speeds, axis=0, weights=weights)
        target = np.where(kp > 1, pull / np.maximum(kp, 1), joints.position)
        return Drive(target, np.zeros_like(kp), pull - kp * target, kp, kd)

    def _try_out(self, imu: ImuReading, joints: JointReading) -> tuple[Vector, Vector, Vector]:
        """The joints' angles, speeds and torques at each physics step that the controller takes on the copy."""
        copy, true, data = self._copy, self._world.data, self._copy.data
        data.time, data.qpos, data.qvel, data.qacc_warmstart = true.time, true.qpos, true.qvel, true.qacc_warmstart
        data.qpos[copy.angles], data.qvel[copy.speeds] = joints.position, joints.velocity
        if not np.array_equal(np.concatenate(copy.imu_motion()), np.concatenate(imu[1:3])):
            copy.set_imu_motion(imu.quaternion_wxyz, imu.gyro)
        mujoco.mj_forward(copy.model, data)
        rows: dict[int, list[Vector]] = {}

        def note(_model: Any, stepped: Any) -> None:
            if stepped is data:  # The controller may plan in simulations of its own.
                step = round((data.time - true.time) * 1e9 / PHYSICS_STEP_NS)
                rows[step] = [data.qpos[copy.angles].copy(), data.qvel[copy.speeds].copy(), data.ctrl.copy()]

        mujoco.set_mjcb_control(note)
        try:
            with as_lane_error("The controller's step"):
                self.used = self._own.step(copy.model, data, self.action)
        finally:
            mujoco.set_mjcb_control(None)
        # A robot whose physics barely moves on would stay up under any controller.
        steps, took_s = self.period_ns // PHYSICS_STEP_NS, data.time - true.time
        if not rows.keys() >= set(range(steps)) or took_s * 1e9 > self.period_ns + PHYSICS_STEP_NS / 2:
            raise G1Error(
                f"The controller's step ran {took_s:g} s of physics, and its period_s is {self._own.period_s:g}. "
                f"It has to call mj_step {steps} times."
            )
        angles, speeds, torques = np.array([rows[step] for step in range(steps)]).swapaxes(0, 1)
        return angles, speeds, torques


def _fitted_gains(angles: Vector, speeds: Vector, torques: Vector, weights: Any) -> Vector:
    """Each joint's kp and kd by least squares, or NaN where its motion doesn't tell them."""
    q, dq, torque = ((values - np.average(values, 0, weights)) * weights for values in (angles, speeds, torques))
    qq, qd, dd, qt, dt = ((a * b).sum(axis=0) for a, b in ((q, q), (q, dq), (dq, dq), (q, torque), (dq, torque)))
    determinant = np.where(qq * dd - qd**2 > 1e-9 * qq * dd, qq * dd - qd**2, np.nan)
    return np.asarray(np.array([qd * dt - dd * qt, qd * qt - qq * dt]) / determinant)
