"""The OmniGibson 3.9 back end. It has been run only against a stand-in: check it with `g1-state check-restore`."""

from __future__ import annotations

import copy
import importlib
import json
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from g1_common.errors import name_some
from g1_state_tools.lanes._omnigibson import dicts, transitions, vector, workarounds
from g1_state_tools.lanes._omnigibson.rollout import DemoRollout
from g1_state_tools.lanes.backend import Backend, LaneError, RestoreReport, Rollout, StepResult
from g1_state_tools.lanes.start_files import read_start_state
from g1_state_tools.omnigibson import FoldRequest, fold_demo
from g1_state_tools.omnigibson.scene import lookup
from g1_state_tools.store.start_state import Entries, Scene, StartState, open_lane_file


class OmniGibsonBackend(Backend):
    """An environment with one scene.

    A restore returns to the task's start, replays the demo's transitions up to the frame, gives the recorded robot the
    loaded robot's uuid, loads, corrects four upstream bugs, and steps once. The error is read back before that step,
    and `fold_drift` includes the step. The loaded state also becomes the scene's initial file, so the environment's
    own reset goes there, but without the corrections. In a step that makes a new object OmniGibson can't save: a
    checkpoint is refused, and a load that fails there leaves the lane at its start.

    Args:
        env: An `omnigibson.Environment`, at its task's own start. Every restore begins by going back there.
        reset: What begins an episode, such as an evaluator's `reset`. By default `env.reset`.
    """

    tolerance = 1e-5
    exact = False

    def __init__(self, env: Any, reset: Callable[[], object] | None = None) -> None:
        self._og, self._torch = _module("omnigibson"), _module("torch")
        if len(self._og.sim.scenes) != 1:
            raise LaneError(f"The simulator has {len(self._og.sim.scenes)} scenes. A lane takes one.")
        self.env = env
        self._reset = reset or env.reset
        self._task_start = self.save()
        self._task_population = {kind: list(names) for kind, names in transitions.population(env.scene).items()}
        facts = {
            "scene_model": lookup(self._task_start, "init_info", "args", "scene_model"),
            "activity_name": lookup(env.config, "task", "activity_name"),
        }
        identity = {key: value for key, value in facts.items() if value}
        name = ", ".join(identity.values()) or "unnamed"
        self.scene = Scene(simulator="omnigibson", name=name, version=self._og.__version__, identity=identity)
        self.rate_hz = float(env.config["env"]["action_frequency"])

    @classmethod
    def from_config(cls, config: str | dict[str, Any]) -> OmniGibsonBackend:
        """Start OmniGibson with a configuration, or the path of its YAML file."""
        return cls(_module("omnigibson").Environment(configs=config))

    @classmethod
    def from_recording(cls, path: str | Path) -> OmniGibsonBackend:
        """Start OmniGibson with the scene of a raw demo or a lane's trajectory, as upstream's playback does."""
        with open_lane_file(path) as file:
            config = json.loads(file["data"].attrs["config"])
            config["scene"]["scene_file"] = json.loads(file["data"].attrs["scene_file"])
        config["objects"] = []
        if lookup(config, "task", "type") == "BehaviorTask":
            config["task"].update(online_object_sampling=False, use_presampled_robot_pose=False)
        return cls.from_config(config)

    def read(self) -> Entries:
        scene = self.env.scene
        return dicts.entries_of(
            {system.name: system.dump_state(serialized=False) for system in scene.systems},
            {item.name: item.dump_state(serialized=False) for item in scene.objects if item.initialized},
        )

    def compare(self, first: Entries, second: Entries) -> dict[str, float]:
        return dicts.compare(first, second)

    def restore(self, start: StartState, grasps: Mapping[str, str]) -> RestoreReport:
        scene, sim = self.env.scene, self._og.sim
        self._clean()
        create = _module("omnigibson.utils.python_utils").create_object_from_init_info
        transitions.replay(scene, start.setup, create, sim.step)
        state = self._decode(*vector.fit(scene, start.entries["vector"], start.setup))
        registries = state[0]["registry"]
        wanted = dicts.entries_of(registries["system_registry"], registries["object_registry"])
        sim.load_state(state, serialized=False)
        self._finish_load(registries)
        # The step moves whatever is moving, so it would hide an error of the load.
        loaded = self.read()
        found = self.compare(wanted, {name: loaded[name] for name in wanted if name in loaded})
        sim.step()
        self._grasp(registries["object_registry"], grasps)
        return RestoreReport.of(found, self.tolerance, self._notes(registries["object_registry"], loaded))

    def step(self, action: NDArray[np.float64] | None) -> StepResult:
        shape = (sum(robot.action_dim for robot in self.env.scene.robots),)
        if action is None or action.shape != shape:
            given = "No action was given" if action is None else f"The action has the shape {action.shape}"
            raise LaneError(f"{given}. This OmniGibson lane takes {shape}.")
        values = action.astype(np.float32)
        return StepResult(values, self.env.step(self._torch.tensor(values)))

    def save(self) -> dict[str, Any]:
        if new := [item.name for item in self.env.scene.objects if not item.initialized]:
            raise LaneError(f"The last step made {name_some(new)}, which OmniGibson can't save until the next step.")
        return copy.deepcopy(dict(self.env.scene.save(as_dict=True)))

    def rewind(self, saved: dict[str, Any]) -> None:
        workarounds.forget_visual_particles(self.env.scene)
        self.env.scene.restore(copy.deepcopy(saved))
        self._finish_load(copy.deepcopy(saved["state"]["registry"]))

    def make_start(self) -> dict[str, Any]:
        saved = self.save()
        self.env.scene.update_initial_file(copy.deepcopy(saved))
        return saved

    def restart(self, saved: dict[str, Any]) -> None:
        """The task's reset clears its counters, but loads with the four bugs and then steps. So load again."""
        self._reset()
        self.rewind(saved)

    def undo_load(self, before: Any, start: dict[str, Any]) -> None:
        self.env.scene.update_initial_file(copy.deepcopy(start))
        self.rewind(before)

    def probe_action(self, rng: np.random.Generator) -> NDArray[np.float64]:
        return rng.uniform(-0.1, 0.1, sum(robot.action_dim for robot in self.env.scene.robots))

    def record(self, provenance: dict[str, Any]) -> Rollout:
        return DemoRollout(self.env, self._task_population)

    def write_start_state(self, path: Path, provenance: dict[str, Any], *, overwrite: bool) -> None:
        self.save()  # Refuses the step in which an object has no state.
        with tempfile.TemporaryDirectory() as folder:
            self.record(provenance).write(Path(folder, "lane.hdf5"), overwrite=False)
            fold_demo(Path(folder, "lane.hdf5"), path, FoldRequest(frames=[0]), overwrite=overwrite)

    def fold(self, trajectory: Path, frame: int) -> StartState:
        with tempfile.TemporaryDirectory() as folder:
            return read_start_state(fold_demo(trajectory, Path(folder, "start.h5"), FoldRequest(frames=[frame])).path)

    def _clean(self) -> None:
        """Remove the objects and systems that an earlier start state brought, and take back its place as the start."""
        self.env.scene.restore(copy.deepcopy(self._task_start))
        self.env.scene.update_initial_file(copy.deepcopy(self._task_start))
        self._reset()
        workarounds.forget_visual_particles(self.env.scene)

    def _decode(self, values: NDArray[np.float32], states: Mapping[str, tuple[str, ...]]) -> Any:
        """Have each object read the file's states in the file's order, for this one call."""
        objects = [self.env.scene.object_registry("name", name) for name in states]
        try:
            for item in objects:
                item._recorded_non_kin_state_order = states[item.name]
                item._recorded_non_kin_state_names = set(states[item.name])  # All that earlier 3.9 builds know.
            state, used = self._og.sim.deserialize(self._torch.tensor(values))
        finally:
            for item in objects:
                item._recorded_non_kin_state_order = item._recorded_non_kin_state_names = None
        if used != len(values):
            raise LaneError(
                f"OmniGibson read {used} of the start state's {len(values)} values, so their layouts differ."
            )
        return state

    def _finish_load(self, registries: Mapping[str, Any]) -> None:
        for workaround in workarounds.AFTER_LOAD:
            workaround(self.env.scene, registries)
        # No state holds drive targets, so the arms would spring to those of the last rollout.
        for robot in self.env.scene.robots:
            robot.set_joint_positions(robot.get_joint_positions(), drive=True)

    def _grasp(self, objects: Mapping[str, Any], grasps: Mapping[str, str]) -> None:
        """The load has made the recorded grasps. The others need the contacts that the step has found."""
        robots = self.env.scene.robots
        if grasps and (len(robots) != 1 or getattr(robots[0], "grasping_mode", "physical") == "physical"):
            raise LaneError("Grasps can be named only in a scene with one robot, which has assisted grasping.")
        for arm, target in grasps.items():
            robot, (name, _, link) = robots[0], target.partition(":")
            item = self.env.scene.object_registry("name", name)
            if arm not in robot.arm_names:
                raise LaneError(f"{robot.name} has no arm {arm!r}. It has: {', '.join(robot.arm_names)}.")
            if item is None or (link and link not in item.links):
                raise LaneError(f"The scene has no {target!r} to grasp. Give an object's name, or OBJECT:LINK.")
            recorded = lookup(objects, robot.name, "ag_obj_constraint_params", arm, "target_obj")
            if recorded and recorded != name:
                raise LaneError(f"The start state has {recorded} in the {arm} hand, not {name}.")
            if not recorded:
                robot._maybe_establish_grasp(target_obj=item, target_link_name=link or item.root_link_name, arm=arm)
                if robot._ag_obj_in_hand[arm] is not item:
                    raise LaneError(
                        f"The {arm} hand can't grasp {target}: no finger touches it, or it is too heavy. "
                        f"Its links are {name_some(list(item.links))}."
                    )

    def _notes(self, objects: Mapping[str, Any], loaded: Entries) -> list[str]:
        notes, scene = [], self.env.scene
        poses = {name: value for name, value in loaded.items() if name.endswith((".root_link.pos", ".joint_pos"))}
        now = self.read()
        moved = RestoreReport.of(self.compare(poses, {name: now[name] for name in poses if name in now}), 0)
        if moved.worst:
            notes.append(f"The step that follows the load moved {moved.worst} by {moved.max_abs_error:.3g}.")
        if others := [item.name for item in scene.objects if item.name not in objects]:
            notes.append(f"The start state doesn't have {name_some(others)}, which stay as the task starts.")
        for robot in scene.robots:
            for arm, grasp in (lookup(objects, robot.name, "ag_obj_constraint_params") or {}).items():
                if grasp and robot._ag_obj_in_hand[arm] is None:
                    notes.append(f"The {arm} hand let go of {grasp['target_obj']} in that step.")
        return notes


def _module(name: str) -> ModuleType:
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise LaneError(
            f"This needs OmniGibson 3.9, which can't be imported ({error}). It is installed from the BEHAVIOR-1K "
            "repository, and needs an NVIDIA GPU."
        ) from error
