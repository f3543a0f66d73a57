"""Each policy's falls, and whether one policy really falls less than another."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any, NamedTuple

from g1_flight_recorder.analysis.summary.collect import Collection
from g1_flight_recorder.analysis.summary.control import UNKNOWN, ControlStretch
from g1_flight_recorder.analysis.summary.findings import SeenPolicy
from g1_flight_recorder.analysis.summary.trends import FALSE_ALARM_CHANCE, holm

# A rate is withheld if further time, of more than this share of a policy's own, may have been that policy's too.
MOST_DOUBTFUL_SHARE = 0.1


class Rate(NamedTuple):
    """Falls per minute, with the exact 95 % interval of a Poisson count."""

    value: float
    low: float
    high: float


@dataclass
class PolicyRecord:
    """How one policy fared.

    Attributes:
        incidents: Among the bundles, as `falls` are.
        recognised: How many of its bundles parity confirmed. The others only name it.
        minutes: Under its control, as far as they were counted. `counted_falls` are the falls in them.
        inferred_minutes: Those of them that were told by the gains or by the kept deployment alone.
    """

    name: str
    incidents: int = 0
    falls: int = 0
    bundles: int = 0
    recognised: int = 0
    minutes: float = 0.0
    inferred_minutes: float = 0.0
    doubtful_minutes: float = 0.0
    counted_falls: int = 0
    doubtful_falls: int = 0

    @property
    def why_no_rate(self) -> str | None:
        """As a clause. Leaving out time without incidents would make any policy look worse."""
        if self.doubtful_minutes > MOST_DOUBTFUL_SHARE * self.minutes:
            return f"{self.doubtful_minutes:.2f} minutes could not be told from another policy's"
        return None if self.minutes else "no minutes under control were counted"

    @property
    def rate(self) -> Rate | None:
        """None where the minutes are not known."""
        if self.why_no_rate:
            return None
        from scipy.special import gammaincinv

        falls, tail = self.counted_falls, FALSE_ALARM_CHANCE / 2
        low = float(gammaincinv(falls, tail)) / (self.minutes + self.doubtful_minutes) if falls else 0.0
        high = float(gammaincinv(falls + self.doubtful_falls + 1, 1 - tail)) / self.minutes
        return Rate(falls / self.minutes, low, high)

    def as_json(self) -> dict[str, Any]:
        """Plain values, as docs/summary.md lists them."""
        rate, keys = self.rate, ("name", "incidents", "falls", "recognised", "counted_falls", "inferred_minutes")
        return {key: getattr(self, key) for key in keys} | {
            "minutes": self.minutes or None,
            "falls_per_minute": rate and rate.value,
            "interval": rate and [rate.low, rate.high],
            "why_no_rate": self.why_no_rate,
        }


class PolicyComparison(NamedTuple):
    """`chance` is that of so large a difference between equal policies, in any of the pairs."""

    fewer: str
    more: str
    chance: float

    @property
    def is_clear(self) -> bool:
        """Whether the difference is more than luck."""
        return self.chance < FALSE_ALARM_CHANCE


def policy_records(
    found: Collection, stretches: Sequence[ControlStretch]
) -> tuple[dict[SeenPolicy, PolicyRecord], PolicyRecord]:
    """The given policies first, in their order; and the record of all that no known policy did."""
    policies = [each.policy for each in found.given]
    policies += [entry.findings.policy for entry in found.entries if entry.findings.policy]
    policies = list(dict.fromkeys([*policies, *(p for each in stretches for p in sorted(each.policies - {UNKNOWN}))]))
    names = Counter(policy.name for policy in policies)
    records = {
        each: PolicyRecord(
            each.name if names[each.name] == 1 or each.key == each.name else f"{each.name} ({each.key[:8]})"
        )
        for each in policies
    }
    rest = PolicyRecord("")
    for entry in found.entries:
        record = records.get(entry.findings.policy or UNKNOWN, rest)
        record.bundles += 1
        record.incidents += entry.is_incident
        record.falls += entry.is_incident and bool(entry.fell)
        record.recognised += entry.findings.recognised
    for stretch in stretches:
        owners = [records.get(policy, rest) for policy in stretch.policies]
        record = owners[0] if len(owners) == 1 else rest
        record.minutes += stretch.minutes
        record.inferred_minutes += stretch.minutes * stretch.inferred
        record.counted_falls += len(stretch.falls_ns)
        for owner in owners if len(owners) > 1 else ():
            owner.doubtful_minutes += stretch.minutes
            owner.doubtful_falls += len(stretch.falls_ns)
    return records, rest


def comparisons(records: Sequence[PolicyRecord]) -> list[PolicyComparison]:
    """If two policies are equal, their falls divide between them as their minutes do: an exact binomial test."""
    rated = sorted((each for each in records if each.rate), key=lambda each: each.counted_falls / each.minutes)
    if not (pairs := list(combinations(rated, 2))):
        return []
    from scipy.special import bdtr

    chances = []
    for fewer, more in pairs:
        falls = fewer.counted_falls + fewer.doubtful_falls  # What is in doubt counts against a difference.
        share = fewer.minutes / (fewer.minutes + more.minutes + more.doubtful_minutes)
        chances.append(min(2 * float(bdtr(falls, falls + more.counted_falls, share)), 1.0))
    return [PolicyComparison(a.name, b.name, chance) for (a, b), chance in zip(pairs, holm(chances), strict=True)]
