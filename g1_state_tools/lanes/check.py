"""Measures how faithfully a back end restores, resets, rewinds and folds."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from g1_state_tools.lanes.backend import RestoreReport
from g1_state_tools.lanes.lane import Lane
from g1_state_tools.store.start_state import Entries, StartState


@dataclass(frozen=True)
class Comparison:
    """The largest difference in one comparison. With no tolerance it is measured and not judged."""

    check: str
    meaning: str
    max_abs_error: float
    worst: str
    tolerance: float | None
    notes: tuple[str, ...] = ()

    @property
    def ok(self) -> bool:
        return self.tolerance is None or self.max_abs_error <= self.tolerance


def check_restore(
    lane: Lane,
    start: StartState | None,
    *,
    steps: int,
    grasps: Mapping[str, str] | None = None,
    max_drift: float | None = None,
) -> Iterator[Comparison]:
    """Run `steps` steps from a start state, then reach the same moments again in each way that a lane offers.

    Args:
        lane: A lane that records its rollout.
        start: With None, the moment `steps` steps after the lane's own start.
        steps: At least 2.
        grasps: As for `Lane.load`.
        max_drift: How far a repeated run may be from the first. None is 0 for an exact back end, else no limit.
    """
    backend = lane.backend
    drift = 0.0 if max_drift is None and backend.exact else max_drift
    rng = np.random.default_rng(0)
    actions = [backend.probe_action(rng) for _ in range(steps)]
    half = steps // 2

    def repeated(check: str, meaning: str, expected: Sequence[Entries], actual: Sequence[Entries]) -> Comparison:
        found: dict[str, float] = {}
        for first, second in zip(expected, actual, strict=True):
            found |= {name: max(error, found.get(name, 0)) for name, error in backend.compare(first, second).items()}
        report = RestoreReport.of(found, 0)
        tolerance = drift if check.endswith("_drift") else backend.tolerance
        return Comparison(check, meaning, report.max_abs_error, report.worst, tolerance)

    if start is None:
        _run(lane, actions)
        start = _folded(lane, steps - 1)
    yield _loaded("load", "the start state, read back", lane.load(start, grasps=grasps))

    lane.reset()
    first = _run(lane, actions)
    lane.reset()
    second = _run(lane, actions[:half])
    lane.checkpoint()
    second += _run(lane, actions[half:])[1:]
    yield repeated("reset", "the start, after a run and a reset", first[:1], second[:1])
    yield repeated("reset_drift", "the same actions after a reset", first, second)

    lane.rewind()
    rewound = _run(lane, actions[half:])
    yield repeated("rewind", "a checkpoint, after a rewind", second[half : half + 1], rewound[:1])
    yield repeated("rewind_drift", "the same actions after a rewind", second[half:], rewound)

    yield _loaded("fold", "a moment of the saved trajectory, read back", lane.load(_folded(lane, half)))
    yield repeated("fold_drift", "the same actions from that moment", second[half:], _run(lane, actions[half:]))


def _run(lane: Lane, actions: Sequence[NDArray[np.float64] | None]) -> list[Entries]:
    states = [lane.state()]
    for action in actions:
        lane.step(action)
        states.append(lane.state())
    return states


def _folded(lane: Lane, frame: int) -> StartState:
    with tempfile.TemporaryDirectory() as folder:
        lane.save_trajectory(Path(folder, "trajectory.h5"))
        return lane.backend.fold(Path(folder, "trajectory.h5"), frame)


def _loaded(check: str, meaning: str, report: RestoreReport) -> Comparison:
    return Comparison(check, meaning, report.max_abs_error, report.worst, report.tolerance, report.notes)
