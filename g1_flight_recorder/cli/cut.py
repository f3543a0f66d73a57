"""`g1-incident cut`."""

from __future__ import annotations

import re
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

import click

from g1_common.program import PATH, Number, json_option, print_json
from g1_common.terminal import print_notes, printable, progress
from g1_flight_recorder.cli._deploy import deploy_options
from g1_flight_recorder.cli._options import bundles_out_option, complete_profile

if TYPE_CHECKING:
    from g1_flight_recorder.convert.cut import CutResult

# No bag of a Unitree stack feeds these guards, so their own reasons would only puzzle.
_BRIEFLY = dict.fromkeys(("ownership_conflict", "lease_expired"), "Unitree's own messages don't show this")


def _pairs(_context: click.Context, _option: click.Parameter, rules: tuple[str, ...]) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for rule in rules:
        if len(names := re.split(":?=", rule)) != 2:
            raise click.BadParameter(f"{rule!r} is not of the form /name_in_the_bag:=/name_in_the_profile.")
        if pairs.setdefault(*names) != names[1]:
            raise click.BadParameter(f"{names[0]} is given two names.")
    return pairs


@click.command()
@click.argument("bag", type=PATH)
@click.option(
    "--profile",
    metavar="NAME_OR_FILE",
    shell_complete=complete_profile,
    help="The guards, windows and topics to use. Default: the profile that fits the bag; with --at, all topics.",
)
@click.option(
    "--at",
    "times",
    multiple=True,
    metavar="TIME",
    help="Cut here, and run no guards: seconds into the bag, Unix time, or 2026-12-25T20:16:08Z. Repeatable.",
)
@click.option("--note", default="", metavar="TEXT", help="A note for the bundles that --at makes.")
@click.option(
    "--pre",
    type=Number(0, 3600, min_open=True),
    metavar="SECONDS",
    help="How much to keep before each trigger. Default: the profile's, or 3.",
)
@click.option(
    "--post", type=Number(0, 3600), metavar="SECONDS", help="How much to keep after it. Default: the profile's, or 2."
)
@click.option("--all-topics", is_flag=True, help="Keep the topics that the profile doesn't list too.")
@click.option("--namespace", default="", metavar="NAME", help="The robot's ROS namespace in the bag.")
@click.option(
    "--remap", multiple=True, metavar="FROM:=TO", callback=_pairs, help="Read the bag's topic FROM as TO. Repeatable."
)
@deploy_options
@bundles_out_option
@json_option
def command(
    bag: Path,
    profile: str | None,
    times: tuple[str, ...],
    note: str,
    pre: float | None,
    post: float | None,
    all_topics: bool,
    namespace: str,
    remap: dict[str, str],
    deploy: str | None,
    terms: tuple[Path, ...],
    out: Path,
    as_json: bool,
) -> None:
    """Cut bundles out of a rosbag2 recording.

    It cuts where a profile's guards trip, or at given times. BAG is a bag's directory, an .mcap file or a .db3 file,
    also from a recorder that was killed. It is only read, and never all at once.

    \b
    Examples:
      g1-incident cut rosbag2_2026_12_25
      g1-incident cut rosbag2_2026_12_25 --profile go2 --namespace robot1 --pre 10
      g1-incident cut walk.mcap --at 83.5 --note "it stumbled here"
    """
    from g1_flight_recorder.convert.cut import cut_bag
    from g1_flight_recorder.profile import load_profile

    settings = load_profile(profile) if profile else None
    with progress("Cutting") as update:
        result = cut_bag(
            bag,
            out,
            settings,
            at=times,
            note=note,
            all_topics=all_topics,
            namespace=namespace,
            remap=remap,
            pre_s=pre,
            post_s=post,
            deploy=deploy,
            terms=terms,
            progress=update,
        )
    print_notes(result.notes, err=True)
    if not times:
        print_notes(_verdict(result), err=as_json or bool(result.bundles))
    if as_json:
        shared = {"examined": result.examined, "not_examined": result.not_examined, "notes": result.notes}
        print_json([asdict(bundle) | {"path": str(bundle.path.absolute())} | shared for bundle in result.bundles])
    else:
        for bundle in result.bundles:
            again = "  (cut before)" if bundle.existed else ""
            click.echo(printable(f"{bundle.at_s:10.3f} s  {bundle.first_reason}  {bundle.path}{again}"))


def _verdict(result: CutResult) -> list[str]:
    """In full only where no guard tripped, since that is no all-clear for the guards that had no input."""
    if result.bundles:
        names = ", ".join(result.not_examined)
        return [f"Not examined, as the bag lacks their input: {names}."] if names else []
    by_cause: dict[str, list[str]] = {}
    for guard, cause in result.not_examined.items():
        by_cause.setdefault(_BRIEFLY.get(guard, cause), []).append(guard)
    return [
        f"No guard tripped in the {result.length_s:.1f} s of this bag, so there is no bundle.",
        f"Examined: {', '.join(result.examined)}.",
        *(f"Not examined: {', '.join(guards)} ({cause})." for cause, guards in by_cause.items()),
    ]
