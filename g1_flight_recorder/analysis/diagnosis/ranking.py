"""Puts the root cause first, and each consequence under its cause."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from g1_flight_recorder.analysis.causes import detectors
from g1_flight_recorder.analysis.diagnosis.cause import CONFIDENCES, Cause, NotCheckedError
from g1_flight_recorder.analysis.diagnosis.commands import commands
from g1_flight_recorder.analysis.diagnosis.view import IncidentView

STUMBLE_S = 0.4


class Ranking(NamedTuple):
    """What was found, sorted by the part that it played.

    Attributes:
        roots: The causes that no other explains, the likeliest first, each with its consequences.
        leads: Those of low confidence that no other explains.
        late: What began in the fall, and is worth knowing all the same, such as a motor's fault code.
    """

    roots: list[Cause]
    leads: list[Cause]
    late: list[Cause]


def rank(found: Sequence[Cause], view: IncidentView) -> Ranking:
    """Sort what the detectors found."""
    timely, late = [], []
    for cause in sorted(found, key=lambda cause: _order(cause, view)):
        detector = detectors()[cause.name]
        if detector.follows_a_fall and (detector.came_too_late(cause, view) or _while_damped(cause, view)):
            continue
        if not detector.came_too_late(cause, view):
            timely.append(cause)
        elif cause.confidence != "low":
            late.append(cause)
    timely = [cause for index, cause in enumerate(timely) if not any(_same(c, cause) for c in timely[:index])]

    parents: dict[int, int] = {}

    def root_of(index: int) -> int:
        return root_of(parents[index]) if index in parents else index

    # Where two explain each other, the likelier goes first and so becomes the root.
    for index, cause in enumerate(timely):
        for other_index, other in enumerate(timely):
            if other_index not in parents and other_index != root_of(index) and _explains(cause, other, view):
                parents[other_index] = index
    roots = [
        replace(cause, consequences=tuple(timely[other] for other in sorted(parents) if root_of(other) == index))
        for index, cause in enumerate(timely)
        if index not in parents
    ]
    return Ranking([c for c in roots if c.confidence != "low"], [c for c in roots if c.confidence == "low"], late)


def _order(cause: Cause, view: IncidentView) -> tuple[bool, bool, bool, int, float]:
    recovered = bool(view.fell) and cause.end_s is not None and not view.fell_soon_after(cause.end_s)
    return cause.confidence == "low", cause.harmless, recovered, CONFIDENCES.index(cause.confidence), cause.start_s


def _same(first: Cause, second: Cause) -> bool:
    """Two detectors may find one fault, each in its own way."""
    lasting = first.end_s is None and second.end_s is None
    return first.name == second.name and lasting and first.joint is not None and first.joint == second.joint


def _explains(cause: Cause, other: Cause, view: IncidentView) -> bool:
    of_cause, of_other = detectors()[cause.name], detectors()[other.name]
    if cause.confidence == "low" or of_cause.follows_from(cause, other):
        return False
    if of_cause.explains(cause, other) or of_other.follows_from(other, cause):
        return True
    # A robot that is about to fall is already stumbling.
    last_moment = other.start_s > view.until_s - STUMBLE_S
    stumbled = of_other.follows_a_stumble or (of_other.follows_a_fall and last_moment)
    came_first = not cause.harmless and cause.start_s <= other.start_s
    # A robot that thrashes hits its own limbs, which can look like the clearest of pushes.
    thrashed = of_other.follows_a_stumble and last_moment and view.upset_before(other.start_s)
    return stumbled and came_first and (thrashed or other.confidence != "high") and not of_other.explains(other, cause)


def _while_damped(cause: Cause, view: IncidentView) -> bool:
    """A robot that is damped sinks, slides and leans on whatever is there."""
    try:
        return any(start_s <= cause.start_s < end_s for start_s, end_s in view.shared(commands).damped_s)
    except NotCheckedError:
        return False
