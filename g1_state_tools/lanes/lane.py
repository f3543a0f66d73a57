"""The lane: a start to return to, checkpoints to rewind to, and the branch that survives."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from g1_common.errors import name_some
from g1_state_tools.lanes.backend import Backend, LaneError, RestoreReport, Rollout, StepResult, as_lane_error
from g1_state_tools.lanes.start_files import read_start_state
from g1_state_tools.store.lane_files import derived_provenance
from g1_state_tools.store.start_state import Entries, Scene, StartState

MAX_CHECKPOINTS = 8


@dataclass(frozen=True)
class _Checkpoint:
    step: int
    saved: Any


class Lane:
    """One running simulator. Its start is the moment at which it was made, until a start state is loaded.

    Args:
        backend: The simulator.
        record: Whether to keep the rollout in memory, for `save_trajectory`.
    """

    def __init__(self, backend: Backend, *, record: bool = True) -> None:
        self.backend = backend
        self._record = record
        self._provenance: dict[str, Any] = {}
        self._steps = 0
        self._checkpoints: dict[str, _Checkpoint] = {}
        self._rollout: Rollout | None = None
        self._start = backend.save()
        self._begin_rollout()

    @property
    def steps(self) -> int:
        """The length of the surviving branch."""
        return self._steps

    @property
    def checkpoints(self) -> dict[str, int]:
        """The step of each checkpoint, by name, oldest first."""
        return {name: checkpoint.step for name, checkpoint in self._checkpoints.items()}

    def state(self) -> Entries:
        """A copy of the simulator's whole state, by name."""
        return self.backend.read()

    def load(
        self, start: str | Path | StartState, index: int = 0, *, grasps: Mapping[str, str] | None = None
    ) -> RestoreReport:
        """Restore a start state, make it the lane's start, and begin a new rollout there.

        Args:
            start: A start-state file, or a state that was read from one.
            index: Which state of the file.
            grasps: For an OmniGibson state that records no grasp, the object that each arm holds.

        Raises:
            G1Error: The state is unusable or of another scene. The lane keeps its state, start and checkpoints.
        """
        state = start if isinstance(start, StartState) else read_start_state(start, index)
        with as_lane_error("Fitting the state to the lane"):
            fitted = self.backend.fit(state)
        check_scene(fitted.start.scene, self.backend.scene)
        try:
            before = self.backend.save()
        except LaneError:  # OmniGibson can't save every step, and that must not stand in the way of a load.
            before = None
        try:
            with as_lane_error("The restore"):
                report = self.backend.restore(fitted.start, grasps or {})
                self._start = self.backend.make_start()
        except BaseException:
            self.backend.undo_load(self._start if before is None else before, self._start)
            if before is None:
                self._begin_rollout()
            raise
        self._provenance = state.provenance
        self._begin_rollout()
        notes = (*fitted.notes, *report.notes, *_caveats(state, self.backend.scene))
        return replace(report, notes=notes, differed=fitted.differed)

    def reset(self) -> None:
        """Return to the start. The rollout ends, and its checkpoints with it."""
        with as_lane_error("The reset"):
            self.backend.restart(self._start)
        self._begin_rollout()

    def step(self, action: ArrayLike | None = None) -> StepResult:
        """Advance by one control period. Without an action, the lane's own controller acts."""
        with as_lane_error("The step"):
            values = None if action is None else np.array(action, dtype=np.float64)
            if values is not None and not np.isfinite(values).all():
                raise LaneError(f"Value {np.argmin(np.isfinite(values))} of the action is not finite.")
            result = self.backend.step(values)
        self._steps += 1
        if self._rollout is not None:
            self._rollout.append(result.action)
        return result

    def checkpoint(self, name: str = "") -> str:
        """Keep this moment in memory, and return its name. A ninth, or a name that is taken, is refused."""
        if len(self._checkpoints) >= MAX_CHECKPOINTS:
            raise LaneError(
                f"The lane has its {MAX_CHECKPOINTS} checkpoints: {self._listed()}. Drop a checkpoint first."
            )
        if name in self._checkpoints:
            raise LaneError(f"A checkpoint is already named {name!r}. Drop it first, or choose another name.")
        if not name:
            names = (f"step-{self._steps}" + (f"-{copy}" if copy > 1 else "") for copy in range(1, MAX_CHECKPOINTS + 1))
            name = next(free for free in names if free not in self._checkpoints)
        self._checkpoints[name] = _Checkpoint(self._steps, self.backend.save())
        return name

    def rewind(self, name: str = "") -> str:
        """Go back to a checkpoint, by default the latest. The steps and checkpoints after it are cut off."""
        name = self._find(name)
        target = self._checkpoints[name]
        with as_lane_error("The rewind"):
            self.backend.rewind(target.saved)
        self._steps = target.step
        self._checkpoints = {key: kept for key, kept in self._checkpoints.items() if kept.step <= target.step}
        if self._rollout is not None:
            self._rollout.cut(target.step)
        return name

    def drop(self, name: str = "") -> str:
        """Forget a checkpoint, by default the latest."""
        name = self._find(name)
        del self._checkpoints[name]
        return name

    def save_trajectory(self, path: str | Path, *, overwrite: bool = False) -> None:
        """Write the surviving branch: the scene, each action, and delta rows."""
        if self._rollout is None:
            raise LaneError("This lane keeps no steps to save. Make it with record=True.")
        self._rollout.write(Path(path), overwrite=overwrite)

    def save_start_state(self, path: str | Path, *, overwrite: bool = False) -> None:
        """Write this moment as a start state."""
        provenance = derived_provenance(self._provenance, source="lane", frame=self._steps)
        self.backend.write_start_state(Path(path), provenance, overwrite=overwrite)

    def _begin_rollout(self) -> None:
        self._steps = 0
        self._checkpoints = {}
        self._rollout = self.backend.record(self._provenance) if self._record else None

    def _find(self, name: str) -> str:
        if not self._checkpoints:
            raise LaneError("The lane has no checkpoint. A load or a reset drops all checkpoints.")
        if name and name not in self._checkpoints:
            raise LaneError(f"The lane has no checkpoint named {name!r}. It has: {self._listed()}.")
        return name or next(reversed(self._checkpoints))

    def _listed(self) -> str:
        return ", ".join(self._checkpoints)


def check_scene(wanted: Scene, loaded: Scene) -> None:
    """Raises LaneError if a state that was saved in one scene can't be loaded in another."""
    if wanted.simulator != loaded.simulator:
        raise LaneError(f"The start state is for the simulator {wanted.simulator}. This lane runs {loaded.simulator}.")
    found = [
        _name_difference(key, value, loaded.identity[key])
        for key, value in wanted.identity.items()
        if key in loaded.identity and value != loaded.identity[key]
    ]
    if found:
        raise LaneError(
            f"The start state is for another scene ({wanted.name}) than this lane has ({loaded.name}): "
            f"{'; '.join(found)}."
        )


def _name_difference(key: str, wanted: Any, loaded: Any) -> str:
    if isinstance(wanted, dict) and isinstance(loaded, dict):
        names = [name for name in {**wanted, **loaded} if wanted.get(name) != loaded.get(name)]
        return f"{key} differs in {name_some(names)}"
    return f"{key} is {wanted} there and {loaded} here"


def _caveats(state: StartState, loaded: Scene) -> Iterator[str]:
    if state.provenance.get("estimated"):
        yield "This start state is an estimate, not a simulator's own state."
    if state.scene.version and loaded.version and state.scene.version != loaded.version:
        yield (
            f"The state was saved with {loaded.simulator} {state.scene.version} and this is {loaded.version}, "
            "so the run may differ."
        )


def parse_grasps(pairs: Iterable[str]) -> dict[str, str]:
    """`ARM=OBJECT` texts as the `grasps` of `Lane.load`."""
    grasps: dict[str, str] = {}
    for pair in pairs:
        arm, _, held = (part.strip() for part in pair.partition("="))
        if not arm or not held or arm in grasps:
            raise LaneError(f"The grasp {pair!r} is unusable. Give ARM=OBJECT once for an arm, as in left=radio_89.")
        grasps[arm] = held
    return grasps
