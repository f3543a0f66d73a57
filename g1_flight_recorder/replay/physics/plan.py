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
from g1_flight_recorder.policy.base import PolicyError, PolicyRunner
from g1_flight_recorder.policy.loading import load_policy
from g1_flight_recorder.policy.normalizer import Normalized, load_normalizer
from g1_flight_recorder.policy.onnx_policy import OnnxPolicy
from g1_flight_recorder.profile import Profile, load_profile
from g1_flight_recorder.profile.robot import RobotSettings
from g1_flight_recorder.profile.safety import Guards
from g1_flight_recorder.replay.estimate import drives, velocity_command, walking_memory
from g1_flight_recorder.replay.moment import SimState, moment_at, usable_range_s
from g1_flight_recorder.replay.parity.policy_files import MissingPolicyError, Named, runnable
from g1_flight_recorder.replay.physics.signature import recorded_trips
from g1_flight_recorder.replay.recording import Script, SimRecording
from g1_flight_recorder.sim import assets
from g1_flight_recorder.sim.controller import CONTROLLER
from g1_flight_recorder.sim.faults import NO_FAULT
from g1_flight_recorder.sim.model import PHYSICS_STEP_NS
from g1_flight_recorder.sim.observation import OBSERVATION_SIZE
from g1_flight_recorder.sim.records import CONTROL_PERIOD_NS, G1, Command, Vector
from g1_flight_recorder.sim.world import INTRUDER

LEFT_OUT = ("fault", "previous-action", "gait-phase")
MAX_REPLAY_S = 300.0
# The guards that motion alone can trip. A real robot's links, people and motors are not in the model.
MOTION_GUARDS = ("base_height", "base_tilt", "lateral_velocity", "joint_speed", "gyro")
NO_NORMALIZER = (
    "The recorded policy had a normaliser beside it, and this one ran with none. Give one with --normalizer."
)


@dataclass(frozen=True)
class Chosen:
    """The closed loop's policy, the fields that name it in an identity, and whether another one ran."""

    policy: PolicyRunner
    files: dict[str, str]
    other: bool
    remarks: tuple[str, ...] = ()


class Plan:
    """The parts of a replay that both loops share.

    Attributes:
        start: The first moment. It is for reading; each loop takes its own from `moment`.
        offset_ns: Window time minus simulated time.
        end_ns: The last tick boundary to reach, on the window clock, and `recorded_end_ns` the last that was recorded.
        as_in_the_demo: The simulated G1 ran under an authority, so its profile and all its guards apply as they are.
    """

    def __init__(self, bundle: Bundle, from_s: float | None, until_s: float | None, without: tuple[str, ...]) -> None:
        if unknown := set(without) - set(LEFT_OUT):
            raise G1Error(f"A replay can't leave out {min(unknown)!r}, only: {', '.join(LEFT_OUT)}")
        self.bundle, self.recording, self.without = bundle, SimRecording(bundle), without
        if not self.recording.keyframes and bundle.manifest.origin.kind == "embedded":
            raise G1Error(
                f"{bundle.path} has no keyframes, and replay needs them to restore a simulation. Record the "
                "`keyframe` signal; docs/training.md shows how. To run only its policy again, use: g1-incident parity"
            )
        first_s, last_s = usable_range_s(bundle)
        self.start = moment_at(bundle, self._first_commanded_s(first_s, last_s) if from_s is None else from_s)
        self.offset_ns = self.start.time_ns - self.start.world.now_ns
        self.as_in_the_demo = not self.start.estimated and "authority_state" in bundle.signals
        joints = bundle.signals.get("joint_position")
        # The last policy step's command has an effect too, where that was recorded.
        measured_s = min(float(joints.time_s.max()), last_s + CONTROL_PERIOD_NS / 1e9) if joints else last_s
        self.recorded_end_ns = self._tick_by(last_s if self.start.estimated else max(last_s, measured_s))
        length_s = (last_s if until_s is None else until_s) - self.start.time_s
        if not (length_s <= MAX_REPLAY_S and length_s * 1e9 > CONTROL_PERIOD_NS - 1):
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
    def sampled_each_tick(self) -> bool:
        """Whether the recorded guards saw one sample a tick, as in training, and not every physics step."""
        sensors = filter(None, map(self.bundle.signals.get, ("tilt", "joint_position")))
        return not self.start.estimated and not any((each.time_ns % CONTROL_PERIOD_NS).any() for each in sensors)

    def moment(self) -> SimState:
        """The first moment again, without what is to be left out."""
        moment = moment_at(self.bundle, self.start.time_s)
        memory = moment.memory
        if "fault" in self.without:
            moment.world.fault = NO_FAULT
        if "previous-action" in self.without:
            memory = memory._replace(last_action=np.zeros_like(memory.last_action))
        if "gait-phase" in self.without:
            memory = memory._replace(gait_tick=0)
        return replace(moment, memory=memory)

    @cached_property
    def guards(self) -> list[str]:
        """The guards of the signature: those that were watching, had not tripped yet, and can trip here."""
        trips, states = recorded_trips(self.bundle), self.bundle.manifest.guards
        watching = {name for name, state in states.items() if {state.at_trigger, state.at_end} != {"unavailable"}}
        watching |= {guard for guard, _ in trips}
        earlier = {guard for guard, time_ns in trips if time_ns < self.start.time_ns}
        possible = watching if self.as_in_the_demo else MOTION_GUARDS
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
        authority = recorded.authority.model_copy(update={"owner": CONTROLLER})
        watched = "authority_state" in self.bundle.signals
        if not watched or authority.mode == "shadow":  # The policy that was recorded had the robot all along.
            for name, settings in guards.items():
                guards[name] = settings.model_copy(update={"action": (watched and settings.action) or "record"})
            authority = authority.model_copy(update={"mode": "active", "alpha": None})
        # With no robot named, the arbiter has no envelope.
        changes = {"guards": Guards(**guards), "authority": authority, "robot": RobotSettings()}
        return load_profile("demo").model_copy(update=changes)

    @cached_property
    def script(self) -> Script:
        """The commands of the open loop."""
        if not self.start.estimated:
            dropped = INTRUDER if "fault" in self.without else None
            commands = self.recording.commands
            return {step: [c for c in each if c[0].controller != dropped] for step, each in commands.items()}
        script: Script = defaultdict(list)
        for time_ns, drive in drives(self.bundle.signals, self.start.time_ns - 1, self.end_ns, self.start.world.drive):
            step = -((self.offset_ns - time_ns) // PHYSICS_STEP_NS)
            script[step] = [(Command("recorded", "", step * PHYSICS_STEP_NS // CONTROL_PERIOD_NS, drive), False)]
        return dict(script)

    @cached_property
    def velocity_commands(self) -> dict[int, Vector]:
        """By tick, the velocity that a real robot's operator asked for."""
        steps = self.bundle.signals.source("policy_step")
        if not (steps and self.start.estimated and self._observes_as_the_demo):
            return {}
        ticks = ((steps.time_ns - self.offset_ns + CONTROL_PERIOD_NS // 2) // CONTROL_PERIOD_NS).tolist()
        commands = {tick: velocity_command(step) for tick, step in zip(ticks, steps.messages, strict=True)}
        return {tick: command for tick, command in commands.items() if command is not None}

    def policy(self, given: Path | None, given_normalizer: Path | None) -> Chosen:
        """The file that the user gave, or else the one that ran.

        Raises:
            MissingPolicyError: None was given, and the recorded one is not at hand or can't drive the simulated G1.
        """
        identity = self.bundle.manifest.identity
        ran = identity.policies[0] if identity and identity.policies else None
        if given is None:
            if ran is None:
                raise MissingPolicyError("The bundle names no policy. Give one with --policy.")
            if self.start.estimated and not self._observes_as_the_demo:
                raise MissingPolicyError(
                    f"The simulated controller builds only the demo's observation of {OBSERVATION_SIZE} values, and "
                    "the recorded policy takes another. To try one that takes it, use --policy."
                )
            given = self._found(Named.checkpoint(ran))
        policy, files = load_policy(given), {"normalizer_path": "", "normalizer_sha256": ""}
        _check_fit(policy)
        files["format"], files["dtype"] = "onnx" if isinstance(policy, OnnxPolicy) else "torchscript", policy.dtype
        same = ran is not None and policy.sha256 == ran.checkpoint_sha256
        beside = Named.normalizer(ran) if same else None
        if path := given_normalizer or (runnable(self.bundle, beside, {}) if beside else None):
            files |= {"normalizer_path": str(path), "normalizer_sha256": checkpoint_sha256(path)}
            policy = Normalized(policy, load_normalizer(path))
        other = not same or files["normalizer_sha256"] != (beside.sha256 if beside else "")
        left_out = not path and ran is not None and Named.normalizer(ran)
        return Chosen(policy, files, other, (NO_NORMALIZER,) if left_out else ())

    @cached_property
    def _observes_as_the_demo(self) -> bool:
        steps = self.bundle.signals.source("policy_step")
        if not steps:
            return False
        nearest = steps.messages[int(abs(steps.time_ns - self.start.time_ns).argmin())]
        return walking_memory(nearest, self.start.world.data.qpos[7:]) is not None

    def _found(self, named: Named) -> Path:
        try:
            return runnable(self.bundle, named, {})
        except MissingPolicyError:
            # These come from where the model does, so a bundle of the demo needs nothing beside it.
            for asset in (assets.POLICY, assets.OTHER_POLICY):
                if asset.sha256 == named.sha256:
                    return assets.fetch(asset)
            raise

    def _tick_by(self, time_s: float) -> int:
        time_ns = self.bundle.signals.t0_ns + round(time_s * 1e9)
        return time_ns - (time_ns - self.start.time_ns) % CONTROL_PERIOD_NS

    def _first_commanded_s(self, first_s: float, last_s: float) -> float:
        """The earliest keyframe, or for a real robot the first tick or command that has measurements before it."""
        signals = self.bundle.signals
        if self.recording.keyframes:
            times_s = np.array(
                [(frame.physics_step * PHYSICS_STEP_NS - signals.t0_ns) / 1e9 for frame in self.recording.keyframes]
            )
        else:
            found = next(filter(None, map(signals.get, ("tick", "commanded_position", "acked_position"))), None)
            times_s = found.time_s[1:] if found else np.zeros(0)
        return float(next(iter(times_s[(times_s >= first_s) & (times_s < last_s)]), first_s))


def _check_fit(policy: PolicyRunner) -> None:
    needs = f"The simulated G1's controller needs one that maps the demo's {OBSERVATION_SIZE} values to 29 actions."
    try:
        if policy.initial_state(np.zeros(OBSERVATION_SIZE)).size:
            raise PolicyError(f"{policy.path} has recurrent state, which the controller doesn't keep.")
        if (count := len(policy(np.zeros(OBSERVATION_SIZE)))) != len(G1.joint_names):
            raise PolicyError(f"{policy.path} gives {count} actions.")
    except PolicyError as error:
        raise PolicyError(f"{error} {needs}") from None
