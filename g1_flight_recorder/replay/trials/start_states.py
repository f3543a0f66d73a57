"""Moments of an incident as start states, which keep what was done to the robot and which deployment ran."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from g1_common.errors import G1Error
from g1_flight_recorder.bundle import Bundle, BundleError
from g1_flight_recorder.bundle.files import MCAP, file_problems
from g1_flight_recorder.profile.robot import RobotSettings
from g1_flight_recorder.replay.history import MAX_AGE_NS
from g1_flight_recorder.replay.lane import SCENE, identity_of
from g1_flight_recorder.replay.moment import Moments
from g1_flight_recorder.robots import Robot
from g1_flight_recorder.signals import Signals
from g1_flight_recorder.sim.disturbances import Disturbance
from g1_flight_recorder.sim.faults import NO_FAULT, Fault
from g1_flight_recorder.sim.plugin import plugin_state
from g1_state_tools.lanes import StartState
from g1_state_tools.lanes.mujoco_backend import CONTROLLER, MuJoCoBackend, controller_state, with_controller_state
from g1_state_tools.lanes.mujoco_transfer import MEMORY


def require_unchanged(bundle: Bundle) -> None:
    """Raises BundleError if the bundle's files differ from their hashes."""
    if problems := file_problems(bundle.path, bundle.manifest):
        raise BundleError(f"{bundle.path} is not as it was recorded: {'; '.join(problems)}.")


def fell_at_s(bundle: Bundle) -> float | None:
    """When the recorded robot was down, in seconds from t0."""
    fall = bundle.fall
    return (fall.time_ns - bundle.signals.t0_ns) / 1e9 if fall.fell and fall.time_ns is not None else None


def start_state(
    moments: Moments, time_s: float, causes: Sequence[Disturbance] | None = None, traits: Sequence[Disturbance] = ()
) -> StartState:
    """The robot at a time from t0, with its controller's memory.

    Args:
        causes: What went wrong, with times from t0. None is the simulated fault that a keyframe names.
        traits: How this robot differs from the model even when it is healthy.

    Raises:
        G1Error: The bundle has no state at that time.
    """
    moment = moments.at(time_s, None if causes is None and moments.exact else [*traits, *(causes or ())])
    world, manifest, deployment = moment.world, moments.bundle.manifest, moments.deployment
    physics = MuJoCoBackend(world.model, data=world.data)
    physics.scene.recipe.update(made_by=SCENE, deployment=deployment and identity_of(deployment))
    policies = manifest.identity.policies if manifest.identity else []
    settings = manifest.profile.robot.model_dump(mode="json", include={"description", "joints"}, exclude_none=True)
    setup = {
        "robot": settings | {"name": moments.robot.name},
        "rest_pose": moments.at_rest.rest_pose.tolist(),
        "traits": 0 if causes is None and moments.exact else len(world.fault.others) - len(causes or ()),
        "past": moment.past.as_json(),
    }
    provenance = {
        "incident_id": manifest.incident_id,
        "incident_sha256": next(file.sha256 for file in manifest.files if file.name == MCAP),
        "policy_sha256": deployment.policy_sha256
        if deployment
        else next((p.checkpoint_sha256 for p in policies), None),
        "deployment": deployment and deployment.identity(),
        "time_s": moment.time_s,
        "fell_at_s": fell_at_s(moments.bundle),
        "estimated": moment.estimated,
        "assumptions": moment.assumptions,
        "memory": _recorded_memory(moments.bundle.signals, moment.time_ns),
    }
    start = replace(physics.start_state(provenance), setup=setup)
    return _described(with_controller_state(start, **plugin_state(world, moment.memory, moment.link, moment.track)))


def robot_settings(start: StartState) -> RobotSettings:
    """The robot that a state is of. One that doesn't say is named by its deployment, or is the demo's."""
    name = (start.scene.recipe.get("deployment") or {}).get("robot", "g1_29dof")
    try:
        return RobotSettings(**start.setup.get("robot", {"name": name}))
    except (TypeError, ValueError) as error:
        raise G1Error(f"The start state's description of its robot is not valid: {error}") from None


def robot_of(start: StartState) -> Robot:
    """The same as a Robot."""
    if not (robot := (settings := robot_settings(start)).resolve()):
        raise G1Error(f"The start state is of the robot {settings.name}, which this program doesn't know.")
    return robot


def fault_of(start: StartState) -> Fault:
    """All that acts on the robot, in simulated time. A state that a user's own controller saved has none."""
    return Fault.from_json(controller_state(start.entries).get("fault", NO_FAULT.to_json()))


def traits_of(start: StartState) -> tuple[Disturbance, ...]:
    """The part of that which belongs to the healthy robot."""
    return fault_of(start).others[: start.setup.get("traits", 0)]


def causes_of(start: StartState) -> list[Disturbance]:
    """The rest, with times from the incident's t0."""
    fault = fault_of(start)
    named = replace(fault, others=()).disturbances(robot_of(start))
    return [each.shifted(-_clock_s(start)) for each in (*named, *fault.others[len(traits_of(start)) :])]


def with_causes(start: StartState, causes: Sequence[Disturbance]) -> StartState:
    """The same moment, from which on these act in place of its own. Their times are from the incident's t0."""
    fault = Fault.of([*traits_of(start), *(each.shifted(_clock_s(start)) for each in causes)])
    under_way = controller_state(start.entries).get("under_way", {})
    entries = {name: value for name, value in start.entries.items() if name != f"{CONTROLLER}under_way"}
    kept = {"under_way": {"on_the_way": under_way["on_the_way"]}} if "on_the_way" in under_way else {}
    return _described(with_controller_state(replace(start, entries=entries), fault=fault.to_json(), **kept))


def _clock_s(start: StartState) -> float:
    """Simulated time at the incident's t0."""
    return float(start.entries["time"].item() - (start.provenance.get("time_s") or 0.0))


def _described(start: StartState) -> StartState:
    causes, name = causes_of(start), fault_of(start).name
    title = ", ".join(dict.fromkeys(each.kind for each in causes)) if causes and name == NO_FAULT.name else name
    return replace(start, provenance=start.provenance | {"fault": title, "causes": [each.as_json() for each in causes]})


def _recorded_memory(signals: Signals, time_ns: int) -> dict[str, Any]:
    """The memory that the last policy step up to a window time holds, by field. What is not finite is left out."""
    steps = signals.source("policy_step")
    if steps is None:
        return {}
    recent = np.flatnonzero((steps.time_ns <= time_ns) & (steps.time_ns > time_ns - MAX_AGE_NS))
    if not recent.size:
        return {}
    fields = {name: np.array(getattr(steps.messages[recent[-1]], name), np.float64) for name in MEMORY}
    return {name: values.tolist() for name, values in fields.items() if values.size and np.isfinite(values).all()}
