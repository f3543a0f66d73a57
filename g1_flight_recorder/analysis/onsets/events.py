"""The onsets that need no judging: silences, guards, changes of authority and the fallback."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise

import numpy as np

from g1_flight_recorder.analysis.onsets.moments import Moment, arrival, moment_of, on_clock
from g1_flight_recorder.analysis.onsets.onset import Onset
from g1_flight_recorder.analysis.reading import Reading
from g1_flight_recorder.bundle.continuity import Continuity
from g1_flight_recorder.bundle.manifest import Gap
from g1_flight_recorder.cdr.encode import stamp_ns, type_name
from g1_flight_recorder.message_codes import (
    GRANTED,
    REVOKED,
    SOURCE_BASELINE,
    SOURCE_CANDIDATE,
    SOURCE_DAMPING,
    TRIPPED,
)
from g1_flight_recorder.profile import Profile
from g1_flight_recorder.profile.channel import CONTROLLER_EVENTS
from g1_flight_recorder.signals.timing import outside

SILENT_PERIODS = 3
# The manifest has receive times, which may be this much later than the best ones.
RECEIVED_LATE_NS = 50_000_000
# These speak only when something changes, or tell of the simulator and not of the robot.
_NOT_STREAMS = ("keyframe", "authority", "guard_event", "identity", "shadow_step")
_ACTIONS = {"record": "this guard triggers a recording and does not stop the robot", "damp": "it ordered damping"}


def silences(reading: Reading, profile: Profile) -> Iterator[Onset]:
    """Each periodic channel's first long silence, from when its first missing message was due."""
    episode_ns = reading.manifest.window.episode_start_ns
    for topic, whole in _streams(reading):
        if not whole.period_ns:
            continue
        limit_s = max(profile.onsets.silence, SILENT_PERIODS * whole.period_ns / 1e9)
        gaps = [gap for gap in whole.gaps if episode_ns is None or gap.start_ns >= episode_ns]
        if not (long := [gap for gap in gaps if gap.end_ns - gap.start_ns > limit_s * 1e9]):
            continue
        gap, lengths_s = long[0], [(gap.end_ns - gap.start_ns) / 1e9 for gap in long]
        at_once = gap.start_ns <= reading.tracks[topic].start_ns
        due_ns = gap.start_ns + (0 if at_once else round(whole.period_ns))
        moment = replace(arrival(reading, topic, due_ns), unseen_ns=float("inf") if at_once else due_ns - gap.start_ns)
        details = _what_became_of_them(reading, topic, gap)
        details += [f"that is the longest of {len(long)} silences"] if len(long) > 1 else []
        found = ("silence", topic, reading.seconds(due_ns), moment, None, lengths_s[0], limit_s, "s")
        yield Onset(*found, "limit", already_present=at_once, detail="; ".join(details), peak=max(lengths_s))


def _what_became_of_them(reading: Reading, topic: str, gap: Gap) -> list[str]:
    if gap.cause != "silence":
        return ["the messages were lost, perhaps only to this recording"]
    source, middle_ns = reading.sources.get(topic), np.array([(gap.start_ns + gap.end_ns) // 2])
    if source and source.columns and source.best.basis in ("sender", "tick") and outside(source.silences, middle_ns)[0]:
        return ["the messages were sent on time and came late, perhaps only to this recording"]
    return []


def gap_notes(reading: Reading) -> Iterator[str]:
    """A sentence for each channel that has gaps, since nothing is judged in them."""
    for topic, whole in _streams(reading):
        if gaps := whole.gaps:
            longest = max(gaps, key=lambda gap: gap.end_ns - gap.start_ns)
            span = f"from {reading.seconds(longest.start_ns):+.3f} s to {reading.seconds(longest.end_ns):+.3f} s"
            count = f"a gap {span}" if len(gaps) == 1 else f"{len(gaps)} gaps, the longest {span}"
            yield f"{topic} has {count}. Onsets inside a gap can't be seen."


def _streams(reading: Reading) -> Iterator[tuple[str, Continuity]]:
    for topic, track in reading.tracks.items():
        if not track.source or track.source.role.name not in _NOT_STREAMS:
            yield topic, reading.bundle.continuity[topic]


def guards(reading: Reading, _: Profile) -> Iterator[Onset]:
    """Each guard's first trip: by its event or an arbiter's report, or else by the request that it sent."""
    first: dict[str, Onset] = {}
    joints = reading.manifest.robot.joint_order
    for topic, source in reading.sources.items():
        from_arbiter = (topic, source.schema.type_name) == (CONTROLLER_EVENTS, type_name("GuardEvent"))
        for row, event in enumerate(source.messages if source.role.name == "guard_event" or from_arbiter else ()):
            if event.state != TRIPPED or not event.guard:
                continue
            moment = moment_of(reading, topic, source.time_ns[row], row=row)
            joint = event.subject if event.subject in joints else None
            detail = "; ".join(
                filter(
                    None,
                    [
                        event.detail or "tripped",
                        _ACTIONS.get(event.action, event.action and f"it ordered the {event.action}"),
                    ],
                )
            )
            onset = _event(reading, "guard", event.guard, moment, detail)
            if onset.time_s < first.setdefault(event.guard, onset).time_s or first[event.guard] is onset:
                first[event.guard] = replace(onset, joint=joint, value=event.value, threshold=event.limit)
    clock_id = reading.manifest.window.clock_id
    for reason in reading.manifest.trigger.reasons:
        if reason.guard_bits and reason.reason not in first:
            moment = on_clock(reading, "a late request" if reason.inferred else clock_id, *[reason.time_ns] * 2)
            first[reason.reason] = _event(reading, "guard", reason.reason, moment, reason.note or "asked for a freeze")
    yield from first.values()


def authority_changes(reading: Reading, _: Profile) -> Iterator[Onset]:
    """The first time inside the window that the authority took each state."""
    source = reading.recorded.source("authority")
    seen, before = set(), None
    for row, message in enumerate(source.messages if source else ()):
        state = (message.state, message.fallback)
        if source and state != before and state not in seen and message.state in (GRANTED, REVOKED):
            said = moment_of(reading, source.topic, source.time_ns[row], row=row)
            age_ns = max(stamp_ns(message) - message.changed_ns, 0) if message.changed_ns or not before else 0
            moment = replace(said, time_ns=said.time_ns - age_ns, own_ns=said.own_ns - age_ns)
            if moment.time_ns > reading.manifest.window.start_ns + 1:
                seen.add(state)
                if message.state == GRANTED:
                    yield _event(reading, "authority", "granted", moment, f"{message.mode}, alpha {message.alpha:g}")
                else:
                    detail = f"for {message.reason}" if message.reason else ""
                    yield _event(reading, "authority", f"revoked_to_{message.fallback or 'nothing'}", moment, detail)
        before = state


def fallbacks(reading: Reading, _: Profile) -> Iterator[Onset]:
    """The first tick in which the controller sent each fallback, or else the manifest's word for it."""
    sources, rollback, found = reading.signal("action_source"), reading.manifest.rollback, False
    if sources:
        ticks = [(t, s) for t, s in zip(sources.time_ns.tolist(), sources.values.tolist(), strict=True) if s]
        changes = [(time_ns, old, new) for (_, old), (time_ns, new) in pairwise(ticks) if old != new]
        for source, name in ((SOURCE_BASELINE, "baseline"), (SOURCE_DAMPING, "damp")):
            times_ns = [t for t, old, new in changes if new == source and (old == SOURCE_CANDIDATE or name == "damp")]
            for time_ns in times_ns[:1]:
                found, moment = True, moment_of(reading, sources.topic, time_ns)
                yield _event(reading, "fallback", name, moment, "the controller switched to this fallback")
    commands = reading.signal("commanded_kp")
    if not found and rollback.inferred and rollback.fallback == "damp" and commands:
        limp = (commands.values == 0).all(axis=1) & (commands.time_ns >= (rollback.time_ns or 0) - RECEIVED_LATE_NS)
        for time_ns in commands.time_ns[limp][:1]:
            moment = moment_of(reading, commands.topic, time_ns)
            yield _event(reading, "fallback", "damp", moment, "inferred from commands with no stiffness")


def _event(reading: Reading, kind: str, subject: str, moment: Moment, detail: str) -> Onset:
    return Onset(kind, subject, reading.seconds(moment.time_ns), moment, detail=detail)
