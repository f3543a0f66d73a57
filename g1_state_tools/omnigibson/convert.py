"""Turns recorded payloads into those that OmniGibson 3.9.3 reads."""

from __future__ import annotations

from collections.abc import Callable, Collection
from functools import partial
from typing import NamedTuple

import numpy as np

from g1_state_tools.omnigibson.layout import Field, Floats, Layout, layout_of
from g1_state_tools.omnigibson.objects import CONTROLLER_KEYS, GRASPS, state_fields
from g1_state_tools.omnigibson.rules import Rules
from g1_state_tools.omnigibson.scene import COUNTERS

GRILL_CATEGORIES = ("charcoal_grill",)
TOASTER_CATEGORIES = ("toaster",)
DERIVED_STATES = ("AABB", "Open", "OnFire", "HeatSourceOrSink")
ROOM_TEMPERATURE_C = 23.0
# What each rule does, by the name under which a fold reports it.
RULES = {
    "derived_states": "drops the states that 3.9.3 derives",
    "counters": "turns counters from steps into seconds",
    "grills": "drops a grill's Temperature",
    "toasters": "gives a toaster a Temperature",
    "zero_particle_counts": "drops particle counts of 0",
    "state_order": "moves states in front of the controllers",
}

Values = dict[Field, Floats]

_TEMPERATURE = state_fields("Temperature")[0]
_N_SYSTEMS, _PARTICLE_COUNTS = state_fields("ModifiedParticles")
_AFTER_STATES = (*CONTROLLER_KEYS, GRASPS.path[0], "radius", "height", "size")


class Rule(NamedTuple):
    """One difference between the layouts: which layouts and categories it concerns, and what it does."""

    name: str
    applies: Callable[[Layout, str | None], bool]
    change: Callable[[Values], Values]


class Conversion:
    """The conversion of one recording.

    Args:
        rate_hz: Steps in a second.
        step_counters: The states whose counter the recording has in steps.
        rules: The user's additions to the category lists.
    """

    def __init__(self, rate_hz: float, step_counters: Collection[str], rules: Rules) -> None:
        grills = {*GRILL_CATEGORIES, *rules.grill_categories}
        toasters = {*TOASTER_CATEGORIES, *rules.toaster_categories}
        self._table = (
            Rule("derived_states", _has_any(DERIVED_STATES), partial(_without, DERIVED_STATES)),
            Rule("counters", _has_any(step_counters), partial(_counters_to_seconds, step_counters, rate_hz)),
            Rule("grills", lambda _, category: category in grills, partial(_without, ("Temperature",))),
            Rule("toasters", lambda _, category: category in toasters, _with_temperature),
            Rule("zero_particle_counts", _has_any(("ModifiedParticles",)), _without_zero_counts),
            Rule("state_order", _may_be_out_of_order, _states_before_controllers),
        )
        self._changes: dict[tuple[Layout, str | None], list[Rule]] = {}
        self._changed: dict[str, set[str]] = {name: set() for name in RULES}

    @property
    def changed(self) -> dict[str, list[str]]:
        """For each of RULES that has changed anything so far, the objects that it changed."""
        return {rule: sorted(names) for rule, names in self._changed.items() if names}

    def apply(self, name: str, layout: Layout, payload: Floats, category: str | None) -> tuple[Layout, Floats]:
        """An object's 3.9.3 layout and payload. The layout depends only on the recorded layout and the category."""
        changes = self._changes.get((layout, category))
        if changes is None:
            changes = [rule for rule in self._table if rule.applies(layout, category)]
            self._changes[layout, category] = changes
        if not changes:
            return layout, payload
        values = layout.cut(payload)
        for rule in changes:
            before, values = values, rule.change(dict(values))
            if name not in self._changed[rule.name] and _differ(before, values):
                self._changed[rule.name].add(name)
        return layout_of(tuple(values)), np.concatenate(list(values.values()))


def _differ(before: Values, after: Values) -> bool:
    return list(before) != list(after) or any(value.tobytes() != after[key].tobytes() for key, value in before.items())


def _has_any(states: Collection[str]) -> Callable[[Layout, str | None], bool]:
    return lambda layout, _: any(state in layout.states for state in states)


def _without(states: Collection[str], values: Values) -> Values:
    return {
        field: value for field, value in values.items() if field.path[0] != "non_kin" or field.path[1] not in states
    }


def _counters_to_seconds(states: Collection[str], rate_hz: float, values: Values) -> Values:
    for state in states:
        counter = Field(("non_kin", state, COUNTERS[state]))
        # A fraction is not a number of steps, so it is in seconds already.
        if counter in values and values[counter].item().is_integer():
            values[counter] = _one(values[counter].item() / rate_hz)
    return values


def _with_temperature(values: Values) -> Values:
    values.setdefault(_TEMPERATURE, _one(ROOM_TEMPERATURE_C))
    return values


def _without_zero_counts(values: Values) -> Values:
    pairs = values[_PARTICLE_COUNTS].reshape(-1, 2)
    kept = pairs[pairs[:, 1] != 0]
    return values | {_N_SYSTEMS: _one(len(kept)), _PARTICLE_COUNTS: kept.reshape(-1)}


def _may_be_out_of_order(layout: Layout, category: str | None) -> bool:
    return any(field.path[0] in _AFTER_STATES for field in layout.fields)


def _states_before_controllers(values: Values) -> Values:
    return dict(sorted(values.items(), key=lambda item: item[0].path[0] in _AFTER_STATES))


def _one(value: float) -> Floats:
    return np.array([value], dtype=np.float32)
