"""The G1's controller and faults as a plug-in for a MuJoCo lane."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from g1_common.errors import G1Error
from g1_flight_recorder.message_codes import GRANTED
from g1_flight_recorder.policy.base import PolicyRunner
from g1_flight_recorder.safety.arbiter import Arbiter, Grant
from g1_flight_recorder.sim.controller import CONTROLLER, SensorLink, SimController
from g1_flight_recorder.sim.faults import NO_FAULT, Fault
from g1_flight_recorder.sim.observation import Memory, joint_targets
from g1_flight_recorder.sim.records import CONTROL_PERIOD_NS, Command, Drive, ImuReading, JointReading, Vector
from g1_flight_recorder.sim.world import World


class G1Plugin:
    """Walks the G1 of `load_model` with no authority, so that only the policy and the fault decide what happens.

    The baseline steps in for an action that is not finite, since MuJoCo can't take one.
    The state's "fault" is `Fault.to_json()`, and can be swapped for another.

    Args:
        policy: A policy, or an ONNX file, that takes the G1 walking observation. None is the demo's.
        fault: The disturbance.

    Attributes:
        stood_in: Whether the baseline has had to step in for the policy's own failure, and not for the fault.
    """

    name = "g1"
    period_s = CONTROL_PERIOD_NS / 1e9

    def __init__(self, policy: PolicyRunner | Path | None = None, fault: Fault = NO_FAULT) -> None:
        self._controller = SimController(policy, fault)
        self._drive = Drive.to_pose(joint_targets(self._controller.memory.last_action))
        self.stood_in = False

    def step(self, model: Any, data: Any, action: Vector | None) -> Vector:
        """Run one control period, under `action` or the policy's own raw action, and return the one used."""
        controller = self._controller
        world = World(controller.fault, model, data)
        world.drive = self._drive
        controller.link.add(world.imu())
        controller.link.add(world.joints())
        drive = self._own_drive(world.now_ns) if action is None else self._drive_for(action)
        newest = None
        for _ in world.run_tick(Command(CONTROLLER, "", world.tick, drive) if drive else None):
            newest = world.imu() or newest
        if newest and newest.capture_ns < world.now_ns:  # The IMU went out within this period.
            controller.link.add(newest)
        self._drive = world.drive
        return controller.memory.last_action.copy()

    def get_state(self) -> dict[str, Any]:
        """The memory, the readings on their way, the drive in force and the fault."""
        controller = self._controller
        return plugin_state(
            controller.memory, self._drive, controller.fault, [*controller.link.imu, *controller.link.joints]
        )

    def set_state(self, state: Mapping[str, Any]) -> None:
        """Take over a state from `get_state` or `plugin_state`."""
        link = SensorLink()
        try:
            fault, memory = Fault.from_json(state["fault"]), Memory.from_vector(state["memory"])
            drive = Drive(*np.array(state["drive"], np.float64).reshape(np.shape(self._drive)))
            for row in np.array(state["imu"], np.float64).reshape(-1, 8):
                link.add(ImuReading(int(row[0]), row[1:5], row[5:]))
            for row in np.array(state["joints"], np.float64).reshape(-1, 59):
                link.add(JointReading(int(row[0]), row[1:30], row[30:]))
        except (KeyError, TypeError, ValueError) as error:
            raise G1Error(f"This is not a state of the G1's controller: {error!r}") from None
        self._controller.fault, self._controller.memory, self._controller.link = fault, memory, link
        self._drive = drive

    def _own_drive(self, now_ns: int) -> Drive | None:
        # A new arbiter in each tick keeps no fallback, so it needs no place in the state.
        controller = self._controller
        controller.arbiter = Arbiter(controller.arbiter.lower, controller.arbiter.upper)
        controller.arbiter.update(Grant(0, GRANTED, 1.0, "", CONTROL_PERIOD_NS, now_ns))
        step = controller.tick(now_ns)
        if step and step.decision.violation and not controller.fault.acts("nan-action", now_ns):
            self.stood_in = True
        return step.drive if step else None

    def _drive_for(self, action: Vector) -> Drive:
        controller = self._controller
        action = np.array(action, np.float64)
        if action.shape != controller.kp.shape or not np.isfinite(action).all():
            raise G1Error(f"An action of the G1 is 29 finite values, and this has the shape {action.shape}.")
        controller.memory = Memory(action, controller.memory.gait_tick + 1, controller.memory.command)
        return Drive.to_pose(joint_targets(action), controller.kp, controller.kd)


def plugin_state(
    memory: Memory, drive: Drive, fault: Fault, readings: Iterable[ImuReading | JointReading] = ()
) -> dict[str, Any]:
    """A state for `G1Plugin.set_state`.

    Args:
        memory: From the `controller_state` of the tick's PolicyStep.
        drive: The drive in force, as `World.restore` takes it from the keyframe.
        readings: Those of the last 0.2 s, oldest first. They matter only under a sensor fault.
    """
    rows: dict[type, list[Vector]] = {ImuReading: [], JointReading: []}
    for reading in readings:
        rows[type(reading)].append(np.concatenate([[reading.capture_ns], reading[1], reading[2]]))
    return {
        "fault": fault.to_json(),
        "memory": memory.to_vector(),
        "drive": np.array(drive),
        "imu": np.array(rows[ImuReading]).reshape(-1, 8),
        "joints": np.array(rows[JointReading]).reshape(-1, 59),
    }
