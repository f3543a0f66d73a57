"""`g1-incident rearm`."""

from __future__ import annotations

import click

from g1_common.program import CHECK_FAILED, Number, json_option, print_json
from g1_common.terminal import progress
from g1_flight_recorder.cli._ros import interface_option, namespace_option, on_network


@click.command()
@interface_option
@namespace_option
@click.option(
    "--timeout",
    default=10.0,
    type=Number(0.1),
    metavar="SECONDS",
    help="How long to look for the authority. Default: 10.",
)
@json_option
def command(interface: str | None, namespace: str, timeout: float, as_json: bool) -> None:
    """End a revocation, so that the candidate policy may move the robot again.

    Exits with 1 if the authority refuses, as it does while a guard is tripped.

    \b
    Example:
      g1-incident rearm --namespace /robot1
    """
    from g1_flight_recorder.nodes._rearm_client import rearm

    with on_network("rearm", interface, namespace) as transport, progress("Waiting for the authority"):
        accepted, message = rearm(transport, timeout)
    if as_json:
        print_json({"accepted": accepted, "message": message})
    else:
        click.echo(message)
    if not accepted:
        raise SystemExit(CHECK_FAILED)
