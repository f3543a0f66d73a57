"""`g1-incident view`."""

from __future__ import annotations

from pathlib import Path

import click

from g1_common.program import PATH, json_option, overwrite_option, print_json
from g1_common.terminal import print_notes, progress
from g1_flight_recorder.cli._deploy import deploy_options
from g1_flight_recorder.cli._options import bundle_argument, file_in, sensitive_option


@click.command()
@bundle_argument
@click.option("--out", type=PATH, help="An .mcap file, or a directory. Default: here, named by the incident's id.")
@deploy_options
@sensitive_option
@overwrite_option
@json_option
def command(
    bundle: Path,
    out: Path | None,
    deploy: str | None,
    terms: tuple[Path, ...],
    include_sensitive: bool,
    overwrite: bool,
    as_json: bool,
) -> None:
    """Write an MCAP and a layout for Foxglove or Lichtblick.

    The MCAP has the recorded topics, and adds the diagnosis, the timeline, the robot in 3D and joints by name.

    \b
    Example:
      g1-incident view incidents/20261225T201608.123Z-7f3a --out fall.mcap
    """
    from g1_flight_recorder.analysis.reading import Reading
    from g1_flight_recorder.convert.viewer import write_view

    with progress("Writing the viewer's file"):
        reading = Reading(bundle, deploy=deploy, terms=terms, include_sensitive=include_sensitive)
        mcap, layout = write_view(
            reading, file_in(out, bundle=reading.bundle.path, suffix=".mcap"), overwrite=overwrite
        )
    print_notes(reading.notes, err=True)
    if as_json:
        print_json({"path": str(mcap), "layout_path": str(layout), "notes": reading.notes})
    else:
        click.echo(f"Open in the viewer:  {mcap}\nImport as a layout:  {layout}")
