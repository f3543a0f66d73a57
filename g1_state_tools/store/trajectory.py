"""The trajectory file of a MuJoCo or ManiSkill lane: the scene, each action, and delta rows.

Row f is the state before action f, and holds the entries that differ from row f - 1. Rows are stored by entry, as
tracks: `tracks/<n>/frames` says which rows hold the entry, and `tracks/<n>/values` has its value in each. An entry
that changes its shape or dtype continues in another track.
"""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from g1_common.files import atomic_file
from g1_state_tools.fold import Delta, check_frame, fold
from g1_state_tools.store.hdf5 import read_array, write_array
from g1_state_tools.store.start_state import FORMAT_VERSION, Scene, StartState

FORMAT = "lane_trajectory"


def write_trajectory(
    path: Path,
    start: StartState,
    rows: Sequence[Delta[str]],
    actions: Sequence[NDArray[Any]],
    *,
    rate_hz: float,
    scene_file: bytes,
    overwrite: bool,
) -> None:
    """Write a rollout that began at `start`. There is one more row than there are actions."""
    tracks: dict[tuple[str, str, tuple[int, ...]], dict[int, NDArray[Any]]] = {}
    for row in rows:
        for name, value in row.entries.items():
            dtype = "text" if value.dtype.kind == "U" else value.dtype.str
            tracks.setdefault((name, dtype, value.shape), {})[row.frame] = value
    with atomic_file(path, overwrite=overwrite) as staged, h5py.File(staged, "w") as file:
        file.attrs.update(format=FORMAT, format_version=FORMAT_VERSION, rate_hz=rate_hz)
        file["scene"] = start.scene.model_dump_json()
        file["setup"] = json.dumps(start.setup)
        file["provenance"] = json.dumps(start.provenance)
        file["removed"] = json.dumps([(row.frame, name) for row in rows for name in row.removed])
        write_array(file, "scene_file", np.frombuffer(scene_file, np.uint8))
        write_array(file, "actions", np.array(actions))
        group = file.create_group("tracks", track_order=True)
        for number, ((name, dtype, _), values) in enumerate(tracks.items()):
            track = group.create_group(str(number))
            track.attrs["name"] = name
            write_array(track, "frames", np.array(list(values)))
            column = [value.item() for value in values.values()] if dtype == "text" else list(values.values())
            write_array(track, "values", np.array(column, dtype=object if dtype == "text" else dtype))


class Trajectory:
    """An open trajectory file."""

    def __init__(self, file: h5py.File) -> None:
        self._file = file
        self.scene = Scene.model_validate_json(file["scene"][()])
        self.provenance: dict[str, Any] = dict(json.loads(file["provenance"][()]))
        self.rate_hz = float(file.attrs["rate_hz"])
        self.rows = len(file["actions"]) + 1

    def scene_file(self) -> bytes:
        """The compiled model of a MuJoCo lane. Empty for ManiSkill, whose scene comes from its task and seeds."""
        return read_array(self._file["scene_file"]).tobytes()

    def values(self, name: str) -> NDArray[Any]:
        """An entry at every row. It has to be there throughout, in one shape."""
        (track,) = (track for track in self._file["tracks"].values() if track.attrs["name"] == name)
        return read_array(track["values"])[np.searchsorted(track["frames"][()], np.arange(self.rows), "right") - 1]

    def states(self, frames: Sequence[int]) -> list[StartState]:
        """The state at each frame, in the order given, with the provenance of the rollout's own start."""
        for frame in frames:
            check_frame(frame, self.rows, self.rate_hz, self._file.filename)
        start = StartState(self.scene, {}, dict(json.loads(self._file["setup"][()])), self.provenance)
        folded = dict(fold({}, self._deltas(sorted(set(frames))), frames))
        return [replace(start, entries=folded[frame]) for frame in frames]

    def _deltas(self, frames: Sequence[int]) -> Iterator[Delta[str]]:
        """The rows that the fold needs: of each track, only the last value up to each frame is read."""
        tracks = [
            (track.attrs["name"], track["frames"][()], track["values"]) for track in self._file["tracks"].values()
        ]
        entries: dict[int, dict[str, NDArray[Any]]] = {frame: {} for frame in frames}
        removed: dict[int, list[str]] = {}
        for frame, name in json.loads(self._file["removed"][()]):
            removed.setdefault(frame, []).append(name)
        for name, held, values in tracks:
            for row in set(np.searchsorted(held, frames, side="right").tolist()) - {0}:
                entries.setdefault(int(held[row - 1]), {})[name] = read_array(values, row - 1)
        for frame in sorted({*entries, *removed}):
            yield Delta(frame, entries.get(frame, {}), removed.get(frame, ()))
