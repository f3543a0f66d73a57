"""The options that `fold`, `batch` and `inspect` share."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from g1_common.program import FILE, Command

if TYPE_CHECKING:
    from g1_state_tools.omnigibson import Rules

demo_option = click.option(
    "--demo", type=click.IntRange(min=0), metavar="N", help="Which demo of a file. Default: the longest."
)
rules_option = click.option(
    "--rules",
    type=FILE,
    help="A YAML or JSON file with the states of new objects, and further objects that are grills or toasters.",
)


def fold_options(command: Command) -> Command:
    """Adds --frames, --seconds, --demo, --layout and --rules."""
    options = (
        _list_option(
            "--frames", int, "N,N...", "whole numbers, such as 0,120", "Row numbers, in any order. -1 is the last."
        ),
        _list_option(
            "--seconds", float, "SECONDS,SECONDS...", "numbers, such as 0.5,4.5", "Times since the first row."
        ),
        demo_option,
        click.option(
            "--layout",
            type=click.Choice(["3.9.3", "recorded"]),
            help="Convert to OmniGibson 3.9.3, or keep the recording's own layout. Default: 3.9.3.",
        ),
        rules_option,
    )
    for option in reversed(options):
        command = option(command)
    return command


def load_rules(path: Path | None) -> Rules:
    from g1_state_tools.omnigibson import Rules, read_rules

    return read_rules(path) if path else Rules()


def conversion_lines(changed: Mapping[str, str]) -> list[str]:
    """Says what each rule of the conversion changed. `changed` has that in words, by rule."""
    from g1_state_tools.omnigibson.convert import RULES

    lines = [
        f"Converted to 3.9.3 by the rule that {does}: {changed[rule]}."
        for rule, does in RULES.items()
        if rule in changed
    ]
    doubt = (
        "These rules are unconfirmed, as they were not checked against 3.9.3 itself. --layout recorded leaves them out."
    )
    return [*lines, doubt] if lines else []


def _list_option(name: str, number: type, metavar: str, accepted: str, text: str) -> Callable[[Command], Command]:
    def parse(context: click.Context, parameter: click.Parameter, values: tuple[str, ...]) -> list[Any]:
        try:
            return [number(item) for value in values for item in value.strip().removesuffix(",").split(",")]
        except ValueError:
            raise click.BadParameter(f"{' '.join(values)!r} is not a list of {accepted}.") from None

    return click.option(name, multiple=True, metavar=metavar, callback=parse, help=text)
