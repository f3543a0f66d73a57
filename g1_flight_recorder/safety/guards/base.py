"""What the guards share."""

from __future__ import annotations

import sys
from typing import ClassVar, Generic, TypeVar

import numpy as np

from g1_flight_recorder.message_codes import OK, TRIPPED, UNAVAILABLE
from g1_flight_recorder.profile import Channel, Profile, ProfileError
from g1_flight_recorder.profile.base import to_ns
from g1_flight_recorder.profile.safety import Action, GuardSettings, LimitSettings, StateSettings
from g1_flight_recorder.safety.latch import Change, ChangeDetail, Latch
from g1_flight_recorder.safety.samples import Samples
from g1_flight_recorder.signals.role import Role

# An array, so that float32 values are compared with it as float64.
LARGEST = np.array([sys.float_info.max])

MIN_TIMEOUT_S, UNRATED_TIMEOUT_S, TIMEOUT_PERIODS = 1.0, 5.0, 5

Settings = TypeVar("Settings", bound=GuardSettings)
State = TypeVar("State", bound=StateSettings)


class Guard(Generic[Settings]):
    """A named condition. It has one latch for each input, and is tripped while any of them is.

    Attributes:
        signals: The named signals that it reads.
        fields: The (topic, field) pairs that it reads besides.
    """

    revokes_to: ClassVar[Action] = "record"
    signals: tuple[str, ...] = ()
    fields: tuple[tuple[str, str], ...] = ()

    def __init__(self, name: str, settings: Settings, profile: Profile) -> None:
        self.name, self.settings, self.profile = name, settings, profile
        self.action = settings.action or ("record" if profile.authority.mode == "shadow" else self.revokes_to)
        self.lacks_input = isinstance(settings, StateSettings) and settings.lacks_input
        self.state, self.problem = UNAVAILABLE, ""
        self.latches: dict[tuple[str, str], Latch] = {}
        self.changes: list[Change] = []
        self._settled: dict[Latch, Change] = {}

    def wants(self, channel: Channel, role: Role, signals: frozenset[str]) -> bool:
        """Whether to be given a channel that has these signals."""
        return any(topic == channel.topic for topic, _ in self.fields) or not signals.isdisjoint(self.signals)

    def observe(self, samples: Samples) -> None:
        """Judge new samples."""
        raise NotImplementedError

    def report(self, time_ns: int, evidence: ChangeDetail) -> None:
        """The controller's arbiter found this violation."""
        self.latch("arbiter", "the arbiter's report", on_commands=True, holds=True).pulse(time_ns, evidence)

    def end_run(self, time_ns: int) -> None:
        """The controller has ended its run cleanly."""
        settled_ns = max([time_ns, *(change.time_ns for change in self.changes)])
        for latch in self.latches.values():
            if latch.on_commands:
                latch.advance(time_ns)
                latch.disarm(settled_ns, "the controller ended its run")

    def latch(self, source: str, name: str, *, on_commands: bool = False, holds: bool = False) -> Latch:
        """The latch for one input. With `holds`, its last sample stays valid however old it is."""
        if (source, name) not in self.latches:
            rate_hz = next((channel.rate_hz for channel in self.profile.channels if channel.topic == source), None)
            timeout_s = max(MIN_TIMEOUT_S, TIMEOUT_PERIODS / rate_hz) if rate_hz else UNRATED_TIMEOUT_S
            timeout_ns = None if holds else to_ns(timeout_s)
            self.latches[source, name] = Latch(name, self.settings, self.changes, on_commands, timeout_ns)
        return self.latches[source, name]

    def settle(self, change: Change) -> bool:
        """Take in one of `changes`, in order of time. True if the guard's own state changed with it."""
        self._settled[change.latch] = change
        before, states = self.state, {settled.state for settled in self._settled.values()}
        self.state = TRIPPED if TRIPPED in states else OK if self.sees_enough() else UNAVAILABLE
        return self.state != before

    def is_ok(self, latch: Latch | None) -> bool:
        """Whether a latch is ok as of the changes that were taken in."""
        return latch in self._settled and self._settled[latch].state == OK

    def sees_enough(self) -> bool:
        """Whether the guard is ok, given that no latch is tripped."""
        return any(map(self.is_ok, self._settled))

    @property
    def blocks_grant(self) -> bool:
        """Whether the candidate has to wait for this guard."""
        needs_input = isinstance(self.settings, StateSettings) and not self.lacks_input
        unhealthy = any(latch.unarmed_because for latch in self.latches.values())
        return self.state == TRIPPED or unhealthy or (needs_input and self.state != OK)

    @property
    def detail(self) -> str:
        """Why the guard isn't ok."""
        if self.lacks_input:
            return "the profile says that this robot lacks its input"
        causes = (
            *(change.evidence.detail for change in self._settled.values() if change.state == TRIPPED),
            *(latch.unarmed_because for latch in self.latches.values()),
        )
        if self.state != UNAVAILABLE:
            return next(filter(None, causes), "")
        gone = (change.evidence.detail for change in self._settled.values())
        return next(filter(None, (*causes, self.problem, *gone)), f"it has not seen {self.missing()}")

    def missing(self) -> str:
        """The input that it waits for."""
        return " or ".join([*self.signals, *(f"{field} on {topic}" for topic, field in self.fields)])

    def error(self, key: str, problem: str) -> ProfileError:
        """An error in this guard's settings."""
        return ProfileError(f"The profile's guard {self.name}: {key}: {problem}")

    def recorded(self, key: str, topic: str) -> str:
        """`topic`, if the profile records it. A guard's input is the evidence that its bundle needs."""
        topics = [channel.topic for channel in self.profile.channels]
        if topic not in topics:
            raise self.error(key, f"{topic} is not among the channels. Add it, or choose from: {', '.join(topics)}")
        return topic


class RangeGuard(Guard[State]):
    """Holds every column of one signal of the robot's state inside a range."""

    unit: ClassVar[str] = ""

    def __init__(self, name: str, settings: State, profile: Profile) -> None:
        super().__init__(name, settings, profile)
        self.signal = self.signals[0] if self.signals else ""
        self.lower, self.upper, self.hysteresis = -LARGEST, LARGEST, 0.0

    def observe(self, samples: Samples) -> None:
        signal = samples.get(self.signal)
        if signal and signal.values.size:
            latch = self.latch(samples.source, self.signal)
            latch.bound(samples.times_ns, signal, self.lower, self.upper, self.hysteresis, self.unit)
        else:
            self.problem = samples.problems.get(self.signal, self.problem)


class LimitGuard(RangeGuard[LimitSettings]):
    """A RangeGuard with one limit: on the signal's size, or with `is_floor` on how low it may go."""

    default_limit: ClassVar[float]
    is_floor: ClassVar[bool] = False

    def __init__(self, name: str, settings: LimitSettings, profile: Profile) -> None:
        super().__init__(name, settings, profile)
        limit, self.hysteresis = np.array([settings.limit or self.default_limit]), settings.hysteresis
        self.lower, self.upper = (limit, LARGEST) if self.is_floor else (-limit, limit)
        if not self.is_floor and self.hysteresis >= limit[0]:
            raise self.error("hysteresis", f"{self.hysteresis:g} would never clear; expected less than {limit[0]:g}")
