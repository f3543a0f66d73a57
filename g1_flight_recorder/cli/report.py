"""`g1-incident report`."""

from __future__ import annotations

from pathlib import Path

import click

from g1_common.program import PATH, json_option, overwrite_option, print_json
from g1_common.terminal import progress
from g1_flight_recorder.cli._deploy import deploy_options
from g1_flight_recorder.cli._options import (
    baseline_option,
    bundle_argument,
    file_in,
    judging_profile_option,
    sensitive_option,
)


@click.command()
@bundle_argument
@click.option("--out", type=PATH, help="An .html file, or a directory. Default: here, named by the incident's id.")
@baseline_option
@judging_profile_option
@deploy_options
@sensitive_option
@overwrite_option
@json_option
def command(
    bundle: Path,
    out: Path | None,
    baselines: tuple[Path, ...],
    profile: str | None,
    deploy: str | None,
    terms: tuple[Path, ...],
    include_sensitive: bool,
    overwrite: bool,
    as_json: bool,
) -> None:
    """Write one HTML page about an incident.

    The page needs no network. An earlier report is replaced, and any other file only with --overwrite.

    \b
    Example:
      g1-incident report incidents/20261225T201608.123Z-7f3a --out fall.html
    """
    from g1_flight_recorder.analysis.report import write_report
    from g1_flight_recorder.bundle import open_bundle
    from g1_flight_recorder.bundle.paths import find_bundles
    from g1_flight_recorder.profile import load_profile

    opened = open_bundle(bundle)
    with progress("Writing the report"):
        written = write_report(
            opened,
            file_in(out, bundle=opened.path, suffix=".html"),
            baselines=find_bundles(baselines),
            profile=load_profile(profile) if profile else None,
            deploy=deploy,
            terms=terms,
            include_sensitive=include_sensitive,
            overwrite=overwrite,
        )
    if as_json:
        print_json({"path": str(written)})
    else:
        click.echo(written)
