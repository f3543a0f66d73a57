"""A cause, and the base of the file that finds it. docs/contributing.md says how to add one."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import numpy as np
from numpy.typing import NDArray

from g1_common.errors import G1Error

if TYPE_CHECKING:
    from g1_flight_recorder.analysis.diagnosis.view import IncidentView

Array = NDArray[np.float64]
Confidence = Literal["high", "medium", "low"]
CONFIDENCES: tuple[Confidence, ...] = ("high", "medium", "low")

# Starts are estimates, so a consequence may seem to begin this long before its cause.
START_TOLERANCE_S = 0.15


class NotCheckedError(G1Error):
    """A cause can't be looked for. The message says why, as a clause: "the commands were not recorded"."""


@dataclass(frozen=True, eq=False)
class CausePlot:
    """The one plot that shows a cause.

    Attributes:
        time_s: Seconds from the trigger.
        lines: By label, a value for each time. NaN leaves a gap.
        limit: A level to draw across the plot, such as the most that a healthy robot shows.
    """

    title: str
    unit: str
    time_s: Array
    lines: Mapping[str, Array]
    limit: float | None = None


@dataclass(frozen=True)
class Cause:
    """One thing that was wrong.

    Attributes:
        name: Such as `weak_motor`.
        summary: What happened, as a sentence with no time and no full stop.
        evidence: What the recording shows, in whole sentences.
        advice: What to do about it, in whole sentences.
        time_s: When it began, in seconds from the trigger. None if it was there throughout.
        end_s: When it ended. None if it lasted.
        details: Further plain values, such as a force's direction. They suffice to apply it to a simulation.
        harmless: It is wrong, but was not seen to affect the robot, so it ranks after the causes that were.
        consequences: What it brought about, which would otherwise look like causes.
    """

    name: str
    summary: str
    evidence: str
    advice: str
    confidence: Confidence
    joint: str | None = None
    time_s: float | None = None
    end_s: float | None = None
    size: float | None = None
    unit: str | None = None
    details: Mapping[str, Any] = field(default_factory=dict)
    plot: CausePlot | None = field(default=None, compare=False, repr=False)
    harmless: bool = False
    consequences: tuple[Cause, ...] = ()

    @property
    def start_s(self) -> float:
        """`time_s`, with minus infinity for a cause that was there throughout."""
        return -np.inf if self.time_s is None else self.time_s

    @property
    def schedule(self) -> dict[str, Any]:
        """Its start and duration, as keywords for a disturbance of the simulator."""
        lasted_s = self.end_s - self.time_s if self.end_s is not None and self.time_s is not None else 0
        return {"start_s": self.time_s, "duration_s": lasted_s if lasted_s > 0 else None}

    def as_json(self) -> dict[str, Any]:
        """Plain values, as docs/diagnose.md lists them."""
        keys = ("joint", "time_s", "end_s", "size", "unit", "confidence", "summary", "evidence", "advice")
        return {
            "cause": self.name,
            **{key: getattr(self, key) for key in keys},
            "details": dict(self.details),
            "consequences": [each.as_json() for each in self.consequences],
        }


class Detector(ABC):
    """Finds one cause. Each public module of `analysis.causes` has one subclass, and is named after its cause.

    Attributes:
        title: The cause in a list of what was ruled out, such as "a push".
        brings: The causes that this one can bring about, or be mistaken for.
        follows_a_fall: Whether any fall shows it, as with sliding feet. If it began in the fall, it is left out.
        follows_a_stumble: Whether whatever upsets a robot can bring it about, unless it is found with high confidence.
        rests_on_timing: Whether it needs each sample's time to be right within some milliseconds.
        of_the_commands: Whether it lies in the commands, so that a few of them can't rule it out.
    """

    name: ClassVar[str]
    title: ClassVar[str]
    brings: ClassVar[tuple[str, ...]] = ()
    follows_a_fall: ClassVar[bool] = False
    follows_a_stumble: ClassVar[bool] = False
    rests_on_timing: ClassVar[bool] = True
    of_the_commands: ClassVar[bool] = False

    @abstractmethod
    def detect(self, view: IncidentView) -> Sequence[Cause]:
        """Each occurrence. None at all means that it was looked for, and is ruled out.

        Raises:
            NotCheckedError: The bundle can't show it. A MissingExtraError counts as this too.
        """

    def explains(self, cause: Cause, other: Cause) -> bool:
        """Whether `other` is a consequence of `cause`, which this detector found."""
        return other.name in self.brings and other.start_s >= cause.start_s - START_TOLERANCE_S

    def follows_from(self, cause: Cause, other: Cause) -> bool:
        """Whether `cause`, which this detector found, is a consequence of `other`, whatever that one's file says."""
        return False

    def came_too_late(self, cause: Cause, view: IncidentView) -> bool:
        """Whether it began when the robot was already falling."""
        return cause.start_s > view.until_s

    def disturbances(self, cause: Cause) -> Sequence[Any]:
        """The cause as the simulator applies it, with times from the trigger. None at all if it can't be simulated."""
        return ()
