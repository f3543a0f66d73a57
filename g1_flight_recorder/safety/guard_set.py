"""A profile's guards over named values. It reads no clock: every call says what time it is."""

from __future__ import annotations

import math
from collections.abc import Iterable
from itertools import groupby
from typing import Any, NamedTuple

from g1_flight_recorder.cdr.encode import header
from g1_flight_recorder.message_codes import TRIPPED
from g1_flight_recorder.profile import Profile
from g1_flight_recorder.safety.arbiter import Violation
from g1_flight_recorder.safety.guards import Guard, build_guards
from g1_flight_recorder.safety.latch import ChangeDetail
from g1_flight_recorder.safety.samples import Samples

MAX_NAMED = 5


class Event(NamedTuple):
    """A guard changed its state, or tripped for one more joint or sensor.

    `tripped_bits` are those of all guards that are tripped at `time_ns`.
    """

    time_ns: int
    guard: str
    bit: int
    state: int
    action: str
    evidence: ChangeDetail
    tripped_bits: int = 0

    @property
    def tripped(self) -> bool:
        """Whether this event asks for a freeze."""
        return self.state == TRIPPED

    def message(self, clock_id: str, request_id: str = "") -> dict[str, Any]:
        """The fields of a GuardEvent."""
        return {
            "header": header(self.time_ns),
            "clock_id": clock_id,
            "guard": self.guard,
            "bit": self.bit,
            "state": self.state,
            "action": self.action,
            "request_id": request_id,
            **self.evidence._asdict(),
        }


class GuardSet:
    """Give it samples, then call `advance` for the events.

        guards = GuardSet(profile)
        guards.observe(Samples.at(now_ns, {"tilt": 0.2, "base_height": 0.7}))
        trips = [event for event in guards.advance(now_ns) if event.tripped]

    Raises:
        ProfileError: A guard names a button, joint or topic that doesn't exist.
    """

    def __init__(self, profile: Profile) -> None:
        self.bits = profile.guards.bits()
        self.guards = {guard.name: guard for guard in build_guards(profile)}
        self.active = [guard for guard in self.guards.values() if not guard.lacks_input]
        self.tripped_bits = 0

    def observe(self, samples: Samples) -> None:
        """Let every guard judge the signals that it reads."""
        for guard in self.active:
            guard.observe(samples)

    def report(self, time_ns: int, violation: Violation) -> None:
        """Trip the guard that an arbiter names, if it is switched on."""
        if (guard := self.guards.get(violation.guard)) and not guard.lacks_input:
            guard.report(time_ns, ChangeDetail(violation.detail, violation.subject, violation.value, violation.limit))

    def end_run(self, time_ns: int, run_id: str = "") -> None:
        """Disarm the guards on a controller that has ended its run cleanly."""
        for guard in self.active:
            guard.end_run(time_ns, run_id)

    def excuse(self, away_ns: int, now_ns: int) -> None:
        """The caller didn't listen for `away_ns`, so that is nobody else's silence."""
        for guard in self.active:
            for latch in guard.latches.values():
                latch.excuse(away_ns, now_ns)

    def changed(self, now_ns: int, guards: Iterable[Guard[Any]]) -> bool:
        """Bring some guards up to `now_ns`, and say whether `advance` may have something to report."""
        found = False
        for guard in guards:
            for latch in guard.latches.values():
                latch.advance(now_ns)
            found = found or bool(guard.changes)
        return found

    def advance(self, now_ns: int) -> list[Event]:
        """The events up to `now_ns`, by time and then by bit. Give it every sample up to then first."""
        if not self.changed(now_ns, self.active):
            return []
        changes = [(guard, change) for guard in self.active for change in guard.changes]
        for guard in self.active:
            guard.changes.clear()
        events: list[Event] = []
        for time_ns, together in groupby(
            sorted(changes, key=lambda item: item[1].time_ns), lambda item: item[1].time_ns
        ):
            moment = []
            for guard, change in together:
                if guard.settle(change):
                    bit = self.bits[guard.name]
                    self.tripped_bits = self.tripped_bits & ~(1 << bit) | (guard.state == TRIPPED) << bit
                    moment.append(Event(time_ns, guard.name, bit, guard.state, guard.action, change.evidence))
            for _, alike in groupby(moment, lambda event: (event.guard, event.state)):
                event = _as_one(list(alike))
                events.append(event._replace(tripped_bits=self.tripped_bits | event.tripped << event.bit))
        return events

    def states(self) -> dict[str, tuple[int, str]]:
        """Each guard's state as of the last `advance`, and why it isn't ok."""
        return {name: (guard.state, guard.detail) for name, guard in self.guards.items()}


def _as_one(events: list[Event]) -> Event:
    """Joints that trip a guard in the same sample make one event, which is about the worst of them."""
    if len(events) == 1:
        return events[0]
    excess = [abs(event.evidence.value - event.evidence.limit) for event in events]
    worst = events[excess.index(max(excess, key=lambda value: math.inf if math.isnan(value) else value))]
    others = [event.evidence.subject for event in events if event.evidence.subject not in ("", worst.evidence.subject)]
    if len(others) > MAX_NAMED:
        others[MAX_NAMED:] = [f"{len(others) - MAX_NAMED} more"]
    detail = f"{worst.evidence.detail} (also {', '.join(others)})" if others else worst.evidence.detail
    return worst._replace(evidence=worst.evidence._replace(detail=detail))
