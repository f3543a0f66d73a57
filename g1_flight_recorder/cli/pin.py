"""`g1-incident pin`."""

from __future__ import annotations

from pathlib import Path

import click

from g1_common.errors import G1Error
from g1_common.program import json_option, print_json
from g1_common.terminal import printable
from g1_flight_recorder.cli._options import bundles_argument


@click.command()
@bundles_argument
@click.option("--remove", is_flag=True, help="Take the pin off again.")
@json_option
def command(bundles: tuple[Path, ...], remove: bool, as_json: bool) -> None:
    """Protect bundles from being deleted by the recorder.

    \b
    Example:
      g1-incident pin incidents/20261225T201608.123Z-7f3a
    """
    from g1_flight_recorder.bundle.archive import is_zip
    from g1_flight_recorder.bundle.files import bundle_dir
    from g1_flight_recorder.recorder.retention import set_pinned

    if zipped := next(filter(is_zip, bundles), None):
        raise G1Error(f"{zipped} needs no pin: the recorder deletes only bundles in its own output directory.")
    paths = [bundle_dir(bundle).resolve() for bundle in bundles]
    for path in paths:
        set_pinned(path, not remove)
    if as_json:
        print_json([{"path": str(path), "pinned": not remove} for path in paths])
    else:
        for path in paths:
            click.echo(f"{'Unpinned' if remove else 'Pinned'} {printable(str(path))}")
