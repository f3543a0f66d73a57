"""A rough guess at the hidden values, from trying one value for a tick's whole history."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from g1_flight_recorder.policy.base import Vector
from g1_flight_recorder.policy.deployment import Deployment
from g1_flight_recorder.replay.parity.ticks import Indices
from g1_flight_recorder.replay.parity.wire.alignment import align_motion
from g1_flight_recorder.replay.parity.wire.rebuild import CLOCK, COMMAND, ROWS, Rebuild

# A state can seem newer than its command, since the two topics take different times to reach the recorder.
AGES_MS = (*range(-10, 0, 4), *range(0, 12, 2), *range(12, 40, 4), *range(40, 270, 9))
PROBE_STRIDE = 5
PHASES = 12
# What a change of the age or the phase costs, against the logarithm of a probe's error.
SWITCH_COST = 0.8
STEP = 1e-3
FORWARD = (0.4, 0.0, 0.0)


def guess_roughly(rebuild: Rebuild, ages_ms: Sequence[float] = AGES_MS, hint: Vector | None = None) -> Rebuild:
    """Set the guess from nothing, and update. `hint` is an earlier guess, which saves searching a motion."""
    track, guess = rebuild.track, rebuild.guess
    probes = rebuild.ticks[rebuild.known][::PROBE_STRIDE] if rebuild.known.any() else rebuild.ticks[-1:]
    guess[:, CLOCK] = rebuild.ticks - track.start
    guess[:] = _at_age(rebuild, 2e6)
    guess[:, COMMAND] = command_of_sticks(rebuild.deployment, rebuild.wire.sticks_at(track.time_ns))
    if rebuild.deployment.motion:
        align_motion(rebuild, rebuild.deployment.motion, hint)
    for _ in range(2):
        before = guess.copy()
        if "clock" in rebuild.deployment.reads:
            _pick(rebuild, _clocks(rebuild), probes)
        _fit_continuous(rebuild)
        _pick(rebuild, np.array([_at_age(rebuild, age_ms * 1e6) for age_ms in ages_ms]), probes)
        if np.abs(guess - before)[:, ROWS].mean() * rebuild.states.step_ns < 8e6 and not rebuild.is_recurrent:
            break
    return rebuild.update()


def command_of_sticks(deployment: Deployment, sticks: Vector) -> Vector:
    """The velocity command that the description makes of the sticks."""
    return np.asarray(np.clip(sticks * deployment.stick_scale, *deployment.command_ranges.T))


def cycle_ticks(deployment: Deployment) -> float | None:
    """The length of the gait's cycle, or None if the policy is told no phase."""
    periods_s = [term.params["period_s"] for term in deployment.terms if term.name == "gait_phase"]
    return max(periods_s) / deployment.described_period_s if periods_s else None


def _at_age(rebuild: Rebuild, age_ns: float) -> Vector:
    guess = rebuild.guess.copy()
    guess[:, ROWS] = rebuild.states.rows_at(rebuild.track.time_ns - round(age_ns))[:, None]
    return guess


def _clocks(rebuild: Rebuild) -> Vector:
    """Guesses that differ in when the policy started."""
    deployment, counted = rebuild.deployment, rebuild.ticks - rebuild.track.start
    if deployment.motion:
        # After a stall, a controller may count on or catch up with its clock.
        elapsed_ns = rebuild.track.time_ns - rebuild.track.time_ns[rebuild.track.start]
        missed = np.rint(elapsed_ns / max(np.median(np.diff(rebuild.track.time_ns)), 1)) - counted
        guesses = np.repeat(rebuild.guess[None], 6, axis=0)
        guesses[..., CLOCK] += np.array([caught + step for caught in (0 * missed, missed) for step in (0, -1, 1)])
        return guesses
    cycle = cycle_ticks(deployment)
    offsets = np.asarray(np.arange(PHASES) * cycle / PHASES if cycle else range(100), np.float64)
    guesses = np.repeat(rebuild.guess[None], len(offsets), axis=0)
    guesses[..., CLOCK] = counted + offsets[:, None]
    if not any(term.params.get("standing_below") for term in deployment.terms):
        return guesses
    # The phase stands still while the command is zero, so no small step leads from standing to walking or back.
    walking, standing = guesses.copy(), guesses[:1].copy()
    walking[:, np.linalg.norm(rebuild.guess[:, COMMAND], axis=1) < 0.1, COMMAND[0]] = FORWARD[0]
    standing[..., COMMAND] = 0
    return np.concatenate([guesses, walking, standing])


def _pick(rebuild: Rebuild, guesses: Vector, probes: Indices) -> None:
    """Give each tick the best of the guesses, changing from one to another only where the probes ask for it."""
    costs = np.log(_sizes(rebuild.try_guesses(guesses, probes)) + 1e-5).T
    total, came_from = np.zeros(len(guesses)), []
    for cost in costs:
        came_from.append(np.where(total <= total.min() + SWITCH_COST, np.arange(len(total)), total.argmin()))
        total = np.minimum(total, total.min() + SWITCH_COST) + cost
    path = [int(total.argmin())]
    for sources in came_from[:0:-1]:
        path.append(sources[path[-1]])
    after = np.searchsorted(probes, rebuild.ticks)
    sides = np.array(path[::-1])[np.clip([after - 1, after], 0, len(probes) - 1)]
    options = guesses[sides, rebuild.ticks]
    rebuild.guess[:] = options[0]
    if len(between := np.flatnonzero(sides[0] != sides[1])):
        later = between[_sizes(rebuild.try_guesses(options, between)).argmin(axis=0) == 1]
        rebuild.guess[later] = options[1, later]


def _fit_continuous(rebuild: Rebuild) -> None:
    """Gauss-Newton steps for each tick by itself. A tick keeps what it has unless they clearly help."""
    if not (columns := rebuild.fitted):
        return
    guess, sizes = rebuild.guess.copy(), []
    shifts = np.vstack([np.zeros(guess.shape[1]), STEP * np.eye(guess.shape[1])[columns]])[:, None]
    limits = np.where(np.array(columns) == CLOCK, (cycle_ticks(rebuild.deployment) or 24) / PHASES, 0.6)
    for _ in range(3):
        residual, *shifted = rebuild.try_guesses(guess + shifts, rebuild.ticks)
        slopes = np.stack([(residual - each) / STEP for each in shifted], axis=1) * limits[:, None]
        normal = slopes @ slopes.transpose(0, 2, 1)
        damping = 1e-6 + 0.05 * (residual**2).mean(axis=1)[:, None, None]
        steps = np.linalg.solve(normal + damping * np.eye(len(columns)), slopes @ residual[..., None])[..., 0]
        guess[:, columns] += _steadied(steps).clip(-1, 1) * limits
        sizes.append(_sizes(residual))
        if np.quantile(np.abs(steps).max(axis=1), 0.8) < 0.15:
            break
    gain = np.log(_sizes(rebuild.try_guesses(guess[None], rebuild.ticks))[0] + 1e-5) - np.log(sizes[0] + 1e-5)
    helped = _steadied(gain[:, None])[:, 0] < -0.15
    rebuild.guess[helped] = guess[helped]


def _steadied(values: Vector) -> Vector:
    """The median of each row and its neighbours, which keeps a step and drops an outlier."""
    padded = np.pad(values, ((2, 2), (0, 0)), "edge")
    return np.asarray(np.median([padded[at : at + len(values)] for at in range(5)], axis=0))


def _sizes(residuals: Vector) -> Vector:
    return np.asarray(np.sqrt((residuals**2).mean(axis=-1)))
