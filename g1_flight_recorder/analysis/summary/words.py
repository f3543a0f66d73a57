"""The summary's answers as sentences, for the terminal and the page alike."""

from __future__ import annotations

import shlex
from collections import Counter

from g1_common.errors import name_some
from g1_flight_recorder.analysis.summary.joints import Series, day_text, is_dated
from g1_flight_recorder.analysis.summary.policies import PolicyRecord
from g1_flight_recorder.analysis.summary.result import CauseGroup, Summary
from g1_flight_recorder.analysis.summary.trends import LEAST_DAYS


def counted(count: int, noun: str) -> str:
    """Such as "1 fall" and "2 falls"."""
    return f"{count} {noun}{'' if count == 1 else 's'}"


def headline(summary: Summary) -> str:
    """What was looked at."""
    entries, incidents = summary.found.entries, summary.incidents
    days = [day_text(entry.findings.moment_s // 86400) for entry in entries if is_dated(entry)]
    when = "" if not days else f", on {days[0]}" if days[0] == days[-1] else f", from {days[0]} to {days[-1]}"
    return (
        f"{counted(len(incidents), 'incident')} with {counted(sum(bool(each.fell) for each in incidents), 'fall')}, "
        f"and {counted(sum(each.is_good_walk for each in entries), 'good walk')}, of "
        f"{counted(len({entry.robot for entry in entries}), 'robot')}{when}"
    )


def group_name(group: CauseGroup) -> str:
    """Such as "weak_motor at left_knee_joint"."""
    return " at ".join(filter(None, (group.cause or "no cause found", group.joint)))


def causes_answer(summary: Summary) -> list[str]:
    """Which causes recur."""
    named = [group for group in summary.groups if group.cause and group.cause != "unknown"]
    if recurring := [f"{group_name(group)} ({group.occasions} times)" for group in named if group.occasions > 1]:
        lines = [f"Found more than once: {name_some(recurring, 3)}."]
    elif named:
        lines = ["No cause came back a second time."]
    else:
        lines = ["No cause was found." if summary.incidents else "There was no incident."]
    if lasting := [group_name(group) for group in named if group.occasions < len(group.entries)]:
        lines.append(f"Counted once where it went on through several incidents of one run: {name_some(lasting, 3)}.")
    if samples := summary.troubled_samples:
        seen = Counter(" at ".join(filter(None, (each.cause or "a fall", each.joint))) for each in samples)
        listed = name_some([f"{name} in {counted(count, 'sample')}" for name, count in seen.most_common()], 3)
        lines.append(
            f"Where no guard tripped, samples of the bags show {listed}. For the latest, run "
            f"`g1-incident diagnose {shlex.quote(str(samples[-1].path))}`."
        )
    if unknown := sum(len(group.entries) for group in summary.groups if group.cause == "unknown"):
        lines.append(f"The cause of {counted(unknown, 'fall')} is unknown.")
    return lines


def causes_caveats(summary: Summary) -> list[str]:
    """What the causes don't cover."""
    by_count: dict[int, list[str]] = {}
    for name, count in summary.not_checked.items():
        by_count.setdefault(count, []).append(name)
    lines = [f"{', '.join(names)} in {counted(count, 'incident')}" for count, names in by_count.items()]
    lines = [f"Not checked: {'; '.join(lines)}."] if lines else []
    if undecided := sum(entry.fell is None for entry in summary.incidents):
        lines.append(f"For {counted(undecided, 'incident')} it is not known whether the robot fell.")
    return lines


def change_text(series: Series) -> str:
    """A sentence on a series that changed."""
    assert series.trend
    trend, measure = series.trend, series.measure
    days = series.days[-1] - trend.since
    when = f"in a step on {day_text(trend.since)}"
    if trend.shape != "step":
        pace = abs(trend.change) * measure.scale / days
        when = f"by {pace:.2g} {measure.unit} a day since {day_text(trend.since)}"
    return (
        f"{' of '.join(filter(None, (series.joint, series.robot)))} got {series.verdict}: the {measure.title} "
        f"{'rose' if trend.change > 0 else 'fell'} from {measure.text(trend.fitted[0])} to "
        f"{measure.text(trend.fitted[-1])}, {when}."
    )


def joints_answer(summary: Summary) -> list[str]:
    """Whether a joint is getting worse."""
    if worse := [each for each in summary.changes if each.verdict == "worse"]:
        return list(map(change_text, worse))
    if any(each.verdict in ("steady", "better") for each in summary.series):
        undecided = sum(each.verdict in ("unclear", "too_few_days") for each in summary.series)
        rest = f" {undecided} of {len(summary.series)} measurements need more data." if undecided else ""
        return [f"No joint was seen to get worse.{rest}"]
    if any(each.trend for each in summary.series):
        return ["It can't be told yet: the measurements vary too much from day to day."]
    if summary.series:
        return [f"It can't be told yet: a trend needs bundles of one robot from at least {LEAST_DAYS} days."]
    return ["It can't be told: no bundle from a robot has the joints' torques and commands."]


def joints_caveats(summary: Summary) -> list[str]:
    """For each robot, how much could be judged."""
    lines = []
    for robot in dict.fromkeys(each.robot for each in summary.series):
        own = [each for each in summary.series if each.robot == robot]
        verdicts, days = Counter[str](each.verdict for each in own), max(len(each.days) for each in own)
        names = {
            "steady": "steady",
            "unclear": "too noisy to tell",
            "too_few_days": f"measured on fewer than {LEAST_DAYS} days",
        }
        parts = [
            f"{verdicts[key]} {text}"
            for key, text in ({"worse": "worse", "better": "better"} | names).items()
            if verdicts[key]
        ]
        measured = {each.measure.key for each in own}
        lacking = [title for key, title in _USUAL.items() if key not in measured]
        judged = f"Of its {counted(len(own), 'measurement')}: {', '.join(parts)}."
        lines.append(
            f"The robot {robot} was measured on {counted(days, 'day')}. "
            + (judged if days >= LEAST_DAYS else f"A trend needs {LEAST_DAYS} days.")
            + (f" Not measured: {', '.join(lacking)}." if lacking else "")
        )
    if summary.series and not any(entry.label.robot for entry in summary.found.entries):
        lines.append("If several robots share a name here, tell them apart with `g1-incident label DIR --robot NAME`.")
    return lines


_USUAL = {"torque_share": "torque", "delay_s": "delay", "friction_nm": "friction", "temperature_c": "temperature"}


def policies_answer(summary: Summary) -> list[str]:
    """Whether one policy is better than another."""
    if clear := [each for each in summary.comparisons if each.is_clear]:
        return [f"{each.fewer} falls less often than {each.more} ({chance_text(each.chance)})." for each in clear]
    if summary.comparisons:
        return ["It can't be told yet: with so few falls, the differences between the policies may be luck."]
    if len(summary.policies) > 1:
        return ["It can't be told: fewer than two policies have known minutes under control."]
    if summary.policies:
        return ["Only one policy is known. Give each of the others with --deploy."]
    return ["No policy is known. Give each with --deploy, and parity tells which one ran."]


def policies_caveats(summary: Summary) -> list[str]:
    """What the rates rest on."""
    records = summary.policies.values()
    lines = [
        f"There is no rate for {name_some([each.name for each in records if each.why_no_rate == why])}, because {why}."
        for why in dict.fromkeys(each.why_no_rate for each in records)
        if why
    ]
    for each in records:
        if each.rate and each.counted_falls != each.falls:
            lines.append(
                f"The rate of {each.name} rests on the {counted(each.counted_falls, 'fall')} in its counted minutes."
            )
        if each.rate and each.inferred_minutes:
            lines.append(
                f"During {minutes_text(each.inferred_minutes)} minutes, parity did not confirm which policy ran. "
                f"They count for {each.name} because the motors got its gains, or because they were "
                "recorded or cut with it as --deploy."
            )
    if named := [
        f"{e.name} in {counted(e.bundles - e.recognised, 'bundle')}" for e in records if e.bundles > e.recognised
    ]:
        lines.append(f"Named by the recording, and not confirmed by parity: {name_some(named)}.")
    return lines


def minutes_text(minutes: float) -> str:
    """With fewer digits for more minutes."""
    return f"{minutes:.2f}" if minutes < 10 else f"{minutes:.0f}"


def chance_text(chance: float) -> str:
    """A p-value."""
    return "p < 0.001" if chance < 0.001 else f"p = {chance:.2g}"


def policy_cells(record: PolicyRecord) -> list[str]:
    """Its name, incidents, falls, minutes, falls per minute, and their interval."""
    rate = record.rate if record.name else None
    return [
        record.name or "(not recognised)",
        str(record.incidents),
        str(record.falls),
        minutes_text(record.minutes) if record.minutes else "unknown",
        f"{float(f'{rate.value:.2g}'):g}" if rate else "-",
        f"{float(f'{rate.low:.2g}'):g} to {float(f'{rate.high:.2g}'):g}" if rate else "-",
    ]


def policy_rows(summary: Summary) -> list[PolicyRecord]:
    """With what no known policy did, if there is any."""
    rest = summary.unrecognised
    return [*summary.policies.values(), *([rest] if rest.incidents or rest.minutes else [])]
