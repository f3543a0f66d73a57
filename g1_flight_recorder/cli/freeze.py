"""`g1-incident freeze`."""

from __future__ import annotations

from dataclasses import asdict

import click

from g1_common.errors import G1Error
from g1_common.program import CHECK_FAILED, Number, json_option, print_json
from g1_common.terminal import progress, say
from g1_flight_recorder.cli._ros import interface_option, namespace_option, on_network, timeout_option
from g1_flight_recorder.host import process_start_ns


@click.command()
@click.option("--note", default="", metavar="TEXT", help="A note to keep in the bundle and show in the report.")
@click.option("--reason", default="", metavar="TEXT", help="The incident's reason, in a word or two. Default: manual.")
@click.option(
    "--ago",
    default=0.0,
    type=Number(0, 86_400),
    metavar="SECONDS",
    help="How long ago the event happened. The limit is the profile's history_s, 15 by default.",
)
@click.option("--wait", is_flag=True, help="Return when the bundle is on disk.")
@interface_option
@namespace_option
@timeout_option
@json_option
def command(
    note: str, reason: str, ago: float, wait: bool, interface: str | None, namespace: str, timeout: float, as_json: bool
) -> None:
    """Ask a running recorder to keep the last seconds.

    The trigger's time is the moment at which this command started, unless --ago moves it earlier. Exits with 1 if the
    recorder refuses, or with --wait if the bundle fails one of the checks of `verify`.

    \b
    Example:
      g1-incident freeze --note "left foot slipped on the mat" --wait
    """
    t0_ns = process_start_ns() - round(ago * 1e9)

    from g1_flight_recorder.nodes._freeze_client import freeze
    from g1_flight_recorder.recorder.requests import Request

    if problem := Request(reason, note).problem():
        raise G1Error(problem)
    # Bytes that are not UTF-8 can't travel in a ROS string.
    reason, note = (text.encode(errors="replace").decode() for text in (reason, note))
    with on_network("freeze", interface, namespace) as transport, progress("Waiting for the recorder"):
        reply, commit = freeze(transport, reason, note, t0_ns, timeout, wait=wait, say=say)
    if as_json:
        print_json(
            asdict(reply)
            | ({"status": commit.status, "ok": commit.ok, "failed_gates": list(commit.failed_gates)} if commit else {})
        )
    elif commit:
        verdict = "no gate failed" if commit.ok else f"failed: {', '.join(commit.failed_gates)}"
        click.echo(f"Committed {reply.incident_id} ({commit.status}; {verdict})\n{commit.path}")
    else:
        click.echo(f"{reply.incident_id}: {reply.message}\n{reply.path}" if reply.accepted else reply.message)
    if not reply.accepted or (commit and not commit.ok):
        raise SystemExit(CHECK_FAILED)
