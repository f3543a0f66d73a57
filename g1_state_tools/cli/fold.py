"""`g1-state fold`."""

from __future__ import annotations

from dataclasses import asdict
from pathlib import Path

import click

from g1_common.errors import name_some
from g1_common.program import CHECK_FAILED, FILE, OUT_FILE, json_option, overwrite_option, print_json
from g1_common.terminal import progress, say
from g1_state_tools.cli._folding import conversion_lines, fold_options, load_rules


@click.command()
@click.argument("raw", type=FILE)
@fold_options
@click.option("--annotation", type=FILE, help="A BEHAVIOR skill annotation: one start state for each skill.")
@click.option("--out", required=True, type=OUT_FILE, help="The HDF5 file to write.")
@overwrite_option
@json_option
def command(
    raw: Path,
    frames: list[int],
    seconds: list[float],
    demo: int | None,
    layout: str | None,
    rules: Path | None,
    annotation: Path | None,
    out: Path,
    overwrite: bool,
    as_json: bool,
) -> None:
    """Turn moments of a recording into start states.

    RAW is an OmniGibson demo, a lane's trajectory or a ManiSkill episode file. Give one of --frames, --seconds and
    --annotation. The k-th moment becomes start state k. Exits with 1 if some annotated skills can't be used; the
    others are written.

    \b
    Examples:
      g1-state fold episode.hdf5 --frames 0,120 --out start.hdf5
      g1-state fold episode.hdf5 --annotation episode.json --out skills.hdf5
    """
    from g1_state_tools.omnigibson import FoldRequest
    from g1_state_tools.recordings import fold_file

    if sum(map(bool, (frames, seconds, annotation))) != 1:
        raise click.UsageError("Give exactly one of --frames, --seconds and --annotation.")
    request = FoldRequest(frames, seconds, annotation, demo, layout, load_rules(rules))
    with progress("Folding") as update:
        result = fold_file(raw, out, request, overwrite=overwrite, progress=update)
    for line in (*(f"Note: {note}" for note in result.notes), *(f"Skipped {cause}" for cause in result.skipped)):
        say(line)
    for line in conversion_lines({rule: name_some(names) for rule, names in result.converted.items()}):
        say(line)
    if as_json:
        print_json(asdict(result) | {"path": str(out)})
    else:
        count = len(result.frames)
        shown = ", ".join(map(str, result.frames[:40])) + (", ..." if count > 40 else "")
        click.echo(
            f"Wrote {out}: "
            + (f"{count} start states, at frames" if count > 1 else "1 start state, at frame")
            + f" {shown}."
        )
    if result.skipped:
        raise SystemExit(CHECK_FAILED)
