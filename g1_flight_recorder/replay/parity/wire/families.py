"""Fits the numbers of a family of mistakes, together with the states and commands."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from g1_flight_recorder.policy.base import Vector
from g1_flight_recorder.policy.deployment import Deployment
from g1_flight_recorder.replay.parity.wire.first_guess import STEP
from g1_flight_recorder.replay.parity.wire.hypotheses import Family
from g1_flight_recorder.replay.parity.wire.rebuild import GUESS_SIZE, Rebuild
from g1_flight_recorder.replay.parity.wire.refine import NEAR, QUICK, improve, refine


class Fitted(NamedTuple):
    """A family's numbers, and the rebuild that they give."""

    numbers: Vector
    rebuild: Rebuild


def typical_error(rebuild: Rebuild) -> float:
    """The geometric mean of the ticks' errors, which a few bad ticks hardly move."""
    errors = np.maximum(rebuild.error, rebuild.tolerance / 10)[rebuild.known]
    return float(np.exp(np.log(errors).mean())) if len(errors) else np.inf


def fit_roughly(deployment: Deployment, family: Family, start: Fitted, rounds: int, *, tied: bool = False) -> Fitted:
    """Damped Gauss-Newton steps with the states fixed and one shift of the command for all ticks.

    Far from the answer, values that are free at each tick would only soak up the error.
    """
    best, wire, ticks = start, start.rebuild.wire, start.rebuild.ticks[start.rebuild.known]
    directions = np.ones((1, len(family.neutral))) if tied else np.eye(len(family.neutral))
    hidden = np.eye(GUESS_SIZE)[start.rebuild.fitted]

    def at(numbers: Vector, guess: Vector) -> Rebuild:
        return Rebuild(deployment.changed(family.make(numbers).changes), wire, guess)

    for _ in range(rounds if len(ticks) else 0):
        numbers, rebuild = best
        moved = [at(numbers + STEP * each, rebuild.guess).update().residual[ticks] for each in directions]
        if len(hidden):
            moved += list(rebuild.try_guesses(rebuild.guess + STEP * hidden[:, None], ticks))
        # A few ticks with a huge error, as in a fall, must not decide the step.
        weights = 1 / np.maximum(rebuild.error[ticks], np.median(rebuild.error[ticks]) + 1e-9)[:, None]
        slopes = ((rebuild.residual[ticks] - np.array(moved)) * weights / STEP).reshape(len(moved), -1)
        normal, pull = slopes @ slopes.T, slopes @ (rebuild.residual[ticks] * weights).ravel()
        for damping in np.array([1e-5, 1e-2, 0.1, 1]) * (np.trace(normal) / len(normal) + 1e-12):
            own, shift = np.split(np.linalg.solve(normal + damping * np.eye(len(normal)), pull), [len(directions)])
            tried = numbers + own @ directions
            option = Fitted(tried, at(tried, rebuild.guess + shift @ hidden).update())
            best = min(best, option, key=lambda each: typical_error(each.rebuild))
        if typical_error(best.rebuild) > 0.95 * typical_error(rebuild):
            break
    return best


def fit_family(deployment: Deployment, family: Family, start: Fitted, rounds: int, *, tied: bool = False) -> Fitted:
    """Gauss-Newton steps, for as long as they help. With `tied`, all the numbers are one."""
    best, wire = start, start.rebuild.wire
    directions = np.ones((1, len(family.neutral))) if tied else np.eye(len(family.neutral))
    step = min(family.spread, 0.003)

    def at(numbers: Vector, guess: Vector) -> Rebuild:
        return Rebuild(deployment.changed(family.make(numbers).changes), wire, guess).update()

    for _ in range(rounds):
        numbers, rebuild = best
        moved = [rebuild.residual - at(numbers + step * each, rebuild.guess).residual for each in directions]
        trial = at(numbers, rebuild.guess)
        change = improve(trial, NEAR, np.stack(moved, axis=1) * family.spread / step) @ directions * family.spread
        options = [Fitted(numbers + change, at(numbers + change, trial.guess))]
        options += [Fitted(numbers + share * change, at(numbers + share * change, rebuild.guess)) for share in (1, 0.4)]
        best = min([best, *options], key=lambda each: typical_error(each.rebuild))
        if typical_error(best.rebuild) > 0.93 * typical_error(rebuild):
            break
    return best


def polished(deployment: Deployment, family: Family, fitted: Fitted, *, tied: bool = False) -> Fitted:
    """Find the states and the numbers in turn, until both are exact or neither improves."""
    for _ in range(3):
        before = typical_error(fitted.rebuild)
        refine(fitted.rebuild, QUICK)
        fitted = fit_family(deployment, family, fitted, 3, tied=tied)
        if typical_error(fitted.rebuild) > 0.7 * before:
            break
    return fitted


def tidied(deployment: Deployment, family: Family, fitted: Fitted) -> Fitted:
    """The simplest numbers that do as well: one for all, or few that differ from neutral, with few digits."""
    numbers, neutral, rebuild = fitted.numbers, family.neutral, fitted.rebuild
    largest = np.abs(numbers - neutral).max()
    shapes = [np.full(len(numbers), np.median(numbers))]
    shapes += [np.where(np.abs(numbers - neutral) < share * largest, neutral, numbers) for share in (0.2, 0.02, 0.001)]
    for tidy in (np.round(shape, digits) for shape in (*shapes, numbers) for digits in (2, 4, 7)):
        tried = Rebuild(deployment.changed(family.make(tidy).changes), rebuild.wire, rebuild.guess).update()
        if tried.fitted and typical_error(tried) > 1.3 * typical_error(rebuild):
            improve(tried, ())
        if typical_error(tried) <= 1.3 * typical_error(rebuild) and (tidy != neutral).any():
            return Fitted(tidy, tried)
    return fitted
