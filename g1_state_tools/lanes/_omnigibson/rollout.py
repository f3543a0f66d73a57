"""An OmniGibson lane's trajectory, which is a raw demo, so that the same fold reads both."""

from __future__ import annotations

import json
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from g1_common.files import atomic_file
from g1_state_tools.lanes._omnigibson.dicts import floats, to_json
from g1_state_tools.lanes._omnigibson.transitions import BEFORE_START, population, transition
from g1_state_tools.omnigibson.layout import Floats
from g1_state_tools.omnigibson.rows import join


@dataclass(frozen=True)
class _Step:
    action: NDArray[Any]
    transition: str | None
    row: Floats


class DemoRollout:
    """Row f is the state before action f: every system, and the objects that are awake or have changed.

    Args:
        env: The environment, at the rollout's start.
        task_start: The names of the systems and objects that the task itself starts with.
    """

    def __init__(self, env: Any, task_start: Mapping[str, Collection[str]]) -> None:
        self._env = env
        self._scene_file = to_json(env.scene.save(as_dict=True))
        self._steps: list[_Step] = []
        self._payloads: dict[str, Floats] = {}
        self._first_row = self._row()
        self._population = population(env.scene)
        self._before_start = transition(task_start, self._population, env.scene)

    def append(self, action: NDArray[Any]) -> None:
        now = population(self._env.scene)
        change = transition(self._population, now, self._env.scene)
        self._steps.append(_Step(action, to_json(change) if _happened(change) else None, self._row()))
        self._population = now

    def cut(self, steps: int) -> None:
        del self._steps[steps:]
        self._population, self._payloads = population(self._env.scene), {}

    def write(self, path: Path, *, overwrite: bool) -> None:
        rows = [self._first_row, *(step.row for step in self._steps)]
        log = {str(number): json.loads(step.transition) for number, step in enumerate(self._steps) if step.transition}
        if _happened(self._before_start):
            nothing: dict[str, Any] = {kind: {"add": [], "remove": []} for kind in self._before_start}
            log["0"] = {**log.get("0", nothing), BEFORE_START: self._before_start}
        actions = np.array([step.action for step in self._steps], np.float32)
        width = max(map(len, rows))
        with atomic_file(path, overwrite=overwrite) as staged, h5py.File(staged, "w") as file:
            data = file.create_group("data")
            data.attrs.update(config=to_json(self._env.config), scene_file=self._scene_file)
            data.attrs.update(n_episodes=1, n_steps=len(actions))
            demo = data.create_group("demo_0")
            demo.attrs.update(num_samples=len(rows), transitions=to_json(log))
            demo["action"] = actions if len(actions) else np.empty((0, 0), np.float32)
            demo["state_size"] = [len(row) for row in rows]
            state = demo.create_dataset("state", (len(rows), width), np.float32, chunks=(1, width), compression="lzf")
            for number, row in enumerate(rows):
                state[number, : len(row)] = row

    def _row(self) -> Floats:
        scene = self._env.scene
        payloads, written = {}, {}
        for item in scene.objects:
            if item.initialized:
                payload = payloads[item.name] = floats(item.dump_state(serialized=True))
                awake = not item.kinematic_only and not payload[0]
                if awake or not np.array_equal(payload, self._payloads.get(item.name, ())):
                    written[item.name] = payload
        self._payloads = payloads
        systems = {system.name: floats(system.dump_state(serialized=True)) for system in scene.systems}
        return join(np.concatenate([floats(part) for part in scene.get_position_orientation()]), systems, written)


def _happened(change: Mapping[str, Mapping[str, Any]]) -> bool:
    return any(names for kind in change.values() for names in kind.values())
