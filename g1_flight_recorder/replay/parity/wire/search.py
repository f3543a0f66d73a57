"""Searches for the mistake that explains commands which a deployment doesn't.

Every hypothesis is scored on a few ticks. The best are fitted on a short window, and then checked on all the ticks.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from g1_flight_recorder.policy.base import PolicyError, Vector
from g1_flight_recorder.policy.deployment import Deployment
from g1_flight_recorder.replay.parity.wire import hypotheses
from g1_flight_recorder.replay.parity.wire.families import (
    Fitted,
    fit_family,
    fit_roughly,
    polished,
    tidied,
    typical_error,
)
from g1_flight_recorder.replay.parity.wire.first_guess import command_of_sticks, guess_roughly
from g1_flight_recorder.replay.parity.wire.hypotheses import Family, Hypothesis
from g1_flight_recorder.replay.parity.wire.judgement import MIN_TICKS, RECURRENT_WARM_UP, Judgement
from g1_flight_recorder.replay.parity.wire.rebuild import COMMAND, ROWS, Rebuild
from g1_flight_recorder.replay.parity.wire.recording import Mask, WireRecording
from g1_flight_recorder.replay.parity.wire.refine import NEAR, QUICK, refine, seen_frames
from g1_flight_recorder.replay.parity.wire.screening import quick_error, rewirings

WINDOW_TICKS = 24
SMALL_RAD = 0.05
USUAL_AGE_NS = 3_000_000
OTHER_AGES_NS = (10_000_000, 20_000_000)
SHORTLIST = 10
# While the sticks rest, the command may come from a keyboard, whose keys each give one axis its full value.
STICK_AT_REST, KEYS = 0.05, 0.9 * np.vstack([np.eye(3), -np.eye(3)])
# A hypothesis is followed up if it leaves at most this share of the error, and accepted as a whole if this.
PROMISING, EXPLAINING = 0.6, 0.25


class Explanation(NamedTuple):
    """A mistake, and the judgement of the deployment that has it."""

    hypothesis: Hypothesis
    judgement: Judgement


class _Trial(NamedTuple):
    hypothesis: Hypothesis
    rebuild: Rebuild

    @property
    def error(self) -> float:
        return typical_error(self.rebuild)


def fit(deployment: Deployment, wire: WireRecording) -> Rebuild:
    """The best rebuild of a deployment as it is, but for the digits that its description lost."""
    rebuild = _repaired(_refined(guess_roughly(Rebuild(deployment, wire))))
    if not deployment.rounding or rebuild.exact.sum() >= rebuild.known.sum() / 4:
        return rebuild
    family, window = hypotheses.roundings(deployment), _window(rebuild, rebuild.known, 2 * WINDOW_TICKS)
    numbers = polished(deployment, family, Fitted(family.neutral, window)).numbers.clip(-family.spread, family.spread)
    unrounded = Rebuild(deployment.changed(family.make(numbers).changes), wire, rebuild.guess).update()
    return _refined(unrounded) if typical_error(unrounded) < typical_error(rebuild) else rebuild


def explain(judgement: Judgement, deployment: Deployment, atol: float | None) -> Explanation | None:
    """The mistake under which the commands match, or None if there is none among those that we know."""
    wire = judgement.rebuild.wire
    window = _window(judgement.rebuild, judgement.wrong if judgement.differs else judgement.close, WINDOW_TICKS)
    search, inexact = _Search(deployment, window), []
    for trial in search.trials():
        if trial.rebuild.exact.sum() >= trial.rebuild.known.sum() / 4 or trial.error < 0.03 * search.error:
            whole = Judgement(fit(deployment.changed(trial.hypothesis.changes), wire), atol)
            if (
                whole.matches or whole.mostly_exact
            ) and whole.typical_error_rad < EXPLAINING * judgement.typical_error_rad:
                return Explanation(trial.hypothesis, whole)
        inexact.append(trial)
    # No mistake can be exact if the recording lacks what the controller read, such as the torso's IMU.
    if inexact and judgement.differs:
        least = min(trial.error for trial in inexact)
        trial = next(trial for trial in inexact if trial.error <= 1.5 * least)
        whole = Judgement(fit(deployment.changed(trial.hypothesis.changes), wire), atol)
        if not whole.differs and whole.typical_error_rad < EXPLAINING * judgement.typical_error_rad:
            return Explanation(trial.hypothesis, whole)
    return None


def _refined(rebuild: Rebuild) -> Rebuild:
    """The slow ways of reading the sensors are tried on all the ticks only if they have been seen to help."""
    refine(rebuild, [NEAR])
    if not rebuild.exact.any() and rebuild.known.any():
        window = _window(rebuild, rebuild.known, WINDOW_TICKS)
        before = typical_error(window)
        if typical_error(refine(window)) > before / 3:
            return rebuild
    return refine(rebuild)


def _repaired(rebuild: Rebuild) -> Rebuild:
    """Fit the wrong ticks again, from their exact neighbours and without the ticks that can't be judged.

    A tick after a start or a gap may be beyond explaining, and the attempt spoils the frames that later ticks see.
    """
    if rebuild.exact.sum() < MIN_TICKS or not (judgement := Judgement(rebuild)).wrong.any():
        return rebuild
    again, sure = Rebuild(rebuild.deployment, rebuild.wire, rebuild.guess), seen_frames(rebuild, rebuild.exact)
    again.ignore(~judgement.compared)
    unsure = np.flatnonzero(~sure)
    for column in COMMAND:
        again.guess[unsure, column] = np.interp(unsure, rebuild.ticks[sure], rebuild.guess[sure, column])
    age_ns = np.median(rebuild.ages_ns[sure])
    again.guess[unsure[:, None], ROWS] = rebuild.states.rows_at(rebuild.track.time_ns[unsure] - age_ns)[:, None]
    second = Judgement(refine(again.update()))
    return again if (second.far.sum(), second.wrong.sum()) < (judgement.far.sum(), judgement.wrong.sum()) else rebuild


def _window(rebuild: Rebuild, wanted: Mask, length: int) -> Rebuild:
    """The first stretch that has nearly as many of the wanted ticks as any, with the ticks that lead up to it."""
    counts = np.convolve(wanted, np.ones(length, int))[min(length, len(wanted)) - 1 :]
    first = int(np.argmax(counts >= 0.9 * counts.max()))
    lead = RECURRENT_WARM_UP if rebuild.is_recurrent else rebuild.builder.depth + 1
    start, end = max(first - lead, 0), first + length
    return Rebuild(rebuild.deployment, rebuild.wire.part(start, end, first), rebuild.guess[start:end]).update()


class _Search:
    def __init__(self, deployment: Deployment, window: Rebuild) -> None:
        self.deployment, self.wire, self.hint = deployment, window.wire, window.guess
        self.ages_ms = sorted({1, 4, 8, 14, 24, round(float(np.median(window.ages_ns)) / 1e6)})
        self.plain = guess_roughly(Rebuild(deployment, self.wire), self.ages_ms, self.hint)
        self.error = typical_error(self.plain)
        # Under a large mistake, the ages and commands that fit best are far from the true ones.
        self.start = self._at_age(USUAL_AGE_NS) if self.error > SMALL_RAD else self.plain.guess
        # Under a small one they are the true ones, and a rough guess would hide it.
        if typical_error(window) < min(SMALL_RAD, self.error / 2):
            self.start, self.error = window.guess, typical_error(window)
        self.guesses = np.array([self.start, self.plain.guess, *map(self._at_age, OTHER_AGES_NS)])
        if "command" in deployment.reads and np.abs(self._at_age(0)[:, COMMAND]).max() < STICK_AT_REST:
            keyed = np.repeat(self.start[None], len(KEYS), axis=0)
            keyed[..., COMMAND] = KEYS[:, None]
            self.guesses = np.concatenate([self.guesses, keyed])

    def trials(self) -> Iterator[_Trial]:
        """Hypotheses that explain much of the error, each fitted as well as it can be. The cheapest come first."""
        if not self.plain.known.any():
            return
        for place, trial in enumerate(self._rough(hypotheses.single_changes(self.deployment))[:4]):
            # A small mistake hides in the error of a rough guess.
            if trial.error < (PROMISING if place > 1 or self.error > SMALL_RAD else 1.2) * self.error:
                yield self._refined(trial)
        starts = [(family, self._start(family)) for family in hypotheses.families(self.deployment)]
        yield from self._fitted([(family, start) for family, start in starts if family.starts], 2, tied=True)
        for trial in self._rough(rewirings(Rebuild(self.deployment, self.wire, self.start).update()))[:2]:
            if trial.error < PROMISING * self.error:
                yield self._refined(trial)
        yield from self._fitted(starts, 3, tied=False)

    def _at_age(self, age_ns: int) -> Vector:
        guess, read_ns = self.plain.guess.copy(), self.wire.track.time_ns - age_ns
        guess[:, ROWS] = self.plain.states.rows_at(read_ns)[:, None]
        guess[:, COMMAND] = command_of_sticks(self.deployment, self.wire.sticks_at(read_ns))
        return guess

    def _rough(self, tried: Iterable[Hypothesis]) -> list[_Trial]:
        trials = []
        for hypothesis in tried:
            with suppress(PolicyError):  # A policy that sees more joints than it drives can't have every order.
                trials.append(_Trial(hypothesis, Rebuild(self.deployment.changed(hypothesis.changes), self.wire)))
        # A phase or a place in a motion that was fitted under the mistake is no ground for a quick score.
        if len(trials) > SHORTLIST and "clock" not in self.deployment.reads:
            trials = sorted(trials, key=lambda trial: self._score(trial.rebuild))[:SHORTLIST]
        trials = [_Trial(hypothesis, self._guessed(rebuild.deployment)) for hypothesis, rebuild in trials]
        return sorted(trials, key=lambda trial: trial.error)

    def _score(self, rebuild: Rebuild) -> float:
        """With the torso's IMU the states are numbered otherwise, so each guess is carried over by its times."""
        guesses = self.guesses.copy()
        if len(rebuild.states.time_ns) != len(self.plain.states.time_ns):
            rows = guesses[..., ROWS].astype(np.intp)
            guesses[..., ROWS] = rebuild.states.rows_at(self.plain.states.time_ns[rows])
        return quick_error(rebuild, guesses)

    def _guessed(self, deployment: Deployment) -> Rebuild:
        anew = guess_roughly(Rebuild(deployment, self.wire), self.ages_ms, self.hint)
        return min(anew, Rebuild(deployment, self.wire, self.start).update(), key=typical_error)

    def _refined(self, trial: _Trial) -> _Trial:
        anew = guess_roughly(Rebuild(trial.rebuild.deployment, self.wire), hint=trial.rebuild.guess)
        return _Trial(trial.hypothesis, refine(min(anew, trial.rebuild, key=typical_error), QUICK))

    def _start(self, family: Family) -> Fitted:
        options = []
        for numbers in (family.neutral, *(np.full(len(family.neutral), float(each)) for each in family.starts)):
            changed = self.deployment.changed(family.make(numbers).changes)
            options.append(Fitted(numbers, Rebuild(changed, self.wire, self.start)))
        best = min(options, key=lambda each: quick_error(each.rebuild, self.guesses))
        return self._regained(Fitted(best.numbers, best.rebuild.update()))

    def _regained(self, fitted: Fitted) -> Fitted:
        """Once the numbers are near, the states and commands can be guessed again."""
        anew = self._guessed(fitted.rebuild.deployment)
        is_near = typical_error(anew) < PROMISING * min(self.error, typical_error(fitted.rebuild))
        return Fitted(fitted.numbers, anew) if is_near else fitted

    def _fitted(self, starts: list[tuple[Family, Fitted]], count: int, *, tied: bool) -> Iterator[_Trial]:
        fits = [(family, fit_roughly(self.deployment, family, start, 2, tied=tied)) for family, start in starts]
        for family, begun in sorted(fits, key=lambda each: typical_error(each[1].rebuild))[:count]:
            fitted = self._regained(fit_roughly(self.deployment, family, begun, 8, tied=tied))
            fitted = fit_family(self.deployment, family, fitted, 3, tied=tied)
            if (fitted.numbers != family.neutral).any() and typical_error(fitted.rebuild) < 0.3 * self.error:
                fitted = polished(self.deployment, family, fitted, tied=tied)
                numbers, rebuild = tidied(self.deployment, family, fitted)
                yield _Trial(family.make(numbers), rebuild)
