"""Moments of an incident as start states for a MuJoCo lane."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from g1_flight_recorder.bundle import Bundle, BundleError
from g1_flight_recorder.bundle.files import MCAP, file_problems
from g1_flight_recorder.replay.lane import g1
from g1_flight_recorder.replay.moment import SimState, moment_at
from g1_flight_recorder.replay.trials.own_controller import recorded_memory
from g1_flight_recorder.sim.faults import NO_FAULT
from g1_state_tools.lanes import StartState
from g1_state_tools.lanes.mujoco_backend import with_controller_state
from g1_state_tools.lanes.mujoco_state import restore_state


def start_states(bundle: Bundle, times_s: Iterable[float]) -> list[StartState]:
    """The G1 at each time from t0, with its controller's memory and any simulated fault.

    Raises:
        G1Error: The bundle's files differ from their hashes, or it has no state at one of the times.
    """
    if problems := file_problems(bundle.path, bundle.manifest):
        raise BundleError(f"{bundle.path} is not as it was recorded: {'; '.join(problems)}.")
    backend, states = g1(), []
    for time_s in times_s:
        moment = moment_at(bundle, time_s)
        restore_state(backend.model, backend.data, moment.state)
        backend.controller.set_state(moment.plugin_state)
        states.append(backend.start_state(_provenance(bundle, moment)))
    return states


def without_fault(start: StartState) -> StartState:
    """The same moment, from which on nothing disturbs the robot."""
    changed = with_controller_state(start, fault=NO_FAULT.to_json())
    return replace(changed, provenance=start.provenance | {"fault": NO_FAULT.name})


def _provenance(bundle: Bundle, moment: SimState) -> dict[str, Any]:
    manifest = bundle.manifest
    policies = manifest.identity.policies if manifest.identity else []
    return {
        "incident_id": manifest.incident_id,
        "incident_sha256": next(file.sha256 for file in manifest.files if file.name == MCAP),
        "policy_sha256": policies[0].checkpoint_sha256 if policies else None,
        "time_s": moment.time_s,
        "fault": moment.world.fault.name,
        "estimated": moment.estimated,
        "assumptions": moment.assumptions,
        "memory": recorded_memory(bundle.signals, moment.time_ns),
    }
