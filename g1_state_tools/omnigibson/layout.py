"""The grammar of a payload: which floats mean what, and how a payload says its own length."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Iterator, Sequence
from functools import cache, cached_property
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]
KeyPath = tuple[str, ...]

COUNTED = -1
GRASP_MARKER = 100123456.0
GRASP_FLOATS = 19


@cache
def uuid(name: str) -> int:
    """OmniGibson's identifier for a name. The rounding to float32 is part of it."""
    digest = hashlib.md5(name.encode(), usedforsecurity=False).digest()
    return int(np.float32(int.from_bytes(digest, "big") % 10**8))


class Field(NamedTuple):
    """A run of floats in a payload.

    Attributes:
        path: Its keys in OmniGibson's state dict.
        shape: A leading COUNTED stands for the value of the last `count` field.
        role: `repeat` is `fields`, as many times as the last count. `listed_repeat` is the same, and the floats just
            before it list each repetition's own count. `grasps` is blocks that each start with GRASP_MARKER.
        fields: What a repeat repeats.
    """

    path: KeyPath
    shape: tuple[int, ...] = ()
    role: Literal["value", "count", "repeat", "listed_repeat", "grasps"] = "value"
    fields: tuple[Field, ...] = ()


class ParseStep(NamedTuple):
    """Skip `fixed` floats and `per_count` times the last count, then act on a field of this `role`."""

    fixed: int
    per_count: int
    role: str
    steps: tuple[ParseStep, ...] = ()


class Layout:
    """The fields of one kind of payload. Get one from `layout_of`, so that equal layouts are the same object."""

    def __init__(self, fields: tuple[Field, ...]) -> None:
        self.fields = fields
        self.steps = _compile(fields)
        self.size = self.steps[0].fixed if len(self.steps) == 1 else None

    @cached_property
    def states(self) -> tuple[str, ...]:
        """The non-kinematic states, in vector order."""
        return tuple(dict.fromkeys(field.path[1] for field in self.fields if field.path[0] == "non_kin"))

    def shape(self, *path: str) -> tuple[int, ...] | None:
        """The shape of a field, or None if there is no such field."""
        return next((field.shape for field in self.fields if field.path == path), None)

    def end(self, row: Floats, start: int) -> int | None:
        """Where the payload at `start` ends. None if it has a bad count or runs past the row."""
        at = start + self.size if self.size is not None else _walk(self.steps, row, start)[0]
        return at if at <= len(row) else None

    def fits(self, payload: Floats) -> bool:
        return self.end(payload, 0) == len(payload)

    def views(self, payload: Floats) -> dict[KeyPath, Floats]:
        """Each field as a view into `payload`, which must fit. Repetitions are numbered in the path."""
        return {path: payload[at : at + math.prod(shape)].reshape(shape) for path, at, shape in self._spans(payload)}

    def cut(self, payload: Floats) -> dict[Field, Floats]:
        """Each field of an object's payload as a flat view."""
        slices = self._fixed_slices or self._slices(payload)
        return {field: payload[part] for field, part in zip(self.fields, slices, strict=True)}

    @cached_property
    def _fixed_slices(self) -> list[slice] | None:
        return None if self.size is None else self._slices(np.empty(0, dtype=np.float32))

    def _slices(self, payload: Floats) -> list[slice]:
        return [slice(at, at + math.prod(shape)) for _, at, shape in self._spans(payload)]

    def _spans(self, row: Floats, at: int = 0) -> Iterator[tuple[KeyPath, int, tuple[int, ...]]]:
        count = 0
        for field in self.fields:
            if field.fields:
                for index in range(count):
                    for path, start, shape in layout_of(field.fields)._spans(row, at):
                        yield (*field.path, str(index), *path), start, shape
                        at = start + math.prod(shape)
                continue
            if field.role == "count":
                count = int(row[at])
            elif field.role == "grasps":
                count = (_after_grasps(row, at) - at) // GRASP_FLOATS
            shape = (count, *field.shape[1:]) if COUNTED in field.shape else field.shape
            yield field.path, at, shape
            at += math.prod(shape)


@cache
def layout_of(fields: tuple[Field, ...]) -> Layout:
    return Layout(fields)


def fields_from_json(items: Sequence[Any]) -> tuple[Field, ...]:
    """The inverse of `json.dumps(layout.fields)`."""
    return tuple(Field(tuple(path), tuple(shape), role, fields_from_json(inner)) for path, shape, role, inner in items)


def read_count(row: Floats, at: int) -> int | None:
    """The float at `at`, if it can be a count of things in this row."""
    value = row.item(at) if at < len(row) else -1.0
    return int(value) if 0 <= value <= len(row) and value.is_integer() else None


def _compile(fields: tuple[Field, ...]) -> tuple[ParseStep, ...]:
    steps, fixed, per_count = [], 0, 0
    for field in fields:
        if field.role != "value":
            steps.append(ParseStep(fixed, per_count, field.role, _compile(field.fields) if field.fields else ()))
            fixed = per_count = 0
        elif field.shape[:1] == (COUNTED,):
            per_count += math.prod(field.shape[1:])
        else:
            fixed += math.prod(field.shape)
    return (*steps, ParseStep(fixed, per_count, "value"))


def _walk(steps: tuple[ParseStep, ...], row: Floats, at: int) -> tuple[int, int]:
    """The end of a payload, which is past the row's if it is malformed, and its last count."""
    malformed = len(row) + 1, 0
    count = 0
    for fixed, per_count, role, inner in steps:
        at += fixed + per_count * count
        if role == "count":
            found = read_count(row, at)
            if found is None:
                return malformed
            count, at = found, at + 1
        elif role == "grasps":
            at = _after_grasps(row, at)
        elif inner:
            for listed in range(at - count, at):
                at, own = _walk(inner, row, at)
                if at > len(row) or (role == "listed_repeat" and own != row.item(listed)):
                    return malformed
    return at, count


def _after_grasps(row: Floats, at: int) -> int:
    while at < len(row) and row.item(at) == GRASP_MARKER:
        at += GRASP_FLOATS
    return at
