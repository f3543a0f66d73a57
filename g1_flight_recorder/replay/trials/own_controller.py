"""Hands a start state of the G1 to a controller other than the demo's."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from g1_common.errors import G1Error
from g1_flight_recorder.replay.estimate import MAX_AGE_NS
from g1_flight_recorder.signals import Signals
from g1_state_tools.lanes import StartState
from g1_state_tools.lanes.backend import as_lane_error
from g1_state_tools.lanes.mujoco_backend import CONTROLLER, MuJoCoBackend, with_controller_state

MEMORY = ("controller_state", "recurrent_state")


def recorded_memory(signals: Signals, time_ns: int) -> dict[str, list[float]]:
    """The memory that the last policy step up to a window time holds, by field. What is not finite is left out."""
    steps = signals.source("policy_step")
    if steps is None:
        return {}
    recent = np.flatnonzero((steps.time_ns <= time_ns) & (steps.time_ns > time_ns - MAX_AGE_NS))
    if not recent.size:
        return {}
    fields = {name: np.array(getattr(steps.messages[recent[-1]], name), np.float64) for name in MEMORY}
    return {name: values.tolist() for name, values in fields.items() if values.size and np.isfinite(values).all()}


def for_controller(start: StartState, backend: MuJoCoBackend) -> StartState:
    """The physics of `start` under a new controller, which takes the recorded memory for the keys in MEMORY.

    Raises:
        G1Error: The controller has such a key, and the incident has nothing of that size for it.
    """
    with as_lane_error("The controller's get_state"):
        state = backend.controller.get_state()
    for name in state.keys() & MEMORY:
        own, recorded = np.asarray(state[name]), np.array(start.provenance.get("memory", {}).get(name, []))
        if own.size != recorded.size:
            raise G1Error(
                f"The controller's {name} has {own.size} values, and the incident recorded {recorded.size} usable "
                "ones at this moment. To begin without the recorded memory, give that key another name."
            )
        state[name] = recorded.reshape(own.shape).astype(own.dtype)
    physics = {name: value for name, value in start.entries.items() if not name.startswith(CONTROLLER)}
    # Only the demo's controller runs a fault's schedule, so a push that is under way would never end.
    if "xfrc_applied" in physics:
        physics["xfrc_applied"] = np.zeros_like(physics["xfrc_applied"])
    return with_controller_state(replace(start, entries=physics), **state)
