"""A raw HDF5 recording: its scene, its demos, and their rows in blocks."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal

import h5py
import numpy as np
from numpy.typing import NDArray

from g1_common.errors import G1Error, name_some
from g1_state_tools.omnigibson.layout import Floats
from g1_state_tools.omnigibson.scene import lookup, read_scene
from g1_state_tools.store.hdf5 import json_of, open_hdf5, text_of

DEFAULT_RATE_HZ = 30.0
BLOCK_BYTES = 16 << 20
BLOCK_ROWS = 4096
_LARGEST_CHUNK_ROW_BYTES = 96 << 20

Alignment = Literal["before_action", "after_action", "unknown"]


@dataclass(frozen=True)
class Demo:
    """One `demo_N` group.

    Attributes:
        where: The file and the group, for messages.
        rows: The number of rows, 0 if a crash left the group without them.
        actions: The number of actions, or None if the group doesn't say.
        alignment: Whether row f is the state before action f or after it.
    """

    number: int
    where: str
    group: h5py.Group
    rows: int
    actions: int | None
    alignment: Alignment

    @property
    def transitions_json(self) -> str:
        return text_of(self.group.attrs.get("transitions", "{}"))

    def blocks(self, start: int, stop: int) -> Iterator[tuple[int, Floats, NDArray[np.int64]]]:
        """Rows `start` to `stop` as (first row's number, padded rows, sizes). Each block overwrites the last."""
        state, sizes = self.group["state"], self.group["state_size"]
        row_bytes = 4 * max(state.shape[1], 1)
        height = max(1, min(BLOCK_ROWS, BLOCK_BYTES // row_bytes))
        # A compressed chunk is inflated whole, however little of it is read.
        if state.chunks and state.chunks[0] * row_bytes <= _LARGEST_CHUNK_ROW_BYTES:
            height = state.chunks[0] * max(1, height // state.chunks[0])
        buffer = np.empty((max(0, min(height, stop - start)), state.shape[1]), dtype=np.float32)
        for first in range(start, stop, height):
            block = buffer[: min(height, stop - first)]
            rows = np.s_[first : first + len(block)]
            try:
                state.read_direct(block, rows)
                lengths = sizes[rows].astype(np.int64)
            except OSError as error:
                raise G1Error(f"{self.where}: rows {rows.start} to {rows.stop - 1} can't be read: {error}") from error
            yield first, block, lengths


class Recording:
    """An open raw file."""

    def __init__(self, path: Path, file: h5py.File) -> None:
        self.path = path
        self._data = file.get("data")
        if isinstance(self._data, h5py.Group) and "skills" in self._data.attrs:
            raise G1Error(f"{path} already holds start states. Give the raw demo that it was folded from.")
        if not isinstance(self._data, h5py.Group) or "scene_file" not in self._data.attrs:
            raise G1Error(f"{path} is not a raw OmniGibson recording: it has no group `data` with a `scene_file`.")
        where = f"{path}: scene_file"
        self.scene = read_scene(json_of(self._data.attrs["scene_file"], dict, where), where)
        config = json_of(self._data.attrs.get("config", "{}"), dict, f"{path}: config")
        rate_hz = lookup(config, "env", "action_frequency")
        if rate_hz is not None and not (isinstance(rate_hz, (int, float)) and 0 < rate_hz < math.inf):
            raise G1Error(f"{path}: config.env.action_frequency is {rate_hz!r}, not a positive number.")
        self.rate_hz = float(rate_hz or DEFAULT_RATE_HZ)
        self.activity: str | None = lookup(config, "task", "activity_name")

    @cached_property
    def demos(self) -> dict[int, Demo]:
        """Every demo by number, ascending."""
        names = {int(name[5:]): name for name in self._data if re.fullmatch(r"demo_[0-9]+", name)}
        return {number: self._demo(number, names[number]) for number in sorted(names)}

    def choose(self, number: int | None) -> Demo:
        """The demo of this number, or else the longest, which is the one that upstream's replay publishes."""
        usable = [demo for demo in self.demos.values() if demo.rows]
        if not usable:
            raise G1Error(f"{self.path} has no demo with both `state` and `state_size` rows.")
        choices = name_some([f"{demo.number} ({demo.rows} rows)" for demo in usable], 20)
        if number is None:
            most = max(demo.rows for demo in usable)
            longest = [demo for demo in usable if demo.rows == most]
            if len(longest) > 1:
                raise G1Error(f"{self.path} has several demos, and none is the longest. Choose with --demo: {choices}.")
            return longest[0]
        if number not in self.demos or not self.demos[number].rows:
            problem = "no rows in" if number in self.demos else "no"
            raise G1Error(f"{self.path} has {problem} demo_{number}. Its demos are {choices}.")
        return self.demos[number]

    def _demo(self, number: int, name: str) -> Demo:
        group = self._data.get(name)
        recorded = _length(group, "state", 2) or 0
        rows = min(recorded, _length(group, "state_size", 1) or 0)
        actions = _length(group, "action", 2)
        if actions is None:
            actions = _length(group, "reward", 1)
        alignment: Alignment = "unknown"
        new_recorder = self.scene.generation == "3.9" or "omnigibson_git_hash" in self._data.attrs
        if new_recorder or recorded == (actions or 0) + 1:
            alignment = "before_action"
        elif recorded == actions:
            alignment = "after_action"
        return Demo(number, f"{self.path}, {name}", group, rows, actions, alignment)


@contextmanager
def open_recording(path: Path) -> Iterator[Recording]:
    with open_hdf5(path) as file:
        yield Recording(path, file)


def _length(group: object, name: str, dimensions: int) -> int | None:
    dataset = group.get(name) if isinstance(group, h5py.Group) else None
    numeric = isinstance(dataset, h5py.Dataset) and dataset.ndim == dimensions and dataset.dtype.kind in "fiu"
    return len(dataset) if dataset is not None and numeric else None
