"""A start state: one moment of a simulator, with the scene that it belongs to."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

import h5py
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict

from g1_common.errors import G1Error
from g1_common.files import atomic_file
from g1_state_tools.store.hdf5 import open_hdf5, read_array, write_array

FORMAT = "lane_start_state"
FORMAT_VERSION = 1

Entries = dict[str, NDArray[Any]]
"""A whole state by name. A value is a numeric array, or a 0-d string array that holds JSON."""


class Scene(BaseModel):
    """What must already be loaded for a state to mean anything.

    Attributes:
        simulator: `mujoco`, `maniskill` or `omnigibson`.
        name: The model, task or scene, for people.
        version: The simulator's version, or empty if unknown.
        identity: Facts that a lane's scene must share. One that either side lacks is not compared.
        recipe: What else it takes to build the scene again.
    """

    model_config = ConfigDict(frozen=True)

    simulator: str
    name: str
    version: str = ""
    identity: dict[str, Any] = {}
    recipe: dict[str, Any] = {}


@dataclass(frozen=True)
class StartState:
    """One moment that a lane can load.

    Attributes:
        scene: The simulator and scene that it needs.
        entries: The state, by name.
        setup: What a back end does before loading: ManiSkill's seeds, OmniGibson's transitions.
        provenance: Where it came from. `estimated` is true if it was not saved from a simulator.
    """

    scene: Scene
    entries: Entries
    setup: dict[str, Any] = field(default_factory=dict)
    provenance: dict[str, Any] = field(default_factory=dict)


def write_start_states(path: str | Path, states: Sequence[StartState], *, overwrite: bool = False) -> None:
    """Write states to one file, whole or not at all. The k-th has the index k."""
    with atomic_file(Path(path), overwrite=overwrite) as staged, h5py.File(staged, "w") as file:
        file.attrs.update(format=FORMAT, format_version=FORMAT_VERSION)
        file.create_group("states")
        for index, state in enumerate(states):
            group = file.create_group(f"states/{index}")
            group["scene"] = state.scene.model_dump_json()
            group["setup"] = json.dumps(state.setup)
            group["provenance"] = json.dumps(state.provenance)
            entries = group.create_group("entries", track_order=True)
            for name, value in state.entries.items():
                write_array(entries, quote(name, safe=" "), value)


def read_lane_state(file: h5py.File, index: int) -> StartState:
    """One state of an open start-state file."""
    if not 0 <= index < (count := len(file["states"])):
        held = f"0 to {count - 1}" if count else "none"
        raise G1Error(f"{file.filename} has no start state {index}. It has {held}.")
    group = file[f"states/{index}"]
    return StartState(
        scene=Scene.model_validate_json(group["scene"][()]),
        entries={unquote(name): read_array(dataset) for name, dataset in group["entries"].items()},
        setup=dict(json.loads(group["setup"][()])),
        provenance=dict(json.loads(group["provenance"][()])),
    )


@contextmanager
def open_lane_file(path: str | Path) -> Iterator[h5py.File]:
    """Open a file to read. Damage that shows inside the block becomes an error that names the file."""
    try:
        with open_hdf5(Path(path)) as file:
            version = file.attrs.get("format_version", FORMAT_VERSION)
            if str(file.attrs.get("format")).startswith("lane_") and version != FORMAT_VERSION:
                raise G1Error(f"{path} has format version {version}. This release reads version {FORMAT_VERSION}.")
            yield file
    except (OSError, LookupError, ValueError, TypeError, AttributeError, RuntimeError) as error:
        raise G1Error(f"{path} is damaged, or is not the HDF5 file of a start state or trajectory: {error}") from error
