"""Writes the page: one HTML file that needs no network."""

from __future__ import annotations

import json
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any

import yaml

from g1_common.documents import with_nulls
from g1_common.errors import require
from g1_common.files import atomic_file
from g1_flight_recorder.analysis.diagnosis.result import Diagnosis
from g1_flight_recorder.analysis.onsets.baseline import Bundles, read_baselines
from g1_flight_recorder.analysis.onsets.order import CAUTION, Timeline, tie_labels, timeline_of
from g1_flight_recorder.analysis.reading import Reading
from g1_flight_recorder.analysis.report import words
from g1_flight_recorder.analysis.report.answer import answer_of, attempt_diagnosis
from g1_flight_recorder.analysis.report.next_steps import next_steps
from g1_flight_recorder.analysis.report.paths import without_home
from g1_flight_recorder.analysis.report.plots import Plots
from g1_flight_recorder.analysis.report.robot import robot_data
from g1_flight_recorder.analysis.report.samples import pack_lines
from g1_flight_recorder.bundle import Bundle, Verdict, open_bundle
from g1_flight_recorder.bundle.files import DamagedFileError
from g1_flight_recorder.bundle.paths import outside_bundles
from g1_flight_recorder.profile import Profile
from g1_flight_recorder.replay import verify_with_parity
from g1_flight_recorder.resources import VERSION

# A page that begins with this is one of ours, and may be written again.
SIGNATURE = '<!doctype html>\n<meta name="generator" content="g1_flight_recorder'
READOUTS = ("tick", "tilt", "base_height", "foot_gap")
# The page opens this long after the cause began, when it can be seen.
OPENS_AFTER_S = 0.1


def write_report(
    bundle: Bundle | str | Path,
    out: str | Path,
    *,
    baselines: Bundles = (),
    profile: Profile | None = None,
    include_sensitive: bool = False,
    overwrite: bool = False,
    deploy: str | Path | None = None,
    terms: Sequence[Path] = (),
    diagnosis: Diagnosis | None = None,
    with_commands: bool = True,
) -> Path:
    """Write a bundle's report to `out`. The options are those of `timeline`, and a `diagnosis` that you already have.

    A bundle whose messages can't be read gets a page of what its manifest says. If the diagnosis fails, the page says
    so and has all the rest. Turn `with_commands` off for a temporary bundle, on which no command can be run later.

    Raises:
        G1Error: `out` is inside a bundle, or is a file other than a report and `overwrite` is false.
    """
    jinja2 = require("jinja2", extra="report")
    out = outside_bundles(out)
    bundle = open_bundle(bundle)
    healthy = read_baselines(baselines, profile, include_sensitive=include_sensitive, deploy=deploy, terms=terms)
    with atomic_file(out, overwrite=overwrite or _is_replaceable(out), durable=False) as staged:
        verdict = verify_with_parity(bundle, deploy=deploy, terms=terms, wire=diagnosis.wire if diagnosis else None)
        context, reading = _frame(bundle, verdict), None
        try:
            reading = Reading(bundle, include_sensitive=include_sensitive, deploy=deploy, terms=terms)
        except DamagedFileError as error:
            context["no_answer"] = f"{error}. This page has only what the manifest says."
        else:
            if diagnosis and diagnosis.wire and diagnosis.wire.rebuild:
                reading.wire = diagnosis.wire
            if isinstance(found := diagnosis or attempt_diagnosis(reading), str):
                context["no_answer"] = found
            else:
                diagnosis = found
                context["answer"] = answer_of(diagnosis)
            context["deployment"] = reading.deployment and reading.deployment.name
            context["fell"] = diagnosis.fell if diagnosis else bundle.fall.fell
            context |= _findings(reading, timeline_of(reading, healthy, profile), diagnosis, context["data"])
        context["fallback"] = words.fallback_card(bundle.manifest, reading)
        context["steps"] = with_commands and next_steps(bundle, context["verdict"], reading, diagnosis, deploy, terms)
        environment = jinja2.Environment(
            autoescape=True,
            trim_blocks=True,
            lstrip_blocks=True,
            undefined=jinja2.StrictUndefined,
            finalize=without_home,
        )
        environment.filters["words"] = lambda name: str(name).replace("_", " ")
        environment.filters["unbroken"] = words.unbroken
        scripts = [_text(name) for name in ("lines.js", "plots.js", "skeleton.js", "page.js")]
        # With no "<" in it, no text can end the element that holds the data.
        data = json.dumps(with_nulls(context["data"]), separators=(",", ":")).replace("<", "\\u003c")
        template = environment.from_string(_text("page.html.j2"))
        page = template.render(context, data=data, scripts=scripts, style=_text("page.css"))
        staged.write_text(page, encoding="utf-8", errors="replace")
    return out


def _text(name: str) -> str:
    return (files(__package__) / name).read_text(encoding="utf-8")


def _is_replaceable(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(SIGNATURE)) in (b"", SIGNATURE.encode())


def _frame(bundle: Bundle, verdict: Verdict) -> dict[str, Any]:
    """All that the page can say from the manifest and the gates."""
    manifest, window = bundle.manifest, bundle.manifest.window

    def seconds(time_ns: int) -> float:
        return (time_ns - window.t0_ns) / 1e9

    episode_ns = window.start_ns if window.episode_start_ns is None else window.episode_start_ns
    start_s = seconds(max(window.start_ns, min(episode_ns, window.t0_ns - 10**8)))
    end_s = max(seconds(window.end_ns), start_s + 0.001)
    # A slow channel may have a much longer window of its own.
    edges_s = [seconds(edge) for c in manifest.channels for edge in (c.first_ns, c.last_ns) if edge is not None]
    whole_s = [min([start_s, *edges_s]), max([end_s, *edges_s])]
    settings = manifest.profile.model_dump(mode="json", exclude_defaults=True)
    return {
        "version": VERSION,
        "m": manifest,
        "verdict": verdict,
        "recording": words.recording_card(manifest, verdict),
        "labelled": words.labelled(bundle.path),
        "missing": words.missing,
        "fell": manifest.fall.fell if manifest.fall else None,
        "trips_s": words.guard_trips_s(manifest, ()),
        "seconds": seconds,
        "percent": lambda time_s: round(min(max((time_s - start_s) / (end_s - start_s), 0), 1) * 100, 3),
        "start_s": start_s,
        "end_s": end_s,
        "whole_s": whole_s[1] - whole_s[0],
        "profile_text": yaml.safe_dump(settings, sort_keys=False, default_flow_style=None, width=110),
        "caution": CAUTION,
        "answer": None,
        "deployment": None,
        "timeline": None,
        "main_onsets": [],
        "sections": [],
        "figures": [],
        "withheld": [],
        "notes": [],
        "robot": None,
        "data": {"start": start_s, "end": end_s, "whole": whole_s},
    }


def _findings(
    reading: Reading, timeline: Timeline, diagnosis: Diagnosis | None, data: dict[str, Any]
) -> dict[str, Any]:
    """What the messages add to the page, and to the `data` of its scripts."""
    causes = diagnosis.causes if diagnosis else ()
    plots, main = Plots(reading, timeline.onsets, causes), timeline.main_onsets()
    rows = [words.onset_row(onset, reading, plots.traces) for onset in timeline.onsets]
    with reading.attempt("The robot's picture"):
        data["robot"] = robot_data(reading, causes, rows)
    traces = [line for figure in plots.figures for line in figure.lines]
    in_view = [not figure.folded for figure in plots.figures for _ in figure.lines]
    numbers = iter(range(len(traces)))
    data["figures"] = [
        {"lines": [next(numbers) for _ in each.lines], "cause": each.cause_s}
        | {"marks": each.marks, "states": each.states, "limit": each.limit}
        for each in plots.figures
    ]
    data["readouts"] = []
    for signal in filter(None, map(reading.signal, READOUTS)):
        for line in plots.traces.of(signal, "", signal.name.replace("_", " "), held=signal.name == "tick"):
            data["readouts"].append({"line": len(traces), "unit": signal.unit})
            traces.append(line)
            in_view.append(True)
    data |= pack_lines(traces, in_view) | {"healthy": timeline.healthy_s}
    data["onsets"] = [{"t": row.onset.time_s, "name": row.onset.kind.replace("_", " ")} for row in rows]
    data["fall"] = [diagnosis.fall_s, diagnosis.down_s] if diagnosis and diagnosis.down_s is not None else None
    began_s = causes[0].time_s if causes else None
    data["opens"] = 0 if began_s is None else began_s + OPENS_AFTER_S
    number_of = {id(onset): number for number, onset in enumerate(timeline.onsets)}
    return {
        "timeline": timeline,
        "rows": rows,
        "main_onsets": [(number_of[id(onset)], ties) for onset, ties in zip(main, tie_labels(main), strict=True)],
        "trips_s": words.guard_trips_s(reading.manifest, timeline.onsets),
        "plots": plots,
        "sections": plots.sections,
        "figures": plots.figures,
        "robot": data.get("robot"),
        "withheld": reading.withheld,
        "notes": list(dict.fromkeys([*timeline.notes, *reading.notes])),
    }
