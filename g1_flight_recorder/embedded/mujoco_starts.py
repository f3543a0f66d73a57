"""Start states from a bundle of a Gymnasium MuJoCo environment, for that environment's own model."""

from __future__ import annotations

import json
from collections.abc import Sequence

import numpy as np

from g1_common.errors import G1Error
from g1_flight_recorder.bundle import Bundle
from g1_flight_recorder.bundle.files import MCAP
from g1_flight_recorder.embedded.names import MUJOCO_STATE
from g1_flight_recorder.signals.named import Source
from g1_state_tools.store.start_state import Scene, StartState

USUAL_S = -1.0
_PARTIAL = "Only positions and velocities were read, since the environment ran in another process."


def mujoco_states(bundle: Bundle) -> Source | None:
    """The channel with the simulator's states, if the wrapper has recorded any."""
    return next((each for each in bundle.signals.sources if each.topic == f"/{MUJOCO_STATE}" and each.columns), None)


def model_start_states(bundle: Bundle, source: Source, times_s: Sequence[float]) -> list[StartState]:
    """The last state up to each time from t0. With no times, the state at -1 s, or the first of a shorter episode.

    Raises:
        G1Error: A time is outside the bundle, or its state is not finite.
    """
    recorded_s, manifest = (source.time_ns - bundle.signals.t0_ns) / 1e9, bundle.manifest
    try:
        model = json.loads(source.messages[0].extra_state)
        scene, sizes, whole = Scene(**model["scene"]), dict(model["parts"]), bool(model["whole"])
        ends = np.cumsum(list(sizes.values()))[:-1]
    except (ValueError, LookupError, TypeError):
        raise G1Error(f"{bundle.path} doesn't say which model the states on {source.topic} belong to.") from None
    states = []
    for time_s in times_s or [max(USUAL_S, recorded_s[0])]:
        if not recorded_s[0] - 1e-9 <= time_s <= recorded_s[-1] + 1e-9:
            raise G1Error(
                f"{bundle.path} has no state at {time_s:+g} s. "
                f"Choose a time from {recorded_s[0]:+g} s to {recorded_s[-1]:+g} s."
            )
        row = int(np.searchsorted(recorded_s, time_s + 1e-9)) - 1
        state = np.array(source.messages[row].state, np.float64)
        if not np.isfinite(state).all():
            raise G1Error(f"The state at {time_s:+g} s in {bundle.path} is not finite. Choose an earlier time.")
        provenance = {
            "incident_id": manifest.incident_id,
            "incident_sha256": next(file.sha256 for file in manifest.files if file.name == MCAP),
            "time_s": float(recorded_s[row]),
            "estimated": not whole,
            "assumptions": [] if whole else [_PARTIAL],
            "fault": "none",
        }
        states.append(StartState(scene, dict(zip(sizes, np.split(state, ends), strict=True)), {}, provenance))
    return states
