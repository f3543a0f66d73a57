"""A simulated robot under a deployment, as a lane's back end."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from g1_common.errors import G1Error
from g1_flight_recorder.policy.deployment import Deployment
from g1_flight_recorder.sim import demo
from g1_flight_recorder.sim.controller import PastTicks, SimController
from g1_flight_recorder.sim.plugin import LanePlugin
from g1_flight_recorder.sim.world import World
from g1_state_tools.lanes import RestoreReport, StartState
from g1_state_tools.lanes.mujoco_backend import MuJoCoBackend, controller_state, with_controller_state

SCENE = "g1_flight_recorder.replay.lane:g1"


class DeploymentBackend(MuJoCoBackend):
    """It also loads a state that was saved under another deployment, and takes over from that one."""

    def __init__(self, deployment: Deployment) -> None:
        self.world, self.sim_controller = World(deployment=deployment), SimController(deployment)
        super().__init__(self.world.model, LanePlugin(self.world, self.sim_controller), self.world.data)
        self.scene.recipe.update(made_by=SCENE, deployment=identity_of(deployment))

    def restore(self, start: StartState, grasps: Mapping[str, str]) -> RestoreReport:
        handed = self.handed_over(start)
        report, name = super().restore(handed, grasps), self.sim_controller.deployment.name
        note = f"The memory of {name} was rebuilt from the state's last readings and targets."
        return report if handed is start else replace(report, notes=(*report.notes, note))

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
        try:
            past = PastTicks.from_json(start.setup["past"]) if "past" in start.setup else self._only_now(start)
            controller.recall(past)
        except (KeyError, TypeError, ValueError, IndexError) as error:
            raise G1Error(f"The start state holds no readings and targets of a {own.robot.name}: {error!r}") from None
        return with_controller_state(start, memory=controller.memory_vector(controller.memory))

    def _only_now(self, start: StartState) -> PastTicks:
        """The state's own pose and drive as the one tick before, for a state that kept no past."""
        state, scratch = controller_state(start.entries), World(model=self.model, deployment=self.world.deployment)
        scratch.data.qpos, scratch.data.qvel = start.entries["qpos"], start.entries["qvel"]
        actions = (start.scene.recipe.get("deployment") or {}).get("actions", len(scratch.robot.joints))
        readings = (*scratch.imu_motion(), *scratch.joints()[1:3], state["drive"][0])
        turn, gyro, angles, speeds, targets = (np.array([values]) for values in readings)
        memory = state["memory"][actions:]
        return PastTicks(turn, gyro, angles, speeds, targets, float(memory[0]), memory[1:4])


def g1(policy: str | Path | None = None, deploy: str | Path | None = None) -> MuJoCoBackend:
    """A robot that is about to walk: the demo's G1, or the robot and policy that `deploy` names.

    `policy` is a file that replaces the deployment's own.
    """
    return DeploymentBackend(demo.deployment_named(deploy, policy=policy))


def identity_of(deployment: Deployment) -> dict[str, object]:
    """How a start state names the deployment whose memory it holds."""
    return {**deployment.identity(), "robot": deployment.robot.name, "actions": deployment.action_size}
