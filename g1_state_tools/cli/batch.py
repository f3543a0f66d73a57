"""`g1-state batch`."""

from __future__ import annotations

from collections import Counter
from dataclasses import asdict
from pathlib import Path

import click

from g1_common.program import CHECK_FAILED, OUT_DIR, batch_options, json_option, print_json
from g1_common.terminal import printable
from g1_state_tools.cli._folding import conversion_lines, fold_options, load_rules

_DIRECTORY = click.Path(exists=True, file_okay=False, path_type=Path)


@click.command()
@click.argument("dataset", type=_DIRECTORY)
@fold_options
@click.option(
    "--annotations", type=_DIRECTORY, metavar="DIR", help="The skill annotations. Default: DATASET/annotations."
)
@click.option("--out", required=True, type=OUT_DIR, metavar="DIR", help="Where the start states go.")
@click.option("--overwrite", is_flag=True, help="Replace outputs that were made from other input or options.")
@batch_options
@json_option
def command(
    dataset: Path,
    frames: list[int],
    seconds: list[float],
    demo: int | None,
    layout: str | None,
    rules: Path | None,
    annotations: Path | None,
    out: Path,
    overwrite: bool,
    workers: int | None,
    scheduler: str | None,
    as_json: bool,
) -> None:
    """Fold every OmniGibson demo of a dataset.

    Each .hdf5 or .h5 file under DATASET gives a start-state file of the same relative path under --out. Run the
    same command again to resume: finished files are kept. Exits with 1 if a file or a skill failed.

    \b
    Examples:
      g1-state batch raw/ --annotations annotations/ --out start_states/
      g1-state batch raw/ --seconds 0,5 --out start_states/ --scheduler tcp://127.0.0.1:8786
    """
    from g1_state_tools.omnigibson import FoldRequest
    from g1_state_tools.recordings import fold_dataset

    if not (frames or seconds or annotations) and (dataset / "annotations").is_dir():
        annotations = dataset / "annotations"
    if sum(map(bool, (frames, seconds, annotations))) != 1:
        raise click.UsageError("Give exactly one of --frames, --seconds and --annotations.")
    request = FoldRequest(frames, seconds, annotations, demo, layout, load_rules(rules))
    reports = fold_dataset(
        dataset, out, request, overwrite=overwrite, workers=workers, scheduler=scheduler, label="Folding"
    )

    counts = Counter(report.status for report in reports)
    skipped = sum(len(report.skipped) for report in reports)
    ok = not (counts["failed"] or skipped)
    if as_json:
        files = [asdict(report) for report in reports]
        for file in files:
            file |= {"raw": str(file["raw"]), "path": str(file.pop("out"))}
        print_json({"ok": ok, **{status: counts[status] for status in ("folded", "kept", "failed")}, "files": files})
    else:
        lines = [("Note", report, note) for report in reports if report.status == "folded" for note in report.notes]
        lines += [("Skipped", report, cause) for report in reports for cause in report.skipped]
        lines += [("Failed", report, report.error) for report in reports if report.error]
        for word, report, text in lines:
            click.echo(printable(f"{word}: {report.raw.relative_to(dataset.resolve())}: {text}"))
        changed = Counter(rule for report in reports if report.status == "folded" for rule in report.converted)
        for line in conversion_lines({rule: f"{count} of the files" for rule, count in changed.items()}):
            click.echo(line)
        click.echo(
            f"{counts['folded']} folded, {counts['kept']} kept from an earlier run, {counts['failed']} failed."
            + (f" Skills skipped: {skipped}." if skipped else "")
        )
    if not ok:
        raise SystemExit(CHECK_FAILED)
