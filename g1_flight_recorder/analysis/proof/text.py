"""A proof in words and as JSON."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from g1_flight_recorder.analysis.diagnosis.text import moments
from g1_flight_recorder.analysis.proof.rows import CANDIDATE, Proof, TrialRow
from g1_flight_recorder.analysis.proof.sweep import Margin
from g1_flight_recorder.replay.trials.counts import FallCount

HEAD = ("ROW", "POLICY", "CAUSES", "FELL", "CHANCE OF A FALL", "DOWN AT (s)", "VERDICT")
SAME_FALL_S = 1.0


def headline(proof: Proof) -> str:
    """What the first two rows show."""
    incident, causes = proof.incident, " and ".join(dict.fromkeys(cause.name for cause in proof.tested))
    if not incident.diagnosis.fell:
        seen = "did not fall in the recording" if incident.diagnosis.fell is False else "was not seen to fall"
        count = proof.as_recorded.count
        return (
            f"There is no fall to reproduce. The robot {seen}, and it falls in {count.fell} of {count.trials} trials."
        )
    if not proof.came_back:
        return "The fall does not come back, so nothing is confirmed and no candidate can be called a fix."
    if proof.confirmed and 0 < len(needed := proof.confirmed_causes) < len(proof.needed):
        idle = " and ".join(name for name in proof.needed if name not in needed)
        return (
            f"The cause is confirmed for {' and '.join(needed)}, without which the fall goes away. "
            f"Without {idle}, the robot still falls."
        )
    if proof.confirmed:
        return f"The cause is confirmed. The fall comes back with {causes}, and goes away without it."
    if not proof.tested:
        return "The fall comes back with no cause applied, so there is no cause to confirm."
    if not proof.without_cause.count.fell:
        return f"The cause is not confirmed. The fall comes back with {causes}, but the trials are too few to be sure."
    return f"The cause is not confirmed. The fall comes back, but the robot falls without {causes} too."


def introduction(proof: Proof) -> list[str]:
    """What was applied, and from when to when."""
    incident, jobs = proof.incident, proof.as_recorded.jobs
    starts_s = sorted({job.start.provenance["time_s"] for job in jobs})
    end_s = max(job.start.provenance["time_s"] + job.settings.seconds for job in jobs)
    when = f"{starts_s[0]:+.2f} s" + (f" to {starts_s[-1]:+.2f} s" if len(starts_s) > 1 else "")
    times = moments(incident.diagnosis, with_cause=False) or "0 s is the trigger of the recording."
    kind = "exact" if incident.moments.exact else "estimated"
    return [
        *(f"Cause: {cause}" for cause in incident.causes),
        f"Times: {times}",
        f"Trials run from {kind} states at {when}, until {end_s:+.2f} s.",
    ]


def table(proof: Proof) -> list[tuple[str, ...]]:
    """A line under HEAD for each row."""
    return [
        (
            row.title,
            row.contender.name,
            ", ".join(dict.fromkeys(cause.name for cause in row.causes)) or "none",
            f"{row.count.fell} of {row.count.trials}",
            chance(row.count),
            "" if row.fell_at_s is None else f"{row.fell_at_s:+.2f}",
            proof.verdict(row) if row.title == CANDIDATE else "",
        )
        for row in proof.rows
    ]


def chance(count: FallCount) -> str:
    """The 95 % interval of the chance of a fall."""
    return "{:.0f} to {:.0f} %".format(*(100 * share for share in count.interval))


def notes(proof: Proof, margins: Sequence[Margin]) -> list[str]:
    """All else that a reader has to know."""
    incident, lines = proof.incident, []
    if len(proof.needed) > 1 and proof.confirmed and len(set(proof.needed.values())) == 1:
        enough = "any one of the causes is" if all(proof.needed.values()) else "a single cause is not"
        lines.append(f"Taking out {enough} enough to keep the robot up.")
    lines += _doubts(proof)
    if proof.candidates and not any(proof.verdict(row) == "holds" for row in proof.candidates):
        confirmed = [cause for cause in incident.diagnosis.causes if cause.name in proof.confirmed_causes]
        lines += [f"To remove the cause itself: {cause.advice}" for cause in confirmed[:1]]
    if proof.candidates and any(cause.name == "deployment_mismatch" for cause in proof.as_recorded.causes):
        lines.append(
            "Candidates also run with the controller's mistake. The row without it shows a corrected controller."
        )
    lines += [f"These trials can't tell {one} from {other}. Try more --trials." for one, other in proof.ties]
    lines += [line for row in proof.rows for line in _row_notes(row)]
    lines += [_margin(margin) for margin in margins]
    if incident.not_simulated:
        lines.append(f"These diagnosed causes can't be simulated: {', '.join(incident.not_simulated)}.")
    if unchecked := incident.diagnosis.not_checked:
        lines.append(f"The diagnosis could not check these causes, so no trial has them: {', '.join(unchecked)}.")
    if incident.diagnosis.fell and not proof.came_back:
        lines.append("To try a cause of your own, or another size, add --cause. No guard or fallback acts in a trial.")
    return lines


def conclusion(proof: Proof, row: TrialRow) -> str:
    """A candidate's verdict as a sentence."""
    name, verdict, before = row.contender.name, proof.verdict(row), proof.as_recorded.count
    fell = f"it fell in {row.count.fell} of {row.count.trials} trials"
    if verdict == "holds":
        return f"{name} fixes it in simulation: {fell}."
    if verdict == "helps":
        return f"{name} helps, but does not fix it: {fell}, against {before.fell} as recorded."
    if verdict == "falls":
        return f"{name} does not fix it: {fell}."
    if not proof.came_back:
        why = "the trials as recorded did not reproduce a fall"
    else:
        why = "it ran without the cause" if row.not_applied else "more --trials are needed to tell"
    return f"{name} is untested: {fell}, but {why}."


def as_json(proof: Proof, margins: Sequence[Margin]) -> dict[str, Any]:
    """The document that docs/try-policy.md describes."""
    incident, source = proof.incident, proof.as_recorded.jobs[0].start.provenance
    return {
        "ok": proof.ok,
        "confirmed": proof.confirmed,
        "confirmed_causes": proof.confirmed_causes,
        "came_back": proof.came_back,
        "headline": headline(proof),
        "path": str(incident.bundle.path),
        "incident_id": source["incident_id"],
        "fell": incident.diagnosis.fell,
        "fell_at_s": incident.fell_at_s,
        "causes": [cause.as_json() for cause in incident.causes],
        "not_simulated": incident.not_simulated,
        "not_checked": dict(incident.diagnosis.not_checked),
        "estimated": source["estimated"],
        "assumptions": source["assumptions"],
        "robot": {
            "name": incident.moments.robot.name,
            "revision": incident.moments.robot.revision,
            "traits": [each.as_json() for each in incident.traits],
        },
        "as_recorded": proof.as_recorded.as_json(),
        "without_cause": proof.without_cause.as_json(),
        "without_each": [row.as_json() for row in proof.without_each],
        "candidates": [row.as_json() | {"verdict": proof.verdict(row)} for row in proof.candidates],
        "ties": proof.ties,
        "notes": notes(proof, ()),
        "margins": [margin.as_json() for margin in margins],
    }


def _doubts(proof: Proof) -> list[str]:
    """Trials show that a cause is enough for a fall. These are signs that the real fall had another cause."""
    trials_s, recorded_s = proof.as_recorded.fell_at_s, proof.incident.fell_at_s
    lines = [
        f"The trials show that {cause.name} would bring the robot down, but the recording has only a faint sign of it."
        for cause in proof.incident.diagnosis.causes
        if cause.confidence == "low" and cause.name in proof.confirmed_causes
    ]
    if proof.came_back and trials_s is not None and recorded_s is not None and abs(trials_s - recorded_s) > SAME_FALL_S:
        when, how = ("later", "milder") if trials_s > recorded_s else ("sooner", "harsher")
        apart_s = abs(trials_s - recorded_s)
        lines.append(
            f"The trials fall {apart_s:.1f} s {when} than the robot did, "
            f"so the simulated cause may be {how} than the real cause."
        )
    return lines


def _row_notes(row: TrialRow) -> list[str]:
    name, lines = row.contender.name, []
    if row.not_applied:
        lines.append(f"{name} can't be given the cause {row.not_applied[0].name}, and ran without it.")
    if broken := sum(trial.non_finite for trial in row.results):
        lines.append(f"In {broken} trial(s) the action of {name} was not finite, which counts as a fall.")
    return lines + ([f"Saved a trial of {name}, {row.title}: {row.saved}"] if row.saved else [])


def _margin(margin: Margin) -> str:
    sweep, sizes = margin.sweep, [size or 0.0 for size in margin.survived]
    if margin.median is None:
        return f"Margin: {margin.name} falls even with no {sweep.name}."
    spread = f"from {min(sizes):.3g} to {max(sizes):.3g} in {len(sizes)} trials"
    most = ", the most that was tried" if margin.median == sweep.most else ""
    return f"Margin: {margin.name} survives {margin.median:.3g} {sweep.unit}{most} ({spread})."
