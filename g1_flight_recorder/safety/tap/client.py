"""The tap: a few lines that record what a Python control loop's policy saw and gave.

It needs NumPy alone and creates no DDS participant, so it runs beside Unitree's SDK. It talks over a local socket
to the relay node, which publishes for it. docs/controller.md shows its use.
"""

from __future__ import annotations

import os
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from g1_common.files import sha256_file
from g1_flight_recorder.message_codes import SOURCE_CANDIDATE, SOURCE_DAMPING, TRIPPED, UNAVAILABLE
from g1_flight_recorder.robots.shipped import find_robot
from g1_flight_recorder.robots.wire import TICK_CLOCK_ID, TICK_NS
from g1_flight_recorder.safety.arbiter import Arbiter, Decision, Grant
from g1_flight_recorder.safety.tap.identity import Policy, new_run_id, robot_joint_names, script_revision, unknown_robot
from g1_flight_recorder.safety.tap.link import RelayLink, TapError, pack, socket_name, unpack
from g1_flight_recorder.safety.tap.peers import Peers
from g1_flight_recorder.safety.tap.step import as_floats, pack_step

_UNGUARDED = Decision(SOURCE_CANDIDATE, None, 1.0, 0, None)


class Input(NamedTuple):
    """A sensor record that a tick used.

    Attributes:
        receive_ns: When the controller got it, from `time.monotonic_ns()`.
        capture_ns: When it was measured, on `clock_id`. An empty `clock_id` is this host's monotonic clock.
        sequence: The publisher's number for it, or 0.
    """

    topic: str
    receive_ns: int
    capture_ns: int
    clock_id: str = ""
    sequence: int = 0

    @classmethod
    def low_state(cls, tick: int, receive_ns: int) -> Input:
        """Unitree's LowState with this `tick`."""
        return cls("/lowstate", receive_ns, int(tick) * TICK_NS, TICK_CLOCK_ID)


class Tap:
    """Publishes a run's identity once and a policy step each tick. Use it from one thread at a time.

    Only the constructor can raise. `decide`, `step` and `close` never wait and never raise.

    Args:
        controller: This controller's name, which the authority's `owner` refers to.
        policy: The policy under test, or the only one.
        baseline: The policy that the arbiter falls back to.
        arbiter: Makes `decide` available, and is kept up to date with the authority.
        robot: Its name. A shipped robot's, such as `g1_29dof` or `go2`, also gives `robot_joints`.
        hardware_revision: The robot's revision, for the manifest.
        robot_joints: The robot's joints. A robot that is not shipped needs these, or the policy's `joint_order`.
        control_period_s: The time from one tick to the next.
        config: The controller's settings file, to be hashed.
        source_revision: The default is the Git commit of the running script.
        seed: The run's seed, for the manifest.
        scenario: What the run is, for the manifest.
        extra: Any other facts about the run.
        socket: The relay's socket, if not the default.
        group: Trust a relay of another user who is in this group. The default is G1_TAP_GROUP.

    Attributes:
        tick: The number of the next step.
        dropped: How many steps were not handed to the relay.
        problem: Why the last of them wasn't.

    Raises:
        G1Error: The arguments contradict each other, or a file can't be read.
    """

    def __init__(
        self,
        controller: str,
        policy: Policy,
        *,
        baseline: Policy | None = None,
        arbiter: Arbiter | None = None,
        robot: str = "",
        hardware_revision: str = "",
        robot_joints: Sequence[str] = (),
        control_period_s: float = 0.0,
        config: str | os.PathLike[str] | None = None,
        source_revision: str | None = None,
        seed: int | str | None = None,
        scenario: str = "",
        extra: Mapping[str, object] | None = None,
        socket: str | None = None,
        group: str | int | None = None,
    ) -> None:
        if baseline and baseline.name == policy.name:
            raise TapError(f"The policy and the baseline are both called {policy.name}. Set name= on either.")
        joints = robot_joint_names(str(robot), find_robot(str(robot)), robot_joints)
        if robot and not (joints or policy.fields["joint_order"]):
            raise TapError(unknown_robot(str(robot)))
        self.run_id = new_run_id()
        identity = {
            "stamp_ns": time.monotonic_ns(),
            "run_id": self.run_id,
            "controller": str(controller),
            "robot": str(robot),
            "hardware_revision": str(hardware_revision),
            "robot_joints": joints,
            "source_revision": script_revision() if source_revision is None else str(source_revision),
            "config_sha256": _config_sha256(config) if config else "",
            "seed": "" if seed is None else str(seed),
            "scenario": str(scenario),
            "baseline": baseline.fields if baseline else {},
            "candidate": policy.fields,
            "control_period_s": float(control_period_s),
            "extra": [{"key": str(key), "value": str(value)} for key, value in (extra or {}).items()],
            # With an arbiter, the authority's messages have the mode and alpha.
            **(_envelope(arbiter, joints) if arbiter else {"mode": "active", "alpha": 1.0}),
        }
        self.tick = self.dropped = 0
        self.problem = ""
        self._policy, self._arbiter = policy, arbiter
        self._decision: Decision | None = None
        self._has_grant = False
        self._episode = self._episode_start = 0
        self._link = RelayLink(socket_name(socket), pack("RunIdentity", identity), Peers(group))

    @property
    def connected(self) -> bool:
        """Whether a relay was there at the last call."""
        return self._link.connected

    def decide(self, baseline: Any, candidate: Any) -> Decision:
        """Have the arbiter choose this tick's joint targets, and tell the authority if it fell back.

        Args:
            baseline: The baseline's targets in rad, or None if the only fallback is damping.
            candidate: The candidate's.

        Returns:
            The decision. Send its `target`, or a damping command if that is None.
        """
        try:
            if not self._arbiter:
                raise TapError("decide() needs a tap that was given an arbiter")
            self._take_grants(self._arbiter)
            now_ns = time.monotonic_ns()
            decision = self._arbiter.decide(now_ns, _targets(baseline), _targets(candidate))
            if decision.violation:
                self._event(now_ns, state=TRIPPED, **decision.violation._asdict())
        except Exception as error:
            self._complain(error)
            decision = Decision(SOURCE_DAMPING, None, 0.0, 0, None)
        self._decision = decision
        return decision

    def step(
        self,
        observation: Any,
        raw_action: Any,
        applied_action: Any = None,
        *,
        composed_action: Any = None,
        recurrent_state: Any = None,
        controller_state: Any = None,
        inputs: Sequence[Input] = (),
        start_ns: int = 0,
        estimate_ns: int = 0,
        policy: Policy | None = None,
        episode_end: int = 0,
    ) -> bool:
        """Record one tick. Call it right after the command is sent. Returns False if the step was dropped.

        Values may be arrays, lists or tensors of any shape, or a tuple of those. PolicyStep.msg gives their meaning.
        A tensor on a GPU has to be copied first, which waits for the GPU. Tick numbers go on after a dropped step, so
        the bundle shows the hole.

        Args:
            applied_action: The targets that were sent. The default is the target of this tick's `decide`.
            composed_action: The candidate's targets before the arbiter. All targets are in the policy's joint order.
            recurrent_state: As it was before the policy ran. Copy a buffer that the policy changes in place.
            controller_state: Any other memory from before the tick, from which your controller can resume.
            inputs: The sensor messages that the tick used.
            start_ns: When the tick began, from `time.monotonic_ns()`. Without it, latency is unknown.
            estimate_ns: When the observation was complete.
            policy: The one that made `raw_action`, if that is the baseline.
            episode_end: 1 (terminated) or 2 (timed out) makes the next step the first of a new episode.
        """
        now_ns, tick, decision = time.monotonic_ns(), self.tick, self._decision
        self.tick, self._decision = tick + 1, None
        try:
            episode, episode_step = self._episode, tick - self._episode_start
            if episode_end:
                self._episode, self._episode_start = episode + 1, tick + 1
            source, target, alpha, epoch, _ = decision or _UNGUARDED
            applied_action = target if applied_action is None else applied_action
            values = (observation, recurrent_state, controller_state, raw_action, composed_action, applied_action)
            slow = ((policy or self._policy).name, episode, int(episode_end), source, alpha, epoch, self.dropped)
            times_ns = (start_ns or now_ns, estimate_ns, now_ns if start_ns else 0)
            if self._link.send(pack_step((tick, episode_step, *times_ns), slow, inputs, values)):
                return True
            absent = (
                f"the relay is not trusted: {self._link.refusal}" if self._link.refusal else "no relay is listening"
            )
            self.problem = "the relay is too far behind" if self.connected else absent
        except Exception as error:
            self._complain(error)
        self.dropped += 1
        return False

    def close(self) -> None:
        """End the run cleanly, which disarms the guards on its commands. Call it after the last command."""
        self._event(time.monotonic_ns(), state=UNAVAILABLE, detail="the controller ended its run")
        self._link.close()

    def __enter__(self) -> Tap:
        return self

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, _: object) -> None:
        """Ctrl-C is a clean end. A crash is not: the guards stay armed, and it becomes an incident."""
        if kind in (None, KeyboardInterrupt) or (isinstance(error, SystemExit) and not error.code):
            self.close()
        self._link.close()

    def _take_grants(self, arbiter: Arbiter) -> None:
        for packet in self._link.receive():
            fields = unpack(packet)[1]
            grant = Grant(**{name: fields[name] for name in Grant._fields})
            # What queued up while the controller was starting is no lease that it has lost.
            if self._has_grant or time.monotonic_ns() - grant.issued_ns < grant.lease_ns // 2:
                self._has_grant = True
                arbiter.update(grant)

    def _event(self, now_ns: int, **fields: object) -> None:
        self._link.send(pack("GuardEvent", {"stamp_ns": now_ns, **fields}))

    def _complain(self, error: Exception) -> None:
        """Have the relay log it: writing to a terminal from here could block the loop."""
        problem = f"{type(error).__name__}: {error}"[:500]
        if problem != self.problem:
            self.problem = problem
            self._link.send(pack("Problem", {"text": problem}))


def _config_sha256(config: str | os.PathLike[str]) -> str:
    try:
        return sha256_file(Path(config).expanduser())
    except OSError as error:
        raise TapError(f"Can't read the config file {config}: {error.strerror}") from None


def _envelope(arbiter: Arbiter, robot_joints: list[str]) -> dict[str, list[float]]:
    """The arbiter's limits in the robot's joint order. A joint that it doesn't command has none."""
    if not set(arbiter.joints) <= set(robot_joints):
        return {}
    places = [robot_joints.index(joint) for joint in arbiter.joints]
    limits = np.full((2, len(robot_joints)), np.inf) * [[-1], [1]]
    limits[:, places] = arbiter.lower, arbiter.upper
    return {"envelope_min": limits[0].tolist(), "envelope_max": limits[1].tolist()}


def _targets(value: Any) -> NDArray[Any] | None:
    """What can't be read as numbers becomes NaN, which the arbiter refuses and reports."""
    try:
        return None if value is None else as_floats(value)
    except Exception:
        return np.array(np.nan)
