"""Writes our messages and the standard ones with no ROS, from the files in `msg/`."""

from __future__ import annotations

import threading
from collections.abc import Iterable, Mapping
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np

from g1_flight_recorder.cdr.definitions import SEPARATOR, join_msg_texts
from g1_flight_recorder.cdr.layout import NUMBER_CODES, SEQUENCE, DecodeError, FieldType
from g1_flight_recorder.cdr.schema import Schema, definition_fields, full_name, schema_for
from g1_flight_recorder.resources import share_dir

if TYPE_CHECKING:
    from rosbags.typesys.store import Typestore

PACKAGE = "g1_flight_recorder/msg/"
# Two threads that both made the store would each register types in a store that the other replaces.
_STORE_LOCK = threading.Lock()


def type_name(name: str) -> str:
    """`PolicyStep` as one of our types, and `sensor_msgs/Imu` in full."""
    return full_name(name) if "/" in name else PACKAGE + name


def header(time_ns: int, frame_id: str = "") -> dict[str, Any]:
    """The fields of a `std_msgs/Header`."""
    sec, nanosec = divmod(int(time_ns), 10**9)
    return {"stamp": {"sec": sec, "nanosec": nanosec}, "frame_id": frame_id}


def stamp_ns(message: Any) -> int:
    """The header stamp of a decoded message."""
    return int(message.header.stamp.sec * 10**9 + message.header.stamp.nanosec)


def by_letter(letters: str, values: Iterable[Any]) -> dict[str, float]:
    """The fields of a vector, a quaternion or a colour, such as `by_letter("wxyz", turn)`."""
    return dict(zip(letters, map(float, values), strict=True))


def encode(name: str, /, **fields: Any) -> bytes:
    """A message as CDR. Nested messages are dicts, and a field that is left out is zero or empty."""
    name = type_name(name)
    _register(name)
    return bytes(_typestore().serialize_cdr(_message(name, fields), name))


@cache
def definition_text(name: str) -> str:
    """The schema text of one of our types or a standard one."""
    return join_msg_texts(type_name(name), _own_text)


def shipped_schema(name: str) -> Schema:
    """The Schema of one of our types or a standard one."""
    return schema_for(type_name(name), definition_text(name))


def _typestore() -> Typestore:
    with _STORE_LOCK:
        return _shared_store()


@cache
def _shared_store() -> Typestore:
    from rosbags.typesys import Stores, get_typestore

    return get_typestore(Stores.ROS2_JAZZY)


@cache
def _own_text(name: str) -> str:
    if name.startswith(PACKAGE):
        return (share_dir("msg") / f"{name.removeprefix(PACKAGE)}.msg").read_text(encoding="utf-8")
    if name not in _typestore().fielddefs:
        raise DecodeError(f"{name} is neither one of our messages nor a standard one")
    return _typestore().generate_msgdef(name, ros_version=2)[0].partition(SEPARATOR)[0] + "\n"


@cache
def _register(name: str) -> None:
    if name.startswith(PACKAGE):
        from rosbags.typesys import get_types_from_msg

        _typestore().register(get_types_from_msg(definition_text(name), name))


@cache
def _fields(name: str) -> dict[str, FieldType]:
    return {field.name: field for field in definition_fields(name, _own_text(name))}


def _message(name: str, values: Mapping[str, Any]) -> object:
    fields = _fields(name)
    if unknown := values.keys() - fields.keys():
        raise DecodeError(f"{name} has no field {min(unknown)}. Its fields are: {', '.join(fields)}")
    return _typestore().types[name](**{key: _value(field, values.get(key)) for key, field in fields.items()})


def _value(field: FieldType, value: Any) -> Any:
    if field.length is not None and value is None:
        value = [] if field.length == SEQUENCE else [0 if field.type in NUMBER_CODES else None] * field.length
    if field.type in NUMBER_CODES:
        if field.length is None:
            return 0 if value is None else value
        return np.ascontiguousarray(value, NUMBER_CODES[field.type]).ravel()
    if field.length is not None:
        return [_value(field._replace(length=None), item) for item in value]
    return (value or "") if field.type == "string" else _message(field.type, value or {})
