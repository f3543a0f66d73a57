"""For the commands that use the network, through ROS or plain DDS."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING

import click

from g1_common.process import reserve_stdout
from g1_common.program import Number

if TYPE_CHECKING:
    from g1_flight_recorder.nodes.transport.base import Transport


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
interface_option = click.option(
    "--interface",
    metavar="NAME",
    envvar="G1_INTERFACE",
    help="Use plain DDS on this network interface, with no ROS. Default: G1_INTERFACE, or else ROS is used.",
)
timeout_option = click.option(
    "--timeout",
    default=10.0,
    type=Number(0.1),
    metavar="SECONDS",
    help="How long to search the network for the running process. Default: 10.",
)
# A command that takes these also needs PASSES_ROS_ARGS as its context settings.
ros_args_argument = click.argument(
    "ros_args", nargs=-1, type=click.UNPROCESSED, metavar="[--ros-args ...]", callback=_ros_args
)
PASSES_ROS_ARGS = {"ignore_unknown_options": True}


def check_transport(interface: str | None, ros_args: Sequence[str] = ()) -> None:
    """Say once, before anything starts, why ROS or plain DDS can't be used."""
    from g1_flight_recorder.nodes.transport import require

    if interface and ros_args:
        raise click.UsageError(
            "--ros-args needs ROS, and --interface chooses plain DDS. Use --namespace, or change the profile's topics."
        )
    require(interface)


def on_network(
    name: str, interface: str | None, namespace: str, ros_args: Sequence[str] = ()
) -> AbstractContextManager[Transport]:
    """A command's transport. From here on, what the middleware prints goes to standard error."""
    from g1_flight_recorder.nodes.transport import connect

    check_transport(interface, ros_args)
    reserve_stdout()
    return connect(name, interface, namespace, ros_args)


def parameter_args(**values: object) -> list[str]:
    """Node parameters as ROS arguments. ROS reads each value as YAML, so text is quoted."""
    pairs = (f"{name}:={json.dumps(value, ensure_ascii=False)}" for name, value in values.items() if value is not None)
    return ["--ros-args", *(part for pair in pairs for part in ("-p", pair))]
