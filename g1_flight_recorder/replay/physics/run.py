"""Simulator replay: does the same state, under the same commands or the same policy, fail in the same way?"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path

from g1_common.errors import G1Error, name_some
from g1_flight_recorder.bundle import Bundle, open_bundle
from g1_flight_recorder.bundle.paths import outside_bundles
from g1_flight_recorder.bundle.policy_store import keep_policy
from g1_flight_recorder.bundle.writer import commit
from g1_flight_recorder.cdr.encode import shipped_schema
from g1_flight_recorder.profile.channel import CONTROLLER_EVENTS
from g1_flight_recorder.replay.parity.policy_files import MissingPolicyError
from g1_flight_recorder.replay.physics.evidence import as_evidence
from g1_flight_recorder.replay.physics.loops import ClosedLoop, OpenLoop, SimRun, fallback_at, simulate
from g1_flight_recorder.replay.physics.plan import Chosen, Plan
from g1_flight_recorder.replay.physics.signature import MAX_ERROR, Signature, drift, recorded_trips, signature
from g1_flight_recorder.signals import Signals

__all__ = ["Loop", "Replay", "replay"]

DISPROVES_NOTHING = (
    "A failure to reproduce disproves nothing: the start is an estimate, and the model is not the robot. "
    "Nor does a fall in the open loop prove much, since a walking robot falls without feedback in any case."
)


@dataclass(frozen=True)
class Loop:
    """One way of running it again.

    Attributes:
        name: `open` or `closed`.
        max_abs_error: Over the trajectory, or None where only the signature is compared.
        diverges_at_s: When the error first passes 1e-6, and `diverges_in` in which signal.
    """

    name: str
    signature: Signature
    signature_matches: bool
    max_abs_error: float | None = None
    diverges_at_s: float | None = None
    diverges_in: str | None = None

    @property
    def ok(self) -> bool:
        """Whether it reproduces the recording."""
        return self.signature_matches and (self.max_abs_error or 0.0) <= MAX_ERROR


@dataclass
class Replay:
    """The result for one bundle. Times are in seconds from its t0.

    Attributes:
        estimated: The start comes from a real robot's measurements, not from a keyframe.
        other_policy: The closed loop ran another policy than the recorded one.
        assumptions: What was not recorded, and how the model differs. With any, only the signature is compared.
        saved: The new bundle, if one was asked for.
    """

    path: str
    incident_id: str
    start_s: float
    end_s: float
    estimated: bool
    recorded: Signature
    assumptions: list[str]
    other_policy: bool = False
    loops: list[Loop] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)
    saved: str | None = None

    @property
    def ok(self) -> bool:
        """Whether every loop that ran reproduces the recording."""
        return all(loop.ok for loop in self.loops)

    @property
    def signature_matches(self) -> bool:
        """Whether every loop that ran has the recorded signature."""
        return all(loop.signature_matches for loop in self.loops)

    @property
    def max_abs_error(self) -> float | None:
        """The largest of the loops' errors, or None where only the signature is compared."""
        return max((loop.max_abs_error for loop in self.loops if loop.max_abs_error is not None), default=None)


def replay(
    bundle: Bundle | str | Path,
    *,
    policy: str | Path | None = None,
    normalizer: str | Path | None = None,
    from_s: float | None = None,
    until_s: float | None = None,
    without: Iterable[str] = (),
    out: str | Path | None = None,
    progress: Callable[[str], object] = lambda _: None,
) -> Replay:
    """Run an incident's physics again, in an open and a closed loop.

    Args:
        policy: The closed loop's policy, with `normalizer` beside it. With another than the recorded one, there is
            no open loop. None is the recorded one.
        from_s: The start, in seconds from t0. None is the earliest keyframe.
        until_s: The end. None is the recording's, and only another policy can go on past that.
        without: What to leave out: `fault`, `previous-action` or `gait-phase`.
        out: A directory in which the last loop becomes a new bundle.
        progress: Called with each loop's name as it starts.

    Raises:
        G1Error: The bundle has nothing to start from or to run, or the policy doesn't fit the simulated G1.
    """
    bundle = open_bundle(bundle)
    directory = outside_bundles(out) if out else None
    plan = Plan(bundle, from_s, until_s, (without,) if isinstance(without, str) else tuple(without))
    result, chosen = _begun(plan), None
    try:
        chosen = plan.policy(*(Path(path).expanduser() if path else None for path in (policy, normalizer)))
        result.other_policy = chosen.other
        result.remarks += chosen.remarks
    except MissingPolicyError as error:
        if policy or normalizer:
            raise
        result.remarks.append(f"The closed loop was not run. {error}")
    if plan.end_ns > plan.recorded_end_ns and not result.other_policy:
        last_s = (plan.recorded_end_ns - bundle.signals.t0_ns) / 1e9
        raise G1Error(f"{bundle.path} ends at {last_s:+g} s. Only another --policy can be run on past that.")
    loops: dict[str, OpenLoop | ClosedLoop] = {}
    if not plan.script:
        result.remarks.append("The open loop was not run, since no commands were recorded.")
    elif not result.other_policy:
        loops["open"] = OpenLoop(plan.moment(), plan.script, plan.recording if plan.as_in_the_demo else None)
    if chosen:
        # Once the motion may differ, the recorded revocations and sensor delays belong to another run.
        as_recorded = not (chosen.other or result.assumptions or "fault" in plan.without)
        recording = plan.recording if as_recorded and plan.as_in_the_demo else None
        loops["closed"] = ClosedLoop(
            plan.moment(), chosen.policy, chosen.files, plan.profile, recording, plan.velocity_commands
        )
    if not loops:
        raise G1Error(f"{bundle.path} can't be run again. {' '.join(result.remarks)}")
    fallback = fallback_at(plan.recording, plan.start.time_ns)
    for name, loop in loops.items():
        progress(name)
        run = simulate(loop, plan.profile, plan.end_ns - plan.offset_ns, fallback, each_tick=plan.sampled_each_tick)
        result.loops.append(_judged(name, run, plan, result))
    if result.other_policy:
        result.remarks += _refusals(run, plan)
    if directory:
        result.saved = str(_save(run, plan, result, chosen, directory))
    return result


def _begun(plan: Plan) -> Replay:
    bundle, start = plan.bundle, plan.start
    signals, trips = bundle.signals, recorded_trips(bundle)
    recorded = signature(trips, signals, plan.span_ns, plan.guards, by_height="base_height" in signals)
    end_s = (plan.end_ns - signals.t0_ns) / 1e9
    incident_id = bundle.manifest.incident_id
    result = Replay(str(bundle.path), incident_id, start.time_s, end_s, start.estimated, recorded, start.assumptions)
    if plan.without:
        result.remarks.append(f"Left out on purpose: {', '.join(plan.without)}.")
    if others := [guard for guard in dict.fromkeys(guard for guard, _ in trips) if guard not in plan.guards]:
        why = "tripped before the start" + (", or motion can't trip them" if not plan.as_in_the_demo else "")
        result.remarks.append(f"These guards are not in the signature, since they {why}: {name_some(others)}.")
    if start.assumptions and not recorded.trips and recorded.fell_at_s is None:
        result.remarks.append("The recording has no fall and no guard to reproduce, so a match says little.")
    if lossy := [c.topic for c in bundle.manifest.channels if c.lost and c.role in ("command", "ack", "authority")]:
        result.remarks.append(f"Messages were lost on {name_some(lossy)}, which may be why a loop diverges.")
    if start.estimated:
        result.remarks.append(DISPROVES_NOTHING)
    return result


def _judged(name: str, run: SimRun, plan: Plan, result: Replay) -> Loop:
    recorded = plan.bundle.signals
    t0_ns = recorded.t0_ns - plan.offset_ns
    signals = Signals(run.profile, as_evidence(run, result.incident_id, t0_ns).signals.sources, t0_ns)
    trips = [(event.guard, event.time_ns) for event in run.trips]
    start_ns, end_ns = (time_ns - plan.offset_ns for time_ns in plan.span_ns)
    own = signature(trips, signals, (start_ns, end_ns), plan.guards, by_height="base_height" in recorded)
    if result.assumptions:
        return Loop(name, own, own.matches(result.recorded))
    if (found := drift(recorded, signals)) is None:
        raise G1Error(f"{result.path} has no joint, IMU or odometry samples that a replay could be compared with.")
    return Loop(name, own, own.matches(result.recorded), found.max_abs_error, found.time_s, found.signal)


def _refusals(run: SimRun, plan: Plan) -> list[str]:
    """The signature has only the recorded guards, and a robot that the baseline holds up looks like a success."""
    report = next((message for message in run.messages if message.topic == CONTROLLER_EVENTS), None)
    if not report:
        return []
    at_s = (report.time_ns + plan.offset_ns - plan.bundle.signals.t0_ns) / 1e9
    detail = shipped_schema("GuardEvent").decode(report.payload).detail
    return [f"At {at_s:+.3f} s the arbiter took this policy out, as {detail}. What follows is the fallback's doing."]


def _save(run: SimRun, plan: Plan, result: Replay, chosen: Chosen | None, out: Path) -> Path:
    how = f"The {result.loops[-1].name} loop of a replay of {result.incident_id}, from {result.start_s:+.3f} s."
    remarks = [how, *result.assumptions, *result.remarks]
    out.mkdir(parents=True, exist_ok=True)
    if chosen:
        keep_policy(out, chosen.policy.path, chosen.policy.sha256)
        if chosen.files["normalizer_path"]:
            keep_policy(out, Path(chosen.files["normalizer_path"]), chosen.files["normalizer_sha256"])
    return commit(as_evidence(run, result.incident_id, plan.bundle.signals.t0_ns - plan.offset_ns, remarks), out)
