"""The first time that something was wrong."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any, Literal

from g1_flight_recorder.analysis.onsets.moments import Moment

# A reader is told if an onset may have begun this much before it was seen.
LONG_UNSEEN_NS = 45_000_000

JudgedBy = Literal["limit", "window_start", "baseline", "event"]


@dataclass(frozen=True)
class Onset:
    """One line of a timeline.

    Attributes:
        kind: Such as `tracking_error`, `arms_range` or `guard`.
        subject: The joint, topic, guard or state that tells this onset from others of its kind, or "".
        time_s: From the trigger.
        joint: The joint concerned, if there is one.
        value: The first value that was out of range.
        peak: The furthest value, until the signal had been back in its range for a while.
        lasted_s: How long it was until then.
        threshold: The end of the range that it passed.
        judged_by: Where the threshold comes from.
        already_present: It was there when the window opened, so it began earlier than `time_s`.
    """

    kind: str
    subject: str
    time_s: float
    moment: Moment = field(repr=False)
    joint: str | None = None
    value: float | None = None
    threshold: float | None = None
    unit: str = ""
    judged_by: JudgedBy = "event"
    already_present: bool = False
    detail: str = ""
    peak: float | None = None
    lasted_s: float | None = None

    @property
    def signal(self) -> str:
        """The kind with its subject, such as `tracking_error:left_knee_joint`."""
        return f"{self.kind}:{self.subject}" if self.subject else self.kind

    def precedes(self, other: Onset) -> bool:
        """Whether the clocks leave no doubt that this one began first."""
        return self.moment.precedes(other.moment)

    def is_tied_with(self, other: Onset) -> bool:
        """Whether the clocks can't say which of two onsets began first."""
        return self is not other and not self.precedes(other) and not other.precedes(self)

    @property
    def finding(self) -> str:
        """How far it went against its threshold, or what happened, in a few words."""
        parts = (
            [self.detail]
            if self.judged_by == "event" or self.value is None
            else [self._extent(self.value), self.detail]
        )
        if LONG_UNSEEN_NS < self.moment.unseen_ns < math.inf:
            parts.append(f"it may have begun up to {self.moment.unseen_ns / 1e9:.2f} s earlier")
        return "; ".join(filter(None, parts))

    def _extent(self, value: float) -> str:
        if self.threshold is None or not math.isfinite(value):
            return f"{value}, which is not finite"
        peak, rose = value if self.peak is None else self.peak, value > self.threshold
        digits = next((n for n in range(3, 9) if f"{peak:.{n}g}" != f"{self.threshold:.{n}g}"), 3)
        amount = f"{peak:.{digits}g} {self.unit}".strip()
        source = {"limit": "the limit is", "window_start": "healthy is", "baseline": "the reference runs allow"}[
            self.judged_by
        ]
        side = "" if self.judged_by == "limit" else "up to " if rose else "down to "
        lasted = f", out of range for {self.lasted_s:.2f} s" if self.lasted_s else ""
        if self.kind == "torque_mismatch":
            return f"{amount.lstrip('-')} off its command ({abs(self.threshold):.{digits}g} is allowed){lasted}"
        if self.kind == "torque_saturation":
            saturated = f"{100 * self.threshold:.{digits}g} % counts as saturated"
            return f"reached {100 * peak:.{digits}g} % of the motor's torque limit ({saturated}){lasted}"
        return f"reached {amount} ({source} {side}{self.threshold:.{digits}g}){lasted}"

    def as_json(self) -> dict[str, Any]:
        """What `timeline --json` says of it. An uncertainty that has no bound is not finite."""
        names = "signal time_s kind joint value peak lasted_s threshold unit judged_by already_present detail"
        return {name: getattr(self, name) for name in names.split()} | {
            "clock": self.moment.clock,
            "clock_uncertainty_s": self.moment.uncertainty_ns / 1e9,
            "sample_interval_s": self.moment.unseen_ns / 1e9,
        }
