"""Finds the bundles in some folders, and gets each one's findings: from the cache, or else from a worker."""

from __future__ import annotations

import os
import re
import shutil
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import NamedTuple

from g1_common.errors import G1Error, name_some
from g1_common.files import atomic_file
from g1_flight_recorder.analysis.summary.cache import FindingsCache
from g1_flight_recorder.analysis.summary.entries import Entry, without_repeats
from g1_flight_recorder.analysis.summary.findings import Findings, GivenPolicy, SeenPolicy
from g1_flight_recorder.bundle import open_bundle
from g1_flight_recorder.bundle.archive import holds_a_file
from g1_flight_recorder.bundle.control_time import CONTROL_DIR
from g1_flight_recorder.bundle.files import MCAP, bag_advice
from g1_flight_recorder.bundle.known import Known, remember
from g1_flight_recorder.bundle.labels import Label, label_of
from g1_flight_recorder.bundle.paths import find_bags, find_bundles
from g1_flight_recorder.bundle.reader import bundle_paths, folders_below
from g1_state_tools.batch import run_batch


class Problem(NamedTuple):
    """A file that is left out, or a report that is missing, and why."""

    path: Path
    why: str


@dataclass
class Collection:
    """What some folders hold.

    Attributes:
        entries: Each event once, oldest first.
        overlapped: The samples whose seconds a bundle shows too. They only tell which policy ran.
        control_logs: The files with the times under control.
        examined: How many bundles were not in the cache.
    """

    given: list[GivenPolicy] = field(default_factory=list)
    entries: list[Entry] = field(default_factory=list)
    overlapped: list[Entry] = field(default_factory=list)
    control_logs: list[Path] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    examined: int = 0


class _Job(NamedTuple):
    path: Path
    key: str
    label: Label
    report: Path | None


def collect(
    paths: Sequence[Path],
    deploys: Sequence[str | Path] = (),
    terms: Sequence[Path] = (),
    *,
    reports: Path | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
) -> Collection:
    """A bundle that is damaged, or can't be analysed, is listed and stops nothing.

    Args:
        reports: The folder for a report of each incident, or None for no reports.

    Raises:
        G1Error: The paths hold no bundle, or a deployment can't be read.
    """
    found = Collection()
    bundles = _find(paths, found)
    found.given = _given(deploys, terms, bundles)
    cache = FindingsCache(found.given, terms)
    jobs = {job.path: job for job in _jobs(bundles, cache, reports, found.problems)}
    work = partial(_work, cache=cache, given=found.given, terms=[path.absolute() for path in terms])

    def examined(todo: Sequence[_Job], label: str) -> Iterator[tuple[_Job, Entry]]:
        found.examined += len(todo)
        given = {job.path.absolute(): job for job in todo}
        anywhere = [job._replace(path=path) for path, job in given.items()]
        for outcome in run_batch(work, anywhere, workers=workers, scheduler=scheduler, label=label):
            entry, why = outcome.value or (None, f"It could not be examined. {outcome.error}")
            found.problems += [Problem(outcome.item.path, why)] if why else []
            if entry:
                yield given[outcome.item.path], entry

    known = {job.key: cache.findings(job.key) for job in jobs.values()}
    new = _with_likely_reports([job for job in jobs.values() if not known[job.key]])
    written: dict[Path, Path | None] = {}
    for job, entry in examined(new, "Examining"):
        known[job.key] = entry.findings
        written |= {job.path: entry.report} if job.report and entry.is_incident else {}
    _count_once([Entry(job.path, each, job.label) for job in jobs.values() if (each := known[job.key])], found)
    lacking = {}
    for entry in (entry for entry in found.entries if entry.is_incident):
        if (job := jobs[entry.path]).path in written:
            entry.report = written.pop(job.path)
        elif job.report and _reuse_report(job, job.report, cache):
            entry.report = job.report
        elif job.report:
            lacking[job.path] = entry
    for report in filter(None, written.values()):  # Only the findings showed that its bundle is left out.
        report.unlink(missing_ok=True)
    for job, entry in examined([jobs[path]._replace(label=each.label) for path, each in lacking.items()], "Reporting"):
        lacking[job.path].report = entry.report
    return found


def _with_likely_reports(jobs: Sequence[_Job]) -> list[_Job]:
    """One job for each set of copies. Cuts of one trigger have the same time in their ids, and get one report."""
    by_key: dict[str, _Job] = {}
    times = set()
    for job in jobs:
        time = job.path.name.rpartition("-")[0] or job.path.name
        by_key.setdefault(job.key, job._replace(report=None) if time in times else job)
        times.add(time)
    return list(by_key.values())


def _count_once(entries: Sequence[Entry], found: Collection) -> None:
    if replays := [entry for entry in entries if entry.findings.origin == "replay"]:
        found.notes.append(f"Replays of other incidents are left out: {name_some([e.path.name for e in replays])}.")
    listed = [entry for entry in entries if not entry.is_sample and entry.findings.origin != "replay"]
    samples = [entry for entry in entries if entry.is_sample]
    found.overlapped = [sample for sample in samples if any(map(sample.overlaps, listed))]
    found.entries = without_repeats([*listed, *(sample for sample in samples if sample not in found.overlapped)])
    if repeats := [each.path.name for entry in found.entries for each in entry.repeats if not each.is_sample]:
        found.notes.append(f"Counted once, since other bundles show the same events: {name_some(repeats)}.")


def _work(job: _Job, cache: FindingsCache, given: list[GivenPolicy], terms: list[Path]) -> tuple[Entry, str | None]:
    """It saves the findings itself, so that an interrupted run keeps what it has done."""
    from g1_flight_recorder.analysis.report import write_report
    from g1_flight_recorder.analysis.summary.examine import examine

    findings, diagnosis, deploy = examine(bundle := open_bundle(job.path), given, terms)
    cache.keep(job.key, findings)
    remember(job.path, _in_brief(findings))
    entry = Entry(job.path, findings, job.label)
    if job.report and entry.is_incident and findings.origin != "replay":
        try:
            entry.report = write_report(bundle, job.report, deploy=deploy, terms=terms, diagnosis=diagnosis)
        except Exception as error:  # The incident still counts.
            return entry, f"Its report could not be written: {error}"
        cache.note_report(job.key, job.path, job.report)
    return entry, None


def _in_brief(findings: Findings) -> Known:
    policy = findings.policy.name if findings.policy and findings.recognised else None
    return Known(cause=findings.cause, joint=findings.joint, policy=policy)


def _find(paths: Sequence[Path], found: Collection) -> list[Path]:
    """With the bundles in zips, and the samples of good walks that `cut` keeps beside its times."""
    bundles: list[Path] = []
    for path in paths:
        folders = folders_below(path)
        inside = bundle_paths(path, nested=True) if folders else find_bundles([path])
        for folder in folders:
            found.control_logs += sorted((folder / CONTROL_DIR).glob("[!.]*.json"))
            inside += bundle_paths(folder / CONTROL_DIR) if (folder / CONTROL_DIR).is_dir() else []
            for archive in sorted(folder.glob("[!.]*.[zZ][iI][pP]")):
                try:
                    inside += bundle_paths(archive) if holds_a_file(archive, MCAP) else []
                except G1Error as error:
                    found.problems.append(Problem(archive, str(error)))
        bundles += inside or find_bundles([path])
        if bags := find_bags(path):
            names = name_some([bag.name for bag in bags], 3)
            found.notes.append(f"These bags count only once they have been cut: {names}. {bag_advice(bags)}")
    return list({bundle.resolve(): bundle for bundle in bundles}.values())


def _given(deploys: Sequence[str | Path], terms: Sequence[Path], bundles: Sequence[Path]) -> list[GivenPolicy]:
    found: dict[str, GivenPolicy] = {}
    for path in deploys:
        from g1_flight_recorder.policy.deployments import load_deployment

        try:
            deployment = load_deployment(path, terms=terms)
        except G1Error:  # Only a bundle can describe a robot that is not shipped.
            robot = None
            with suppress(G1Error, OSError):
                robot = open_bundle(bundles[-1]).manifest.profile.robot.resolve()
            deployment = load_deployment(path, robot, terms=terms)
        place = os.path.abspath(path) if os.path.exists(path) else str(path)
        policy, kp = SeenPolicy(deployment.sha256, deployment.name), deployment.kp[deployment.action_columns]
        found.setdefault(policy.key, GivenPolicy(policy, place, tuple(kp.tolist())))
    return list(found.values())


def _jobs(bundles: list[Path], cache: FindingsCache, reports: Path | None, problems: list[Problem]) -> list[_Job]:
    def key_of(path: Path) -> str | Problem:
        try:
            return cache.key_of(path)
        except (G1Error, OSError) as error:
            return Problem(path, f"It is damaged: {error}")

    with ThreadPoolExecutor(os.cpu_count()) as threads:  # Hashing lets go of the interpreter's lock.
        keys = list(threads.map(key_of, bundles))
    jobs, names = [], Counter[str]()
    for path, key in zip(bundles, keys, strict=True):
        if isinstance(key, Problem):
            problems.append(key)
            continue
        try:
            label = label_of(path)
        except G1Error as error:
            label = Label()
            problems.append(Problem(path, f"Its label is not used. {error}"))
        names[name := re.sub(r"[^\w.-]", "_", path.resolve().name)] += 1
        file = f"{name}.html" if names[name] == 1 else f"{name}+{names[name]}.html"
        jobs.append(_Job(path, key, label, reports.absolute() / file if reports else None))
    return jobs


def _reuse_report(job: _Job, report: Path, cache: FindingsCache) -> bool:
    """Whether the report is there now. That of a summary by another name is copied."""
    last = cache.last_report(job.key, job.path)
    if not last or last == report:
        return bool(last)
    if os.path.lexists(report):
        return report.is_file() and report.read_bytes() == last.read_bytes()
    with atomic_file(report, durable=False) as staged:
        shutil.copyfile(last, staged)
    return True
