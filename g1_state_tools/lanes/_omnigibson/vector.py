"""Fits a start state's vector to the loaded scene, whose robot may have another name."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from g1_common.errors import name_some
from g1_state_tools.lanes._omnigibson.dicts import to_json
from g1_state_tools.lanes.backend import LaneError
from g1_state_tools.omnigibson.layout import Floats, Layout, uuid
from g1_state_tools.omnigibson.objects import GRASPS, encode_object
from g1_state_tools.omnigibson.rows import Roster, RowError, ambiguity, join, splits
from g1_state_tools.omnigibson.systems import SYSTEM_LAYOUTS, system_kinds

_HEADER_FLOATS = 7
_GRASPED_UUID = 2


def robot_names(scene: Any, setup: Mapping[str, Any]) -> dict[str, str]:
    """The loaded robot's name by the recorded one's, if they differ."""
    live, recorded = [robot.name for robot in scene.robots], setup["robots"]
    if recorded is None:
        # The file doesn't say which object is the robot. It is the one that neither the scene nor a transition has.
        logged = json.dumps(setup["transitions"])
        recorded = [
            name
            for name in setup["non_kin_layout"]
            if name in live or (scene.object_registry("name", name) is None and json.dumps(name) not in logged)
        ]
    old, new = [name for name in recorded if name not in live], [name for name in live if name not in recorded]
    if len(old) > 1 or len(old) != len(new):
        raise LaneError(
            f"The start state has {name_some(old) or 'no robot'} where this scene has {name_some(new) or 'no robot'}. "
            "Only one robot can have another name."
        )
    return dict(zip(old, new, strict=True))


def fit(scene: Any, vector: Floats, setup: Mapping[str, Any]) -> tuple[Floats, dict[str, tuple[str, ...]]]:
    """The vector with the loaded robot's uuid wherever it had the recorded one's, and each object's states in it."""
    renamed = robot_names(scene, setup)
    live = {name: scene.object_registry("name", renamed.get(name, name)) for name in setup["non_kin_layout"]}
    if missing := [name for name in setup["objects"] or () if live.get(name) is None]:
        raise LaneError(f"The start state is for another scene: this one has no {name_some(missing)}.")
    if not np.isfinite(vector).all():
        raise LaneError(f"Value {np.argmin(np.isfinite(vector))} of the start state is not finite.")
    roster = Roster(_HEADER_FLOATS)
    for system in scene.systems:
        roster.add_system(system.name, system_kinds(system.dump_state(serialized=False)))
    for name, item in live.items():
        if item is not None:
            roster.add_object(name, _layout(item, setup["non_kin_layout"][name]))
    try:
        found = splits(vector, roster)
        if len(found) > 1:
            raise ambiguity(found)
    except RowError as error:
        raise LaneError(
            f"The start state doesn't fit this scene: {error}. "
            "It needs the demo's objects, and a robot with the demo's joints and controllers."
        ) from error
    vector = vector.copy()
    systems, objects = ({name: vector[span] for name, span in spans.items()} for spans in found[0])
    for name, payload in systems.items():
        _rename(SYSTEM_LAYOUTS[roster.kinds[name][0]], payload, renamed)
    for name, payload in objects.items():
        _rename(roster.layouts[name], payload, renamed)
    states = {live[name].name: tuple(setup["non_kin_layout"][name]) for name in objects}
    return join(vector[:_HEADER_FLOATS], systems, {live[name].name: objects[name] for name in objects}), states


def _layout(item: Any, states: list[str]) -> Layout:
    """How the loaded object reads a payload that has these non-kinematic states."""
    own = json.loads(to_json(item.dump_state(serialized=False)))
    if missing := [state for state in states if state not in own["non_kin"]]:
        raise LaneError(
            f"The start state has {', '.join(missing)} for {item.name}, which here has only: "
            f"{', '.join(own['non_kin']) or 'no such states'}."
        )
    return encode_object({**own, "non_kin": {state: own["non_kin"][state] for state in states}})[0]


def _rename(layout: Layout, payload: Floats, renamed: Mapping[str, str]) -> None:
    """Change the fields that hold an object's uuid. Any other float may equal one by chance."""
    for path, values in layout.views(payload).items():
        if path == GRASPS.path or path[-1].endswith("attached_obj_uuid"):
            uuids = values[:, _GRASPED_UUID] if path == GRASPS.path else values
            for old, new in renamed.items():
                uuids[uuids == uuid(old)] = uuid(new)
