"""The times under control that the recorder and `cut` kept: each stretch once, with its falls and its policy."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from g1_common.errors import G1Error
from g1_flight_recorder.analysis.summary.collect import Collection, Problem
from g1_flight_recorder.analysis.summary.entries import Entry
from g1_flight_recorder.analysis.summary.findings import SeenPolicy
from g1_flight_recorder.bundle.control_time import ControlLog, ControlSpan, NotedIncident, span_at
from g1_flight_recorder.bundle.known import kept_policy
from g1_flight_recorder.bundle.labels import label_of

SAME_FALL_NS = 10**9
MAX_LOG_BYTES = 64 << 20

UNKNOWN = SeenPolicy("", "")

Gains = frozenset[float] | None


@dataclass(eq=False)
class ControlStretch:
    """Unbroken control by one policy.

    Attributes:
        kept: The policy that it was recorded with.
        entries: The bundles that lie in it.
        policies: The policy that ran; or several, if it can't be told which; or none, if it is not a known one.
        inferred: No bundle lies in it, so the policy is told by its gains.
    """

    span: ControlSpan
    log: tuple[str, str]
    robot: str | None
    kept: SeenPolicy | None
    entries: set[Entry] = field(default_factory=set)
    falls_ns: list[int] = field(default_factory=list)
    policies: set[SeenPolicy] = field(default_factory=set)
    inferred: bool = False

    @property
    def minutes(self) -> float:
        """Its length."""
        return max(self.span.end_ns - self.span.start_ns, 0) / 60e9

    @property
    def gains(self) -> Gains:
        """The stiffnesses that were sent, whichever joints had them."""
        return None if self.span.kp is None else _rounded(self.span.kp)


def stretches_of(found: Collection) -> list[ControlStretch]:
    """A log that can't be read is added to the collection's problems."""
    by_id = {each.findings.incident_id: entry for entry in found.entries for each in (entry, *entry.repeats)}
    by_id |= {entry.findings.incident_id: entry for entry in found.overlapped}
    kept = dict(entry.findings.kept for entry in found.entries if entry.findings.kept)
    kept |= {each.policy.key: each.policy for each in found.given}
    gains: dict[SeenPolicy, set[Gains]] = defaultdict(set, {each.policy: {_rounded(each.kp)} for each in found.given})
    stretches: list[ControlStretch] = []
    for folder, logs in _logs(found).items():
        robot, by_log = None, []
        with suppress(G1Error):
            robot = label_of(folder / "any").robot
        for log in logs:
            policy = kept.get(sha256 := log.deploy_sha256 or "")
            if described := kept_policy(folder.resolve(), sha256):
                gains[policy := policy or SeenPolicy(sha256, described.name)].add(_rounded(described.kp))
            by_log.append([ControlStretch(span, (log.kind, log.run_id), robot, policy) for span in log.spans])
        # An incident that a crash left unfinished is noted by the recorder's next run.
        recorded = [each for own in by_log for each in own if each.log[0] == "recorder"]
        for log, own in zip(logs, by_log, strict=True):
            for noted in log.incidents:
                if stretch := _around(own, noted) or _around(recorded if log.kind == "recorder" else [], noted):
                    entry = by_id.get(noted.incident_id)
                    stretch.entries |= {entry} if entry else set()
                    stretch.falls_ns += [noted.time_ns] if (entry.fell if entry else noted.fell) else []
            stretches += own
    stretches = list(_each_once(stretches))
    _attribute(stretches, gains)
    for stretch in stretches:
        times_ns = sorted(stretch.falls_ns)
        stretch.falls_ns = [t for n, t in enumerate(times_ns) if not n or t - times_ns[n - 1] > SAME_FALL_NS]
    return stretches


def _logs(found: Collection) -> dict[Path, list[ControlLog]]:
    logs = defaultdict(list)
    for path in found.control_logs:
        try:
            if not path.is_file() or path.stat().st_size > MAX_LOG_BYTES:
                raise ValueError
            logs[path.parents[1]].append(ControlLog.model_validate_json(path.read_bytes()))
        except (OSError, ValueError):
            found.problems.append(
                Problem(path, "It can't be read, so the fall rates leave out the run that it describes.")
            )
    return logs


def _around(stretches: Sequence[ControlStretch], noted: NotedIncident) -> ControlStretch | None:
    span = span_at((each.span for each in stretches), noted.time_ns)
    return next((each for each in stretches if each.span is span), None)


def _each_once(stretches: Sequence[ControlStretch]) -> Iterator[ControlStretch]:
    """A run may have been copied, cut from two bags, or both recorded and cut."""
    open_ones: list[ControlStretch] = []
    for stretch in sorted(stretches, key=lambda each: each.span.start_ns):
        open_ones = [each for each in open_ones if each.span.end_ns > stretch.span.start_ns]
        if same := next((each for each in open_ones if _same_run(each, stretch)), None):
            end_ns, marks = max(same.span.end_ns, stretch.span.end_ns), same.span.marks | stretch.span.marks
            same.span = same.span.model_copy(update={"end_ns": end_ns, "marks": marks})
            same.entries, same.kept = same.entries | stretch.entries, same.kept or stretch.kept
            same.falls_ns += stretch.falls_ns
        else:
            open_ones.append(stretch)
            yield stretch


def _same_run(one: ControlStretch, other: ControlStretch) -> bool:
    if one.entries & other.entries or (one.log == other.log and one.span.start_ns == other.span.start_ns):
        return True
    if common := one.span.marks.keys() & other.span.marks.keys():
        return all(one.span.marks[time_ns] == other.span.marks[time_ns] for time_ns in common)
    return one.log[0] != other.log[0] and one.robot is not None and one.robot == other.robot


def _attribute(stretches: Sequence[ControlStretch], gains: dict[SeenPolicy, set[Gains]]) -> None:
    """By the bundles in a stretch, or else by which of the policies that are known to have run have its gains."""
    for stretch in stretches:
        stretch.policies = {entry.findings.policy for entry in stretch.entries if entry.findings.policy}
        for policy in stretch.policies:
            gains[policy].add(stretch.gains)
    others = {each.gains for each in stretches if _is_another(each)}
    seen = {policy for each in stretches for policy in each.policies}
    for stretch in stretches:
        if not (stretch.policies or _is_another(stretch)):
            fitting = _with_gains(stretch.gains, gains)
            stretch.inferred = True
            if stretch.kept and (stretch.kept in fitting or stretch.gains is None):
                stretch.policies = {stretch.kept}
            elif fitting:
                stretch.policies = fitting | ({UNKNOWN} if stretch.gains in others or not fitting & seen else set())


def _is_another(stretch: ControlStretch) -> bool:
    return not stretch.policies and any(entry.findings.other_policy for entry in stretch.entries)


def _with_gains(sent: Gains, gains: Mapping[SeenPolicy, set[Gains]]) -> set[SeenPolicy]:
    """A controller may hold further joints, with gains of their own."""
    return {
        policy
        for policy, known in gains.items()
        if any(each == sent or (each and sent and each <= sent) for each in known)
    }


def _rounded(kp: Sequence[float]) -> frozenset[float]:
    return frozenset(round(each, 1) for each in kp if each)
