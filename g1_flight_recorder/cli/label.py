"""`g1-incident label`."""

from __future__ import annotations

import difflib
import re
from pathlib import Path
from typing import Any

import click

from g1_common.errors import G1Error
from g1_common.program import json_option, print_json
from g1_common.terminal import print_table, printable
from g1_flight_recorder.cli._options import bundle_argument


@click.command()
@bundle_argument
@click.option("--cause", metavar="NAME", help="One of diagnose's names, your own words, or none for a false alarm.")
@click.option("--joint", metavar="NAME", help="The joint that the cause was in.")
@click.option("--fell/--no-fell", default=None, help="Whether the robot fell.")
@click.option("--robot", metavar="NAME", help="Which robot it was. Give a folder to name every bundle below it.")
@click.option("--note", metavar="TEXT", help="Anything else that you found.")
@click.option("--remove", is_flag=True, help="Take the label off.")
@json_option
def command(bundle: Path, remove: bool, as_json: bool, **given: Any) -> None:
    """Record what you found, for summary and ls.

    The label is kept beside the bundle, which never changes. With no option, this shows it.

    \b
    Examples:
      g1-incident label incidents/20261225T201608.123Z-7f3a --cause weak_motor --joint left_knee_joint
      g1-incident label incidents --robot ada
    """
    from pydantic import ValidationError

    from g1_flight_recorder.bundle import labels
    from g1_flight_recorder.bundle.files import bundle_dir, is_bundle, refuse_a_bag
    from g1_flight_recorder.bundle.reader import bundle_paths

    given = {key: value.strip() if isinstance(value, str) else value for key, value in given.items()}
    given = {key: value for key, value in given.items() if value is not None}
    if remove and given:
        raise G1Error("--remove takes the whole label off, so it can't go with a new value.")
    what = printable(str(bundle))
    if bundle.is_dir() and not is_bundle(bundle) and given.keys() <= {"robot"}:
        refuse_a_bag(bundle)
        path, count = labels.folder_label_path(bundle), len(bundle_paths(bundle, nested=True))
        what = f"the folder {what}, for the {count} bundle{'s' * (count != 1)} in it and any that are added"
    else:
        path = labels.label_path(bundle := bundle_dir(bundle))
    label = labels.Label() if remove else labels.read_label(path)
    if "cause" in given:
        given = {"joint": None} | given | {"cause": _cause(given["cause"])}
    if given.get("joint"):
        if given.get("cause", label.cause) in (None, labels.NO_CAUSE):
            raise G1Error("--joint says where a cause was, so give --cause too.")
        given["joint"] = _joint(given["joint"], bundle)
    try:
        label = labels.Label.model_validate(label.model_dump() | given)
    except ValidationError as error:
        raise G1Error(f"--{error.errors()[0]['loc'][0]}: {error.errors()[0]['msg']}.") from None
    if given or remove:
        labels.write_label(path, label)
    if as_json:
        print_json({"path": str(bundle.absolute()), **label.model_dump()})
    elif values := label.model_dump(exclude_none=True):
        click.echo(f"Labelled {what}:" if given else f"The label of {what}:")
        print_table([], values.items(), indent=2)
    else:
        click.echo(f"{printable(str(bundle))} has no label.")


def _cause(typed: str) -> str:
    """A slip of the finger would make a second group in the summary."""
    from g1_flight_recorder.analysis.causes import detectors
    from g1_flight_recorder.bundle.labels import NO_CAUSE

    known, name = [*detectors(), "policy", "unknown", NO_CAUSE], re.sub(r"[\s-]+", "_", typed.lower())
    if name in known:
        return name
    if close := difflib.get_close_matches(name, known, n=1, cutoff=0.88):
        raise G1Error(f"There is no cause {typed!r}. Did you mean {close[0]}? For your own cause, use other words.")
    return typed


def _joint(typed: str, bundle: Path) -> str:
    from g1_flight_recorder.bundle import open_bundle

    manifest = open_bundle(bundle).manifest
    robot = manifest.profile.robot.resolve()
    known = list(robot.joint_names) if robot else manifest.robot.joint_order
    name = re.sub(r"[\s-]+", "_", typed.lower()).removesuffix("_joint")
    same = [joint for joint in known if joint.lower().removesuffix("_joint") == name]
    if same or not known:
        return same[0] if same else typed
    (close,) = difflib.get_close_matches(typed, known, n=1, cutoff=0)
    raise G1Error(f"This robot has no joint {typed!r}. Did you mean {close}?")
