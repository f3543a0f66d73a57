"""What the commands that look at many bundles at once have in common."""

from __future__ import annotations

from pathlib import Path

import click

from g1_common.program import PATH, complete_path

directories_argument = click.argument(
    "directories",
    metavar="[DIR]...",
    nargs=-1,
    type=PATH,
    callback=lambda _context, _argument, given: tuple(path.expanduser() for path in given or [Path("incidents")]),
)
deploys_option = click.option(
    "--deploy",
    metavar="PATH",
    shell_complete=complete_path,
    multiple=True,
    help="A policy that may have run, as it was deployed. Parity tells which one did. Repeatable.",
)
