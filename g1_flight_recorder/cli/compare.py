"""`g1-incident compare`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from g1_common.program import CHECK_FAILED, complete_path, json_option, print_json
from g1_common.terminal import print_table, printable
from g1_flight_recorder.cli._deploy import terms_option

if TYPE_CHECKING:
    from g1_flight_recorder.policy.differences import Difference


@click.command()
@click.argument("first", shell_complete=complete_path)
@click.argument("second", shell_complete=complete_path)
@terms_option
@json_option
def command(first: str, second: str, terms: tuple[Path, ...], as_json: bool) -> None:
    """List where two descriptions of one policy differ.

    Give each as you would for --deploy. Exits with 1 if they differ by more than the rounding of their digits.

    \b
    Example:
      g1-incident compare logs/walk/policy.onnx config/policy/velocity/v0
    """
    from g1_flight_recorder.policy.deployments import load_deployment
    from g1_flight_recorder.policy.differences import differences

    both = [load_deployment(path, terms=terms, runnable=False) for path in (first, second)]
    found = differences(*both)
    real, rounded = [each for each in found if not each.rounded], [each for each in found if each.rounded]
    hashes = {each.policy_sha256 for each in both}
    same_policy = None if "" in hashes else len(hashes) == 1
    notes = [f"{each.name}: {note}" for each in both for note in each.notes]
    if as_json:
        print_json(
            {
                "ok": not real,
                "first": both[0].identity(),
                "second": both[1].identity(),
                "same_policy_file": same_policy,
                "differences": [_document(each) for each in real],
                "rounded": [_document(each) for each in rounded],
                "notes": notes,
            }
        )
    else:
        _show(real)
        if rounded:
            notes.append(f"{len(rounded)} numbers differ by no more than their rounding. --json lists them.")
        if same_policy is False:
            notes.append("The two policy files are not the same file.")
        for note in notes:
            click.echo(printable(note))
    raise SystemExit(CHECK_FAILED if real else 0)


def _document(difference: Difference) -> dict[str, Any]:
    return {key: value for key, value in difference._asdict().items() if key != "rounded"}


def _show(real: list[Difference]) -> None:
    if not real:
        click.echo("The descriptions agree in their joints, scales, poses, gains, rate and terms.")
    orders = [each for each in real if each.setting in ("joints", "action_joints", "terms")]
    if rows := [
        (each.setting, each.where or "", _text(each.first), _text(each.second)) for each in real if each not in orders
    ]:
        print_table(("SETTING", "OF", "FIRST", "SECOND"), rows)
    for each in orders:
        click.echo(f"The {each.setting.replace('_', ' ')} differ.")
        click.echo(f"  First:  {printable(', '.join(each.first))}\n  Second: {printable(', '.join(each.second))}")


def _text(value: object) -> str:
    return "none" if value is None else f"{value:.6g}" if isinstance(value, float) else printable(str(value))
