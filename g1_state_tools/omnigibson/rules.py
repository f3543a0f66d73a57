"""What a user knows that a recording doesn't say: the file given with `--rules`."""

from __future__ import annotations

import json
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

import yaml

from g1_common.documents import each_key_once
from g1_common.errors import G1Error
from g1_state_tools.omnigibson.objects import STATE_NAMES

MAX_JOINTS = 256
_MAX_BYTES = 1 << 20


@dataclass(frozen=True)
class Rules:
    """Additions to the built-in rules.

    Attributes:
        states: The non-kinematic states, in vector order, of objects that appear mid-demo, by name or category.
        joints: The number of joints of such objects, where it isn't 0.
        grill_categories: More categories that lose `Temperature` in the 3.9.3 layout.
        toaster_categories: More categories that gain it.
    """

    states: dict[str, list[str]] = field(default_factory=dict)
    joints: dict[str, int] = field(default_factory=dict)
    grill_categories: list[str] = field(default_factory=list)
    toaster_categories: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        if not isinstance(self.states, dict) or not isinstance(self.joints, dict):
            raise G1Error("`states` and `joints` must each map an object's name or category to a value.")
        for name, states in self.states.items():
            _check_names(states, f"states.{name}")
            unknown = [state for state in states if state not in STATE_NAMES]
            if unknown or len(set(states)) < len(states):
                problem = f"the unknown state {unknown[0]}" if unknown else "a state twice"
                raise G1Error(f"states.{name} has {problem}. The states are {', '.join(STATE_NAMES)}.")
        for name, joints in self.joints.items():
            if type(joints) is not int or not 0 <= joints <= MAX_JOINTS:
                raise G1Error(f"joints.{name} is {joints!r}, not a whole number from 0 to {MAX_JOINTS}.")
            if name not in self.states:
                raise G1Error(f"joints.{name} needs states.{name} too. Use [] for no states.")
        _check_names(self.grill_categories, "grill_categories")
        _check_names(self.toaster_categories, "toaster_categories")
        if both := set(self.grill_categories) & set(self.toaster_categories):
            raise G1Error(f"{min(both)} is in both grill_categories and toaster_categories.")


def read_rules(path: str | Path) -> Rules:
    """Read a YAML or JSON file that has any of the keys of `Rules`."""
    path = Path(path)
    if path.stat().st_size > _MAX_BYTES:
        raise G1Error(f"{path} is over {_MAX_BYTES} bytes, which is too large for a rules file.")
    keys = [item.name for item in fields(Rules)]
    try:
        text = path.read_text(encoding="utf-8-sig")
        is_json = path.suffix.lower() == ".json"
        document = json.loads(text, object_pairs_hook=each_key_once) if is_json else yaml.load(text, _Loader)
        if not isinstance(document, dict | None):
            raise G1Error(f"it should map any of {', '.join(keys)} to values.")
        for key in document or {}:
            if key not in keys:
                raise G1Error(f"{key} is not a known key. The keys are {', '.join(keys)}.")
        return Rules(**{key: value for key, value in (document or {}).items() if value is not None})
    except (G1Error, ValueError, RecursionError, yaml.YAMLError) as error:
        raise G1Error(f"{path}: {error}") from error


def _check_names(names: Any, key: str) -> None:
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise G1Error(f"{key} must be a list of names, such as [a, b] or [].")


class _Loader(yaml.SafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        each_key_once([(str(key.value), None) for key, _ in node.value])
        return super().construct_mapping(node, deep)
