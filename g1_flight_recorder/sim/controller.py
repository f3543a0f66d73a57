"""The controller that runs a deployment: its policy as the candidate, the same told to stand as the baseline."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from g1_common.errors import G1Error
from g1_flight_recorder.cdr.encode import shipped_schema, stamp_ns
from g1_flight_recorder.message_codes import SOURCE_BASELINE, SOURCE_CANDIDATE
from g1_flight_recorder.policy.deployment import Deployment
from g1_flight_recorder.policy.observation import Memory, ObservationBuilder, PolicyTick, Sensors
from g1_flight_recorder.safety.arbiter import Arbiter, Decision, Grant
from g1_flight_recorder.sim import demo, reports
from g1_flight_recorder.sim import disturbances as kinds
from g1_flight_recorder.sim.disturbed import DisturbedController
from g1_flight_recorder.sim.faults import NO_FAULT, Fault
from g1_flight_recorder.sim.messages import Message
from g1_flight_recorder.sim.records import Command, Drive, ImuReading, JointReading, Vector, whole_steps_ns
from g1_flight_recorder.sim.reports import BASELINE, CANDIDATE, ControlTick

STAND = np.zeros(3)


class PastTicks(NamedTuple):
    """What a controller read and sent in the ticks before a moment, the oldest first. Any policy can take over from it.

    Attributes:
        tick: The number of the tick that follows, since the policy started.
        velocity: The velocity command at the moment.
    """

    orientation: Vector
    angular_velocity: Vector
    joint_position: Vector
    joint_velocity: Vector
    targets: Vector
    tick: float
    velocity: Vector

    def as_json(self) -> dict[str, Any]:
        """Plain values."""
        return {name: np.round(values, 7).tolist() for name, values in self._asdict().items()}

    @classmethod
    def from_json(cls, plain: Mapping[str, Any]) -> PastTicks:
        """The inverse of `as_json`."""
        arrays: dict[str, Any] = {name: np.array(plain[name], np.float64) for name in cls._fields}
        return cls(**arrays)._replace(tick=float(plain["tick"]))


class VelocityTrack(NamedTuple):
    """The velocity that an operator asks for from each time on: forward and leftward in m/s, and yaw in rad/s."""

    time_ns: Vector
    velocity: Vector

    def at(self, now_ns: int) -> Vector:
        """The one in force, or the first."""
        return np.asarray(self.velocity[max(int(np.searchsorted(self.time_ns, now_ns, "right")) - 1, 0)])


class SimController(DisturbedController):
    """Turns readings into a drive, once a tick.

    Args:
        deployment: None is the demo's.
        envelope: The least and greatest target of each joint. With one, an arbiter chooses between the candidate and
            the baseline as the authority says. With none, the baseline only steps in for an action that isn't finite.

    Attributes:
        velocity: The velocity command, which follows `track` if there is one.
        step: The last tick, or None if the policy was stalled in it.
        stood_in: Whether the baseline has had to step in for the policy's own failure, and not for the fault.
    """

    def __init__(
        self,
        deployment: Deployment | None = None,
        fault: Fault = NO_FAULT,
        envelope: tuple[Vector, Vector] | None = None,
        *,
        run_id: str = "run",
    ) -> None:
        self.deployment = deployment or demo.demo_deployment()
        self.policy = self.deployment.load_policy()
        self.builder = ObservationBuilder(self.deployment, self.policy)
        super().__init__(self.deployment.robot, fault, run_id)
        self._mistakes: list[kinds.ChangedDeployment] = []
        self._running, self.period_ns = self.builder, whole_steps_ns(self.deployment.period_ns)
        self.arbiter = envelope and Arbiter(*envelope, self.robot.joint_names, demo.CONTROLLER)
        self.memory, self.velocity = self.builder.start(), np.array(demo.WALK)
        self.track: VelocityTrack | None = None
        self.step: ControlTick | None = None
        self.stood_in, self._candidate_had_share = False, True

    def listen(self, now_ns: int, announced: Message | None) -> list[Message]:
        if not announced:
            return []
        said = shipped_schema("Authority").decode(announced.payload)
        if self.arbiter and not self.acting(kinds.LinkLoss, stamp_ns(said)):
            grant = Grant(said.epoch, said.state, said.alpha, said.fallback, said.lease_ns, stamp_ns(said), said.owner)
            self.arbiter.update(grant)
        return [announced]

    def command(self, now_ns: int) -> Command | None:
        self.step = None
        self.follow_mistakes(now_ns)
        if self.track:
            self.velocity = self.track.at(now_ns)
        return super().command(now_ns)

    def published(self, now_ns: int, *, last: bool = False) -> list[Message]:
        return list(reports.answer(self, now_ns, last=last))

    def drive_for(self, now_ns: int, imu: ImuReading, joints: JointReading) -> Drive:
        sensors = Sensors(imu.quaternion_wxyz, imu.gyro, joints.position, joints.velocity, self.link.base_velocity)
        before = self.memory
        ticks = {CANDIDATE: self._running.step(sensors, *self._as_the_candidate_has_it(now_ns))}
        if self.arbiter or not np.isfinite(ticks[CANDIDATE].targets).all():
            ticks[BASELINE] = self._running.step(sensors, STAND, before)
        decision = self._decide(now_ns, ticks)
        # The tick in which the arbiter refuses the candidate still records it: that action is the evidence.
        name = CANDIDATE if decision.alpha or (decision.violation and self._candidate_had_share) else BASELINE
        self._candidate_had_share = decision.alpha > 0

        used = ticks[CANDIDATE if decision.alpha else BASELINE]
        if decision.target is None:
            action, drive = before.last_action, Drive.to_pose(joints.position, np.zeros_like(used.kp), used.kd)
        else:
            action, drive = used.memory.last_action, Drive.to_pose(decision.target, used.kp, used.kd)
            if 0 < decision.alpha < 1:
                action = (1 - decision.alpha) * ticks[BASELINE].memory.last_action + decision.alpha * action
        self.step = ControlTick(imu, joints, self.delay_ns(now_ns), before, name, ticks[name], decision)
        self.memory = used.memory._replace(last_action=action)
        return drive

    def act(self, now_ns: int, action: Vector) -> Command:
        """The command for someone else's raw action, which the policy then remembers as its own."""
        if action.shape != (count := self.deployment.action_size,) or not np.isfinite(action).all():
            raise G1Error(
                f"An action of {self.deployment.name} is {count} finite values, not the shape {action.shape}."
            )
        imu, joints = self.readings(now_ns)
        sensors = Sensors(imu.quaternion_wxyz, imu.gyro, joints.position, joints.velocity, self.link.base_velocity)
        own = self._running.step(sensors, self.velocity, self.memory)
        self.memory = own.memory._replace(last_action=action)
        drive = Drive.to_pose(self._running.targets(action), own.kp, own.kd)
        return Command(demo.CONTROLLER, self.run_id, now_ns // self.period_ns, drive)

    def recall(self, past: PastTicks) -> None:
        """Take over from a controller that may have run another policy."""
        self.memory, self.velocity = self.builder.start(), past.velocity
        if count := len(past.targets):
            # Only a recurrent state remembers more than the history holds.
            recurrent = self.policy.initial_state(np.zeros(self.deployment.observation_size)).size
            recent = slice(0 if recurrent else max(count - self.builder.depth - 1, 0), None)
            speeds = np.tile(self.link.base_velocity, (count, 1))
            sensors = Sensors(*(values[recent] for values in (*past[:4], speeds)))
            self.memory = self._running.recall(sensors, past.velocity, past.targets[recent], past.tick)

    def memory_vector(self, memory: Memory) -> Vector:
        """As PolicyStep.controller_state has it: the last action, the tick, the velocity, and any further memory."""
        further = self.deployment.motion or any(part is not None and np.size(part) for part in memory[2:4])
        rest = self.builder.memory_to_vector(memory) if further else ()
        return np.concatenate([memory.last_action, [memory.tick], self.velocity, rest])

    def set_memory_vector(self, vector: ArrayLike) -> None:
        """The inverse of `memory_vector`."""
        values, actions = np.array(vector, np.float64), self.deployment.action_size
        if values.ndim != 1 or len(values) < actions + 4 or not np.isfinite(values[: actions + 4]).all():
            raise G1Error(
                f"The state of {self.deployment.name}'s controller begins with {actions + 4} finite values, and this "
                f"has {values.size} values."
            )
        rest = values[actions + 4 :]
        self.memory = self.builder.memory_from_vector(rest) if rest.size else Memory(values[actions], values[:actions])
        self.velocity = values[actions + 1 : actions + 4]

    def _decide(self, now_ns: int, ticks: dict[str, PolicyTick]) -> Decision:
        if self.arbiter:
            return self.arbiter.decide(now_ns, ticks[BASELINE].targets, ticks[CANDIDATE].targets)
        if BASELINE not in ticks:
            return Decision(SOURCE_CANDIDATE, ticks[CANDIDATE].targets, 1.0, 0, None)
        self.stood_in |= not self.acting(kinds.NonFiniteInput, now_ns)
        targets = ticks[BASELINE].targets
        return Decision(SOURCE_BASELINE, targets if np.isfinite(targets).all() else None, 0.0, 0, None)

    def _as_the_candidate_has_it(self, now_ns: int) -> tuple[Vector, Memory]:
        velocity, action = self.velocity, self.memory.last_action
        if self.acting(kinds.NonFiniteInput, now_ns):
            velocity = velocity * [1, 1, np.nan]
            action = action if "command" in self.deployment.reads else action * np.nan
        for drift in self.acting(kinds.ActionDrift, now_ns):
            drifts = np.equal(self.deployment.action_joints, drift.joint)
            action = action + drifts * (drift.size * (now_ns - round((drift.start_s or 0.0) * 1e9)) / 1e9)
        return velocity, self.memory._replace(last_action=action)

    def follow_mistakes(self, now_ns: int) -> bool:
        """Run the deployment with the changes that act at a time. Returns whether there are any."""
        if (mistakes := self.acting(kinds.ChangedDeployment, now_ns)) != self._mistakes:
            deployment = self.deployment
            for mistake in mistakes:
                deployment = deployment.changed(mistake.changes)
            self._mistakes, self._running = mistakes, ObservationBuilder(deployment, self.policy)
            self.period_ns = whole_steps_ns(deployment.period_ns)
        return bool(mistakes)
