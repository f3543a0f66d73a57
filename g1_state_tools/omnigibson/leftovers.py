"""Tells a demo's own transitions from those that the reset before it left in its log.

The recorder clears its log, then resets, then zeroes its step counter. So what the reset undoes (the scene's objects
come back, the others go) is logged in the next demo, under the last step number of the episode before.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from g1_common.errors import G1Error
from g1_state_tools.omnigibson.recording import Demo, Recording
from g1_state_tools.omnigibson.rows import Roster
from g1_state_tools.omnigibson.transitions import Transition, net_change, read_transitions
from g1_state_tools.store.hdf5 import json_of


class Log:
    """The transitions of one demo, and what the other demos of its file tell about them.

    Attributes:
        transitions: The demo's own log.
        everywhere: The logs of all demos. They share one scene file, so each can name what another holds.
    """

    def __init__(self, recording: Recording, demo: Demo) -> None:
        self._scene = recording.scene
        self.transitions = self._read(demo)
        self.everywhere = list(self.transitions)
        self._reset_steps: range = range(0)
        self._undone: tuple[set[str], set[str]] = (set(), set())
        for other in recording.demos.values():
            if other.number == demo.number or not other.rows:
                continue
            with suppress(G1Error):  # Another demo's damage is no concern of this one.
                log = self._read(other)
                self.everywhere += log
                if other.number == demo.number - 1:
                    steps = other.rows if other.actions is None else other.actions
                    self._reset_steps = range(steps - 1, steps + 1)
                    own = [transition for transition in log if transition.step < steps]
                    self._undone = net_change(own, self._scene.layouts)

    def without_leftovers(
        self, transition: Transition, roster: Roster, held_soon: Callable[[], set[str] | None]
    ) -> Transition:
        """The part of `transition` that happened in this demo.

        Args:
            transition: An entry of the log.
            roster: What exists before it.
            held_soon: Gives the objects in the rows just after it, or None if there are no readable rows.
        """
        scene = self._scene.layouts
        restored = {name for name in transition.added if name in scene and name not in transition.removed}
        dropped = {name for name in transition.removed if name not in scene and name not in transition.added}
        if not (restored or dropped) or not self._is_reset(transition.step, restored, dropped, roster, held_soon):
            return transition
        return replace(
            transition,
            added={name: info for name, info in transition.added.items() if name not in restored},
            removed=tuple(name for name in transition.removed if name not in dropped),
        )

    def _is_reset(
        self, step: int, restored: set[str], dropped: set[str], roster: Roster, held_soon: Callable[[], set[str] | None]
    ) -> bool:
        if step in self._reset_steps and (restored, dropped) == self._undone:
            return True
        if any(map(roster.has_object, restored)):
            return True
        held = held_soon()
        if held is None:
            return False
        # A new dynamic object is awake, so the rows would hold it.
        dynamic = {name for name in restored if self._scene.layouts[name].shape("root_link", "lin_vel")}
        return bool(dropped & held) or bool(dynamic and not dynamic & held)

    def _read(self, demo: Demo) -> list[Transition]:
        log = json_of(demo.transitions_json, dict, f"{demo.where}: transitions")
        return read_transitions(log, self._scene.systems, demo.where)
