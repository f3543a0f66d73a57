"""Reads a demo as the deltas that the fold takes, keeping track of which objects exist."""

from __future__ import annotations

from bisect import bisect_left
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from g1_common.errors import G1Error, name_some
from g1_state_tools.fold import Delta
from g1_state_tools.omnigibson.layout import Floats, uuid
from g1_state_tools.omnigibson.leftovers import Log
from g1_state_tools.omnigibson.newcomers import Newcomers
from g1_state_tools.omnigibson.objects import UNMEASURED_CONTROLLERS
from g1_state_tools.omnigibson.recording import BLOCK_ROWS, Demo, Recording
from g1_state_tools.omnigibson.rows import Roster, RowError, Split, ambiguity, splits
from g1_state_tools.omnigibson.rules import Rules
from g1_state_tools.omnigibson.screen import FEWEST_ROWS, Screen
from g1_state_tools.omnigibson.systems import ANY_KIND, SYSTEM_LAYOUTS
from g1_state_tools.omnigibson.transitions import Transition

Key = tuple[str, str]
HEADER: Key = ("scene", "")
_NO_STATE: Floats = np.empty(0, dtype=np.float32)
_LOOK_AHEAD_ROWS = 8
# What a transition adds shows within this many rows, and would spoil a screen made before it.
_SETTLING_ROWS = 2


@dataclass
class _Gap:
    """Rows in which some object exists but has no state yet. `stop` is None until the first row after them is read."""

    start: int
    stop: int | None = None

    def holds(self, frame: int) -> bool:
        return self.start <= frame and (self.stop is None or frame < self.stop)


class DemoReader:
    """One pass over a demo. Between deltas, its attributes describe the row that it last gave.

    Attributes:
        initial: The objects' payloads before row 0. An empty one keeps the place of an object without a state.
        roster: What exists.
        stateless: The objects that exist but have no state yet.
        undecided: The frames that may be before or after a transition, where the demo doesn't tell its alignment.
        notes: What was odd but didn't stop the reading.
        ignored_steps: The transitions that were left in the log by the reset before this demo.
    """

    def __init__(self, recording: Recording, demo: Demo, rules: Rules) -> None:
        scene = recording.scene
        self.initial = {("object", name): scene.payloads.get(name, _NO_STATE) for name in scene.layouts}
        self.roster = Roster(scene.header_floats)
        self.newcomers = Newcomers(scene, rules)
        self.stateless = [name for name in scene.layouts if name not in scene.payloads]
        self.notes: list[str] = []
        self.ignored_steps: list[int] = []
        self._demo = demo
        self._log = Log(recording, demo)
        self._due = deque(self._log.transitions)
        self._next_row = 0
        self._screen: Screen | None = None
        self._screen_from = 1
        self._removed: list[Key] = []
        self._removed_at: dict[str, int] = {}
        self._gaps = [_Gap(0)] if self.stateless else []
        # Transition k comes just before row k or just after it, so every other frame is the same either way.
        self.undecided = {
            entry.step for entry in self._due if demo.alignment == "unknown" and (entry.added or entry.removed)
        }
        if "transitions" not in demo.group.attrs:
            self.notes.append("The demo has no transitions log, as after a crash. Removed objects can't be noticed.")
        with self._naming(0):
            for name, kinds in scene.systems.items():
                self.roster.add_system(name, kinds)
            for name in (*scene.task_systems, *(name for entry in self._log.everywhere for name in entry.systems)):
                self.roster.add_system(name, ANY_KIND)
            for name, layout in scene.layouts.items():
                self.roster.add_object(name, None if UNMEASURED_CONTROLLERS in layout.fields else layout)

    def deltas(self, frames: Iterable[int], progress: Callable[[int], None] | None = None) -> Iterator[Delta[Key]]:
        """Check every row up to the last of `frames`, and give those that a fold to `frames` needs."""
        wanted = sorted(set(frames))
        for first, block, sizes in self._demo.blocks(self._next_row, wanted[-1] + 1):
            end = first + len(block)
            while self._next_row < end:
                for row, skipped in self._stops(first, block, sizes, wanted):
                    if skipped:
                        removed, self._removed = self._removed, []
                        yield Delta(row - 1, {("object", name): value for name, value in skipped.items()}, removed)
                    self._next_row = row + 1
                    with self._naming(row):
                        delta = self._read(row, block[row - first], int(sizes[row - first]))
                    yield delta
            if progress:
                progress(end)

    def frames_near(self, frame: int) -> list[int]:
        """The usable frames on either side of one at which an object has no state. This may read on."""
        gap = next(gap for gap in reversed(self._gaps) if gap.start <= frame)
        if gap.stop is None:
            with suppress(G1Error):
                for _ in self.deltas([self._demo.rows - 1]):
                    if gap.stop is not None:
                        break
            self._next_row = self._next_row if gap.stop is not None else self._demo.rows
        before = next(filter(self._usable, reversed(range(gap.start))), None)
        return [near for near in (before, gap.stop) if near is not None and self._usable(near)]

    def _usable(self, frame: int) -> bool:
        return frame not in self.undecided and not any(gap.holds(frame) for gap in self._gaps)

    def _row_of(self, transition: Transition) -> int:
        return transition.step + (self._demo.alignment != "after_action")

    def _stops(
        self, first: int, block: Floats, sizes: NDArray[np.int64], wanted: list[int]
    ) -> Iterator[tuple[int, dict[str, Floats]]]:
        """`Screen.stops` from the next row until the roster changes or the block, which starts at `first`, ends."""
        start = self._next_row
        stop = min(first + len(block), start + BLOCK_ROWS)
        while self._due and self._row_of(self._due[0]) <= start:
            self._apply(self._due.popleft(), start)
            self._screen_from = start + _SETTLING_ROWS
        if self._due:
            stop = min(stop, self._row_of(self._due[0]))
        if start < self._screen_from or stop - start < FEWEST_ROWS or not block.size:
            yield start, {}
            return
        if self._screen is None:
            # Without the objects that have no state, so that the first row to hold one is read whole.
            layouts = {name: layout for name, layout in self.roster.layouts.items() if name not in self.stateless}
            self._screen = Screen(replace(self.roster, layouts=layouts))
        screen, part = self._screen, slice(start - first, stop - first)
        cuts = [frame - start for frame in wanted[bisect_left(wanted, start) : bisect_left(wanted, stop)]]
        for index, skipped in screen.stops(block[part], sizes[part], cuts):
            yield start + index, skipped
            if self._screen is not screen:
                return

    def _apply(self, logged: Transition, row: int) -> None:
        transition = self._log.without_leftovers(logged, self.roster, lambda: self._held_after(logged, row))
        if transition != logged:
            self.ignored_steps.append(logged.step)
            self.notes.append(f"Transition {logged.step} undoes an earlier episode, not this one, and was ignored.")
        fleeting = set()
        for name in dict.fromkeys(transition.removed):
            if self.roster.has_object(name):
                self.roster.remove_object(name)
                self._removed.append(("object", name))
                self._removed_at[name] = transition.step
                self.stateless = [other for other in self.stateless if other != name]
                self._screen = None
            else:
                fleeting.add(name)
        for name, info in transition.added.items():
            if name not in fleeting and not self.roster.has_object(name):
                with self._naming(row):
                    self.roster.add_object(name)
                self.newcomers.init_info[name] = info
                self.stateless.append(name)
        self._track_gap(row)

    def _held_after(self, transition: Transition, row: int) -> set[str] | None:
        """The objects in the rows that follow a transition's row, whether or not it happened."""
        soon = [transition, *(entry for entry in self._due if self._row_of(entry) <= row + _LOOK_AHEAD_ROWS)]
        names = {*transition.added, *transition.removed}
        again = [self._row_of(entry) for entry in soon[1:] if names & {*entry.added, *entry.removed}]
        roster = self._roster_with(name for entry in soon for name in entry.added)
        held: set[str] | None = None
        with suppress(G1Error):
            for _, block, sizes in self._demo.blocks(row + 1, min(row + 1 + _LOOK_AHEAD_ROWS, self._demo.rows, *again)):
                for padded, size in zip(block, sizes.tolist(), strict=True):
                    held = (held or set()).union(splits(padded[:size], roster)[0].objects)
        return held

    def _roster_with(self, names: Iterable[str]) -> Roster:
        return replace(self.roster, objects={**{uuid(name): name for name in names}, **self.roster.objects})

    def _read(self, row: int, padded: Floats, size: int) -> Delta[Key]:
        if not 0 < size <= len(padded):
            raise RowError(f"its state_size is {size}, but rows have 1 to {len(padded)} floats")
        vector = padded[:size]
        split = self._split(row, vector)
        entries = {HEADER: vector[: self.roster.header_floats].copy()}
        for name, span in split.systems.items():
            entries["system", name] = payload = vector[span].copy()
            if len(kinds := self.roster.kinds[name]) > 1:
                self.roster.kinds[name] = tuple(kind for kind in kinds if SYSTEM_LAYOUTS[kind].fits(payload))
                self._screen = self._screen if self.roster.kinds[name] == kinds else None
        for name, span in split.objects.items():
            entries["object", name] = payload = vector[span].copy()
            if name not in self.roster.layouts:
                self.roster.add_object(name, self.newcomers.learn(name, payload))
                self._screen = None
        if any(name in split.objects for name in self.stateless):
            self.stateless = [name for name in self.stateless if name not in split.objects]
            self._screen = None
            self._track_gap(row)
        # Every row holds every system, so one that the next row lacks is gone.
        removed, self._removed = self._removed, [("system", name) for name in split.systems]
        return Delta(row, entries, removed)

    def _split(self, row: int, vector: Floats) -> Split:
        roster = self.roster
        if row == 0:
            # What was added between the saving of the scene file and the reset is logged under some later step.
            early = {name: info for entry in reversed(self._log.everywhere) for name, info in entry.added.items()}
            self.newcomers.init_info = {**early, **self.newcomers.init_info}
            roster = self._roster_with(name for name in early if name not in self._removed_at)
        try:
            found = splits(vector, roster)
        except RowError as error:
            raise RowError(f"{error}{self._absent_in(vector)}") from error
        if len(found) > 1:
            allowed = [
                split
                for split in found
                if all(
                    self.newcomers.allows(name, vector[span])
                    for name, span in split.objects.items()
                    if name not in roster.layouts
                )
            ]
            if len(allowed) != 1:
                raise RowError(f"{ambiguity(found)}. Name the new objects' states in a file for --rules")
            return allowed[0]
        return found[0]

    def _absent_in(self, vector: Floats) -> str:
        """A likely cause of a bad row: it holds the uuid of an object that the log says doesn't exist now."""
        causes = {name: f"transition {entry.step} adds later" for entry in self._due for name in entry.added}
        causes |= {name: f"transition {step} removed" for name, step in self._removed_at.items()}
        absent = [name for name in causes if not self.roster.has_object(name) and uuid(name) in vector]
        return (
            f". It holds the uuid of {name_some([f'{name}, which {causes[name]}' for name in absent])}"
            if absent
            else ""
        )

    def _track_gap(self, row: int) -> None:
        last = self._gaps[-1] if self._gaps else None
        if not self.stateless:
            if last and last.stop is None:
                last.stop = row
        elif last and last.stop in (None, row):
            last.stop = None
        else:
            self._gaps.append(_Gap(row))

    @contextmanager
    def _naming(self, row: int) -> Iterator[None]:
        try:
            yield
        except RowError as error:
            self._next_row = self._demo.rows  # Nothing after a bad row can be trusted.
            raise RowError(f"{self._demo.where}, row {row}: {error}.") from error
