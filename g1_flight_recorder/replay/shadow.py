"""What a candidate policy would have done, step by step. The answers are records, and never commands."""

from __future__ import annotations

import time
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

import numpy as np

from g1_flight_recorder.cdr.encode import header, stamp_ns
from g1_flight_recorder.policy.base import PolicyError, PolicyRunner, SizeError, Vector
from g1_flight_recorder.policy.deployment import Deployment
from g1_flight_recorder.policy.observation import Memory, ObservationBuilder, Sensors
from g1_flight_recorder.replay.parity.rerun import Rerun
from g1_flight_recorder.replay.sticks import velocity_of_sticks
from g1_flight_recorder.signals import Signal, Signals

OK, STALE = "ok", "stale_input: there is no recent orientation"
MAX_IMU_AGE_NS = 100_000_000
# A sensor's time that goes back by more than this has started over.
RESTART_NS = 1_000_000_000

Fields = dict[str, Any]


class Shadow:
    """Gives the fields of a ShadowStep for each request. A request that can't be answered gets a status that says why.

    The candidate keeps its own recurrent state. `request_id` is `<run id>/<tick>`, and `sequence` counts from 1.

    Args:
        deployment: How the candidate is run. `measurements` needs it.
        velocity: For `measurements`: the wanted forward and leftward speed in m/s, and the yaw rate in rad/s. None
            follows the remote's sticks where the state has them, and otherwise is to stand.

    Attributes:
        identity: The latest decoded RunIdentity. Without a deployment, its scale and pose give the targets.
    """

    def __init__(
        self, policy: PolicyRunner, deployment: Deployment | None = None, velocity: Vector | None = None
    ) -> None:
        self.identity: Any = None
        self.sequence = 0
        self._policy = policy
        self._rerun = Rerun(policy, None, "own", cold_starts=True)
        self._counts_episodes = False
        self._builder = deployment and ObservationBuilder(deployment, policy)
        self._velocity = velocity
        self._memory: Memory | None = None
        self._last_ns: int | None = None

    def step(self, step: Any) -> Fields:
        """The answer to the observation in a decoded PolicyStep."""
        began_ns, inputs = time.perf_counter_ns(), [vars(record) for record in step.inputs]
        fields = self._fields(step, stamp_ns(step), inputs, *self._run(step), began_ns)
        run = self.identity if self.identity and self.identity.run_id == step.run_id else None
        ran = run and (run.baseline if step.policy and step.policy == run.baseline.name else run.candidate)
        action = fields["raw_action"] if fields["status"] == OK else None
        if action is not None and self._builder:
            fields["composed_action"] = self._builder.action_targets(self._builder.clipped(action))
        elif action is not None and ran and len(ran.action_scale) == len(ran.default_pose) == len(action):
            fields["composed_action"] = ran.default_pose + ran.action_scale * action
        return fields

    def measurements(self, signals: Signals) -> Iterator[Fields]:
        """Answers at the deployment's rate of the joints' time, to the observation that it describes.

        The previous action in it is the candidate's own. Samples that an earlier call has passed are left out.
        """
        if not (builder := self._builder):
            raise PolicyError("To build observations from sensors, the shadow needs a deployment.")
        position, orientation = signals.get("joint_position"), signals.get("orientation")
        period_ns = builder.deployment.period_ns
        for row, time_ns in enumerate(position.time_ns.tolist() if position else ()):
            last_ns = self._last_ns
            if last_ns is not None and time_ns < last_ns - RESTART_NS:
                last_ns, self._memory = None, None
            tick = time_ns // period_ns
            if last_ns is not None and tick <= last_ns // period_ns:
                continue
            self._last_ns, began_ns, memory = time_ns, time.perf_counter_ns(), self._memory or builder.start()
            imu_row = int(orientation.rows_at(time_ns)) if orientation else -1
            fresh = imu_row >= 0 and time_ns - orientation.time_ns[imu_row] <= MAX_IMU_AGE_NS
            used = [(orientation, imu_row), (position, row)] if fresh else [(position, row)]
            inputs = list({signal.topic: _reference(signals, signal, at) for signal, at in used}.values())
            self._memory = memory._replace(tick=memory.tick + 1)
            sensors = _sensors(builder.deployment, signals, row, imu_row) if fresh else STALE
            if isinstance(sensors, str):
                yield self._fields(_request(tick, np.zeros(0)), time_ns, inputs, sensors, np.zeros(0), began_ns)
                continue
            with np.errstate(all="ignore"):
                output = builder.step(sensors, self._command(builder.deployment, signals, time_ns), memory)
            status = _status(output.observation, output.action)
            fields = self._fields(_request(tick, output.observation), time_ns, inputs, status, output.action, began_ns)
            if status == OK:  # What is not finite would stay in a history or a recurrent state.
                self._memory, fields["composed_action"] = output.memory, builder.action_targets(output.action)
            yield fields

    def _command(self, deployment: Deployment, signals: Signals, time_ns: int) -> Vector:
        if self._velocity is not None:
            return self._velocity
        sticks = signals.get("remote_sticks")
        return velocity_of_sticks(np.nan_to_num(sticks.at(time_ns)), deployment) if sticks else np.zeros(3)

    def _fields(
        self, step: Any, time_ns: int, inputs: list[Fields], status: str, action: Vector, began_ns: int
    ) -> Fields:
        self.sequence += 1
        return {
            "header": header(max(time_ns, 0)),
            "policy_sha256": self._policy.sha256,
            "request_id": f"{step.run_id}/{step.tick}",
            "sequence": self.sequence,
            "tick": step.tick,
            "status": status,
            "inputs": inputs,
            "observation": step.observation,
            "raw_action": action,
            "composed_action": np.zeros(0),
            "latency_ns": time.perf_counter_ns() - began_ns,
        }

    def _run(self, step: Any) -> tuple[str, Vector]:
        if not len(step.observation):
            return "no_observation", np.zeros(0)
        if not np.isfinite(step.observation).all():  # It would stay in a recurrent state for good.
            return "non_finite_observation", np.zeros(0)
        self._counts_episodes |= step.episode_step > 0
        try:
            answer = self._rerun.answer(step, counts_episodes=self._counts_episodes)
        except PolicyError as error:
            return f"{'wrong_size' if isinstance(error, SizeError) else 'failed'}: {error}", np.zeros(0)
        action = answer.action if answer else np.zeros(0)
        return _status(step.observation, action), action


def _status(observation: Vector, action: Vector) -> str:
    if not np.isfinite(observation).all():
        return "non_finite_observation"
    return OK if np.isfinite(action).all() else "non_finite_action"


def _sensors(deployment: Deployment, signals: Signals, row: int, imu_row: int) -> Sensors | str:
    """One reading, or the status that says what is missing."""
    position, velocity, gyro = map(signals.get, ("joint_position", "joint_velocity", "angular_velocity"))
    robot, speed = deployment.robot, signals.get("base_velocity")
    if not (velocity and gyro and set(robot.groups.get("legs", robot.joint_names)) <= set(position.labels)):
        return f"no_observation: it takes the joints of {robot.name} by name, their velocities and the gyro"
    if "linear_velocity" in deployment.reads and not speed:
        return "no_observation: it takes the base's linear velocity, which no channel gives"
    return Sensors(
        signals["orientation"].values[imu_row],
        gyro.values[imu_row],
        robot.in_joint_order(position.values[row], position.labels, deployment.rest_pose),
        robot.in_joint_order(velocity.values[row], velocity.labels),
        speed.at(position.time_ns[row]) if speed else None,
    )


def _reference(signals: Signals, signal: Signal, row: int) -> Fields:
    """A RecordRef. Its capture time is the source's own, or 0 if it gives none."""
    source = next(source for source in signals.sources if source.topic == signal.topic)
    return {
        "topic": source.topic,
        "clock_id": source.role.clock.clock_id if source.role.clock else "",
        "capture_ns": 0 if source.capture_ns is None else int(source.capture_ns[row]),
    }


def _request(tick: int, observation: Vector) -> Any:
    """A tick of our own, with the fields of a PolicyStep that an answer repeats."""
    return SimpleNamespace(run_id="sensors", tick=max(tick, 0), observation=observation)
