"""What the guards share."""

from __future__ import annotations

import math
import sys
from collections.abc import Mapping
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np

from g1_flight_recorder.message_codes import OK, TRIPPED, UNAVAILABLE
from g1_flight_recorder.profile import Channel, Profile, ProfileError
from g1_flight_recorder.profile.base import to_ns
from g1_flight_recorder.profile.safety import Action, GuardSettings, LimitSettings, StateSettings
from g1_flight_recorder.robots import Robot
from g1_flight_recorder.safety.joint_latches import JointLatches
from g1_flight_recorder.safety.latch import Change, ChangeDetail, Latch
from g1_flight_recorder.safety.samples import Samples
from g1_flight_recorder.signals.role import Role

# An array, so that float32 values are compared with it as float64.
LARGEST = np.array([sys.float_info.max])

MIN_TIMEOUT_S, UNRATED_TIMEOUT_S, TIMEOUT_PERIODS = 1.0, 5.0, 5
MAX_CAUSES_SHOWN = 4
ARBITER = ("arbiter", "the arbiter's report")

Range = tuple[float, float]
Settings = TypeVar("Settings", bound=GuardSettings)
State = TypeVar("State", bound=StateSettings)


class Guard(Generic[Settings]):
    """A named condition. It has one latch for each input, and is tripped while any of them is.

    Attributes:
        name: Its key in the profile, and its reason in an incident.
        bit: Its place in an incident's `guard_bits`. Bundles store it, so it never changes.
        settings_type: What the profile may say under its name.
        revokes_to: Its action outside shadow mode, unless the profile gives another.
        on_motion: Motion alone can trip it.
        in_training: The recorder in a training loop runs it too.
        signals: The named signals that it reads.
        fields: The (topic, field) pairs that it reads besides.
        was_armed: An authority that died had seen its input healthy, so its first sample here may trip it.
    """

    name: str
    bit: ClassVar[int]
    settings_type: ClassVar[type[GuardSettings]] = GuardSettings
    revokes_to: ClassVar[Action] = "record"
    on_motion: ClassVar[bool] = False
    in_training: ClassVar[bool] = False
    signals: tuple[str, ...] = ()
    fields: tuple[tuple[str, str], ...] = ()

    def __init__(self, settings: Settings, profile: Profile) -> None:
        self.settings, self.profile, self.robot = settings, profile, profile.robot.resolve()
        self.action = settings.action or ("record" if profile.authority.mode == "shadow" else self.revokes_to)
        self.lacks_input = isinstance(settings, StateSettings) and settings.lacks_input
        self.state, self.problem, self.was_armed = UNAVAILABLE, "", False
        self.latches: dict[tuple[str, str], Latch] = {}
        self.changes: list[Change] = []
        self._settled: dict[Latch, Change] = {}

    @classmethod
    def limits(cls, settings: Settings, robot: Robot | None) -> dict[str, Range]:
        """The least and greatest value that it allows of each signal, where one range holds for all of a signal."""
        return {}

    def meet_others(self, guards: Mapping[str, Guard[Any]]) -> None:
        """Take the profile's guards by name, for one that has to ask another."""

    def wants(self, channel: Channel, role: Role, signals: frozenset[str]) -> bool:
        """Whether to be given a channel that has these signals."""
        return any(topic == channel.topic for topic, _ in self.fields) or not signals.isdisjoint(self.signals)

    def observe(self, samples: Samples) -> None:
        """Judge new samples."""
        raise NotImplementedError

    def report(self, time_ns: int, evidence: ChangeDetail) -> None:
        """The controller's arbiter found this violation."""
        self.latch(*ARBITER, on_commands=True, holds=True).pulse(time_ns, evidence)

    def end_run(self, time_ns: int, run_id: str) -> None:
        """A controller has ended its run cleanly. An empty `run_id` is any run."""
        for latch in self.latches.values():
            if latch.ends_with_run:
                self.end_latch(latch, time_ns)

    def end_latch(self, latch: Latch, time_ns: int) -> None:
        """Disarm a latch for a run's end. The news of that can arrive after later samples."""
        settled_ns = max([time_ns, *(change.time_ns for change in self.changes)])
        latch.advance(time_ns)
        latch.end_run(settled_ns)

    def latch(
        self,
        source: str,
        name: str,
        *,
        on_commands: bool = False,
        on_hardware: bool = False,
        holds: bool = False,
        kind: type[Latch] = Latch,
    ) -> Latch:
        """The latch for one input. It arms at its first healthy sample, unless it is on commands or hardware.

        Args:
            holds: Its last sample stays valid however old it is.
            kind: JointLatches judges each column alone.
        """
        if (source, name) not in self.latches:
            rate_hz = next((channel.rate_hz for channel in self.profile.channels if channel.topic == source), None)
            timeout_s = max(MIN_TIMEOUT_S, TIMEOUT_PERIODS / rate_hz) if rate_hz else UNRATED_TIMEOUT_S
            latch = kind(
                name, self.settings, self.changes, on_commands or on_hardware, None if holds else to_ns(timeout_s)
            )
            latch.ends_with_run, latch.keeps_trip = on_commands, on_hardware
            if self.was_armed:
                latch.arm()
            self.latches[source, name] = latch
        return self.latches[source, name]

    def settle(self, change: Change) -> bool:
        """Take in one of `changes`, in order of time. True if the guard's state changed, or another part tripped."""
        tripped = {
            latch.part or last.evidence.subject for latch, last in self._settled.items() if last.state == TRIPPED
        }
        self._settled[change.latch] = change
        before, states = self.state, {settled.state for settled in self._settled.values()}
        self.state = TRIPPED if TRIPPED in states else OK if self.sees_enough() else UNAVAILABLE
        return self.state != before or (change.state == TRIPPED and change.latch.part not in ("", *tripped))

    def is_ok(self, latch: Latch | None) -> bool:
        """Whether a latch is ok as of the changes that were taken in."""
        return latch in self._settled and self._settled[latch].state == OK

    def sees_enough(self) -> bool:
        """Whether the guard is ok, given that no latch is tripped."""
        return any(
            self.is_ok(latch) and (not isinstance(latch, JointLatches) or all(map(self.is_ok, latch.joints.values())))
            for latch in self.latches.values()
        )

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
            return "; ".join(list(dict.fromkeys(filter(None, causes)))[:MAX_CAUSES_SHOWN])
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
    """Holds every column of one signal of the robot's state inside a range.

    Attributes:
        on_hardware: It trips even if its very first sample is out of range. Otherwise a healthy sample arms it, so
            that a robot that starts lying down has not fallen.
        by_joint: Each column trips and clears alone.
    """

    unit: ClassVar[str] = ""
    on_hardware: ClassVar[bool] = False
    by_joint: ClassVar[bool] = False

    def __init__(self, settings: State, profile: Profile) -> None:
        super().__init__(settings, profile)
        self.signal = self.signals[0] if self.signals else ""
        self.lower, self.upper, self.hysteresis = -LARGEST, LARGEST, 0.0

    def observe(self, samples: Samples) -> None:
        signal = samples.get(self.signal)
        if signal and signal.values.size:
            kind = JointLatches if self.by_joint else Latch
            latch = self.latch(samples.source, self.signal, on_hardware=self.on_hardware, kind=kind)
            latch.bound(samples.times_ns, signal, self.lower, self.upper, self.hysteresis, self.unit)
        else:
            self.problem = samples.problems.get(self.signal, self.problem)


class LimitGuard(RangeGuard[LimitSettings]):
    """A RangeGuard with one limit: on the signal's size, or with `is_floor` on how low it may go."""

    settings_type = LimitSettings
    in_training = True
    default_limit: ClassVar[float]
    is_floor: ClassVar[bool] = False

    def __init__(self, settings: LimitSettings, profile: Profile) -> None:
        super().__init__(settings, profile)
        lower, upper = self.limits(settings, self.robot)[self.signal]
        self.lower, self.upper, self.hysteresis = np.array([lower]), np.minimum(upper, LARGEST), settings.hysteresis
        if self.hysteresis >= upper:
            raise self.error(
                "hysteresis", f"with {self.hysteresis:g} it would never clear; expected less than {upper:g}"
            )

    @classmethod
    def default_for(cls, robot: Robot | None) -> float:
        """The limit where the profile gives none."""
        return cls.default_limit

    @classmethod
    def limits(cls, settings: LimitSettings, robot: Robot | None) -> dict[str, Range]:
        limit = settings.limit or cls.default_for(robot)
        return {cls.signals[0]: (limit, math.inf) if cls.is_floor else (-limit, limit)}
