"""What a replay runs: from when to when, under which guards, and with which policy."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from g1_common.errors import G1Error
from g1_flight_recorder.bundle import Bundle
from g1_flight_recorder.checkpoint import checkpoint_sha256
from g1_flight_recorder.policy.deployment import Deployment
from g1_flight_recorder.profile import Profile
from g1_flight_recorder.replay.moment import Moments, SimState, deployment_that_ran
from g1_flight_recorder.replay.parity.policy_files import MissingPolicyError, Named, runnable
from g1_flight_recorder.replay.physics.evidence import simulated_profile
from g1_flight_recorder.replay.physics.signature import recorded_trips
from g1_flight_recorder.safety.guards import motion_guards
from g1_flight_recorder.sim import demo
from g1_flight_recorder.sim.demo import with_policy
from g1_flight_recorder.sim.faults import NO_FAULT
from g1_flight_recorder.sim.records import PHYSICS_STEP_NS, Command, Script
from g1_flight_recorder.sim.world import INTRUDER

LEFT_OUT = ("fault", "previous-action", "gait-phase")
MAX_REPLAY_S = 300.0
NO_NORMALIZER = (
    "The recorded policy had a normaliser beside it, and this one ran with none. Give one with --normalizer."
)


@dataclass(frozen=True)
class Chosen:
    """The closed loop's deployment.

    Attributes:
        other: Another policy ran in the recording.
        same_layout: The recorded controller's memory suits it.
    """

    deployment: Deployment
    other: bool
    same_layout: bool
    remarks: tuple[str, ...] = ()


class Plan:
    """The parts of a replay that both loops share.

    Attributes:
        start: The first moment. It is for reading; each loop takes its own from `moment`.
        offset_ns: Window time minus simulated time.
        end_ns: The last tick boundary to reach, on the window clock, and `recorded_end_ns` the last that was recorded.
        as_in_the_demo: The simulated G1 ran under an authority, so its profile and all its guards apply as they are.
    """

    def __init__(
        self,
        bundle: Bundle,
        given: Deployment | None,
        from_s: float | None,
        until_s: float | None,
        without: tuple[str, ...],
    ) -> None:
        if unknown := set(without) - set(LEFT_OUT):
            raise G1Error(f"A replay can't leave out {min(unknown)!r}, only: {', '.join(LEFT_OUT)}")
        self.bundle, self.without, self._given = bundle, without, given
        identity = bundle.manifest.identity
        self._named = identity.policies[0] if identity and identity.policies else None
        # A deployment that is given is the one that ran, unless the bundle knows better.
        kept_sha256 = bundle.deploy_sha256
        named_sha256 = self._named.checkpoint_sha256 if self._named else None
        self._is_other = given is not None and (
            given.sha256 != kept_sha256 if kept_sha256 else named_sha256 not in (None, given.policy_sha256)
        )
        try:
            self._ran = given if given and not self._is_other else deployment_that_ran(bundle)
        except G1Error:
            if not given:
                raise
            self._ran = None  # Another deployment can take over without it.
        if not bundle.signals.source("keyframe") and bundle.manifest.origin.kind == "embedded":
            raise G1Error(
                f"{bundle.path} has no keyframes, and replay needs them to restore a simulation. Record the "
                "`keyframe` signal; docs/library.md shows how. To run only its policy again, use: g1-incident parity"
            )
        self.moments = Moments(bundle, self._ran)
        self.recording, self.period_ns, (first_s, last_s) = (
            self.moments.recording,
            self.moments.period_ns,
            self.moments.span_s,
        )
        self.start = self.moments.at(self._first_commanded_s(first_s, last_s) if from_s is None else from_s)
        self.offset_ns = self.start.time_ns - self.start.world.now_ns
        self.as_in_the_demo = not self.start.estimated and "authority_state" in bundle.signals
        joints = bundle.signals.get("joint_position")
        # The last policy step's command has an effect too, where that was recorded.
        measured_s = min(float(joints.time_s.max()), last_s + self.period_ns / 1e9) if joints else last_s
        self.recorded_end_ns = self._tick_by(last_s if self.start.estimated else max(last_s, measured_s))
        length_s = (last_s if until_s is None else until_s) - self.start.time_s
        if not (length_s <= MAX_REPLAY_S and length_s * 1e9 > self.period_ns - 1):
            raise G1Error(
                f"A replay of {bundle.path} from {self.start.time_s:+g} s would last {length_s:g} s. "
                f"It takes from one tick to {MAX_REPLAY_S:g} s; choose its ends with --from and --until."
            )
        self.end_ns = self.recorded_end_ns if until_s is None else self._tick_by(until_s)

    @property
    def span_ns(self) -> tuple[int, int]:
        """The times [start, end) whose trips count. An authority learns of a controller's report a tick later."""
        return self.start.time_ns, self.end_ns + (not self.as_in_the_demo)

    @cached_property
    def sampled_ns(self) -> int:
        """A tick, if the recorded guards saw one sample in each, as in training. 0 if they saw every physics step."""
        sensors = filter(None, map(self.bundle.signals.get, ("tilt", "joint_position")))
        each_tick = not self.start.estimated and not any((each.time_ns % self.period_ns).any() for each in sensors)
        return self.period_ns if each_tick else 0

    def moment(self) -> SimState:
        """The first moment again, without the fault if that is to be left out."""
        moment = self.moments.at(self.start.time_s)
        if "fault" in self.without and not moment.estimated:
            moment.world.fault = NO_FAULT
        return moment

    @cached_property
    def guards(self) -> list[str]:
        """The guards of the signature: those that were watching, had not tripped yet, and can trip here."""
        trips, states = recorded_trips(self.bundle), self.bundle.manifest.guards
        watching = {name for name, state in states.items() if {state.at_trigger, state.at_end} != {"unavailable"}}
        watching |= {guard for guard, _ in trips}
        earlier = {guard for guard, time_ns in trips if time_ns < self.start.time_ns}
        possible = watching if self.as_in_the_demo else motion_guards()
        return [
            name for name in self.bundle.manifest.profile.guards.bits() if name in (watching - earlier) & set(possible)
        ]

    @cached_property
    def profile(self) -> Profile:
        """The recorded profile. For any other robot or loop, the demo's channels under its guards on motion."""
        recorded = self.bundle.manifest.profile
        if self.as_in_the_demo:
            return recorded
        guards = {name: getattr(recorded.guards, name) for name in self.guards}
        authority = dict(recorded.authority) | {"owner": demo.CONTROLLER}
        watched = "authority_state" in self.bundle.signals
        if not watched or recorded.authority.mode == "shadow":  # The policy that was recorded had the robot all along.
            for name, settings in guards.items():
                guards[name] = settings.model_copy(update={"action": (watched and settings.action) or "record"})
            authority |= {"mode": "active", "alpha": None}
        return simulated_profile(recorded.robot, guards, **authority)

    @cached_property
    def script(self) -> Script:
        """The commands of the open loop."""
        if not self.start.estimated:
            dropped = INTRUDER if "fault" in self.without else None
            commands = self.recording.commands
            return {step: [c for c in each if c[0].controller != dropped] for step, each in commands.items()}
        script: Script = defaultdict(list)
        for time_ns, drive in self.moments.history.drives(self.start.time_ns - 1, self.end_ns, self.start.world.drive):
            step = -((self.offset_ns - time_ns) // PHYSICS_STEP_NS)
            script[step] = [(Command("recorded", "", step * PHYSICS_STEP_NS // self.period_ns, drive), False)]
        return dict(script)

    def choose(self, policy: Path | None, normalizer: Path | None) -> Chosen:
        """The deployment that the user gave or else the one that ran, with the user's files in place of its own.

        Raises:
            MissingPolicyError: Nothing was given, and what ran is not at hand.
        """
        named, deployment = self._named, self._given or self._ran
        if not deployment:
            # Before there were deployments, every run of the simulator had the demo's layout.
            if not (policy or (named and self.moments.exact)):
                raise MissingPolicyError(
                    "The bundle doesn't say how its policy was run. Give its deployed folder with --deploy."
                )
            recorded = policy or runnable(self.bundle, Named.checkpoint(named), {})
            deployment = demo.deployment_named(None, self.moments.robot, recorded)
        elif policy:
            deployment = with_policy(deployment, policy)
        same = deployment.policy_sha256 == (named.checkpoint_sha256 if named else self._ran and self._ran.policy_sha256)
        beside = Named.normalizer(named) if named else None
        if same and beside and not (normalizer or deployment.normalizer_path):
            normalizer = runnable(self.bundle, beside, {})
        if normalizer:
            deployment = replace(
                deployment, normalizer_path=normalizer, normalizer_sha256=checkpoint_sha256(normalizer)
            )
        recorded_sha256 = beside.sha256 if beside else self._ran.normalizer_sha256 if self._ran else ""
        other = self._is_other or not same or deployment.normalizer_sha256 != recorded_sha256
        remarks = (NO_NORMALIZER,) if beside and not deployment.normalizer_path else ()
        return Chosen(deployment, other, not self._is_other, remarks)

    def _tick_by(self, time_s: float) -> int:
        time_ns = self.bundle.signals.t0_ns + round(time_s * 1e9)
        return time_ns - (time_ns - self.start.time_ns) % self.period_ns

    def _first_commanded_s(self, first_s: float, last_s: float) -> float:
        """The earliest keyframe, or for a real robot the first tick or command that has measurements before it."""
        signals = self.bundle.signals
        if self.recording.keyframes:
            times_s = np.array(
                [(frame.physics_step * PHYSICS_STEP_NS - signals.t0_ns) / 1e9 for frame in self.recording.keyframes]
            )
        else:
            found = next(filter(None, map(signals.get, ("commanded_position", "acked_position"))), None)
            ticks_ns = self.moments.history.tick_ns
            times_s = ((ticks_ns if len(ticks_ns) or not found else found.time_ns)[1:] - signals.t0_ns) / 1e9
        return float(next(iter(times_s[(times_s >= first_s) & (times_s < last_s)]), first_s))
