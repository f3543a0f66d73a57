"""`g1-incident rearm`."""

from __future__ import annotations

import click

from g1_common.program import CHECK_FAILED, json_option, print_json
from g1_common.terminal import progress
from g1_flight_recorder.cli._ros import interface_option, namespace_option, on_network, timeout_option


@click.command()
@interface_option
@namespace_option
@timeout_option
@json_option
def command(interface: str | None, namespace: str, timeout: float, as_json: bool) -> None:
    """Let a policy that a guard has stopped move the robot again.

    This ends the authority's revocation. Exits with 1 if the authority refuses, as it does while a guard is tripped.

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
