"""Writes the summary as one HTML file, which needs neither a network nor scripts."""

from __future__ import annotations

import os
from importlib.resources import files
from pathlib import Path
from urllib.parse import quote

from g1_common.errors import require
from g1_common.files import OutputExistsError, atomic_file
from g1_flight_recorder.analysis.summary import charts, words
from g1_flight_recorder.analysis.summary.joints import OF_A_JOINT
from g1_flight_recorder.analysis.summary.result import Summary
from g1_flight_recorder.bundle.paths import outside_bundles
from g1_flight_recorder.resources import VERSION

# A page that begins with this is an earlier summary, and may be written again.
SIGNATURE = b'<!doctype html>\n<meta name="summary" content="g1_flight_recorder'


def check_output(out: Path, *, overwrite: bool) -> None:
    """Raise G1Error now if the page could not be written after all the work."""
    require("jinja2", extra="report")
    if os.path.lexists(outside_bundles(out)) and not overwrite:
        with out.open("rb") as file:
            if file.read(len(SIGNATURE)) not in (b"", SIGNATURE):
                raise OutputExistsError(out)


def write_page(summary: Summary, out: Path, *, overwrite: bool = False) -> None:
    """An earlier summary is replaced, and any other file only with `overwrite`."""
    check_output(out, overwrite=overwrite)
    jinja2 = require("jinja2", extra="report")
    environment = jinja2.Environment(
        autoescape=True, trim_blocks=True, lstrip_blocks=True, undefined=jinja2.StrictUndefined
    )
    environment.filters["link"] = lambda path: quote(os.fsencode(os.path.relpath(path, out.parent)))
    template, style = ((files(__package__) / name).read_text("utf-8") for name in ("page.html.j2", "page.css"))
    robots: dict[str, dict[str | None, object]] = {}
    for (robot, joint), own in summary.by_joint().items():
        robots.setdefault(robot, {})[joint] = own
    page = environment.from_string(template).render(
        summary=summary, robots=robots, measures=OF_A_JOINT, words=words, charts=charts, style=style, version=VERSION
    )
    with atomic_file(out, overwrite=True, durable=False) as staged:
        staged.write_text(page, encoding="utf-8", errors="replace")
