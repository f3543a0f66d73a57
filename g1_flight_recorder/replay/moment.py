"""Any moment of an incident as a state of the simulated robot, with what its controller knew."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from g1_common.errors import G1Error
from g1_flight_recorder.bundle import Bundle
from g1_flight_recorder.policy.deployment import Deployment
from g1_flight_recorder.policy.deployments.kept import deployment_of_bundle
from g1_flight_recorder.replay.estimate import (
    HOLDING_KD,
    HOLDING_KP,
    MODEL_DIFFERENCES,
    NEEDED,
    StateEstimator,
    motor_ratings,
)
from g1_flight_recorder.replay.history import ControllerHistory
from g1_flight_recorder.replay.parity.wire import WireParity
from g1_flight_recorder.replay.recording import SimRecording
from g1_flight_recorder.robots import Robot, shipped_robot
from g1_flight_recorder.sim import assets, demo
from g1_flight_recorder.sim import disturbances as kinds
from g1_flight_recorder.sim.controller import PastTicks, SimController, VelocityTrack
from g1_flight_recorder.sim.faults import Fault
from g1_flight_recorder.sim.link import SensorLink
from g1_flight_recorder.sim.model import as_modelled, load_model
from g1_flight_recorder.sim.records import PHYSICS_STEP_NS, Drive, Vector, whole_steps_ns
from g1_flight_recorder.sim.world import RobotAtRest, World

MAX_NS_FROM_KEYFRAME = 60 * 10**9


@dataclass(frozen=True)
class SimState:
    """The robot on a tick boundary, before that tick's command.

    Attributes:
        time_ns: When it is, on the bundle's window clock.
        time_s: The same in seconds from t0.
        world: The physics, the drive in force and the fault. It is the caller's to step.
        link: The readings that are on their way to the controller.
        memory: The state of the controller that ran, as `SimController.memory_vector` gives it. Empty if unknown.
        past: What any other controller can take over from.
        track: The velocity commands in simulated time, unless they stay as they are.
        estimated: It comes from measurements, not from a keyframe.
        assumptions: All that was not recorded or is different here, in sentences. With none, it is exact.
    """

    time_ns: int
    time_s: float
    world: World
    link: SensorLink
    memory: Vector
    past: PastTicks
    track: VelocityTrack | None
    estimated: bool
    assumptions: list[str]

    def hand_to(self, controller: SimController, *, same_layout: bool) -> None:
        """Give a controller the readings and the velocity commands, and the memory that suits its policy."""
        controller.link.imu, controller.link.joints = self.link.imu.copy(), self.link.joints.copy()
        controller.link.base_velocity, controller.track = self.world.base_velocity(), self.track
        if same_layout and self.memory.size:
            controller.set_memory_vector(self.memory)
        else:
            controller.recall(self.past)


def deployment_that_ran(bundle: Bundle, terms: Sequence[Path] = ()) -> Deployment | None:
    """The one that is kept beside the bundle, or the demo's if the run's identity names a policy of the demo."""
    identity = bundle.manifest.identity
    named = identity.policies[0].checkpoint_sha256 if identity and identity.policies else None
    if kept := deployment_of_bundle(bundle, terms):
        return kept
    if named == assets.POLICY.sha256:
        return demo.deployment_named(None, bundle.signals.robot)
    if named == assets.OTHER_POLICY.sha256:
        return demo.deployment_named(None, bundle.signals.robot, assets.fetch(assets.OTHER_POLICY))
    return None


class Moments:
    """The moments of one bundle. With keyframes they are exact, and without they are estimated.

    Args:
        deployment: The one that ran, if it is known.
        wire: Its parity with the commands, if the caller has worked that out.

    Raises:
        G1Error: The bundle doesn't say which robot it is.
    """

    def __init__(self, bundle: Bundle, deployment: Deployment | None = None, wire: WireParity | None = None) -> None:
        self.bundle, self.deployment, self.recording = bundle, deployment, SimRecording(bundle)
        self.exact = bool(self.recording.keyframes)
        self.robot = self._robot()
        self.history = ControllerHistory(bundle.signals, self.robot, deployment, wire)
        self._estimator = StateEstimator(self.history)
        identity = bundle.signals.identity
        recorded_ns = self.exact and identity and round(identity.control_period_s * 1e9)
        self.period_ns = whole_steps_ns(recorded_ns or self.history.period_ns)

    @cached_property
    def span_ns(self) -> tuple[int, int]:
        """The first and the last window time that `at` takes.

        Raises:
            G1Error: The bundle has neither keyframes nor the robot's measurements.
        """
        recording, path = self.recording, self.bundle.path
        if not self.exact:
            try:
                return self._estimator.span_ns()
            except G1Error as error:
                raise G1Error(f"{path}: {error}") from None
        keyframe_tick = -(recording.keyframes[0].physics_step * PHYSICS_STEP_NS // -self.period_ns)
        first = max(min(recording.steps, default=math.inf), keyframe_tick)
        if first > max(recording.steps, default=-1):
            raise G1Error(f"{path} has keyframes, but no policy step that gives the controller's memory.")
        return int(first) * self.period_ns, max(recording.steps) * self.period_ns

    @property
    def span_s(self) -> tuple[float, float]:
        """The same in seconds from t0."""
        (first_ns, last_ns), t0_ns = self.span_ns, self.bundle.signals.t0_ns
        return (first_ns - t0_ns) / 1e9, (last_ns - t0_ns) / 1e9

    def at(self, time_s: float, disturbances: Sequence[kinds.Disturbance] | None = None) -> SimState:
        """The moment at the last control tick up to a time in seconds from t0.

        Args:
            disturbances: What acts on the robot, with times from t0. None is the fault that a keyframe names.

        Raises:
            G1Error: The time is outside `span_s`, or the records that it needs were lost.
        """
        t0_ns, (first_ns, last_ns) = self.bundle.signals.t0_ns, self.span_ns
        if not (math.isfinite(time_s * 1e9) and first_ns <= (time_ns := t0_ns + round(time_s * 1e9)) <= last_ns):
            # Rounded inward, so that both ends can be typed as they are shown.
            first_s, last_s = -((t0_ns - first_ns) // 10**6) / 1e3, (last_ns - t0_ns) // 10**6 / 1e3
            raise G1Error(
                f"{self.bundle.path} has no state at {time_s:+g} s. Choose a time from {first_s:+g} s to {last_s:+g} s."
            )
        if not self.exact:
            ticks_ns = self.history.tick_ns
            near_ns = ticks_ns[(ticks_ns <= time_ns) & (ticks_ns >= max(time_ns - 1.5 * self.period_ns, first_ns))]
            return self._estimated(int(near_ns[-1]) if len(near_ns) else time_ns, disturbances or ())
        state = self._restored(time_ns // self.period_ns)
        if disturbances is not None:
            state.world.fault = Fault.of(each.shifted(t0_ns / 1e9) for each in disturbances)
        return state

    @cached_property
    def at_rest(self) -> RobotAtRest:
        """The pose and gains of the deployment, or else those of the recording's start."""
        if deployment := self.deployment:
            return RobotAtRest(self.robot, deployment.rest_pose, deployment.kp, deployment.kd, self.period_ns)
        first_ns, nowhere = self.span_ns[0], np.zeros(len(self.robot.joints))
        pose = self.history.sensors(np.array([first_ns]), nowhere).joint_position[0]
        hold = Drive.to_pose(pose, nowhere + HOLDING_KP, nowhere + HOLDING_KD)
        ticks_ns = self.history.tick_ns
        begin_ns = int(ticks_ns[0]) if len(ticks_ns) else first_ns
        sent = next((drive for _, drive in self.history.drives(begin_ns - 1, begin_ns + 10**8, hold)), hold)
        return RobotAtRest(self.robot, pose, sent.kp, sent.kd, self.period_ns)

    def _robot(self) -> Robot:
        signals = self.bundle.signals
        if robot := signals.robot or (self.deployment and self.deployment.robot):
            return robot
        missing = [name for name in NEEDED if name not in signals]
        if missing and not self.exact:
            raise G1Error(
                f"{self.bundle.path} has no keyframes, and no {' and no '.join(missing)} to estimate a state from."
            )
        # A G1 whose joints share a topic with its hands, or of which only the legs were recorded.
        g1 = shipped_robot("g1_29dof")
        if self.exact or set(g1.groups["legs"]) <= set(signals["joint_position"].labels):
            return g1
        raise G1Error(
            f"{self.bundle.path} doesn't say which robot it is. Give --deploy, or name the robot in the profile."
        )

    @cached_property
    def model(self) -> Any:
        """The robot's MuJoCo model."""
        return load_model(as_modelled(self.robot))

    def _estimated(self, time_ns: int, disturbances: Sequence[kinds.Disturbance]) -> SimState:
        history, time_s = self.history, (time_ns - self.bundle.signals.t0_ns) / 1e9
        fault = Fault.of([*motor_ratings(self.robot), *(each.shifted(-time_s) for each in disturbances)])
        world = World(fault, self.model, deployment=self.at_rest)
        rest = world.drive
        assumed = self._estimator.place(world, time_ns)
        past, (track, whence) = history.past(time_ns, rest), history.velocities
        memory: Vector = np.zeros(0)
        if self.deployment and (rebuilt := history.memory_at(time_ns)):
            controller = SimController(self.deployment)
            controller.velocity = past.velocity
            memory = controller.memory_vector(rebuilt)
        later = track.time_ns > time_ns
        track = VelocityTrack(
            np.append(0, track.time_ns[later] - time_ns), np.vstack([past.velocity, track.velocity[later]])
        )
        link = self._estimator.readings(world, time_ns)
        return SimState(time_ns, time_s, world, link, memory, past, track, True, [*assumed, whence, *MODEL_DIFFERENCES])

    def _restored(self, tick: int) -> SimState:
        recording, time_ns = self.recording, tick * self.period_ns
        time_s, until_step = (time_ns - recording.signals.t0_ns) / 1e9, time_ns // PHYSICS_STEP_NS
        keyframe = next(frame for frame in reversed(recording.keyframes) if frame.physics_step <= until_step)
        if (until_step - keyframe.physics_step) * PHYSICS_STEP_NS > MAX_NS_FROM_KEYFRAME:
            raise G1Error(f"{self.bundle.path} has no keyframe in the minute before {time_s:+.3f} s.")
        world = World(model=self.model, deployment=self.at_rest)
        rest = world.drive
        assumed = recording.restore(world, keyframe)
        if until_step > world.physics_step:
            world.script = recording.commands
            deque(world.run_tick(None, until_step - world.physics_step), maxlen=0)
            world.script, world.on_the_way = None, recording.on_the_way(until_step)
        if (memory := recording.memory(tick)) is None:
            raise G1Error(f"{self.bundle.path} lost the policy step at {time_s:+.3f} s. Choose another time.")
        actions = len(next(iter(recording.steps.values())).raw_action)
        past = self.history.past(time_ns, rest)
        if len(memory) >= actions + 4:
            past = past._replace(tick=memory[actions], velocity=memory[actions + 1 : actions + 4])
        link, track = self._held_readings(world, time_ns), recording.velocities(self.period_ns)
        return SimState(time_ns, time_s, world, link, memory, past, track, False, assumed)

    def _held_readings(self, world: World, time_ns: int) -> SensorLink:
        """What the link of the controller that ran held. It keeps a sensor's newest reading however old it gets."""
        newest_ns = [
            int(source.time_ns[source.time_ns < time_ns].max(initial=0))
            for role in ("imu", "joints")
            if (source := self.bundle.signals.source(role))
        ]
        link = SensorLink()
        link.suit(world.fault.disturbances(world.robot))
        recent = self.recording.readings(min([time_ns - link.history_ns, *newest_ns]) - 1, time_ns - 1)
        for reading in recent:
            tick_ns = (reading.capture_ns - 1) // self.period_ns * self.period_ns
            if not reading.capture_ns % self.period_ns or reading.capture_ns in link.wanted_ns(tick_ns, self.period_ns):
                link.add(reading)
        return link
