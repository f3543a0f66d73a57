"""The observations and targets that a deployment gives, for a guess at what the wire doesn't show.

A guess has a row for each tick: which state each of four sensors was read from, the velocity command, the
controller's own count of ticks, and the heading of a reference motion.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from g1_flight_recorder.policy.base import PolicyError, Vector
from g1_flight_recorder.policy.deployment import Deployment
from g1_flight_recorder.policy.observation import Memory, ObservationBuilder
from g1_flight_recorder.policy.terms.registry import TermInputs
from g1_flight_recorder.replay.parity.ticks import Indices
from g1_flight_recorder.replay.parity.wire.recording import Mask, WireRecording

ROWS, IMU_ROWS, JOINT_ROWS, COMMAND, CLOCK, HEADING = [0, 1, 2, 3], [0, 1], [2, 3], [4, 5, 6], 7, 8
GUESS_SIZE = 9
# What float32 and another runtime's order of sums leave of a perfect match, in rad.
EXACT_RAD, EXACT_SHARE = 3e-5, 2e-5
ROWS_AT_ONCE = 2048
# An error that is not finite counts as this.
HUGE_RAD = 1e3


class Rebuild:
    """Call `update` after changing `guess`.

    Attributes:
        history: For each tick and lag, the tick whose frame that is.
        known: The ticks that have targets, and whose history the recording holds.
        residual: The recorded less the computed targets, in the policy's order. 0 where none was recorded.
        error: Its largest part, for each tick.
    """

    def __init__(self, deployment: Deployment, wire: WireRecording, guess: Vector | None = None) -> None:
        self.deployment, self.wire, self.track = deployment, wire, wire.track
        self.builder, self.states = ObservationBuilder(deployment), wire.states_for(deployment)
        self.ticks = np.arange(len(self.track))
        self.guess = np.zeros((len(self.track), GUESS_SIZE)) if guess is None else guess.copy()
        self.history = np.maximum(self.ticks[:, None] - np.arange(self.builder.depth + 1), self.track.start[:, None])
        self.targets = self.track.targets[:, deployment.action_columns]
        warm = ~self.track.cut | (self.ticks - self.track.start > self.builder.depth)
        warm &= self.ticks >= self.track.first_compared
        self.known: Mask = np.isfinite(self.targets).all(axis=1) & warm
        self._compared = np.isfinite(self.targets) & warm[:, None]
        self.tolerance = EXACT_RAD + EXACT_SHARE * np.abs(np.nan_to_num(self.targets)).max(axis=1).clip(max=100)
        # A clipped or lost target doesn't tell the action, so the policy's own answer stands in.
        lower, upper = deployment.target_limits.T
        self._told = (self.targets > lower + 1e-6) & (self.targets < upper - 1e-6) & (deployment.action_scale != 0)
        self.actions = np.nan_to_num(self.builder.action_of(self.track.targets), posinf=0, neginf=0)
        self.first_state = self.builder.policy.initial_state(np.zeros(deployment.observation_size))
        self.is_recurrent = bool(len(self.first_state))

    def ignore(self, ticks: Mask) -> None:
        """Fit nothing to these ticks' targets."""
        self.known &= ~ticks
        self._compared &= ~ticks[:, None]

    @property
    def exact(self) -> Mask:
        """The ticks whose targets are the recorded ones."""
        return np.asarray(self.known & (self.error <= self.tolerance))

    @property
    def fitted(self) -> list[int]:
        """The columns of the guess that can take any value, and that the policy depends on."""
        reads, tracks = self.deployment.reads, self.deployment.motion is not None
        wanted = [*["command" in reads] * 3, "clock" in reads and not tracks, "heading" in reads]
        return [column for column, want in zip([*COMMAND, CLOCK, HEADING], wanted, strict=True) if want]

    @property
    def derives_an_imu(self) -> bool:
        """Whether the torso's IMU is read but was not recorded, and so is worked out from the waist's joints."""
        is_read = "torso" in (self.deployment.gyro_imu, self.deployment.orientation_imu)
        return is_read and self.states.sensors.torso_orientation is None

    @property
    def ages_ns(self) -> Vector:
        """How old each tick's oldest reading was when its targets were sent."""
        rows = self.guess[:, ROWS].min(axis=1).astype(np.intp).clip(0, len(self.states.time_ns) - 1)
        return np.asarray(self.track.time_ns - self.states.time_ns[rows], np.float64)

    def inputs(self, ticks: Indices, guess: Vector) -> TermInputs:
        """What the terms are given at these ticks, with a row of `guess` for each."""
        last = np.where((ticks > self.track.start[ticks])[:, None], self.actions[ticks - 1], 0)
        sensors = self.states.read(guess[:, ROWS].astype(np.intp))
        return TermInputs(self.deployment, sensors, guess[:, COMMAND], last, guess[:, CLOCK], guess[:, HEADING])

    def frames_of(self, ticks: Indices, guess: Vector) -> NDArray[np.float32]:
        """The frames of these ticks, for each of several guesses along the leading axes."""
        every = np.broadcast_to(ticks, guess.shape[:-1]).ravel()
        frames = self.builder.frames(self.inputs(every, guess.reshape(-1, GUESS_SIZE)))
        with np.errstate(over="ignore"):
            return frames.astype(np.float32).reshape(*guess.shape[:-1], -1)

    def observe(self, frames: NDArray[np.float32], ticks: Indices, places: Indices) -> NDArray[np.float32]:
        """The observations at `ticks`. `places` tells for every tick where in `frames` its frame is."""
        builder = self.builder
        flat = places[self.history[ticks]][:, builder.lags] * builder.frame_size + builder.columns
        seen: NDArray[np.float32] = frames.reshape(*frames.shape[:-2], -1).take(flat, axis=-1)
        if self.deployment.history_start == "zeros":
            seen[..., ticks[:, None] - builder.lags < self.track.start[ticks, None]] = 0
        return seen

    def run(self, observations: NDArray[Any], states: Vector | None = None) -> tuple[Vector, Vector]:
        """The actions and next recurrent states, for observations and states with any leading axes."""
        lead, flat = observations.shape[:-1], observations.reshape(-1, observations.shape[-1])
        size = len(self.first_state)
        before = np.broadcast_to(self.first_state if states is None else states, (*lead, size)).reshape(len(flat), size)
        parts = [
            self.builder.policy.step_many(flat[at : at + ROWS_AT_ONCE], before[at : at + ROWS_AT_ONCE])
            for at in range(0, len(flat), ROWS_AT_ONCE)
        ]
        actions, after = (np.concatenate(each) for each in zip(*parts, strict=True))
        if actions.shape[1] != self.deployment.action_size:
            raise PolicyError(f"The policy gives {actions.shape[1]} values, for {self.deployment.action_size} joints.")
        return self.builder.clipped(actions).reshape(*lead, -1), after.reshape(*lead, size)

    def residual_of(self, actions: Vector, ticks: Indices | int) -> Vector:
        """The recorded targets less those of these actions."""
        with np.errstate(all="ignore"):
            difference = self.targets[ticks] - self.builder.action_targets(actions)
        bounded = np.where(np.isfinite(difference), difference.clip(-HUGE_RAD, HUGE_RAD), HUGE_RAD)
        return np.where(self._compared[ticks], bounded, 0.0)

    def try_guesses(self, guesses: Vector, ticks: Indices) -> Vector:
        """The residuals at `ticks` under each of several whole guesses."""
        wanted = self.ticks if self.is_recurrent else ticks
        needed = np.unique(self.history[wanted])
        places = np.searchsorted(needed, self.ticks)
        residuals = []
        for some in np.array_split(guesses, -(-len(guesses) * len(needed) // 50_000)):
            if len(some):
                actions = self._roll(self.observe(self.frames_of(needed, some[:, needed]), wanted, places))[0]
                residuals.append(self.residual_of(actions[:, ticks] if self.is_recurrent else actions, ticks))
        return np.concatenate(residuals)

    def update(self) -> Rebuild:
        """Compute everything from `guess`."""
        self.guess[:, ROWS] = self.guess[:, ROWS].clip(0, len(self.states.time_ns) - 1)
        for _ in range(4):
            self.frames = self.frames_of(self.ticks, self.guess)
            self.observations = self.observe(self.frames, self.ticks, self.ticks)
            self.computed, self.recurrent = self._roll(self.observations)
            filled = np.where(self._told | ~np.isfinite(self.computed), self.actions, self.computed)
            settled, self.actions = np.allclose(filled, self.actions, rtol=0, atol=1e-5), filled
            if settled:
                break
        self.residual = self.residual_of(self.computed, self.ticks)
        self.error: Vector = np.abs(self.residual).max(axis=1)
        return self

    def memory_before(self, tick: int) -> Memory:
        """What the controller carried into a tick. It may be the one after the last."""
        own = min(tick, len(self.ticks) - 1)
        clock, heading_rad = float(self.guess[own, CLOCK]) + tick - own, float(self.guess[own, HEADING])
        if tick == self.track.start[own]:
            return Memory(clock, np.zeros(self.deployment.action_size), heading_rad=heading_rad)
        frames = self.frames[self.history[tick - 1, :-1]].astype(np.float64)
        state = self.run(self.observations[tick - 1], self.recurrent[tick - 1])[1]
        return Memory(clock, self.actions[tick - 1].copy(), frames, state, heading_rad)

    def _roll(self, observations: NDArray[np.float32]) -> tuple[Vector, Vector]:
        """The actions, and the recurrent state before each tick."""
        if not self.is_recurrent:
            return self.run(observations)
        actions, states, state = [], [], self.first_state
        for tick in self.ticks:
            state = self.first_state if tick == self.track.start[tick] else np.nan_to_num(state)
            states.append(np.broadcast_to(state, (*observations.shape[:-2], len(self.first_state))))
            action, state = self.run(observations[..., tick, :], state)
            actions.append(action)
        return np.stack(actions, axis=-2), np.stack(states, axis=-2)
