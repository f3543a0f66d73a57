"""`g1-incident ranges`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import click

from g1_common.errors import G1Error, name_some
from g1_common.program import PATH, batch_options, json_option, print_json
from g1_common.terminal import print_notes, print_table, printable
from g1_flight_recorder.cli._deploy import terms_option
from g1_flight_recorder.cli._many import deploys_option, directories_argument

if TYPE_CHECKING:
    from g1_flight_recorder.analysis.summary.collect import Collection
    from g1_flight_recorder.analysis.summary.ranges import Range, SeenRange


@click.command()
@directories_argument
@deploys_option
@terms_option
@click.option(
    "--training",
    type=PATH,
    help="What training used: the folder that it recorded into, or a randomization.json. Default: the one in a "
    "--deploy folder, or in DIR's bundles from training.",
)
@click.option("--robot", metavar="NAME", help="Only this robot, as summary names it. Default: all, if of one model.")
@batch_options
@json_option
def command(
    directories: tuple[Path, ...],
    deploy: tuple[str, ...],
    terms: tuple[Path, ...],
    training: Path | None,
    robot: str | None,
    workers: int | None,
    scheduler: str | None,
    as_json: bool,
) -> None:
    """Print the ranges that training should randomise over, from a robot's bundles.

    They are the delays, effective gains, friction, payloads and pushes that were seen, beside the ranges that training
    did use where those are known. It shares its cache with summary.

    \b
    Example:
      g1-incident ranges incidents --deploy policies/walk --training runs/walk/incidents
    """
    from g1_flight_recorder.analysis.summary.collect import collect
    from g1_flight_recorder.analysis.summary.ranges import QUANTITIES, read_trained, seen_ranges
    from g1_flight_recorder.analysis.summary.words import counted

    given = {str(training): read_trained(training.expanduser())} if training else {}
    found = collect(directories, deploy, terms, workers=workers, scheduler=scheduler)
    notes = [f"{each.path}: {each.why}" for each in found.problems]
    entries = [entry for entry in found.entries if entry.findings.origin != "embedded"]
    if not entries:
        raise G1Error(
            printable(
                " ".join(["No bundle from a robot can be used, and those from training don't count.", *notes[:3]])
            )
        )
    # What a simulator shows is what was put into it.
    real = [entry for entry in entries if not entry.findings.simulated]
    names = sorted({entry.robot for entry in entries})
    entries = [entry for entry in entries if entry.robot == robot] if robot else real or entries
    if len({entry.findings.model for entry in entries}) != 1:
        why = "These bundles are of different models of robot" if entries else f"No bundle is of the robot {robot}"
        raise G1Error(printable(f"{why}. Choose with --robot: {name_some(names)}."))
    names = sorted({entry.robot for entry in entries})
    source, trained = _only(given or _trained(found), notes)
    if unknown := [key for key in trained if all(key != each.key for each in QUANTITIES)]:
        notes.append(f"Training also gives ranges that are not measured here: {name_some(unknown)}.")
    ranges = seen_ranges(entries, trained)
    if as_json:
        by_key = {each.quantity.key: each.as_json() for each in ranges}
        print_json({"robots": names, "bundles": len(entries), "training": source, "ranges": by_key, "notes": notes})
    else:
        print_notes([f"From {counted(len(entries), 'bundle')} of {name_some(names)}."])
        _print(ranges)
        print_notes([*([f"TRAINED is from {source}."] if source else []), *notes])


def _trained(found: Collection) -> dict[str, dict[str, Range]]:
    """By where they were found."""
    from g1_flight_recorder.analysis.summary.ranges import RANDOMIZATION, parse_trained, read_trained

    folders = [path if (path := Path(each.path)).is_dir() else path.parent for each in found.given]
    if files := [folder / RANDOMIZATION for folder in folders if (folder / RANDOMIZATION).is_file()]:
        return {str(file): read_trained(file) for file in files}
    texts = {entry.findings.randomization: str(entry.path) for entry in found.entries}
    return {path: parse_trained(text, path) for text, path in texts.items() if text}


def _only(trained: dict[str, dict[str, Range]], notes: list[str]) -> tuple[str | None, dict[str, Range]]:
    source, ranges = next(iter(trained.items()), (None, {}))
    if any(other != ranges for other in trained.values()):
        notes.append(f"Training used different ranges in {name_some(list(trained), 3)}. Choose with --training.")
        return None, {}
    if not source:
        notes.append("The ranges that training used are not known. Give them with --training.")
    return source, ranges


def _print(ranges: list[SeenRange]) -> None:
    rows, notes = [], []
    for each in ranges:
        quantity = each.quantity

        def text(ends: Range | None, otherwise: str, scale: float = quantity.scale) -> str:
            return " to ".join(f"{round(end * scale, 2) + 0.0:.3g}" for end in ends) if ends else otherwise

        seen = "none" if quantity.key == "push_m_s" and each.seen == (0, 0) else text(each.seen, "not measured")
        verdict = {True: "yes", False: "NO", None: ""}[each.covered]
        cells = [each.bundles, seen, text(each.advised, ""), text(each.trained, "unknown"), verdict]
        rows.append([quantity.title, quantity.unit, *cells])
        if each.covered is False and each.by_joint and each.trained:
            low, high = each.trained[0] - quantity.resolution, each.trained[1] + quantity.resolution
            if outside := [f"{name} {value:.2f}" for name, value in each.by_joint.items() if not low <= value <= high]:
                notes.append(f"The {quantity.title} is outside training's range at {name_some(outside)}.")
    print_table(["", "UNIT", "BUNDLES", "SEEN", "TRAIN WITH", "TRAINED", "COVERED"], rows, right=(2,))
    if faulty := [f"{each.quantity.title} in {each.faulty} bundle(s)" for each in ranges if each.faulty]:
        notes.append(f"Values that caused an incident need a repair, and are left out: {'; '.join(faulty)}.")
    print_notes(notes)
