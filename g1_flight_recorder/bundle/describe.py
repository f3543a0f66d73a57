"""Works out a manifest from evidence."""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from g1_flight_recorder.bundle import manifest as m
from g1_flight_recorder.bundle.bag import stored_as
from g1_flight_recorder.bundle.continuity import continuity
from g1_flight_recorder.bundle.evidence import Evidence, Track
from g1_flight_recorder.bundle.fall import find_fall
from g1_flight_recorder.bundle.guard_states import authority_silences, guard_bits_by_name, guard_records
from g1_flight_recorder.bundle.ids import utc
from g1_flight_recorder.bundle.incident import Incident
from g1_flight_recorder.bundle.records import LATCHED, OUTSIDE
from g1_flight_recorder.bundle.robot_clock import estimate_offsets
from g1_flight_recorder.bundle.rollback import judge_rollback
from g1_flight_recorder.bundle.senders import delivery_remarks, sender_records

MAX_FRAMES = 16
MAX_SILENCES = 3

Part = TypeVar("Part")


def describe(evidence: Evidence, files: list[m.FileRecord]) -> m.Manifest:
    """The manifest of `evidence`."""
    incident, run = evidence.incident, evidence.incident.run
    remarks = list(incident.remarks)

    def part(name: str, work: Callable[[Evidence], Part], otherwise: Part) -> Part:
        """Messages can hold anything. What can't be made of them must never cost the evidence itself."""
        try:
            return work(evidence)
        except Exception as error:
            remarks.append(f"The {name} could not be worked out from the messages: {error!r}")
            return otherwise

    remarks += part("remarks", _remarks, [])
    channels = [channel_record(evidence, track) for track in evidence.tracks.values()]
    remarks += part("delays", lambda whole: delivery_remarks(whole, channels), [])
    start_ns, end_ns = incident.window_ns()
    return m.Manifest(
        format_version=1,
        gap_rules=2,
        incident_id=incident.incident_id,
        status=incident.status,
        created_at=_iso(incident.created_wall_ns),
        origin=run.origin,
        trigger=_trigger(incident),
        window=m.Window(
            clock_id=run.clock_id,
            t0_ns=incident.t0_ns,
            start_ns=start_ns,
            end_ns=end_ns,
            log_offset_ns=run.log_offset_ns,
            episode_start_ns=part("episode's start", episode_start_ns, None),
        ),
        robot=part("robot", _robot, m.RobotIdentity()),
        identity=part("identity", run_identity, None),
        policy_files=part("policies' files", _policy_files, []),
        guards=part("guards' states", guard_records, {}),
        rollback=part("rollback result", judge_rollback, m.Rollback(result="unknown", detail="See the remarks.")),
        fall=part("fall", lambda whole: find_fall(whole.signals), m.Fall(fell=None, detail="See the remarks.")),
        clocks=part("clocks", _clocks, []),
        clock_events=incident.clock_events,
        channels=channels,
        remarks=remarks,
        files=files,
        profile_sha256=hashlib.sha256(run.profile.model_dump_json().encode()).hexdigest(),
        profile=run.profile,
    )


def episode_start_ns(evidence: Evidence) -> int | None:
    """When the episode began, if that is inside the window: at a restart of the clock, or at a first step."""
    starts_ns = [evidence.incident.episode_start_ns]
    if steps := evidence.signals.source("policy_step"):
        counts = steps.columns["episode_step"]
        # A controller that leaves the field at 0 doesn't start an episode with every step.
        begins = (counts[:-1] == 0) & (counts[1:] == 1) & (steps.time_ns[:-1] <= evidence.incident.t0_ns)
        starts_ns.extend(steps.time_ns[:-1][begins].tolist())
    return max((start_ns for start_ns in starts_ns if start_ns is not None), default=None)


def run_identity(evidence: Evidence) -> m.RunIdentity | None:
    """The identity of the run that was in control at t0."""
    message = evidence.signals.identity
    if message is None:
        return None
    fields = _plain(message)
    for role in ("baseline", "candidate"):
        policy = getattr(message, role)
        fields[role] = _plain(policy) if policy.name or policy.checkpoint_sha256 else None
    return m.RunIdentity.model_validate(fields | {"extra": {pair.key: pair.value for pair in message.extra}})


def channel_record(evidence: Evidence, track: Track) -> m.ChannelRecord:
    """What the manifest says of one channel."""
    channel, facts, source = track.channel, track.facts, track.source
    whole = continuity(evidence, track)
    inside = track.live["flags"] & OUTSIDE == 0
    sequences = sum(bool(inside[rows].any()) for rows in track.streams.rows)
    undecodable = len(track.payloads) - len(source.columns) if source else None
    problems = [*facts.problems, *([source.refusal] if source and source.refusal else [])]
    if sequences > 1:
        problems.append(f"The window has {sequences} runs of sequence numbers: a restart, or several publishers.")
    if undecodable:
        problems.append(f"{undecodable} messages are not valid {facts.type}. They are stored as they came.")
    if whole.drops.oversize:
        problems.append(f"{whole.drops.oversize} messages were oversize for max_bytes ({channel.max_bytes}).")
    units = {name: quantity.unit for name, quantity in source.role.quantities.items()} if source else {}
    frames = source.columns.text("header.frame_id") if source and source.schema.has_header else []
    return m.ChannelRecord(
        topic=channel.topic,
        stored_as=stored_as(channel.topic),
        type=facts.type,
        role=source.role.name if source else "none",
        count=len(track.payloads),
        lost=whole.lost,
        start_ns=track.start_ns,
        end_ns=track.end_ns,
        first_ns=int(track.window_ns.min()) if track.payloads else None,
        last_ns=int(track.window_ns.max()) if track.payloads else None,
        gaps=whole.gaps,
        drops=whole.drops,
        expired_ns=evidence.incident.expired_ns.get(channel.topic),
        thinned=int(track.live["skipped"][inside].sum()),
        undecodable=undecodable,
        schema_sha256=hashlib.sha256(facts.definition.encode()).hexdigest() if facts.definition else None,
        units={name: unit for name, unit in units.items() if unit} | channel.units,
        frames=list(filter(None, dict.fromkeys([channel.frame, *frames])))[:MAX_FRAMES],
        sensitive=channel.sensitive,
        offered_qos=facts.offered,
        latched=int(np.count_nonzero(track.stored["flags"] & LATCHED)),
        publishers_seen=facts.publishers_seen,
        senders=sender_records(track),
        sequences=sequences,
        receive_uncertainty_ns=facts.receive_uncertainty_ns,
        problems=tuple(problems),
    )


def _iso(wall_ns: int) -> str:
    return utc(wall_ns).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def _plain(message: Any) -> dict[str, Any]:
    return {name: value.tolist() if isinstance(value, np.ndarray) else value for name, value in vars(message).items()}


def _trigger(incident: Incident) -> m.Trigger:
    names = {bit: name for name, bit in guard_bits_by_name(incident.run.profile).items()}
    offset_ns = incident.run.log_offset_ns
    return m.Trigger(
        first_reason=incident.reasons[0].reason,
        guard_bits=incident.guard_bits,
        guards=[names.get(bit, f"bit_{bit}") for bit in range(64) if incident.guard_bits >> bit & 1],
        reasons=incident.reasons,
        wall_time=_iso(incident.t0_ns + offset_ns if offset_ns else incident.created_wall_ns),
        unlisted_requests=incident.unlisted_requests,
        repeat_of=incident.repeat_of,
        healthy=incident.healthy,
    )


def _policy_files(evidence: Evidence) -> list[str]:
    policies = (each for run in evidence.signals.messages("identity") for each in (run.baseline, run.candidate))
    return sorted({h for policy in policies for h in (policy.checkpoint_sha256, policy.normalizer_sha256) if h})


def _robot(evidence: Evidence) -> m.RobotIdentity:
    robot, identity = evidence.incident.run.profile.robot, evidence.signals.identity
    joints = evidence.signals.get("joint_position")
    return m.RobotIdentity(
        name=(identity and identity.robot) or robot.name,
        hardware_revision=(identity and identity.hardware_revision) or robot.hardware_revision,
        joint_order=(identity and identity.robot_joints) or list(joints.labels if joints else ()),
    )


def _remarks(evidence: Evidence) -> list[str]:
    incident = evidence.incident
    remarks = [
        f"The authority sent nothing from {(from_ns - incident.t0_ns) / 1e9:+.2f} s to "
        f"{(to_ns - incident.t0_ns) / 1e9:+.2f} s, so its guards may not have been watching then."
        for from_ns, to_ns in authority_silences(evidence)[:MAX_SILENCES]
    ]
    thinned = [
        f"{topic} to {track.channel.max_rate_hz:g} Hz"
        for topic, track in evidence.tracks.items()
        if track.channel.max_rate_hz and track.live["skipped"].any()
    ]
    if thinned and incident.status == "salvaged":
        remarks.append(f"This salvaged copy is thinned: {', '.join(thinned)}.")
    return remarks


def _clocks(evidence: Evidence) -> list[m.Clock]:
    window_clock, signals = evidence.incident.run.clock_id, evidence.signals
    clocks = [m.Clock(clock_id=window_clock, status="same", offset_ns=0, uncertainty_ns=0)]
    for source in signals.sources:
        if source.role.clock and source.capture_ns is not None:
            blur_ns = evidence.tracks[source.topic].facts.receive_uncertainty_ns
            clocks.extend(
                m.Clock(
                    clock_id=source.role.clock.clock_id,
                    status="estimated",
                    topic=source.topic,
                    offset_ns=segment.offset_ns,
                    uncertainty_ns=segment.uncertainty_ns + blur_ns,
                    from_ns=int(source.time_ns[segment.first_row]),
                )
                for segment in estimate_offsets(source.capture_ns, source.time_ns)
            )
    steps = signals.source("policy_step")
    step_clocks = set(steps.columns.text("clock_id")) if steps else set()
    # A controller's own estimates are against its host's clock, so they help only if that is the window clock.
    for sync in signals.identity.clocks if signals.identity and step_clocks == {window_clock} else ():
        if sync.status and sync.clock_id not in (clock.clock_id for clock in clocks):
            known = {"offset_ns": sync.offset_ns, "uncertainty_ns": sync.uncertainty_ns}
            clocks.append(m.Clock(clock_id=sync.clock_id, status="same" if sync.status == 1 else "estimated", **known))
    input_clocks = {name for names in steps.columns.text("inputs.clock_id") for name in names} if steps else set()
    unknown = (step_clocks | input_clocks) - {"", *(clock.clock_id for clock in clocks)}
    return clocks + [m.Clock(clock_id=name, status="unsynchronised") for name in sorted(unknown)]
