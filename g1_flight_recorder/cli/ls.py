"""`g1-incident ls`."""

from __future__ import annotations

from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING

import click

from g1_common.program import json_option, print_json
from g1_common.terminal import print_table, printable, say
from g1_flight_recorder.cli._options import directory_argument

if TYPE_CHECKING:
    from g1_flight_recorder.bundle import Manifest

_DATE = click.DateTime(["%Y-%m-%d", "%Y-%m-%dT%H:%M", "%Y-%m-%dT%H:%M:%S"])
MAX_SHOWN_CHARS = 60


@click.command()
@directory_argument
@click.option("--reason", metavar="TEXT", help="Only incidents that have this reason, first or later.")
@click.option("--checkpoint", metavar="HASH_OR_NAME", help="Only those with this policy: a hash's start, or a name.")
@click.option(
    "--since", type=_DATE, metavar="DATE", help="Only from this time on: 2026-12-25 or 2026-12-25T14:00, UTC."
)
@click.option("--until", type=_DATE, metavar="DATE", help="Only up to this time. A date alone includes its day.")
@json_option
def command(
    directory: Path,
    reason: str | None,
    checkpoint: str | None,
    since: datetime | None,
    until: datetime | None,
    as_json: bool,
) -> None:
    """List the incidents in a directory, oldest first.

    \b
    Example:
      g1-incident ls incidents --reason base_tilt --since 2026-12-01
    """
    from g1_flight_recorder.bundle import list_bundles
    from g1_flight_recorder.recorder.retention import is_pinned

    bundles, problems = list_bundles(directory)
    for problem in problems:
        say(f"Left out: {problem}")
    rows = [
        {
            "incident_id": bundle.manifest.incident_id,
            "path": str(bundle.path.absolute()),
            "first_reason": bundle.manifest.trigger.first_reason,
            "status": bundle.manifest.status,
            "time": bundle.manifest.trigger.wall_time,
            "rollback": bundle.manifest.rollback.result,
            "note": next(filter(None, (entry.note for entry in bundle.manifest.trigger.reasons)), ""),
            "pinned": is_pinned(bundle.path.resolve()),
        }
        for bundle in bundles
        if _has(bundle.manifest, reason, checkpoint) and _is_between(bundle.manifest.trigger.wall_time, since, until)
    ]
    if as_json:
        print_json(rows)
    elif not rows:
        click.echo(f"No incident in {directory} matches." if bundles else f"There are no incidents in {directory}.")
    else:
        keys = ("incident_id", "status", "first_reason", "rollback", "pinned", "note")
        head = [key.upper().replace("_", " ") for key in keys]
        print_table(head, ([_cell(row[key]) for key in keys] for row in rows))


def _has(manifest: Manifest, reason: str | None, checkpoint: str | None) -> bool:
    if reason is not None and reason not in (entry.reason for entry in manifest.trigger.reasons):
        return False
    return checkpoint is None or any(
        policy.checkpoint_sha256.startswith(checkpoint.lower())
        or checkpoint in (policy.name, policy.checkpoint_path, Path(policy.checkpoint_path).name)
        for policy in (manifest.identity.policies if manifest.identity else ())
    )


def _is_between(wall_time: str, since: datetime | None, until: datetime | None) -> bool:
    """ISO times in UTC sort as text."""
    latest = until.isoformat().removesuffix("T00:00:00") if until else ""
    return (not since or wall_time >= since.isoformat()) and wall_time[: len(latest)] <= latest


def _cell(value: object) -> str:
    text = ("yes" if value else "") if isinstance(value, bool) else printable(str(value))
    return text if len(text) <= MAX_SHOWN_CHARS else text[: MAX_SHOWN_CHARS - 3] + "..."
