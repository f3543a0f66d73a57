"""The guards, one to a file. A class that declares a `name` and a `bit` is found by itself."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from g1_flight_recorder.profile import Profile
from g1_flight_recorder.profile.safety import guard_kinds
from g1_flight_recorder.safety.guards.base import Guard, Range
from g1_flight_recorder.safety.guards.command_envelope import envelope
from g1_flight_recorder.safety.guards.custom import Threshold

__all__ = ["Guard", "build_guards", "envelope", "guard_limits", "motion_guards"]


def build_guards(profile: Profile) -> list[Guard[Any]]:
    """The profile's guards, in the order of their bits.

    Raises:
        ProfileError: A guard names a button, joint or topic that doesn't exist.
    """
    built_in = ((kind, getattr(profile.guards, name)) for name, kind in guard_kinds().items())
    guards = [kind(settings, profile) for kind, settings in built_in if settings]
    guards += [Threshold(settings, profile) for settings in profile.guards.custom]
    for guard in guards:
        guard.meet_others({other.name: other for other in guards if not other.lacks_input})
    return guards


def guard_limits(profile: Profile, also: Collection[str] = ()) -> dict[str, Range]:
    """By signal, the range that the profile's built-in guards allow. Those in `also` count even if they are off."""
    robot, limits = profile.robot.resolve(), {}
    for name, kind in guard_kinds().items():
        if settings := getattr(profile.guards, name) or (name in also and kind.settings_type()):
            limits.update(kind.limits(settings, robot))
    return limits


def motion_guards() -> tuple[str, ...]:
    """The guards that motion alone can trip, and so those that a simulation of any robot can."""
    return tuple(name for name, kind in guard_kinds().items() if kind.on_motion)
