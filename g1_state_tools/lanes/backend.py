"""What a lane needs of a simulator, and the rollout record that most simulators can share."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from g1_common.errors import G1Error
from g1_state_tools.fold import Delta, fold
from g1_state_tools.store.compare import differences
from g1_state_tools.store.start_state import Entries, Scene, StartState, open_lane_file, write_start_states
from g1_state_tools.store.trajectory import Trajectory, write_trajectory


class LaneError(G1Error):
    """A lane refused something, or its simulator failed. The lane is as it was before the call."""


@contextmanager
def as_lane_error(what: str) -> Iterator[None]:
    """Simulators and plug-ins raise whatever they like, down to a bare AssertionError."""
    try:
        yield
    except G1Error:
        raise
    except Exception as error:
        raise LaneError(f"{what} failed: {type(error).__name__}: {error}") from error


@dataclass(frozen=True)
class RestoreReport:
    """How a state that was read back after a restore differs from the start state.

    Attributes:
        max_abs_error: The largest difference. Infinite if an entry is missing, or has another shape or text.
        worst: The entry that has it. Empty if there is no difference.
        tolerance: The largest difference that the simulator's precision explains.
        notes: What else a user should know about this restore.
        differed: For an incident's state, the fields of the model that are not the state's, and `controller`.
    """

    max_abs_error: float
    worst: str
    tolerance: float
    notes: tuple[str, ...] = ()
    differed: tuple[str, ...] = ()

    @classmethod
    def of(cls, found: Mapping[str, float], tolerance: float, notes: Sequence[str] = ()) -> RestoreReport:
        """The report on the difference that was found in each entry."""
        worst = max(found, key=found.__getitem__, default="")
        return cls(found.get(worst, 0.0), worst, tolerance, tuple(notes))

    @property
    def ok(self) -> bool:
        return self.max_abs_error <= self.tolerance

    def __str__(self) -> str:
        found = f"differs by {self.max_abs_error:.3g} at most, in {self.worst}" if self.worst else "is identical"
        excess = "" if self.ok else f", which is over the tolerance of {self.tolerance:g}"
        return " ".join([f"Read back, the state {found}{excess}.", *self.notes])


class FittedState(NamedTuple):
    """A start state as a back end can load it, with what `RestoreReport` is to say of the changes."""

    start: StartState
    differed: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class StepResult:
    """The action that a step used, and what the simulator's own `step` returned (None for MuJoCo)."""

    action: NDArray[Any]
    output: Any = None


class Rollout(Protocol):
    """The surviving branch since a lane's start."""

    def append(self, action: NDArray[Any]) -> None:
        """Record an action, and the state that the simulator is in after it."""

    def cut(self, steps: int) -> None:
        """Keep only the first `steps` steps. The simulator is back at the last of them."""

    def write(self, path: Path, *, overwrite: bool) -> None:
        """Write the trajectory file."""


class Backend(ABC):
    """One running simulator.

    Attributes:
        scene: What is loaded.
        rate_hz: Steps in a simulated second.
        tolerance: The largest difference that reading a state back may show.
        exact: Whether a restored run is the same, bit for bit, as one that was never interrupted.
    """

    scene: Scene
    rate_hz: float
    tolerance: float
    exact: bool

    @abstractmethod
    def read(self) -> Entries:
        """A copy of the whole state."""

    @abstractmethod
    def restore(self, start: StartState, grasps: Mapping[str, str]) -> RestoreReport:
        """Load a start state of this scene, and read it back."""

    @abstractmethod
    def step(self, action: NDArray[np.float64] | None) -> StepResult:
        """Advance by one control period. With None, the back end's own controller acts."""

    @abstractmethod
    def save(self) -> Any:
        """This moment, for `rewind` in this process."""

    @abstractmethod
    def rewind(self, saved: Any) -> None:
        """Go back to a moment from `save`, which can be used again."""

    @abstractmethod
    def probe_action(self, rng: np.random.Generator) -> NDArray[np.float64] | None:
        """A mild action that exercises the simulator in a check."""

    def fit(self, start: StartState) -> FittedState:
        """Adapt a state that was saved in another scene, where the back end can. It changes nothing in the lane."""
        return FittedState(start)

    def make_start(self) -> Any:
        """Like `save`, for the moment that a restore has just reached and that `restart` goes back to."""
        return self.save()

    def restart(self, saved: Any) -> None:
        """Begin a new episode at a moment from `make_start`."""
        self.rewind(saved)

    def undo_load(self, before: Any, start: Any) -> None:
        """After a restore that failed, go back to `before`, with `start` as the start again."""
        self.rewind(before)

    def compare(self, first: Entries, second: Entries) -> dict[str, float]:
        """The largest difference in each entry that differs between two results of `read`."""
        return differences(first, second)

    def start_state(self, provenance: dict[str, Any]) -> StartState:
        """This moment, for a file."""
        return StartState(self.scene, self.read(), provenance=provenance)

    def write_start_state(self, path: Path, provenance: dict[str, Any], *, overwrite: bool) -> None:
        """Write this moment as a start-state file."""
        write_start_states(path, [self.start_state(provenance)], overwrite=overwrite)

    def scene_file(self) -> bytes:
        """The scene itself, if `scene` isn't enough to build it again."""
        return b""

    def record(self, provenance: dict[str, Any]) -> Rollout:
        """Begin a rollout at this moment."""
        return _DeltaRollout(self, self.start_state(provenance))

    def fold(self, trajectory: Path, frame: int) -> StartState:
        """One moment of a trajectory that this back end wrote."""
        with open_lane_file(trajectory) as file:
            return Trajectory(file).states([frame])[0]

    def refuse_grasps(self, grasps: Mapping[str, str]) -> None:
        """For a simulator in which holding something is contact, and so part of the state."""
        if grasps:
            raise LaneError(f"A {self.scene.simulator} lane has no assisted grasps. Load the state without naming any.")


class _DeltaRollout:
    """Each row holds the entries that differ from the row before."""

    def __init__(self, backend: Backend, start: StartState) -> None:
        self._backend = backend
        self._start = start
        self._rows = [Delta(0, start.entries)]
        self._actions: list[NDArray[Any]] = []
        self._last = start.entries

    def append(self, action: NDArray[Any]) -> None:
        state = self._backend.read()
        changed = {name: value for name, value in state.items() if not _identical(self._last.get(name), value)}
        self._rows.append(Delta(len(self._rows), changed, [name for name in self._last if name not in state]))
        self._actions.append(np.array(action))
        self._last = state

    def cut(self, steps: int) -> None:
        del self._rows[steps + 1 :], self._actions[steps:]
        _, self._last = next(fold({}, self._rows, [steps]))

    def write(self, path: Path, *, overwrite: bool) -> None:
        if len({action.shape for action in self._actions}) > 1:
            raise LaneError("The rollout's actions differ in shape, and a trajectory holds actions of one shape.")
        write_trajectory(
            path,
            self._start,
            self._rows,
            self._actions,
            rate_hz=self._backend.rate_hz,
            scene_file=self._backend.scene_file(),
            overwrite=overwrite,
        )


def _identical(old: NDArray[Any] | None, new: NDArray[Any]) -> bool:
    return old is not None and (old.dtype, old.shape, old.tobytes()) == (new.dtype, new.shape, new.tobytes())
