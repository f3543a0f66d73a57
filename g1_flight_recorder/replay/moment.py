"""Any moment of an incident as a state of the simulated G1, with its controller's memory and its fault."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any

from g1_common.errors import G1Error
from g1_flight_recorder.bundle import Bundle
from g1_flight_recorder.replay.estimate import MODEL_DIFFERENCES, estimate, measured_span_ns
from g1_flight_recorder.replay.recording import SimRecording, follow
from g1_flight_recorder.sim.controller import HISTORY_NS
from g1_flight_recorder.sim.observation import Memory
from g1_flight_recorder.sim.plugin import plugin_state
from g1_flight_recorder.sim.records import CONTROL_PERIOD_NS, ImuReading, JointReading, Vector
from g1_flight_recorder.sim.world import STEPS_PER_TICK, World
from g1_state_tools.lanes.mujoco_state import save_state

MAX_TICKS_FROM_KEYFRAME = 60 * 10**9 // CONTROL_PERIOD_NS


@dataclass(frozen=True)
class SimState:
    """The robot on a tick boundary, before that tick's command.

    Attributes:
        time_ns: When it is, on the bundle's window clock.
        time_s: The same in seconds from t0.
        world: The physics, the drive in force and the fault. It is the caller's to step.
        readings: What the controller had been sent in the ticks before, oldest first.
        estimated: It comes from measurements, not from a keyframe.
        assumptions: All that was not recorded or is different here, in sentences. With none, it is exact.
    """

    time_ns: int
    time_s: float
    world: World
    memory: Memory
    readings: list[ImuReading | JointReading] = field(default_factory=list)
    estimated: bool = False
    assumptions: list[str] = field(default_factory=list)

    @property
    def state(self) -> Vector:
        """MuJoCo's state vector, for the model of `load_model`."""
        return save_state(self.world.model, self.world.data)

    @property
    def plugin_state(self) -> dict[str, Any]:
        """The state of a `G1Plugin`."""
        return plugin_state(self.memory, self.world.drive, self.world.fault, self.readings)


def usable_range_s(bundle: Bundle) -> tuple[float, float]:
    """The first and the last time, in seconds from t0, that `moment_at` takes.

    Raises:
        G1Error: The bundle has neither keyframes nor a G1's measurements.
    """
    first_ns, last_ns = _span_ns(SimRecording(bundle))
    return (first_ns - bundle.signals.t0_ns) / 1e9, (last_ns - bundle.signals.t0_ns) / 1e9


def moment_at(bundle: Bundle, time_s: float) -> SimState:
    """The moment at a time in seconds from t0.

    With keyframes it is exact, and lies at the last control tick at or before that time. Without, it is estimated.

    Raises:
        G1Error: The time is outside `usable_range_s`, or the records that it needs were lost.
    """
    recording, t0_ns = SimRecording(bundle), bundle.signals.t0_ns
    first_ns, last_ns = _span_ns(recording)
    if not (math.isfinite(time_s * 1e9) and first_ns <= (time_ns := t0_ns + round(time_s * 1e9)) <= last_ns):
        # Rounded inward, so that both ends can be typed as they are shown.
        first_s, last_s = -((t0_ns - first_ns) // 10**6) / 1e3, (last_ns - t0_ns) // 10**6 / 1e3
        raise G1Error(f"{bundle.path} has no state at {time_s:+g} s. It has from {first_s:+g} s to {last_s:+g} s.")
    if recording.keyframes:
        return _restored(recording, time_ns // CONTROL_PERIOD_NS)
    world, memory, assumed = estimate(bundle.signals, time_ns)
    return SimState(time_ns, (time_ns - t0_ns) / 1e9, world, memory, [], True, [*assumed, *MODEL_DIFFERENCES])


def _span_ns(recording: SimRecording) -> tuple[int, int]:
    if not recording.keyframes:
        try:
            return measured_span_ns(recording.signals)
        except G1Error as error:
            raise G1Error(f"{recording.bundle.path}: {error}") from None
    first = min(recording.steps, default=math.inf)
    ticks = [keyframe.physics_step // STEPS_PER_TICK for keyframe in recording.keyframes]
    first = max(first, ticks[0])
    if first > max(recording.steps, default=-1):
        raise G1Error(f"{recording.bundle.path} has keyframes, but no policy step that gives the controller's memory.")
    return int(first) * CONTROL_PERIOD_NS, max(recording.steps) * CONTROL_PERIOD_NS


def _restored(recording: SimRecording, tick: int) -> SimState:
    time_ns, until_step = tick * CONTROL_PERIOD_NS, tick * STEPS_PER_TICK
    time_s = (time_ns - recording.signals.t0_ns) / 1e9
    keyframe = next(frame for frame in reversed(recording.keyframes) if frame.physics_step <= until_step)
    if until_step - keyframe.physics_step > MAX_TICKS_FROM_KEYFRAME * STEPS_PER_TICK:
        raise G1Error(f"{recording.bundle.path} has no keyframe in the minute before {time_s:+.3f} s.")
    world, assumed = recording.world(keyframe)
    for _ in follow(recording.commands, world, until_step - world.physics_step):
        pass
    memory = recording.memory(tick)
    if memory is None:
        raise G1Error(f"{recording.bundle.path} lost the policy step at {time_s:+.3f} s. Choose another time.")
    return SimState(time_ns, time_s, world, memory, _held_readings(recording, time_ns), False, assumed)


def _held_readings(recording: SimRecording, time_ns: int) -> list[ImuReading | JointReading]:
    """The controller takes each sensor's last reading of a period, and keeps the newest however old it gets."""
    newest_ns = [
        int(source.time_ns[source.time_ns < time_ns].max(initial=0))
        for role in ("imu", "joints")
        if (source := recording.signals.source(role))
    ]
    recent = recording.readings(min([time_ns - HISTORY_NS, *newest_ns]) - 1, time_ns)
    last = {(type(reading), -reading.capture_ns // CONTROL_PERIOD_NS): reading for reading in recent}
    return [reading for reading in last.values() if reading.capture_ns < time_ns]
