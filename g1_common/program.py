"""What `g1-incident` and `g1-state` share: lazy commands, exit statuses, common options and JSON output."""

from __future__ import annotations

import importlib
import json
import math
import pkgutil
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import click
from click.shell_completion import CompletionItem

from g1_common.documents import with_nulls
from g1_common.errors import G1Error
from g1_common.files import OutputExistsError

Command = TypeVar("Command", bound=Callable[..., Any])

CHECK_FAILED = 1
UNUSABLE = 2
INTERRUPTED = 130

PATH = click.Path(path_type=Path)
FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
OUT_FILE = click.Path(dir_okay=False, path_type=Path)
OUT_DIR = click.Path(file_okay=False, path_type=Path)


def complete_path(_context: click.Context, _option: click.Parameter, typed: str) -> list[CompletionItem]:
    """Has the shell offer files, for a value that is a path but stays text."""
    return [CompletionItem(typed, type="file")]


json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON document and nothing else.")
overwrite_option = click.option("--overwrite", is_flag=True, help="Replace an output that exists.")
controller_option = click.option(
    "--controller",
    default="",
    metavar="FILE.py:NAME",
    shell_complete=complete_path,
    help="Your own controller: a class or function that takes the MuJoCo model. MODULE:NAME will do too.",
)


class Number(click.FloatRange):
    """A float in a range. Click's own lets NaN through."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        number = super().convert(value, param, ctx)
        if math.isnan(number):
            self.fail(f"{value!r} is not a number.", param, ctx)
        return number


class Program(click.Group):
    """A program whose commands are the `command` of each public module in a package.

    A command module imports its heavy dependencies inside the command, so `--help` needs no extra.
    `--help` lists the commands under the headings of `jobs`, in that order, and any other command last.
    """

    def __init__(
        self, name: str, package: str, description: str, jobs: Mapping[str, Sequence[str]] | None = None
    ) -> None:
        settings = {"help_option_names": ["-h", "--help"], "max_content_width": 120}
        super().__init__(name, help=description, context_settings=settings)
        self._package, self._jobs = package, jobs or {}

    def list_commands(self, ctx: click.Context) -> list[str]:
        modules = pkgutil.iter_modules(importlib.import_module(self._package).__path__)
        return sorted(module.name.replace("_", "-") for module in modules if not module.name.startswith("_"))

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        command: click.Command = importlib.import_module(f"{self._package}.{cmd_name.replace('-', '_')}").command
        command.short_help = (command.help or "").partition("\n")[0]  # Click would cut it to fit one line.
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        names = self.list_commands(ctx)
        width = max(map(len, names))
        others = [name for name in names if not any(name in job for job in self._jobs.values())]
        for heading, job in {**self._jobs, "Other commands" if self._jobs else "Commands": others}.items():
            commands = {name: self.get_command(ctx, name) for name in job}
            if rows := [(name.ljust(width), each.short_help or "") for name, each in commands.items() if each]:
                with formatter.section(heading):
                    formatter.write_dl(rows)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise
        except KeyboardInterrupt:  # Click would exit with 1, which says that a check found something.
            click.echo("Interrupted.", err=True)
            ctx.exit(INTERRUPTED)
        except (G1Error, OSError) as error:
            click.echo(f"Error: {self._describe(error, ctx)}", err=True)
            ctx.exit(UNUSABLE)

    def _describe(self, error: Exception, ctx: click.Context) -> str:
        command = self.get_command(ctx, ctx.invoked_subcommand or "")
        if isinstance(error, OutputExistsError) and command and "overwrite" in (each.name for each in command.params):
            return f"{error.args[0]} already exists. Choose another name, or add --overwrite."
        return str(error)


def batch_options(command: Command) -> Command:
    """Adds --workers and --scheduler, which exclude each other."""

    def alone(context: click.Context, _option: click.Parameter, value: object) -> object:
        if value and (context.params.get("workers") or context.params.get("scheduler")):
            raise click.UsageError("--workers counts local processes, so it can't go with --scheduler.")
        return value

    workers = click.option(
        "--workers",
        type=click.IntRange(1),
        metavar="N",
        callback=alone,
        help="Local processes. Default: one for each core.",
    )
    scheduler = click.option(
        "--scheduler",
        metavar="ADDRESS",
        callback=alone,
        help="Use this Dask scheduler instead. Its workers must see the same paths.",
    )
    return workers(scheduler(command))


def print_json(document: object) -> None:
    """Print strict JSON: a number that is not finite becomes null."""
    click.echo(json.dumps(with_nulls(document), indent=2, allow_nan=False))
