"""Finds a definition by which a recorded type's messages can be decoded."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from typing import TYPE_CHECKING, Any

from g1_flight_recorder.cdr.definitions import Definition, installed_definition, join_msg_texts, unitree_definition
from g1_flight_recorder.cdr.encode import PACKAGE, definition_text
from g1_flight_recorder.cdr.layout import DecodeError
from g1_flight_recorder.cdr.schema import MAX_SCHEMA_CHARS, schema_for
from g1_flight_recorder.convert.bags.storage import StoredChannel

if TYPE_CHECKING:
    from rosbags.typesys.store import Typestore

# Standard types have changed between releases. Those that store no definitions come first.
RELEASES = ("humble", "galactic", "foxy", "iron", "jazzy", "kilted")
# A serialiser may pad a message to a multiple of four bytes.
MAX_PADDING = 3


def find_definition(name: str, stored: StoredChannel, samples: Sequence[bytes]) -> tuple[Definition, str]:
    """The file's own definition, or else the known one that fits some messages best, with what a reader should know."""
    own = Definition("ros2idl" if stored.definition_encoding == "ros2idl" else "ros2msg", stored.definition)
    if own.text.strip() and stored.definition_encoding in ("ros2msg", "ros2idl"):
        try:
            usable = _as_msg(name, own)
        except DecodeError as error:
            lacks = f"The bag's definition of {name} can't be used ({error})"
        else:
            fault = _fault(name, usable.text, samples)
            return usable, f"Its messages don't fit the bag's definition of {name}: {fault}." if fault else ""
    else:
        own, lacks = Definition("ros2msg", ""), f"The bag has no definition of {name or 'its type'}"
    fitting, faults = [], []
    for source, text in _known(name) if re.fullmatch(r"\w+/\w+/\w+", name, re.ASCII) else ():
        if fault := _fault(name, text, samples):
            faults.append(fault)
            continue
        fitting.append((Definition("ros2msg", text), f"{lacks}, so {source} is assumed."))
        if all(len(sample) - schema_for(name, text).layout(sample).end <= MAX_PADDING for sample in samples):
            return fitting[-1]
    if fitting:  # rclpy's serialize_message leaves more bytes over.
        return fitting[0]
    if faults:
        return own, f"{lacks}, and its messages can't be decoded by the usual definition: {faults[0]}."
    return own, f"{lacks}, so its messages can't be decoded. Source its workspace and cut again."


def _fault(name: str, text: str, samples: Sequence[bytes]) -> str:
    """Why none of the samples can be decoded, or nothing."""
    fault = ""
    for sample in samples:
        try:
            schema_for(name, text).layout(sample)
        except DecodeError as error:
            fault = str(error)
        else:
            return ""
    return fault


def _known(name: str) -> Iterator[tuple[str, str]]:
    with suppress(DecodeError):
        yield "the installed definition", _as_msg(name, installed_definition(name)).text
    if unitree := unitree_definition(name):
        yield "Unitree's", unitree.text
    elif name.startswith(PACKAGE):
        with suppress(DecodeError, OSError):
            yield "this program's", definition_text(name)
    else:
        for release in RELEASES:
            if name in (known := _standard_types(release).fielddefs):
                yield f"{release.title()}'s", _text_of_types(name, known)


def _as_msg(name: str, definition: Definition) -> Definition:
    """A definition in the form that we decode. Raises DecodeError."""
    text = definition.text
    if definition.encoding == "ros2idl":
        from rosbags.typesys import TypesysError, get_types_from_idl

        types: dict[str, Any] = {}
        try:
            for part in re.split(r"^=+\s*\nIDL: .*$", text[:MAX_SCHEMA_CHARS], flags=re.MULTILINE):
                if body := re.sub(r"^\s*#.*$", "", part, flags=re.MULTILINE).strip():
                    types |= get_types_from_idl(body)
            text = _text_of_types(name, types)
        except (TypesysError, ValueError, KeyError, AssertionError, RecursionError):
            raise DecodeError("its IDL is incomplete, or more than a ROS message can be") from None
    schema_for(name, text)
    return Definition("ros2msg", text)


@cache
def _standard_types(release: str) -> Typestore:
    from rosbags.typesys import Stores, get_typestore

    return get_typestore(Stores(f"ros2_{release}"))


def _text_of_types(name: str, types: dict[str, Any]) -> str:
    """`.msg` text from types as `rosbags` describes them."""
    from rosbags.interfaces import Nodetype

    def kind(node: Nodetype, detail: Any) -> str:
        if node in (Nodetype.ARRAY, Nodetype.SEQUENCE):
            return f"{kind(*detail[0])}[{detail[1] if node == Nodetype.ARRAY else ''}]"
        return str(detail[0] if node == Nodetype.BASE else detail.replace("/msg/", "/"))

    def text(part: str) -> str:
        fields = (field for field in types[part][1] if field[0] != "structure_needs_at_least_one_member")
        return "".join(f"{kind(*described)} {field}\n" for field, described in fields)

    return join_msg_texts(name, text)
