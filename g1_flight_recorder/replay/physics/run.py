"""Simulator replay: does the same state, under the same commands or the same policy, fail in the same way?"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path

from g1_common.errors import G1Error, name_some
from g1_flight_recorder.bundle import Bundle, open_bundle
from g1_flight_recorder.bundle.paths import outside_bundles
from g1_flight_recorder.cdr.encode import shipped_schema
from g1_flight_recorder.policy.deployment import Deployment
from g1_flight_recorder.profile.channel import CONTROLLER_EVENTS
from g1_flight_recorder.replay.parity.policy_files import MissingPolicyError
from g1_flight_recorder.replay.physics.evidence import as_evidence, save_run
from g1_flight_recorder.replay.physics.loops import AsRecorded, OpenLoop, fallback_at, run_until, supervisor_for
from g1_flight_recorder.replay.physics.plan import Chosen, Plan
from g1_flight_recorder.replay.physics.signature import MAX_ERROR, Signature, drift, recorded_trips, signature
from g1_flight_recorder.safety.guards import envelope
from g1_flight_recorder.signals import Signals
from g1_flight_recorder.sim.controller import SimController
from g1_flight_recorder.sim.demo import deployment_named
from g1_flight_recorder.sim.loop import Supervisor, TickController, TickLoop
from g1_flight_recorder.sim.world import World

__all__ = ["Loop", "Replay", "replay"]

RUN_ID = "replay"
# Under recorded commands, a healthy walk that starts from an estimate stays up for longer than this.
OPEN_LOOP_S = 0.5
DISPROVES_NOTHING = (
    "A failure to reproduce disproves nothing: the start is an estimate, and a push, a slip or a weak motor is not "
    "applied here. To run it with its diagnosed cause, use: g1-incident try-policy"
)


@dataclass(frozen=True)
class Loop:
    """One way of running it again.

    Attributes:
        name: `open` or `closed`.
        max_abs_error: Over the trajectory, or None where only the signature is compared.
        diverges_at_s: When the error first passes 1e-6, and `diverges_in` in which signal.
        conclusive: False if a healthy run would have had the recorded signature in this loop too.
    """

    name: str
    signature: Signature
    signature_matches: bool
    max_abs_error: float | None = None
    diverges_at_s: float | None = None
    diverges_in: str | None = None
    conclusive: bool = True

    @property
    def ok(self) -> bool:
        """Whether it reproduces the recording."""
        return self.conclusive and self.signature_matches and (self.max_abs_error or 0.0) <= MAX_ERROR


@dataclass
class Replay:
    """The result for one bundle. Times are in seconds from its t0.

    Attributes:
        estimated: The start comes from a real robot's measurements, not from a keyframe.
        deployment: The name of the one that closed the loop, if one did.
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
    deployment: str | None = None

    @property
    def ok(self) -> bool:
        """Whether every conclusive loop reproduces the recording, and there is one."""
        return self.verdict == "reproduced"

    @property
    def verdict(self) -> str:
        """`reproduced`, `not reproduced`, or `inconclusive` if no loop could tell this run from a healthy one."""
        if not (telling := [loop.ok for loop in self.loops if loop.conclusive]):
            return "inconclusive"
        return "reproduced" if all(telling) else "not reproduced"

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
    deploy: Deployment | str | Path | None = None,
    policy: str | Path | None = None,
    normalizer: str | Path | None = None,
    from_s: float | None = None,
    until_s: float | None = None,
    without: Iterable[str] = (),
    out: str | Path | None = None,
    progress: Callable[[str], object] = lambda _: None,
) -> Replay:
    """Run an incident's physics again, in an open and a closed loop.

    The open loop applies each recorded command at the physics step that its ack names. The closed loop gives the policy
    the new run's readings for the times that the recorded tick names, under the recorded authority. Another policy runs
    under a live authority, and is the fallback too, told to stand. From an estimated state, recorded commands topple
    any walk, so the open loop counts only if the recorded failure comes within 0.5 s of the start.

    Args:
        deploy: How the closed loop runs its policy. None is the deployment that the bundle names.
        policy: The closed loop's policy, with `normalizer` beside it. With another than the recorded one, there is
            no open loop. None is the recorded one.
        from_s: The start, in seconds from t0. None is the earliest keyframe.
        until_s: The end. None is the recording's, and only another policy can go on past that.
        without: What to leave out: `fault`, `previous-action` or `gait-phase`.
        out: A directory in which the last loop becomes a new bundle.
        progress: Called with each loop's name as it starts.

    Raises:
        G1Error: The bundle has nothing to start from or to run, or the policy doesn't fit the simulated robot.
    """
    bundle = open_bundle(bundle)
    directory = outside_bundles(out) if out else None
    given = deployment_named(deploy, bundle.signals.robot) if isinstance(deploy, (str, Path)) else deploy
    plan = Plan(bundle, given, from_s, until_s, (without,) if isinstance(without, str) else tuple(without))
    result, chosen = _begun(plan), None
    try:
        chosen = plan.choose(*(Path(path).expanduser() if path else None for path in (policy, normalizer)))
        result.other_policy, result.deployment = chosen.other, chosen.deployment.name
        result.remarks += chosen.remarks
    except MissingPolicyError as error:
        if policy or normalizer:
            raise
        result.remarks.append(f"The closed loop was not run. {error}")
    if plan.end_ns > plan.recorded_end_ns and not result.other_policy:
        last_s = (plan.recorded_end_ns - bundle.signals.t0_ns) / 1e9
        raise G1Error(f"{bundle.path} ends at {last_s:+g} s. Only another --policy or --deploy can run past that time.")
    loops: dict[str, tuple[World, TickController]] = {}
    if not plan.script:
        result.remarks.append("The open loop was not run, since no commands were recorded.")
    elif not result.other_policy:
        world = plan.moment().world
        loops["open"] = world, OpenLoop(world, plan.script, plan.recording if plan.as_in_the_demo else None)
    if chosen:
        loops["closed"] = _closed_loop(plan, chosen)
    if not loops:
        raise G1Error(f"{bundle.path} can't be run again. {' '.join(result.remarks)}")
    fallback = fallback_at(plan.recording, plan.start.time_ns)
    for name, (world, controller) in loops.items():
        progress(name)
        run = supervisor_for(world, controller, plan.profile, fallback, plan.sampled_ns)
        run_until(TickLoop(world, controller, run), plan.end_ns - plan.offset_ns)
        result.loops.append(_judged(name, run, plan, result))
    if result.other_policy:
        result.remarks += _refusals(run, plan)
    if directory:
        how = f"The {name} loop of a replay of {result.incident_id}, from {result.start_s:+.3f} s."
        t0_ns, remarks = bundle.signals.t0_ns - plan.offset_ns, [how, *result.assumptions, *result.remarks]
        result.saved = str(
            save_run(run, directory, result.incident_id, t0_ns, remarks, chosen.deployment if chosen else None)
        )
    return result


def _closed_loop(plan: Plan, chosen: Chosen) -> tuple[World, SimController]:
    moment = plan.moment()
    world, names = moment.world, moment.world.robot.joint_names
    # Once the motion may differ, the recorded revocations and sensor delays belong to another run.
    as_recorded = plan.as_in_the_demo and not (chosen.other or moment.assumptions or "fault" in plan.without)
    limits = envelope(plan.profile, names if plan.profile.guards.command_envelope else [""] * len(names))
    controller = (AsRecorded if as_recorded else SimController)(chosen.deployment, world.fault, limits, run_id=RUN_ID)
    moment.hand_to(controller, same_layout=chosen.same_layout)
    if isinstance(controller, AsRecorded):
        controller.follow(plan.recording, world.now_ns)
    if "previous-action" in plan.without:
        controller.memory = controller.memory._replace(last_action=0 * controller.memory.last_action)
    if "gait-phase" in plan.without:
        controller.memory = controller.memory._replace(tick=0)
    return world, controller


def _fallen_height_m(plan: Plan) -> float | None:
    return plan.start.world.fallen_height_m if "base_height" in plan.bundle.signals else None


def _begun(plan: Plan) -> Replay:
    bundle, start = plan.bundle, plan.start
    signals, trips = bundle.signals, recorded_trips(bundle)
    recorded = signature(trips, signals, plan.span_ns, plan.guards, fallen_height_m=_fallen_height_m(plan))
    end_s = (plan.end_ns - signals.t0_ns) / 1e9
    incident_id = bundle.manifest.incident_id
    result = Replay(str(bundle.path), incident_id, start.time_s, end_s, start.estimated, recorded, start.assumptions)
    if plan.without:
        result.remarks.append(f"Left out on purpose: {', '.join(plan.without)}.")
    if others := [guard for guard in dict.fromkeys(guard for guard, _ in trips) if guard not in plan.guards]:
        why = "tripped before the start" + (", or motion can't trip them" if not plan.as_in_the_demo else "")
        result.remarks.append(f"These guards are not in the signature, since they {why}: {name_some(others)}.")
    if start.assumptions and not recorded.times_s:
        result.remarks.append("The recording has no fall and no guard to reproduce, so any healthy run would match.")
    if lossy := [c.topic for c in bundle.manifest.channels if c.lost and c.role in ("command", "ack", "authority")]:
        result.remarks.append(f"Messages were lost on {name_some(lossy)}, which may be why a loop diverges.")
    if start.estimated:
        result.remarks.append(DISPROVES_NOTHING)
    return result


def _judged(name: str, run: Supervisor, plan: Plan, result: Replay) -> Loop:
    recorded = plan.bundle.signals
    t0_ns = recorded.t0_ns - plan.offset_ns
    signals = Signals(run.profile, as_evidence(run, result.incident_id, t0_ns).signals.sources, t0_ns)
    trips = [(event.guard, event.time_ns) for event in run.trips]
    start_ns, end_ns = (time_ns - plan.offset_ns for time_ns in plan.span_ns)
    own = signature(trips, signals, (start_ns, end_ns), plan.guards, fallen_height_m=_fallen_height_m(plan))
    if result.assumptions:
        times_s = result.recorded.times_s
        falls_anyway = name == "open" and result.estimated and min(times_s, default=0) > result.start_s + OPEN_LOOP_S
        return Loop(name, own, own.matches(result.recorded), conclusive=bool(times_s) and not falls_anyway)
    if (found := drift(recorded, signals)) is None:
        raise G1Error(f"{result.path} has no joint, IMU or odometry samples that a replay could be compared with.")
    return Loop(name, own, own.matches(result.recorded), found.max_abs_error, found.time_s, found.signal)


def _refusals(run: Supervisor, plan: Plan) -> list[str]:
    """The signature has only the recorded guards, and a robot that the baseline holds up looks like a success."""
    report = next((message for message in run.messages if message.topic == CONTROLLER_EVENTS), None)
    if not report:
        return []
    at_s = (report.time_ns + plan.offset_ns - plan.bundle.signals.t0_ns) / 1e9
    detail = shipped_schema("GuardEvent").decode(report.payload).detail
    return [f"At {at_s:+.3f} s the arbiter stopped this policy, as {detail}. The fallback ran from then on."]
