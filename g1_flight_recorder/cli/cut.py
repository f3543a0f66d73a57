"""`g1-incident cut`."""

from __future__ import annotations

import re
from contextlib import suppress
from datetime import datetime
from decimal import Decimal
from pathlib import Path
from typing import TYPE_CHECKING

import click

from g1_common.errors import G1Error
from g1_common.program import PATH, json_option, print_json
from g1_common.terminal import print_notes, printable, progress
from g1_flight_recorder.cli._options import bundles_out_option

if TYPE_CHECKING:
    from g1_flight_recorder.convert.rosbag import Bag


@click.command()
@click.argument("bag", type=PATH)
@click.option("--profile", metavar="NAME_OR_FILE", help="Its guards, windows and channels. Default: every topic.")
@click.option(
    "--at",
    "times",
    multiple=True,
    metavar="TIME",
    help="Cut here, and run no guards: seconds into the bag, Unix time, or 2026-12-25T20:16:08Z. Repeatable.",
)
@click.option("--note", default="", metavar="TEXT", help="A note for the bundles that --at makes.")
@click.option("--all-topics", is_flag=True, help="Keep the topics that the profile doesn't list too.")
@bundles_out_option
@json_option
def command(
    bag: Path, profile: str | None, times: tuple[str, ...], note: str, all_topics: bool, out: Path, as_json: bool
) -> None:
    """Cut bundles out of a rosbag2 recording.

    It cuts where a profile's guards trip, or at given times. BAG is a bag's directory, an .mcap file or a .db3 file.
    It is only read, and never all at once.

    \b
    Examples:
      g1-incident cut rosbag2_2026_12_25 --profile g1_29dof
      g1-incident cut walk.mcap --at 83.5 --note "it stumbled here"
    """
    from g1_flight_recorder.bundle.incident import MANUAL, Reason
    from g1_flight_recorder.bundle.paths import outside_bundles
    from g1_flight_recorder.convert.cut import Cutter
    from g1_flight_recorder.convert.rosbag import open_bag
    from g1_flight_recorder.profile import load_profile
    from g1_flight_recorder.recorder.requests import Request

    settings, out = load_profile(profile) if profile else None, outside_bundles(out)
    if not times and not (settings and settings.guards.bits()):
        raise G1Error("Say where to cut: give --at SECONDS, or a --profile that has guards, such as g1_29dof.")
    if problem := Request(note=note).problem() or (note and not times and "--note is for --at."):
        raise G1Error(problem)
    with open_bag(bag) as opened:
        cutter, length_ns = Cutter(opened, settings, all_topics=all_topics), opened.end_ns - opened.start_ns
        if times:
            reasons = [Reason(reason=MANUAL, note=note, time_ns=cutter.window_ns(_log_ns(at, opened))) for at in times]
        else:
            with progress("Running the guards") as update:
                reasons = cutter.trips(lambda log_ns: update(log_ns - opened.start_ns, length_ns))
        rows = []
        for incident in cutter.incidents(reasons, merge=not times):
            with progress("Writing a bundle"):
                path, first = cutter.write(incident, out), incident.reasons[0].reason
            at_s = (incident.t0_ns - cutter.window_ns(opened.start_ns)) / 1e9
            row = {"incident_id": incident.incident_id, "path": str(path.absolute()), "first_reason": first}
            rows.append(row | {"status": incident.status, "at_s": at_s})
            if not as_json:
                click.echo(printable(f"{at_s:10.3f} s  {first}  {path}"))
    print_notes(cutter.notes, err=True)
    if as_json:
        print_json(rows)
    elif not rows:
        click.echo(f"No guard tripped in the {length_ns / 1e9:.1f} s of this bag, so there is no bundle.")


def _log_ns(text: str, bag: Bag) -> int:
    length_ns = bag.end_ns - bag.start_ns
    if number := re.fullmatch(r"\s*(\d{1,19}(?:\.\d*)?|\.\d+) ?s?\s*", text, re.ASCII):
        given_ns = int(Decimal(number[1]) * 10**9)
        log_ns = given_ns if given_ns > 10**17 else bag.start_ns + given_ns
    else:
        date = None
        with suppress(ValueError):
            date = datetime.fromisoformat(text.strip().replace("Z", "+00:00"))
        if not (date and date.tzinfo):
            raise G1Error(
                f"--at {text}: expected seconds such as 83.5, or a time with its zone such as 2026-12-25T20:16:08Z."
            )
        log_ns = round(date.timestamp() * 1e6) * 1000
    if not bag.start_ns <= log_ns <= bag.end_ns:
        raise G1Error(
            f"--at {text} is outside the bag, which lasts {length_ns / 1e9:.3f} s "
            f"from log time {bag.start_ns / 1e9:.3f}."
        )
    return log_ns
