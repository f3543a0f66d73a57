"""Causes and settings as people type them on a command line."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from g1_common.errors import G1Error
from g1_flight_recorder.sim.disturbances import Disturbance, disturbance_from

# What a cause that is given by hand has unless it says otherwise.
_USUAL: dict[str, dict[str, Any]] = {
    "push": {"duration_s": 0.2, "frame": "heading"},
    "controller_stall": {"duration_s": 0.2},
    "sensor_dropout": {"duration_s": 0.2},
}
# Causes of a diagnosis that act as another kind.
_ACTS_AS: dict[str, dict[str, Any]] = {
    "overheat": {"kind": "weak_motor"},
    "low_battery": {"kind": "weak_motor"},
    "motor_fault": {"kind": "weak_motor", "size": 0},
}


def typed_value(text: str) -> Any:
    """JSON, or numbers joined by commas, or else the text itself."""
    for form in (text, f"[{text}]"):
        try:
            return json.loads(re.sub(r"(?<![\w.])(-?)\.(?=\d)", r"\g<1>0.", re.sub(r"(^|(?<=[\[,]))\+", "", form)))
        except (ValueError, RecursionError):
            continue
    return text


def typed_pairs(pairs: Iterable[str], option: str) -> dict[str, Any]:
    """`KEY=VALUE` texts by key."""
    values = {}
    for pair in pairs:
        key, equals, text = (part.strip() for part in pair.partition("="))
        if not (key and equals and text):
            raise G1Error(f"{option} takes KEY=VALUE, and was given {pair[:80]!r}.")
        if key in values:
            raise G1Error(f"{option} was given {key[:80]} twice.")
        values[key] = typed_value(text)
    return values


def typed_cause(text: str) -> dict[str, Any]:
    """The fields in `KIND KEY=VALUE ...`, such as `push size=300 direction=1,0,0`."""
    kind, *pairs = re.split(r"[\s,:]+(?=\w+\s*=)", text.strip())
    kind = kind.replace("-", "_").lower()
    return _ACTS_AS.get(kind, {"kind": kind}) | typed_pairs(pairs, "--cause")


def is_changed_by(disturbance: Disturbance, fields: Mapping[str, Any]) -> bool:
    """Whether typed fields are about this disturbance: it is of their kind, and they name no other joint."""
    own = getattr(disturbance, "joint", None)
    return bool(disturbance.kind == fields["kind"] and fields.get("joint", own) == own)


def changed(disturbances: Sequence[Disturbance], fields: Mapping[str, Any]) -> list[Disturbance]:
    """The disturbances, with the typed fields in those that they are about.

    A force that was measured in several pieces becomes one, from the first one's start to the last one's end.
    """
    meant = [each for each in disturbances if is_changed_by(each, fields)]
    others = [each for each in disturbances if not is_changed_by(each, fields)]
    if fields["kind"] == "push" and len(meant) > 1:
        times_s = [(each.start_s or 0.0, (each.start_s or 0.0) + (each.duration_s or 0.0)) for each in meant]
        whole = {"start_s": min(times_s)[0], "duration_s": max(times_s)[1] - min(times_s)[0]}
        meant = [max(meant, key=lambda each: each.severity or 0.0).model_copy(update=whole)]
    return [*others, *(disturbance_from(each.as_json() | dict(fields)) for each in meant)]


def added(fields: Mapping[str, Any], start_s: float | None) -> Disturbance:
    """A new disturbance from typed fields. It begins at `start_s` unless they say otherwise."""
    return disturbance_from({"start_s": start_s} | _USUAL.get(fields["kind"], {}) | dict(fields))
