"""Whole states of a scene: folded from a demo, or read back from a start-state file."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from g1_common.errors import G1Error, name_some
from g1_state_tools.fold import fold
from g1_state_tools.omnigibson.convert import Conversion
from g1_state_tools.omnigibson.layout import Floats, Layout, fields_from_json, layout_of
from g1_state_tools.omnigibson.objects import keep_still
from g1_state_tools.omnigibson.reader import HEADER, DemoReader, Key
from g1_state_tools.omnigibson.recording import Demo, Recording
from g1_state_tools.omnigibson.rows import Roster, RowError, ambiguity, join, splits
from g1_state_tools.omnigibson.rules import Rules
from g1_state_tools.omnigibson.scene import category
from g1_state_tools.omnigibson.systems import SYSTEM_LAYOUTS
from g1_state_tools.store.per_skill import SkillStates


@dataclass(frozen=True)
class SceneState:
    """One state vector, by name.

    Attributes:
        header: The scene's position and orientation. Empty in the oldest generation.
        systems: Each particle system's payload.
        objects: Each object's payload.
        kinds: Each system's kind.
        layouts: Each object's layout.
    """

    header: Floats
    systems: dict[str, Floats]
    objects: dict[str, Floats]
    kinds: dict[str, str]
    layouts: dict[str, Layout]

    def vector(self) -> Floats:
        return join(self.header, self.systems, self.objects)


class DemoFold:
    """One pass over a demo.

    Attributes:
        refused: After `states`, why each frame that it didn't give has no state.
    """

    def __init__(self, recording: Recording, demo: Demo, rules: Rules, *, convert: bool) -> None:
        self.reader = DemoReader(recording, demo, rules)
        self.refused: dict[int, str] = {}
        self._demo = demo
        self._conversion = Conversion(recording.rate_hz, recording.scene.step_counters, rules) if convert else None
        # Most objects lie untouched from one frame to the next. Each cache holds its input, to notice a new one.
        self._still: dict[str, tuple[Floats, Floats]] = {}
        self._converted: dict[str, tuple[Floats, Layout, Floats]] = {}

    @property
    def converted(self) -> dict[str, list[str]]:
        """For each rule of the conversion that changed a state given so far, the objects that it changed."""
        return self._conversion.changed if self._conversion else {}

    def states(
        self, frames: Collection[int], progress: Callable[[int], None] | None = None
    ) -> Iterator[tuple[int, SceneState]]:
        """The state at each usable one of `frames`, ascending. They must be in range.

        A bad row refuses the frames from it on.
        """
        reader = self.reader
        stateless: dict[int, list[str]] = {}
        reached = -1
        try:
            for reached, entries in fold(reader.initial, reader.deltas(frames, progress), frames, self._keep_still):
                if reached in reader.undecided:
                    self.refused[reached] = self._undecided(reached)
                elif reader.stateless:
                    stateless[reached] = list(reader.stateless)
                else:
                    yield reached, self._state(entries)
        except RowError as error:
            self.refused.update({frame: str(error) for frame in frames if frame > reached})
        for frame, names in stateless.items():
            near = reader.frames_near(frame)
            advice = f"The nearest {'frames that work are' if len(near) > 1 else 'frame that works is'} "
            advice = advice + " and ".join(map(str, near)) if near else "No frame near it works"
            self.refused[frame] = (
                f"{self._demo.where}: at frame {frame}, {name_some(names)} "
                f"{'exist but have' if len(names) > 1 else 'exists but has'} no recorded state yet. {advice}."
            )

    def _undecided(self, frame: int) -> str:
        demo = self._demo
        return (
            f"{demo.where} has {demo.rows} rows and {demo.actions or 'no'} actions, so it isn't known whether frame "
            f"{frame} comes before or after transition {frame}. Choose an earlier or a later frame."
        )

    def _keep_still(self, key: Key, payload: Floats) -> Floats:
        name = key[1]
        if not payload.size:
            return payload
        cached = self._still.get(name)
        if cached is None or cached[0] is not payload:
            cached = self._still[name] = payload, keep_still(self.reader.roster.layouts[name], payload)
        return cached[1]

    def _state(self, entries: Mapping[Key, Floats]) -> SceneState:
        roster = self.reader.roster
        state = SceneState(entries[HEADER], {}, {}, {}, {})
        for (registry, name), payload in entries.items():
            if registry == "system":
                state.systems[name], state.kinds[name] = payload, roster.kinds[name][0]
            elif registry == "object":
                cached = self._converted.get(name)
                if cached is None or cached[0] is not payload:
                    cached = self._converted[name] = payload, *self._convert(name, payload)
                _, state.layouts[name], state.objects[name] = cached
        return state

    def _convert(self, name: str, payload: Floats) -> tuple[Layout, Floats]:
        layout = self.reader.roster.layouts[name]
        if self._conversion is None:
            return layout, payload
        return self._conversion.apply(name, layout, payload, category(self.reader.newcomers.init_info.get(name)))


def entry_layout(header_floats: int, kinds: Mapping[str, str], layouts: Mapping[str, Layout]) -> dict[str, Any]:
    """The attribute that lets `read_state` split a start state without its scene."""
    numbers = {layout: number for number, layout in enumerate(dict.fromkeys(layouts.values()))}
    return {
        "header_floats": header_floats,
        "systems": dict(kinds),
        "objects": {name: numbers[layout] for name, layout in layouts.items()},
        "layouts": [layout.fields for layout in numbers],
    }


def read_state(file: SkillStates, index: int = 0, *, end: bool = False) -> SceneState:
    """A skill's start or end state, by name."""
    stored = file.entry_layout
    if stored is None:
        raise G1Error(f"{file.path} has no entry_layout, so its objects can't be told apart. Fold its demo again.")
    vector = file.vector(index, end=end)
    try:
        layouts = [layout_of(fields_from_json(fields)) for fields in stored["layouts"]]
        roster = Roster(int(stored["header_floats"]))
        for name, kind in stored["systems"].items():
            roster.add_system(name, (kind,) if kind in SYSTEM_LAYOUTS else ())
        for name, number in stored["objects"].items():
            roster.add_object(name, layouts[number])
        found = splits(vector, roster)
        if len(found) > 1:
            raise ambiguity(found)
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise G1Error(f"{file.path}: entry_layout can't be read ({error!r}).") from error
    except RowError as error:
        raise RowError(f"{file.path}, {'end' if end else 'start'} state {index}: {error}.") from error
    systems, objects = found[0]
    return SceneState(
        vector[: roster.header_floats],
        {name: vector[span] for name, span in systems.items()},
        {name: vector[span] for name, span in objects.items()},
        {name: roster.kinds[name][0] for name in systems},
        {name: roster.layouts[name] for name in objects},
    )
