"""`g1-state inspect`."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from g1_common.errors import G1Error
from g1_common.program import FILE, json_option, print_json
from g1_state_tools.cli._folding import demo_option, load_rules, rules_option

if TYPE_CHECKING:
    from g1_state_tools.omnigibson import Rules, SceneState


@dataclass(frozen=True)
class _Place:
    """A state in a file: a frame of a raw demo, or a start or end state by its index."""

    path: Path
    number: int = 0
    end: bool = False


@click.command()
@click.argument("file", type=FILE)
@click.argument("other", type=FILE, required=False)
@click.option(
    "--at",
    multiple=True,
    metavar="N[,N]",
    help="A frame of a recording, or the index of a start state (N:end for a skill's end). -1 is the last. Default: 0.",
)
@click.option(
    "--object", "patterns", multiple=True, metavar="NAME", help="Show these in full. * matches any text. Repeatable."
)
@demo_option
@rules_option
@json_option
def command(
    file: Path,
    other: Path | None,
    at: tuple[str, ...],
    patterns: tuple[str, ...],
    demo: int | None,
    rules: Path | None,
    as_json: bool,
) -> None:
    """Show a recording or a start state by object or joint name, or compare two states.

    To compare, give two files, or two places with --at, or both.

    \b
    Examples:
      g1-state inspect episode.hdf5
      g1-state inspect episode.hdf5 --at 120 --object 'robot*'
      g1-state inspect skills.hdf5 --at 2,2:end
      g1-state inspect first.hdf5 second.hdf5
    """
    from g1_state_tools.cli._showing import show
    from g1_state_tools.store.lane_files import lane_format

    at = tuple(place for text in at for place in text.strip().removesuffix(",").split(","))
    if len(at) > 2:
        raise click.UsageError("Give --at one frame or index to show a state, or two to compare them.")
    places = [_place(file, at[0] if at else "0")]
    if other or len(at) == 2:
        places.append(_place(other or file, at[-1] if at else "0"))
    lane_files = [lane_format(place.path) is not None for place in places]
    if any(lane_files):
        if not all(lane_files):
            raise G1Error(f"{file} and {other} are from different simulators, so they can't be compared.")
        if patterns or rules or demo is not None or any(place.end for place in places):
            raise G1Error("--object, --demo, --rules and N:end are for OmniGibson files.")
        document = _lane_document(places, chosen=bool(at))
    else:
        document = _omnigibson_document(places, patterns, demo, load_rules(rules), chosen=bool(at or patterns))
    if as_json:
        print_json(document)
    else:
        show(document, in_full=bool(patterns))


def _place(path: Path, text: str) -> _Place:
    match = re.fullmatch(r"(-?[0-9]{1,18})(:end)?", text.strip())
    if not match:
        raise click.BadParameter(f"{text!r} is not a number such as 120, or an end such as 2:end.", param_hint="--at")
    return _Place(path, int(match[1]), bool(match[2]))


def _lane_document(places: list[_Place], *, chosen: bool) -> dict[str, Any]:
    from g1_state_tools.store import lane_files
    from g1_state_tools.store.joints import by_joint

    first = places[0]
    if len(places) == 2:
        pair = first.path, first.number, places[1].path, places[1].number
        joints = lane_files.lane_joint_differences(*pair)
        return {"differences": lane_files.lane_state_differences(*pair)} | ({"joints": joints} if joints else {})
    if not chosen:
        return lane_files.describe_lane_file(first.path)
    state = lane_files.state_at(first.path, first.number)
    entries, joints = {name: value.tolist() for name, value in state.entries.items()}, by_joint(state)
    return {"provenance": state.provenance, "entries": entries} | ({"joints": joints} if joints else {})


def _omnigibson_document(
    places: list[_Place], patterns: tuple[str, ...], demo: int | None, rules: Rules, *, chosen: bool
) -> dict[str, Any]:
    from g1_state_tools.fold import from_the_end
    from g1_state_tools.omnigibson import inspection, read_skill_states, read_state
    from g1_state_tools.store.per_skill import is_skill_states

    files = {place.path: read_skill_states(place.path) for place in places if is_skill_states(place.path)}
    # A raw frame is compared in the layout of the start state beside it.
    convert = any(file.provenance.get("layout") == "3.9.3" for file in files.values())

    def load(place: _Place) -> tuple[str, SceneState]:
        if place.path in files:
            index = from_the_end(place.number, len(files[place.path].skills))
            state = read_state(files[place.path], index, end=place.end)
            return f"{place.path}, {'end' if place.end else 'start'} state {index}", state
        if place.end:
            raise G1Error(f"{place.path} is a raw demo, which has frames and no end states.")
        number, state = inspection.state_at(place.path, demo, place.number, rules, convert=convert)
        return f"{place.path}, demo_{number}, frame {place.number}", state

    if len(places) == 2:
        (first, state_a), (second, state_b) = map(load, places)
        return {"first": first, "second": second, **inspection.state_differences(state_a, state_b, patterns)}
    path = places[0].path
    document = inspection.describe_skill_states(files[path]) if path in files else inspection.describe_recording(path)
    try:
        label, state = load(places[0])
    except G1Error as error:
        if chosen:
            raise
        # The summary is how a user finds out which demo or frame to ask for.
        return {**document, "state": None, "problem": str(error)}
    return {**document, "state": {"name": label, **inspection.describe_state(state, patterns)}}
