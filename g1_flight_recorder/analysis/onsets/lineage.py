"""One control tick: what it saw, what it commanded, and what became of that."""

from __future__ import annotations

from typing import Any

import numpy as np

from g1_common.errors import G1Error
from g1_flight_recorder.analysis.derived import column_names
from g1_flight_recorder.analysis.onsets.moments import on_clock
from g1_flight_recorder.analysis.reading import Reading
from g1_flight_recorder.cdr.encode import stamp_ns
from g1_flight_recorder.signals.inferred_ack import infer_acks
from g1_flight_recorder.signals.roles.control import tells_capture

SOURCES = ("none", "baseline", "candidate", "damping")
# For the signals whose values stand for states, the name of each value from 0.
STATE_NAMES = {"authority_state": ("waiting", "granted", "revoked"), "action_source": SOURCES}
ACTIONS = ("raw_action", "composed_action", "applied_action")


def lineage(reading: Reading, tick: int) -> dict[str, Any]:
    """What `timeline --tick` says. Times are in seconds from the trigger, and None where they were not recorded.

    Raises:
        G1Error: The bundle has no such tick.
    """
    steps = reading.recorded.source("policy_step")
    if not steps:
        raise G1Error(
            f"{reading.bundle.path} has no policy steps, so it has no ticks. "
            "A controller gives them by publishing /policy_step, for instance through the tap."
        )
    with reading.attempt(f"tick {tick}"):
        ticks = steps.columns["tick"].tolist()
        # After a restart a number can come twice.
        rows = sorted(
            np.flatnonzero([each == tick for each in ticks]), key=lambda row: abs(steps.time_ns[row] - reading.t0_ns)
        )
        if rows:
            return _describe(reading, steps.messages[rows[0]], int(steps.time_ns[rows[0]]))
        last = ticks[max(int((steps.time_ns <= reading.t0_ns).sum()) - 1, 0)]
        missing = f" ({tick} is in a gap)" if min(ticks) < tick < max(ticks) else ""
        reading.notes.append(
            f"There is no tick {tick}. The bundle has {min(ticks)} to {max(ticks)}{missing}, "
            f"and the last tick up to the trigger is {last}."
        )
    raise G1Error(reading.notes[-1])


def _describe(reading: Reading, step: Any, window_ns: int) -> dict[str, Any]:
    began_ns = stamp_ns(step)
    start = on_clock(reading, step.clock_id, began_ns, window_ns)

    def seconds(own_ns: int) -> float | None:
        return reading.seconds(start.time_ns + own_ns - began_ns) if own_ns else None

    used_ns = step.estimate_ns or began_ns
    inputs = []
    for record in step.inputs:
        captured = tells_capture(step.clock_id, record.clock_id, record.capture_ns)
        since_ns = record.capture_ns if captured else record.receive_ns
        inputs.append(
            {
                "topic": record.topic,
                "sequence": record.sequence or None,
                "clock_id": record.clock_id,
                "capture_ns": record.capture_ns,
                "received_s": seconds(record.receive_ns),
                "age_s": (used_ns - since_ns) / 1e9 if since_ns or captured else None,
                "age_since": "capture" if captured else "arrival",
                "in_bundle": _is_held(reading, record),
            }
        )
    joints: dict[str, dict[str, float]] = {}
    for name in ACTIONS:
        signal = reading.signal(name)
        for joint, value in zip(column_names(signal) if signal else (), getattr(step, name).tolist(), strict=False):
            joints.setdefault(joint, {})[name] = value
    return {
        "incident_id": reading.manifest.incident_id,
        "tick": step.tick,
        "run_id": step.run_id,
        "policy": step.policy,
        "source": SOURCES[step.source] if step.source < len(SOURCES) else str(step.source),
        "alpha": step.alpha,
        "authority_epoch": step.authority_epoch,
        "clock_id": step.clock_id,
        "clock_synchronised": bool(np.isfinite(start.uncertainty_ns)),
        "time_s": reading.seconds(start.time_ns),
        "inputs": inputs,
        "estimated_s": seconds(step.estimate_ns),
        "sent_s": seconds(step.send_ns),
        "ack": _ack(reading, step, start.time_ns + (step.send_ns or began_ns) - began_ns),
        "joints": [{"joint": joint, **{name: row.get(name) for name in ACTIONS}} for joint, row in joints.items()],
    }


def _is_held(reading: Reading, record: Any) -> bool | None:
    """Whether the record itself is in the bundle. None where there is nothing to know it by."""
    source = reading.sources.get("/" + record.topic.lstrip("/"))
    if not source:
        return False
    return bool(record.capture_ns in source.capture_ns) if source.capture_ns is not None and record.capture_ns else None


def _ack(reading: Reading, step: Any, sent_ns: int) -> dict[str, Any] | None:
    if acks := reading.recorded.source("ack"):
        for ack, window_ns in zip(acks.messages, acks.time_ns.tolist(), strict=True):
            if (ack.run_id, ack.tick) == (step.run_id, step.tick):
                time_ns = on_clock(reading, ack.clock_id, stamp_ns(ack), window_ns).time_ns
                return {"time_s": reading.seconds(time_ns), "inferred": ack.inferred, "physics_step": ack.physics_step}
        return None
    inferred, targets = infer_acks(reading.recorded), reading.recorded.get("commanded_position")
    if not inferred or not targets:
        return None
    # A command with no tick of its own is known by its time, and by carrying this tick's targets.
    rows = np.flatnonzero(abs(inferred.time_ns - sent_ns) < 50_000_000)
    applied = reading.signal("applied_action")
    wanted = dict(zip(applied.labels if applied else (), step.applied_action.tolist(), strict=False))
    if columns := [column for column, joint in enumerate(targets.labels) if joint in wanted]:
        values = [wanted[targets.labels[column]] for column in columns]
        rows = rows[np.isclose(targets.values[rows][:, columns], values, atol=1e-5).all(axis=1)]
    for row in sorted(rows, key=lambda row: abs(inferred.time_ns[row] - sent_ns))[:1]:
        if inferred.values[row, 0] == 1:
            return {"time_s": inferred.time_s[row] + inferred.values[row, 1], "inferred": True, "physics_step": None}
    return None
