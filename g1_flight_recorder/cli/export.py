"""`g1-incident export`."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import click

from g1_common.errors import G1Error, MissingExtraError
from g1_common.files import OutputExistsError
from g1_common.program import FILE, PATH, UNUSABLE, json_option, overwrite_option, print_json
from g1_common.terminal import print_notes, progress, with_progress
from g1_flight_recorder.cli._deploy import deploy_options
from g1_flight_recorder.cli._options import bundle_argument, file_in, sensitive_option

if TYPE_CHECKING:
    from g1_flight_recorder.analysis.reading import Reading

FORMATS = ("parquet", "csv")


@click.command()
@bundle_argument
@click.option("--out", type=PATH, help="A file, or a directory. Default: here, named by the incident's id.")
@click.option("--format", "kind", type=click.Choice(FORMATS), help="Default: by the ending of --out, or else parquet.")
@click.option(
    "--by",
    type=click.Choice(["tick", "channel"]),
    help="One row a control tick, or one table a channel. Default: tick.",
)
@click.option("--with-policy", is_flag=True, help="Pack the bundle itself and its policy, into a .zip or a directory.")
@click.option("--policy", "policies", multiple=True, type=FILE, help="A policy to pack that was not kept. Repeatable.")
@deploy_options
@sensitive_option
@overwrite_option
@json_option
def command(
    bundle: Path,
    out: Path | None,
    kind: str | None,
    by: str | None,
    with_policy: bool,
    policies: tuple[Path, ...],
    deploy: str | None,
    terms: tuple[Path, ...],
    include_sensitive: bool,
    overwrite: bool,
    as_json: bool,
) -> None:
    """Write a bundle's signals as Parquet or CSV, or pack it with its policy.

    A folder stands for every bundle in and below it. A bundle that can't be exported is named and skipped.

    \b
    Examples:
      g1-incident export incidents/20261225T201608.123Z-7f3a --out ticks.csv
      g1-incident export incidents/20261225T201608.123Z-7f3a --by channel --out tables
      g1-incident export incidents/20261225T201608.123Z-7f3a --with-policy --out for-a-colleague.zip
    """
    from g1_flight_recorder.analysis.reading import Reading
    from g1_flight_recorder.bundle.archive import folder_to_pack, is_zip
    from g1_flight_recorder.bundle.paths import find_bundles, is_one_bundle, outside_bundles

    if with_policy and (kind or by or overwrite or (out and out.suffix[1:].lower() in FORMATS)):
        raise G1Error("--with-policy packs the bundle itself into a new .zip or a directory. Export tables separately.")
    if with_policy and deploy:
        raise G1Error(f"--with-policy packs only what was kept with the bundle. Leave out --deploy, or send {deploy}.")
    if policies and not with_policy:
        raise G1Error("--policy works only with --with-policy.")
    notes: list[str] = []

    def export(path: Path, place: Path | None) -> list[Path]:
        reading = Reading(path, deploy=deploy, terms=terms, include_sensitive=include_sensitive)
        paths = [_pack(reading, place, policies)] if with_policy else _tables(reading, place, kind, by, overwrite)
        notes.extend(note for note in ([] if with_policy else reading.notes) if note not in notes)
        return paths

    found, problems = find_bundles([bundle]), list[str]()
    if is_one_bundle(bundle, found):
        with progress("Exporting"):
            written = export(found[0], out)
    elif with_policy:
        out = outside_bundles(out or f"{bundle.resolve().name}.zip")
        if is_zip(out):  # --overwrite is no way out here, so it must not be offered.
            raise G1Error(str(OutputExistsError(out)))
        with folder_to_pack(out) as folder:
            if not _each(found, lambda path: export(path, folder), problems):
                raise G1Error(f"None of the {len(found)} bundles can be packed. {problems[0]}")
        written = [out]
    else:
        tables = out or Path()
        if tables.suffix[1:].lower() in (*FORMATS, "zip") and not tables.is_dir():
            raise G1Error(f"{bundle} is a folder of bundles, so give --out a directory, not {out}, and --format.")
        ending = "" if by == "channel" else f".{kind or FORMATS[0]}"
        written = _each(found, lambda path: export(path, _place(tables, path, ending, found, bundle)), problems)
    print_notes([*notes, *(f"Left out: {problem}" for problem in problems)], err=True)
    if as_json:
        print_json({"paths": list(map(str, written)), "notes": notes, "problems": problems})
    else:
        click.echo("\n".join(map(str, written)))
    if problems:
        raise SystemExit(UNUSABLE)


def _each(bundles: list[Path], export: Callable[[Path], list[Path]], problems: list[str]) -> list[Path]:
    written = []
    for path in with_progress("Exporting", bundles):
        try:
            written += export(path)
        except MissingExtraError:
            raise
        except (G1Error, OSError) as error:
            problems.append(f"{path}: {error}")
    return written


def _place(out: Path, bundle: Path, ending: str, bundles: list[Path], top: Path) -> Path:
    """Bundles of one name, as copies are, keep their folders apart."""
    if top.is_dir() and sum(other.name == bundle.name for other in bundles) > 1:
        out /= bundle.parent.relative_to(top)
    return out / f"{bundle.name}{ending or '-tables'}"


def _pack(reading: Reading, out: Path | None, policies: tuple[Path, ...]) -> Path:
    from g1_flight_recorder.bundle.paths import outside_bundles
    from g1_flight_recorder.replay import pack_with_policy

    if held := [c.topic for c in reading.manifest.channels if c.count and c.topic in reading.withheld]:
        raise G1Error(
            f"A bundle is packed whole, with the sensitive {', '.join(held)}. To allow it, add --include-sensitive."
        )
    out = outside_bundles(out or f"{reading.bundle.path.resolve().name}.zip")
    try:
        return pack_with_policy(reading.bundle, out, policies)
    except OutputExistsError as error:  # --overwrite is no way out here, so it must not be offered.
        raise G1Error(str(error)) from None


def _tables(reading: Reading, out: Path | None, kind: str | None, by: str | None, overwrite: bool) -> list[Path]:
    from g1_flight_recorder.convert.export import export_channels, export_ticks

    ending = out.suffix[1:].lower() if out and not out.is_dir() else ""
    if by == "channel" and ending in FORMATS:
        raise G1Error(
            f"--by channel writes several files, so give --out a directory, not {out}, and --format {ending}."
        )
    if by != "channel" and ending and ending not in ((kind,) if kind else FORMATS):
        raise G1Error(f"{out} ends in .{ending}. Give a name that ends in .{kind or ' or .'.join(FORMATS)}.")
    kind, bundle = kind or (ending if ending in FORMATS else FORMATS[0]), reading.bundle.path
    if by == "channel":
        return export_channels(reading, out or Path(f"{bundle.resolve().name}-tables"), kind, overwrite=overwrite)
    return [export_ticks(reading, file_in(out, bundle=bundle, suffix=f".{kind}"), kind, overwrite=overwrite)]
