"""Turns a rough guess into the very states and commands that the controller used.

A tick's targets depend on several frames, so no frame can be judged alone. For each frame we measure what reading
each neighbouring state would do, solve for the blend of those that best explains all ticks at once, and take the
neighbour that is nearest to the blend. Sensor noise helps: it gives every state a signature.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from g1_flight_recorder.policy.base import Vector
from g1_flight_recorder.replay.parity.ticks import Indices
from g1_flight_recorder.replay.parity.wire.first_guess import AGES_MS, STEP
from g1_flight_recorder.replay.parity.wire.least_squares import best_blend
from g1_flight_recorder.replay.parity.wire.rebuild import (
    CLOCK,
    COMMAND,
    GUESS_SIZE,
    IMU_ROWS,
    JOINT_ROWS,
    ROWS,
    Rebuild,
)
from g1_flight_recorder.replay.parity.wire.recording import Mask

MAX_LAGS, RECURRENT_LAGS = 8, 4
FRAMES_AT_ONCE = 400
MAX_ROUNDS = 16
EVERY_AGE_STRIDE = 16
# How far a command or a heading is expected to be off at most, and a phase in ticks.
SPREAD, CLOCK_SPREAD = 0.2, 1.0


class Move(NamedTuple):
    """Steps by which some columns of a frame's guess may change together."""

    columns: Sequence[int]
    steps: Sequence[int]


NEAR = (Move(ROWS, (-3, -2, -1, 1, 2, 3)),)
FAR = (Move(ROWS, (-11, -7, -4, -2, -1, 1, 2, 4, 7, 11)),)
APART = (Move(IMU_ROWS, (-2, -1, 1, 2)), Move(JOINT_ROWS, (-2, -1, 1, 2)))
EACH_APART = tuple(Move([column], (-2, -1, 1, 2)) for column in ROWS)


QUICK: Sequence[Sequence[Move] | None] = (NEAR, FAR, APART)
# None stands for a sweep over states of any age.
THOROUGH = (*QUICK, None, EACH_APART)


def refine(rebuild: Rebuild, ways: Sequence[Sequence[Move] | None] = THOROUGH) -> Rebuild:
    """Try ever more unusual ways of reading the sensors, each for as long as it helps."""
    way, helped = 0, False
    for _ in range(MAX_ROUNDS):
        if way == len(ways) and helped:
            way, helped = 0, False
        if way == len(ways) or not (rebuild.known & ~rebuild.exact).any():
            break
        before, guess, exact = _cost(rebuild), rebuild.guess.copy(), rebuild.exact
        if (moves := ways[way]) is None:
            _sweep(rebuild)
        else:
            improve(rebuild, moves)
            _settle(rebuild)
        gain = (before - _cost(rebuild)) / max((rebuild.known & ~exact).sum(), 1)
        if gain < 0 and moves is not None:
            rebuild.guess = guess
            rebuild.update()
        helped |= way > 0 and gain > 0.1
        way += gain <= 0.1 or moves is None
    return rebuild


def improve(
    rebuild: Rebuild, moves: Sequence[Move], shared: Vector | None = None, frames: Mask | None = None
) -> Vector:
    """One round for the frames of the ticks that don't match. Returns the amounts of the `shared` changes.

    Args:
        shared: The effects of changes to the deployment, as `best_blend` takes them. Only for a short recording.
    """
    if rebuild.deployment.motion and moves:
        moves = (*moves, Move([CLOCK], (-1, 1)))
    amounts: Vector = np.zeros(0)
    if frames is None:
        frames = seen_frames(rebuild, rebuild.known & ~rebuild.exact)
    if shared is not None:
        amounts = _improve(rebuild, rebuild.ticks, moves, shared)
    elif moves or rebuild.fitted:
        for first in range(0, len(frames), FRAMES_AT_ONCE):
            if len(some := first + np.flatnonzero(frames[first : first + FRAMES_AT_ONCE])):
                _improve(rebuild, some, moves, None)
    rebuild.update()
    return amounts


def _settle(rebuild: Rebuild) -> None:
    """Fit the continuous values alone, where little enough is left for that to make a tick exact."""
    close = rebuild.known & ~rebuild.exact & (rebuild.error < 300 * rebuild.tolerance)
    if rebuild.fitted and close.any():
        improve(rebuild, (), frames=seen_frames(rebuild, close))


def seen_frames(rebuild: Rebuild, ticks: Mask) -> Mask:
    """The frames that are in the history of any of these ticks."""
    frames = np.zeros(len(ticks), bool)
    frames[rebuild.history[ticks]] = True
    return frames


def _cost(rebuild: Rebuild) -> float:
    return float(np.log(np.maximum(rebuild.error, rebuild.tolerance))[rebuild.known].sum())


def _improve(rebuild: Rebuild, frames: Indices, moves: Sequence[Move], shared: Vector | None) -> Vector:
    unit, fitted = np.eye(GUESS_SIZE), rebuild.fitted
    steps = np.array([step * unit[list(move.columns)].sum(axis=0) for move in moves for step in move.steps])
    changes = np.vstack([steps.reshape(-1, GUESS_SIZE), STEP * unit[fitted]])
    depth = min(max(rebuild.builder.depth + 1, RECURRENT_LAGS * rebuild.is_recurrent), MAX_LAGS)
    ticks = np.unique(np.minimum(frames[:, None] + np.arange(depth), len(rebuild.ticks) - 1))
    effects = np.zeros((len(ticks), depth, len(changes), rebuild.deployment.action_size))
    # A frame that is part of an exact tick has its state.
    open_frames = frames[~seen_frames(rebuild, rebuild.exact)[frames]]
    for some, part in ((open_frames, slice(0, len(steps))), (frames, slice(len(steps), None))):
        if len(some) and len(changes[part]):
            effects[np.searchsorted(ticks, some), :, part] = _effects(rebuild, some, changes[part], depth)
    spreads = np.where(np.array(fitted) == CLOCK, CLOCK_SPREAD, SPREAD)
    effects[:, :, len(steps) :] *= (spreads / STEP)[:, None]
    shared = np.zeros((len(ticks), 0, effects.shape[-1])) if shared is None else shared
    blend = best_blend(effects, shared, rebuild.residual[ticks])
    rebuild.guess[np.ix_(ticks, fitted)] += blend.by_frame[:, len(steps) :].clip(-3, 3) * spreads
    seen_by = np.minimum(np.arange(len(ticks))[:, None] + np.arange(depth), len(ticks) - 1)
    first = 0
    for move in moves:
        own = slice(first, first := first + len(move.steps))
        options = np.concatenate([0 * effects[:, :, :1], effects[:, :, own]], axis=2)
        wanted = blend.by_frame[:, None, None, own] @ effects[:, :, own]
        distances = (((options - wanted) ** 2).sum(axis=-1) * blend.weights[seen_by][..., None]).sum(axis=1)
        rebuild.guess[np.ix_(ticks, move.columns)] += np.array([0, *move.steps])[distances.argmin(axis=1), None]
    return blend.shared


def _effects(rebuild: Rebuild, frames: Indices, changes: Vector, depth: int) -> Vector:
    """By frame, lag, change and joint: what the change does to the targets of the tick that many later."""
    builder, last = rebuild.builder, len(rebuild.ticks) - 1
    changed = rebuild.frames_of(frames, rebuild.guess[frames] + changes[:, None])
    effects, states = [], rebuild.recurrent[frames]
    for lag in range(depth):
        ticks, places = np.minimum(frames + lag, last), np.flatnonzero(builder.lags == lag)
        seen = np.repeat(rebuild.observations[ticks][None], len(changes), axis=0)
        seen[..., places] = changed[..., builder.columns[places]]
        actions, states = rebuild.run(seen, states)
        effect = rebuild.residual[ticks] - rebuild.residual_of(actions, ticks)
        counts = (frames + lag <= last) & (rebuild.track.start[ticks] <= frames)
        effects.append(np.where(counts[:, None], effect.clip(-10, 10), 0))
    return np.array(effects).transpose(2, 0, 1, 3)


def _sweep(rebuild: Rebuild) -> None:
    """Tick after tick, try states of any age. This follows an age that jumps, and a controller whose states stop."""
    guess, track, rows_at = rebuild.guess, rebuild.track, rebuild.states.rows_at
    confirmed = seen_frames(rebuild, rebuild.exact)
    for count, tick in enumerate(np.flatnonzero(rebuild.known & ~confirmed)):
        before = max(tick - 1, track.start[tick])
        as_old = rows_at(np.array([track.time_ns[tick] - rebuild.ages_ns[before]]))[0]
        any_age = rows_at(track.time_ns[tick] - np.multiply(AGES_MS, 1_000_000))
        # While the robot is still, a state's neighbours are no more like it than any others, so each must be tried.
        oldest = any_age[-1] if count % EVERY_AGE_STRIDE == 0 else any_age[AGES_MS.index(12)]
        every = np.arange(oldest, any_age[1] + 1)
        rows: Vector = np.unique(np.concatenate([any_age, every, guess[before, :1], as_old + np.arange(-5, 6)]))
        best = guess[tick]
        for _ in range(2):
            tried = np.repeat(best[None], len(rows), axis=0)
            tried[:, ROWS] = rows.clip(0, len(rebuild.states.time_ns) - 1)[:, None]
            carried = tried.copy()
            carried[:, COMMAND] = guess[before, COMMAND]
            # In a slow walk, half a cycle later looks much the same, so the rough guess may have jumped there.
            counted_on = carried.copy()
            counted_on[:, CLOCK] = guess[before, CLOCK] + tick - before
            others = [new for old, new in ((tried, carried), (carried, counted_on)) if np.abs(new - old).max() > 1e-4]
            tried = np.vstack([best, tried, *others])
            frames = rebuild.frames_of(np.full(len(tried), tick), tried)
            seen = np.repeat(rebuild.observe(rebuild.frames, np.array([tick]), rebuild.ticks), len(tried), axis=0)
            newest = np.flatnonzero(rebuild.builder.lags == 0)
            seen[:, newest] = frames[:, rebuild.builder.columns[newest]]
            actions, states = rebuild.run(seen, rebuild.recurrent[tick])
            choice = (rebuild.residual_of(actions, int(tick)) ** 2).sum(axis=1).argmin()
            best, rows = tried[choice], tried[choice, 0] + np.arange(-5, 6)
            if not choice:
                break
        guess[tick], rebuild.frames[tick] = best, frames[choice]
        if tick + 1 < len(guess) and track.start[tick + 1] <= tick:
            rebuild.recurrent[tick + 1] = np.nan_to_num(states[choice])
    rebuild.update()
