"""`g1-incident verify`."""

from __future__ import annotations

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from g1_common.program import CHECK_FAILED, json_option, print_json
from g1_common.terminal import printable, with_progress
from g1_flight_recorder.cli._deploy import deploy_options
from g1_flight_recorder.cli._options import bundles_argument, normalizer_option, policies_option

if TYPE_CHECKING:
    from g1_flight_recorder.bundle import Verdict

_COLOURS = {"pass": "green", "fail": "red", "not_checked": "yellow"}


@click.command()
@bundles_argument
@policies_option
@normalizer_option
@deploy_options
@json_option
def command(
    bundles: tuple[Path, ...],
    policies: tuple[Path, ...],
    normalizer: Path | None,
    deploy: str | None,
    terms: tuple[Path, ...],
    as_json: bool,
) -> None:
    """Check that bundles are undamaged, complete and consistent.

    Each check is called a gate. offline_parity runs the policy again, or says what it lacks to do so.
    A directory or a .zip stands for every bundle in it and in the folders within it. Exits with 1 if a gate fails.

    \b
    Example:
      g1-incident verify incidents/20261225T201608.123Z-7f3a
    """
    from g1_flight_recorder.bundle import BundleError, Gate, Verdict
    from g1_flight_recorder.bundle.paths import find_bundles, is_one_bundle
    from g1_flight_recorder.replay import verify_with_parity

    paths, verdicts = find_bundles(bundles), []
    alone = len(bundles) == 1 and is_one_bundle(bundles[0], paths)
    for path in with_progress("Verifying", paths):
        try:
            verdicts.append(verify_with_parity(path, policies, normalizer, deploy=deploy, terms=terms))
        except (BundleError, OSError) as error:
            if alone:
                raise
            verdicts.append(Verdict(path, None, {"identity_integrity": Gate("fail", str(error))}))
    failed = sum(not verdict.ok for verdict in verdicts)
    if as_json:
        print_json(_document(verdicts[0]) if alone else {"ok": not failed, "bundles": list(map(_document, verdicts))})
    else:
        for verdict in verdicts:
            _print(verdict, every_gate=len(verdicts) == 1)
        if len(verdicts) > 1:
            click.echo(f"{failed} of {len(verdicts)} bundles fail.")
    if failed:
        raise SystemExit(CHECK_FAILED)


def _document(verdict: Verdict) -> dict[str, Any]:
    return {
        "ok": verdict.ok,
        "incident_id": verdict.incident_id,
        "path": str(verdict.path),
        "not_checked": verdict.not_checked,
        "gates": {name: asdict(gate) for name, gate in verdict.gates.items()},
    }


def _print(verdict: Verdict, *, every_gate: bool) -> None:
    unchecked = f" (not checked: {', '.join(verdict.not_checked)})" if verdict.not_checked else ""
    click.echo(f"{printable(str(verdict.path))}: {'pass' if verdict.ok else 'fail'}{unchecked}")
    for name, gate in verdict.gates.items():
        if every_gate or gate.status == "fail":
            status = click.style(f"{gate.status:11}", fg=_COLOURS[gate.status])
            click.echo(f"  {status} {name:23} {printable(gate.detail)}")
