"""The definition text of a message type, as an MCAP schema holds it."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Literal, NamedTuple

from g1_flight_recorder.cdr.layout import DecodeError
from g1_flight_recorder.cdr.schema import definition_fields
from g1_flight_recorder.robots import wire

SEPARATOR = "\n" + "=" * 80 + "\n"
# An empty text would say that the definition is unknown.
NO_FIELDS = "# This type has no fields.\n"


class Definition(NamedTuple):
    """A type's text with that of everything it uses."""

    encoding: Literal["ros2msg", "ros2idl"]
    text: str


def join_msg_texts(type_name: str, text_of: Callable[[str], str]) -> str:
    """The `.msg` text of a type, then that of each dependency once."""
    names, parts = [type_name], []
    for name in names:
        text = text_of(name)
        parts.append(text if name == type_name else f"MSG: {name.replace('/msg/', '/')}\n{text}")
        used = (field.type for field in definition_fields(name, text) if "/" in field.type)
        names.extend(kind for kind in dict.fromkeys(used) if kind not in names)
    return SEPARATOR.join(parts) or NO_FIELDS


def installed_definition(type_name: str) -> Definition:
    """A type's definition from the sourced ROS workspaces: its `.msg` files, or else its IDL.

    Raises:
        DecodeError: The type is not installed.
    """
    try:
        return Definition("ros2msg", join_msg_texts(type_name, lambda name: _read_installed(f"{name}.msg")))
    except DecodeError:
        # The parts of an action or a service, such as Walk_FeedbackMessage, are in the file of the whole.
        package, kind, name = type_name.split("/")
        names, parts = [f"{package}/{kind}/{name.partition('_')[0]}"], []
        for name in names:
            text = _read_installed(f"{name}.idl")
            parts.append(f"{SEPARATOR}IDL: {name}\n{text}")
            names.extend(used for used in dict.fromkeys(re.findall(r'#include "(.+)\.idl"', text)) if used not in names)
        return Definition("ros2idl", "".join(parts).lstrip("\n"))


def unitree_definition(type_name: str) -> Definition | None:
    """The definition of one of Unitree's types whose layout we know."""

    def text_of(name: str) -> str:
        fields = ((kind.replace("/msg/", "/"), length, field) for field, kind, length in wire.FIELDS[name])
        return "".join(f"{kind}{f'[{length}]' if length else ''} {field}\n" for kind, length, field in fields)

    return Definition("ros2msg", join_msg_texts(type_name, text_of)) if type_name in wire.FIELDS else None


def _read_installed(relative: str) -> str:
    for prefix in filter(None, os.environ.get("AMENT_PREFIX_PATH", "").split(os.pathsep)):
        if (path := Path(prefix, "share", relative)).is_file():
            return path.read_text(encoding="utf-8", errors="replace")
    raise DecodeError(f"{relative} is in no sourced workspace")
