"""A robust linear fit of the checks, in which the ordinary errors of a model are always allowed for."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from g1_flight_recorder.analysis.body.checks import BodyChecks
from g1_flight_recorder.analysis.diagnosis.cause import Array

# Neighbouring frames share their errors, so each counts as this much of an independent one.
FRAME_WORTH = 0.2
# An error that the recording tells less of than this, against what was known before, is left out of the fit.
_LEAST_INFORMATION = 0.3
_LEAST_SPREAD = 0.2


@dataclass(frozen=True, eq=False)
class RobustFit:
    """The checks, explained as far as can be. Each amount has a standard normal prior.

    A part of a frame costs the logarithm of its squared misfit, as under Student's t. So an impact that nothing
    explains counts for little, and the cost depends on the misfit's own spread and not on its units.

    Attributes:
        weigh: That of the checks, less the forces that have been given up as unknown.
        effects: (frames, checks, amounts), before weighing.
        spread: For each part, the squared misfit that is usual, in units of its expected error.
    """

    checks: BodyChecks
    weigh: Array
    effects: Array
    weighed: Array
    amounts: Array
    spread: Array

    @classmethod
    def of(cls, checks: BodyChecks, ordinary: Array) -> RobustFit:
        """The fit by the ordinary errors alone."""
        weighed = checks.weigh.astype("f4") @ ordinary
        flat = weighed.reshape(-1, weighed.shape[2])
        information, mixes = np.linalg.eigh(flat.T @ flat)
        mixes = mixes[:, FRAME_WORTH * information > _LEAST_INFORMATION]
        effects, weighed = ordinary @ mixes, weighed @ mixes
        return cls(
            checks, checks.weigh, effects, weighed, np.zeros(mixes.shape[1]), np.ones(len(checks.parts))
        ).settled()

    def settled(self) -> RobustFit:
        """The same, fitted again with the spread that it leaves."""
        fit = self.refitted()
        usual = float(np.quantile(fit.squares[self.checks.balance.valid, 0], 0.4))
        return replace(fit, spread=np.append(max(2 * usual, _LEAST_SPREAD), self.spread[1:])).refitted(1)

    def refitted(self, rounds: int = 3) -> RobustFit:
        """The same after some rounds of reweighted least squares."""
        fit = self
        for _ in range(rounds):
            pull = fit.weighed.reshape(fit.weights.size, -1).T @ (fit.weights * fit.misfit).ravel().astype(np.float32)
            fit = replace(fit, amounts=fit.amounts + np.linalg.solve(fit.information, pull - fit.amounts))
        return fit

    def with_effect(self, effect: Array) -> RobustFit:
        """The same with further amounts, which come last."""
        return replace(
            self,
            effects=np.concatenate([self.effects, effect], axis=2, dtype="f4"),
            weighed=np.concatenate([self.weighed, self.weigh @ effect], axis=2, dtype="f4"),
            amounts=np.append(self.amounts, np.zeros(effect.shape[2])),
        )

    def with_unknown(self, effect: Array, frames: slice) -> RobustFit:
        """The same with something that may have any amount in each of some frames."""
        directions = self.weigh[frames] @ effect[frames]
        across = directions.transpose(0, 2, 1)
        inverse = np.linalg.solve(across @ directions + np.eye(effect.shape[2]), across)
        weigh, weighed = self.weigh.copy(), self.weighed.copy()
        weigh[frames] -= directions @ (inverse @ weigh[frames])
        weighed[frames] -= directions @ (inverse @ weighed[frames])
        return replace(self, weigh=weigh, weighed=weighed)

    @cached_property
    def left(self) -> Array:
        """(frames, checks): what is not explained, in the checks' own units."""
        return np.asarray(self.checks.values - self.effects @ self.amounts.astype("f4"))

    @cached_property
    def misfit(self) -> Array:
        """The same, weighed."""
        return np.asarray((self.weigh @ self.left[..., None])[..., 0])

    @cached_property
    def squares(self) -> Array:
        """(frames, parts): the mean squared misfit."""
        return self._squares(self.misfit)

    def _squares(self, misfit: Array) -> Array:
        starts = [part.start for part in self.checks.parts.values()]
        return np.asarray(np.add.reduceat(misfit**2, starts, axis=1) / self.checks.counts.clip(1))

    @cached_property
    def weights(self) -> Array:
        """(frames, checks): how much each weighed check counts."""
        sizes = [part.stop - part.start for part in self.checks.parts.values()]
        return np.repeat(FRAME_WORTH / (self.spread + self.squares), sizes, axis=1)

    @cached_property
    def information(self) -> Array:
        """The inverse of the amounts' covariance."""
        scaled = (self.weighed * np.sqrt(self.weights, dtype=np.float32)[..., None]).reshape(self.weights.size, -1)
        return np.asarray(scaled.T @ scaled + np.eye(scaled.shape[1]))

    def frame_costs(self, misfit: Array) -> Array:
        """What each frame would cost with this misfit."""
        return np.asarray(FRAME_WORTH / 2 * (self.checks.counts * np.log(self.spread + self._squares(misfit))).sum(1))

    @cached_property
    def cost(self) -> float:
        """Minus the logarithm of the fit's probability, but for a constant."""
        return float(self.frame_costs(self.misfit).sum() + self.amounts @ self.amounts / 2)
