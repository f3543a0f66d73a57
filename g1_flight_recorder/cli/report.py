"""`g1-incident report`."""

from __future__ import annotations

from collections import Counter
from functools import partial
from pathlib import Path

import click

from g1_common.errors import G1Error, MissingExtraError, require
from g1_common.program import PATH, UNUSABLE, json_option, overwrite_option, print_json
from g1_common.terminal import print_notes, printable, with_progress
from g1_flight_recorder.cli._deploy import deploy_options
from g1_flight_recorder.cli._options import (
    baseline_option,
    bundles_argument,
    judging_profile_option,
    sensitive_option,
)

TRAJECTORY_SUFFIXES = (".h5", ".hdf5")


@click.command()
@bundles_argument
@click.option("--out", type=PATH, help="An .html file, or a directory. Default: here, named by the incident's id.")
@baseline_option
@judging_profile_option
@deploy_options
@sensitive_option
@overwrite_option
@json_option
def command(
    bundles: tuple[Path, ...],
    out: Path | None,
    baselines: tuple[Path, ...],
    profile: str | None,
    deploy: str | None,
    terms: tuple[Path, ...],
    include_sensitive: bool,
    overwrite: bool,
    as_json: bool,
) -> None:
    """Write one HTML page that says why the robot fell.

    The page needs no network. An earlier report is replaced, and any other file only with --overwrite. Given a
    folder, it writes a page for every bundle in and below that folder. BUNDLE may also be the trajectory file of a
    MuJoCo lane.

    \b
    Examples:
      g1-incident report incidents/20261225T201608.123Z-7f3a --out fall.html
      g1-incident report incidents --deploy policies/walk --out reports
    """
    from g1_flight_recorder.analysis.report import write_report
    from g1_flight_recorder.bundle.paths import find_bundles, is_one_bundle
    from g1_flight_recorder.profile import load_profile

    trajectories = [path for path in bundles if path.suffix.lower() in TRAJECTORY_SUFFIXES and path.is_file()]
    paths = [*find_bundles([path for path in bundles if path not in trajectories]), *trajectories]
    alone = len(bundles) == 1 and is_one_bundle(bundles[0], paths)
    write = partial(
        write_report,
        baselines=find_bundles(baselines),
        profile=load_profile(profile) if profile else None,
        deploy=deploy,
        terms=terms,
        include_sensitive=include_sensitive,
        overwrite=overwrite,
    )
    reports, problems = [], []
    for path, page in with_progress("Writing the report", _pages(paths, out).items()):
        try:
            if path in trajectories:
                require("mujoco", extra="sim")
                from g1_flight_recorder.replay.trajectory import trajectory_as_bundle

                with trajectory_as_bundle(path) as temporary:
                    written = write(temporary, page, with_commands=False)
            else:
                written = write(path, page)
        except G1Error as error:
            if alone or isinstance(error, MissingExtraError):
                raise
            problems.append(str(error) if str(path) in str(error) else f"{path}: {error}")
        else:
            reports.append({"bundle": str(path), "path": str(written)})
    if as_json:
        print_json({"path": reports[0]["path"]} if alone else {"reports": reports, "problems": problems})
    else:
        for report in reports:
            click.echo(printable(report["path"]))
    print_notes([f"Error: {problem}" for problem in problems], err=True)
    if problems:
        raise SystemExit(UNUSABLE)


def _pages(bundles: list[Path], out: Path | None) -> dict[Path, Path]:
    """Each bundle's page. Copies of a bundle have one name, so the later ones get a number."""
    out = (out or Path()).expanduser()
    if len(bundles) == 1 and out.suffix and not out.is_dir():
        return {bundles[0]: out}
    if out.suffix.lower() in (".html", ".htm") and not out.is_dir():
        raise G1Error(
            f"There are {len(bundles)} bundles, and {out} can hold only one report. Give a directory with --out."
        )
    pages, seen = {}, Counter[str]()
    for bundle in bundles:
        seen[name := bundle.stem if bundle.is_file() else bundle.resolve().name] += 1
        pages[bundle] = out / (f"{name}.html" if seen[name] == 1 else f"{name}-{seen[name]}.html")
    return pages
