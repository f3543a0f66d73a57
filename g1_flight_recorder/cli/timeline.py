"""`g1-incident timeline`."""

from __future__ import annotations

from pathlib import Path

import click

from g1_common.errors import G1Error
from g1_common.program import json_option, print_json
from g1_common.terminal import say, with_progress
from g1_flight_recorder.cli._deploy import deploy_options
from g1_flight_recorder.cli._options import (
    baseline_option,
    bundles_argument,
    judging_profile_option,
    sensitive_option,
)
from g1_flight_recorder.cli._timeline_text import print_combined, print_lineage, print_timeline


@click.command()
@bundles_argument
@baseline_option
@judging_profile_option
@deploy_options
@click.option("--tick", type=int, metavar="N", help="Show one control tick instead: its inputs, command and actions.")
@click.option("--all", "everything", is_flag=True, help="List every joint's onsets, not just the first few.")
@sensitive_option
@json_option
def command(
    bundles: tuple[Path, ...],
    baselines: tuple[Path, ...],
    profile: str | None,
    deploy: str | None,
    terms: tuple[Path, ...],
    tick: int | None,
    everything: bool,
    include_sensitive: bool,
    as_json: bool,
) -> None:
    """List what went wrong first.

    An onset is the first time that a signal left its range, in seconds from the trigger. Several bundles, or a
    directory of them, give each onset's mean, spread and count. With --deploy, the policy's actions and the age of
    its sensor readings are rebuilt from the robot's messages and judged too.

    \b
    Examples:
      g1-incident timeline incidents/20261225T201608.123Z-7f3a
      g1-incident timeline incidents --baseline healthy/20261225T190000.000Z-91c2
    """
    from g1_flight_recorder.analysis.onsets.baseline import read_baselines
    from g1_flight_recorder.analysis.onsets.lineage import lineage
    from g1_flight_recorder.analysis.onsets.order import CAUTION, combine, timeline_of
    from g1_flight_recorder.analysis.reading import Reading
    from g1_flight_recorder.bundle import BundleError
    from g1_flight_recorder.bundle.paths import find_bundles
    from g1_flight_recorder.profile import load_profile

    healthy_paths, paths = ([path.resolve() for path in find_bundles(given)] for given in (baselines, bundles))
    if tick is not None:
        if len(paths) > 1:
            raise G1Error(f"--tick is for one bundle, and {len(paths)} were given.")
        found = lineage(Reading(paths[0], include_sensitive=include_sensitive), tick)
        (print_json if as_json else print_lineage)(found)
        return
    limits = load_profile(profile) if profile else None
    healthy = read_baselines(healthy_paths, limits, include_sensitive=include_sensitive, deploy=deploy, terms=terms)
    paths = [path for path in paths if path not in healthy_paths] or paths
    timelines, left_out = [], []
    for path in with_progress("Reading", paths):
        try:
            reading = Reading(path, include_sensitive=include_sensitive, deploy=deploy, terms=terms)
            timelines.append(timeline_of(reading, healthy, limits))
        except (BundleError, OSError) as error:
            if len(paths) == 1:
                raise
            left_out.append({"path": str(path), "problem": str(error)})
    for each in left_out:
        say(f"Left out: {each['problem']}")
    if not timelines:
        raise G1Error(f"None of the {len(paths)} bundles can be read.")
    if len(paths) == 1 and as_json:
        print_json(timelines[0].as_json())
    elif len(paths) == 1:
        print_timeline(timelines[0], everything=everything)
    elif as_json:
        incidents = [timeline.as_json() for timeline in timelines]
        print_json({"onsets": combine(timelines), "caution": CAUTION, "incidents": incidents, "left_out": left_out})
    else:
        print_combined(combine(timelines), timelines, len(left_out))
