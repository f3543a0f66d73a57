"""How requests open, join and end an incident. The recorder, training, `cut` and replay all follow these rules."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from g1_flight_recorder.bundle.incident import CRASH, MAX_REASONS, Incident, Reason, Run
from g1_flight_recorder.profile.base import to_ns


def open_incident(incident_id: str, run: Run, reason: Reason, wall_ns: int) -> Incident:
    """An incident whose t0 is the time of `reason`, and which was made at the wall time `wall_ns`."""
    return Incident(incident_id=incident_id, run=run, created_wall_ns=wall_ns, t0_ns=reason.time_ns, reasons=[reason])


def belongs_to(incident: Incident, reason: Reason) -> bool:
    """Whether a request is part of an incident: it lies in its window, or the incident begins in its post-window."""
    start_ns, end_ns = incident.window_ns()
    earliest_ns = incident.t0_ns - to_ns(incident.run.profile.post_window_s)
    return min(start_ns + 1, earliest_ns) <= reason.time_ns <= end_ns


def join(incident: Incident, new: Reason) -> str:
    """Add a request to an incident, and say in a sentence how that went.

    A reason that is new extends the post-window. One from before t0 gets its own pre-window, and becomes the first
    reason, so the order in which requests arrive doesn't matter. Only a person's request never displaces a guard's.
    """
    if _comes_first(incident, new):
        return _put_first(incident, new)
    if new.time_ns < incident.t0_ns:
        _hold_from(incident, new.time_ns)
    return _add(incident, new)


def group_requests(reasons: Iterable[Reason], opener: Callable[[Reason], Incident]) -> list[Incident]:
    """The incidents that a recorder would have made of these requests, oldest first."""
    incidents: list[Incident] = []
    for reason in sorted(reasons, key=lambda reason: reason.time_ns):
        if incidents and belongs_to(incidents[-1], reason):
            join(incidents[-1], reason)
        else:
            incidents.append(opener(reason))
    return incidents


def cut_short(incident: Incident, last_ns: int) -> None:
    """End an incident whose recording ended at `last_ns`, before its post-window did."""
    incident.status, incident.cut_ns = "cut_short", max(last_ns, incident.t0_ns)


def _comes_first(incident: Incident, new: Reason) -> bool:
    first = incident.reasons[0]
    if first.reason == CRASH and incident.status == "salvaged":
        return True  # Its t0 only stood in for a trigger.
    return new.time_ns < first.time_ns and bool(new.guard_bits or not first.guard_bits)


def _put_first(incident: Incident, new: Reason) -> str:
    """The window keeps all that it had."""
    others, (_, end_ns) = incident.reasons, incident.window_ns()
    if new.time_ns > incident.t0_ns:
        _hold_from(incident, incident.t0_ns)
    incident.t0_ns, incident.reasons, incident.extended_ns = new.time_ns, [new], None
    incident.held_until_ns = end_ns
    for reason in others:
        _add(incident, reason)
    return "Joined the open incident, as its first reason."


def _hold_from(incident: Incident, time_ns: int) -> None:
    incident.earliest_ns = min(time_ns, time_ns if incident.earliest_ns is None else incident.earliest_ns)


def _add(incident: Incident, new: Reason) -> str:
    same = [reason for reason in incident.reasons if reason.reason == new.reason]
    twin = next((reason for reason in same if reason.note == new.note), None)
    # Repeats with notes of their own may fill only half of the list, so that they can't crowd out another reason.
    if not twin and len(incident.reasons) < (MAX_REASONS // 2 if same else MAX_REASONS):
        incident.reasons[1:] = sorted([*incident.reasons[1:], new], key=lambda reason: reason.time_ns)
        if not same:
            incident.extended_ns = max(new.time_ns, incident.t0_ns, incident.extended_ns or incident.t0_ns)
        return "Joined the open incident."
    listed = twin or (same or incident.reasons)[-1]
    listed.guard_bits |= new.guard_bits
    if same:
        listed.count += new.count
        listed.last_ns = max(new.last_ns or new.time_ns, listed.last_ns or listed.time_ns)
    if twin:
        return "Joined the open incident, which already has this reason."
    incident.unlisted_requests += new.count
    return "Joined the open incident. Its list of reasons is full, so this request is counted and its text is not kept."
