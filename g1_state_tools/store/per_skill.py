"""The `per_skill_v3` start-state file of OmniGibson. docs/start-state-format.md specifies it."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from g1_common.errors import G1Error
from g1_common.files import atomic_file
from g1_state_tools.store.hdf5 import json_of, open_hdf5, text_of

FORMAT = "per_skill_v3"
CAPTURE_PHASE = "pre_step"
_UNFINISHED = ".partial."


@dataclass(frozen=True)
class SkillStates:
    """A `per_skill_v3` file. Vectors are read when they are asked for.

    Attributes:
        skills: One dict for each start state, with at least `start_frame`, `end_frame`, `horizon` and `capture_phase`.
        non_kin_layout: Each object's non-kinematic states, in vector order.
        provenance: Where the states came from.
        transitions: The demo's transitions, by step number as text.
        entry_layout: Every field of every entry, or None in a file from another writer.
        with_end_state: The indices of the skills that have an end state.
    """

    path: Path
    skills: list[dict[str, Any]]
    non_kin_layout: dict[str, list[str]]
    provenance: dict[str, Any]
    transitions: dict[str, Any]
    entry_layout: dict[str, Any] | None
    with_end_state: frozenset[int]

    def vector(self, index: int = 0, *, end: bool = False) -> NDArray[np.float32]:
        """The start state of a skill, or its end state."""
        if not 0 <= index < len(self.skills):
            raise G1Error(f"{self.path} has no start state {index}. It has 0 to {len(self.skills) - 1}.")
        if end and index not in self.with_end_state:
            raise G1Error(f"{self.path} has no end state for skill {index}.")
        with open_hdf5(self.path) as file:
            return np.asarray(file["data"][_dataset_name(index, end=end)][()], dtype=np.float32)


class SkillWriter:
    """Takes vectors in frame order, so that only one is in memory, and gives them to skills at the end."""

    def __init__(self, file: h5py.File) -> None:
        self._file = file
        self._frames = file.create_group("frames")

    def add(self, frame: int, vector: NDArray[np.float32]) -> None:
        self._frames.create_dataset(str(frame), data=vector, chunks=vector.shape, compression="lzf")

    def finish(self, skills: Sequence[Mapping[str, Any]], transitions_json: str, **attributes: Any) -> None:
        """Name the vectors. Each skill's start frame must have been added, and its end frame may have been."""
        data = self._file.create_group("data")
        added = {int(name) for name in self._frames}
        for index, skill in enumerate(skills):
            for frame, end in ((skill["start_frame"], False), (skill["end_frame"], True)):
                if not end or frame in added:
                    data.id.links.create_hard(_dataset_name(index, end=end).encode(), self._frames.id, b"%d" % frame)
        del self._file["frames"]
        data["transitions_json"] = transitions_json
        for name, value in {"skills": skills, **attributes}.items():
            data.attrs[name] = json.dumps(value)
        data.attrs["format"] = FORMAT
        data.attrs["status"] = "complete"


@contextmanager
def write_skill_states(path: Path, *, overwrite: bool = False) -> Iterator[SkillWriter]:
    """Write a file that appears at `path` only if the block succeeds."""
    if _UNFINISHED in path.name:
        raise G1Error(f"{path}: readers take a name with '{_UNFINISHED}' for an unfinished file. Choose another name.")
    with atomic_file(path, overwrite=overwrite) as staged, h5py.File(staged, "w") as file:
        yield SkillWriter(file)


def is_skill_states(path: Path) -> bool:
    """Whether an HDF5 file holds start states rather than demos."""
    with open_hdf5(path) as file:
        return "data" in file and ("skills" in file["data"].attrs or "data/skill_state_0" in file)


def read_skill_states(path: str | Path) -> SkillStates:
    """Read a start-state file, and refuse one that is unfinished or contradicts itself."""
    path = Path(path)
    if _UNFINISHED in path.name:
        raise G1Error(f"{path} is an unfinished file, by its name. Fold the demo again.")
    if not is_skill_states(path):
        raise G1Error(f"{path} is not a {FORMAT} start-state file. `g1-state fold` makes one from a raw demo.")
    with open_hdf5(path) as file:
        data = file["data"]
        for name, expected in (("format", FORMAT), ("status", "complete")):
            found = text_of(data.attrs.get(name, FORMAT if name == "format" else "missing"))
            if found != expected:
                raise G1Error(f"{path}: its {name} is {found}, and only {expected} can be read.")
        skills = json_of(data.attrs.get("skills"), list, f"{path}: skills")
        stored = {name for name in data if name.startswith("skill_state_")}
        if stored != {_dataset_name(index, end=False) for index in range(len(skills))}:
            raise G1Error(f"{path} lists {len(skills)} skills, but its {len(stored)} start states don't match them.")
        for index, skill in enumerate(skills):
            if problem := _skill_problem(skill):
                raise G1Error(f"{path}: skill {index} {problem}.")
        transitions = data["transitions_json"][()] if "transitions_json" in data else None
        entry_layout = data.attrs.get("entry_layout")
        return SkillStates(
            path,
            skills,
            json_of(data.attrs.get("non_kin_layout"), dict, f"{path}: non_kin_layout"),
            json_of(data.attrs.get("provenance"), dict, f"{path}: provenance"),
            json_of(transitions, dict, f"{path}: transitions_json"),
            None if entry_layout is None else json_of(entry_layout, dict, f"{path}: entry_layout"),
            frozenset(index for index in range(len(skills)) if _dataset_name(index, end=True) in data),
        )


def _dataset_name(index: int, *, end: bool) -> str:
    return f"skill_end_state_{index}" if end else f"skill_state_{index}"


def _skill_problem(skill: Any) -> str | None:
    if not isinstance(skill, dict) or not isinstance(skill.get("start_frame"), int):
        return "has no start_frame"
    start, end, horizon = skill["start_frame"], skill.get("end_frame"), skill.get("horizon")
    if skill.get("capture_phase") != CAPTURE_PHASE:
        return f"has the capture_phase {skill.get('capture_phase')}, not {CAPTURE_PHASE}"
    if skill.get("source_state_frame", start) != start:
        return f"starts at frame {start}, but its state is from frame {skill['source_state_frame']}"
    if horizon != (end - start if isinstance(end, int) else None):
        return f"runs from frame {start} to {end}, but has the horizon {horizon}"
    return None
