"""`g1-incident parity`."""

from __future__ import annotations

import csv
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from g1_common.errors import G1Error
from g1_common.files import OutputExistsError, atomic_file
from g1_common.program import (
    CHECK_FAILED,
    OUT_FILE,
    UNUSABLE,
    batch_options,
    json_option,
    overwrite_option,
    print_json,
)
from g1_common.terminal import print_table, printable, progress
from g1_flight_recorder.cli._options import bundles_argument, normalizer_option, policies_option

if TYPE_CHECKING:
    from g1_flight_recorder.replay.parity.batch import Checked
    from g1_flight_recorder.replay.parity.result import JointDifference, Parity

_COLOURS = {"pass": "green", "fail": "red"}


@click.command()
@bundles_argument
@policies_option
@normalizer_option
@click.option("--atol", type=float, metavar="X", help="The absolute tolerance. Default: 1e-5 for float32.")
@click.option("--rtol", type=float, metavar="X", help="The tolerance relative to the recorded value. Default: 1e-4.")
@click.option("--out", type=OUT_FILE, help="Write every pair of actions to this CSV file.")
@overwrite_option
@batch_options
@json_option
def command(
    bundles: tuple[Path, ...],
    policies: tuple[Path, ...],
    normalizer: Path | None,
    atol: float | None,
    rtol: float | None,
    out: Path | None,
    overwrite: bool,
    workers: int | None,
    scheduler: str | None,
    as_json: bool,
) -> None:
    """Run the recorded observations through the policy again.

    It compares the actions and the joint targets. A directory stands for all its bundles. Exits with 1 if anything
    differs, also if --policy is not the one that ran, and with 2 if a bundle can't be checked.

    \b
    Examples:
      g1-incident parity incidents/20261225T201608.123Z-7f3a
      g1-incident parity incidents/20261225T201608.123Z-7f3a --policy retrained.onnx
      g1-incident parity incidents
    """
    from g1_flight_recorder.bundle.paths import find_bundles, outside_bundles
    from g1_flight_recorder.replay import Tolerance
    from g1_flight_recorder.replay.parity.batch import check_suite

    out = out and outside_bundles(out)
    if out and out.exists() and not overwrite:
        raise OutputExistsError(out)
    paths, tolerance = find_bundles(bundles), Tolerance(atol, rtol)
    # Several bundles are a batch, which has its own bar.
    with progress("Running the policy" if len(paths) == 1 and not scheduler else None):
        checked = check_suite(paths, policies, normalizer, tolerance, workers=workers, scheduler=scheduler)
    results, statuses = [each.parity for each in checked if each.parity], [each.status for each in checked]
    if len(checked) == 1 and not results:
        raise G1Error(printable(f"{checked[0].path}: {checked[0].detail}"))
    code = CHECK_FAILED if "fail" in statuses else UNUSABLE if "not_checked" in statuses or not results else 0
    if out and results:
        _write_table(out, results, overwrite=overwrite)
    if as_json:
        print_json(
            {
                "ok": code == 0,
                "ticks": sum(result.ticks for result in results),
                "max_abs_error": max((result.max_abs_error for result in results), default=None),
                "incidents": [_document(each) for each in checked],
            }
        )
    else:
        for each in checked:
            _show(each, with_tables=len(checked) == 1)
        if len(checked) > 1:
            counts = (f"{statuses.count(status)} {status}" for status in dict.fromkeys(statuses))
            click.echo(f"{len(checked)} incidents: {', '.join(counts)}")
    raise SystemExit(code)


def _document(checked: Checked) -> dict[str, Any]:
    document: dict[str, Any] = {"path": str(checked.path), "status": checked.status, "detail": checked.detail}
    if result := checked.parity:
        document |= {name: value for name, value in asdict(result).items() if name not in ("comparisons", "path")}
        document["largest_differences"] = [
            {"policy": each.policy, **asdict(difference)}
            for each in result.comparisons
            for difference in each.largest()
        ]
    return document


def _show(checked: Checked, *, with_tables: bool) -> None:
    status = click.style(checked.status, fg=_COLOURS.get(checked.status, "yellow"))
    click.echo(f"{printable(str(checked.path))}: {status}\n  {printable(checked.detail)}")
    if not (result := checked.parity):
        return
    for line in (*(f"Cause, {cause.kind}: {cause.detail}" for cause in result.causes), *result.remarks):
        click.echo(f"  {printable(line)}")
    if not (with_tables and result.mismatch):
        return
    if result.other_policy:
        for each in result.comparisons:
            _show_table(f"Raw actions of {each.policy} where they are furthest apart", each.largest(), "THIS POLICY")
    else:
        _show_table(f"{result.mismatch.signal} in the first tick that differs", result.mismatch.joints, "COMPUTED")


def _show_table(title: str, rows: list[JointDifference], ours: str) -> None:
    click.echo(f"\n  {printable(title)}:")
    cells = (
        (
            row.joint,
            row.tick,
            f"{row.time_s:+.3f}",
            f"{row.recorded:.6g}",
            f"{row.computed:.6g}",
            f"{row.computed - row.recorded:+.3g}",
        )
        for row in rows
    )
    print_table(("JOINT", "TICK", "TIME (s)", "RECORDED", ours, "DIFFERENCE"), cells, right=range(1, 6), indent=2)


def _write_table(path: Path, results: list[Parity], *, overwrite: bool) -> None:
    with atomic_file(path, overwrite=overwrite) as staged, staged.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["incident_id", "policy", "joint", "tick", "time_s", "recorded", "computed"])
        for result in results:
            for each in result.comparisons:
                for column, joint in enumerate(each.joints):
                    names = [_as_text(name) for name in (result.incident_id, each.policy, joint)]
                    columns = each.tick, each.time_s, each.recorded[:, column], each.computed[:, column]
                    writer.writerows([*names, *row] for row in zip(*(c.tolist() for c in columns), strict=True))


def _as_text(name: str) -> str:
    """A spreadsheet would run a name that begins like a formula."""
    return f"'{printable(name)}" if name.lstrip().startswith(("=", "+", "-", "@")) else printable(name)
