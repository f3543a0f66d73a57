"""OmniGibson's state dicts as plain values, and as entries that can be compared."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from g1_state_tools.store.compare import differences, with_signs_of
from g1_state_tools.store.start_state import Entries

_QUATERNIONS = (".ori", "orientations", "_orn")
_BY_PARTICLE = ("positions", "orientations", "scales")


def to_json(document: Any) -> str:
    """Tensors become lists. Key order is the layout, so it is kept."""
    return json.dumps(document, default=lambda value: value.tolist())


def floats(tensor: Any) -> NDArray[np.float32]:
    """A copy of a tensor, from whichever device."""
    return np.array(tensor.tolist(), dtype=np.float32)


def particle_rows(system: Mapping[str, Any]) -> dict[int, int]:
    """The row of a visual system's arrays that belongs to each particle id."""
    return {
        int(idn): int(row)
        for group in system["groups"].values()
        for idn, row in zip(group["particle_idns"], group["particle_indices"], strict=True)
    }


def entries_of(systems: Mapping[str, Any], objects: Mapping[str, Any]) -> Entries:
    """State dicts by name as entries such as `apple.root_link.pos`. Visual particles come in order of their ids."""
    systems, objects = json.loads(to_json([systems, objects]))
    by_id = {name: _by_id(state) if "groups" in state else state for name, state in systems.items()}
    return dict(_leaves({"systems": by_id, "objects": objects}, ""))


def compare(first: Entries, second: Entries) -> dict[str, float]:
    """Differences that matter: q is -q, sleep is PhysX's to decide, and a name counter may only not fall behind."""
    aligned = dict(second)
    for name, value in second.items():
        other = first.get(name)
        if other is None or other.shape != value.shape:
            continue
        if name.endswith(_QUATERNIONS):
            aligned[name] = with_signs_of(value, other)
        elif name.endswith(".particle_counter"):
            aligned[name] = np.minimum(value, other)
        elif name.endswith(".is_asleep"):
            aligned[name] = other
    return differences(first, aligned)


def _by_id(system: dict[str, Any]) -> dict[str, Any]:
    rows = [row for _, row in sorted(particle_rows(system).items())]
    groups = {
        name: dict(sorted(zip(group["particle_idns"], group["particle_attached_references"], strict=True)))
        for name, group in system["groups"].items()
    }
    return {
        **system,
        **{key: [system[key][row] for row in rows] for key in _BY_PARTICLE},
        "groups": {name: json.dumps(links) for name, links in groups.items()},
    }


def _leaves(tree: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, NDArray[Any]]]:
    for key, value in tree.items():
        if isinstance(value, Mapping):
            yield from _leaves(value, f"{prefix}{key}.")
        elif isinstance(value, str):
            yield f"{prefix}{key}", np.array(json.dumps(value))
        elif value is not None:
            yield f"{prefix}{key}", np.array(value, dtype=np.float64).ravel()
