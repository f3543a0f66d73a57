"""The ManiSkill 3 back end: actors, articulations, the controller's targets, and the seeds that fix geometry."""

from __future__ import annotations

import json
import weakref
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from g1_common.errors import require
from g1_state_tools.lanes.backend import Backend, LaneError, RestoreReport, StepResult
from g1_state_tools.store.compare import differences, with_signs_of
from g1_state_tools.store.maniskill_episodes import ASLEEP
from g1_state_tools.store.start_state import Entries, Scene, StartState

mani_skill = require("mani_skill", extra="maniskill")
torch = require("torch", extra="maniskill")

# ManiSkill builds the scene with this seed in the constructor, and again only in a reset that reconfigures.
CONSTRUCTOR_SEED = 2022
# These choose which environments a reset touches and how, not what the episode is like.
_MECHANICAL_OPTIONS = ("reconfigure", "env_idx", "reset_to_env_states")
_RENDERING = ("obs_mode", "render_mode", "render_backend", "shader_dir")


@dataclass(frozen=True)
class _Saved:
    entries: Entries
    setup: dict[str, Any]
    elapsed_steps: int


class ManiSkillBackend(Backend):
    """A ManiSkill environment, or several of one task as a batch. Every array has the batch dimension first.

    The constructor resets them and builds their scene again, so that the lane knows the seeds of its geometry.

    A restore builds the scene again if the state's seeds and options differ, resets, sets the actors and
    articulations, sets the controller's targets, which `set_state_dict` ignores, and puts sleeping actors back to
    sleep. In a `RecordEpisode` file, actors that lie still are taken to be asleep. No state holds PhysX's contact
    caches, so in contact a restored run drifts from one that was never interrupted.

    Args:
        envs: An environment from `gym.make`, or a list. ManiSkill's CPU simulator holds one environment, so a
            batch on the CPU is a list, and `StepResult.output` is then a list too.
        seed: The seed of the first environment. Each further one gets the next number.
        options: For `env.reset`, as JSON values.
    """

    tolerance = 1e-5
    exact = False

    def __init__(self, envs: Any, *, seed: int = 0, options: Mapping[str, Any] | None = None) -> None:
        self.envs: list[Any] = list(envs) if isinstance(envs, (list, tuple)) else [envs]
        scenes = [_scene_of(env) for env in self.envs]
        if not scenes or any(scene.identity != scenes[0].identity for scene in scenes):
            raise LaneError("A batch is one or more environments with the same task, robot and control mode.")
        ends = np.cumsum([env.unwrapped.num_envs for env in self.envs]).tolist()
        self._rows = [slice(start, end) for start, end in zip([0, *ends], ends, strict=False)]
        self.batch_size: int = ends[-1]
        self.scene = scenes[0].model_copy(deep=True)
        self.scene.recipe["env_kwargs"]["num_envs"] = self.batch_size
        self.rate_hz = float(self.envs[0].unwrapped.control_freq)
        self._built: dict[int, tuple[dict[str, Any], weakref.ref[Any]]] = {}
        reset = {"seeds": list(range(seed, seed + self.batch_size)), "options": json.loads(json.dumps(options or {}))}
        self._begin_episode({"reset": reset, "built": reset})
        self._restored = self.save()

    @classmethod
    def make(cls, task: str, *, num_envs: int = 1, seed: int = 0, **env_kwargs: Any) -> ManiSkillBackend:
        """Make a registered task: on the CPU and with no rendering, unless `env_kwargs` for `gym.make` differ."""
        require("mani_skill.envs", extra="maniskill")
        if task not in require("mani_skill.utils.registration", extra="maniskill").REGISTERED_ENVS:
            raise LaneError(f"ManiSkill has no task {task!r}. Give a registered one, such as PickCube-v1.")
        kwargs = {"obs_mode": "state", "sim_backend": "physx_cpu", "render_backend": "none", **env_kwargs}
        sizes = [1] * num_envs if "cpu" in kwargs["sim_backend"] else [num_envs]
        gymnasium = require("gymnasium", extra="gym")
        return cls([gymnasium.make(task, num_envs=size, **kwargs) for size in sizes], seed=seed)

    @classmethod
    def from_scene(cls, scene: Scene) -> ManiSkillBackend:
        """Make the task that a file names, without its rendering, and on the CPU if there is no GPU."""
        unwanted = (*_RENDERING, *(() if torch.cuda.is_available() else ("sim_backend",)))
        return cls.make(scene.name, **{k: v for k, v in scene.recipe["env_kwargs"].items() if k not in unwanted})

    def read(self) -> Entries:
        shards = [dict(_leaves(env.unwrapped.get_state_dict())) for env in self.envs]
        entries = {name: np.concatenate([shard[name].cpu().numpy() for shard in shards]) for name in shards[0]}
        bodies = [_sleepers(env.unwrapped) for env in self.envs]
        return entries | {name: np.array([shard[name].is_sleeping for shard in bodies]) for name in bodies[0]}

    def start_state(self, provenance: dict[str, Any]) -> StartState:
        return StartState(self.scene, self.read(), self._setup, provenance)

    def restore(self, start: StartState, grasps: Mapping[str, str]) -> RestoreReport:
        self.refuse_grasps(grasps)
        size = len(start.setup["reset"]["seeds"])
        if size not in (1, self.batch_size):
            raise LaneError(
                f"The start state is a batch of {size}, and this lane runs {self.batch_size}. "
                "It takes a batch of its own size, or one state for all."
            )
        copies = self.batch_size // size
        entries = {name: np.repeat(value, copies, axis=0) for name, value in start.entries.items()}
        resets = {"reset": start.setup["reset"], "built": self._geometry(start.setup)}
        setup = {key: {**reset, "seeds": reset["seeds"] * copies} for key, reset in resets.items()}
        self._restored = _Saved(entries, setup, 0)
        self.rewind(self._restored)
        notes = []
        if (start.setup.get("recorded", {}).get("num_envs") or 1) > 1:
            notes.append("The state was recorded in a batch, without geometry seeds, so random shapes may differ.")
        return RestoreReport.of(self.compare(entries, self.read()), self.tolerance, notes)

    def step(self, action: NDArray[np.float64] | None) -> StepResult:
        shape = self._action_shape()
        if action is None or action.shape not in (shape, shape[1:], (shape[0] * shape[1],)):
            given = "No action was given" if action is None else f"The action has the shape {action.shape}"
            raise LaneError(f"{given}. This ManiSkill lane takes {shape}, or {shape[1:]} for the whole batch.")
        batch = np.broadcast_to(action.reshape(-1, shape[1]), shape).astype(np.float32)
        outputs = [env.step(torch.tensor(batch[rows])) for env, rows in zip(self.envs, self._rows, strict=True)]
        return StepResult(batch, outputs[0] if len(outputs) == 1 else outputs)

    def save(self) -> _Saved:
        return _Saved(self.read(), self._setup, int(self.envs[0].unwrapped.elapsed_steps[0]))

    def make_start(self) -> _Saved:
        """The loaded values, not those read back: SAPIEN rounds them, and contact would amplify that last bit."""
        return self._restored

    def rewind(self, saved: _Saved) -> None:
        self._begin_episode(saved.setup)
        _check_entries(_physical(saved.entries), _physical(self.read()))
        for env, rows in zip(self.envs, self._rows, strict=True):
            task = env.unwrapped
            state = _filled(task.get_state_dict(), saved.entries, rows)
            task.set_state_dict(state)
            # get_state_dict saves the controller's targets, but set_state_dict leaves them as they are.
            if "controller" in state:
                task.agent.set_controller_state(state["controller"])
            # Setting a pose wakes a body, and one that had been at rest would then tremble on its support.
            for name, body in _sleepers(task).items():
                if name in saved.entries and saved.entries[name][rows].all():
                    body.put_to_sleep()
            task.elapsed_steps[:] = saved.elapsed_steps

    def compare(self, first: Entries, second: Entries) -> dict[str, float]:
        aligned = {name: _same_sign(name, value, first.get(name)) for name, value in _physical(second).items()}
        return differences(_physical(first), aligned)

    def probe_action(self, rng: np.random.Generator) -> NDArray[np.float64]:
        return rng.uniform(-0.1, 0.1, self._action_shape())

    def _action_shape(self) -> tuple[int, int]:
        shape = self.envs[0].unwrapped.single_action_space.shape
        if shape is None:
            raise LaneError("This task takes a dict of actions, one for each robot. A lane takes one array.")
        return self.batch_size, shape[0]

    def _geometry(self, setup: Mapping[str, Any]) -> dict[str, Any]:
        """The reset that built a state's scene. `RecordEpisode` leaves that to the task's habits."""
        if "recorded" not in setup:
            return dict(setup["built"])
        frequency = setup["recorded"]["reconfiguration_freq"]
        if self.envs[0].unwrapped.reconfiguration_freq if frequency is None else frequency:
            return dict(setup["reset"])
        return dict(setup["built"] or {"seeds": [CONSTRUCTOR_SEED], "options": {}})

    def _begin_episode(self, setup: dict[str, Any]) -> None:
        """Build the geometry if it differs, then reset: a task may keep goals that its state lacks."""
        for number, (env, rows) in enumerate(zip(self.envs, self._rows, strict=True)):
            task = env.unwrapped
            wanted = _reset_arguments(setup["built"], rows)
            built, scene = self._built.get(number, (None, lambda: None))
            frequency, task.reconfiguration_freq = task.reconfiguration_freq, 0
            try:
                if built != wanted or scene() is not task.scene:
                    self._built.pop(number, None)
                    task.reset(seed=wanted["seed"], options={**wanted["options"], "reconfigure": True})
                    self._built[number] = wanted, weakref.ref(task.scene)
                env.reset(**_reset_arguments(setup["reset"], rows))
            finally:
                task.reconfiguration_freq = frequency
        self._setup = setup


def _scene_of(env: Any) -> Scene:
    task = env.unwrapped
    robot = task.robot_uids
    identity = {
        "task": task.spec.id,
        "robot": robot,
        "control_mode": task.control_mode,
        "rate_hz": task.control_freq,
        "physics_rate_hz": task.sim_freq,
    }
    kwargs = {key: value for key, value in task.spec.kwargs.items() if _is_json(value)}
    return Scene(
        simulator="maniskill",
        name=task.spec.id,
        version=mani_skill.__version__,
        identity=json.loads(json.dumps(identity, default=lambda value: type(value).__name__)),
        recipe={"env_kwargs": kwargs},
    )


def _is_json(value: object) -> bool:
    try:
        json.dumps(value)
    except TypeError:
        return False
    return True


def _reset_arguments(reset: Mapping[str, Any], rows: slice) -> dict[str, Any]:
    seeds: Sequence[int] = reset["seeds"][rows]
    options = {key: value for key, value in reset["options"].items() if key not in _MECHANICAL_OPTIONS}
    return {"seed": seeds[0] if len(seeds) == 1 else list(seeds), "options": options}


def _sleepers(task: Any) -> dict[str, Any]:
    """The PhysX body of each dynamic actor, by the entry that says whether it sleeps. The GPU has no such switch."""
    actors = {} if task.gpu_sim_enabled else task.scene.state_dict_registry.actors
    return {ASLEEP + name: actor._bodies[0] for name, actor in actors.items() if actor.px_body_type == "dynamic"}


def _physical(entries: Entries) -> Entries:
    return {name: value for name, value in entries.items() if not name.startswith(ASLEEP)}


def _leaves(tree: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in tree.items():
        if isinstance(value, Mapping):
            yield from _leaves(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def _filled(tree: Mapping[str, Any], entries: Entries, rows: slice, prefix: str = "") -> dict[str, Any]:
    """A state dict shaped like `tree`, with the values of `entries`."""
    return {
        key: _filled(value, entries, rows, f"{prefix}{key}.")
        if isinstance(value, Mapping)
        else torch.tensor(entries[f"{prefix}{key}"][rows], dtype=value.dtype, device=value.device)
        for key, value in tree.items()
    }


def _check_entries(wanted: Entries, live: Entries) -> None:
    found = [f"the scene has no {name}" for name in wanted if name not in live]
    for name, value in live.items():
        if name not in wanted:
            found.append(f"the state has no {name}")
        elif wanted[name].shape != value.shape:
            found.append(f"{name} has the shape {wanted[name].shape} there and {value.shape} here")
        elif not np.isfinite(wanted[name]).all():
            found.append(f"{name} is not finite")
    if found:
        raise LaneError(f"The start state doesn't fit this lane's scene: {'; '.join(found)}.")


def _same_sign(name: str, value: NDArray[Any], other: NDArray[Any] | None) -> NDArray[Any]:
    """Values 3 to 6 of a body are its quaternion."""
    if other is None or other.shape != value.shape or not name.startswith(("actors.", "articulations.")):
        return value
    aligned = value.copy()
    aligned[:, 3:7] = with_signs_of(value[:, 3:7], other[:, 3:7])
    return aligned
