"""A simulated robot under a deployment, as a lane's back end."""

from __future__ import annotations

from collections.abc import Set
from dataclasses import replace
from pathlib import Path

import numpy as np

from g1_common.errors import G1Error
from g1_flight_recorder.policy.deployment import Deployment
from g1_flight_recorder.sim import demo
from g1_flight_recorder.sim.controller import PastTicks, SimController
from g1_flight_recorder.sim.faults import Fault
from g1_flight_recorder.sim.own_controller import INSIDE_A_DEPLOYMENT, OWN, OwnController
from g1_flight_recorder.sim.plugin import PLUGIN_KEYS, LanePlugin, OwnLanePlugin
from g1_flight_recorder.sim.records import Vector
from g1_flight_recorder.sim.world import World
from g1_state_tools.lanes import StartState
from g1_state_tools.lanes.backend import FittedState
from g1_state_tools.lanes.mujoco_backend import CONTROLLER, MuJoCoBackend, controller_state, with_controller_state
from g1_state_tools.lanes.mujoco_transfer import SIMULATORS_KEYS, incident_of, with_recorded_memory

SCENE = "g1_flight_recorder.replay.lane:g1"


class DeploymentBackend(MuJoCoBackend):
    """It also loads a state that was saved under another deployment, and takes over from that one."""

    def __init__(self, deployment: Deployment) -> None:
        self.world, self.sim_controller = World(deployment=deployment), SimController(deployment)
        super().__init__(self.world.model, LanePlugin(self.world, self.sim_controller), self.world.data)
        self.scene.recipe.update(made_by=SCENE, deployment=identity_of(deployment))

    def fit(self, start: StartState) -> FittedState:
        if incident_of(start) or start.scene.identity != self.scene.identity:
            return super().fit(start)
        handed, notes = self.hand_over(start)
        return FittedState(handed, ("controller",) * bool(notes), tuple(notes))

    def hand_over(self, start: StartState) -> tuple[StartState, list[str]]:
        handed, name = self.handed_over(start), self.sim_controller.deployment.name
        note = f"The memory of {name} was rebuilt from the state's last readings and targets."
        return handed, [] if handed is start else [note]

    def handed_over(self, start: StartState) -> StartState:
        """The state with a memory that suits this deployment."""
        state, own = controller_state(start.entries), self.sim_controller.deployment
        if not {"memory", "drive"} <= state.keys():
            return start
        # A state that names no deployment was saved when the demo's was the only one.
        saved_under = start.scene.recipe.get("deployment", demo.is_demo(own) and own.identity()) or {}
        if state["memory"].size and saved_under.get("sha256") == own.sha256:
            return start
        # A refusal must leave this lane's controller as it was.
        controller = SimController(own)
        # Unitree's programs clamp the sticks to the ranges of the deployment that they run.
        clamps = own.command_source == "remote" and saved_under.get("policy_sha256") != own.policy_sha256

        def limited(velocity: Vector) -> Vector:
            return np.clip(velocity, *own.command_ranges.T) if clamps else velocity

        try:
            past = PastTicks.from_json(start.setup["past"]) if "past" in start.setup else self._only_now(start)
            controller.recall(past._replace(velocity=limited(past.velocity)))
        except (KeyError, TypeError, ValueError, IndexError) as error:
            raise G1Error(f"The start state holds no readings and targets of a {own.robot.name}: {error!r}") from None
        changes = {"memory": controller.memory_vector(controller.memory)}
        if (track := state.get("velocities")) is not None:
            changes["velocities"] = np.column_stack([track[:, 0], limited(track[:, 1:])])
        return with_controller_state(_with_keys(start, PLUGIN_KEYS), **changes)

    def _only_now(self, start: StartState) -> PastTicks:
        """The state's own pose and drive as the one tick before, for a state that kept no past."""
        state, scratch = controller_state(start.entries), World(model=self.model, deployment=self.world.deployment)
        scratch.data.qpos, scratch.data.qvel = start.entries["qpos"], start.entries["qvel"]
        actions = (start.scene.recipe.get("deployment") or {}).get("actions", len(scratch.robot.joints))
        readings = (*scratch.imu_motion(), *scratch.joints()[1:3], state["drive"][0])
        turn, gyro, angles, speeds, targets = (np.array([values]) for values in readings)
        memory = state["memory"][actions:] if state["memory"].size else np.zeros(4)
        return PastTicks(turn, gyro, angles, speeds, targets, float(memory[0]), memory[1:4])


class OwnControllerBackend(MuJoCoBackend):
    """A user's controller on a deployment's robot, where the causes of an incident act on it."""

    def __init__(self, deployment: Deployment, controller: str) -> None:
        world = World(deployment=deployment)
        super().__init__(world.model, OwnLanePlugin(world, OwnController(world, controller, {})), world.data)
        self.scene.recipe.update(made_by=SCENE, deployment=None)
        self._robot, self._fresh = world.robot, self.controller.get_state()

    def hand_over(self, start: StartState) -> tuple[StartState, list[str]]:
        state = controller_state(start.entries)
        if "gains" in state or not state.keys() >= SIMULATORS_KEYS:
            return start, []
        fresh = {key.removeprefix(OWN): value for key, value in self._fresh.items() if key.startswith(OWN)}
        own, notes = with_recorded_memory(start, fresh)
        parts = {key: self._fresh[key] for key in self._fresh.keys() - PLUGIN_KEYS}
        parts |= {OWN + key: value for key, value in own.items()} | {"memory": np.zeros(0), "sent": state["drive"]}
        causes = Fault.from_json(state["fault"]).disturbances(self._robot)
        inside = {each.kind for each in causes if isinstance(each, INSIDE_A_DEPLOYMENT)}
        notes += [f"Your controller can't be given the cause {kind}, and runs without it." for kind in sorted(inside)]
        return with_controller_state(_with_keys(start, PLUGIN_KEYS - {"velocities"}), **parts), notes


def g1(policy: str | Path | None = None, deploy: str | Path | None = None, controller: str = "") -> MuJoCoBackend:
    """A robot that is about to walk: the demo's G1, or the robot and policy that `deploy` names.

    `policy` is a file that replaces the deployment's own. `controller` names the user's, which then runs in its place.
    """
    if policy and controller:
        raise G1Error(
            "A policy replaces a deployment's checkpoint, and your controller loads its own. Give only one of them."
        )
    deployment = demo.deployment_named(deploy, policy=policy)
    return OwnControllerBackend(deployment, controller) if controller else DeploymentBackend(deployment)


def identity_of(deployment: Deployment) -> dict[str, object]:
    """How a start state names the deployment whose memory it holds."""
    return {**deployment.identity(), "robot": deployment.robot.name, "actions": deployment.action_size}


def _with_keys(start: StartState, keys: Set[str]) -> StartState:
    """The state, with only these keys in its controller's."""
    dropped = {CONTROLLER + key for key in controller_state(start.entries).keys() - keys}
    return replace(start, entries={name: value for name, value in start.entries.items() if name not in dropped})
