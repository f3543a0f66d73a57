"""Reads a manager-based environment in every step, and saves how it runs its policy."""

from __future__ import annotations

import json
import os
import sys
import tempfile
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from numpy.typing import NDArray

from g1_common.errors import G1Error
from g1_common.files import atomic_file
from g1_flight_recorder.bundle.policy_store import Hold, policy_dir
from g1_flight_recorder.embedded import arrays
from g1_flight_recorder.embedded.env_window import EnvWindow
from g1_flight_recorder.embedded.managers import description
from g1_flight_recorder.embedded.managers.articulations import Articulation, Mjlab
from g1_flight_recorder.embedded.managers.randomization import randomization
from g1_flight_recorder.embedded.managers.rsl_rl import Actor
from g1_flight_recorder.embedded.output import log
from g1_flight_recorder.embedded.reader import EnvReader
from g1_flight_recorder.embedded.recorder import Recorder
from g1_flight_recorder.policy.deployment import Deployment
from g1_flight_recorder.policy.deployments.description import deployment_from
from g1_flight_recorder.policy.deployments.kept import keep_deployment, kept_dir
from g1_flight_recorder.robots import find_robot
from g1_flight_recorder.safety.tap.identity import Policy

DESCRIPTION_FILE, RANGES_FILE = "training.yaml", "randomization.json"
# A lab's own terms and forks can hold anything. None of that may end a training run.
_UNREADABLE = (G1Error, OSError, ValueError, AttributeError, LookupError, TypeError)


class ManagerReader(EnvReader):
    """Takes the state when the environment checks its terminations: after the physics, and before any reset.

    A bundle's note names the termination term. Its deployment has the gains as they were configured, and the range
    of each term's noise, within which parity checks the observation. `first_env_id` follows the process's `RANK`.

    Args:
        actor: The network that a runner trains, which is then exported for each bundle.
    """

    def __init__(self, env: Any, robot: Articulation, actor: Actor | None) -> None:
        super().__init__()
        self.joint_names, self._env, self._robot, self._actor = robot.joint_names, env, robot, actor
        self._targets = description.position_terms(robot)
        self._deployment: Deployment | None = None
        self._described = self._stepping = self._exported = False
        self._version: object = None  # The actor's, since the step `_since`.
        self._since = 0
        self._hold: Hold | None = None
        self._written: dict[str, str] = {}
        self._warned: set[str] = set()

    def options(self, given: Mapping[str, Any]) -> dict[str, Any]:
        # Each process of a distributed run has the same number of environments, and may share the directory.
        first_env_id = int(os.environ.get("RANK", "0")) * self._env.num_envs
        return super().options({"seed": getattr(self._env.cfg, "seed", None), "first_env_id": first_env_id, **given})

    def attach(self, recorder: Recorder, pick: Callable[[Any], Any]) -> None:
        super().attach(recorder, pick)
        setting, manager, self._pick = recorder._incidents.setting, self._env.termination_manager, pick
        setting.action_layout.update(description.action_layout(self._robot))
        setting.labels.action_joints = tuple(setting.action_layout.get("joint_order", ()))
        self._columns: Any = slice(None)
        if self.joint_columns and self.joint_columns != list(range(len(self.joint_names))):
            self._columns = arrays.beside(self._robot.field("joint_pos"), self.joint_columns)
        compute = manager.compute

        def read_then_compute(*args: Any, **kwargs: Any) -> Any:
            if self._stepping:
                self._stepping = False
                self.add(self._state())
            return compute(*args, **kwargs)

        manager.compute = read_then_compute

    def joint_limits_rad(self) -> NDArray[np.float64]:
        return arrays.to_host(self._robot.field("joint_pos_limits")[0])

    def robot_description(self) -> dict[str, Any]:
        if isinstance(self._robot, Mjlab) and not self._robot.is_fixed:
            from g1_flight_recorder.robots.model_file import describe_model

            prefix = self._robot.asset.spec.bodies[1].name.rpartition("/")[0]
            found = json.loads(json.dumps(describe_model(self._env.sim.mj_model)).replace(f"{prefix}/", ""))
            if {joint["name"] for joint in found["joints"]} == set(self.joint_names):
                return dict(found)
        return super().robot_description()

    def latest_observation(self) -> Any:
        return getattr(self._env.observation_manager, "_obs_buffer", None)

    def before_step(self, action_clip: float | None) -> None:
        if not self._described:  # Only now is it known whether a trainer's wrapper clips the actions.
            self._described, self._action_clip, self._groups = True, action_clip, self._find_groups()
            self._describe()
        if self._actor:
            self.add(self._actor.memory())
            if (version := self._actor.version()) != self._version:
                self._version, self._since = version, self.recorder._feed.next_step
                if self._exported:
                    self._exported = False
                    self.recorder.set_policy(None)
        self._stepping = True

    def policy_output(self) -> Any:
        return self._actor.mean() if self._actor else None

    def leave_to_user(self, names: Collection[str]) -> None:
        if self._targets and "applied_action" in names:
            setting, self._targets = self.recorder._incidents.setting, []
            self.read.discard("applied_action")
            # Unless the user's Policy has a joint_order, their targets are in the order of the robot's joints.
            if setting.labels.action_joints != setting.labels.joints:
                setting.labels.action_joints = ()
                setting.action_layout.clear()

    def before_write(self, window: EnvWindow) -> None:
        incidents = self.recorder._incidents
        self._describe()
        for reason in window.incident.reasons:
            if reason.reason == window.episode_end:
                manager = self._env.termination_manager
                ended = [name for name in manager.active_terms if manager.get_term(name)[window.env]]
                reason.note = f"The termination term is {', '.join(ended)}."[:200] if ended else ""
        try:
            if self._actor and not self._exported and self._actor.version() == self._version:
                with tempfile.TemporaryDirectory() as folder:
                    self.recorder._set_policy(self._actor.export(Path(folder)), self._since)
                self._exported = True
        except Exception as error:  # PyTorch's exporter raises many kinds.
            self._warn_once(f"The actor could not be exported, so the bundle has no policy: {error}")
        last = self.recorder._feed.next_step - 1
        try:
            window.deploy_sha256 = self._keep(
                next(each for each in incidents.spans[::-1] if each.first_step <= last).policy
            )
        except (G1Error, OSError) as error:
            self._warn_once(f"The deployment is not kept beside the bundles, so they need --deploy: {error}")

    def close(self) -> None:
        if self._described:
            self._describe()

    def _state(self) -> dict[str, Any]:
        state = {} if self._robot.is_fixed else self._robot.base()
        if state and not self._robot.on_a_plane:
            # The z of base_position is read as the height above the floor, so stairs down would look like a fall.
            state["position_from_origin"] = state.pop("base_position")
        if self.joint_columns:
            state = {name: values[:, self._columns] for name, values in self._robot.joints().items()} | state
        if targets := [term._processed_actions for term in self._targets]:
            state["applied_action"] = targets[0] if len(targets) == 1 else sys.modules["torch"].cat(targets, dim=1)
        return state

    def _find_groups(self) -> list[str]:
        """The observation groups that the policy sees, in order. There are none if it sees anything else."""
        groups = self.latest_observation() or {}
        seen = self._pick(groups)
        parts = groups.values() if seen is groups else seen if isinstance(seen, tuple) else [seen]
        names = [next((name for name, group in groups.items() if group is part), None) for part in parts]
        return [] if None in names else names  # type: ignore[return-value]

    def _describe(self) -> None:
        """Save the deployment and the ranges as they are now. A curriculum may change both."""
        setting = self.recorder._incidents.setting
        extra, robot = setting.identity["extra"], setting.run.profile.robot.resolve()
        try:
            extra["randomization"] = json.dumps(randomization(self._robot, self._groups))
            self._write(RANGES_FILE, extra["randomization"] + "\n")
        except _UNREADABLE as error:
            self._warn_once(f"The ranges that this environment randomises over are not saved: {error}")
        try:
            document = description.describe(self._robot, self._groups, self._action_clip)
            if robot and find_robot(robot.name):
                document = {"robot": robot.name} | document
            if noise := description.observation_noise(self._robot, self._groups, document["terms"]):
                extra["observation_noise"] = json.dumps(noise)
            if self._write(DESCRIPTION_FILE, yaml.safe_dump(document, sort_keys=False, default_flow_style=None)):
                self._deployment = deployment_from(document, robot)
        except _UNREADABLE as error:
            self._warn_once(f"This environment's bundles have no deployment, so try-policy needs --deploy: {error}")

    def _write(self, name: str, text: str) -> bool:
        """Write a file beside the bundles, unless that text has been written. Returns whether it is new."""
        if self._written.get(name) == text:
            return False
        with atomic_file(self.recorder._incidents.output.directory / name, overwrite=True) as staged:
            staged.write_text(text, "utf-8")
        self._written[name] = text
        return True

    def _warn_once(self, text: str) -> None:
        if text not in self._warned:
            self._warned.add(text)
            log.warning("%s", text)

    def _keep(self, policy: Policy | None) -> str | None:
        """Keep the deployment with the policy that ran, from the copy: a trainer may have overwritten its own."""
        if not (deployment := self._deployment):
            return None
        directory, files = self.recorder._incidents.output.directory, dict[str, Any]()
        for ours, its in (("policy", "checkpoint"), ("normalizer", "normalizer")):
            if policy and (sha256 := policy.fields[f"{its}_sha256"]):
                path = policy_dir(directory, sha256) / Path(policy.fields[f"{its}_path"]).name
                files |= {f"{ours}_path": path, f"{ours}_sha256": sha256}
        recurrent_names = tuple(policy.fields["recurrent_names"] if policy else ())
        sha256 = keep_deployment(directory, replace(deployment, recurrent_names=recurrent_names, **files))
        self._hold = Hold(kept_dir(directory, sha256))  # Another process may prune before the bundle is there.
        return sha256
