"""Makes a back end from one line of text, for the lane node and the command line."""

from __future__ import annotations

import inspect
import pkgutil
import runpy
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import h5py

from g1_state_tools.lanes.backend import Backend, LaneError, as_lane_error
from g1_state_tools.lanes.controller import Controller
from g1_state_tools.lanes.start_files import read_start_state, start_state_indices
from g1_state_tools.store import trajectory
from g1_state_tools.store.lane_files import is_recording, lane_format
from g1_state_tools.store.start_state import Scene, open_lane_file

FORMS = (
    "a MuJoCo model file, a trajectory, a ManiSkill file, an OmniGibson demo, maniskill:TASK[:CONTROL_MODE], "
    "omnigibson:CONFIG.yaml, or a function that returns a back end (MODULE:FUNCTION or FILE.py:FUNCTION)"
)


def open_backend(scene: str | Path, controller: str = "", deploy: str | Path = "") -> Backend:
    """Start the simulator that `scene` names. Code is run only if it is named here, never because a file names it.

    Args:
        scene: A MuJoCo model file, a trajectory, a ManiSkill file, an OmniGibson demo, `maniskill:TASK`,
            `maniskill:TASK:CONTROL_MODE`, `omnigibson:CONFIG.yaml`, or a function that returns a back end, as
            `MODULE:FUNCTION` or `FILE.py:FUNCTION`.
        controller: A function that takes a MuJoCo model and returns its controller. A scene that is a function is
            passed this name.
        deploy: For a function that takes it, such as `g1_flight_recorder.replay.lane:g1`, the deployment to run.
    """
    with as_lane_error(f"Opening the scene {scene}"):
        path = Path(scene)
        if deploy and (path.is_file() or str(scene).partition(":")[0] in ("maniskill", "omnigibson")):
            raise LaneError(f"The scene {scene} takes no deployment. Give g1_flight_recorder.replay.lane:g1.")
        if path.is_file():
            return _from_file(path, controller)
        kind, _, rest = str(scene).partition(":")
        if not rest:
            raise LaneError(f"The scene {str(scene)!r} is not a file. Give {FORMS}.")
        if kind in ("maniskill", "omnigibson"):
            _refuse_controller(controller)
        if kind == "maniskill":
            from g1_state_tools.lanes.maniskill_backend import ManiSkillBackend

            task, _, mode = rest.partition(":")
            return ManiSkillBackend.make(task, control_mode=mode or None)
        if kind == "omnigibson":
            from g1_state_tools.lanes.omnigibson_backend import OmniGibsonBackend

            return OmniGibsonBackend.from_config(rest)
        make = _load_function(str(scene))
        if "controller" not in inspect.signature(make).parameters:
            _refuse_controller(controller)
        backend = make(**{key: value for key, value in (("deploy", deploy), ("controller", controller)) if value})
        if not isinstance(backend, Backend):
            raise LaneError(f"{scene} returned a {type(backend).__name__}. It must return a back end.")
        backend.scene.recipe["made_by"] = str(scene)
        return backend


def _from_file(path: Path, controller: str) -> Backend:
    compiled, version = None, ""
    if h5py.is_hdf5(path):
        if lane_format(path) is None and is_recording(path):
            from g1_state_tools.lanes.omnigibson_backend import OmniGibsonBackend

            _refuse_controller(controller)
            return OmniGibsonBackend.from_recording(path)
        scene, compiled = _stored_scene(path)
        if scene.simulator == "maniskill":
            _refuse_controller(controller)
            from g1_state_tools.lanes.maniskill_backend import ManiSkillBackend

            return ManiSkillBackend.from_scene(scene)
        version = scene.version
        if not compiled:
            made_by = scene.recipe.get("made_by")
            raise LaneError(
                f"{path} names its {scene.simulator} scene ({scene.name}) but doesn't hold it. "
                + (f"Give the scene that it was made with: {made_by}" if made_by else f"As the scene, give {FORMS}.")
            )
    from g1_state_tools.lanes.mujoco_backend import MuJoCoBackend, load_model

    model = load_model(path, compiled, version)
    return MuJoCoBackend(model, load_controller(controller, model) if controller else None)


def _stored_scene(path: Path) -> tuple[Scene, bytes]:
    if lane_format(path) != trajectory.FORMAT:
        return read_start_state(path, min(start_state_indices(path), default=0)).scene, b""
    with open_lane_file(path) as file:
        rollout = trajectory.Trajectory(file)
        return rollout.scene, rollout.scene_file()


def load_controller(name: str, model: Any, arguments: Mapping[str, Any] | None = None) -> Controller:
    """What the function or class `MODULE:FUNCTION` or `FILE.py:FUNCTION` makes of a MuJoCo model and keywords."""
    with as_lane_error(f"Making the controller {name}"):
        controller: Controller = _load_function(name)(model, **(arguments or {}))
    if lacking := [part for part in ("period_s", "step", "get_state", "set_state") if not hasattr(controller, part)]:
        raise LaneError(
            f"{name} returned a {type(controller).__name__}, which lacks a controller's {', '.join(lacking)}."
        )
    return controller


def _load_function(name: str) -> Callable[..., Any]:
    source, _, attribute = name.rpartition(":")
    # As under `python FILE.py`, a file can import those beside it.
    if source.endswith(".py") and (folder := str(Path(source).resolve().parent)) not in sys.path:
        sys.path.append(folder)
    try:
        function: Callable[..., Any] = (
            runpy.run_path(source)[attribute] if source.endswith(".py") else pkgutil.resolve_name(name)
        )
    except (ImportError, AttributeError, KeyError, ValueError, OSError) as error:
        raise LaneError(
            f"The function {name} can't be loaded ({type(error).__name__}: {error}). "
            "Give MODULE:FUNCTION or FILE.py:FUNCTION."
        ) from error
    return function


def _refuse_controller(controller: str) -> None:
    if controller:
        raise LaneError(
            f"The controller {controller} can be given only with a MuJoCo model file or trajectory, or with a "
            "function that takes a controller."
        )
