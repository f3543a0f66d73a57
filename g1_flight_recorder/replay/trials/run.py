"""One trial: a policy from a start state, with seeded changes to what is uncertain, until the robot falls."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np

from g1_common.errors import G1Error
from g1_common.terminal import with_progress
from g1_flight_recorder.policy.deployment import Deployment
from g1_flight_recorder.profile.base import to_ns
from g1_flight_recorder.replay.lane import DeploymentBackend
from g1_flight_recorder.replay.physics.evidence import fall_guards, save_run, simulated_profile
from g1_flight_recorder.replay.physics.loops import run_until, supervisor_for
from g1_flight_recorder.replay.trials.start_states import fault_of, robot_of, robot_settings, traits_of
from g1_flight_recorder.robots.quaternions import tilt_rad
from g1_flight_recorder.sim import disturbances as kinds
from g1_flight_recorder.sim.controller import PastTicks, SimController
from g1_flight_recorder.sim.loop import TickLoop
from g1_flight_recorder.sim.own_controller import INSIDE_A_DEPLOYMENT, OwnController
from g1_flight_recorder.sim.plugin import plugin_state, set_plugin_state
from g1_flight_recorder.sim.records import Drive
from g1_flight_recorder.sim.world import FALLEN_SHARE, FALLEN_TILT_DEG, RobotAtRest, World
from g1_state_tools.batch import run_batch
from g1_state_tools.lanes import StartState
from g1_state_tools.lanes.lane import check_scene
from g1_state_tools.lanes.mujoco_backend import CONTROLLER, DivergedError, MuJoCoBackend, controller_state

Job = TypeVar("Job")
Result = TypeVar("Result")

# Standard deviations at a noise of 1: about what a state estimator gets wrong, and what a diagnosis does.
BASE_SPEED_M_S = 0.05
BASE_TURN_RAD_S = 0.05
JOINT_SPEED_RAD_S = 0.2
CAUSE_SHARE = 0.1
# The friction of rubber on an indoor floor.
FRICTION = (0.6, 1.0)
# A real robot has cables, covers and a computer that its model lacks.
MOST_LOAD_SHARE = 0.05
AFTER_THE_FALL_S = 1.0
# Unless the user says otherwise, a trial lasts at least this long past the recorded fall.
PAST_THE_FALL_S = 2.0

_backends: dict[str, DeploymentBackend] = {}


@dataclass(frozen=True)
class Contender:
    """What runs in a trial: a deployment, or else a controller of the user's own, as `OwnController` takes it."""

    name: str
    deployment: Deployment | None = None
    controller: str = ""
    arguments: Mapping[str, Any] = field(default_factory=dict)

    def as_json(self) -> dict[str, Any]:
        """Its name and hashes."""
        own = {"controller": self.controller, "arguments": dict(self.arguments)}
        return (self.deployment.identity() if self.deployment else own) | {"name": self.name}


@dataclass(frozen=True)
class TrialSettings:
    """What every trial has in common.

    Attributes:
        seconds: How long the robot has to stay up.
        noise: Scales the changes to the state and to the cause's size.
        seed: With a trial's number it decides the changes, which are the same for each state and contender.
    """

    seconds: float = 5.0
    noise: float = 1.0
    seed: int = 0
    vary_causes: bool = True


class TrialJob(NamedTuple):
    """One trial to run. Number 0 starts from the state as it is."""

    start: StartState
    contender: Contender
    number: int = 0
    settings: TrialSettings = TrialSettings()


@dataclass(frozen=True)
class Trial:
    """How one trial went. `fell_after_s` is None if the robot stayed up.

    With `non_finite`, the policy gave a NaN or an infinity, which counts as a fall.
    """

    trial: int
    fell_after_s: float | None
    max_tilt_deg: float
    non_finite: bool = False


def meets(contender: Contender, disturbance: kinds.Disturbance) -> bool:
    """Whether a contender can be given a disturbance. Those that act inside a deployment may not suit it."""
    if not contender.deployment:
        return not isinstance(disturbance, INSIDE_A_DEPLOYMENT)
    try:
        if isinstance(disturbance, kinds.ChangedDeployment):
            contender.deployment.changed(disturbance.changes)
    except G1Error:
        return False
    return True


def run_trial(job: TrialJob) -> Trial:
    """Run from a start state until the robot has fallen or the time is up."""
    world, controller = prepare(job)
    loop, start_ns, max_tilt_deg = TickLoop(world, controller), world.now_ns, 0.0
    while True:
        max_tilt_deg, after_s = max(max_tilt_deg, world.tilt_deg), (world.now_ns - start_ns) / 1e9
        if controller.stood_in or _is_down(world, controller):
            return Trial(job.number, after_s, max_tilt_deg, controller.stood_in)
        if after_s >= job.settings.seconds - 1e-9:
            return Trial(job.number, None, max_tilt_deg)
        try:
            loop.tick()
        except DivergedError:
            return Trial(job.number, after_s, max_tilt_deg)


def save_trial(job: TrialJob, trial: Trial, out: Path, remark: str) -> Path:
    """Run a trial again and commit it as a bundle, which ends a second after any fall."""
    (world, controller), source = prepare(job), job.start.provenance
    run = supervisor_for(world, controller, simulated_profile(robot_settings(job.start), fall_guards(world)))
    lasts_s = job.settings.seconds if trial.fell_after_s is None else trial.fell_after_s + AFTER_THE_FALL_S
    t0_ns = world.now_ns - to_ns(source.get("time_s") or 0.0)
    run_until(TickLoop(world, controller, run), world.now_ns + to_ns(lasts_s))
    remarks = [remark, *source.get("assumptions", ())]
    return save_run(run, out, source.get("incident_id") or "start-state", t0_ns, remarks, job.contender.deployment)


def run_all(
    work: Callable[[Job], Result], jobs: Sequence[Job], label: str, workers: int | None, scheduler: str | None
) -> list[Result]:
    """Each job's result, from other processes unless there is to be one worker. The first failure is raised."""
    if workers == 1:
        return [work(job) for job in with_progress(label, jobs)]
    outcomes = run_batch(work, jobs, workers=workers, scheduler=scheduler, label=label)
    if failed := next((outcome for outcome in outcomes if not outcome.ok), None):
        raise G1Error(f"A trial failed: {failed.error}")
    return [outcome.value for outcome in outcomes if outcome.value is not None]


def prepare(job: TrialJob) -> tuple[World, SimController | OwnController]:
    """The world and the controller at a trial's start.

    Raises:
        G1Error: The state is of another robot, or the contender or the causes don't suit it.
    """
    start, deployment = job.start, job.contender.deployment
    controller: SimController | OwnController
    if deployment:
        if deployment.sha256 not in _backends:
            _backends[deployment.sha256] = DeploymentBackend(deployment)
        backend = _backends[deployment.sha256]
        check_scene(start.scene, backend.scene)
        backend.rewind(backend.handed_over(start).entries)
        world, controller = backend.world, backend.sim_controller
        if controller.follow_mistakes(world.now_ns) and "past" in start.setup:
            controller.recall(PastTicks.from_json(start.setup["past"]))  # A mistaken controller remembers mistakenly.
    else:
        world, controller = _under_own_controller(start, job.contender)
    if job.number:
        _vary(world, start, np.random.default_rng([job.settings.seed, job.number]), job.settings)
        controller.fault = world.fault
    if shares := [each.size for each in world.fault.others if isinstance(each, kinds.StartPose)]:
        _start_from(world, controller, max(shares))
    return world, controller


def _is_down(world: World, controller: SimController | OwnController) -> bool:
    """A policy that tracks a motion may lean as far as that motion does besides, and crouch with it."""
    tilt_deg, height_m = world.tilt_deg, float(world.data.qpos[2])
    if tilt_deg <= FALLEN_TILT_DEG and height_m >= world.fallen_height_m:
        return False
    if not (isinstance(controller, SimController) and (motion := controller.deployment.motion)):
        return True
    row, deployment = min(max(int(controller.memory.tick), 0), len(motion) - 1), controller.deployment
    pose = world.robot.in_joint_order(motion.joint_position[row], deployment.joints, deployment.rest_pose)
    turn = motion.root_orientation[row]
    lowest_m = min(world.fallen_height_m, FALLEN_SHARE * world.height_at(pose, turn))
    return bool(tilt_deg > FALLEN_TILT_DEG + np.degrees(tilt_rad(turn)) or height_m < lowest_m)


def _under_own_controller(start: StartState, contender: Contender) -> tuple[World, OwnController]:
    robot, state = robot_of(start), controller_state(start.entries)
    none = np.zeros(len(robot.joints))
    rest = Drive(*state["drive"]) if np.shape(state.get("drive", ())) == (5, len(none)) else Drive(*[none] * 5)
    pose = np.array(start.setup.get("rest_pose", rest.position))
    world = World(deployment=RobotAtRest(robot, pose, rest.kp, rest.kd, 0))
    physics = MuJoCoBackend(world.model, data=world.data)
    check_scene(start.scene, physics.scene)
    physics.rewind({name: value for name, value in start.entries.items() if not name.startswith(CONTROLLER)})
    controller = OwnController(world, contender.controller, contender.arguments)
    world.period_ns = controller.period_ns
    # A state that a lane saved under the user's controller has none of our parts.
    set_plugin_state(world, controller, plugin_state(world, none, controller.link, None) | state)
    controller.remember(start.provenance.get("memory", {}))
    return world, controller


def _vary(world: World, start: StartState, rng: np.random.Generator, settings: TrialSettings) -> None:
    """Of the state only velocities change, so that no foot begins inside the floor."""
    noise, spread = (
        settings.noise,
        [BASE_SPEED_M_S] * 3 + [BASE_TURN_RAD_S] * 3 + [JOINT_SPEED_RAD_S] * len(world.robot.joints),
    )
    world.data.qvel += rng.normal(0, noise * np.array(spread))
    factor, friction = (
        float(np.exp(rng.normal(0, min(noise * CAUSE_SHARE, 0.5) * settings.vary_causes))),
        rng.uniform(*FRICTION),
    )
    load_share = rng.uniform(0, MOST_LOAD_SHARE)
    fault, traits = fault_of(start), traits_of(start)
    # A bad start is the recorded pose itself, which is known.
    causes = [
        each if isinstance(each, kinds.StartPose) else each.scaled(factor) for each in fault.others[len(traits) :]
    ]
    unknown = [kinds.FloorFriction(size=friction), kinds.AddedMass(size=load_share * world.model.body_mass.sum())]
    world.fault = replace(
        fault, others=(*traits, *causes, *(unknown if noise and start.provenance.get("estimated") else ()))
    )


def _start_from(world: World, controller: SimController | OwnController, share: float) -> None:
    """Keep only a share of the start's departure from standing at rest in the deployment's pose."""
    if share == 1:
        return
    data, pose, yaw = world.data, world.deployment.rest_pose, world.heading_rad
    upright = np.array([np.cos(yaw / 2), 0, 0, np.sin(yaw / 2)])
    upright *= np.copysign(1, upright @ data.qpos[3:7])
    turn = upright + share * (data.qpos[3:7] - upright)
    data.qpos[3:7], data.qpos[world.angles] = (
        turn / np.linalg.norm(turn),
        pose + share * (data.qpos[world.angles] - pose),
    )
    data.qvel *= min(share, 1.0)
    world.put_on_floor()
    world.drive, world.on_the_way = world.drive._replace(position=data.qpos[world.angles].copy()), []
    controller.link.imu.clear()
    controller.link.joints.clear()
    if isinstance(controller, SimController):
        controller.memory = controller.builder.start()
