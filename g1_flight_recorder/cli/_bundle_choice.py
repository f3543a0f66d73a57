"""What a command that takes one bundle says when it is given several."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import click
from click.core import ParameterSource

from g1_common.errors import G1Error
from g1_common.terminal import output_to_stderr, print_table, printable
from g1_flight_recorder.analysis.report.paths import shell_word
from g1_flight_recorder.bundle import open_bundle

MOST_LISTED = 20


class _Listed(NamedTuple):
    path: str
    time: str
    reason: str
    fell: str


def choice_of(bundles: Sequence[Path]) -> G1Error:
    """List the newest bundles on standard error. The error gives the command again, for the newest fall."""
    rows = sorted(map(_listed, bundles), key=lambda row: row.time)
    with output_to_stderr():
        print_table(("BUNDLE", "TIME (UTC)", "REASON", "FELL"), rows[-MOST_LISTED:])
    falls, context = [row for row in rows if row.fell == "yes"], click.get_current_context()
    command = " ".join(["g1-incident", str(context.info_name), (falls or rows)[-1].path, *_options(context)])
    more = f" The newest {MOST_LISTED} are above, and `g1-incident ls` lists them all." * (len(rows) > MOST_LISTED)
    return G1Error(
        f"There are {len(rows)} bundles, and {context.info_name} takes one.{more} "
        f"For the newest {'fall' if falls else 'bundle'}, run:\n  {printable(command)}"
    )


def _listed(path: Path) -> _Listed:
    try:
        bundle = open_bundle(path)
        trigger, fell = bundle.manifest.trigger, {True: "yes", False: "no", None: "unknown"}[bundle.fall.fell]
    except (G1Error, OSError):
        return _Listed(shell_word(path), "", "(can't be read)", "unknown")
    return _Listed(shell_word(path), trigger.wall_time.replace("T", " ").removesuffix("Z"), trigger.first_reason, fell)


def _options(context: click.Context) -> list[str]:
    """The options that the user typed, quoted for a shell."""
    words = []
    for option in context.command.params:
        name = str(option.name)
        if isinstance(option, click.Option) and context.get_parameter_source(name) is ParameterSource.COMMANDLINE:
            for value in context.params[name] if option.multiple else [context.params[name]]:
                words += [option.opts[0]] if option.is_flag else [option.opts[0], shlex.quote(str(value))]
    return words
