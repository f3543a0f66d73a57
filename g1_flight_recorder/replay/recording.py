"""What a bundle of the simulated G1 holds for running it again, by physics step and by tick."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from typing import Any

from g1_common.errors import G1Error
from g1_flight_recorder.bundle import Bundle
from g1_flight_recorder.cdr.encode import stamp_ns
from g1_flight_recorder.sim.model import PHYSICS_STEP_NS
from g1_flight_recorder.sim.observation import Memory
from g1_flight_recorder.sim.records import Command, Drive, ImuReading, JointReading
from g1_flight_recorder.sim.world import Ack, World

# By physics step, the commands that take effect, and whether a fault's effect is in them already.
Script = dict[int, list[tuple[Command, bool]]]


def follow(script: Script, world: World, steps: int) -> Iterator[Ack | None]:
    """Step `world` under a script. As `World.run_tick` does, it yields each Ack, and None after each step."""
    for _ in range(steps):
        for command, as_applied in script.get(world.physics_step, ()):
            ack = world.apply(command)
            if as_applied:
                world.drive, ack = command.drive, ack._replace(command=command)
            yield ack
        world.step()
        yield None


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
        steps = self.signals.messages("policy_step")
        self.steps = {step.tick: step for step in steps if not identity or step.run_id == identity.run_id}

    def world(self, keyframe: Any) -> tuple[World, list[str]]:
        """A world in the state of one of the keyframes, and why it won't move exactly as the recorded one did.

        Raises:
            G1Error: The keyframe is not one of the simulated G1.
        """
        world, differences = World(), []
        try:
            if keyframe.simulator != "mujoco":
                raise G1Error(f"Its simulator is {keyframe.simulator[:40]!r}, not mujoco.")
            world.restore(keyframe)
            if world.physics_step != keyframe.physics_step or stamp_ns(keyframe) != world.now_ns:
                raise G1Error(f"The keyframe of step {keyframe.physics_step} holds the state of {world.physics_step}.")
        except G1Error as error:
            raise G1Error(f"{self.bundle.path}: only keyframes of the simulated G1 can be run again. {error}") from None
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
        return world, differences

    @cached_property
    def commands(self) -> Script:
        """The recorded commands, each at its acknowledged step.

        An ack stands in for a command that was not recorded, and a command's own stamp for a missing ack.
        """
        sent = {(m.controller, m.run_id, m.tick): m for m in self.signals.messages("command") if len(m.position)}
        by_step = defaultdict(list)
        for ack in self.signals.messages("ack"):
            name = (ack.controller, ack.run_id, ack.tick)
            message = sent.pop(name, ack)
            by_step[ack.physics_step].append((Command(*name, Drive.of(message)), message is ack))
        for name, message in sent.items():
            by_step[stamp_ns(message) // PHYSICS_STEP_NS].append((Command(*name, Drive.of(message)), False))
        return dict(by_step)

    def memory(self, tick: int) -> Memory | None:
        """The controller's memory before a tick, or None if no recorded step tells."""
        later = min((known for known in self.steps if known >= tick), default=None)
        earlier = max((known for known in self.steps if known < tick), default=None)
        if later is None:
            return None
        memory = Memory.from_vector(self.steps[later].controller_state)
        # A controller that stalled has kept its memory, and one whose steps were lost has not.
        stalled = earlier is not None and self.steps[earlier].episode_step + 1 == self.steps[later].episode_step
        return memory if later == tick or stalled else None

    def readings(self, after_ns: int, until_ns: int) -> list[ImuReading | JointReading]:
        """The recorded readings in (after_ns, until_ns], each sensor's oldest first."""
        found: list[ImuReading | JointReading] = []
        for role, kind in (("imu", ImuReading), ("joints", JointReading)):
            if source := self.signals.source(role):
                rows = ((source.time_ns > after_ns) & (source.time_ns <= until_ns)).nonzero()[0]
                found += [kind.of(source.schema.decode(source.columns.payloads[row])) for row in rows]
        return found
