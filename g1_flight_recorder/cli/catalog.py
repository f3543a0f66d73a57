"""`g1-incident catalog`."""

from __future__ import annotations

import json
from pathlib import Path
from urllib.parse import quote

import click

from g1_common.program import CHECK_FAILED, OUT_FILE, json_option, overwrite_option, print_json
from g1_common.terminal import print_notes, with_progress
from g1_flight_recorder.cli._options import directory_argument


@click.command()
@directory_argument
@click.option("--out", type=OUT_FILE, help="The file to write. Default: standard output.")
@click.option("--uri-prefix", metavar="URI", help="Where the bundles will be, such as s3://lab/incidents.")
@overwrite_option
@json_option
def command(directory: Path, out: Path | None, uri_prefix: str | None, overwrite: bool, as_json: bool) -> None:
    """Write a registry entry for each bundle in and below a directory.

    The entries are JSON Lines, with no payload. Exits with 1 if a bundle is left out because its files differ from
    their hashes.

    \b
    Example:
      g1-incident catalog incidents --uri-prefix s3://lab/incidents --out registry.jsonl
    """
    from g1_common.files import atomic_file
    from g1_flight_recorder.bundle import BundleError, list_bundles
    from g1_flight_recorder.bundle.paths import outside_bundles
    from g1_flight_recorder.convert.catalog import catalog_entry

    out = out and outside_bundles(out)
    bundles, problems = list_bundles(directory, nested=True)
    entries = []
    for bundle in with_progress("Hashing", bundles):
        try:
            entries.append(catalog_entry(bundle, uri_prefix and _prefix_of(bundle.path, directory, uri_prefix)))
        except (BundleError, OSError) as error:
            problems.append(str(error))
    lines = "".join(json.dumps(entry) + "\n" for entry in entries)
    if out:
        with atomic_file(out, overwrite=overwrite) as staged:
            staged.write_text(lines, encoding="utf-8")
    if as_json:
        print_json(entries)
    else:
        click.echo(f"{len(entries)} entries in {out}\n" if out else lines, nl=False)
    empty = [] if bundles or problems else [f"There are no incidents in {directory}."]
    print_notes([*empty, *(f"Left out: {problem}" for problem in problems)], err=True)
    if problems:
        raise SystemExit(CHECK_FAILED)


def _prefix_of(bundle: Path, directory: Path, uri_prefix: str) -> str:
    """The folders between the directory and a bundle stay in its URI."""
    folders = bundle.relative_to(directory).parts[:-1] if bundle.is_relative_to(directory) else ()
    return "/".join([uri_prefix.removesuffix("/"), *map(quote, folders)])
