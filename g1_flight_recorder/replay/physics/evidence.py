"""A replayed run as evidence, to be compared with the recorded one or committed as a bundle of its own."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Sequence

from g1_flight_recorder.bundle.evidence import Evidence, plain_rows
from g1_flight_recorder.bundle.ids import IdSource
from g1_flight_recorder.bundle.incident import ChannelFacts, Incident, Origin, Reason, Run
from g1_flight_recorder.cdr.encode import definition_text
from g1_flight_recorder.host import SIM_CLOCK
from g1_flight_recorder.replay.physics import loops
from g1_flight_recorder.sim.records import CONTROL_PERIOD_NS
from g1_flight_recorder.sim.topics import TYPES

NO_TRIP = "replay"


def as_evidence(run: loops.SimRun, source_id: str, t0_ns: int, remarks: Sequence[str] = ()) -> Evidence:
    """The whole run, around its first trip. If no guard tripped, `t0_ns` is its t0."""
    reasons: dict[str, Reason] = {}
    for event in run.trips:
        reasons.setdefault(event.guard, Reason(reason=event.guard, time_ns=event.time_ns, guard_bits=1 << event.bit))
    requests = list(reasons.values()) or [Reason(reason=NO_TRIP, time_ns=min(max(t0_ns, run.start_ns), run.end_ns))]
    by_topic = defaultdict(list)
    for message in run.messages:
        by_topic[message.topic].append(message)
    channels = [
        channel.model_copy(
            update={"pre_window_s": None, "post_window_s": None, "optional": channel.topic not in by_topic}
        )
        for channel in run.profile.channels
        if channel.topic in TYPES
    ]
    # The window is open at its start, and the first keyframe lies there.
    start_ns = run.start_ns - CONTROL_PERIOD_NS // 2
    windows = {"pre_window_s": (requests[0].time_ns - start_ns) / 1e9, "channels": tuple(channels)}
    profile = run.profile.model_copy(update=windows)
    topics = [channel.topic for channel in profile.recorded]
    facts = {
        topic: ChannelFacts(
            type=TYPES[topic], definition=definition_text(TYPES[topic]), stamped=topic != "/stop_button"
        )
        for topic in topics
    }
    incident = Incident(
        incident_id=IdSource().next(time.time_ns()),
        run=Run(profile=profile, clock_id=SIM_CLOCK, origin=Origin(kind="replay", source=source_id), channels=facts),
        created_wall_ns=time.time_ns(),
        t0_ns=requests[0].time_ns,
        reasons=requests,
        held_until_ns=run.end_ns,
        cut_ns=run.end_ns,
        episode_start_ns=run.start_ns,
        remarks=list(remarks),
    )
    tracks = {
        topic: (
            plain_rows([max(m.time_ns, run.start_ns) for m in by_topic[topic]]),
            [m.payload for m in by_topic[topic]],
        )
        for topic in topics
    }
    return Evidence(incident, tracks)
