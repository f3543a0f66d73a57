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
from g1_flight_recorder.analysis.onsets.baseline import Bundles, read_baselines
from g1_flight_recorder.analysis.onsets.onset import Onset
from g1_flight_recorder.analysis.onsets.order import CAUTION, Timeline, tie_labels, timeline_of
from g1_flight_recorder.analysis.pose import motion
from g1_flight_recorder.analysis.reading import Reading
from g1_flight_recorder.analysis.report.plots import Plots
from g1_flight_recorder.analysis.report.samples import packed
from g1_flight_recorder.bundle import Bundle, open_bundle
from g1_flight_recorder.bundle.files import DamagedFileError
from g1_flight_recorder.bundle.paths import outside_bundles
from g1_flight_recorder.profile import Profile
from g1_flight_recorder.replay import verify_with_parity
from g1_flight_recorder.resources import VERSION
from g1_flight_recorder.robots.quaternions import roll_pitch_yaw

MAX_FRAMES = 1500
# A page that begins with this is one of ours, and may be written again.
SIGNATURE = '<!doctype html>\n<meta name="generator" content="g1_flight_recorder'
_MOODS = {"settled_upright": "good", "not_attempted": "plain", "unknown": "plain"}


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
) -> Path:
    """Write a bundle's report to `out`. The options are those of `timeline`.

    A bundle whose messages can't be read gets a page of what its manifest says.

    Raises:
        G1Error: `out` is inside a bundle, or is a file other than a report and `overwrite` is false.
    """
    jinja2, _ = require("jinja2", extra="report"), require("plotly", extra="report")
    out = outside_bundles(out)
    bundle = open_bundle(bundle)
    healthy = read_baselines(baselines, profile, include_sensitive=include_sensitive, deploy=deploy, terms=terms)
    with atomic_file(out, overwrite=overwrite or _is_replaceable(out), durable=False) as staged:
        context = _frame(bundle)
        try:
            reading = Reading(bundle, include_sensitive=include_sensitive, deploy=deploy, terms=terms)
        except DamagedFileError as error:
            context["notes"] = [f"{error}. This page has only what the manifest says."]
        else:
            context |= _findings(reading, timeline_of(reading, healthy, profile), context["data"])
        environment = jinja2.Environment(
            autoescape=True, trim_blocks=True, lstrip_blocks=True, undefined=jinja2.StrictUndefined
        )
        environment.filters["words"] = lambda name: str(name).replace("_", " ")
        environment.tests["tied_with"] = Onset.is_tied_with
        scripts = [_text(files("plotly") / "package_data" / "plotly.min.js")] if context["sections"] else []
        scripts += [_text(files(__package__) / name) for name in ("skeleton.js", "plots.js", "page.js")]
        # With no "<" in it, no text can end the element that holds the data.
        data = json.dumps(with_nulls(context["data"]), separators=(",", ":")).replace("<", "\\u003c")
        template = environment.from_string(_text(files(__package__) / "page.html.j2"))
        page = template.render(context, data=data, scripts=scripts, style=_text(files(__package__) / "page.css"))
        staged.write_text(page, encoding="utf-8", errors="replace")
    return out


def _text(resource: Any) -> str:
    return str(resource.read_text(encoding="utf-8"))


def _is_replaceable(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(SIGNATURE)) in (b"", SIGNATURE.encode())


def _frame(bundle: Bundle) -> dict[str, Any]:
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
        "verdict": verify_with_parity(bundle),
        "rollback_mood": _MOODS.get(manifest.rollback.result, "bad"),
        "seconds": seconds,
        "percent": lambda time_s: round(min(max((time_s - start_s) / (end_s - start_s), 0), 1) * 100, 3),
        "start_s": start_s,
        "end_s": end_s,
        "whole_s": whole_s[1] - whole_s[0],
        "profile_text": yaml.safe_dump(settings, sort_keys=False, default_flow_style=None, width=110),
        "caution": CAUTION,
        "timeline": None,
        "onsets": [],
        "sections": [],
        "withheld": [],
        "assumed": None,
        "data": {
            "start": start_s,
            "end": end_s,
            "whole": whole_s,
            "figures": [],
            "times": [],
            "readouts": [],
            "onsets": [],
        },
    }


def _findings(reading: Reading, timeline: Timeline, data: dict[str, Any]) -> dict[str, Any]:
    """What the messages add."""
    plots, main = Plots(reading, timeline.onsets), timeline.main_onsets()
    found: dict[str, Any] = {
        "timeline": timeline,
        "onsets": list(zip(main, tie_labels(main), strict=True)),
        "first": [onset for onset in timeline.onsets if onset.signal != "authority:granted"][:1],
        "sections": plots.sections,
        "figures": plots.figures,
        "withheld": reading.withheld,
    }
    data |= {"figures": plots.figures, "times": list(plots.times), "healthy": timeline.healthy_s}
    data["onsets"] = [{"t": onset.time_s, "joint": onset.joint} for onset in timeline.onsets]
    with reading.attempt("The skeleton"):
        if moving := motion(reading, MAX_FRAMES):
            found["assumed"] = moving.assumed
            data["skeleton"] = {
                "t": packed((moving.time_ns - reading.t0_ns) / 1e9),
                "ends": packed(moving.body.bone_ends(moving.poses)),
                "heading": float(roll_pitch_yaw(moving.poses.quaternion[:1, 0])[0, 2]),
                "bones": [{"link": b.link, "radius": b.radius_m, "joints": b.joints} for b in moving.body.bones],
            }
            for name in ("tick", "tilt", "base_height", "foot_gap"):
                if (signal := reading.signal(name)) and signal.values.ndim == 1:
                    values = signal.at(moving.time_ns).reshape(len(moving.time_ns), -1)[:, 0].round(2).tolist()
                    data["readouts"].append({"name": name.replace("_", " "), "unit": signal.unit, "values": values})
    return found | {"notes": list(dict.fromkeys([*timeline.notes, *reading.notes]))}
