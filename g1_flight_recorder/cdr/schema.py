"""A message type, read from its definition text, and the messages that follow it."""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property, lru_cache
from operator import itemgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from g1_flight_recorder.cdr.layout import (
    NUMBER_CODES,
    SEQUENCE,
    TEXT_TYPES,
    DecodeError,
    FieldType,
    Node,
    PayloadLayout,
    Text,
    materialise,
)
from g1_flight_recorder.cdr.packed import Packed, select

MAX_SCHEMA_CHARS = 1 << 20
MAX_NESTING = 32
MAX_CACHED_LAYOUTS = 256
# For more messages than this, it pays to ask first whether all have one layout.
MAX_FEW = 8

_FIELD = re.compile(r"([\w/]+)(?:<=\d+)?(?:\[(<=)?(\d{0,9})\])?\s+(\w+)\s*(=)?", re.ASCII)
# Names from ROS 1, which bags that were converted from it keep.
_OLD_NAMES = {"Header": "std_msgs/Header", "time": "builtin_interfaces/Time", "duration": "builtin_interfaces/Duration"}


def definition_fields(type_name: str, text: str) -> list[FieldType]:
    """The fields of one `.msg` text, with full type names. Constants and defaults don't reach the wire."""
    fields = []
    for line in filter(None, (line.partition("#")[0].strip() for line in re.split(r"[\r\n]", text.lstrip("\ufeff")))):
        if not (match := _FIELD.match(line)):
            raise DecodeError(f"the definition of {type_name} has a line that is not a field: {line[:80]!r}")
        kind, bounded, length, name, constant = match.groups()
        if kind not in (*NUMBER_CODES, *TEXT_TYPES):
            kind = _OLD_NAMES.get(kind, kind)
            kind = full_name(kind if "/" in kind else f"{type_name.partition('/')[0]}/{kind}")
        if length and not bounded and not int(length):
            raise DecodeError(f"the definition of {type_name} gives {name} a fixed length of 0, which ROS forbids")
        if not constant:
            fields.append(
                FieldType(name, kind, None if length is None else SEQUENCE if bounded or not length else int(length))
            )
    return fields


def full_name(type_name: str) -> str:
    """`pkg/Type` as `pkg/msg/Type`."""
    return type_name.replace("/", "/msg/") if type_name.count("/") == 1 else type_name


class Schema:
    """Reads the messages of one type. No code is generated from the text, which may come from a stranger's file.

    Args:
        type_name: Such as `sensor_msgs/msg/Imu`.
        text: The definition with its dependencies, as MCAP's `ros2msg` encoding has them.

    Raises:
        DecodeError: The text doesn't define the type completely.
    """

    def __init__(self, type_name: str, text: str) -> None:
        if len(text) > MAX_SCHEMA_CHARS:
            raise DecodeError(f"the definition of {type_name} is longer than {MAX_SCHEMA_CHARS} characters")
        self.type_name = type_name
        root, *rest = re.split(r"^={3,}\s*\nMSG: *([\w/]+)[ \t\r]*$", text, flags=re.MULTILINE)
        named = [(type_name, root), *zip(map(full_name, rest[::2]), rest[1::2], strict=True)]
        self.types = {name: definition_fields(name, body) for name, body in named}
        self._check_complete()
        self._layouts: dict[int, list[PayloadLayout]] = {}
        self._cached = 0

    def _check_complete(self) -> None:
        level = {self.type_name}
        for _ in range(MAX_NESTING):
            if unknown := sorted(level - self.types.keys()):
                raise DecodeError(f"the definition of {self.type_name} needs {unknown[0]}, which it doesn't give")
            level = {field.type for name in level for field in self.types[name]} - {*NUMBER_CODES, *TEXT_TYPES}
        if level:
            raise DecodeError(f"the definition of {self.type_name} nests more than {MAX_NESTING} deep")

    @property
    def field_names(self) -> list[str]:
        """The top-level fields, in wire order."""
        return [field.name for field in self.types[self.type_name]]

    @property
    def has_header(self) -> bool:
        """Whether messages begin with a `std_msgs/Header`, and so with a stamp."""
        return [field[1:] for field in self.types[self.type_name][:1]] == [("std_msgs/msg/Header", None)]

    @cached_property
    def has_one_shape(self) -> bool:
        """Whether every message has its fields at the same places, as it has no text and no sequence."""
        return not any(f.type in TEXT_TYPES or f.length == SEQUENCE for part in self.types.values() for f in part)

    def check_numbers(self, path: str) -> None:
        """Raises DecodeError if `path` names a field that this type lacks, or text. It needs no message."""
        kind = self.type_name
        for name in re.sub(r"\[\d+\]", "", path).split("."):
            fields = {field.name: field.type for field in self.types.get(kind, ())}
            if name not in fields:
                raise DecodeError(
                    f"{path}: there is no field {name}. The fields there are: {', '.join(fields) or 'none'}"
                )
            kind = fields[name]
        if kind in TEXT_TYPES:
            raise DecodeError(f"{path} is text, not numbers")

    def layout(self, payload: bytes) -> PayloadLayout:
        """Where the fields of `payload` lie. Raises DecodeError if it isn't a message of this type."""
        for layout in self._layouts.get(len(payload), ()):
            if layout.fits(payload):
                return layout
        layout = PayloadLayout(self.types, self.type_name, payload)
        self._cached += 1
        if self._cached > MAX_CACHED_LAYOUTS:
            self._layouts, self._cached = {}, 1
        self._layouts.setdefault(len(payload), []).append(layout)
        return layout

    def decode(self, payload: bytes) -> Any:
        """One whole message, as nested namespaces with NumPy arrays."""
        return materialise(self.layout(payload).tree, payload)

    def columns(self, payloads: Sequence[bytes]) -> Columns:
        """Many messages, to be read one field at a time."""
        return Columns(self, payloads)


@lru_cache(maxsize=128)
def schema_for(type_name: str, text: str) -> Schema:
    """A shared Schema, so that layouts are worked out once."""
    return Schema(type_name, text)


class Columns:
    """The fields of many messages as arrays, one row a message.

    Attributes:
        decodable: The positions, among the payloads given, of those that have a row.
        payloads: Those payloads.
    """

    def __init__(self, schema: Schema, payloads: Sequence[bytes]) -> None:
        self.schema = schema
        self.decodable: list[int] = []
        self._groups: dict[PayloadLayout, list[int]] = {}
        if type(payloads) is list and len(payloads) > MAX_FEW and (layout := _shared_layout(schema, payloads)):
            self.decodable = self._groups[layout] = list(range(len(payloads)))
            self.payloads: Sequence[bytes] = payloads
            return
        for position, payload in enumerate(payloads):
            try:
                self._groups.setdefault(schema.layout(payload), []).append(len(self.decodable))
            except DecodeError:
                continue
            self.decodable.append(position)
        self.payloads = payloads if len(self.decodable) == len(payloads) else select(payloads, self.decodable)

    def __len__(self) -> int:
        return len(self.payloads)

    @cached_property
    def _grouped(self) -> Sequence[Packed | NDArray[np.uint8]]:
        if type(self.payloads) is Packed:  # isinstance is slow on a Sequence, and guards come here at 1 kHz.
            return [self.payloads.select(rows) for rows in self._groups.values()]
        return [
            np.frombuffer(b"".join([self.payloads[row] for row in rows]), np.uint8).reshape(len(rows), -1)
            for rows in self._groups.values()
        ]

    def __getitem__(self, path: str) -> NDArray[Any]:
        """The numbers at a path such as `tick`, `orientation`, `motor_state.q` or `motor_state[3].q`.

        Where messages differ in a sequence's length, short rows are padded: with NaN, or 0 for integers.
        """
        parts = []
        for layout, group in zip(self._groups, self._grouped, strict=True):
            indexes, dtype, shape = layout.gather(path)
            picked = group.take(indexes, axis=1) if isinstance(group, np.ndarray) else group.gather(indexes)
            parts.append(picked.view(dtype).reshape(len(group), *shape))
        if len(parts) == 1:
            return parts[0]
        filled = [part for part in parts if part.size]
        if not filled:
            return np.zeros((len(self), 0) if parts else 0)
        shape = tuple(map(max, zip(*(part.shape[1:] for part in filled), strict=True)))
        column = np.full((len(self), *shape), np.nan if filled[0].dtype.kind == "f" else 0, filled[0].dtype)
        for rows, part in zip(self._groups.values(), parts, strict=True):
            if part.size:
                place: Any = (rows, *map(slice, part.shape[1:]))
                column[place] = part
        return column

    def text(self, path: str) -> list[Any]:
        """For each message, the string at `path`, or the tuple of strings if there are several."""
        column: list[Any] = [None] * len(self)
        for layout, rows in self._groups.items():
            node = layout.find(path)
            start, end = _span(node, path)
            seen: dict[bytes, Any] = {}
            for row in rows:
                raw = self.payloads[row][start:end]
                if raw not in seen:
                    value = materialise(node, self.payloads[row])
                    seen[raw] = value if isinstance(value, str) else tuple(value)
                column[row] = seen[raw]
        return column

    def stamps_ns(self) -> NDArray[np.int64]:
        """The header stamps."""
        stamps: NDArray[np.int64] = self["header.stamp.sec"].astype(np.int64) * 10**9
        return stamps + self["header.stamp.nanosec"].astype(np.int64)


def _shared_layout(schema: Schema, payloads: list[bytes]) -> PayloadLayout | None:
    if schema.has_one_shape and len(set(map(len, payloads))) == len(set(map(itemgetter(slice(2)), payloads))) == 1:
        with suppress(DecodeError):
            return schema.layout(payloads[0])
    return None


def _span(node: Node, path: str) -> tuple[int, int]:
    items = node if isinstance(node, list) else [node]
    texts = [item for item in items if isinstance(item, Text)]
    if len(texts) != len(items):
        raise DecodeError(f"{path} is not text")
    return (texts[0].start, texts[-1].end) if texts else (0, 0)
