"""A person presses a button."""

from __future__ import annotations

from typing import ClassVar

import numpy as np

from g1_flight_recorder.message_codes import UNAVAILABLE
from g1_flight_recorder.profile import Profile
from g1_flight_recorder.profile.safety import Action, Button
from g1_flight_recorder.robots.remote import ChordError, chord_mask
from g1_flight_recorder.safety.guards.base import Guard
from g1_flight_recorder.safety.latch import ChangeDetail
from g1_flight_recorder.safety.samples import Samples, field_signal


class HumanStop(Guard[Button]):
    """The stop chord on the remote, or a field of a topic. Every sample counts, from the first one.

    If the field can't be read and there is no chord, a guard that revokes holds back the grant.
    """

    name, bit = "human_stop", 9
    settings_type = Button
    revokes_to: ClassVar[Action] = "damp"
    default_chord = "L2+B"

    def __init__(self, settings: Button, profile: Profile) -> None:
        super().__init__(settings, profile)
        self._chord = settings.chord or ("" if settings.topic else self.default_chord)
        if self._chord:
            self.signals = ("remote_buttons",)
            try:
                self._mask = chord_mask(self._chord)
            except ChordError as error:
                raise self.error("chord", f"{error} (found {self._chord!r})") from None
        if settings.topic:
            self.fields = ((self.recorded("topic", settings.topic), settings.field),)
        elif settings.field != Button().field:
            raise self.error("field", f"{settings.field} needs the topic that it is a field of")

    @property
    def blocks_grant(self) -> bool:
        """A stop that can't be read would fail when it is needed."""
        unreadable = self.state == UNAVAILABLE and bool(self.problem)
        return super().blocks_grant or (unreadable and self.action != "record")

    def observe(self, samples: Samples) -> None:
        times_ns, source = samples.times_ns, samples.source
        if self._chord and (buttons := samples.get("remote_buttons")):
            latch = self.latch(source, "remote_buttons", on_commands=True)
            held = [int(mask) & self._mask == self._mask for mask in buttons.values.tolist()]
            if any(held):
                latch.judge(times_ns, held, lambda _: ChangeDetail(f"{self._chord} is held on the remote", source, 1.0))
            else:
                latch.all_healthy(times_ns)
        for topic, field in self.fields:
            name = field_signal(topic, field)
            if (flag := samples.get(name)) and flag.values.size:
                # A switch may publish only when it moves, so its last position holds.
                down = np.any(flag.values.reshape(len(times_ns), -1) != 0, axis=1).tolist()
                latch = self.latch(source, name, on_commands=True, holds=True)
                latch.judge(times_ns, down, lambda _: ChangeDetail(f"the button on {source} is down", source, 1.0))
            self.problem = samples.problems.get(name, self.problem)

    def end_run(self, time_ns: int, run_id: str) -> None:
        """A button is the person's, and outlasts the controller."""


class SaveButton(HumanStop):
    """The button with which a person saves the last seconds."""

    name, bit = "save_button", 16
    revokes_to = "record"
    default_chord = "F1"
