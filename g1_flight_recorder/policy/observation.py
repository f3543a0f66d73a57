"""The one observation builder: readings and a command in; the observation, the action and the joints' targets out."""

from __future__ import annotations

from functools import cached_property
from itertools import groupby, pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from g1_flight_recorder.policy.base import PolicyError, PolicyRunner, Vector
from g1_flight_recorder.policy.deployment import Deployment, Term
from g1_flight_recorder.policy.sensors import Sensors
from g1_flight_recorder.policy.terms.registry import TermInputs, load_term_files, term_kind
from g1_flight_recorder.policy.terms.tracking import heading_to_reference

__all__ = ["Memory", "ObservationBuilder", "PolicyTick", "Sensors"]


class Memory(NamedTuple):
    """What a controller carries from tick to tick. None stands for what a fresh start has.

    Attributes:
        tick: Ticks since the policy started, which gives the gait's phase and the motion's row.
        frames: The terms' values at the ticks before, the newest first.
        recurrent: The state of an LSTM or GRU.
        heading_rad: The turn that lined the reference motion up with the robot at the start.
    """

    tick: float
    last_action: Vector
    frames: Vector | None = None
    recurrent: Vector | None = None
    heading_rad: float | None = None


class PolicyTick(NamedTuple):
    """One tick. Targets and gains are in the robot's order, and `memory` is that for the next tick."""

    observation: Vector
    action: Vector
    targets: Vector
    kp: Vector
    kd: Vector
    memory: Memory


class ObservationBuilder:
    """Runs a deployment. It holds no state: each call is given a `Memory`.

    A frame is the values of every term at one tick, scaled and clipped. Value `i` of the observation is column
    `columns[i]` of the frame that is `lags[i]` ticks old.

    Args:
        policy: One that replaces the deployment's.
    """

    def __init__(self, deployment: Deployment, policy: PolicyRunner | None = None) -> None:
        load_term_files(deployment.term_files)
        self.deployment = deployment
        self._policy = policy
        ends = np.cumsum([0, *(len(term.scale) for term in deployment.terms)])
        self.term_columns = [slice(start, end) for start, end in pairwise(ends)]
        self.frame_size = int(ends[-1])
        self.lags, self.columns = self._layout()
        self.depth = int(self.lags.max())

    @cached_property
    def policy(self) -> PolicyRunner:
        """The policy that it runs."""
        return self._policy or self.deployment.load_policy()

    def start(self) -> Memory:
        """The memory before the first tick."""
        return Memory(0.0, np.zeros(self.deployment.action_size))

    def observe(self, sensors: Sensors, command: ArrayLike, memory: Memory) -> Vector:
        """The policy's input, rounded to the float32 that it sees."""
        return self._observe(sensors, command, memory)[0]

    def step(self, sensors: Sensors, command: ArrayLike, memory: Memory) -> PolicyTick:
        """One tick of the policy."""
        observation, frames, heading_rad = self._observe(sensors, command, memory)
        state = self.policy.initial_state(observation) if memory.recurrent is None else memory.recurrent
        action, state = self.policy.step(observation, state)
        if action.size != self.deployment.action_size:
            raise PolicyError(
                f"{self.policy.path} gives {action.size} values, and the deployment {self.deployment.name} drives "
                f"{self.deployment.action_size} joints."
            )
        action = self.clipped(action)
        after = Memory(memory.tick + 1, action, frames[: self.depth], state, heading_rad)
        return PolicyTick(observation, action, self.targets(action), self.deployment.kp, self.deployment.kd, after)

    def clipped(self, action: Vector) -> Vector:
        """The policy's output as the controller keeps it."""
        limit = self.deployment.action_clip
        return action if limit is None else np.clip(action, -limit, limit)

    def action_targets(self, action: Vector) -> Vector:
        """The targets of the joints that the policy drives, in its order."""
        each = self.deployment
        return np.asarray(np.clip(each.action_offset + each.action_scale * action, *each.target_limits.T))

    def targets(self, action: Vector) -> Vector:
        """The targets of all joints, in the robot's order."""
        targets = np.tile(self.deployment.rest_pose, (*np.shape(action)[:-1], 1))
        targets[..., self.deployment.action_columns] = self.action_targets(action)
        return targets

    def action_of(self, targets: ArrayLike) -> Vector:
        """The action behind targets in the robot's order. It is 0 for a joint whose scale is 0."""
        each = self.deployment
        moved = np.asarray(targets, np.float64)[..., each.action_columns] - each.action_offset
        return np.asarray(moved / np.where(each.action_scale == 0, np.inf, each.action_scale))

    def recall(self, sensors: Sensors, command: ArrayLike, targets: ArrayLike, tick: float = 0.0) -> Memory:
        """The memory of a controller that had read these sensors and sent these targets, whichever policy did.

        Args:
            sensors: A row for each tick, the oldest first. So have `targets`, and `command` unless it is constant.
            tick: The number of the tick that follows them.
        """
        rows, actions = sensors.as_rows(), self.action_of(np.atleast_2d(targets))
        commands = np.broadcast_to(command, (len(actions), 3))
        memory = Memory(tick - len(actions), actions[0] if len(actions) else self.start().last_action)
        for row, action in enumerate(actions):
            memory = self.step(rows.take(row), commands[row], memory).memory._replace(last_action=action)
        return memory

    def memory_to_vector(self, memory: Memory) -> Vector:
        """A memory as flat numbers."""
        parts = [np.zeros(0) if part is None else np.ravel(part) for part in memory]
        return np.concatenate([[-1 if part is None else np.size(part) for part in memory], *parts])

    def memory_from_vector(self, vector: ArrayLike) -> Memory:
        """The inverse of `memory_to_vector`. Raises PolicyError if it is another deployment's."""
        sizes, values = np.split(np.asarray(vector, np.float64).ravel(), [len(Memory._fields)])
        counts = np.maximum(np.nan_to_num(sizes), 0)
        wanted = [1, self.deployment.action_size]
        fits = len(sizes) == len(Memory._fields) and counts.sum() == len(values) and list(sizes[:2]) == wanted
        if not (fits and sizes[2] in (-1, self.depth * self.frame_size) and sizes[4] in (-1, 1)):
            raise PolicyError(f"These {np.size(vector)} values are not a saved state of {self.deployment.name}.")
        tick, action, frames, recurrent, heading = np.split(values, np.cumsum(counts[:-1]).astype(int))
        return Memory(
            float(tick[0]),
            action,
            None if sizes[2] < 0 else frames.reshape(self.depth, self.frame_size),
            None if sizes[3] < 0 else recurrent,
            None if sizes[4] < 0 else float(heading[0]),
        )

    def frames(self, inputs: TermInputs) -> Vector:
        """A frame for each row of the inputs."""
        return np.hstack([scaled_values(term, inputs) for term in self.deployment.terms])

    def _observe(self, sensors: Sensors, command: ArrayLike, memory: Memory) -> tuple[Vector, Vector, float]:
        def inputs(heading_rad: float) -> TermInputs:
            commands, actions = np.asarray(command, np.float64)[None], memory.last_action[None]
            ticks, headings = np.array([memory.tick], np.float64), np.array([heading_rad])
            return TermInputs(self.deployment, sensors.as_rows(), commands, actions, ticks, headings)

        heading_rad = memory.heading_rad
        if heading_rad is None:
            heading_rad = float(heading_to_reference(inputs(0.0))[0]) if self.deployment.motion else 0.0
        frame, before = self.frames(inputs(heading_rad)), memory.frames
        if before is None:
            before = np.repeat(frame if self.deployment.history_start == "first" else 0 * frame, self.depth, axis=0)
        frames = np.concatenate([frame, before])
        with np.errstate(over="ignore"):
            return frames[self.lags, self.columns].astype(np.float32).astype(np.float64), frames, heading_rad

    def _layout(self) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        pieces: list[tuple[int, slice]] = []
        placed = zip(self.deployment.terms, self.term_columns, strict=True)
        for by_time, neighbours in groupby(placed, lambda each: each[0].by_time):
            frames = [(place, lag, columns) for term, columns in neighbours for place, lag in enumerate(term.lags)]
            pieces += [each[1:] for each in (sorted(frames, key=lambda each: each[0]) if by_time else frames)]
        lags = np.repeat([lag for lag, _ in pieces], [columns.stop - columns.start for _, columns in pieces])
        return lags, np.concatenate([np.arange(columns.start, columns.stop) for _, columns in pieces])


def scaled_values(term: Term, inputs: TermInputs) -> Vector:
    """A term's part of each frame."""
    with np.errstate(all="ignore"):
        values = raw_values(term, inputs)
        if term.clip and term.scale_first:
            return np.clip(values * term.scale, *term.clip)
        return (np.clip(values, *term.clip) if term.clip else values) * term.scale


def raw_values(term: Term, inputs: TermInputs) -> Vector:
    """A term's values before its scale and clip."""
    function = term_kind(term.name).function
    try:
        values = np.asarray(function(inputs, **term.params), np.float64).reshape(len(inputs.tick), -1)
        return values if term.columns is None else values[:, term.columns]
    except PolicyError:
        raise
    except Exception as error:  # A user's term, or a description's params, can be wrong in any way.
        raise PolicyError(f"The observation term {term.name} failed: {type(error).__name__}: {error}") from None
