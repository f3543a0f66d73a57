"""A demo's log of objects and systems that come and go."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from g1_common.errors import G1Error
from g1_state_tools.omnigibson.scene import InitInfo, lookup


@dataclass(frozen=True)
class Transition:
    """What the log says happened during action `step`.

    Attributes:
        added: The init info of each new object, by name.
        removed: The names of removed objects.
        systems: The names of the systems that were started or cleared. The rows say which of them exist.
    """

    step: int
    added: dict[str, InitInfo]
    removed: tuple[str, ...]
    systems: tuple[str, ...]


def read_transitions(log: Mapping[str, Any], systems: Collection[str], where: str) -> list[Transition]:
    """A parsed `transitions` attribute in step order, without particle templates, which are never in a row.

    Args:
        log: The attribute.
        systems: The names of the scene's particle systems.
        where: The demo, for errors.
    """
    entries = []
    for step, entry in log.items():
        try:
            objects, logged_systems = entry.get("objects", {}), entry.get("systems", {})
            added = {info["args"]["name"]: info for info in objects.get("add", [])}
            started_or_cleared = logged_systems.get("add", []) + logged_systems.get("remove", [])
            removed = [*objects.get("remove", [])]
            if int(step) < 0 or not all(isinstance(name, str) for name in (*added, *removed, *started_or_cleared)):
                raise ValueError("a step is negative, or a name is not text")
            entries.append((int(step), added, removed, started_or_cleared))
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise G1Error(
                f"{where}: transition {step} can't be read ({error!r}). It should be a step number that maps to "
                "`systems` and `objects`, each with the lists `add` and `remove`."
            ) from error
    templates = {f"{name}_template" for name in (*systems, *(name for entry in entries for name in entry[3]))}
    for _, added, _, _ in entries:
        templates.update(name for name, info in added.items() if _has_template_path(info))
    return [
        Transition(
            step,
            {name: info for name, info in added.items() if name not in templates},
            tuple(name for name in removed if name not in templates),
            tuple(started_or_cleared),
        )
        for step, added, removed, started_or_cleared in sorted(entries, key=lambda entry: entry[0])
    ]


def net_change(transitions: list[Transition], scene: Collection[str]) -> tuple[set[str], set[str]]:
    """Which of the scene's objects are gone after `transitions`, and which others exist: what a reset undoes."""
    existing = set(scene)
    for transition in transitions:
        existing = existing.difference(transition.removed).union(transition.added)
    return set(scene) - existing, existing.difference(scene)


def _has_template_path(info: InitInfo) -> bool:
    path = lookup(info, "args", "relative_prim_path") or lookup(info, "args", "prim_path")
    return str(path).endswith("/template") and info["args"]["name"].endswith("_template")
