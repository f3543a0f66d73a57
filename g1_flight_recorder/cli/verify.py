"""`g1-incident verify`."""

from __future__ import annotations

from dataclasses import asdict
from pathlib import Path

import click

from g1_common.program import CHECK_FAILED, json_option, print_json
from g1_common.terminal import printable, progress
from g1_flight_recorder.cli._options import bundle_argument, normalizer_option, policies_option

_COLOURS = {"pass": "green", "fail": "red", "not_checked": "yellow"}


@click.command()
@bundle_argument
@policies_option
@normalizer_option
@json_option
def command(bundle: Path, policies: tuple[Path, ...], normalizer: Path | None, as_json: bool) -> None:
    """Check a bundle's files and gates, from its messages.

    offline_parity runs the policy again if it and its runtime are at hand, and otherwise says what is missing.
    Exits with 1 if a gate fails.

    \b
    Example:
      g1-incident verify incidents/20261225T201608.123Z-7f3a
    """
    from g1_flight_recorder.replay import verify_with_parity

    with progress("Verifying"):
        verdict = verify_with_parity(bundle, policies, normalizer)
    if as_json:
        gates = {name: asdict(gate) for name, gate in verdict.gates.items()}
        print_json({"ok": verdict.ok, "incident_id": verdict.incident_id, "path": str(verdict.path), "gates": gates})
    else:
        click.echo(f"{printable(str(verdict.path))}: {'pass' if verdict.ok else 'fail'}")
        for name, gate in verdict.gates.items():
            status = click.style(f"{gate.status:11}", fg=_COLOURS[gate.status])
            click.echo(f"  {status} {name:23} {printable(gate.detail)}")
    if not verdict.ok:
        raise SystemExit(CHECK_FAILED)
