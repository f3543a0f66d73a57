"""What a candidate policy would have done, step by step. The answers are records, and never commands."""

from __future__ import annotations

import time
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

import numpy as np

from g1_flight_recorder.cdr.encode import header, stamp_ns
from g1_flight_recorder.policy.base import PolicyError, PolicyRunner, SizeError
from g1_flight_recorder.replay.parity.rerun import Rerun
from g1_flight_recorder.signals import Signal, Signals
from g1_flight_recorder.sim.observation import STAND, Memory, build_observation, joint_targets
from g1_flight_recorder.sim.records import CONTROL_PERIOD_NS, DEFAULT_POSE, G1, ImuReading, JointReading, Vector

OK = "ok"
MAX_IMU_AGE_NS = 100_000_000
# A sensor's time that goes back by more than this has started over.
RESTART_NS = 1_000_000_000

Fields = dict[str, Any]


class Shadow:
    """Gives the fields of a ShadowStep for each request. A request that can't be answered gets a status that says why.

    Args:
        velocity: For `measurements`: the wanted forward and leftward speed in m/s, and the yaw rate in rad/s.

    Attributes:
        identity: The latest decoded RunIdentity. Its action scale and default pose give the joint targets.
    """

    def __init__(self, policy: PolicyRunner, velocity: Vector = STAND) -> None:
        self.identity: Any = None
        self.sequence = 0
        self._policy = policy
        self._rerun = Rerun(policy, None, "own", cold_starts=True)
        self._counts_episodes = False
        self._memory = Memory(command=velocity)
        self._last_ns: int | None = None

    def step(self, step: Any) -> Fields:
        """The answer to the observation in a decoded PolicyStep."""
        fields = self._answer(step, stamp_ns(step), [vars(record) for record in step.inputs])
        run = self.identity if self.identity and self.identity.run_id == step.run_id else None
        ran = run and (run.baseline if step.policy and step.policy == run.baseline.name else run.candidate)
        if (
            fields["status"] == OK
            and ran
            and len(ran.action_scale) == len(ran.default_pose) == len(fields["raw_action"])
        ):
            fields["composed_action"] = ran.default_pose + ran.action_scale * fields["raw_action"]
        return fields

    def measurements(self, signals: Signals) -> Iterator[Fields]:
        """Answers at 50 Hz of the joints' time, to the walking observation that the demo's policy takes.

        The previous action in it is the candidate's own. Samples that an earlier call has passed are left out.
        """
        position, orientation = signals.get("joint_position"), signals.get("orientation")
        for row, time_ns in enumerate(position.time_ns.tolist() if position else ()):
            last_ns = self._last_ns
            if last_ns is not None and time_ns < last_ns - RESTART_NS:
                last_ns, self._memory = None, Memory(command=self._memory.command)
            tick = time_ns // CONTROL_PERIOD_NS
            if last_ns is not None and tick <= last_ns // CONTROL_PERIOD_NS:
                continue
            self._last_ns = time_ns
            imu_row = int(np.searchsorted(orientation.time_ns, time_ns, "right")) - 1 if orientation else -1
            seen: Vector
            if imu_row < 0 or time_ns - orientation.time_ns[imu_row] > MAX_IMU_AGE_NS:
                seen, problem, used = np.zeros(0), "stale_input: there is no recent orientation", [(position, row)]
            else:
                seen, problem = self._observation(signals, row, imu_row)
                used = [(orientation, imu_row), (position, row)]
            inputs = list({signal.topic: _reference(signals, signal, at) for signal, at in used}.values())
            fields = self._answer(_request(tick, seen), time_ns, inputs, problem)
            action = self._memory.last_action
            if fields["status"] == OK and len(fields["raw_action"]) == len(G1.joint_names):
                action = fields["raw_action"]
                fields["composed_action"] = joint_targets(action)
            self._memory = Memory(action, self._memory.gait_tick + 1, self._memory.command)
            yield fields

    def _observation(self, signals: Signals, row: int, imu_row: int) -> tuple[Vector, str]:
        position, velocity, gyro = map(signals.get, ("joint_position", "joint_velocity", "angular_velocity"))
        if not (velocity and gyro and set(G1.joint_names[:12]) <= set(position.labels)):
            return np.zeros(0), "no_observation: it takes the G1's joints by name, their velocities and the gyro"
        imu = ImuReading(0, signals["orientation"].values[imu_row].astype(np.float64), gyro.values[imu_row])
        angles = G1.in_joint_order(position.values[row], position.labels, DEFAULT_POSE)
        joints = JointReading(0, angles, G1.in_joint_order(velocity.values[row], velocity.labels))
        with np.errstate(all="ignore"):
            return build_observation(imu, joints, self._memory), ""

    def _answer(self, step: Any, time_ns: int, inputs: list[Fields], problem: str = "") -> Fields:
        began_ns = time.perf_counter_ns()
        status, action = (problem, np.zeros(0)) if problem else self._run(step)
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
        if not np.isfinite(step.observation).all():  # It would spoil a recurrent state for good.
            return "non_finite_observation", np.zeros(0)
        self._counts_episodes |= step.episode_step > 0
        try:
            answer = self._rerun.answer(step, counts_episodes=self._counts_episodes)
        except PolicyError as error:
            return f"{'wrong_size' if isinstance(error, SizeError) else 'failed'}: {error}", np.zeros(0)
        action = answer.action if answer else np.zeros(0)
        return OK if np.isfinite(action).all() else "non_finite_action", action


def _reference(signals: Signals, signal: Signal, row: int) -> Fields:
    """A RecordRef. Its capture time is the source's own, or 0 if it gives none."""
    source = next(source for source in signals.sources if source.topic == signal.topic)
    return {
        "topic": source.topic,
        "clock_id": source.role.clock.clock_id if source.role.clock else "",
        "capture_ns": 0 if source.capture_ns is None else int(source.capture_ns[row]),
    }


def _request(tick: int, observation: Vector) -> Any:
    """A tick of our own, with the fields of a PolicyStep that a rerun reads."""
    episode = {"env_id": 0, "episode_id": 0, "episode_step": 0, "episode_end": 0}
    return SimpleNamespace(run_id="sensors", tick=max(tick, 0), observation=observation, **episode)
