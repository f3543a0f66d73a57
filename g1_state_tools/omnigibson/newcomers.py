"""Finds the layout of an object that the scene file doesn't describe.

The row gives such an object's length, but not the names of its states. Those come from the user or from a related
object, and are accepted only if they account for every float.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator

from g1_state_tools.omnigibson.layout import COUNTED, Field, Floats, Layout, layout_of
from g1_state_tools.omnigibson.objects import CONTROLLER_KEYS, UNMEASURED_CONTROLLERS, state_fields
from g1_state_tools.omnigibson.rows import RowError
from g1_state_tools.omnigibson.rules import MAX_JOINTS, Rules
from g1_state_tools.omnigibson.scene import InitInfo, SceneFile, category, lookup

_POSE = (Field(("root_link", "pos"), (3,)), Field(("root_link", "ori"), (4,)))
_VELOCITY = (Field(("root_link", "lin_vel"), (3,)), Field(("root_link", "ang_vel"), (3,)))
_CLOTH = (
    Field(("root_link", "particle_group")),
    Field(("root_link", "n_particles"), role="count"),
    Field(("root_link", "particle_positions"), (COUNTED, 3)),
    Field(("root_link", "particle_velocities"), (COUNTED, 3)),
)
_PRIMITIVE = (Field(("radius",)), Field(("height",)), Field(("size",)))
_MAX_CONTROLLER_FLOATS = 1024


class Newcomers:
    """Learns layouts over one demo.

    Attributes:
        init_info: How each object, past or present, was made.
        sources: Where each learnt layout came from.
    """

    def __init__(self, scene: SceneFile, rules: Rules) -> None:
        self.init_info: dict[str, InitInfo] = dict(scene.init_info)
        self.sources: dict[str, str] = {}
        self._old = scene.generation == "1.1"
        self._rules = rules
        self._layouts = dict(scene.layouts)

    def allows(self, name: str, payload: Floats) -> bool:
        """False if the user's rules give this object another length."""
        given = self._given(name)
        return given is None or any(layout.fits(payload) for layout in given)

    def learn(self, name: str, payload: Floats) -> Layout:
        """The layout of an object, from its first payload."""
        misfits = []
        for source, candidates in self._candidates(name, payload):
            fitting = list(dict.fromkeys(layout for layout in candidates if layout.fits(payload)))
            if len(fitting) > 1:
                options = " or ".join(str(list(layout.states)) for layout in fitting[:4])
                raise RowError(
                    f"the states of {name} are ambiguous: by {source}, they are {options}. {self._advice(name)}"
                )
            if fitting:
                self._layouts[name], self.sources[name] = fitting[0], source
                return fitting[0]
            if candidates:
                misfits.append(f"{source} {list(candidates[0].states)}")
        cause = (
            f"which doesn't match the states from {' or '.join(misfits)}"
            if misfits
            else "but no object of its category, or that it was cut from, gives its states' names"
        )
        raise RowError(f"the new object {name} has {len(payload)} floats, {cause}. {self._advice(name)}")

    def _candidates(self, name: str, payload: Floats) -> Iterator[tuple[str, list[Layout]]]:
        """Groups of layouts, the most trusted first."""
        own = self._layouts.get(name)
        if own is not None and UNMEASURED_CONTROLLERS in own.fields:
            yield "its length in the rows", _with_controller_widths(own, len(payload))
            return
        given = self._given(name)
        if given is not None:
            yield "the rules file", given
            return
        if own is not None:
            yield "its earlier self", [own]
        kind, model = self._kind(name)
        kin = {
            other: layout
            for other, layout in self._layouts.items()
            if kind and category(self.init_info.get(other)) == kind
        }
        twins = [layout for other, layout in kin.items() if model and self._kind(other)[1] == model]
        yield f"the model {kind}/{model}", self._like(name, twins, any_joints=False)
        yield f"the category {kind}", self._like(name, kin.values(), any_joints=True)
        half = re.fullmatch(r"half_(.+)_[0-9]+", name)
        if half and half[1] in self._layouts:
            yield f"its whole {half[1]}", self._rigid(name, _states_of(self._layouts[half[1]]), 0)

    def _given(self, name: str) -> list[Layout] | None:
        key = name if name in self._rules.states else category(self.init_info.get(name))
        if key is None or key not in self._rules.states:
            return None
        states = tuple(field for state in self._rules.states[key] for field in state_fields(state, old=self._old))
        joints = self._rules.joints.get(key, 0)
        return self._rigid(name, states, joints) + ([] if joints else [self._build(name, _CLOTH, states)])

    def _like(self, name: str, donors: Iterable[Layout], *, any_joints: bool) -> list[Layout]:
        layouts = []
        for donor in dict.fromkeys(donors):
            joints = (donor.shape("joint_pos") or (0,))[0]
            if any(field.path[0] in CONTROLLER_KEYS or field in _CLOTH for field in donor.fields):
                layouts.append(donor)
                continue
            # Models of one category differ in their joints. Without joints in the donor, two more floats could as
            # well be a state, so none are assumed.
            for count in range(MAX_JOINTS // 4) if joints and any_joints else (joints,):
                layouts += self._rigid(name, _states_of(donor), count)
        return layouts

    def _rigid(self, name: str, states: tuple[Field, ...], joints: int) -> list[Layout]:
        keys = ("joint_pos", "joint_vel", "joint_eff") if self._old else ("joint_pos", "joint_vel")
        body = (*_VELOCITY, *(Field((key,), (joints,)) for key in keys if joints))
        layouts = [self._build(name, body, states)]
        args = lookup(self.init_info.get(name), "args") or {}
        if (args.get("fixed_base") or args.get("kinematic_only")) and not joints and not self._old:
            layouts.append(self._build(name, (), states))
        return layouts

    def _build(self, name: str, body: tuple[Field, ...], states: tuple[Field, ...]) -> Layout:
        asleep = () if self._old else (Field(("is_asleep",)),)
        primitive = lookup(self.init_info.get(name), "class_name") == "PrimitiveObject"
        return layout_of((*asleep, *_POSE, *body, *states, *(_PRIMITIVE if primitive else ())))

    def _kind(self, name: str) -> tuple[str | None, str | None]:
        info = self.init_info.get(name)
        return category(info), lookup(info, "args", "model")

    def _advice(self, name: str) -> str:
        key = category(self.init_info.get(name)) or name
        return f"List them in order in a --rules file, such as: states: {{{key}: [Temperature, MaxTemperature]}}"


def _states_of(layout: Layout) -> tuple[Field, ...]:
    return tuple(field for field in layout.fields if field.path[0] == "non_kin")


def _with_controller_widths(layout: Layout, floats: int) -> list[Layout]:
    at = layout.fields.index(UNMEASURED_CONTROLLERS)
    before, after = layout.fields[:at], layout.fields[at + 1 :]
    widths = range(1, min(floats, _MAX_CONTROLLER_FLOATS))
    return [layout_of((*before, Field(UNMEASURED_CONTROLLERS.path, (width,)), *after)) for width in widths]
