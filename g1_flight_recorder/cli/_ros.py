"""For the commands that need ROS."""

from __future__ import annotations

import importlib
import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType

import click

from g1_common.errors import G1Error


def _namespace(_context: click.Context, _option: click.Parameter, text: str) -> str:
    if not re.fullmatch(r"/|(/?[A-Za-z_]\w*)(/[A-Za-z_]\w*)*", text, re.ASCII):
        raise click.BadParameter(f"{text!r} is not a ROS namespace such as /robot1")
    return "/" + text.removeprefix("/")


def _ros_args(_context: click.Context, _argument: click.Parameter, words: tuple[str, ...]) -> tuple[str, ...]:
    if words and words[0] != "--ros-args":
        raise click.UsageError(f"Unexpected argument {words[0]!r}. Arguments for ROS go after --ros-args.")
    return words


namespace_option = click.option(
    "--namespace", default="/", metavar="NAME", callback=_namespace, help="The robot's ROS namespace. Default: /."
)
# A command that takes these also needs PASSES_ROS_ARGS as its context settings.
ros_args_argument = click.argument(
    "ros_args", nargs=-1, type=click.UNPROCESSED, metavar="[--ros-args ...]", callback=_ros_args
)
PASSES_ROS_ARGS = {"ignore_unknown_options": True}


def node_module(name: str) -> ModuleType:
    """Import `g1_flight_recorder.nodes.<name>`, or say that ROS is missing."""
    try:
        return importlib.import_module(f"g1_flight_recorder.nodes.{name}")
    except ImportError as error:
        raise G1Error(
            f"This command needs ROS 2 and this package's messages ({error}). Source a workspace in which "
            "g1_flight_recorder is built, install it with pip again beside ROS, or use scripts/in-env in a checkout."
        ) from None


@contextmanager
def library_output_to_stderr() -> Iterator[None]:
    """Fast DDS prints its errors on standard output, where they would break a JSON document."""
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        os.dup2(saved, 1)
        os.close(saved)


def parameter_args(**values: object) -> list[str]:
    """Node parameters as ROS arguments. ROS reads each value as YAML, so text is quoted."""
    pairs = (f"{name}:={json.dumps(value, ensure_ascii=False)}" for name, value in values.items() if value is not None)
    return ["--ros-args", *(part for pair in pairs for part in ("-p", pair))]
