"""Checks thousands of rows at once, and picks out the few payloads that a fold needs.

All rows are walked in step, one entry at a time, with the rules of `rows.splits`. So the cost doesn't depend on how
often the rows change shape. A row that fails here, or that this can't judge, is left to `rows.splits`, which has the
search and the error messages.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from g1_state_tools.omnigibson.layout import GRASP_FLOATS, GRASP_MARKER, Floats, Layout, ParseStep, uuid
from g1_state_tools.omnigibson.rows import OBJECT_REGISTRY, SYSTEM_REGISTRY, Roster
from g1_state_tools.omnigibson.systems import SYSTEM_LAYOUTS

Ints = NDArray[np.int64]

# Added to the cursor of a row that fails. A cursor only moves on, so that row never ends where it should.
_FAILED = 1 << 36
# Fewer rows than this are quicker to read one by one.
FEWEST_ROWS = 12


class Screen:
    """The check for one roster. Make a new one when the roster changes."""

    def __init__(self, roster: Roster) -> None:
        self._header_floats = roster.header_floats
        settled = {name: kinds[0] for name, kinds in roster.kinds.items() if len(kinds) == 1}
        self._systems = _Table(SYSTEM_REGISTRY, {name: SYSTEM_LAYOUTS[kind] for name, kind in settled.items()})
        self._objects = _Table(OBJECT_REGISTRY, roster.layouts)

    def stops(self, rows: Floats, sizes: Ints, wanted: Sequence[int]) -> Iterator[tuple[int, dict[str, Floats]]]:
        """Yield the rows that have to be read whole, ascending. Each of the others is sound.

        With each comes a copy of the newest payload of every object in the rows since the one before.

        Args:
            rows: Padded rows, C-contiguous.
            sizes: The length of each.
            wanted: The indices of rows to yield in any case. The last row is always one.
        """
        walk = _Walk(rows)
        starts = np.arange(len(rows), dtype=np.int64) * rows.shape[1]
        at = walk.expect(starts + self._header_floats, 2)
        at, _ = walk.registry(at, self._systems)
        at, (row, index, start) = walk.registry(at, self._objects)
        stop = (at != starts + sizes) | (sizes > rows.shape[1])
        stop[[*wanted, -1]] = True

        # Offsets grow with the row, so an object's largest offset between two stops is its newest payload.
        entries = self._objects.entries
        newest = np.zeros((np.count_nonzero(stop), len(entries) + 1), dtype=np.int32)
        cells = (np.cumsum(stop) - stop)[row] * newest.shape[1] + index
        np.maximum.at(newest.reshape(-1), cells, np.where(stop[row], 0, start).astype(np.int32))
        floats = rows.reshape(-1)
        for number, offsets in zip(np.flatnonzero(stop).tolist(), newest, strict=True):
            held = np.flatnonzero(offsets)
            payloads = {}
            for place, offset in zip(held.tolist(), offsets[held].tolist(), strict=True):
                name, layout = entries[place]
                payloads[name] = floats[offset : layout.end(floats, offset)].copy()
            yield number, payloads


class _Table:
    """A registry's layouts as arrays, in uuid order. The last place is for whatever is larger than every uuid."""

    def __init__(self, registry: int, layouts: Mapping[str, Layout]) -> None:
        names = sorted(layouts, key=uuid)
        self.registry = registry
        self.entries = [(name, layouts[name]) for name in names]
        self.uuids = np.array([*map(uuid, names), np.nan], dtype=np.float32)
        self.strides = np.array([1 + (layouts[name].size or 0) for name in names] + [0], dtype=np.int64)
        self.programs = list(dict.fromkeys(layouts[name].steps for name in names if layouts[name].size is None))
        numbers = {steps: number for number, steps in enumerate(self.programs, 1)}
        self.program = np.array([numbers.get(layouts[name].steps, 0) for name in names] + [0], dtype=np.int64)


class _Walk:
    """Moves one cursor for each row through the rows' floats, laid end to end."""

    def __init__(self, rows: Floats) -> None:
        self._floats = rows.reshape(-1)
        self._width = rows.shape[1]

    def expect(self, at: Ints, value: int) -> Ints:
        return np.where(self._read(at) == value, at + 1, _FAILED)

    def registry(self, at: Ints, table: _Table) -> tuple[Ints, list[Ints]]:
        """The cursors after a registry, and each entry's row, place in `table` and payload offset."""
        at, counts = self._count(self.expect(at, table.registry), len(table.uuids))
        # With the longest rows first, those that still have an entry to read are always a slice.
        order = np.argsort(-counts, kind="stable")
        at = at[order]
        held = np.zeros(len(table.uuids) * len(at), dtype=np.bool_)
        entries = [(order[:0], order[:0], order[:0])]
        for active in (len(at) - np.cumsum(np.bincount(counts))[:-1]).tolist():
            here = at[:active]
            if active < FEWEST_ROWS:
                here[:] = _FAILED
                break
            found = self._read(here)
            index = table.uuids.searchsorted(found)
            entries.append((order[:active], index, here + 1))
            cells = index * len(at) + order[:active]
            here += table.strides[index]
            here[(table.uuids[index] != found) | held[cells]] = _FAILED
            held[cells] = True
            programs = table.program[index]
            if programs.any():
                for number in np.flatnonzero(np.bincount(programs)[1:]).tolist():
                    these = np.flatnonzero(programs == number + 1)
                    here[these] = self._run(table.programs[number], here[these])[0]
        ends = np.empty_like(at)
        ends[order] = at
        return ends, [np.concatenate(column) for column in zip(*entries, strict=True)]

    def _run(self, steps: tuple[ParseStep, ...], at: Ints) -> tuple[Ints, Ints]:
        counts = np.zeros_like(at)
        for fixed, per_count, role, inner in steps:
            at = at + (fixed + per_count * counts)
            if role == "count":
                at, counts = self._count(at, self._width)
            elif role == "grasps":
                while (more := (self._read(at) == GRASP_MARKER) & (at < self._floats.size)).any():
                    at[more] += GRASP_FLOATS
            elif inner:
                listed = at - counts
                for turn in range(counts.max()):
                    these = np.flatnonzero((counts > turn) & (at < self._floats.size))
                    if not these.size:
                        break
                    at[these], own = self._run(inner, at[these])
                    if role == "listed_repeat":
                        at[these[own != self._read(listed[these] + turn)]] = _FAILED
        return at, counts

    def _count(self, at: Ints, most: int) -> tuple[Ints, Ints]:
        values = self._read(at)
        counts = np.where((values >= 0) & (values <= most) & (at < _FAILED), values, 0).astype(np.int64)
        return np.where(counts == values, at + 1, _FAILED), counts

    def _read(self, at: Ints) -> Floats:
        return self._floats.take(at, mode="clip")
