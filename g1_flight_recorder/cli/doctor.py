"""`g1-incident doctor`."""

from __future__ import annotations

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from g1_common.program import CHECK_FAILED, Number, json_option, print_json
from g1_common.terminal import printable, progress, say
from g1_flight_recorder.cli._deploy import deploy_options
from g1_flight_recorder.cli._options import bundles_out_option, recorded_profile_option
from g1_flight_recorder.cli._ros import (
    PASSES_ROS_ARGS,
    interface_option,
    namespace_option,
    on_network,
    ros_args_argument,
)

if TYPE_CHECKING:
    from g1_flight_recorder.doctor.findings import Check

_COLOURS = {"ok": "green", "warning": "yellow", "problem": "red"}


@click.command(context_settings=PASSES_ROS_ARGS)
@recorded_profile_option
@bundles_out_option
@deploy_options
@click.option(
    "--duration", type=Number(0.5, 600), default=3.0, metavar="SECONDS", help="How long to listen. Default: 3."
)
@interface_option
@namespace_option
@json_option
@ros_args_argument
def command(
    profile: str | None,
    out: Path,
    deploy: str | None,
    terms: tuple[Path, ...],
    duration: float,
    interface: str | None,
    namespace: str,
    as_json: bool,
    ros_args: tuple[str, ...],
) -> None:
    """Check before a run: rates, types, guards, memory and disk.

    With --deploy, it also checks that the running controller's commands are those of that policy.
    It only listens, and needs no recorder. It exits with 1 for a problem, and with 0 for warnings alone.

    \b
    Example:
      g1-incident doctor --profile g1_29dof
    """
    from g1_flight_recorder.nodes._doctor import examine
    from g1_flight_recorder.policy.deployments import load_deployment
    from g1_flight_recorder.profile import load_profile

    settings = load_profile(profile)
    path = deploy or settings.deploy
    deployment = load_deployment(path, settings.robot.resolve(), terms=terms) if path else None
    with on_network("doctor", interface, namespace, ros_args) as transport, progress("Listening"):
        sections = examine(transport, settings, out.expanduser().absolute(), duration, say, deployment)
    statuses = [check.status for checks in sections.values() for check in checks]
    if as_json:
        described = {name: [_described(check, name) for check in checks] for name, checks in sections.items()}
        print_json({"ok": "problem" not in statuses, **described})
    else:
        for name, checks in sections.items():
            _print(name, checks)
        click.echo(f"Checks with a problem: {statuses.count('problem')}. With a warning: {statuses.count('warning')}.")
    if "problem" in statuses:
        raise SystemExit(CHECK_FAILED)


def _described(check: Check, section: str) -> dict[str, Any]:
    named = {"topic" if section == "channels" else "name": check.name, "status": check.status}
    return {**named, **check.facts, "findings": [asdict(finding) for finding in check.findings]}


def _print(section: str, checks: list[Check]) -> None:
    click.secho(section.capitalize(), bold=True)
    width = min(max(len(check.name) for check in checks), 22)
    for check in checks:
        status = click.style(f"{check.status:8}", fg=_COLOURS[check.status])
        click.echo(f"  {status} {check.name:{width}}  {printable(check.summary)}")
        for finding in check.findings:
            click.echo(f"{'':13}{printable(finding.detail)}\n{'':13}-> {printable(finding.advice)}")
    click.echo()
