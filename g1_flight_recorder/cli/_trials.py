"""What `try-policy` does with its options, for a bundle and for start states."""

from __future__ import annotations

import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import click

from g1_common.errors import G1Error
from g1_common.program import print_json
from g1_common.terminal import output_to_stderr, print_notes, print_table, printable, progress
from g1_flight_recorder.analysis.proof import text
from g1_flight_recorder.analysis.proof.incident import DiagnosedIncident
from g1_flight_recorder.analysis.proof.rows import TRIALS, prove
from g1_flight_recorder.analysis.proof.sweep import margins
from g1_flight_recorder.bundle import open_bundle
from g1_flight_recorder.bundle.files import MANIFEST, MCAP, bag_advice
from g1_flight_recorder.bundle.paths import find_bundles, outside_bundles
from g1_flight_recorder.cli._bundle_choice import choice_of
from g1_flight_recorder.convert.bags.files import is_bag
from g1_flight_recorder.policy.deployment import Deployment
from g1_flight_recorder.replay.moment import deployment_that_ran
from g1_flight_recorder.replay.trials import suite
from g1_flight_recorder.replay.trials.given import typed_cause, typed_pairs
from g1_flight_recorder.replay.trials.run import Contender, Trial, TrialJob, TrialSettings, save_trial
from g1_flight_recorder.replay.trials.start_states import robot_of
from g1_flight_recorder.robots import Robot
from g1_flight_recorder.sim.demo import deployment_named, with_policy


@dataclass(frozen=True)
class TrialRequest:
    """The options of `try-policy`."""

    deploy: str | None
    terms: tuple[Path, ...]
    candidates: tuple[str, ...]
    policy: Path | None
    changes: tuple[str, ...]
    controller: str
    arguments: tuple[str, ...]
    causes: tuple[str, ...]
    without_fault: bool
    sweeps: tuple[str, ...]
    trials: int | None
    duration: float | None
    noise: float
    seed: int
    save: Path | None
    save_trial: int | None
    workers: int | None
    scheduler: str | None
    as_json: bool

    def run(self, paths: Sequence[Path]) -> bool:
        """Run the trials and print their result. Returns whether the exit status is 0."""
        others = [path for path in paths if path.name in (MANIFEST, MCAP) or not suite.state_files(path)]
        if bags := [
            path
            for path in others
            if path.name not in (MANIFEST, MCAP) and not (path / MANIFEST).exists() and is_bag(path)
        ]:
            raise G1Error(f"{bags[0]} is a bag, not a bundle. {bag_advice(bags)}")
        bundles = find_bundles(others)
        if len(bundles) > 1:
            raise choice_of(bundles)
        if bundles and len(paths) > 1:
            raise click.UsageError(f"Give the bundle {bundles[0]} alone, or give only start states.")
        if self.sweeps and not bundles:
            raise click.UsageError("--sweep needs a bundle.")
        trials = self.trials or (TRIALS if bundles else suite.STATE_TRIALS)
        if (self.save_trial or 0) >= trials:
            raise click.UsageError(f"--save-trial counts from 0, and there are {trials} trials.")
        if self.save:
            outside_bundles(self.save)
        return self._prove(bundles[0]) if bundles else self._try_states(paths, trials)

    def _prove(self, path: Path) -> bool:
        bundle, typed = open_bundle(path), list(map(typed_cause, self.causes))
        robot = bundle.signals.robot
        deployment = self._loaded(self.deploy, robot) if self.deploy else deployment_that_ran(bundle, self.terms)
        policy = self.policy
        if deployment and not deployment.policy_path:  # In training, the weights are in no file.
            if not (policy or self.controller):
                raise G1Error(f"{path} says how its policy was run, but has no checkpoint. Give it with --policy.")
            deployment, policy = with_policy(deployment, policy) if policy else None, None
        candidates = replace(self, policy=policy)._candidates(deployment, deployment.robot if deployment else robot)
        if not (deployment or self.controller):
            raise G1Error(
                f"{path} doesn't say how its policy was run. Give the folder that you deployed, with --deploy."
            )
        ran = Contender(deployment.name, deployment) if deployment else candidates.pop()
        with output_to_stderr():
            with progress("Diagnosing"):
                incident = DiagnosedIncident(bundle, deployment, typed, without_own=self.without_fault)
            proof = prove(
                incident,
                ran,
                _named_apart(ran, candidates),
                trials=self.trials,
                settings=self._settings,
                to_the_end=self.duration is None,
                workers=self.workers,
                scheduler=self.scheduler,
            )
            found = margins(proof, list(dict.fromkeys(self.sweeps)), self.workers, self.scheduler)
            for row in proof.rows:
                row.saved = self._saved(row.jobs, row.results, f"{row.contender.name}, {row.title}")
        if self.as_json:
            print_json(text.as_json(proof, found))
            return proof.ok
        print_notes([f"{bundle.path}: {text.headline(proof)}", *text.introduction(proof)])
        click.echo()
        print_table(text.HEAD if candidates else (*text.HEAD[:-1], ""), text.table(proof), right=range(3, 6))
        for lines in (text.notes(proof, found), [text.conclusion(proof, row) for row in proof.candidates]):
            if lines:
                click.echo()
                print_notes(lines)
        return proof.ok

    def _try_states(self, paths: Sequence[Path], trials: int) -> bool:
        states, typed = suite.read_states(paths), list(map(typed_cause, self.causes))
        robot = robot_of(next(iter(states.values())))
        if not (self.deploy or self.candidates or self.controller or self.policy):
            suite.require_demos(states)
        needs_base = self.deploy or self.policy or not (self.candidates or self.controller)
        base = self._loaded(self.deploy, robot) if needs_base else None
        contenders = self._candidates(base, robot)
        compared = bool(self.deploy and (self.candidates or self.controller))
        if base and (compared or not contenders):
            contenders.insert(0, Contender(base.name, base))
        contenders[1:] = _named_apart(contenders[0], contenders[1:])
        states = {place: suite.edited(start, typed, without_own=self.without_fault) for place, start in states.items()}
        with output_to_stderr():
            where, to_the_end = (self.workers, self.scheduler), self.duration is None
            results = suite.try_states(states, contenders, self._settings, trials, *where, to_the_end=to_the_end)
            saved = [self._saved(result.jobs, result.trials, result.contender.name) for result in results]
        # Beside a candidate, the deployment that ran is there to fall.
        judged = [result for result in results if not (compared and result.contender is contenders[0])]
        ok, last = not any(result.count.fell for result in judged), suite.last_avoidable(judged)
        if self.as_json:
            rows = [result.as_json() | {"saved": path} for result, path in zip(results, saved, strict=True)]
            print_json({"ok": ok, "states": rows, "last_avoidable": last})
            return ok
        seconds = sorted({result.jobs[0].settings.seconds for result in results})
        lasting = " to ".join(dict.fromkeys(f"{each:g}" for each in (seconds[0], seconds[-1])))
        head = ("START STATE", "TIME (s)", "POLICY", "CAUSES", f"UP FOR {lasting} s", "FELL AFTER (s)")
        print_table((*head, "WORST TILT (deg)", ""), map(_state_row, results), right=(1, 4, 5, 6))
        notes = [_last_moment(incident, *moments.values()) for incident, moments in last.items()]
        if broken := sum(trial.non_finite for result in results for trial in result.trials):
            notes.append(f"In {broken} trial(s) the policy's action was not finite, which counts as a fall.")
        notes += [
            f"{result.contender.name} can't be given the cause {each.kind}, and ran without it."
            for result in results
            for each in result.not_applied
        ]
        notes += [
            f"The fall did not come back when {result.path} was saved, so staying up there shows no fix."
            for result in results
            if result.came_back is False
        ]
        click.echo("\n" * bool(notes), nl=False)
        for note in dict.fromkeys([*notes, *(f"Saved a trial: {path}" for path in saved if path)]):
            click.echo(printable(note))
        click.echo()
        print_notes(_totals(judged))
        return ok

    @property
    def _settings(self) -> TrialSettings:
        return TrialSettings(self.duration or TrialSettings.seconds, self.noise, self.seed)

    def _loaded(self, deploy: str | None, robot: Robot | None) -> Deployment:
        return deployment_named(deploy, robot, terms=self.terms)

    def _candidates(self, base: Deployment | None, robot: Robot | None) -> list[Contender]:
        """Those of --candidate and --policy under --set, and then that of --controller."""
        deployments = [self._loaded(path, robot) for path in self.candidates]
        if not base and (self.policy or (self.changes and not deployments)):
            raise G1Error("--policy and --set change a deployment. Name it with --deploy.")
        if base and self.policy:
            deployments.append(with_policy(base, self.policy))
        if changes := typed_pairs(self.changes, "--set"):
            label = " ".join(each.replace(" ", "") for each in self.changes)
            originals = deployments or ([base] if base else [])
            deployments = [replace(each.changed(changes), name=f"{each.name} {label}") for each in originals]
        own = Contender(self.controller, None, self.controller, typed_pairs(self.arguments, "--controller-arg"))
        return [Contender(each.name, each) for each in deployments] + ([own] if self.controller else [])

    def _saved(self, jobs: Sequence[TrialJob], trials: Sequence[Trial], title: str) -> str | None:
        if not self.save:
            return None
        falls = [trial.fell_after_s is not None for trial in trials]
        number = falls.index(2 * sum(falls) >= len(falls)) if self.save_trial is None else self.save_trial
        with progress("Saving a trial"):
            return str(save_trial(jobs[number], trials[number], self.save, f"Simulated trial {number} of {title}."))


def _named_apart(first: Contender, others: Sequence[Contender]) -> list[Contender]:
    """Labs call every export `v0` or `exported`, so one that repeats a name gets a number."""
    names = [each.name for each in (first, *others)]
    counts = [names[: at + 1].count(each.name) for at, each in enumerate(others, 1)]
    return [replace(each, name=f"{each.name} #{n}") if n > 1 else each for each, n in zip(others, counts, strict=True)]


def _state_row(result: suite.StateResult) -> tuple[str, ...]:
    source, count = result.start.provenance, result.count
    falls = [trial.fell_after_s for trial in result.trials if trial.fell_after_s is not None]
    return (
        f"{result.path}[{result.index}]",
        "" if source.get("time_s") is None else f"{source['time_s']:+.2f}",
        result.contender.name,
        ", ".join(dict.fromkeys(each.kind for each in result.causes)) or "none",
        f"{count.trials - count.fell} of {count.trials}",
        f"{statistics.median(falls):.2f}" if falls else "",
        f"{max(trial.max_tilt_deg for trial in result.trials):.0f}",
        "(estimated)" if source.get("estimated") else "",
    )


def _totals(results: Sequence[suite.StateResult]) -> Iterator[str]:
    for name in dict.fromkeys(result.contender.name for result in results):
        counts = [result.count for result in results if result.contender.name == name]
        fell, trials = sum(count.fell for count in counts), sum(count.trials for count in counts)
        states = f", from {sum(count.fell > 0 for count in counts)} of {len(counts)} start states"
        yield f"{name} fell in {fell} of {trials} trials{states if fell and len(counts) > 1 else ''}."


def _last_moment(incident: str, every_s: float | None, any_s: float | None) -> str:
    if any_s is None:
        return f"In the incident {incident}, the robot fell from every moment that was tried."
    if every_s is None:
        return (
            f"In the incident {incident}, the robot stayed up only in some trials, from {any_s:+.2f} s at the latest."
        )
    return f"In the incident {incident}, the last moment from which the robot always stayed up is {every_s:+.2f} s."
