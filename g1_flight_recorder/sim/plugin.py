"""The simulated robot's controller and faults as a plug-in for a MuJoCo lane."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from g1_common.errors import G1Error
from g1_flight_recorder.sim.controller import SimController, VelocityTrack
from g1_flight_recorder.sim.disturbed import DisturbedController
from g1_flight_recorder.sim.faults import Fault
from g1_flight_recorder.sim.link import SensorLink
from g1_flight_recorder.sim.loop import TickLoop
from g1_flight_recorder.sim.own_controller import OwnController
from g1_flight_recorder.sim.records import Drive, Vector
from g1_flight_recorder.sim.world import World

PLUGIN_KEYS = frozenset({"fault", "memory", "drive", "imu", "joints", "velocities", "under_way"})


class LanePlugin:
    """Runs the tick loop with no authority, so that only the policy and the fault decide what happens.

    The state's "fault" is `Fault.to_json()`, and can be swapped for another.
    """

    def __init__(self, world: World, controller: SimController) -> None:
        self.world, self.controller, self._loop = world, controller, TickLoop(world, controller)

    @property
    def period_s(self) -> float:
        """The length of a tick."""
        return self.controller.period_ns / 1e9

    def step(self, model: Any, data: Any, action: Vector | None) -> Vector:
        """Run one control period, under `action` or the policy's own raw action, and return the one used."""
        if action is None:
            self._loop.tick()
        else:
            self._loop.sense()
            self._loop.advance(self.controller.act(self.world.now_ns, np.array(action, np.float64)))
        return np.array(self.controller.memory.last_action)

    def get_state(self) -> dict[str, Any]:
        """The memory, the readings on their way, the drive in force and the fault."""
        controller = self.controller
        return plugin_state(self.world, controller.memory_vector(controller.memory), controller.link, controller.track)

    def set_state(self, state: Mapping[str, Any]) -> None:
        """Take over a state from `get_state`."""
        set_plugin_state(self.world, self.controller, state)
        rows = np.array(state.get("velocities", ()), np.float64).reshape(-1, 4)
        self.controller.track = VelocityTrack(rows[:, 0], rows[:, 1:]) if len(rows) else None
        self.controller.set_memory_vector(state["memory"])
        self.controller.stood_in = False


class OwnLanePlugin:
    """The same for a user's controller, which so meets the state's fault."""

    def __init__(self, world: World, controller: OwnController) -> None:
        self.world, self.controller, self._loop = world, controller, TickLoop(world, controller)
        self.period_s = controller.period_ns / 1e9

    def step(self, model: Any, data: Any, action: Vector | None) -> Vector:
        """Run one control period. The controller is given `action`, and what it returns is returned."""
        self.controller.action = action
        self._loop.tick()
        if self.controller.stood_in:
            raise G1Error("The controller gave a torque that is not finite.")
        return np.array(self.controller.used)

    def get_state(self) -> dict[str, Any]:
        """The controller's state, the readings on their way, the drive in force and the fault."""
        sent = {"sent": np.array(self.controller.sent or self.world.drive)}
        return plugin_state(self.world, np.zeros(0), self.controller.link, None) | sent | self.controller.get_state()

    def set_state(self, state: Mapping[str, Any]) -> None:
        """Take over a state from `get_state`."""
        set_plugin_state(self.world, self.controller, state)
        self.controller.sent = Drive(*np.array(state["sent"]))
        self.controller.set_state(state)


def plugin_state(world: World, memory: Vector, link: SensorLink, track: VelocityTrack | None) -> dict[str, Any]:
    """A state for `LanePlugin.set_state`. What a run doesn't have is left out."""
    state = {"fault": world.fault.to_json(), "memory": memory, "drive": np.array(world.drive)}
    further = {"velocities": np.column_stack(track) if track else None, "under_way": world.under_way or None}
    return state | link.as_rows(len(world.robot.joints)) | {k: v for k, v in further.items() if v is not None}


def set_plugin_state(world: World, controller: DisturbedController, state: Mapping[str, Any]) -> None:
    """Take over the part of such a state that is no policy's own."""
    try:
        controller.fault = fault = Fault.from_json(state["fault"])
        world.take_over(fault, state["drive"], state.get("under_way", {}))
        controller.link.set_rows(state["imu"], state["joints"], len(world.robot.joints))
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise G1Error(f"This is not a state of the controller of {world.robot.name}: {error!r}") from None
    controller.sent, controller.link.base_velocity = world.drive, world.base_velocity()
