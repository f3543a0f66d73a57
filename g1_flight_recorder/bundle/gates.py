"""The gates that need only the bundle. Each works from the MCAP's messages, and holds the manifest against them."""

from __future__ import annotations

import math
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

import numpy as np

from g1_flight_recorder.bundle.bag import incident_record, stored_as
from g1_flight_recorder.bundle.describe import channel_record, run_identity
from g1_flight_recorder.bundle.evidence import Evidence, Track, has_payload
from g1_flight_recorder.bundle.files import MANIFEST, MCAP
from g1_flight_recorder.bundle.guard_states import guard_bits_by_name
from g1_flight_recorder.bundle.reader import Bundle
from g1_flight_recorder.bundle.records import LATCHED
from g1_flight_recorder.bundle.robot_clock import estimate_offsets
from g1_flight_recorder.cdr.encode import stamp_ns
from g1_flight_recorder.message_codes import REVOKED, SOURCE_CANDIDATE, TRIPPED

# A guard that trips this close to the end of the window may have had its request open the next incident.
REQUEST_TIME_NS = 500_000_000
MAX_LISTED = 8


@dataclass(frozen=True)
class Gate:
    """The result of one check. The detail says what was found, or why it was not checked."""

    status: Literal["pass", "fail", "not_checked"]
    detail: str


def judged(problems: list[str], otherwise: str) -> Gate:
    """A gate that fails with `problems`, or passes with `otherwise`."""
    return Gate("fail", listing(problems) + ".") if problems else Gate("pass", otherwise)


def listing(items: list[str]) -> str:
    """The first few items, in one sentence."""
    return "; ".join(items[:MAX_LISTED]) + (f"; and {len(items) - MAX_LISTED} more" if len(items) > MAX_LISTED else "")


def at(evidence: Evidence, time_ns: int) -> str:
    """A window time as seconds from the trigger."""
    return f"{(int(time_ns) - evidence.incident.t0_ns) / 1e9:+.3f} s"


def clock_coherence(bundle: Bundle) -> Gate:
    """Each periodic source's capture time moves forward, and no tick names a record from after it."""
    evidence = bundle.evidence
    timed = [t for t in evidence.tracks.values() if t.channel.rate_hz and t.source and t.source.capture_ns is not None]
    mixed = [track.channel.topic for track in timed if _publishers_are_mixed(track)]
    timed = [track for track in timed if track.channel.topic not in mixed]
    problems = [problem for track in timed for problem in _disorder(evidence, track)]
    steps = evidence.signals.messages("policy_step")
    for step in steps:
        tick_ns = max(stamp_ns(step), step.estimate_ns or step.send_ns)
        for record in step.inputs:
            named_ns = max(record.receive_ns, record.capture_ns if record.clock_id == step.clock_id else 0)
            if named_ns > tick_ns:
                problems.append(f"tick {step.tick} names a record of {record.topic} from {named_ns - tick_ns} ns later")
    left_out = f" Not checked, as its publishers can't be told apart: {listing(mixed)}." if mixed else ""
    if not (timed or steps):
        why = "No topic with a rate_hz has time stamps, and no policy step was recorded."
        return Gate("not_checked", why + left_out)
    return judged(problems, f"Capture times move forward in {len(timed)} channel(s) and {len(steps)} ticks.{left_out}")


def _publishers_are_mixed(track: Track) -> bool:
    """Whether two that ran at once used the same sequence numbers, in messages that don't name their publisher."""
    streams, numbers = track.streams.rows, track.live["sequence"]
    return not track.live["publisher"].any() and any(
        later[0] < earlier[-1]
        and numbers[later[0]] <= numbers[earlier[-1]]
        and numbers[earlier[0]] <= numbers[later[-1]]
        for earlier, later in pairwise(streams)
    )


def _disorder(evidence: Evidence, track: Track) -> list[str]:
    source = track.source
    if not source or source.capture_ns is None:
        return []
    # From a row of `live` to a row of the columns, or -1.
    column_rows = np.full(len(track.rows), -1)
    column_rows[np.flatnonzero(has_payload(track.rows))[source.columns.decodable]] = np.arange(len(source.columns))
    column_rows = column_rows[track.rows["flags"] & LATCHED == 0]
    problems = []
    for stream in track.streams.rows:
        rows = column_rows[stream][column_rows[stream] >= 0]
        captured_ns, times_ns = source.capture_ns[rows], source.time_ns[rows]
        steps_ns = np.diff(captured_ns)
        wrong = steps_ns < 0 if source.role.clock and source.role.clock.may_repeat else steps_ns <= 0
        if source.role.clock:
            wrong[[segment.first_row - 1 for segment in estimate_offsets(captured_ns, times_ns)[1:]]] = False
        if len(places := np.flatnonzero(wrong)):
            how = "repeats" if steps_ns[places[0]] == 0 else f"goes back by {-steps_ns[places[0]]} ns"
            where = f"{at(evidence, times_ns[places[0] + 1])} ({len(places)} in all)"
            problems.append(f"the capture time of {track.channel.topic} {how} at {where}")
    return problems


def identity_problems(bundle: Bundle) -> list[str]:
    """Where policy steps have no identity, and where the manifest says other than the MCAP does."""
    evidence, manifest = bundle.evidence, bundle.manifest
    problems = []
    known = {identity.run_id for identity in evidence.signals.messages("identity")}
    for source in evidence.signals.sources:
        if source.role.name == "policy_step":
            unknown = [run_id for run_id in dict.fromkeys(source.columns.text("run_id")) if run_id not in known]
            problems += [f"the policy steps of run {run_id!r} on {source.topic} have no identity" for run_id in unknown]
    identity = run_identity(evidence)
    if (identity and identity.model_dump_json()) != (manifest.identity and manifest.identity.model_dump_json()):
        problems.append(f"the identity in {MANIFEST} is not the one recorded in {MCAP}")
    claimed = {channel.topic: channel for channel in manifest.channels}
    for topic, track in evidence.tracks.items():
        found = channel_record(evidence, track)
        if manifest.gap_rules < 2 and (by_tick := bundle.continuity[topic].lost_by_tick):
            found.lost = (found.lost or 0) - by_tick or None
        for name in ("stored_as", "type", "schema_sha256", "count", "lost", "first_ns", "last_ns"):
            if (said := getattr(claimed.get(topic), name, None)) != getattr(found, name):
                problems.append(f"{MANIFEST} gives {topic} the {name} {said}, and {MCAP} has {getattr(found, name)}")
                break
    problems += [f"{MANIFEST} lists {topic}, which its profile doesn't" for topic in claimed.keys() - evidence.tracks]
    unlisted = bundle.contents.definitions.keys() - map(stored_as, claimed)
    problems += [f"{MCAP} has {topic}, which {MANIFEST} doesn't list" for topic in sorted(unlisted)]
    return problems + _differences(bundle, ("incident_id", "status", "t0_log_time"))


def _differences(bundle: Bundle, names: tuple[str, ...]) -> list[str]:
    recorded, claimed = bundle.contents.incident_record or {}, incident_record(bundle.evidence.incident)
    differing = (name for name in names if recorded.get(name, claimed[name]) != claimed[name])
    return [f"{MANIFEST} has the {name} {claimed[name]!r}, and {MCAP} has {recorded[name]!r}" for name in differing]


def trigger_lifecycle(bundle: Bundle) -> Gate:
    """Reasons, bits and guard events agree, and no candidate command follows a revocation that was seen."""
    evidence, trigger = bundle.evidence, bundle.manifest.trigger
    problems = _differences(bundle, ("first_reason", "guard_bits"))
    if trigger.first_reason != trigger.reasons[0].reason:
        problems.append(f"first_reason is {trigger.first_reason!r}, but reasons[0] is {trigger.reasons[0].reason!r}")
    if trigger.guard_bits != evidence.incident.guard_bits:
        problems.append(
            f"guard_bits is {trigger.guard_bits}, and the reasons' bits make {evidence.incident.guard_bits}"
        )
    problems += _guard_disagreements(evidence) + _candidate_after_revocation(evidence)
    events = len(evidence.signals.messages("guard_event"))
    agreeing = f"The {len(trigger.reasons)} reason(s) for the freeze agree with the guards that the manifest names"
    return judged(problems, f"{agreeing}, and with the {events} guard event(s) that were recorded.")


def _guard_disagreements(evidence: Evidence) -> list[str]:
    incident, signals = evidence.incident, evidence.signals
    bits = guard_bits_by_name(incident.run.profile)
    source = signals.source("guard_event")
    events = zip(source.messages, source.time_ns.tolist(), strict=True) if source else ()
    trips = [(event, time_ns) for event, time_ns in events if event.state == TRIPPED]
    reports_ns = [
        time_ns
        for track in evidence.tracks.values()
        if track.source and track.source.role.name in ("guard_event", "authority")
        for time_ns in track.live["window_ns"].tolist()
    ]

    def was_listening(at_ns: int) -> bool:
        """A request is kept for a recorder that is dead or stalled, and a guard's event is not."""
        reach_ns = REQUEST_TIME_NS if incident.run.origin.kind == "recorder" else math.inf
        before = any(0 <= at_ns - time_ns <= reach_ns for time_ns in reports_ns)
        after = math.isinf(reach_ns) or any(0 <= time_ns - at_ns <= reach_ns for time_ns in reports_ns)
        return before and after and incident.status != "salvaged"

    start_ns, end_ns = incident.window_ns()
    problems = []
    for reason in incident.reasons:
        if reason.reason not in bits or not reason.guard_bits:
            continue  # A person may type a guard's name.
        if not reason.guard_bits >> bits[reason.reason] & 1:
            problems.append(f"the reason {reason.reason} lacks its bit {bits[reason.reason]} in guard_bits")
        elif (
            was_listening(reason.time_ns)
            and start_ns < reason.time_ns < end_ns
            and not incident.expired_ns
            and not any(event.guard == reason.reason for event, _ in trips)
        ):
            problems.append(f"no guard event shows {reason.reason} tripping at {at(evidence, reason.time_ns)}")
    named = {reason.reason for reason in incident.reasons}
    for event, time_ns in trips:
        asked = (
            event.request_id and incident.t0_ns < time_ns < end_ns - REQUEST_TIME_NS and incident.status == "complete"
        )
        if asked and event.guard not in named and not incident.guard_bits >> min(event.bit, 64) & 1:
            problems.append(f"{event.guard} tripped at {at(evidence, time_ns)} and is not among the reasons")
    return problems


def _candidate_after_revocation(evidence: Evidence) -> list[str]:
    authority = evidence.signals.messages("authority")
    # An authority that restarts may use an epoch again.
    revoked = {m.epoch for m in authority if m.state == REVOKED} - {m.epoch for m in authority if m.state != REVOKED}
    steps = evidence.signals.messages("policy_step")
    late = [step.tick for step in steps if step.source == SOURCE_CANDIDATE and step.authority_epoch in revoked]
    return (
        [f"the candidate commanded tick {late[0]} after the revocation was seen ({len(late)} in all)"] if late else []
    )
