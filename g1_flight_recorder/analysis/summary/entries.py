"""A bundle's findings together with its label, and which bundles show the same event."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from g1_flight_recorder.analysis.summary.findings import Findings
from g1_flight_recorder.bundle.control_time import CONTROL_DIR
from g1_flight_recorder.bundle.labels import NO_CAUSE, Label

SAME_EVENT_S = 1.0


@dataclass(eq=False)
class Entry:
    """What a person found comes before what the program found.

    Attributes:
        repeats: Other bundles of the same event.
    """

    path: Path
    findings: Findings
    label: Label
    report: Path | None = None
    repeats: list[Entry] = field(default_factory=list)

    @property
    def robot(self) -> str:
        """Which robot it was."""
        return self.label.robot or self.findings.robot

    @property
    def fell(self) -> bool | None:
        """None if that is not known."""
        return self.findings.fell if self.label.fell is None else self.label.fell

    @property
    def cause(self) -> str | None:
        """The first cause. None if none was found, or the label says that there was none."""
        return None if self.label.cause == NO_CAUSE else self.label.cause or self.findings.cause

    @property
    def joint(self) -> str | None:
        """A label that agrees on the cause, and names no joint, leaves the joint that was found."""
        if self.label.cause in (None, self.findings.cause):
            return self.label.joint or self.findings.joint
        return self.label.joint

    @property
    def is_sample(self) -> bool:
        """Whether `cut` kept it out of sight, to recognise the policy and measure the joints."""
        return self.path.parent.name == CONTROL_DIR

    @property
    def is_good_walk(self) -> bool:
        """Whether it was kept as a routine, and shows no fall and no cause."""
        return self.findings.routine and not (self.fell or self.cause)

    @property
    def is_incident(self) -> bool:
        """A sample never is, since no other command lists it."""
        return not (self.is_good_walk or self.is_sample)

    def overlaps(self, other: Entry) -> bool:
        """Whether both hold some of the same seconds of one recording."""
        own, others = self.findings, other.findings
        same = own.recording is not None and own.recording == others.recording
        return same and own.window_s[0] < others.window_s[1] and others.window_s[0] < own.window_s[1]


def without_repeats(entries: Sequence[Entry]) -> list[Entry]:
    """Oldest first. Of copies, and of several cuts of one fall, the bundle that tells most is kept."""
    kept: list[Entry] = []
    for entry in sorted(entries, key=lambda each: (each.findings.moment_s, each.path)):
        for place in range(len(kept) - 1, -1, -1):
            if entry.findings.moment_s - kept[place].findings.moment_s > SAME_EVENT_S:
                kept.append(entry)
                break
            if _same_event(kept[place], entry):
                kept[place] = _joined(kept[place], entry)
                break
        else:
            kept.append(entry)
    return kept


def _same_event(one: Entry, other: Entry) -> bool:
    if one.findings == other.findings:
        return True
    was_cut = "cut" in (one.findings.origin, other.findings.origin)
    return (
        was_cut and one.findings.fell == other.findings.fell and bool({*one.findings.marks} & {*other.findings.marks})
    )


def _joined(one: Entry, other: Entry) -> Entry:
    def worth(entry: Entry) -> tuple[bool, bool, bool, int]:
        found = entry.findings
        return entry.label.cause is not None, entry.is_incident, found.recognised, -len(found.not_checked)

    best, rest = sorted((one, other), key=worth, reverse=True)
    best.label = Label.model_validate(rest.label.model_dump() | best.label.model_dump(exclude_none=True))
    best.repeats, rest.repeats = [*best.repeats, rest, *rest.repeats], []
    return best
