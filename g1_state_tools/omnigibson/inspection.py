"""Describes recordings and states by object name, as JSON values."""

from __future__ import annotations

from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import numpy as np

from g1_common.errors import G1Error, name_some
from g1_state_tools.fold import FrameError, check_frame, from_the_end
from g1_state_tools.omnigibson.layout import Floats, KeyPath, uuid
from g1_state_tools.omnigibson.objects import decode_object
from g1_state_tools.omnigibson.recording import Demo, Recording, open_recording
from g1_state_tools.omnigibson.rules import Rules
from g1_state_tools.omnigibson.states import DemoFold, SceneState
from g1_state_tools.omnigibson.systems import SYSTEM_LAYOUTS
from g1_state_tools.omnigibson.transitions import read_transitions
from g1_state_tools.store.compare import with_signs_of
from g1_state_tools.store.hdf5 import json_of
from g1_state_tools.store.per_skill import FORMAT, SkillStates

_QUATERNIONS = ("ori", "orientations", "particle_orientations")


def describe_recording(path: Path) -> dict[str, Any]:
    with open_recording(path) as recording:
        return {
            "format": "omnigibson_raw",
            "generation": recording.scene.generation,
            "omnigibson_version": recording.scene.version,
            "scene_model": recording.scene.model,
            "activity_name": recording.activity,
            "rate_hz": recording.rate_hz,
            "robots": recording.scene.robots,
            "demos": [_describe_demo(recording, demo) for demo in recording.demos.values()],
        }


def describe_skill_states(file: SkillStates) -> dict[str, Any]:
    skills = [{**skill, "has_end_state": index in file.with_end_state} for index, skill in enumerate(file.skills)]
    return {"format": FORMAT, "provenance": file.provenance, "skills": skills, "non_kin_layout": file.non_kin_layout}


def state_at(path: Path, demo: int | None, frame: int, rules: Rules, *, convert: bool) -> tuple[int, SceneState]:
    """The number of the chosen demo, and its state at a frame."""
    with open_recording(path) as recording:
        chosen = recording.choose(demo)
        frame = from_the_end(frame, chosen.rows)
        check_frame(frame, chosen.rows, recording.rate_hz, chosen.where)
        folded = DemoFold(recording, chosen, rules, convert=convert and recording.scene.generation != "1.1")
        states = dict(folded.states([frame]))
    if not states:
        raise FrameError(folded.refused[frame])
    return chosen.number, states[frame]


def describe_state(state: SceneState, patterns: Sequence[str] = ()) -> dict[str, Any]:
    """Each object's state as a dict, and each system's kind and size. Systems that are named are given whole."""
    names = {uuid(name): name for name in state.systems}
    chosen = _matching([*state.systems, *state.objects], patterns)
    systems = {}
    for name in (name for name in state.systems if name in chosen):
        layout = SYSTEM_LAYOUTS[state.kinds[name]]
        views = layout.views(state.systems[name])
        particles = views.get(("n_particles",), views.get(("instancer_particle_counts",), np.zeros(())))
        whole = decode_object(layout, state.systems[name]) if patterns else {}
        systems[name] = {**whole, "kind": state.kinds[name], "n_particles": int(particles.sum())}
    objects = {
        name: decode_object(state.layouts[name], payload, names)
        for name, payload in state.objects.items()
        if name in chosen
    }
    return {"scene_pose": state.header.tolist(), "systems": systems, "objects": objects}


def state_differences(first: SceneState, second: SceneState, patterns: Sequence[str] = ()) -> dict[str, Any]:
    """What only one state has, and the largest difference in each field that differs.

    A field that only one state has, or whose size differs, has None. A quaternion equals its negative.
    """
    fields_a, fields_b = _fields(first), _fields(second)
    chosen = _matching([*(fields_a | fields_b)], patterns)
    changed = {}
    for name in (name for name in fields_a if name in fields_b and name in chosen):
        a, b = fields_a[name], fields_b[name]
        gaps = {".".join(path): _largest_difference(path, a.get(path), b.get(path)) for path in a | b}
        if differing := {field: gap for field, gap in gaps.items() if gap != 0}:
            changed[name] = differing
    return {
        "only_in_first": [name for name in fields_a if name not in fields_b and name in chosen],
        "only_in_second": [name for name in fields_b if name not in fields_a and name in chosen],
        "changed": changed,
    }


def _describe_demo(recording: Recording, demo: Demo) -> dict[str, Any]:
    summary = {"demo": demo.number, "rows": demo.rows, "actions": demo.actions, "row_alignment": demo.alignment}
    try:
        log = json_of(demo.transitions_json, dict, f"{demo.where}: transitions") if demo.rows else {}
        transitions = read_transitions(log, recording.scene.systems, demo.where)
    except G1Error as error:
        return {**summary, "transitions": [], "problem": str(error)}
    listed = [
        {"step": entry.step, "added": list(entry.added), "removed": list(entry.removed), "systems": list(entry.systems)}
        for entry in transitions
    ]
    return {**summary, "transitions": listed, "problem": None if demo.rows else "It has no state rows."}


def _matching(names: list[str], patterns: Sequence[str]) -> set[str]:
    for pattern in patterns:
        if not any(fnmatchcase(name, pattern) for name in names):
            similar = [name for name in names if pattern.strip("*").lower() in name.lower()]
            raise G1Error(f"No object or system is named {pattern}. There are {name_some(similar or names)}.")
    return {name for name in names if not patterns or any(fnmatchcase(name, pattern) for pattern in patterns)}


def _fields(state: SceneState) -> dict[str, dict[KeyPath, Floats]]:
    fields: dict[str, dict[KeyPath, Floats]] = {"(scene)": {("pose",): state.header}}
    for name, payload in state.systems.items():
        label = f"{name} (system)" if name in state.objects else name
        fields[label] = SYSTEM_LAYOUTS[state.kinds[name]].views(payload)
    return fields | {name: state.layouts[name].views(payload) for name, payload in state.objects.items()}


def _largest_difference(path: KeyPath, a: Floats | None, b: Floats | None) -> float | None:
    if a is None or b is None or a.shape != b.shape:
        return None
    if np.array_equal(a, b, equal_nan=True):
        return 0.0
    with np.errstate(invalid="ignore"):
        return float(np.abs(a.astype(np.float64) - (with_signs_of(b, a) if path[-1] in _QUATERNIONS else b)).max())
