"""What a count of falls says, and whether two counts differ."""

from __future__ import annotations

from math import comb, sqrt
from typing import NamedTuple

Z_95 = 1.96
SIGNIFICANCE = 0.05
# A marginal fall comes back in some trials only. Below this share it is as likely the estimate's doing.
COMES_BACK_SHARE = 0.25


class FallCount(NamedTuple):
    """How many of some trials fell."""

    fell: int
    trials: int

    @property
    def share(self) -> float:
        """The share that fell."""
        return self.fell / self.trials

    @property
    def interval(self) -> tuple[float, float]:
        """Wilson's 95 % interval for the chance of a fall."""
        middle, weight = self.fell + Z_95**2 / 2, self.trials + Z_95**2
        half = Z_95 * sqrt(self.fell * (1 - self.share) + Z_95**2 / 4)
        return round(max((middle - half) / weight, 0.0), 3), round(min((middle + half) / weight, 1.0), 3)

    def is_below(self, other: FallCount) -> bool:
        """Whether it falls less often than another by more than chance, by Fisher's exact test on one side."""
        falls, trials = self.fell + other.fell, self.trials + other.trials
        as_few = sum(comb(self.trials, own) * comb(other.trials, falls - own) for own in range(self.fell + 1))
        return as_few / comb(trials, falls) <= SIGNIFICANCE
