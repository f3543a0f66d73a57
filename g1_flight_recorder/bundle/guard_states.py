"""What the guards said, and when nobody was there to say it."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from g1_flight_recorder.bundle.evidence import Evidence
from g1_flight_recorder.bundle.manifest import GuardRecord, GuardState
from g1_flight_recorder.message_codes import OK, TRIPPED
from g1_flight_recorder.profile import Profile
from g1_flight_recorder.profile.base import to_ns
from g1_flight_recorder.profile.safety import built_in_bits

STATES: dict[int, GuardState] = {OK: "ok", TRIPPED: "tripped"}
# A guard's event and the authority's state follow the violation by a little.
GUARD_REPORT_NS = 50_000_000
# A live authority repeats its state several times in this long, or in a lease if that is longer.
LEAST_SILENCE_NS = 500_000_000


class _Report(NamedTuple):
    time_ns: int
    guard: str
    state: int


def guard_bits_by_name(profile: Profile) -> dict[str, int]:
    """The bit of every guard that a request could name."""
    return built_in_bits() | profile.guards.bits()


def guard_records(evidence: Evidence) -> dict[str, GuardRecord]:
    """A guard that nobody reported on, or whose authority had gone silent, is unavailable: it was not watching."""
    incident, reports, silences = evidence.incident, _reports(evidence), authority_silences(evidence)
    bits, (start_ns, end_ns) = guard_bits_by_name(incident.run.profile), incident.window_ns()

    def state_at(own: list[_Report], time_ns: int) -> GuardState:
        before = [report for report in own if report.time_ns <= time_ns]
        since_ns = next((first_ns for first_ns, last_ns in silences if first_ns < time_ns <= last_ns), None)
        stale = since_ns is not None and (since_ns <= start_ns or time_ns - since_ns > _patience_ns(evidence))
        stale = stale and not (before and before[-1].time_ns == time_ns)
        return "unavailable" if stale or not before else STATES.get(before[-1].state, "unavailable")

    records = {}
    for name in dict.fromkeys([*incident.run.profile.guards.bits(), *(report.guard for report in reports)]):
        own = [report for report in reports if report.guard == name]
        trips_ns = [report.time_ns for report in own if report.state == TRIPPED]
        asked = name in bits and incident.reasons[0].guard_bits >> bits[name] & 1
        opened_it = asked and any(0 < time_ns - incident.t0_ns <= GUARD_REPORT_NS for time_ns in trips_ns)
        trips_ns += [reason.time_ns for reason in incident.reasons if reason.guard_bits and reason.reason == name]
        records[name] = GuardRecord(
            bit=bits.get(name),
            at_trigger="tripped" if opened_it else state_at(own, incident.t0_ns),
            at_end=state_at(own, max(end_ns, own[-1].time_ns if own else end_ns)),
            first_trip_ns=min(trips_ns, default=None),
        )
    return records


def authority_silences(evidence: Evidence) -> list[tuple[int, int]]:
    """The spans in which a live recorder had no word from the authority. Other bundles have no such heartbeat."""
    incident = evidence.incident
    if incident.run.origin.kind != "recorder" or not incident.run.profile.guards.bits():
        return []
    start_ns, end_ns = incident.window_ns()
    tracks = [t for t in evidence.tracks.values() if t.source and t.source.role.name in ("authority", "guard_event")]
    # A latched message has its true time here, which may be long before the window.
    words_ns = [t.rows["window_ns"] for t in tracks]
    edges_ns = np.sort(np.concatenate([[start_ns - _patience_ns(evidence)], *words_ns, [end_ns]]))
    first_ns = max(start_ns, incident.episode_start_ns or start_ns)
    return [
        (max(int(edges_ns[row]), first_ns), min(int(edges_ns[row + 1]), end_ns))
        for row in np.flatnonzero(np.diff(edges_ns) > _patience_ns(evidence))
        if edges_ns[row + 1] > first_ns + _patience_ns(evidence) and edges_ns[row] < end_ns
    ]


def _patience_ns(evidence: Evidence) -> int:
    return max(LEAST_SILENCE_NS, to_ns(evidence.incident.run.profile.authority.lease_s))


def _reports(evidence: Evidence) -> list[_Report]:
    reports: list[_Report] = []
    if source := evidence.signals.source("authority"):
        for message, time_ns in zip(source.messages, source.time_ns.tolist(), strict=True):
            reports += (
                _Report(time_ns, *pair) for pair in zip(message.guard_names, message.guard_states, strict=False)
            )
    if source := evidence.signals.source("guard_event"):
        pairs = zip(source.messages, source.time_ns.tolist(), strict=True)
        reports += (_Report(time_ns, event.guard, event.state) for event, time_ns in pairs)
    return sorted(reports, key=lambda report: report.time_ns)
