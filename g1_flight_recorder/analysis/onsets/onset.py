"""The first time that something was wrong."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any, Literal

from g1_flight_recorder.analysis.onsets.moments import Moment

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
        """The value against its threshold, or what happened, in a few words."""
        if self.judged_by == "event" or self.value is None:
            return self.detail
        more = f"; {self.detail}" if self.detail else ""
        if self.threshold is None or not math.isfinite(self.value):
            return f"{self.value}, which is not finite{more}"
        digits = next((n for n in range(3, 9) if f"{self.value:.{n}g}" != f"{self.threshold:.{n}g}"), 3)
        amount = f"{self.value:.{digits}g} {self.unit}".strip()
        side = "below" if self.value < self.threshold else "above"
        source = {"limit": "limit", "window_start": "healthy", "baseline": "baseline"}[self.judged_by]
        return f"{amount}, {side} {self.threshold:.{digits}g} ({source}){more}"

    def as_json(self) -> dict[str, Any]:
        """What `timeline --json` says of it. An uncertainty that has no bound is not finite."""
        names = "signal time_s kind joint value threshold unit judged_by already_present detail".split()  # noqa: SIM905
        return {name: getattr(self, name) for name in names} | {
            "clock": self.moment.clock,
            "clock_uncertainty_s": self.moment.uncertainty_ns / 1e9,
            "sample_interval_s": self.moment.unseen_ns / 1e9,
        }
