"""BEHAVIOR's skill annotations."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from g1_common.errors import G1Error

_MAX_BYTES = 16 << 20
_PREPOSITIONS = ("next to", "from", "in", "into", "on", "onto", "to", "under", "with")


@dataclass(frozen=True)
class Skill:
    """One annotated skill.

    Attributes:
        index: Its `skill_idx`.
        ranges: Its ranges of frames, [start, end), that aren't empty, ascending.
        problem: Why it can't be used, or None.
    """

    index: int
    description: str | None = None
    skill_id: int | None = None
    skill_type: str | None = None
    objects: tuple[str, ...] = ()
    manipulated: tuple[str, ...] = ()
    ranges: tuple[tuple[int, int], ...] = ()
    problem: str | None = None

    @property
    def label(self) -> str:
        return f"skill {self.index}" + (f" ({self.description})" if self.description else "")

    @property
    def start(self) -> int:
        return self.ranges[0][0]

    @property
    def end(self) -> int:
        return max(end for _, end in self.ranges)

    def details(self, categories: Mapping[str, str | None]) -> dict[str, Any]:
        """What a start-state file says about the skill. `categories` has every object and system of the demo."""
        manipulated = [self._resolve(name, categories) for name in self.manipulated]
        return {
            "skill_idx": self.index,
            "skill_id": self.skill_id,
            "skill_type": self.skill_type,
            "description": self.description,
            "instruction": self._instruction(categories),
            "objects": list(self.objects),
            "manipulating_objects": [name for name in manipulated if name in categories],
            "unresolved_objects": [
                name for name in dict.fromkeys([*self.objects, *manipulated]) if name not in categories
            ],
            "ranges": [list(span) for span in self.ranges],
        }

    def _resolve(self, name: str, categories: Mapping[str, str | None]) -> str:
        """An annotation sometimes gives a category. That names an object if the skill or the scene has just one."""
        if name not in categories:
            for among in (self.objects, categories):
                matches = [other for other in among if categories.get(other) == name]
                if len(matches) == 1:
                    return matches[0]
        return name

    def _instruction(self, categories: Mapping[str, str | None]) -> str | None:
        """Annotations have no sentence, so one is composed: "pick up from" becomes "pick up radio from table"."""
        if not self.description:
            return None
        things = [(categories.get(name) or name).replace("_", " ") for name in self.objects]
        for preposition in _PREPOSITIONS:
            if len(things) > 1 and self.description.endswith(f" {preposition}"):
                verb = self.description.removesuffix(f" {preposition}")
                return f"{verb} {things[0]} {preposition} {', '.join(things[1:])}"
        return f"{self.description} {', '.join(things)}".strip()


def read_annotation(path: Path) -> list[Skill]:
    """Every skill of an annotation file, in the file's order, the unusable ones too."""
    if path.stat().st_size > _MAX_BYTES:
        raise G1Error(f"{path} is over {_MAX_BYTES >> 20} MiB, which is too large for a skill annotation.")
    try:
        document = json.loads(path.read_text(encoding="utf-8-sig"))
        items = document.get("skill_annotation") if isinstance(document, dict) else None
        if not isinstance(items, list) or not items:
            raise G1Error(f"{path} has no skills. A BEHAVIOR annotation lists them under `skill_annotation`.")
        return [_skill(position, item) for position, item in enumerate(items)]
    except (ValueError, RecursionError) as error:
        raise G1Error(f"{path} is not JSON in UTF-8: {error}") from error


def _skill(position: int, item: Any) -> Skill:
    if not isinstance(item, dict):
        return Skill(position, problem=f"it is {_shown(item)}, not an object with a frame_duration")
    index = _whole(item.get("skill_idx"))
    ranges, problem = _ranges(item.get("frame_duration"))
    return Skill(
        position if index is None else index,
        next(iter(_names(item.get("skill_description"))), None),
        _whole(next(_flat(item.get("skill_id")), None)),
        next(iter(_names(item.get("skill_type"))), None),
        _names(item.get("object_id")),
        _names(item.get("manipulating_object_id")),
        ranges,
        problem,
    )


def _ranges(duration: Any) -> tuple[tuple[tuple[int, int], ...], str | None]:
    nested = isinstance(duration, list) and any(isinstance(part, list) for part in duration)
    ranges = []
    for part in duration if nested else [duration]:
        start, end = map(_whole, part) if isinstance(part, list) and len(part) == 2 else (None, None)
        if start is None or end is None:
            return (), f"its frame_duration is {_shown(duration)}, not [start, end] in whole frames or a list of those"
        if start < end:
            ranges.append((start, end))
    if not ranges:
        return (), f"its frame_duration {_shown(duration)} has zero or negative length"
    return tuple(sorted(ranges)), None


def _whole(value: Any) -> int | None:
    if isinstance(value, str) and value.isdecimal():
        return int(value)
    return int(value) if type(value) is int or (type(value) is float and value.is_integer()) else None


def _flat(value: Any) -> Iterator[Any]:
    if isinstance(value, list):
        for item in value:
            yield from _flat(item)
    else:
        yield value


def _names(value: Any) -> tuple[str, ...]:
    return tuple(
        dict.fromkeys(" ".join(item.split()) for item in _flat(value) if isinstance(item, str) and item.strip())
    )


def _shown(value: Any) -> str:
    text = json.dumps(value)
    return text if len(text) <= 80 else f"{text[:77]}..."
