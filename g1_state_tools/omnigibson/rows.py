"""Splits one state vector into its entries, and joins entries into one."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from itertools import islice
from typing import NamedTuple

import numpy as np

from g1_common.errors import G1Error, name_some
from g1_state_tools.omnigibson.layout import Floats, Layout, read_count, uuid
from g1_state_tools.omnigibson.systems import SYSTEM_LAYOUTS

SYSTEM_REGISTRY = uuid("system_registry")
OBJECT_REGISTRY = uuid("object_registry")
MAX_SPLITS = 64
MAX_SEARCH_STEPS = 100_000
# A position and an orientation, with `is_asleep` or the velocities.
_SMALLEST_OBJECT = 8

Spans = dict[str, slice]


class RowError(G1Error):
    """A vector can't be read in exactly one way."""


class Split(NamedTuple):
    """Where each system's and object's payload is in a vector."""

    systems: Spans
    objects: Spans


@dataclass
class Roster:
    """What a vector may hold.

    Attributes:
        header_floats: The length of the scene's pose.
        systems: The name of each system's uuid.
        kinds: The kinds that each system can be.
        objects: The name of each existing object's uuid.
        layouts: Each object's layout. The payload of an object that has none may be of any length.
    """

    header_floats: int
    systems: dict[int, str] = field(default_factory=dict)
    kinds: dict[str, tuple[str, ...]] = field(default_factory=dict)
    objects: dict[int, str] = field(default_factory=dict)
    layouts: dict[str, Layout] = field(default_factory=dict)

    def add_system(self, name: str, kinds: tuple[str, ...]) -> None:
        _register(self.systems, name, "systems")
        self.kinds.setdefault(name, kinds)

    def add_object(self, name: str, layout: Layout | None = None) -> None:
        _register(self.objects, name, "objects")
        if layout is not None:
            self.layouts[name] = layout

    def remove_object(self, name: str) -> None:
        del self.objects[uuid(name)]
        self.layouts.pop(name, None)

    def has_object(self, name: str) -> bool:
        return self.objects.get(uuid(name)) == name


def splits(row: Floats, roster: Roster) -> list[Split]:
    """Every split that consumes `row` exactly, with the counts that it states and no entry twice.

    Raises:
        RowError: There is none, or the search is past its bounds.
    """
    at = roster.header_floats
    if row[at : at + 2].tolist() != [2, SYSTEM_REGISTRY]:
        raise RowError(
            f"floats {at} and {at + 1} are {row[at : at + 2].tolist()}, "
            f"not the number of registries (2) and the system registry's uuid ({SYSTEM_REGISTRY})"
        )
    found: list[Split] = []
    failures = []
    for systems, start in _system_splits(row, at + 2, roster):
        try:
            found += [Split(systems, objects) for objects in _object_splits(row, start, roster)]
        except RowError as error:
            failures.append(error)
            if isinstance(error, _SearchLimitError):
                raise
    if not found:
        raise failures[0]
    return found


def ambiguity(found: list[Split]) -> RowError:
    """The error for a row that has several splits."""
    first, second = ({**split.systems, **split.objects} for split in found[:2])
    names = [name for name in {**first, **second} if first.get(name) != second.get(name)]
    return RowError(f"the row is ambiguous: it can be read in {len(found)} ways, which differ in {name_some(names)}")


def join(header: Floats, systems: Mapping[str, Floats], objects: Mapping[str, Floats]) -> Floats:
    """The vector of a scene's pose and these payloads."""
    parts = [header, np.array([2], dtype=np.float32)]
    for registry, payloads in ((SYSTEM_REGISTRY, systems), (OBJECT_REGISTRY, objects)):
        parts.append(np.array([registry, len(payloads)], dtype=np.float32))
        for name, payload in payloads.items():
            parts += (_uuid_float(name), payload)
    return np.concatenate(parts)


class _SearchLimitError(RowError):
    def __init__(self, names: list[str]) -> None:
        super().__init__(
            f"the row is ambiguous or too costly to read: the search for the lengths of {name_some(names)} "
            f"passed its limit of {MAX_SPLITS} readings or {MAX_SEARCH_STEPS} steps"
        )


@cache
def _uuid_float(name: str) -> Floats:
    return np.array([uuid(name)], dtype=np.float32)


def _register(names: dict[int, str], name: str, what: str) -> None:
    other = names.setdefault(uuid(name), name)
    if other != name:
        raise RowError(
            f"uuid collision: the {what} {other} and {name} both have uuid {uuid(name)}, so no row can tell them apart"
        )


def _count(row: Floats, at: int, what: str) -> int:
    count = read_count(row, at)
    if count is None:
        raise RowError(f"the number of {what}s, at float {at}, is {_shown(row, at)}")
    return count


def _name(row: Floats, at: int, names: Mapping[int, str], before: Spans, count: int, what: str) -> str:
    name = names.get(row.item(at)) if at < len(row) else None  # type: ignore[call-overload]
    if name is not None and name not in before:
        return str(name)
    place = f"{what} {len(before) + 1} of {count}" + (f", after {next(reversed(before))}," if before else "")
    if name is not None:
        raise RowError(f"{place} is {name} for a second time")
    raise RowError(
        f"{place} should start at float {at}, but that is {_shown(row, at)}, not the uuid of an existing {what}"
    )


def _shown(row: Floats, at: int) -> str:
    return f"{row.item(at):.9g}" if at < len(row) else "past the row's end"


def _system_splits(row: Floats, at: int, roster: Roster) -> list[tuple[Spans, int]]:
    """Each way to read the system registry, and where the number of objects then is."""
    count = _count(row, at, "system")
    ways: list[tuple[Spans, int]] = [({}, at + 1)]
    for _ in range(count):
        longer, failures = [], []
        for spans, start in ways:
            try:
                name = _name(row, start, roster.systems, spans, count, "system")
            except RowError as error:
                failures.append(error)
                continue
            kinds = roster.kinds[name]
            ends = {SYSTEM_LAYOUTS[kind].end(row, start + 1) for kind in kinds}
            longer += [({**spans, name: slice(start + 1, end)}, end) for end in ends if end is not None]
            if not longer:
                failures.append(RowError(f"the payload of {name} doesn't fit a {' or '.join(kinds)} particle system"))
        if not longer:
            raise failures[0]
        if len(longer) > MAX_SPLITS:
            raise _SearchLimitError(list(longer[0][0]))
        ways = longer
    whole = [(spans, end + 1) for spans, end in ways if end < len(row) and row.item(end) == OBJECT_REGISTRY]
    if not whole:
        spans, end = ways[0]
        after = f"the system {next(reversed(spans))}" if spans else "the systems"
        raise RowError(f"the object registry should follow {after}, but float {end} is {_shown(row, end)}")
    return whole


def _object_splits(row: Floats, at: int, roster: Roster) -> list[Spans]:
    count = _count(row, at, "object")
    spans: Spans = {}
    at += 1
    for _ in range(count):
        name = _name(row, at, roster.objects, spans, count, "object")
        layout = roster.layouts.get(name)
        if layout is None:
            return _Search(row, roster, at).run(spans, count - len(spans))
        end = layout.end(row, at + 1)
        if end is None:
            raise RowError(
                f"the payload of {name}, from float {at + 1}, has a bad count or passes the row's end ({len(row)})"
            )
        spans[name], at = slice(at + 1, end), end
    if at != len(row):
        last = f"its last object, {next(reversed(spans))}" if spans else "its empty object registry"
        raise RowError(f"{len(row) - at} of the row's {len(row)} floats are left over after {last}")
    return [spans]


class _Search:
    """Tries every length for the objects that have no layout, from the first of them to the row's end."""

    def __init__(self, row: Floats, roster: Roster, start: int) -> None:
        self._row, self._roster, self._start = row, roster, start
        # Payloads hold uuids too, so these are only the places where an entry might start.
        places = start + np.flatnonzero(np.isin(row[start:], np.array(list(roster.objects), dtype=np.float32)))
        self._names: dict[int, str] = {at: roster.objects[int(row[at])] for at in places.tolist()}
        self._unknown = list(dict.fromkeys(name for name in self._names.values() if name not in roster.layouts))
        self._steps = 0
        if len(self._names) > MAX_SEARCH_STEPS // 10:
            raise _SearchLimitError(self._unknown)
        # Bit n of counts[at] says that exactly n entries can consume the row from `at`. Only those ways are walked.
        self._counts = {len(row): 1}
        far, far_counts = [*self._names, len(row)], 0
        for at in reversed(self._names):
            while far[-1] > at + _SMALLEST_OBJECT:
                far_counts |= self._counts[far.pop()]
            layout = roster.layouts.get(self._names[at])
            if layout is not None:
                self._counts[at] = self._counts.get(layout.end(row, at + 1) or -1, 0) << 1
            else:
                starts_with_flag = roster.header_floats == 0 or row[at + 1 : at + 2].tolist() in ([0], [1])
                self._counts[at] = far_counts << 1 if starts_with_flag else 0

    def run(self, before: Spans, count: int) -> list[Spans]:
        found = list(islice(self._walk(before, count), MAX_SPLITS + 1))
        if len(found) > MAX_SPLITS:
            raise _SearchLimitError(self._unknown)
        if not found:
            raise RowError(f"the row's size fits no length of the new object(s) {name_some(self._unknown)}")
        return found

    def _walk(self, before: Spans, count: int) -> Iterator[Spans]:
        stack = [(self._start, count, before)] if self._counts[self._start] >> count & 1 else []
        while stack:
            at, left, spans = stack.pop()
            if left == 0:
                yield spans
                continue
            self._steps += 1
            if self._steps > MAX_SEARCH_STEPS // (1 + len(self._names) // 100):
                raise _SearchLimitError(self._unknown)
            name = self._names[at]
            if name in spans:
                continue
            layout = self._roster.layouts.get(name)
            ends = [layout.end(self._row, at + 1)] if layout else [e for e in self._counts if e > at + _SMALLEST_OBJECT]
            for end in ends:
                if end is not None and self._counts[end] >> (left - 1) & 1:
                    stack.append((end, left - 1, {**spans, name: slice(at + 1, end)}))
