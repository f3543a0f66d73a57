"""Folds recordings of any simulator: one file, or a whole dataset."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from g1_common.errors import G1Error
from g1_common.files import sha256_file
from g1_state_tools.batch import run_batch
from g1_state_tools.omnigibson import FoldRequest, FoldResult, fold_demo, read_skill_states
from g1_state_tools.store.hdf5 import open_hdf5

_RAW_SUFFIXES = (".hdf5", ".h5")


@dataclass(frozen=True)
class FileReport:
    """What became of one file of a dataset.

    Attributes:
        status: `kept` is a file that an earlier run folded in the same way.
        skipped: Each skill that could not be used, with the cause.
        converted: As in FoldResult.
    """

    raw: Path
    out: Path
    status: Literal["folded", "kept", "failed"]
    error: str | None = None
    skipped: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    converted: dict[str, list[str]] = field(default_factory=dict)


@dataclass(frozen=True)
class _Task:
    raw: Path
    out: Path
    request: FoldRequest
    overwrite: bool


def fold_file(
    raw: Path,
    out: Path,
    request: FoldRequest,
    *,
    overwrite: bool = False,
    progress: Callable[[int, int], None] | None = None,
) -> FoldResult:
    """Fold an OmniGibson demo, a lane's trajectory or a ManiSkill episode into the start state of its simulator."""
    if out.is_dir():
        raise G1Error(f"{out} is a directory. Give the name of the file to write.")
    with open_hdf5(raw) as file:
        is_omnigibson = "data" in file and "format" not in file.attrs
    if is_omnigibson:
        return fold_demo(raw, out, request, overwrite=overwrite, progress=progress)
    # Importing the lanes' formats takes longer than most folds.
    from g1_state_tools.store.lane_files import fold_lane_file

    if request.annotation or request.layout == "3.9.3":
        raise G1Error(f"{raw} is not an OmniGibson demo, so an annotation and the 3.9.3 layout don't apply.")
    frames, seconds = list(request.frames), list(request.seconds)
    return FoldResult(
        out, fold_lane_file(raw, out, frames=frames, seconds=seconds, demo=request.demo, overwrite=overwrite)
    )


def fold_dataset(
    dataset: Path,
    out_dir: Path,
    request: FoldRequest,
    *,
    overwrite: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
    label: str | None = None,
) -> list[FileReport]:
    """Fold every OmniGibson demo under `dataset` to the same relative path under `out_dir`.

    Args:
        dataset: The directory of raw files.
        out_dir: Where the start states go. Those that an earlier run made in the same way are kept.
        request: As for one file, but `annotation` is a directory. A demo's annotation is the JSON file of the same
            relative path there, or else the only one of the same name that is not in another task's folder.
        overwrite: Whether an output that was made in another way may be replaced.
        workers: See `run_batch`, also for `scheduler` and `label`.
    """
    dataset, out_dir = dataset.resolve(), out_dir.resolve()
    if dataset == out_dir:
        raise G1Error(f"{out_dir} is the dataset itself. Choose another directory for the start states.")
    raws = _files(dataset, _RAW_SUFFIXES, leave_out=out_dir)
    if not raws:
        raise G1Error(f"{dataset} has no {' or '.join(_RAW_SUFFIXES)} files.")
    outs = {raw: out_dir / raw.relative_to(dataset) for raw in raws}
    if clash := set(outs.values()).intersection(raws):
        raise G1Error(f"An output would replace the demo {min(clash)}. Choose another directory for the start states.")
    annotations = _Annotations(Path(request.annotation).resolve()) if request.annotation else None
    reports: dict[Path, FileReport] = {}
    tasks = []
    for raw, out in outs.items():
        try:
            own = replace(request, annotation=annotations.of(raw.relative_to(dataset))) if annotations else request
            tasks.append(_Task(raw, out, own, overwrite))
        except G1Error as error:
            reports[raw] = FileReport(raw, out, "failed", str(error))
    for outcome in run_batch(_fold_task, tasks, workers=workers, scheduler=scheduler, label=label):
        task = outcome.item
        reports[task.raw] = outcome.value or FileReport(task.raw, task.out, "failed", outcome.error)
    return [reports[raw] for raw in raws]


class _Annotations:
    def __init__(self, directory: Path) -> None:
        self._directory = directory
        paths = _files(directory, (".json",))
        if not paths:
            raise G1Error(f"{directory} has no .json annotations.")
        self._by_name = {path.stem: path for path in paths}
        self._counts = Counter(path.stem for path in paths)

    def of(self, demo: Path) -> Path:
        expected = self._directory / demo.with_suffix(".json")
        if expected.is_file():
            return expected
        # A name is unique across BEHAVIOR's tasks, so one task's demos can be given with every task's annotations.
        found = self._by_name.get(demo.stem)
        if found and self._counts[demo.stem] == 1:
            folders = {found.relative_to(self._directory).parent.name, demo.parent.name}
            if len(folders - {""}) <= 1:
                return found
        raise G1Error(f"It has no annotation at {expected}.")


def _files(directory: Path, suffixes: tuple[str, ...], leave_out: Path | None = None) -> list[Path]:
    """Hidden names are left out: they are unfinished downloads and writes, or a Mac's resource forks."""
    if not directory.is_dir():
        raise G1Error(f"{directory} is not a directory.")
    found: list[Path] = []
    visited = {leave_out}
    for folder, folders, names in os.walk(directory, followlinks=True):
        real = Path(folder).resolve()
        if real in visited:
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        found += [Path(folder, name) for name in names if name.lower().endswith(suffixes) and not name.startswith(".")]
    return sorted(found)


def _fold_task(task: _Task) -> FileReport:
    if task.out.exists():
        try:
            return _kept(task)
        except G1Error as error:
            if not task.overwrite:
                raise G1Error(f"{error} Use --overwrite to replace it.") from error
    result = fold_demo(task.raw, task.out, task.request, overwrite=task.overwrite)
    return FileReport(task.raw, task.out, "folded", None, result.skipped, result.notes, result.converted)


def _kept(task: _Task) -> FileReport:
    provenance = read_skill_states(task.out).provenance
    if provenance.get("request") != task.request.record():
        raise G1Error(f"{task.out} was folded with other options, rules or annotation.")
    raw, out = task.raw.stat(), task.out.stat()
    # Hashing costs as much as folding, so it is kept for a demo that was written or moved after its output.
    touched = max(raw.st_mtime_ns, raw.st_ctime_ns) >= out.st_mtime_ns
    if provenance.get("raw_bytes") != raw.st_size or (
        touched and provenance.get("raw_sha256") != sha256_file(task.raw)
    ):
        raise G1Error(f"{task.out} was folded from a file with other content.")
    skipped, notes = provenance.get("skipped", []), provenance.get("notes", [])
    return FileReport(task.raw, task.out, "kept", None, skipped, notes, provenance.get("converted", {}))
