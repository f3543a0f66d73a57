"""Prints what `g1-state inspect` found, for people."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import click

from g1_common.terminal import print_table

_FACTS = (
    "raw_name",
    "raw_sha256",
    "demo",
    "generation",
    "omnigibson_version",
    "layout",
    "scene_model",
    "activity_name",
    "robots",
    "rate_hz",
    "row_alignment",
)
_MOST_NUMBERS = 32


def show(document: dict[str, Any], *, in_full: bool) -> None:
    if "changed" in document:
        _show_differences(document)
    elif "state" in document:
        _show_file(document, in_full=in_full)
    elif document.get("differences") == {}:
        click.echo("The two states are the same.")
    elif isinstance(joints := document.get("joints"), dict):
        _show_by_joint(document, joints)
    else:
        _table(_flat(document))


def _show_by_joint(document: dict[str, Any], joints: dict[str, dict[str, Any]]) -> None:
    """A state, or the differences of two, with a row for each joint in place of the entries qpos and qvel."""
    rest = {key: value for key, value in document.items() if key != "joints"}
    _table(row for row in _flat(rest) if row[0] not in ("entries.qpos", "entries.qvel"))
    whole = {
        name: fields
        for name, fields in joints.items()
        if fields.keys() - {"position", "velocity"} or isinstance(fields.get("position"), list)
    }
    for name, fields in whole.items():
        _table(_flat(fields), (name, ""))
    rows = [
        (name, *(_text(fields.get(key, 0)) for key in ("position", "velocity")))
        for name, fields in joints.items()
        if name not in whole
    ]
    suffix = " DIFFERS BY" if "differences" in document else ""
    _table(rows, ("JOINT", f"POSITION{suffix}", f"VELOCITY{suffix}"))


def _show_differences(document: dict[str, Any]) -> None:
    _table([("first", document["first"]), ("second", document["second"])])
    rows = [(name, "only in the first", "") for name in document["only_in_first"]]
    rows += [(name, "only in the second", "") for name in document["only_in_second"]]
    for name, fields in document["changed"].items():
        rows += [(name, field, "size differs" if gap is None else f"{gap:.6g}") for field, gap in fields.items()]
    if rows:
        _table(rows, ("NAME", "FIELD", "LARGEST DIFFERENCE"))
    else:
        click.echo("\nThe two states are the same.")


def _show_file(document: dict[str, Any], *, in_full: bool) -> None:
    state = document["state"]
    if in_full:
        click.echo(state["name"])
        for name, entry in (*state["systems"].items(), *state["objects"].items()):
            _table(_flat(entry), (name, ""))
        return
    facts = document.get("provenance", document)
    _table(
        [("format", document["format"]), *((key, _text(facts[key])) for key in _FACTS if facts.get(key) is not None)]
    )
    if "demos" in document:
        _show_demos(document["demos"])
    else:
        keys = ("start_frame", "end_frame", "has_end_state", "instruction")
        rows = [
            (str(index), *(_text(skill.get(key)) for key in keys)) for index, skill in enumerate(document["skills"])
        ]
        _table(rows, ("STATE", "START", "END", "END STATE", "INSTRUCTION"))
        if isinstance(facts.get("skipped"), list):
            _table([(_text(cause),) for cause in facts["skipped"]], ("SKIPPED",))
    if state is None:
        _table(
            [(name, ", ".join(states)) for name, states in document.get("non_kin_layout", {}).items()],
            ("OBJECT", "STATES"),
        )
        click.echo(f"\nNo state is shown. {document['problem']}")
        return
    click.echo(f"\n{state['name']}")
    systems = [(name, system["kind"], str(system["n_particles"])) for name, system in state["systems"].items()]
    _table(systems, ("SYSTEM", "KIND", "PARTICLES"))
    _table(
        [_object_row(name, entry) for name, entry in state["objects"].items()], ("OBJECT", "KIND", "POSITION", "STATES")
    )


def _show_demos(demos: list[dict[str, Any]]) -> None:
    keys: tuple[str, ...] = ("demo", "rows", "actions", "row_alignment", "problem")
    _table([[_text(demo[key]) for key in keys] for demo in demos], ("DEMO", "ROWS", "ACTIONS", "ROWS ARE", "PROBLEM"))
    keys = ("step", "removed", "added", "systems")
    rows = [
        (str(demo["demo"]), *(_text(entry[key]) for key in keys)) for demo in demos for entry in demo["transitions"]
    ]
    _table(rows, ("DEMO", "TRANSITION", "REMOVED", "ADDED", "SYSTEMS STARTED OR CLEARED"))


def _object_row(name: str, entry: dict[str, Any]) -> tuple[str, ...]:
    root = entry.get("root_link", {})
    if "controllers" in entry or "controller_groups" in entry:
        kind = "robot"
    elif "n_particles" in root:
        kind = "cloth"
    else:
        kind = "articulated" if "joint_pos" in entry else "dynamic" if "lin_vel" in root else "kinematic"
    position = " ".join(f"{value:8.3f}" for value in root.get("pos", ()))
    states = [_state_summary(state, values) for state, values in entry.get("non_kin", {}).items()]
    return name, kind, position, " ".join(states)


def _state_summary(state: str, values: dict[str, Any]) -> str:
    """A state and its first value, except for those that start with a number of systems or a box."""
    key, value = next(iter(values.items()))
    return state if key == "n_systems" or isinstance(value, list) else f"{state}={_text(value)}"


def _flat(value: Any, path: str = "") -> Iterator[tuple[str, str]]:
    if isinstance(value, list) and value and isinstance(value[0], dict):
        value = dict(enumerate(value))
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _flat(item, f"{path}.{key}" if path else str(key))
    else:
        yield path, _text(value)


def _text(value: Any) -> str:
    if isinstance(value, list):
        items = [_text(item) for item in value[:_MOST_NUMBERS]]
        text = ", ".join(f"[{item}]" if isinstance(value[0], list) else item for item in items)
        return text + (f", ... ({len(value)} in all)" if len(value) > _MOST_NUMBERS else "")
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return str(int(value)) if value.is_integer() and abs(value) < 1e9 else f"{value:.6g}"
    return "-" if value is None else str(value)


def _table(rows: Iterable[Sequence[str]], header: Sequence[str] = ()) -> None:
    """A table that has rows, after an empty line if it has a header."""
    if rows := list(rows):
        if header:
            click.echo()
        print_table(header, rows)
