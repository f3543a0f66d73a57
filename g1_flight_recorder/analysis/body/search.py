"""Lets all explanations of the misfit compete, takes the best, and goes on with what that leaves."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from g1_flight_recorder.analysis.body.effects import Effects, Kind, Suspect
from g1_flight_recorder.analysis.body.fit import FRAME_WORTH, RobustFit
from g1_flight_recorder.analysis.body.passing import best_force, best_torque, force_on, torque_on
from g1_flight_recorder.analysis.diagnosis.cause import Array

# Scores are logarithms of how much likelier the recording is with an explanation than without.
LEAST_SCORE = 5.0
MAX_FINDINGS = 4
_START_COSTS = 4.0
_STARTS_EVERY = 5
_CANDIDATES = 4
# After an explanation this weak, any other would be too weak to report.
_WORTH_GOING_ON = 12.0
_LIGHTER_SHARE = 0.12


@dataclass(frozen=True, eq=False)
class BodyFinding:
    """An explanation that was taken. `kind` and `part` are as a Suspect's.

    Attributes:
        frames: When it acts.
        values: A Suspect's values. A force or a torque has its value in every frame instead, acting or not.
        errors: The standard deviation of steady values.
        rival: The kind and part of the next best explanation of the same misfit, if there is one.
        lead: By how much the score exceeds that rival's.
    """

    kind: Kind
    part: int
    frames: slice
    score: float
    values: Array
    errors: Array
    rival: tuple[Kind, int] | None = None
    lead: float = np.inf


class _Trial(NamedTuple):
    finding: BodyFinding
    fit: RobustFit
    large: Array


def explain(effects: Effects, last_start: int) -> tuple[list[BodyFinding], RobustFit]:
    """What explains the checks, the strongest first, and the fit with all of it. Nothing begins after `last_start`."""
    fit, suspects = RobustFit.of(effects.checks, effects.ordinary()), list(effects.suspects())
    stacked = np.concatenate([each.effect * each.large.astype("f4") for each in suspects], axis=2, dtype="f4")
    findings: list[BodyFinding] = []
    while len(findings) < MAX_FINDINGS:
        trials = [_try_steady(fit, *each, last_start) for each in _promising(fit, suspects, stacked, last_start)]
        # What takes much weight off the robot is a force, and must be found as one.
        least_kg = -_LIGHTER_SHARE * fit.checks.balance.mass_kg
        trials = [each for each in trials if each.finding.kind != "mass" or each.finding.values[0] > least_kg]
        trials += _try_passing(fit, last_start)
        trials.sort(key=lambda trial: -trial.finding.score)
        if not trials or trials[0].finding.score < LEAST_SCORE:
            break
        finding, taken = _take(fit, trials[0], trials[1:])
        if weight := _as_a_mass(finding, trials):
            finding, taken = _take(fit, weight, [each for each in trials if each.finding.kind != "force"])
        findings.append(finding)
        fit = taken
        if finding.score < _WORTH_GOING_ON:
            break
    return findings, fit


def dry_friction_nm(effects: Effects, fit: RobustFit) -> Array:
    """Each joint's dry friction, healthy or not. NaN for a joint that hardly moved."""
    balance, weigh = effects.balance, fit.checks.weigh
    direction, large_nm = balance.frames.direction, 0.2 * balance.strength_nm
    everywhere = replace(fit, weigh=weigh, weighed=weigh.astype("f4") @ fit.effects)
    amounts = everywhere.with_effect(-effects.on_joints(direction) * large_nm).refitted(2).amounts[-len(large_nm) :]
    both_ways = np.minimum(*((side * direction[balance.valid] > 0.9).sum(axis=0) for side in (1, -1))) >= 10
    return np.where(both_ways, (amounts * large_nm).clip(0), np.nan)


def _promising(
    fit: RobustFit, suspects: Sequence[Suspect], stacked: Array, last_start: int
) -> list[tuple[Suspect, int]]:
    """The suspects that would gain most under the present weights, each with its best start. Sums from the end give
    every start at once."""
    starts = np.arange(len(fit.weights) % _STARTS_EVERY, len(fit.weights), _STARTS_EVERY)
    root = np.sqrt(fit.weights, dtype="f4")[..., None]

    def in_blocks(values: Array) -> Array:
        return values[starts[0] :].reshape(len(starts), -1, values.shape[2])

    def from_each_start(sums: Array) -> Array:
        return np.asarray(sums[::-1].cumsum(axis=0, dtype=np.float64)[::-1][starts <= max(last_start, starts[0])])

    new = in_blocks((root * fit.weigh.astype("f4")) @ stacked)
    across = new.transpose(0, 2, 1)
    pulls = from_each_start(across @ in_blocks(root * fit.misfit.astype("f4")[..., None]))
    shared = from_each_start(across @ in_blocks(root * fit.weighed))
    shared = shared @ np.linalg.inv(np.linalg.cholesky(fit.information)).T
    ranked, first = [], 0
    for suspect in suspects:
        own = slice(first, first := first + len(suspect.large))
        information = from_each_start(across[:, own] @ new[..., own]) + np.eye(len(suspect.large))
        information -= shared[:, own] @ shared[:, own].transpose(0, 2, 1)
        amounts = np.linalg.solve(information, pulls[:, own])
        gains = (amounts * pulls[:, own]).sum(axis=(1, 2)) / 2 - np.log(abs(np.linalg.det(information))) / 2
        gains[1:] -= _START_COSTS
        ranked.append((gains.max(), suspect, int(starts[gains.argmax()]) * bool(gains.argmax())))
    ranked.sort(key=lambda each: -each[0])
    least = max(0, ranked[0][0] / 4)
    return [(suspect, start) for gain, suspect, start in ranked[:_CANDIDATES] if gain > least]


def _try_steady(fit: RobustFit, suspect: Suspect, start: int, last_start: int) -> _Trial:
    effect, count = suspect.effect * suspect.large, len(suspect.large)
    frames = np.arange(len(effect))[:, None, None]
    tried = fit.with_effect(effect * (frames >= start)).refitted(2)

    # With the amounts known, each frame tells whether the suspect was there. The earliest start that fits is taken.
    change = (fit.weigh @ (effect @ tried.amounts[-count:])[..., None])[..., 0]
    without = tried.misfit + change * (frames[:, 0] >= start)
    gains = (tried.frame_costs(without) - tried.frame_costs(without - change))[::-1].cumsum()[::-1][: last_start + 1]
    start = 0 if gains[0] > gains.max() - _START_COSTS else int((gains > gains.max() - 0.5).argmax())
    tried = replace(fit.with_effect(effect * (frames >= start)), amounts=tried.amounts).refitted(1)

    covariance = np.linalg.inv(tried.information)[-count:, -count:]
    score = fit.cost - tried.cost + np.linalg.slogdet(covariance)[1] / 2 - _START_COSTS * bool(start)
    values, errors = tried.amounts[-count:] * suspect.large, np.sqrt(covariance.diagonal()) * suspect.large
    return _Trial(
        BodyFinding(suspect.kind, suspect.part, slice(start, len(effect)), score, values, errors), tried, suspect.large
    )


def _try_passing(fit: RobustFit, last_start: int) -> Iterator[_Trial]:
    for found in filter(None, (best_force(fit, last_start), best_torque(fit, last_start))):
        tried = fit.with_unknown(found.effect, found.frames).refitted(2)
        price = FRAME_WORTH / 2 * found.price * fit.checks.counts[found.frames, 0].sum()
        score = fit.cost - tried.cost - price - 2 * _START_COSTS - found.handicap
        none = np.zeros(0)
        yield _Trial(BodyFinding(found.kind, found.part, found.frames, score, none, none), tried, none)


def _as_a_mass(finding: BodyFinding, trials: Sequence[_Trial]) -> _Trial | None:
    """A force that may be anything always fits better than a mass. If it pulls straight down, the mass says more."""
    if finding.kind != "force":
        return None
    force_n = finding.values[finding.frames, :3].sum(axis=0)
    masses = (each for each in trials if each.finding.kind == "mass" and each.finding.score > 0.4 * finding.score)
    return next(masses, None) if -force_n[2] > 0.95 * np.linalg.norm(force_n) else None


def _take(fit: RobustFit, best: _Trial, others: Sequence[_Trial]) -> tuple[BodyFinding, RobustFit]:
    finding, taken, large = best
    for other, *_ in others:
        alike = other.kind == finding.kind and (other.part == finding.part or other.kind == "force")
        if not alike and other.frames.start < finding.frames.stop and finding.frames.start < other.frames.stop:
            finding = replace(finding, rival=(other.kind, other.part), lead=finding.score - other.score)
            break
    if finding.kind not in ("force", "torque"):
        taken = taken.settled()
        return replace(finding, values=taken.amounts[-len(large) :] * large), taken
    # Neither a rope's pull nor friction is truly steady, so each is measured frame by frame from here on.
    measure = force_on if finding.kind == "force" else torque_on
    part, values, taken = measure(fit, taken.amounts[: len(fit.amounts)], finding.part, finding.frames)
    return replace(finding, part=part, values=values), taken.settled()
