"""`g1-incident ls`."""

from __future__ import annotations

import os
import shutil
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from g1_common.errors import G1Error
from g1_common.program import json_option, print_json
from g1_common.terminal import print_notes, print_table, printable, say, with_progress
from g1_flight_recorder.cli._options import directory_argument

if TYPE_CHECKING:
    from g1_flight_recorder.bundle import Bundle, Manifest

_DATE = click.DateTime(["%Y-%m-%d", "%Y-%m-%dT%H:%M", "%Y-%m-%dT%H:%M:%S"])
MAX_SHOWN_CHARS, LEAST_NOTE_CHARS = 60, 24
_SHORT_BAG = "short bag"


@click.command()
@directory_argument
@click.option("--reason", metavar="TEXT", help="Only incidents that have this reason, first or later.")
@click.option("--checkpoint", metavar="HASH_OR_NAME", help="Only this policy: its name, or a recorded hash's start.")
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
    """List the incidents in a directory and the folders within it, oldest first.

    FAILED names the checks of verify that fail, without running a policy. CAUSE is what you recorded with label, or
    else what diagnose or summary last found. A column with nothing to show is left out.

    \b
    Example:
      g1-incident ls incidents --reason base_tilt --since 2026-12-01
    """
    from g1_flight_recorder.bundle import list_bundles
    from g1_flight_recorder.bundle.files import bag_advice
    from g1_flight_recorder.bundle.paths import find_bags

    bundles, problems = list_bundles(directory, nested=True)
    for problem in problems:
        say(f"Left out: {problem}")
    if not bundles and (bags := find_bags(directory)):
        say(f"{directory} holds bags. {bag_advice(bags)}")
    wanted = [
        bundle
        for bundle in bundles
        if _has(bundle, reason, checkpoint) and _is_between(bundle.manifest.trigger.wall_time, since, until)
    ]
    rows = [_row(bundle) for bundle in with_progress("Checking", wanted)]
    if as_json:
        print_json(rows)
    elif not rows:
        click.echo(f"No incident in {directory} matches." if bundles else f"There are no incidents in {directory}.")
    else:
        _print(list(map(_as_shown, rows, wanted)), directory)


def _row(listed: Bundle) -> dict[str, Any]:
    from g1_flight_recorder.bundle import Bundle, BundleError
    from g1_flight_recorder.bundle.known import policy_name, recall
    from g1_flight_recorder.bundle.labels import Label, label_of
    from g1_flight_recorder.bundle.verdict import failed_gates
    from g1_flight_recorder.recorder.retention import is_pinned

    # An old bundle's messages have to be read. A copy lets go of them again.
    bundle, manifest = Bundle(listed.path, listed.manifest), listed.manifest
    fell = manifest.fall and manifest.fall.fell
    try:
        failed, damage = failed_gates(bundle)
        fell = fell if damage else bundle.fall.fell
    except (BundleError, OSError) as error:
        failed, damage = ["identity_integrity"], [str(error)]
    try:
        label = label_of(bundle.path)
    except G1Error as error:
        label = Label()
        say(str(error))
    known = recall(bundle.path)
    return {
        "incident_id": manifest.incident_id,
        "path": str(bundle.path.absolute()),
        "first_reason": manifest.trigger.first_reason,
        "status": manifest.status,
        "time": manifest.trigger.wall_time,
        "fell": fell if label.fell is None else label.fell,
        "policy": known.policy or policy_name(bundle),
        "cause": label.cause or known.cause,
        "joint": label.joint if label.cause else known.joint,
        "labelled": label.cause is not None,
        "robot": label.robot,
        **_place_in_training(manifest),
        "failed_gates": failed,
        "damage": damage,
        "rollback": manifest.rollback.result,
        "note": next(filter(None, [label.note, *(entry.note for entry in manifest.trigger.reasons)]), ""),
        "pinned": is_pinned(bundle.path.resolve()),
    }


def _place_in_training(manifest: Manifest) -> dict[str, int | None]:
    """The environment, and how many steps the training had made at the trigger."""
    if manifest.origin.kind == "embedded" and (run := manifest.identity):
        with suppress(KeyError, ValueError, ArithmeticError):
            steps = round(manifest.window.t0_ns / 1e9 / run.control_period_s)
            return {"env_id": int(run.extra["env_id"]), "step": int(run.extra["episode_start_step"]) + steps}
    return {"env_id": None, "step": None}


def _as_shown(row: dict[str, Any], listed: Bundle) -> dict[str, Any]:
    """A bag that was merely short is no failure, and a guard's note would distract from a cause that is known."""
    from g1_flight_recorder.bundle import Bundle, BundleError
    from g1_flight_recorder.bundle.completeness import only_its_bag_began_late

    manifest, failed = listed.manifest, row["failed_gates"]
    if "pre_window_completeness" in failed and not row["damage"]:
        with suppress(BundleError, OSError):
            if only_its_bag_began_late(Bundle(listed.path, manifest)):
                failed = [name for name in failed if name != "pre_window_completeness"]
    is_short = failed != row["failed_gates"] or (manifest.origin.kind, manifest.status) == ("cut", "cut_short")
    note, reasons = row["note"], manifest.trigger.reasons
    if row["cause"] and any(each.note == note and each.guard_bits for each in reasons):
        note = next((each.note for each in reasons if each.note and not each.guard_bits), "")
    return row | {"status": _SHORT_BAG if is_short else row["status"], "failed_gates": failed, "note": note}


def _print(rows: list[dict[str, Any]], directory: Path) -> None:
    folders = [os.path.relpath(Path(row["path"]).parent, directory) for row in rows]

    def if_any(cells: list[Any]) -> list[Any]:
        return ["" if cell is None else cell for cell in cells] if any(cell is not None for cell in cells) else []

    columns = {
        "INCIDENT ID": [row["incident_id"] for row in rows],
        "FOLDER": folders if set(folders) - {".", ".."} else [],
        "ROBOT": if_any([row["robot"] for row in rows]),
        "ENV": if_any([row["env_id"] for row in rows]),
        "STEP": if_any([row["step"] for row in rows]),
        "STATUS": [row["status"] for row in rows],
        "FIRST REASON": [row["first_reason"] for row in rows],
        "FELL": [{True: "yes", False: "no", None: "unknown"}[row["fell"]] for row in rows],
        "POLICY": [row["policy"] or "" for row in rows],
        "CAUSE": [" at ".join(filter(None, (row["cause"], row["joint"]))) for row in rows],
        "FAILED": [", ".join(row["failed_gates"]) for row in rows],
        "PINNED": [row["pinned"] for row in rows],
    }
    shown = {head: texts for head, cells in columns.items() if any(texts := list(map(_cell, cells)))}
    if any(row["note"] for row in rows):
        used = sum(max(map(len, [head, *texts])) + 2 for head, texts in shown.items())
        room = max(shutil.get_terminal_size((120, 0)).columns - used, LEAST_NOTE_CHARS)
        shown["NOTE"] = [_cell(row["note"], room) for row in rows]
    print_table(list(shown), zip(*shown.values(), strict=True))
    if _SHORT_BAG in shown["STATUS"]:
        print_notes([f"{_SHORT_BAG}: the bag began or ended close to the incident, so the bundle holds fewer seconds."])
    print_notes([f"{row['incident_id']} is damaged: {'; '.join(row['damage'])}." for row in rows if row["damage"]])


def _has(bundle: Bundle, reason: str | None, checkpoint: str | None) -> bool:
    from g1_flight_recorder.bundle.known import policy_name, recall

    manifest = bundle.manifest
    if reason is not None and reason not in (entry.reason for entry in manifest.trigger.reasons):
        return False
    if checkpoint is None or checkpoint in (recall(bundle.path).policy, policy_name(bundle)):
        return True
    return any(
        policy.checkpoint_sha256.startswith(checkpoint.lower())
        or checkpoint in (policy.name, policy.checkpoint_path, Path(policy.checkpoint_path).name)
        for policy in (manifest.identity.policies if manifest.identity else ())
    )


def _is_between(wall_time: str, since: datetime | None, until: datetime | None) -> bool:
    """ISO times in UTC sort as text."""
    latest = until.isoformat().removesuffix("T00:00:00") if until else ""
    return (not since or wall_time >= since.isoformat()) and wall_time[: len(latest)] <= latest


def _cell(value: object, most: int = MAX_SHOWN_CHARS) -> str:
    text = ("yes" if value else "") if isinstance(value, bool) else printable(str(value))
    return text if len(text) <= most else text[: most - 3] + "..."
