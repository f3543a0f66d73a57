"""A recording's `scene_file`: the layout and first state of everything that exists before row 0."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from g1_common.errors import G1Error
from g1_state_tools.omnigibson.layout import Floats, Layout
from g1_state_tools.omnigibson.objects import CONTROLLER_KEYS, encode_object
from g1_state_tools.omnigibson.systems import system_kinds

Generation = Literal["1.1", "3.7", "3.9"]
InitInfo = Mapping[str, Any]

COUNTERS = {"ToggledOn": "hand_in_marker_steps", "SlicerActive": "delay_counter"}


@dataclass
class SceneFile:
    """What a scene file says.

    Attributes:
        generation: The form of the vectors, named after a release that has it. `3.7` starts with 1.2.
        layouts: Each object's layout, in registry order.
        payloads: Each object's first payload, where the scene file can give it.
        systems: The kinds that each active particle system can be.
        task_systems: The task's names that aren't objects. One may be a system that started before the log did.
        init_info: How each object was made.
        robots: The objects that have controllers.
        step_counters: The states in COUNTERS whose counter is in steps, not seconds.
    """

    generation: Generation
    layouts: dict[str, Layout] = field(default_factory=dict)
    payloads: dict[str, Floats] = field(default_factory=dict)
    systems: dict[str, tuple[str, ...]] = field(default_factory=dict)
    task_systems: list[str] = field(default_factory=list)
    init_info: dict[str, InitInfo] = field(default_factory=dict)
    robots: list[str] = field(default_factory=list)
    step_counters: frozenset[str] = frozenset()
    model: str | None = None
    version: str | None = None

    @property
    def header_floats(self) -> int:
        """The length of the scene's own pose, at the start of a vector."""
        return 0 if self.generation == "1.1" else 7


def read_scene(document: Any, where: str) -> SceneFile:
    """Read a parsed scene file. `where` names it in errors."""
    try:
        registries = document["state"].get("registry", document["state"])
        objects = registries["object_registry"]
        in_task = (lookup(document, "metadata", "task", "inst_to_name") or {}).values()
        scene = SceneFile(
            _generation(document["state"], objects),
            systems={name: system_kinds(state) for name, state in registries["system_registry"].items()},
            task_systems=[name for name in in_task if isinstance(name, str) and name not in objects],
            init_info=dict(lookup(document, "objects_info", "init_info") or {}),
            robots=[name for name, state in objects.items() if any(key in state for key in CONTROLLER_KEYS)],
            model=lookup(document, "init_info", "args", "scene_model"),
            version=lookup(document, "versions", "omnigibson", "version"),
        )
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise G1Error(f"{where} has no state with a system_registry and an object_registry ({error!r}).") from error
    for name, state in objects.items():
        try:
            scene.layouts[name], payload = encode_object(state, scene.init_info.get(name))
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            raise G1Error(f"{where}: the state of {name} can't be read: {error}.") from error
        if payload is not None:
            scene.payloads[name] = payload
    scene.step_counters = _step_counters(objects, scene.generation)
    return scene


def lookup(document: Any, *keys: str) -> Any:
    """A value in nested dicts, or None. Upstream writes only the arguments that were passed, so any may be missing."""
    for key in keys:
        document = document.get(key) if isinstance(document, dict) else None
    return document


def category(info: InitInfo | None) -> str | None:
    found = lookup(info, "args", "category")
    return found if isinstance(found, str) else None


def _generation(state: Mapping[str, Any], objects: Mapping[str, Any]) -> Generation:
    if "registry" not in state:
        return "1.1"
    new = any("controller_groups" in item or "AABB" in item.get("non_kin", ()) for item in objects.values())
    return "3.9" if new else "3.7"


def _step_counters(objects: Mapping[str, Any], generation: Generation) -> frozenset[str]:
    """Upstream kept the keys when it moved to seconds, so the JSON type is the evidence: 0 is steps, 0.0 seconds."""
    in_steps = {}
    for state, key in COUNTERS.items():
        values = [item["non_kin"][state].get(key) for item in objects.values() if state in item.get("non_kin", ())]
        kinds = {isinstance(value, float) for value in values}
        if any(isinstance(value, float) and not value.is_integer() for value in values):
            in_steps[state] = False
        elif len(kinds) == 1:  # A file with both types leaves it to the generation.
            in_steps[state] = kinds == {False}
    default = in_steps.get("ToggledOn", generation != "3.9")
    if generation == "3.9" and in_steps.get("SlicerActive"):
        del in_steps["SlicerActive"]  # Some 3.9 builds cast this counter's seconds to an integer.
    return frozenset(state for state in COUNTERS if in_steps.get(state, default))
