"""What parity rebuilt, as signals that are marked as inferred."""

from __future__ import annotations

import numpy as np

from g1_flight_recorder.policy.changes import term_labels
from g1_flight_recorder.policy.observation import ObservationBuilder
from g1_flight_recorder.replay.parity.wire.result import WireParity
from g1_flight_recorder.signals import Signal


def inferred_signals(parity: WireParity) -> dict[str, Signal]:
    """The signals that a tap would have given, for the ticks that match. Empty if none does.

    They are `observation`, `raw_action`, `sensor_age` and, for a policy that has one, `velocity_command`.
    """
    if parity.rebuild is None:
        return {}
    deployment, topic = parity.as_run, parity.rebuild.wire.signals["commanded_position"].topic
    quantities = {
        "observation": (parity.observations, observation_labels(parity.rebuild.builder), ""),
        "raw_action": (parity.actions, deployment.action_joints, ""),
        "sensor_age": (parity.sensor_ages_s, (), "s"),
        "velocity_command": (parity.commands, ("forward", "leftward", "yaw_rate"), ""),
    }
    found = {}
    for name, (values, labels, unit) in quantities.items():
        rows = parity.matched & np.isfinite(values.reshape(len(values), -1)).all(axis=1)
        if rows.any():
            times = parity.time_ns[rows], parity.time_s[rows]
            found[name] = Signal(name, *times, values[rows], labels, unit, topic, inferred=True)
    return found


def observation_labels(builder: ObservationBuilder) -> tuple[str, ...]:
    """A name for each value of the observation, such as `base_ang_vel[2]`, with `@-1` for a tick before."""
    terms = zip(term_labels(builder.deployment), builder.deployment.terms, strict=True)
    frame = [f"{label}[{place}]" for label, term in terms for place in range(len(term.scale))]
    places = zip(builder.columns, builder.lags, strict=True)
    return tuple(frame[column] + (f"@-{lag}" if lag else "") for column, lag in places)
