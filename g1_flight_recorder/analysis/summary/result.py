"""The summary of many bundles."""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import Any, NamedTuple

from g1_flight_recorder.analysis.summary.collect import Collection
from g1_flight_recorder.analysis.summary.control import ControlStretch, stretches_of
from g1_flight_recorder.analysis.summary.entries import Entry
from g1_flight_recorder.analysis.summary.findings import SeenPolicy
from g1_flight_recorder.analysis.summary.joints import Series, all_series, is_dated
from g1_flight_recorder.analysis.summary.policies import PolicyComparison, PolicyRecord, comparisons, policy_records

# Two bundles place the start of one cause at most this far apart.
SAME_START_S = 0.5


class CauseGroup(NamedTuple):
    """The incidents with one first cause, in one joint. `cause` is None for those without any.

    Attributes:
        occasions: How often it arose. A cause that goes on through several incidents of one run arose once.
    """

    cause: str | None
    joint: str | None
    entries: list[Entry]
    occasions: int

    @property
    def falls(self) -> int:
        """How many of them are falls."""
        return sum(bool(entry.fell) for entry in self.entries)

    @property
    def robots(self) -> list[str]:
        """The robots that it happened to."""
        return sorted({entry.robot for entry in self.entries})


@dataclass
class Summary:
    """Which causes recur, which joints change, and how the policies fared.

    Attributes:
        groups: The commonest first, and the incidents without a cause last.
        unrecognised: The incidents and the minutes of no known policy.
    """

    found: Collection
    groups: list[CauseGroup]
    series: list[Series]
    policies: dict[SeenPolicy, PolicyRecord]
    unrecognised: PolicyRecord
    comparisons: list[PolicyComparison]

    @property
    def incidents(self) -> list[Entry]:
        """Oldest first."""
        return [entry for entry in self.found.entries if entry.is_incident]

    @property
    def troubled_samples(self) -> list[Entry]:
        """The samples that show a cause or a fall, although no guard tripped."""
        return [entry for entry in self.found.entries if entry.is_sample and not entry.is_good_walk]

    @property
    def changes(self) -> list[Series]:
        """What got worse, and then what got better. The surest come first."""
        changed = (each for each in self.series if each.verdict in ("worse", "better"))
        return sorted(changed, key=lambda each: (each.verdict != "worse", each.chance))

    @property
    def not_checked(self) -> dict[str, int]:
        """For each cause, in how many incidents it could not be looked for or decided."""
        return dict(Counter(name for entry in self.incidents for name in entry.findings.not_checked).most_common())

    def policy_of(self, entry: Entry) -> str | None:
        """The name of the policy that ran."""
        return self.policies[entry.findings.policy].name if entry.findings.policy else None

    def by_joint(self) -> dict[tuple[str, str | None], dict[str, Series]]:
        """By robot and joint, and then by measure. The joint None is the robot as a whole."""
        found: dict[tuple[str, str | None], dict[str, Series]] = defaultdict(dict)
        for series in self.series:
            found[series.robot, series.joint][series.measure.key] = series
        return found

    def as_json(self) -> dict[str, Any]:
        """Plain values, as `g1-incident summary --json` prints them."""
        parts = [
            {"robot": robot, "joint": joint, "worse": [key for key, each in own.items() if each.verdict == "worse"]}
            | {key: each.as_json() for key, each in own.items()}
            for (robot, joint), own in self.by_joint().items()
        ]
        rest = self.unrecognised
        return {
            "bundles": len(self.found.entries),
            "causes": [
                {"cause": each.cause, "joint": each.joint, "count": len(each.entries), "falls": each.falls}
                | {"occasions": each.occasions}
                for each in self.groups
                if each.cause
            ],
            "policies": [each.as_json() for each in self.policies.values()],
            "unrecognised": {"incidents": rest.incidents, "falls": rest.falls, "minutes": rest.minutes or None},
            "comparisons": [
                {"fewer_falls": each.fewer, "more_falls": each.more, "p": each.chance, "clear": each.is_clear}
                for each in self.comparisons
            ],
            "joints": [part for part in parts if part["joint"]],
            "robots": [part for part in parts if not part["joint"]],
            "incidents": list(map(self._incident, self.incidents)),
            "samples": list(map(self._incident, self.troubled_samples)),
            "not_checked": self.not_checked,
            "problems": [{"path": str(each.path), "why": each.why} for each in self.found.problems],
            "notes": self.found.notes,
        }

    def _incident(self, entry: Entry) -> dict[str, Any]:
        return {
            "incident_id": entry.findings.incident_id,
            "path": str(entry.path.absolute()),
            "report": entry.report and str(entry.report),
            "time": entry.findings.time,
            **{key: getattr(entry, key) for key in ("robot", "fell", "cause", "joint")},
            "labelled": entry.label.cause is not None,
            "policy": self.policy_of(entry),
        }


def summarise(found: Collection) -> Summary:
    """It needs only the findings, so it is quick."""
    by_cause: dict[tuple[str | None, str | None], list[Entry]] = defaultdict(list)
    for entry in found.entries:
        if entry.is_incident:
            by_cause[entry.cause, entry.joint].append(entry)
    stretches = stretches_of(found)
    run_of = {entry: stretch for stretch in stretches for entry in stretch.entries}
    groups = [CauseGroup(*key, entries, _occasions(entries, run_of)) for key, entries in by_cause.items()]
    groups.sort(key=lambda each: (not each.cause, -len(each.entries), -each.falls, each.cause or "", each.joint or ""))
    if undated := sum(not is_dated(entry) for entry in found.entries):
        found.notes.append(f"The trends leave out {undated} bundle(s) whose computer did not know the date.")
    records, rest = policy_records(found, stretches)
    found.problems.sort()
    return Summary(found, groups, all_series(found.entries), records, rest, comparisons(list(records.values())))


def _occasions(entries: list[Entry], run_of: dict[Entry, ControlStretch]) -> int:
    def goes_on(earlier: Entry, later: Entry) -> bool:
        if earlier.fell or not (later.overlaps(earlier) or (later in run_of and run_of[later] is run_of.get(earlier))):
            return False
        if later.findings.began_s is None:  # A label says nothing of when a cause began.
            return later.cause == later.findings.cause
        return abs(later.findings.began_s - (earlier.findings.began_s or 0)) <= SAME_START_S

    return sum(not any(goes_on(earlier, entry) for earlier in entries[:place]) for place, entry in enumerate(entries))
