"""A state of the simulated G1 from what a real one measures, with all that had to be assumed."""

from __future__ import annotations

from typing import Any

import numpy as np

from g1_common.errors import G1Error
from g1_flight_recorder.signals import Signals
from g1_flight_recorder.signals.shared_topic import with_whole_rows
from g1_flight_recorder.sim.observation import ACTION_SCALE, GAIT_PERIOD_S, OBSERVATION_SIZE, STAND, Memory
from g1_flight_recorder.sim.placement import place_base
from g1_flight_recorder.sim.records import CONTROL_PERIOD_NS, DEFAULT_POSE, G1, Drive, Vector
from g1_flight_recorder.sim.world import World

# A sample older than this says too little about a walking robot.
MAX_AGE_NS = 100_000_000
# How far the joint angles in an observation may be from the measured ones, if it has the demo policy's layout.
SAME_LAYOUT_RAD = 0.1

MODEL_DIFFERENCES = (
    "The model is the maker's 29-joint G1 with nominal masses, no payload and no hands, on a flat, rigid floor.",
    "Its motors are ideal: they give the commanded torque up to their limit, with no delay, backlash or heat.",
    "Its sensors have no noise, bias or delay.",
    "Nothing outside acts on it: a push, a slip, a tether or a failing motor is not in the recording.",
)

_NEEDED = ("joint_position", "orientation")
_LEGS = G1.joint_names[:4] + G1.joint_names[6:10]


def measured_span_ns(signals: Signals) -> tuple[int, int]:
    """The first and the last window time for which a state can be estimated.

    Raises:
        G1Error: The recording lacks the orientation or the G1's joints.
    """
    if missing := [name for name in _NEEDED if name not in signals]:
        raise G1Error(f"There are no keyframes, and no {' and no '.join(missing)} to estimate a state from.")
    if missing := [name for name in _LEGS if name not in signals["joint_position"].labels]:
        raise G1Error(
            f"There are no keyframes, and joint_position has no {missing[0]}. A state can be estimated only for a G1."
        )
    times_ns = [signals[name].time_ns for name in _NEEDED]
    return int(max(times.min() for times in times_ns)), int(min(times.max() for times in times_ns))


def latest(signals: Signals, name: str, time_ns: int) -> Vector | None:
    """The newest finite sample at or before a time, unless it is too old. Only the G1's own joints need be finite."""
    if name not in signals:
        return None
    signal, _ = with_whole_rows(signals[name], signals)
    rows = np.flatnonzero((signal.time_ns <= time_ns) & (signal.time_ns >= time_ns - MAX_AGE_NS))
    needed = [column for column, label in enumerate(signal.labels) if label in G1.joint_names] or slice(None)
    finite = (row for row in rows[::-1] if np.isfinite(signal.values[row, needed]).all())
    return next((np.array(signal.values[row], np.float64) for row in finite), None)


def drives(signals: Signals, after_ns: int, until_ns: int, otherwise: Drive) -> list[tuple[int, Drive]]:
    """The finite commands in (after_ns, until_ns], with their times. What they leave out is taken from `otherwise`."""
    ways = [[f"{prefix}_{name}" for name in Drive._fields] for prefix in ("commanded", "acked")] + [["applied_action"]]
    names = next((way for way in ways if way[0] in signals and set(signals[way[0]].labels) & set(G1.joint_names)), None)
    if not names:
        return []
    first = signals[names[0]]
    rows = np.flatnonzero((first.time_ns > after_ns) & (first.time_ns <= until_ns))
    values = np.tile(np.array(otherwise), (len(rows), 1, 1))
    for field, signal in enumerate(map(signals.get, names)):
        if signal and signal.topic == first.topic:
            joints = [name for name in signal.labels if name in G1.joint_names]
            recorded = signal.values[rows][:, [signal.labels.index(name) for name in joints]]
            values[:, field, [G1.joint_names.index(name) for name in joints]] = recorded
    timed = zip(first.time_ns[rows].tolist(), values, strict=True)
    return [(time_ns, Drive(*drive)) for time_ns, drive in timed if np.isfinite(drive).all()]


def estimate(signals: Signals, time_ns: int) -> tuple[World, Memory, list[str]]:
    """The world and the controller's memory at a window time, and what was assumed. The world's time is 0.

    Raises:
        G1Error: The joints or the orientation were not measured shortly before that time.
    """
    measured = {name: latest(signals, name, time_ns) for name in (*_NEEDED, "joint_velocity", "angular_velocity")}
    quaternion, gyro, speeds = measured["orientation"], measured["angular_velocity"], measured["joint_velocity"]
    if measured["joint_position"] is None or quaternion is None or not quaternion.any():
        raise G1Error(
            f"The joints and the orientation were not both measured in the {MAX_AGE_NS / 1e9:g} s before "
            f"{(time_ns - signals.t0_ns) / 1e9:+.3f} s. Choose another time."
        )
    world = World()
    data, assumed = world.data, ["The orientation is that of the pelvis, and the floor is level."]
    data.qpos[3:7] = quaternion / np.linalg.norm(quaternion)
    data.qpos[7:] = G1.in_joint_order(measured["joint_position"], signals["joint_position"].labels, DEFAULT_POSE)
    data.qvel[3:6] = 0 if gyro is None else gyro
    data.qvel[6:] = 0 if speeds is None else G1.in_joint_order(speeds, signals["joint_velocity"].labels)
    assumed += [f"{name} was not measured, and is zero." for name, value in measured.items() if value is None]
    if absent := [name for name in G1.joint_names if name not in signals["joint_position"].labels]:
        assumed.append(f"These joints were not measured, and rest in their default pose: {', '.join(absent)}.")
    assumed += place_base(world, latest(signals, "base_velocity", time_ns))

    hold = Drive.to_pose(data.qpos[7:].copy())
    sent = drives(signals, time_ns - MAX_AGE_NS, time_ns - 1, hold)
    world.drive = sent[-1][1] if sent else hold
    if not sent:
        assumed.append("No command was recorded at that time, so the motors hold the measured pose.")
    memory, recalled = _memory(signals, time_ns, world)
    return world, memory, assumed + recalled


def walking_memory(step: Any, position: Vector) -> Memory | None:
    """The memory inside a policy step's observation, if that is laid out as the demo's policy takes it."""
    seen = np.array(step.observation, np.float64)
    if (command := velocity_command(step)) is None or not np.isfinite(seen).all():
        return None
    last_action, _, cosine, angles, _, sine = np.split(seen, [29, 35, 37, 66, 98])
    if abs(angles + DEFAULT_POSE - position).max() > SAME_LAYOUT_RAD:
        return None
    turns = np.arctan2(sine[0], cosine[0]) / (2 * np.pi) % 1
    return Memory(last_action, round(turns * GAIT_PERIOD_S * 1e9 / CONTROL_PERIOD_NS), command)


def velocity_command(step: Any) -> Vector | None:
    """The wanted velocity in an observation of that layout, as Memory holds it."""
    command = np.array(step.observation[[33, 34, 32]]) if len(step.observation) == OBSERVATION_SIZE else None
    return command if command is not None and np.isfinite(command).all() else None


def _memory(signals: Signals, time_ns: int, world: World) -> tuple[Memory, list[str]]:
    if (steps := signals.source("policy_step")) is not None:
        row = int(abs(steps.time_ns - time_ns).argmin())
        near = abs(steps.time_ns[row] - time_ns) <= CONTROL_PERIOD_NS
        if near and (memory := walking_memory(steps.messages[row], world.data.qpos[7:])):
            return memory, ["The previous action, the gait phase and the velocity command are the nearest tick's."]
    return Memory((world.drive.position - DEFAULT_POSE) / ACTION_SCALE, 0, STAND), [
        "No tick shows the memory of a controller like the demo's. The previous action is the one that gives the "
        "targets in force, the gait phase is zero, and the velocity command is to stand."
    ]
