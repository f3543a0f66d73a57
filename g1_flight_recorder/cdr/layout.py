"""Where each field lies in a CDR payload.

Messages of one channel nearly always have the same shape. So a payload is walked once, and every later one
with the same length prefixes is read at known offsets.
"""

from __future__ import annotations

import re
import struct
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from g1_common.errors import G1Error

HEADER_BYTES = 4
MAX_SLOTS = 1_000_000
SEQUENCE = -1

NUMBER_CODES = {
    "bool": "?",
    "byte": "u1",
    "char": "u1",
    "octet": "u1",
    **{f"int{bits}": f"i{bits // 8}" for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": f"u{bits // 8}" for bits in (8, 16, 32, 64)},
    "float32": "f4",
    "float64": "f8",
}
TEXT_TYPES = ("string", "wstring")


class DecodeError(G1Error):
    """A schema can't be read, a payload doesn't fit its schema, or a field doesn't exist."""


class FieldType(NamedTuple):
    """A field of a message. `length` is None for a single value, or SEQUENCE, or a fixed length."""

    name: str
    type: str
    length: int | None


@dataclass(frozen=True)
class Numbers:
    """One number (count None) or a run of them."""

    offset: int
    dtype: np.dtype[Any]
    count: int | None


@dataclass(frozen=True)
class Text:
    """A string, without its length prefix and terminator. `wide` is the dtype of a wstring's units."""

    start: int
    end: int
    wide: str | None = None


Node: TypeAlias = "Numbers | Text | list[Node] | dict[str, Node]"


class Gather(NamedTuple):
    """The bytes of one numeric field, and how to view them."""

    indexes: NDArray[np.intp]
    dtype: np.dtype[Any]
    shape: tuple[int, ...]


class PayloadLayout:
    """The place of every field in payloads of one shape."""

    def __init__(self, types: dict[str, list[FieldType]], root: str, payload: bytes) -> None:
        if payload[:2] not in (b"\0\0", b"\0\1"):
            raise DecodeError(f"not a plain CDR message: it starts with {payload[:4].hex() or 'nothing'}")
        walk = _Walk(types, payload)
        # Bytes may be left over: rclpy's serialize_message returns its whole buffer.
        self.tree = walk.value(root)
        self.end = walk.offset
        self._prefixes = struct.Struct(walk.prefix_format)
        self._lengths = self._prefixes.unpack_from(payload)
        self._gathers: dict[str, Gather] = {}

    def fits(self, payload: bytes) -> bool:
        """Whether a payload of the same size has this shape."""
        return self._prefixes.unpack_from(payload) == self._lengths

    def find(self, path: str) -> Node:
        """The node at a path such as `motor_state[3].q`. Without an index, a field is taken from every item."""
        node = self.tree
        for step in _steps(path):
            node = _descend(node, step, path)
        return node

    def gather(self, path: str) -> Gather:
        """How to pick the numbers at `path` out of a payload."""
        if path not in self._gathers:
            self._gathers[path] = _gather(self.find(path), path)
        return self._gathers[path]


def materialise(node: Node, payload: bytes) -> Any:
    """The value at `node`: a namespace, list, array, string or number."""
    if isinstance(node, Numbers):
        values = np.frombuffer(payload, node.dtype, 1 if node.count is None else node.count, node.offset)
        return values[0].item() if node.count is None else values
    if isinstance(node, Text) and node.wide:
        units = np.frombuffer(payload[node.start : node.end], node.wide)
        return units.astype("<u2").tobytes().decode("utf-16-le", errors="replace")
    if isinstance(node, Text):
        return payload[node.start : node.end].decode(errors="replace")
    if isinstance(node, list):
        return [materialise(item, payload) for item in node]
    return SimpleNamespace(**{name: materialise(item, payload) for name, item in node.items()})


class _Walk:
    def __init__(self, types: dict[str, list[FieldType]], payload: bytes) -> None:
        self._types = types
        self._payload = payload
        self._order = "<" if payload[1] else ">"
        self._slots = 0
        self._prefix_end = 2
        self.offset = HEADER_BYTES
        self.prefix_format = self._order + "H"

    def value(self, kind: str, count: int | None = None) -> Node:
        self._slots += 1
        if self._slots > MAX_SLOTS:
            raise DecodeError(f"a message may have at most {MAX_SLOTS} fields")
        if count == SEQUENCE:
            count = self._length()
        if kind in NUMBER_CODES:
            dtype = np.dtype(self._order + NUMBER_CODES[kind])
            size = dtype.itemsize * (1 if count is None else count)
            return Numbers(self._take(size, dtype.itemsize if size else 1), dtype, count)
        if count is not None:
            return [self.value(kind) for _ in range(count)]
        if kind == "string":
            size = self._length()
            start = self._take(size, 1)
            return Text(start, start + max(size - 1, 0))
        if kind == "wstring":  # Fast DDS and Cyclone both give each UTF-16 unit four bytes, and add no terminator.
            return Text(self._take(4 * self._length(), 1), self.offset, self._order + "u4")
        if not self._types[kind]:
            self._take(1, 1)  # ROS gives an empty message one filler byte.
        return {field.name: self.value(field.type, field.length) for field in self._types[kind]}

    def _length(self) -> int:
        start = self._take(4, 4)
        self.prefix_format += f"{start - self._prefix_end}xI"
        self._prefix_end = start + 4
        return int(struct.unpack_from(self._order + "I", self._payload, start)[0])

    def _take(self, size: int, alignment: int) -> int:
        start = self.offset + (HEADER_BYTES - self.offset) % alignment
        self.offset = start + size
        if self.offset > len(self._payload):
            raise DecodeError(f"the message ends after {len(self._payload)} bytes, and its type needs more")
        return start


def _steps(path: str) -> list[str | int]:
    if not re.fullmatch(r"\w+(\[\d+\])?(\.\w+(\[\d+\])?)*", path, re.ASCII):
        raise DecodeError(f"{path!r} is not a field path such as motor_state[3].q")
    return [int(step) if step.isdigit() else step for step in re.findall(r"\w+", path)]


def _descend(node: Node, step: str | int, path: str) -> Node:
    if isinstance(step, str) and isinstance(node, dict):
        if step not in node:
            raise DecodeError(f"{path}: there is no field {step}. The fields there are: {', '.join(node)}")
        return node[step]
    if isinstance(node, list):
        if isinstance(step, str) or not _is_item_list(node):
            return [_descend(item, step, path) for item in node]
        return node[step] if step < len(node) else []
    if isinstance(step, int) and isinstance(node, Numbers) and node.count is not None:
        return Numbers(node.offset + step * node.dtype.itemsize, node.dtype, None) if step < node.count else []
    raise DecodeError(f"{path}: {step!r} doesn't apply to what comes before it")


def _is_item_list(node: list[Node]) -> bool:
    """False for a list of arrays, which only comes from taking a field of every item: an index goes inside those."""
    return not node or not (isinstance(node[0], list) or (isinstance(node[0], Numbers) and node[0].count is not None))


def _gather(node: Node, path: str) -> Gather:
    if isinstance(node, Numbers):
        size = node.dtype.itemsize * (1 if node.count is None else node.count)
        return Gather(
            np.arange(node.offset, node.offset + size), node.dtype, () if node.count is None else (node.count,)
        )
    if isinstance(node, Text):
        raise DecodeError(f"{path} is text, not numbers")
    parts = [_gather(item, path) for item in (node.values() if isinstance(node, dict) else node)]
    if not parts:
        return Gather(np.arange(0), np.dtype("f8"), (0,))
    if any(part[1:] != parts[0][1:] for part in parts):
        raise DecodeError(f"{path} holds values of different types or lengths. Name one of them")
    return Gather(np.concatenate([part.indexes for part in parts]), parts[0].dtype, (len(parts), *parts[0].shape))
