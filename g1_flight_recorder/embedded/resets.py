"""A reset event for mjlab and Isaac Lab, which starts a share of the episodes from start states."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np

from g1_common.errors import name_some
from g1_flight_recorder.embedded import arrays
from g1_flight_recorder.embedded.managers.articulations import Articulation, find_articulation, term_name
from g1_flight_recorder.embedded.names import RecorderError
from g1_flight_recorder.embedded.output import log
from g1_flight_recorder.robots import shipped_robot
from g1_flight_recorder.robots.quaternions import Array, rotate
from g1_state_tools.lanes.start_files import read_start_state, start_state_indices
from g1_state_tools.store.joints import JointPlace, joint_places
from g1_state_tools.store.start_state import StartState

__all__ = ["reset_to_start_states"]

_SUFFIXES = (".h5", ".hdf5")
_PLACING_EVENTS = ("reset_root_state", "reset_joints", "reset_scene_to_default")
_POSE, _VELOCITY = 7, 6


def reset_to_start_states(env: Any, env_ids: Any, path: str | Sequence[str], share: float = 0.1) -> None:
    """Put some of the environments that are being reset into start states. List it after the other reset events.

    A robot gets the state's joint angles and speeds, by joint name, and its base's orientation, height and velocity,
    at the environment's origin.

    Args:
        env_ids: The environments that are being reset, as the event manager gives them.
        path: A file of `g1-incident start-state`, a folder of such files, or a list of either. Each state is as likely.
        share: The chance that an episode starts from one of them.

    Raises:
        G1Error: There is no state of this robot at `path`, or something later in the reset would undo the state.
    """
    if isinstance(share, bool) or not isinstance(share, Real) or not 0 <= float(share) <= 1:
        raise RecorderError(f"share is {share!r}. Expected a number from 0 to 1.")
    paths = (os.fspath(path),) if isinstance(path, (str, os.PathLike)) else tuple(map(os.fspath, path))
    loaded = vars(env).setdefault("_g1_start_states", {})
    if paths not in loaded:
        loaded[paths] = _load(env, paths)
    (robot, table), torch = loaded[paths], sys.modules["torch"]
    if env_ids is None or isinstance(env_ids, slice):
        env_ids = torch.arange(env.num_envs, device=table.device)[env_ids or slice(None)]
    # Drawn on the host, so that nothing waits for the device to count the chosen ones.
    chosen = (torch.rand(len(env_ids), device="cpu") < share).nonzero()[:, 0]
    if not len(chosen):
        return
    env_ids = arrays.beside(table, env_ids)[chosen.to(table.device)]
    rows, joints = table[torch.randint(len(table), (len(chosen),), device=table.device)], len(robot.joint_names)
    rows[:, :3] += env.scene.env_origins[env_ids]
    robot.place(env_ids, *(part.contiguous() for part in rows.split([_POSE, _VELOCITY, joints, joints], dim=1)))


def _load(env: Any, paths: Sequence[str]) -> tuple[Articulation, Any]:
    robot = find_articulation(env)
    if not robot or robot.is_fixed:
        raise RecorderError("Start states need a manager-based environment whose robot has a free base.")
    _refuse_later_resets(env)
    rows, remarks = [], dict[str, None]()
    for file in (file for path in paths for file in _files(Path(path).expanduser())):
        for index in start_state_indices(file):
            row, remark = _row(robot, read_start_state(file, index), f"State {index} of {file}")
            rows.append(row)
            remarks[remark] = None
    if not rows:
        raise RecorderError(
            f"{', '.join(paths) or 'path'} holds no start state. Make some with g1-incident start-state."
        )
    for remark in filter(None, remarks):
        log.warning("%s", remark)
    return robot, arrays.beside(robot.field("joint_pos"), np.array(rows, np.float32))


def _files(path: Path) -> list[Path]:
    if not path.exists():
        raise RecorderError(f"There is no file or folder of start states at {path.absolute()}.")
    found = [file for file in sorted(path.rglob("*")) if file.suffix.lower() in _SUFFIXES] if path.is_dir() else [path]
    return [file for file in found if file == path or not file.name.startswith(".")]


def _refuse_later_resets(env: Any) -> None:
    events = env.event_manager
    functions = {name: events.get_term_cfg(name).func for name in events.active_terms.get("reset", ())}
    ours = [place for place, function in enumerate(functions.values()) if function is reset_to_start_states]
    for name in list(functions)[ours[0] :] if ours else ():
        if term_name(functions[name]).startswith(_PLACING_EVENTS):
            raise RecorderError(
                f"The event {name} comes after reset_to_start_states and would undo it. Move {name} before it."
            )
    for name in env.command_manager.active_terms:
        if hasattr(env.command_manager.get_term(name).cfg, "motion_file"):
            raise RecorderError(
                f"The command {name} puts the robot on its reference motion after every reset, which would undo a "
                "start state. Leave reset_to_start_states out of a tracking task."
            )


def _row(robot: Articulation, start: StartState, where: str) -> tuple[Array, str]:
    """The base's pose and velocity, then the angles and speeds. The remark says which joints don't match."""
    places = joint_places(start) or _places_in_older_state(start)
    free = [each for each in places if each.is_free]
    if not free:
        raise RecorderError(f"{where} is not of a robot with a free base and named joints, in MuJoCo.")
    qpos, qvel = start.entries["qpos"], start.entries["qvel"]
    pose, velocity = qpos[free[0].qpos].copy(), qvel[free[0].qvel].copy()
    pose[:2], velocity[3:] = 0, rotate(pose[3:], velocity[3:])  # MuJoCo has the angular part in the base's frame.
    hinges = {_bare(each.name): each for each in places if each.is_scalar}
    columns = {_bare(name): column for column, name in enumerate(robot.joint_names)}
    unused = [each.name for name, each in hinges.items() if name not in columns]
    if 2 * len(unused) >= len(hinges):
        raise RecorderError(f"{where} is of another robot: this environment has no {name_some(unused, 3)}.")
    angles, speeds = robot.default_pose(), np.zeros(len(columns))
    for name in hinges.keys() & columns:
        angles[columns[name]], speeds[columns[name]] = qpos[hinges[name].qpos].item(), qvel[hinges[name].qvel].item()
    row = np.concatenate([pose, velocity, angles, speeds])
    if not np.isfinite(row).all():
        raise RecorderError(f"{where} has a value that is not finite.")
    absent = [name for name in robot.joint_names if _bare(name) not in hinges]
    remarks = [f"The start states have {name_some(unused)}, which this robot lacks."] if unused else []
    remarks += [f"The start states lack {name_some(absent)}, which start in the default pose."] if absent else []
    return row, " ".join(remarks)


def _places_in_older_state(start: StartState) -> list[JointPlace]:
    """Before states named their joints, every state from an incident was of the G1 with 29 joints."""
    if start.scene.recipe.get("made_by") != "g1_flight_recorder.replay.lane:g1":
        return []
    names = enumerate(shipped_robot("g1_29dof").joint_names)
    hinges = [
        JointPlace(name, slice(_POSE + at, _POSE + at + 1), slice(_VELOCITY + at, _POSE + at)) for at, name in names
    ]
    return [JointPlace("base", slice(0, _POSE), slice(0, _VELOCITY)), *hinges]


def _bare(joint: str) -> str:
    """mjlab puts its entity before a name, and Isaac Lab's H1 has names that don't end in `_joint`."""
    return joint.rpartition("/")[2].removesuffix("_joint")
