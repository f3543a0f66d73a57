"""`g1-incident parity`."""

from __future__ import annotations

import csv
import statistics
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from g1_common.documents import text_cell
from g1_common.errors import G1Error, name_some
from g1_common.files import OutputExistsError, atomic_file
from g1_common.program import (
    CHECK_FAILED,
    OUT_FILE,
    UNUSABLE,
    batch_options,
    json_option,
    overwrite_option,
    print_json,
)
from g1_common.terminal import print_table, printable, progress
from g1_flight_recorder.cli._deploy import deploy_options
from g1_flight_recorder.cli._options import bundles_argument, normalizer_option, policies_option

if TYPE_CHECKING:
    from g1_flight_recorder.replay.parity.batch import Checked
    from g1_flight_recorder.replay.parity.result import JointDifference
    from g1_flight_recorder.replay.parity.wire import WireParity

_COLOURS = {"pass": "green", "fail": "red"}


@click.command()
@bundles_argument
@deploy_options
@policies_option
@normalizer_option
@click.option("--atol", type=float, metavar="X", help="The absolute tolerance. Default: float32 rounding.")
@click.option("--rtol", type=float, metavar="X", help="The tolerance relative to the recorded value. Default: 1e-4.")
@click.option("--out", type=OUT_FILE, help="Write every recorded and computed value to this CSV file.")
@overwrite_option
@batch_options
@json_option
def command(
    bundles: tuple[Path, ...],
    deploy: str | None,
    terms: tuple[Path, ...],
    policies: tuple[Path, ...],
    normalizer: Path | None,
    atol: float | None,
    rtol: float | None,
    out: Path | None,
    overwrite: bool,
    workers: int | None,
    scheduler: str | None,
    as_json: bool,
) -> None:
    """Check that the policy gives what was recorded.

    From a robot's states and commands alone, it rebuilds each observation as --deploy describes it, and compares the
    targets, gains and rate. If they differ, it names the mistake. With a controller's recorded observations it runs
    those again. A directory stands for all its bundles. Exits with 1 if anything differs, and with 2 if a bundle
    can't be checked.

    \b
    Examples:
      g1-incident parity incidents/20261225T201608.123Z-7f3a --deploy config/policy/velocity/v0
      g1-incident parity incidents/20261225T201608.123Z-7f3a --policy retrained.onnx
      g1-incident parity incidents
    """
    from g1_flight_recorder.bundle.paths import find_bundles, outside_bundles
    from g1_flight_recorder.replay import Tolerance
    from g1_flight_recorder.replay.parity.batch import ParityOptions, check_suite

    out = out and outside_bundles(out)
    if out and out.exists() and not overwrite:
        raise OutputExistsError(out)
    paths, options = find_bundles(bundles), ParityOptions(policies, normalizer, Tolerance(atol, rtol), deploy, terms)
    # Several bundles are a batch, which has its own bar.
    with progress("Running the policy" if len(paths) == 1 and not scheduler else None):
        checked = check_suite(paths, options, workers=workers, scheduler=scheduler)
    statuses = [each.status for each in checked]
    if len(checked) == 1 and not (checked[0].parity or checked[0].wire):
        raise G1Error(printable(f"{checked[0].path}: {checked[0].detail}"))
    code = (
        CHECK_FAILED if "fail" in statuses else UNUSABLE if "not_checked" in statuses or "pass" not in statuses else 0
    )
    if out and {"pass", "fail"} & set(statuses):
        _write_table(out, checked, overwrite=overwrite)
    if as_json:
        print_json(_summary(checked, code))
    else:
        for each in checked:
            _show(each, with_tables=len(checked) == 1)
        if len(checked) > 1:
            counts = (f"{statuses.count(status)} {status}" for status in dict.fromkeys(statuses))
            click.echo(f"{len(checked)} incidents: {', '.join(counts)}")
    raise SystemExit(code)


def _summary(checked: list[Checked], code: int) -> dict[str, Any]:
    documents = [_document(each) for each in checked]

    def known(key: str) -> list[Any]:
        return [each[key] for each in documents if each.get(key) is not None]

    return {
        "ok": None if code == UNUSABLE and any(each.wire for each in checked) else code == 0,
        "ticks": sum(known("ticks")),
        "max_abs_error": max(known("max_abs_error"), default=None),
        "sensor_age_s": statistics.median(ages) if (ages := known("sensor_age_s")) else None,
        "mistake": next(iter(known("mistake")), None),
        "not_checked": [line for lines in known("not_checked") for line in lines],
        "incidents": documents,
    }


def _document(checked: Checked) -> dict[str, Any]:
    document: dict[str, Any] = {"path": str(checked.path), "status": checked.status, "detail": checked.detail}
    if checked.wire:
        document |= checked.wire.to_json()
    if built_as := checked.built_as:
        document["mistake"] = checked.mistake.to_json() if checked.mistake else None
        document["terms"] = [each._asdict() for each in built_as.terms]
        document |= {"sensor_age_s": built_as.sensor_age_s, "not_checked": built_as.not_checked}
    if result := checked.parity:
        document |= {name: value for name, value in asdict(result).items() if name not in ("comparisons", "path")}
        document["largest_differences"] = [
            {"policy": each.policy, **asdict(difference)}
            for each in result.comparisons
            for difference in each.largest()
        ]
    return document


def _show(checked: Checked, *, with_tables: bool) -> None:
    status = click.style(checked.status, fg=_COLOURS.get(checked.status, "yellow"))
    click.echo(f"{printable(str(checked.path))}: {status}\n  {printable(checked.detail)}")
    if checked.mistake:
        click.echo(f"  Kind of mistake: {checked.mistake.kind}")
    if checked.wire and with_tables:
        for line in _learned(checked.wire):
            click.echo(f"  {printable(line)}")
    if checked.built_as and checked.built_as.terms and with_tables:
        rows = (
            (each.term, each.status, "" if each.error is None else f"{each.error:.2g}")
            for each in checked.built_as.terms
        )
        print_table(("TERM", "RESULT", "ERROR"), rows, right=[2], indent=2)
    if (looked := checked.wire or checked.built_as) and checked.status in _COLOURS:
        for line in looked.not_checked:
            click.echo(f"  Not checked: {printable(line[0].lower() + line[1:])}")
    if not (result := checked.parity):
        return
    for line in (*(f"Cause, {cause.kind}: {cause.detail}" for cause in result.causes), *result.remarks):
        click.echo(f"  {printable(line)}")
    if not (with_tables and result.mismatch):
        return
    if result.other_policy:
        for each in result.comparisons:
            _show_table(f"Raw actions of {each.policy} where they are furthest apart", each.largest(), "THIS POLICY")
    else:
        _show_table(f"{result.mismatch.signal} in the first tick that differs", result.mismatch.joints, "COMPUTED")


def _learned(wire: WireParity) -> list[str]:
    import numpy as np

    lines = []
    if wire.period_s and wire.jitter_s is not None:
        lines.append(f"The loop ran at {1 / wire.period_s:.1f} Hz, with a jitter of {wire.jitter_s * 1e3:.1f} ms.")
    if wire.sensor_age_s is not None:
        least, most = np.nanmin(wire.sensor_ages_s) * 1e3, np.nanmax(wire.sensor_ages_s) * 1e3
        lines.append(f"The sensors were {wire.sensor_age_s * 1e3:.1f} ms old at a command ({least:.1f} to {most:.1f}).")
    if np.isfinite(wire.commands).any():
        ends = np.round([np.nanmin(wire.commands, axis=0), np.nanmax(wire.commands, axis=0)], 2).T + 0.0
        ahead, left, turn = (f"{low:.2f}" if low == high else f"{low:.2f} to {high:.2f}" for low, high in ends)
        lines.append(f"The velocity command was {ahead} m/s forward, {left} m/s leftward and {turn} rad/s in yaw.")
    others = [each for each in wire.stretches if each.kind != "policy" and each.end_s - each.start_s >= 0.01]
    if spans := [f"{each.kind.replace('_', ' ')} from {each.start_s:+.2f} s to {each.end_s:+.2f} s" for each in others]:
        lines.append(f"Left out, since no policy ran then: {name_some(spans)}.")
    return lines + wire.notes


def _show_table(title: str, rows: list[JointDifference], ours: str) -> None:
    click.echo(f"\n  {printable(title)}:")
    cells = (
        (
            row.joint,
            row.tick,
            f"{row.time_s:+.3f}",
            f"{row.recorded:.6g}",
            f"{row.computed:.6g}",
            f"{row.computed - row.recorded:+.3g}",
        )
        for row in rows
    )
    print_table(("JOINT", "TICK", "TIME (s)", "RECORDED", ours, "DIFFERENCE"), cells, right=range(1, 6), indent=2)


def _write_table(path: Path, checked: list[Checked], *, overwrite: bool) -> None:
    with atomic_file(path, overwrite=overwrite) as staged, staged.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["incident_id", "policy", "joint", "tick", "time_s", "recorded", "computed"])
        for one in checked:
            incident_id = one.parity.incident_id if one.parity else one.path.resolve().name
            for each in one.parity.comparisons if one.parity else one.wire.comparisons if one.wire else ():
                for column, joint in enumerate(each.joints):
                    names = [text_cell(printable(name)) for name in (incident_id, each.policy, joint)]
                    columns = each.tick, each.time_s, each.recorded[:, column], each.computed[:, column]
                    writer.writerows([*names, *row] for row in zip(*(c.tolist() for c in columns), strict=True))
