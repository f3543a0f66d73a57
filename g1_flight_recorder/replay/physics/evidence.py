"""A simulated run as evidence, to be compared with the recorded one or committed as a bundle of its own."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from math import radians
from pathlib import Path
from typing import Any

from g1_flight_recorder.bundle.evidence import Evidence, plain_rows
from g1_flight_recorder.bundle.ids import IdSource
from g1_flight_recorder.bundle.incident import ChannelFacts, Origin, Reason, Run
from g1_flight_recorder.bundle.opening import join, open_incident
from g1_flight_recorder.bundle.policy_store import keep_policy
from g1_flight_recorder.bundle.writer import commit
from g1_flight_recorder.cdr.encode import definition_text
from g1_flight_recorder.host import SIM_CLOCK
from g1_flight_recorder.policy.deployment import Deployment
from g1_flight_recorder.policy.deployments.kept import keep_deployment
from g1_flight_recorder.profile import Profile, load_profile
from g1_flight_recorder.profile.robot import RobotSettings
from g1_flight_recorder.profile.safety import Guards
from g1_flight_recorder.sim.loop import Supervisor
from g1_flight_recorder.sim.records import PHYSICS_STEP_NS
from g1_flight_recorder.sim.topics import TYPES
from g1_flight_recorder.sim.world import FALLEN_TILT_DEG, World

NO_TRIP = "replay"


def simulated_profile(robot: RobotSettings, guards: Mapping[str, Any], **authority: Any) -> Profile:
    """The simulator's channels for a robot, under other guards and other settings of the authority than the demo's."""
    demo = load_profile("demo")
    changes = {"guards": Guards(**guards), "authority": demo.authority.model_copy(update=authority), "robot": robot}
    return demo.model_copy(update=changes)


def fall_guards(world: World) -> dict[str, Any]:
    """Guards that record a fall as trials count one, and don't step in."""
    limits = {"base_tilt": radians(FALLEN_TILT_DEG), "base_height": world.fallen_height_m}
    return dict(Guards.model_validate({name: {"limit": limit, "action": "record"} for name, limit in limits.items()}))


def save_run(
    run: Supervisor, out: Path, source_id: str, t0_ns: int, remarks: Sequence[str], deployment: Deployment | None
) -> Path:
    """Commit a run as a bundle in `out`, and keep its deployment beside it."""
    out.mkdir(parents=True, exist_ok=True)
    sha256 = None
    if deployment and deployment.policy_path:
        keep_policy(out, deployment.policy_path, deployment.policy_sha256)
        if deployment.normalizer_path:
            keep_policy(out, deployment.normalizer_path, deployment.normalizer_sha256)
        sha256 = keep_deployment(out, deployment)
    run.profile = run.profile.model_copy(update={"deploy": deployment and deployment.name, "deploy_sha256": sha256})
    return commit(as_evidence(run, source_id, t0_ns, remarks), out)


def as_evidence(run: Supervisor, source_id: str, t0_ns: int, remarks: Sequence[str] = ()) -> Evidence:
    """The whole run, around its first trip. If no guard tripped, `t0_ns` is its t0."""
    end_ns = max(message.time_ns for message in run.messages)
    reasons: dict[str, Reason] = {}
    for event in run.trips:
        reasons.setdefault(event.guard, Reason(reason=event.guard, time_ns=event.time_ns, guard_bits=1 << event.bit))
    requests = list(reasons.values()) or [Reason(reason=NO_TRIP, time_ns=min(max(t0_ns, run.start_ns), end_ns))]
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
    start_ns = run.start_ns - PHYSICS_STEP_NS
    windows = {"pre_window_s": (requests[0].time_ns - start_ns) / 1e9, "channels": tuple(channels)}
    profile = run.profile.model_copy(update=windows)
    topics = [channel.topic for channel in profile.recorded]
    facts = {
        topic: ChannelFacts(
            type=TYPES[topic], definition=definition_text(TYPES[topic]), stamped=topic != "/stop_button"
        )
        for topic in topics
    }
    recorded = Run(profile=profile, clock_id=SIM_CLOCK, origin=Origin(kind="replay", source=source_id), channels=facts)
    incident = open_incident(IdSource().next(time.time_ns()), recorded, requests[0], time.time_ns())
    for request in requests[1:]:
        join(incident, request)
    incident.held_until_ns = incident.cut_ns = end_ns
    incident.episode_start_ns, incident.remarks = run.start_ns, list(remarks)
    tracks = {
        topic: (
            plain_rows([max(m.time_ns, run.start_ns) for m in by_topic[topic]]),
            [m.payload for m in by_topic[topic]],
        )
        for topic in topics
    }
    return Evidence(incident, tracks)
