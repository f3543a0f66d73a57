"""`g1-incident diagnose`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from g1_common.errors import G1Error
from g1_common.program import CHECK_FAILED, OUT_DIR, PATH, UNUSABLE, json_option, print_json
from g1_common.terminal import print_notes, printable, progress, with_progress
from g1_flight_recorder.cli._deploy import deploy_options
from g1_flight_recorder.cli._options import complete_profile

if TYPE_CHECKING:
    from g1_flight_recorder.analysis import Diagnosis


@click.command()
@click.argument("paths", metavar="BUNDLE_OR_BAG...", nargs=-1, required=True, type=PATH)
@deploy_options
@click.option(
    "--profile",
    metavar="NAME_OR_FILE",
    shell_complete=complete_profile,
    help="For a bag: its topics and guards. Default: the shipped profile that fits the bag.",
)
@click.option(
    "--at",
    "times",
    multiple=True,
    metavar="TIME",
    help="For a bag: cut here, and not where guards trip. Seconds into the bag, or a date and time. Repeatable.",
)
@click.option("--namespace", default="", metavar="NAME", help="For a bag: the robot's ROS namespace.")
@click.option(
    "--out", type=OUT_DIR, metavar="DIR", default="incidents", help="Where a bag's bundles go. Default: incidents."
)
@json_option
def command(
    paths: tuple[Path, ...],
    deploy: str | None,
    terms: tuple[Path, ...],
    profile: str | None,
    times: tuple[str, ...],
    namespace: str,
    out: Path,
    as_json: bool,
) -> None:
    """Say why the robot fell.

    It takes bundles, folders of them, and bags. A bag is cut where a guard trips, or taken whole if none does. With
    --deploy it also checks that this policy ran as described, on fresh readings. Exits with 1 if it found a cause.

    \b
    Examples:
      g1-incident diagnose incidents/20261225T201608.123Z-7f3a --deploy policies/walk
      g1-incident diagnose rosbag2_2026_12_25 --deploy policies/walk
    """
    from g1_flight_recorder.analysis.diagnosis.result import diagnosis_of
    from g1_flight_recorder.analysis.reading import Reading
    from g1_flight_recorder.analysis.report.next_steps import step_after_diagnose
    from g1_flight_recorder.bundle import BundleError
    from g1_flight_recorder.bundle.paths import is_one_bundle

    bundles, notes = _bundles(paths, profile, out, at=times, namespace=namespace, deploy=deploy, terms=terms)
    print_notes(notes, err=True)
    diagnoses, steps, problems = [], [], []
    for path in with_progress("Diagnosing", bundles):
        try:
            reading = Reading(path, deploy=deploy, terms=terms)
            diagnoses.append(diagnosis_of(reading))
        except BundleError as error:
            if len(bundles) == 1:
                raise
            problems.append(str(error))
        else:
            _remember(diagnoses[-1])
            steps.append(None if as_json else step_after_diagnose(reading, diagnoses[-1], deploy, terms))
    if as_json:
        each = [diagnosis.as_json() for diagnosis in diagnoses]
        document: dict[str, Any] = each[0] if len(bundles) == 1 else {}
        alone = len(paths) == 1 and is_one_bundle(paths[0], bundles)
        print_json(document if alone else document | {"incidents": each, "problems": problems})
    else:
        for number, (diagnosis, step) in enumerate(zip(diagnoses, steps, strict=True)):
            click.secho("\n" * bool(number) + printable(str(diagnosis.path)), dim=True)
            print_diagnosis(diagnosis)
            if step:
                print_notes([f"Next: {step.why}"])
            if step and step.command:
                click.echo(f"  {printable(step.command)}")
    print_notes([f"Error: {problem}" for problem in problems], err=True)
    if problems or any(diagnosis.causes for diagnosis in diagnoses):
        raise SystemExit(UNUSABLE if problems else CHECK_FAILED)


def print_diagnosis(diagnosis: Diagnosis) -> None:
    """A diagnosis, wrapped for the terminal."""
    import shutil
    import textwrap

    from g1_flight_recorder.analysis.diagnosis.text import describe

    width = max(min(shutil.get_terminal_size((120, 0)).columns, 120), 40)
    for number, line in enumerate(describe(diagnosis)):
        text = textwrap.fill(
            printable(line), width, subsequent_indent="  ", break_on_hyphens=False, break_long_words=False
        )
        click.secho(text, bold=not number)


def _remember(diagnosis: Diagnosis) -> None:
    """So that `ls` can show the cause."""
    from g1_flight_recorder.bundle.known import Known, remember

    cause, joint = next(((each.name, each.joint) for each in diagnosis.causes), (None, None))
    policy = diagnosis.deployment if diagnosis.wire and diagnosis.wire.ok else None
    remember(diagnosis.path, Known(cause=cause, joint=joint, policy=policy))


def _bundles(paths: tuple[Path, ...], profile: str | None, out: Path, **cutting: Any) -> tuple[list[Path], list[str]]:
    """The bundles that the paths name or that their bags give, and what cutting those had to say."""
    from g1_flight_recorder.bundle.paths import find_bundles
    from g1_flight_recorder.convert.bags.files import is_bag
    from g1_flight_recorder.convert.cut import cut_bag
    from g1_flight_recorder.profile import load_profile

    bags = [path for path in paths if is_bag(path)]
    if not bags and (profile or cutting["at"] or cutting["namespace"]):
        raise G1Error("--profile, --at and --namespace are for a bag. A bundle is already cut, and holds its profile.")
    bundles, notes = find_bundles([path for path in paths if path not in bags]), []
    settings = load_profile(profile) if profile else None
    for bag in bags:
        with progress("Cutting the bag") as update:
            result = cut_bag(bag, out, settings, whole_if_quiet=True, progress=update, **cutting)
        bundles += [each.path for each in result.bundles]
        notes += result.notes
    return bundles, notes
