"""A threshold that the user defines in the profile."""

from __future__ import annotations

import numpy as np

from g1_flight_recorder.profile import Profile
from g1_flight_recorder.profile.safety import Custom
from g1_flight_recorder.safety.guards.base import RangeGuard
from g1_flight_recorder.safety.samples import field_signal


class Threshold(RangeGuard[Custom]):
    """Holds a numeric field, or every item of an array, between `min` and `max`."""

    by_joint = True

    def __init__(self, settings: Custom, profile: Profile) -> None:
        self.name = settings.name
        super().__init__(settings, profile)
        self.fields = ((self.recorded("topic", settings.topic), settings.field),)
        self.signal, self.hysteresis = field_signal(settings.topic, settings.field), settings.hysteresis
        if settings.min is not None:
            self.lower = np.array([settings.min])
        if settings.max is not None:
            self.upper = np.array([settings.max])
