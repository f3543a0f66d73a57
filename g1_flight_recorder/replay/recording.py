"""What a bundle of the simulated robot holds for running it again, by physics step and by tick."""

from __future__ import annotations

from collections import defaultdict
from functools import cached_property
from typing import Any

import numpy as np

from g1_common.errors import G1Error
from g1_flight_recorder.bundle import Bundle
from g1_flight_recorder.cdr.encode import stamp_ns
from g1_flight_recorder.sim.controller import VelocityTrack
from g1_flight_recorder.sim.records import PHYSICS_STEP_NS, Command, Drive, ImuReading, JointReading, Script, Vector
from g1_flight_recorder.sim.world import World


class SimRecording:
    """The run that was in control at t0. In a bundle with keyframes, window time is simulated time.

    Attributes:
        keyframes: The decoded Keyframe messages, oldest first.
        steps: The decoded PolicyStep messages, by tick.
    """

    def __init__(self, bundle: Bundle) -> None:
        self.bundle, self.signals = bundle, bundle.signals
        self.keyframes = sorted(self.signals.messages("keyframe"), key=lambda keyframe: keyframe.physics_step)
        identity = bundle.manifest.identity
        steps = self.signals.messages("policy_step") if self.keyframes else []
        self.steps = {step.tick: step for step in steps if not identity or step.run_id == identity.run_id}

    def restore(self, world: World, keyframe: Any) -> list[str]:
        """Put a world in the state of one of the keyframes. Returns why it won't move exactly as the recorded one did.

        Raises:
            G1Error: The keyframe is not one of our simulator.
        """
        differences = []
        try:
            if keyframe.simulator != "mujoco":
                raise G1Error(f"Its simulator is {keyframe.simulator[:40]!r}, not mujoco.")
            world.restore(keyframe)
            if world.physics_step != keyframe.physics_step or stamp_ns(keyframe) != world.now_ns:
                raise G1Error(f"The keyframe of step {keyframe.physics_step} holds the state of {world.physics_step}.")
        except G1Error as error:
            raise G1Error(
                f"{self.bundle.path}: only keyframes of our own simulator can be run again. {error}"
            ) from None
        if keyframe.simulator_version != (version := world.keyframe()["simulator_version"]):
            differences.append(
                f"It was recorded with MuJoCo {keyframe.simulator_version[:40]} and runs on {version}, "
                "so the motion drifts from the recorded one."
            )
        if keyframe.model_sha256 != world.model_sha256:
            differences.append(
                f"It was recorded on the model {keyframe.model_sha256[:12]} and runs on {world.model_sha256[:12]}, "
                "whose physics differ."
            )
        return differences

    @cached_property
    def commands(self) -> Script:
        """The recorded commands, each at its acknowledged step.

        An ack stands in for a command that was not recorded, and a command's own stamp for a missing ack.
        """
        by_step, sent = defaultdict(list), dict(self._sent)
        acks = self.signals.messages("ack")
        for ack in acks:
            name = (ack.controller, ack.run_id, ack.tick)
            message = sent.pop(name, ack)
            by_step[ack.physics_step].append((Command(*name, Drive.of(message)), message is ack))
        # A command that was still on its way at the end never took effect.
        last_tick = max((ack.tick for ack in acks if ack.run_id), default=np.inf)
        for name, message in sent.items():
            if message.tick <= last_tick or not self._delayed:
                by_step[stamp_ns(message) // PHYSICS_STEP_NS].append((Command(*name, Drive.of(message)), False))
        return dict(by_step)

    def on_the_way(self, step: int) -> list[tuple[int, Command]]:
        """The commands that were sent before a physics step and take effect at or after it, each with its step."""
        return [
            (ack.physics_step, Command(*name, Drive.of(self._sent[name])))
            for ack in self.signals.messages("ack")
            if (name := (ack.controller, ack.run_id, ack.tick)) in self._sent
            and stamp_ns(self._sent[name]) < step * PHYSICS_STEP_NS <= ack.physics_step * PHYSICS_STEP_NS
        ]

    def memory(self, tick: int) -> Vector | None:
        """The controller's state before a tick, or None if no recorded step tells."""
        later = min((known for known in self.steps if known >= tick), default=None)
        earlier = max((known for known in self.steps if known < tick), default=None)
        if later is None:
            return None
        # A controller that stalled has kept its memory, and one whose steps were lost has not.
        stalled = earlier is not None and self.steps[earlier].episode_step + 1 == self.steps[later].episode_step
        return np.array(self.steps[later].controller_state, np.float64) if later == tick or stalled else None

    def velocities(self, period_ns: int) -> VelocityTrack | None:
        """The velocity commands in the controller's states, if they change."""
        states = {
            tick * period_ns: step.controller_state[len(step.raw_action) + 1 :][:3] for tick, step in self.steps.items()
        }
        if len({tuple(velocity) for velocity in states.values()}) < 2:
            return None
        return VelocityTrack(np.array(sorted(states)), np.array([states[time_ns] for time_ns in sorted(states)]))

    def readings(self, after_ns: int, until_ns: int) -> list[ImuReading | JointReading]:
        """The recorded readings in (after_ns, until_ns], each sensor's oldest first."""
        found: list[ImuReading | JointReading] = []
        for role, kind in (("imu", ImuReading), ("joints", JointReading)):
            if source := self.signals.source(role):
                rows = ((source.time_ns > after_ns) & (source.time_ns <= until_ns)).nonzero()[0]
                found += [kind.of(source.schema.decode(source.columns.payloads[row])) for row in rows]
        return found

    @cached_property
    def _sent(self) -> dict[tuple[str, str, int], Any]:
        return {(m.controller, m.run_id, m.tick): m for m in self.signals.messages("command") if len(m.position)}

    @cached_property
    def _delayed(self) -> bool:
        return any("actuator_latency" in keyframe.fault_state for keyframe in self.keyframes[:1])
