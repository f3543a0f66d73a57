"""Tries a policy from start states of the G1, several times each, and tells who stayed up."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from g1_common.errors import G1Error
from g1_flight_recorder.checkpoint import checkpoint_sha256
from g1_flight_recorder.replay.lane import g1
from g1_flight_recorder.replay.trials.own_controller import for_controller
from g1_flight_recorder.replay.trials.start_states import without_fault
from g1_flight_recorder.robots.quaternions import tilt_rad
from g1_flight_recorder.sim import assets
from g1_flight_recorder.sim.model import load_model
from g1_flight_recorder.sim.plugin import G1Plugin
from g1_flight_recorder.sim.records import G1
from g1_state_tools.batch import run_batch
from g1_state_tools.lanes import Lane, StartState, read_start_state
from g1_state_tools.lanes.mujoco_backend import DivergedError, MuJoCoBackend
from g1_state_tools.lanes.scenes import load_controller
from g1_state_tools.lanes.start_files import start_state_indices

FALLEN_TILT_DEG = 45.0
FALLEN_HEIGHT_M = 0.45

# Standard deviations at a noise of 1: about what a state estimator gets wrong.
BASE_SPEED_M_S = 0.05
BASE_TURN_RAD_S = 0.05
JOINT_SPEED_RAD_S = 0.2


@dataclass(frozen=True)
class Setup:
    """What every trial has in common.

    Attributes:
        policy: An ONNX file. None is the demo's.
        seconds: How long the robot has to stay up.
        noise: Scales the perturbation.
        seed: With a trial's number, it decides the perturbation, which is the same for each start state.
        without_fault: Whether a simulated fault ends at the start state, or never begins.
        controller: `MODULE:FUNCTION` or `FILE.py:FUNCTION` that takes the model and returns a controller to use in
            place of the demo's, its policy and its fault.
    """

    policy: Path | None = None
    seconds: float = 5.0
    noise: float = 1.0
    seed: int = 0
    without_fault: bool = False
    controller: str = ""


@dataclass(frozen=True)
class Trial:
    """One run. Trial 0 starts from the state as it is. `fell_after_s` is None if the robot stayed up.

    With `non_finite`, the policy gave a NaN or an infinity, which counts as a fall.
    """

    trial: int
    fell_after_s: float | None
    max_tilt_deg: float
    non_finite: bool = False


@dataclass(frozen=True)
class StateResult:
    """The trials from one start state. `time_s` is relative to its incident's t0.

    `same_policy` says whether the incident ran the policy that was tried, and is None if it doesn't tell.
    """

    path: str
    index: int
    incident_id: str | None
    time_s: float | None
    estimated: bool
    same_policy: bool | None
    trials: list[Trial]

    @property
    def stayed_up(self) -> int:
        return sum(trial.fell_after_s is None for trial in self.trials)


def try_policy(
    paths: Sequence[Path], setup: Setup, *, trials: int, workers: int | None = None, scheduler: str | None = None
) -> list[StateResult]:
    """Run `trials` trials from each state of each file, in parallel."""
    starts = {(path, index): read_start_state(path, index) for path in paths for index in start_state_indices(path)}
    if not starts:
        raise G1Error("The files hold no start state. Make some with: g1-incident start-state")
    backend = _backend(setup)
    for (path, index), start in starts.items():
        try:
            _loaded(setup, backend, start)
        except G1Error as error:
            raise G1Error(f"{path}, state {index}: {error}") from error
    work = [(start, number) for start in starts.values() for number in range(trials)]
    outcomes = run_batch(partial(run_trial, setup), work, workers=workers, scheduler=scheduler, label="Trials")
    results, policy_sha256 = [], checkpoint_sha256(setup.policy or assets.fetch(assets.POLICY))
    for position, ((path, index), start) in enumerate(starts.items()):
        own = outcomes[position * trials : (position + 1) * trials]
        if failed := next((outcome for outcome in own if not outcome.ok), None):
            raise G1Error(f"{path}, state {index}, trial {failed.item[1]}: {failed.error}")
        source = start.provenance
        done = [outcome.value for outcome in own if outcome.value]
        incident_id, time_s, estimated = source.get("incident_id"), source.get("time_s"), bool(source.get("estimated"))
        known = source.get("policy_sha256") and not setup.controller
        same_policy = source["policy_sha256"] == policy_sha256 if known else None
        results.append(StateResult(str(path), index, incident_id, time_s, estimated, same_policy, done))
    return results


def run_trial(setup: Setup, work: tuple[StartState, int]) -> Trial:
    """Run from a start state until the robot has fallen or the time is up."""
    start, number = work
    if number:
        start = _perturbed(start, np.random.default_rng([setup.seed, number]), setup.noise)
    backend = _backend(setup)
    lane = _loaded(setup, backend, start)
    steps, max_tilt_deg = math.ceil(setup.seconds * backend.rate_hz - 1e-9), 0.0
    while True:
        pose = backend.data.qpos
        max_tilt_deg = max(max_tilt_deg, math.degrees(tilt_rad(pose[None, 3:7])[0]))
        if max_tilt_deg > FALLEN_TILT_DEG or pose[2] < FALLEN_HEIGHT_M:
            break
        if lane.steps == steps:
            return Trial(number, None, max_tilt_deg)
        before_s = backend.data.time
        try:
            lane.step()
        except DivergedError:
            break
        _check_period(backend, backend.data.time - before_s)
        if isinstance(backend.controller, G1Plugin) and backend.controller.stood_in:
            return Trial(number, lane.steps / backend.rate_hz, max_tilt_deg, non_finite=True)
    return Trial(number, lane.steps / backend.rate_hz, max_tilt_deg)


def last_avoidable(results: Sequence[StateResult]) -> dict[str, dict[str, float | None]]:
    """For each incident, the latest moment from which the robot stayed up in every trial, and in any."""
    incidents: dict[str, list[tuple[float, StateResult]]] = {}
    for result in results:
        if result.incident_id and result.time_s is not None:
            incidents.setdefault(result.incident_id, []).append((result.time_s, result))
    return {
        incident: {
            "every_trial_s": max((at for at, tried in moments if tried.stayed_up == len(tried.trials)), default=None),
            "any_trial_s": max((at for at, tried in moments if tried.stayed_up), default=None),
        }
        for incident, moments in incidents.items()
    }


def _check_period(backend: MuJoCoBackend, took_s: float) -> None:
    """A robot whose physics barely moves on would stay up under any controller."""
    period_s, timestep_s = backend.controller.period_s, backend.model.opt.timestep
    if abs(took_s - period_s) > 0.99 * timestep_s:
        raise G1Error(
            f"The controller's step ran {took_s:g} s of physics, and its period_s is {period_s:g}. "
            f"It has to call mj_step {round(period_s / timestep_s)} times."
        )


def _backend(setup: Setup) -> MuJoCoBackend:
    if not setup.controller:
        return g1(setup.policy)
    model = load_model(G1)
    return MuJoCoBackend(model, load_controller(setup.controller, model))


def _loaded(setup: Setup, backend: MuJoCoBackend, start: StartState) -> Lane:
    if setup.controller:
        start = for_controller(start, backend)
    elif setup.without_fault:
        start = without_fault(start)
    lane = Lane(backend, record=False)
    lane.load(start)
    return lane


def _perturbed(start: StartState, rng: np.random.Generator, noise: float) -> StartState:
    """Only velocities change, so that no foot begins inside the floor."""
    velocity = start.entries["qvel"]
    spread = np.array([BASE_SPEED_M_S] * 3 + [BASE_TURN_RAD_S] * 3 + [JOINT_SPEED_RAD_S] * (len(velocity) - 6))
    return replace(start, entries=start.entries | {"qvel": velocity + rng.normal(0, noise * spread)})
