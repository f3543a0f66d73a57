"""Reads a start state from any kind of file that holds them."""

from __future__ import annotations

from pathlib import Path

from g1_common.errors import G1Error
from g1_state_tools.omnigibson import read_skill_states, read_state
from g1_state_tools.store import lane_files, maniskill_episodes
from g1_state_tools.store.lane_files import lane_format, refuse_recording
from g1_state_tools.store.start_state import Scene, StartState, open_lane_file

_PROVENANCE = ("raw_name", "raw_sha256", "demo")


def read_start_state(path: str | Path, index: int = 0) -> StartState:
    """State `index` of a lane's start-state file or a `per_skill_v3` file, or the start of a ManiSkill episode."""
    if lane_format(path):
        return lane_files.read_start_state(path, index)
    refuse_recording(path)
    return _read_skill(Path(path), index)


def start_state_indices(path: str | Path) -> list[int]:
    """The indices that `read_start_state` takes for a file."""
    refuse_recording(path)
    kind = lane_format(path)
    if kind is None:
        return list(range(len(read_skill_states(path).skills)))
    with open_lane_file(path) as file:
        if kind == maniskill_episodes.FORMAT:
            return maniskill_episodes.Episodes(file).ids
        return list(range(len(file["states"])))


def _read_skill(path: Path, index: int) -> StartState:
    """The vector of skill `index`, with all that a restore needs besides."""
    file = read_skill_states(path)
    vector, source = file.vector(index), file.provenance
    if source.get("layout") == "recorded" and source.get("generation") != "3.9":
        raise G1Error(
            f"{path} is in the layout of OmniGibson {source.get('generation')}, and a lane loads that of 3.9.3. "
            "Fold the demo again without --layout recorded."
        )
    identity = {key: source[key] for key in ("scene_model", "activity_name") if source.get(key)}
    frame = file.skills[index]["start_frame"]
    # A file from another writer doesn't say what its vectors hold. Only a loaded scene can split those.
    split = read_state(file, index) if file.entry_layout else None
    setup = {
        "frame": frame,
        "non_kin_layout": file.non_kin_layout,
        "transitions": file.transitions,
        "robots": source.get("robots"),
        "objects": split and list(split.objects),
        "systems": split and list(split.systems),
    }
    scene = Scene(simulator="omnigibson", name=", ".join(identity.values()) or "unnamed", identity=identity)
    provenance = {key: source[key] for key in _PROVENANCE if key in source} | {"frame": frame}
    return StartState(scene, {"vector": vector}, setup, provenance)
