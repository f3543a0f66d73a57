"""`g1-incident summary`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import click

from g1_common.errors import G1Error
from g1_common.program import PATH, batch_options, json_option, overwrite_option, print_json
from g1_common.terminal import print_notes, print_table, printable
from g1_flight_recorder.cli._deploy import terms_option
from g1_flight_recorder.cli._many import deploys_option, directories_argument

if TYPE_CHECKING:
    from g1_flight_recorder.analysis.summary.result import Summary


@click.command()
@directories_argument
@deploys_option
@terms_option
@click.option("--out", type=PATH, help="An .html file, or a directory. Default: summary.html; with --json, no page.")
@click.option("--no-reports", is_flag=True, help="Don't write the incidents' reports, which the page links to.")
@batch_options
@overwrite_option
@json_option
def command(
    directories: tuple[Path, ...],
    deploy: tuple[str, ...],
    terms: tuple[Path, ...],
    out: Path | None,
    no_reports: bool,
    workers: int | None,
    scheduler: str | None,
    overwrite: bool,
    as_json: bool,
) -> None:
    """Say which causes recur, which joints get worse, and which policy falls least.

    It searches folders within folders, and writes one page, with the incidents' reports in a folder beside it. What a
    bundle shows is cached, so only new bundles take time. A damaged bundle is listed, and stops nothing.

    \b
    Example:
      g1-incident summary incidents --deploy policies/walk_a --deploy policies/walk_b --out week.html
    """
    from g1_flight_recorder.analysis.summary.collect import collect
    from g1_flight_recorder.analysis.summary.page import check_output, write_page
    from g1_flight_recorder.analysis.summary.result import summarise

    if out or not as_json:
        out = (out or Path()).expanduser()
        out = out if out.suffix and not out.is_dir() else out / "summary.html"
        check_output(out, overwrite=overwrite)
    reports = out.with_name(f"{out.stem}-reports") if out and not no_reports else None
    found = collect(directories, deploy, terms, reports=reports, workers=workers, scheduler=scheduler)
    if not found.entries:
        why = [f"{problem.path}: {problem.why}" for problem in found.problems[:3]] or found.notes
        raise G1Error(printable(" ".join(["No bundle can be used.", *why])))
    summary = summarise(found)
    if out:
        write_page(summary, out, overwrite=overwrite)
    if as_json:
        print_json({"path": out and str(out), **summary.as_json()})
    else:
        _print(summary)
        click.echo(f"\n{printable(str(out))}")


def _print(summary: Summary) -> None:
    from g1_flight_recorder.analysis.summary import words

    def heading(text: str) -> None:
        click.secho(f"\n{text}", bold=True)

    print_notes([f"{words.headline(summary)}."])
    heading("Which causes recur?")
    print_notes(words.causes_answer(summary))
    if rows := [[words.group_name(g), len(g.entries), g.falls, ", ".join(g.robots)] for g in summary.groups]:
        print_table(["FIRST CAUSE", "INCIDENTS", "FALLS", "ROBOTS"], rows, right=(1, 2), indent=2)
    print_notes(words.causes_caveats(summary))
    heading("Is a joint getting worse?")
    print_notes(
        [*words.joints_answer(summary), *map(words.change_text, summary.changes), *words.joints_caveats(summary)]
    )
    heading("Is one policy better?")
    print_notes(words.policies_answer(summary))
    if records := words.policy_rows(summary):
        head = ["POLICY", "INCIDENTS", "FALLS", "MINUTES", "FALLS/MIN", "95 % INTERVAL"]
        print_table(head, map(words.policy_cells, records), right=range(1, 5), indent=2)
    print_notes(words.policies_caveats(summary))
    if summary.found.problems or summary.found.notes:
        heading("Left out")
        print_notes([*(f"{each.path}: {each.why}" for each in summary.found.problems), *summary.found.notes])
