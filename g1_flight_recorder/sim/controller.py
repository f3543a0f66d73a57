"""The simulated G1's controller: a candidate that walks, a baseline that stands, and the arbiter between them."""

from __future__ import annotations

import json
from collections import deque
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np

from g1_common.errors import G1Error
from g1_flight_recorder.message_codes import SOURCE_BASELINE
from g1_flight_recorder.policy.base import PolicyRunner
from g1_flight_recorder.policy.onnx_policy import OnnxPolicy
from g1_flight_recorder.safety.arbiter import Arbiter, Decision, Grant
from g1_flight_recorder.sim import assets
from g1_flight_recorder.sim.faults import NO_FAULT, Fault
from g1_flight_recorder.sim.observation import OBSERVATION_SIZE, STAND, Memory, build_observation, joint_targets
from g1_flight_recorder.sim.records import DEFAULT_KD, DEFAULT_KP, G1, Drive, ImuReading, JointReading, Vector

CONTROLLER = "g1_walk"
BASELINE, CANDIDATE = "stand", "walk"
HISTORY_NS = 200_000_000

_LEFT_SHOULDER = G1.joint_names.index("left_shoulder_pitch_joint")

Reading = TypeVar("Reading", ImuReading, JointReading)


class ControlTick(NamedTuple):
    """One control tick. `policy` names the policy that `observation` and `raw_action` belong to."""

    imu: ImuReading
    joints: JointReading
    memory: Memory
    policy: str
    observation: Vector
    raw_action: Vector
    decision: Decision
    drive: Drive
    delay_ns: int


class SensorLink:
    """The way from the sensors to the controller. It holds the last readings, since it may be slow."""

    def __init__(self) -> None:
        self.imu: deque[ImuReading] = deque()
        self.joints: deque[JointReading] = deque()

    def add(self, reading: ImuReading | JointReading | None) -> None:
        """Take a reading. None, from a sensor that is out, is ignored."""
        if isinstance(reading, ImuReading):
            _append(self.imu, reading)
        elif reading:
            _append(self.joints, reading)

    def arrived(self, now_ns: int, fault: Fault) -> tuple[ImuReading, JointReading]:
        """The newest readings that have reached the controller."""
        if not (self.imu and self.joints):
            raise G1Error("The controller has had no IMU or no joint reading yet.")
        until_ns = now_ns - fault.sensor_delay_ns(now_ns)
        return _newest(self.imu, until_ns), _newest(self.joints, until_ns)


class SimController:
    """Turns readings into a drive, once a tick.

    Both policies are one checkpoint: the candidate is told to walk, and the baseline to stand.

    Args:
        policy: A policy, or an ONNX file, that takes the G1 walking observation. None is the demo's.
        fault: The disturbance.
        envelope: The least and greatest target of each joint. None allows any finite one.
    """

    def __init__(
        self,
        policy: PolicyRunner | Path | None = None,
        fault: Fault = NO_FAULT,
        envelope: tuple[Vector, Vector] | None = None,
    ) -> None:
        self.policy = (
            policy if isinstance(policy, PolicyRunner) else OnnxPolicy(Path(policy or assets.fetch(assets.POLICY)))
        )
        sizes = (self.policy.observation_size or OBSERVATION_SIZE, self.policy.action_size or len(G1.joint_names))
        if sizes != (OBSERVATION_SIZE, len(G1.joint_names)):
            raise G1Error(
                f"{self.policy.path} maps {sizes[0]} values to {sizes[1]}. "
                f"The simulated G1's controller needs {OBSERVATION_SIZE} to {len(G1.joint_names)}."
            )
        self.kp, self.kd = self._gains("kp", DEFAULT_KP), self._gains("kd", DEFAULT_KD)
        self.fault = fault
        self.memory = Memory()
        self.link = SensorLink()
        unbounded = np.full(len(G1.joint_names), np.inf)
        lower, upper = envelope or (-unbounded, unbounded)
        self.arbiter = Arbiter(lower, upper, G1.joint_names, CONTROLLER)
        self._candidate_had_share = True

    def hear(self, grant: Grant) -> None:
        """Take a message from the authority, unless the link is down."""
        if not self.fault.acts("link-loss", grant.issued_ns):
            self.arbiter.update(grant)

    def tick(self, now_ns: int, readings: tuple[ImuReading, JointReading] | None = None) -> ControlTick | None:
        """The step at `now_ns`, from the link's readings or those given. None while the policy is stalled."""
        if self.fault.acts("policy-stall", now_ns):
            return None
        imu, joints = readings or self.link.arrived(now_ns, self.fault)
        memory = self.memory
        seen = {
            BASELINE: build_observation(imu, joints, memory._replace(command=STAND)),
            CANDIDATE: build_observation(imu, joints, self._as_the_candidate_recalls(now_ns)),
        }
        raw = {name: self.policy(observation) for name, observation in seen.items()}
        decision = self.arbiter.decide(now_ns, joint_targets(raw[BASELINE]), joint_targets(raw[CANDIDATE]))

        if decision.target is None:
            action, drive = memory.last_action, Drive.to_pose(joints.position, np.zeros_like(self.kp), self.kd)
        else:
            action, drive = raw[BASELINE], Drive.to_pose(decision.target, self.kp, self.kd)
            if decision.source != SOURCE_BASELINE:
                action = (1 - decision.alpha) * action + decision.alpha * raw[CANDIDATE]
        self.memory = Memory(action, memory.gait_tick + 1, memory.command)

        # The tick in which the arbiter refuses the candidate still records it: that action is the evidence.
        policy = CANDIDATE if decision.alpha or (decision.violation and self._candidate_had_share) else BASELINE
        self._candidate_had_share = decision.alpha > 0
        return ControlTick(
            imu, joints, memory, policy, seen[policy], raw[policy], decision, drive, self.fault.sensor_delay_ns(now_ns)
        )

    def _as_the_candidate_recalls(self, now_ns: int) -> Memory:
        if self.fault.acts("nan-action", now_ns):
            return self.memory._replace(command=self.memory.command * [1, 1, np.nan])
        if self.fault.acts("arm-runaway", now_ns):
            action = self.memory.last_action.copy()
            action[_LEFT_SHOULDER] += self.fault.size * (now_ns - self.fault.start_ns) / 1e9
            return self.memory._replace(last_action=action)
        return self.memory

    def _gains(self, key: str, default: Vector) -> Vector:
        if key not in self.policy.metadata:
            return default
        try:
            return np.array(json.loads(self.policy.metadata[key]), np.float64).reshape(default.shape)
        except (TypeError, ValueError):
            raise G1Error(f"{self.policy.path}: the metadata {key} is not a JSON list of 29 gains.") from None


def _append(readings: deque[Reading], reading: Reading) -> None:
    readings.append(reading)
    while reading.capture_ns - readings[0].capture_ns > HISTORY_NS:
        readings.popleft()


def _newest(readings: Sequence[Reading], until_ns: int) -> Reading:
    return next((reading for reading in reversed(readings) if reading.capture_ns <= until_ns), readings[0])
