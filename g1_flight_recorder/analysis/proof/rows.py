"""The rows of trials that prove a cause and test a fix, and what may be concluded from them."""

from __future__ import annotations

import statistics
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from itertools import combinations
from typing import Any

from g1_flight_recorder.analysis.proof.incident import AppliedCause, DiagnosedIncident
from g1_flight_recorder.replay.trials.counts import COMES_BACK_SHARE, FallCount
from g1_flight_recorder.replay.trials.run import (
    Contender,
    Trial,
    TrialJob,
    TrialSettings,
    meets,
    prepare,
    run_all,
    run_trial,
)
from g1_flight_recorder.replay.trials.start_states import with_causes
from g1_state_tools.lanes import StartState

AS_RECORDED, WITHOUT_CAUSE, CANDIDATE = "as recorded", "without the cause", "candidate"
TRIALS = 16
# An estimated start topples even a sound policy now and then.
HOLDS_SHARE = 0.125


@dataclass
class TrialRow:
    """One contender against some causes.

    Attributes:
        not_applied: The causes that this contender can't be given, such as a mistake in a term that it lacks.
        saved: The bundle of one of its trials, if that was asked for.
    """

    title: str
    contender: Contender
    causes: list[AppliedCause]
    not_applied: list[AppliedCause]
    jobs: list[TrialJob]
    results: list[Trial] = field(default_factory=list)
    saved: str | None = None

    @property
    def count(self) -> FallCount:
        """How many fell."""
        return FallCount(sum(each.fell_after_s is not None for each in self.results), len(self.results))

    @property
    def falls_s(self) -> list[float]:
        """When each trial that fell did, from t0."""
        pairs = zip(self.jobs, self.results, strict=True)
        return [
            job.start.provenance["time_s"] + each.fell_after_s for job, each in pairs if each.fell_after_s is not None
        ]

    @property
    def fell_at_s(self) -> float | None:
        """The median of those."""
        return statistics.median(self.falls_s) if self.falls_s else None

    def as_json(self) -> dict[str, Any]:
        """Plain values."""
        pairs = zip(self.jobs, self.results, strict=True)
        return {
            "name": self.contender.name,
            "row": self.title,
            "policy": self.contender.as_json(),
            "causes": [cause.as_json() for cause in self.causes],
            "not_applied": [cause.name for cause in self.not_applied],
            **self.count._asdict(),
            "interval": self.count.interval,
            "fell_at_s": self.fell_at_s,
            "runs": [{**asdict(each), "start_s": job.start.provenance["time_s"]} for job, each in pairs],
            "saved": self.saved,
        }


@dataclass
class Proof:
    """What the trials of one incident showed.

    Attributes:
        without_cause: It lacks the causes that were given by hand, or if there are none, all of them.
        without_each: Where it lacks several, a row that lacks just one for each.
    """

    incident: DiagnosedIncident
    as_recorded: TrialRow
    without_cause: TrialRow
    without_each: list[TrialRow]
    candidates: list[TrialRow]

    @property
    def rows(self) -> list[TrialRow]:
        """All, in the order in which they are shown."""
        return [self.as_recorded, self.without_cause, *self.without_each, *self.candidates]

    @property
    def tested(self) -> list[AppliedCause]:
        """The causes that `without_cause` lacks."""
        return [cause for cause in self.as_recorded.causes if cause not in self.without_cause.causes]

    @property
    def came_back(self) -> bool:
        """Whether the robot fell, and falls again as recorded."""
        return bool(self.incident.diagnosis.fell) and self.as_recorded.count.share >= COMES_BACK_SHARE

    @property
    def confirmed(self) -> bool:
        """Whether the fall comes back with the cause, and goes away without it."""
        return self.came_back and self._goes_away(self.without_cause)

    @property
    def needed(self) -> dict[str, bool]:
        """Of several causes, whether the fall goes away without each alone."""
        needed = dict.fromkeys((cause.name for cause in self.tested[: len(self.without_each)]), False)
        for cause, row in zip(self.tested, self.without_each, strict=False):
            needed[cause.name] |= self.came_back and self._goes_away(row)
        return needed

    @property
    def confirmed_causes(self) -> list[str]:
        """The causes without each of which the fall goes away. If it goes away only without all, they are all."""
        names = list(dict.fromkeys(cause.name for cause in self.tested)) if self.confirmed else []
        return [name for name in names if self.needed.get(name)] or names

    @property
    def in_doubt(self) -> bool:
        """Whether the fall comes back so seldom that further trials may well change a verdict."""
        return bool(self.incident.diagnosis.fell) and HOLDS_SHARE <= self.as_recorded.count.share < 0.5

    def verdict(self, row: TrialRow) -> str:
        """Of a candidate: `holds`, `helps`, `falls`, or `untested` where the trials can't show a fix."""
        if not self.came_back or row.not_applied:
            return "untested"
        if row.count.is_below(self.as_recorded.count):
            return "holds" if row.count.share <= HOLDS_SHARE else "helps"
        return "falls" if row.count.share > HOLDS_SHARE else "untested"

    @property
    def ties(self) -> list[tuple[str, str]]:
        """The pairs of candidates that these trials can't tell apart."""
        return [
            (one.contender.name, other.contender.name)
            for one, other in combinations(self.candidates, 2)
            if not (one.count.is_below(other.count) or other.count.is_below(one.count))
        ]

    @property
    def ok(self) -> bool:
        """Whether every candidate holds, or with no candidate, whether the cause is confirmed."""
        return all(self.verdict(row) == "holds" for row in self.candidates) if self.candidates else self.confirmed

    def _goes_away(self, row: TrialRow) -> bool:
        return row.count.share <= COMES_BACK_SHARE and row.count.is_below(self.as_recorded.count)


def prove(
    incident: DiagnosedIncident,
    ran: Contender,
    candidates: Sequence[Contender] = (),
    *,
    trials: int | None = None,
    settings: TrialSettings | None = None,
    to_the_end: bool = True,
    workers: int | None = None,
    scheduler: str | None = None,
) -> Proof:
    """Run every row from the same states, with the same seeded changes.

    Args:
        trials: How many a row has. None is TRIALS, or twice that if those leave the result in doubt.
        to_the_end: Whether each trial lasts until the incident's `end_s`, or for the seconds in `settings`.
    """
    starts, common = [incident.state_at(time_s) for time_s in incident.start_times_s], settings or TrialSettings()

    most = trials or 2 * TRIALS

    def lasting(start: StartState) -> TrialSettings:
        return replace(common, seconds=incident.end_s - start.provenance["time_s"]) if to_the_end else common

    def row(title: str, contender: Contender, causes: list[AppliedCause]) -> TrialRow:
        met = [cause for cause in causes if all(meets(contender, each) for each in cause.disturbances)]
        own = [with_causes(start, [each for cause in met for each in cause.disturbances]) for start in starts]
        jobs = [TrialJob(start := own[at % len(own)], contender, at, lasting(start)) for at in range(most)]
        prepare(jobs[0])  # What is wrong with it shows here, before any work is done.
        return TrialRow(title, contender, met, [cause for cause in causes if cause not in met], jobs)

    causes = incident.causes
    tested = [cause for cause in causes if cause.by_hand] or causes
    proof = Proof(
        incident,
        row(AS_RECORDED, ran, causes),
        row(WITHOUT_CAUSE, ran, [cause for cause in causes if cause not in tested]),
        [row(f"without {one.name}", ran, [c for c in causes if c is not one]) for one in tested if len(tested) > 1],
        [row(CANDIDATE, candidate, causes) for candidate in candidates],
    )
    # With no cause to take out, the second row would only repeat the first.
    rows = [each for each in proof.rows if proof.tested or each is not proof.without_cause]
    if not proof.tested:
        proof.without_cause.results = proof.as_recorded.results

    def run(part: slice, label: str) -> None:
        done = iter(run_all(run_trial, [job for each in rows for job in each.jobs[part]], label, workers, scheduler))
        for each in rows:
            each.results += [next(done) for _ in each.jobs[part]]

    run(slice(trials or TRIALS), "Trials")
    if not trials and proof.in_doubt:
        run(slice(TRIALS, most), "More trials")
    for each in proof.rows:
        del each.jobs[len(each.results) :]
    return proof
