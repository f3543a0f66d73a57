"""Folds a raw demo into a `per_skill_v3` file."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from g1_common.errors import G1Error, name_some
from g1_common.files import sha256_file
from g1_state_tools.fold import FrameError, check_frame, frame_at, from_the_end
from g1_state_tools.omnigibson.annotation import Skill, read_annotation
from g1_state_tools.omnigibson.layout import Floats, Layout
from g1_state_tools.omnigibson.recording import Demo, Recording, open_recording
from g1_state_tools.omnigibson.rules import Rules
from g1_state_tools.omnigibson.scene import category
from g1_state_tools.omnigibson.states import DemoFold, SceneState, entry_layout
from g1_state_tools.store.per_skill import CAPTURE_PHASE, write_skill_states

LAYOUTS = ("3.9.3", "recorded")
_NEXT_ACTION_OFFSET = {"before_action": 0, "after_action": 1, "unknown": None}


@dataclass(frozen=True)
class FoldRequest:
    """What to fold. Give exactly one of `frames`, `seconds` and `annotation`.

    Attributes:
        frames: Row numbers. The k-th becomes start state k.
        seconds: The same, as times since row 0.
        annotation: A BEHAVIOR skill annotation.
        demo: The N of `demo_N`. None is the longest.
        layout: One of LAYOUTS. None is 3.9.3.
        rules: What the recording doesn't say.
    """

    frames: Sequence[int] = ()
    seconds: Sequence[float] = ()
    annotation: str | Path | None = None
    demo: int | None = None
    layout: str | None = None
    rules: Rules = field(default_factory=Rules)

    def __post_init__(self) -> None:
        if (len(self.frames) > 0) + (len(self.seconds) > 0) + (self.annotation is not None) != 1:
            raise G1Error("Give exactly one of frames, seconds and annotation.")
        if self.layout not in (None, *LAYOUTS):
            raise G1Error(f"The layout is {self.layout!r}. It must be {' or '.join(LAYOUTS)}.")

    def record(self) -> dict[str, Any]:
        """The request as a start state's provenance has it."""
        return {
            "frames": [int(frame) for frame in self.frames],
            "seconds": [float(time_s) for time_s in self.seconds],
            "annotation_sha256": sha256_file(Path(self.annotation)) if self.annotation else None,
            "demo": self.demo,
            "layout": self.layout or LAYOUTS[0],
            "rules": asdict(self.rules),
        }


@dataclass(frozen=True)
class FoldResult:
    """What was written.

    Attributes:
        frames: The frame of each start state.
        skipped: Each annotated skill that could not be used, with the cause.
        notes: What was odd but lost no skill.
        converted: For each rule of the conversion to 3.9.3 that changed anything, the objects that it changed.
    """

    path: Path
    frames: list[int]
    skipped: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    converted: dict[str, list[str]] = field(default_factory=dict)


def fold_demo(
    raw: str | Path,
    out: str | Path,
    request: FoldRequest,
    *,
    overwrite: bool = False,
    progress: Callable[[int, int], None] | None = None,
) -> FoldResult:
    """Fold a raw recording into a start-state file, which appears whole or not at all.

    `progress` is called now and then with the number of rows that have been checked, and the number to check.

    Raises:
        G1Error: The input is unusable, `out` exists, one of the frames or times is unusable, or every skill is.
    """
    raw, out = Path(raw), Path(out)
    if out.exists() and any(path and os.path.exists(path) and out.samefile(path) for path in (raw, request.annotation)):
        raise G1Error(f"{out} is an input of this fold. Choose another name for the output.")
    with open_recording(raw) as recording:
        if recording.scene.generation == "1.1" and request.layout != "recorded":
            raise G1Error(
                f"{raw} is of the oldest generation (OmniGibson 1.1), which doesn't say which objects are "
                "kinematic-only, so it can't be converted to 3.9.3. Fold it with --layout recorded."
            )
        job = _Job(recording, recording.choose(request.demo), request)
        with write_skill_states(out, overwrite=overwrite) as writer, ThreadPoolExecutor(1) as hasher:
            raw_sha256 = hasher.submit(sha256_file, raw)
            total = max(job.frames) + 1
            for frame, state in job.fold.states(job.frames, (lambda done: progress(done, total)) if progress else None):
                if job.needs(frame):
                    writer.add(frame, job.take(frame, state))
            skills = job.skills()
            writer.finish(
                skills,
                job.demo.transitions_json,
                non_kin_layout={name: layout.states for name, layout in job.layouts.items()},
                entry_layout=entry_layout(recording.scene.header_floats, job.kinds, job.layouts),
                provenance=job.provenance(raw_sha256.result()),
            )
    return FoldResult(out, [skill["start_frame"] for skill in skills], job.skipped, job.notes, job.fold.converted)


class _Job:
    """The frames that one request needs, and what is learnt while they are folded."""

    def __init__(self, recording: Recording, demo: Demo, request: FoldRequest) -> None:
        self._recording, self.demo, self._request = recording, demo, request
        self.skipped: list[str] = []
        self.notes: list[str] = []
        self.kinds: dict[str, str] = {}
        self.layouts: dict[str, Layout] = {}
        self._taken: set[int] = set()
        if request.demo is None and sum(other.rows > 0 for other in recording.demos.values()) > 1:
            self.notes.append(
                f"The file has several demos. demo_{demo.number}, the longest, was folded; --demo picks another."
            )
        self._annotated = read_annotation(Path(request.annotation)) if request.annotation else []
        self._starts = [from_the_end(int(frame), demo.rows) for frame in request.frames]
        self._starts += [frame_at(time_s, recording.rate_hz) for time_s in request.seconds]
        for frame in self._starts:
            check_frame(frame, demo.rows, recording.rate_hz, demo.where)
        usable = [skill for skill in self._annotated if self._problem(skill) is None]
        self._start_frames = {*self._starts, *(skill.start for skill in usable)}
        self._ends = [(skill.start, skill.end) for skill in usable if skill.end < demo.rows]
        self.frames = self._start_frames | {end for _, end in self._ends}
        self.fold = DemoFold(recording, demo, request.rules, convert=request.layout != "recorded")
        if not self.frames:
            self.skills()

    def needs(self, frame: int) -> bool:
        """False for a frame that only ends skills which couldn't start."""
        return frame in self._start_frames or any(end == frame and start in self._taken for start, end in self._ends)

    def take(self, frame: int, state: SceneState) -> Floats:
        """Note what a state holds, and give its vector."""
        self._taken.add(frame)
        self.kinds.update(state.kinds)
        for name, layout in state.layouts.items():
            if self.layouts.setdefault(name, layout) is not layout:
                raise G1Error(
                    f"{self.demo.where}: by frame {frame}, {name} was replaced by an object of the same name and "
                    "another layout. One file has one layout for each name, so fold these frames separately."
                )
        vector = state.vector()
        if not np.isfinite(vector).all():
            names = [name for name, values in (state.systems | state.objects).items() if not np.isfinite(values).all()]
            self.notes.append(
                f"At frame {frame}, {name_some(names) or 'the scene pose'} has values that aren't finite."
            )
        return vector

    def skills(self) -> list[dict[str, Any]]:
        """The `skills` attribute, once the fold has run."""
        self.notes += self.fold.reader.notes
        if not self._annotated:
            if self.fold.refused:
                raise FrameError("\n".join(dict.fromkeys(cause for _, cause in sorted(self.fold.refused.items()))))
            return [self._skill(frame, None) for frame in self._starts]
        reader = self.fold.reader
        categories = {name: category(info) for name, info in reader.newcomers.init_info.items()}
        categories = dict.fromkeys([*reader.roster.kinds, *self.layouts]) | categories
        skills = []
        for skill in self._annotated:
            if problem := self._problem(skill) or self.fold.refused.get(skill.start):
                self.skipped.append(f"{skill.label}: {problem}")
                continue
            skills.append(self._skill(skill.start, skill.end) | skill.details(categories))
            if skill.end in self.fold.refused:
                self.notes.append(f"{skill.label} has no end state: {self.fold.refused[skill.end]}")
            elif skill.end > self.demo.rows:
                self.notes.append(
                    f"{skill.label} has no end state: it ends at frame {skill.end}, after the demo's "
                    f"{self.demo.rows} rows. Check that the annotation belongs to this demo."
                )
        if not skills:
            raise FrameError("\n".join([f"No skill of {self._request.annotation} can be used.", *self.skipped]))
        return skills

    def provenance(self, raw_sha256: str) -> dict[str, Any]:
        recording, scene, request = self._recording, self._recording.scene, self._request.record()
        sources = self.fold.reader.newcomers.sources
        return {
            "simulator": "omnigibson",
            "raw_name": recording.path.name,
            "raw_bytes": recording.path.stat().st_size,
            "raw_sha256": raw_sha256,
            "annotation_name": Path(self._request.annotation).name if self._request.annotation else None,
            "annotation_sha256": request["annotation_sha256"],
            "demo": self.demo.number,
            "rows": self.demo.rows,
            "actions": self.demo.actions,
            "rate_hz": recording.rate_hz,
            "row_alignment": self.demo.alignment,
            "next_action_offset": _NEXT_ACTION_OFFSET[self.demo.alignment],
            "generation": scene.generation,
            "omnigibson_version": scene.version,
            "layout": request["layout"],
            "counters_converted": sorted(scene.step_counters) if request["layout"] != "recorded" else [],
            "converted": self.fold.converted,
            "scene_model": scene.model,
            "activity_name": recording.activity,
            "robots": scene.robots,
            "inferred_layouts": {name: source for name, source in sources.items() if name in self.layouts},
            "ignored_transitions": self.fold.reader.ignored_steps,
            "request": request,
            "skipped": self.skipped,
            "notes": self.notes,
        }

    def _problem(self, skill: Skill) -> str | None:
        if skill.problem:
            return skill.problem
        try:
            check_frame(skill.start, self.demo.rows, self._recording.rate_hz, self.demo.where)
        except FrameError as error:
            return str(error)
        return None

    def _skill(self, start: int, end: int | None) -> dict[str, Any]:
        offset = _NEXT_ACTION_OFFSET[self.demo.alignment]
        return {
            "start_frame": start,
            "end_frame": end,
            "horizon": None if end is None else end - start,
            "capture_phase": CAPTURE_PHASE,
            "source_state_frame": start,
            "next_action": None if offset is None else start + offset,
            "objects": [],
            "instruction": None,
        }
