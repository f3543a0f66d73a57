"""The files of ManiSkill's `RecordEpisode` as a source of start states. Reading them needs no ManiSkill."""

from __future__ import annotations

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from g1_common.errors import G1Error
from g1_state_tools.store.start_state import Entries, Scene, StartState

FORMAT = "maniskill_episodes"
ASLEEP = "asleep."


class Episodes:
    """An open `RecordEpisode` file, with the JSON file beside it."""

    def __init__(self, file: h5py.File) -> None:
        self._file = file
        sidecar = Path(file.filename).with_suffix(".json")
        try:
            document = json.loads(sidecar.read_text(encoding="utf-8-sig"))
            env_id, self._kwargs = document["env_info"]["env_id"], dict(document["env_info"]["env_kwargs"])
            self._episodes = {int(episode["episode_id"]): episode for episode in document["episodes"]}
        except (OSError, ValueError, LookupError, TypeError) as error:
            raise G1Error(
                f"{sidecar} is missing or is not the JSON file that RecordEpisode wrote beside {file.filename}, "
                f"which names the task and the seeds: {error}"
            ) from error
        self._env_id = str(env_id)
        self.ids = sorted(self._episodes)
        self.rate_hz: float | None = (self._kwargs.get("sim_config") or {}).get("control_freq")

    def scene(self, episode: int) -> Scene:
        """The task of an episode. It has the robot and the rate only if they were given to `gym.make`."""
        mode = self._episode(episode)["control_mode"]
        identity = {"task": self._env_id, "control_mode": mode}
        optional = {"robot": self._kwargs.get("robot_uids"), "rate_hz": self.rate_hz}
        identity |= {key: value for key, value in optional.items() if value is not None}
        recipe = {"env_kwargs": self._kwargs | {"control_mode": mode, "num_envs": 1}}
        return Scene(simulator="maniskill", name=self._env_id, identity=identity, recipe=recipe)

    def rows(self, episode: int) -> int:
        """How many states an episode has: one more than its actions."""
        return min(len(dataset) for dataset in self._datasets(episode).values())

    def states(self, episode: int, frames: Sequence[int]) -> list[StartState]:
        """The state before action f for each frame f, as a batch of one."""
        datasets, rows = self._datasets(episode), self.rows(episode)
        states = []
        for frame in frames:
            if not 0 <= frame < rows:
                raise G1Error(
                    f"{self._file.filename}: frame {frame} is out of range. "
                    f"Episode {episode} has frames 0 to {rows - 1}."
                )
            entries: Entries = {name: dataset[frame : frame + 1] for name, dataset in datasets.items()}
            for name, dataset in datasets.items():
                if name.startswith("actors."):
                    entries[ASLEEP + name.removeprefix("actors.")] = np.array([_at_rest(dataset, frame)])
            provenance = {"episode": episode, "inferred": ["which actors sleep"]}
            states.append(StartState(self.scene(episode), entries, self._setup(episode), provenance))
        return states

    def _episode(self, episode: int) -> dict[str, Any]:
        if episode not in self._episodes:
            shown = self.ids if len(self.ids) <= 10 else [*self.ids[:8], "...", self.ids[-1]]
            raise G1Error(f"{self._file.filename} has no episode {episode}. It has: {', '.join(map(str, shown))}.")
        return dict(self._episodes[episode])

    def _datasets(self, episode: int) -> dict[str, h5py.Dataset]:
        self._episode(episode)
        group = self._file[f"traj_{episode}"].get("env_states")
        if not isinstance(group, h5py.Group):
            raise G1Error(f"{self._file.filename}: episode {episode} has no states. Record with record_env_state=True.")
        names: list[str] = []
        group.visit(names.append)
        return {name.replace("/", "."): group[name] for name in names if isinstance(group[name], h5py.Dataset)}

    def _reset(self, episode: int) -> dict[str, Any]:
        record = self._episodes[episode]
        options = (record.get("reset_kwargs") or {}).get("options") or {}
        return {"seeds": [int(record["episode_seed"])], "options": options}

    def _setup(self, episode: int) -> dict[str, Any]:
        """An episode's own reset, and the last reset that is known to have built the scene."""
        rebuilds = [self._reset(earlier) for earlier in self.ids if earlier <= episode]
        rebuilds = [reset for reset in rebuilds if reset["options"].get("reconfigure")]
        return {
            "reset": self._reset(episode),
            "built": rebuilds[-1] if rebuilds else None,
            "recorded": {key: self._kwargs.get(key) for key in ("reconfiguration_freq", "num_envs")},
        }


def _at_rest(actor: h5py.Dataset, frame: int) -> bool:
    """No velocity at all, a whole step after the last movement. At frame 0 an actor may just not have fallen yet."""
    return frame > 0 and not actor[frame][7:].any() and np.array_equal(actor[frame - 1], actor[frame])
