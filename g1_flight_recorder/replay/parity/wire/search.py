"""Searches for the mistake that explains commands which a deployment doesn't.

Every hypothesis is tried roughly on a short window. The best are fitted there, and then checked on all the ticks.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from g1_flight_recorder.policy.base import PolicyError
from g1_flight_recorder.policy.deployment import Deployment
from g1_flight_recorder.replay.parity.ticks import Indices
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
from g1_flight_recorder.replay.parity.wire.judgement import RECURRENT_WARM_UP, Judgement
from g1_flight_recorder.replay.parity.wire.rebuild import COMMAND, ROWS, Rebuild
from g1_flight_recorder.replay.parity.wire.recording import Mask, WireRecording
from g1_flight_recorder.replay.parity.wire.refine import NEAR, QUICK, refine

WINDOW_TICKS = 24
SMALL_RAD = 0.05
USUAL_AGE_NS = 3_000_000
SWAP_PROBES = 4
MAX_SWAPS = 4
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
    rebuild = _refined(guess_roughly(Rebuild(deployment, wire)))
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
            if whole.matches and whole.typical_error_rad < EXPLAINING * judgement.typical_error_rad:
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
        self.sober = self.plain.guess.copy()
        if self.error > SMALL_RAD:
            time_ns = self.wire.track.time_ns
            self.sober[:, ROWS] = self.plain.states.rows_at(time_ns - USUAL_AGE_NS)[:, None]
            self.sober[:, COMMAND] = command_of_sticks(deployment, self.wire.sticks_at(time_ns - USUAL_AGE_NS))

    def trials(self) -> Iterator[_Trial]:
        """Hypotheses that explain much of the error, each fitted as well as it can be. The cheapest come first."""
        rough = self._rough(hypotheses.single_changes(self.deployment))
        for place, trial in enumerate(rough[:4]):
            # A small mistake hides in the error of a rough guess.
            if trial.error < (PROMISING if place > 1 or self.error > SMALL_RAD else 1.2) * self.error:
                yield _Trial(trial.hypothesis, refine(guess_roughly(trial.rebuild), QUICK))
        starts = [(family, self._start(family)) for family in hypotheses.families(self.deployment)]
        for tied in (True, False):
            fits = [
                (family, fit_roughly(self.deployment, family, start, 2, tied=tied))
                for family, start in starts
                if family.starts or not tied
            ]
            fits.sort(key=lambda each: typical_error(each[1].rebuild))
            for family, begun in fits[: 1 if tied else 3]:
                fitted = fit_roughly(self.deployment, family, begun, 8, tied=tied)
                fitted = fit_family(self.deployment, family, fitted, 3, tied=tied)
                if (fitted.numbers != family.neutral).any() and typical_error(fitted.rebuild) < 0.3 * self.error:
                    fitted = polished(self.deployment, family, fitted, tied=tied)
                    numbers, rebuild = tidied(self.deployment, family, fitted)
                    yield _Trial(family.make(numbers), rebuild)
        yield from self._swaps()

    def _rough(self, tried: Iterable[Hypothesis]) -> list[_Trial]:
        trials = []
        for hypothesis in tried:
            try:
                rebuild = Rebuild(self.deployment.changed(hypothesis.changes), self.wire)
            except PolicyError:  # A policy that sees more joints than it drives can't have every order.
                continue
            trials.append(_Trial(hypothesis, guess_roughly(rebuild, self.ages_ms, self.hint)))
        return sorted(trials, key=lambda trial: trial.error)

    def _start(self, family: Family) -> Fitted:
        options = []
        for numbers in (family.neutral, *(np.full(len(family.neutral), float(each)) for each in family.starts)):
            changed = self.deployment.changed(family.make(numbers).changes)
            options.append(Fitted(numbers, Rebuild(changed, self.wire, self.sober).update()))
        return min(options, key=lambda each: typical_error(each.rebuild))

    def _error_at(self, probes: Indices, rebuild: Rebuild, change: Hypothesis) -> float:
        changed = Rebuild(rebuild.deployment.changed(change.changes), self.wire)
        return float((changed.try_guesses(rebuild.guess[None], probes) ** 2).sum())

    def _swaps(self) -> Iterator[_Trial]:
        """Exchange two joints at a time, for as long as that helps."""
        if not self.plain.known.any():
            return
        done: list[Hypothesis] = []
        rebuild, orders = Rebuild(self.deployment, self.wire, self.sober).update(), dict[str, dict[str, str]]()
        known = rebuild.ticks[rebuild.known]
        probes = np.unique(known[np.linspace(0, len(known) - 1, SWAP_PROBES).astype(np.intp)])
        swaps = list(hypotheses.joint_swaps(self.deployment))
        for _ in range(MAX_SWAPS):
            errors = [self._error_at(probes, rebuild, each) for each in swaps]
            trials = []
            for place in np.argsort(errors)[:6]:
                ((key, pair),) = swaps[place].changes.items()
                moved = {
                    old: pair.get(new, new)
                    for old, new in ({name: name for name in pair} | orders.get(key, {})).items()
                }
                what = ", and ".join(each.what for each in (*done, swaps[place]))
                trials += [(each, place) for each in self._rough([Hypothesis("joint_order", what, {key: moved})])]
            if not trials or (best := min(trials, key=lambda each: each[0].error))[0].error > 0.8 * typical_error(
                rebuild
            ):
                return
            trial, orders = best[0], best[0].hypothesis.changes
            done.append(swaps[best[1]])
            swaps = [each for each in swaps if each.changes.keys() == orders.keys()]
            rebuild = Rebuild(trial.rebuild.deployment, self.wire, trial.rebuild.guess).update()
            yield _Trial(trial.hypothesis, refine(trial.rebuild, QUICK))
