"""Reads, folds and describes the files that lanes load and write. None of it needs a simulator."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from g1_common.errors import G1Error
from g1_common.files import sha256_file
from g1_state_tools.fold import frame_at, from_the_end
from g1_state_tools.store import maniskill_episodes, start_state, trajectory
from g1_state_tools.store.compare import differences
from g1_state_tools.store.joints import by_joint, joint_places
from g1_state_tools.store.maniskill_episodes import Episodes
from g1_state_tools.store.start_state import Entries, StartState, open_lane_file, read_lane_state, write_start_states
from g1_state_tools.store.trajectory import Trajectory


def lane_format(path: str | Path) -> str | None:
    """`lane_start_state`, `lane_trajectory` or `maniskill_episodes`, and None for any other file."""
    try:
        with h5py.File(path, "r") as file:
            return _format(file)
    except (OSError, RuntimeError, KeyError):
        return None


def read_start_state(path: str | Path, index: int) -> StartState:
    """State `index` of a lane's start-state file, or the start of that episode of a ManiSkill file."""
    refuse_recording(path)
    with open_lane_file(path) as file:
        if _format(file) == maniskill_episodes.FORMAT:
            return Episodes(file).states(index, [0])[0]
        return read_lane_state(file, index)


def is_recording(path: str | Path) -> bool:
    """Whether an HDF5 file is a lane's trajectory or an OmniGibson demo, which must be folded to be loaded."""
    with open_lane_file(path) as file:
        return _format(file) == trajectory.FORMAT or any(name.startswith("demo_") for name in file.get("data", ()))


def fold_lane_file(
    path: str | Path,
    out: str | Path,
    *,
    frames: Sequence[int] = (),
    seconds: Sequence[float] = (),
    demo: int | None = None,
    overwrite: bool = False,
) -> list[int]:
    """Write moments of a trajectory or a ManiSkill episode as start states, and return their frames.

    Args:
        path: A lane's trajectory, or a `RecordEpisode` file.
        out: The start-state file. The k-th frame or time becomes its state k.
        frames: Frame f is the state before action f, and -1 is the last.
        seconds: Times since the first row, in place of `frames`.
        demo: Which episode of a `RecordEpisode` file. None is its only one.
        overwrite: Whether `out` may be replaced.
    """
    if bool(frames) == bool(seconds):
        raise G1Error("Give either frames or seconds.")
    if Path(out).exists() and Path(out).samefile(path):
        raise G1Error(f"{out} is the recording itself. Choose another name for the start state.")
    with open_lane_file(path) as file:
        if _format(file) == trajectory.FORMAT:
            if demo:
                raise G1Error(f"{path} is a lane's trajectory, which has one rollout and no demo {demo}.")
            rollout = Trajectory(file)
            chosen = [from_the_end(frame, rollout.rows) for frame in frames]
            chosen += [frame_at(time_s, rollout.rate_hz) for time_s in seconds]
            states = rollout.states(chosen)
        elif _format(file) == maniskill_episodes.FORMAT:
            episodes = Episodes(file)
            if demo is None and len(episodes.ids) != 1:
                raise G1Error(f"{path} has {len(episodes.ids)} episodes. Choose one with --demo.")
            if seconds and episodes.rate_hz is None:
                raise G1Error(f"{path} doesn't state its control rate, which each task sets. Give --frames.")
            episode = episodes.ids[0] if demo is None else demo
            chosen = [from_the_end(frame, episodes.rows(episode)) for frame in frames]
            chosen += [frame_at(time_s, episodes.rate_hz or 0) for time_s in seconds]
            states = episodes.states(episode, chosen)
        else:
            raise G1Error(f"{path} is not a recording. Fold a trajectory, a raw demo or a ManiSkill episode file.")
    source = {"source": Path(path).name, "source_sha256": sha256_file(Path(path))}
    states = [
        replace(state, provenance=derived_provenance(state.provenance, **source, frame=frame))
        for frame, state in zip(chosen, states, strict=True)
    ]
    write_start_states(out, states, overwrite=overwrite)
    return chosen


def derived_provenance(start: dict[str, Any], **facts: Any) -> dict[str, Any]:
    """The provenance of a state reached from one with the provenance `start`. What follows an estimate is one too."""
    return {**facts, "estimated": bool(start.get("estimated")), **({"started_from": start} if start else {})}


def describe_lane_file(path: str | Path) -> dict[str, Any]:
    """What a file holds, as JSON values."""
    with open_lane_file(path) as file:
        kind = _format(file)
        if kind == trajectory.FORMAT:
            rollout = Trajectory(file)
            first = _describe(rollout.states([0])[0])
            return {"format": kind, "steps": rollout.rows - 1, "rate_hz": rollout.rate_hz, **first}
        if kind == maniskill_episodes.FORMAT:
            episodes = Episodes(file)
            listed = [
                {"episode": episode, "steps": episodes.rows(episode) - 1, **_describe(episodes.states(episode, [0])[0])}
                for episode in episodes.ids
            ]
            return {"format": kind, "episodes": listed}
        states = [{"index": index, **_describe(read_lane_state(file, index))} for index in range(len(file["states"]))]
        return {"format": kind, "states": states}


def lane_state_differences(path_a: str | Path, index_a: int, path_b: str | Path, index_b: int) -> dict[str, float]:
    """The largest difference in each entry that differs between two results of `state_at`."""
    return differences(state_at(path_a, index_a).entries, state_at(path_b, index_b).entries)


def lane_joint_differences(
    path_a: str | Path, index_a: int, path_b: str | Path, index_b: int
) -> dict[str, dict[str, float]]:
    """The same by joint and by its fields, for the joints that both states name."""
    first, second = by_joint(state_at(path_a, index_a)), by_joint(state_at(path_b, index_b))

    def entries(joint: dict[str, Any]) -> Entries:
        return {field: np.array(values) for field, values in joint.items()}

    found = {name: differences(entries(first[name]), entries(second[name])) for name in first if name in second}
    return {name: fields for name, fields in found.items() if fields}


def state_at(path: str | Path, number: int) -> StartState:
    """A frame of a trajectory, or else what `read_start_state` gives. In a lane's file, -1 is the last."""
    if lane_format(path) == start_state.FORMAT:
        with open_lane_file(path) as file:
            return read_lane_state(file, from_the_end(number, len(file["states"])))
    if lane_format(path) != trajectory.FORMAT:
        return read_start_state(path, number)
    with open_lane_file(path) as file:
        number = from_the_end(number, Trajectory(file).rows)
        state = Trajectory(file).states([number])[0]
    return replace(state, provenance=derived_provenance(state.provenance, source=Path(path).name, frame=number))


def _describe(state: StartState) -> dict[str, Any]:
    return {
        "simulator": state.scene.simulator,
        "version": state.scene.version,
        "scene": state.scene.name,
        "entries": {name: list(value.shape) for name, value in state.entries.items()},
        **({"joints": joints} if (joints := [joint.name for joint in joint_places(state)]) else {}),
        "provenance": state.provenance,
    }


def _format(file: h5py.File) -> str | None:
    stated = str(file.attrs.get("format"))
    if stated in (start_state.FORMAT, trajectory.FORMAT):
        return stated
    return maniskill_episodes.FORMAT if any(name.startswith("traj_") for name in file) else None


def refuse_recording(path: str | Path) -> None:
    """Say how to make a start state of a recording that was given in place of one."""
    if is_recording(path):
        raise G1Error(
            f"{path} is a recording, not a start state. "
            f"Make a start state from it with: g1-state fold {shlex.quote(str(path))} --seconds 0 --out start.h5"
        )
