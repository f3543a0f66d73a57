"""The fields of any message type as columns, for channels that no role explains."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from g1_flight_recorder.cdr.layout import DecodeError, Node, Numbers, Text
from g1_flight_recorder.signals.named import Source

MAX_FIELDS = 2000
MAX_SHAPES = 64


class MessageField(NamedTuple):
    """One field of every message of a channel. `values` has a row a message, and is None if it is too long."""

    path: str
    values: NDArray[Any] | None

    def columns(self) -> Iterator[tuple[str, NDArray[Any]]]:
        """The name and the values of each single number or text."""
        if self.values is not None and self.values.ndim == 1:
            yield self.path, self.values
        elif self.values is not None:
            yield from ((f"{self.path}[{index}]", column) for index, column in enumerate(self.values.T))


def fields_of(source: Source, max_items: int) -> list[MessageField]:
    """Every field that any message has. An array of more than `max_items`, such as an image's, comes with no values."""
    layouts = [source.schema.layout(payload) for payload in source.columns.payloads]
    sizes: dict[str, int] = {}
    # The longest messages have the most items in their sequences.
    for layout in sorted(dict.fromkeys(layouts), key=lambda layout: -layout.end)[:MAX_SHAPES]:
        for path, size in _leaves(layout.tree, "", max_items):
            if path in sizes or len(sizes) < MAX_FIELDS:
                sizes[path] = max(size, sizes.get(path, size))
    return [
        MessageField(path, _read(source, path, size) if size <= max_items else None)
        for path, size in sizes.items()
        if size
    ]


def _leaves(node: Node, path: str, max_items: int) -> Iterator[tuple[str, int]]:
    """Each path with its number of items, or with -1 for text."""
    if isinstance(node, Text):
        yield path, -1
    elif isinstance(node, Numbers):
        yield path, 1 if node.count is None else node.count
    elif isinstance(node, dict):
        for name, item in node.items():
            yield from _leaves(item, f"{path}.{name}" if path else name, max_items)
    elif len(node) > max_items:
        yield path, len(node)
    else:
        for index, item in enumerate(node):
            yield from _leaves(item, f"{path}[{index}]", max_items)


def _read(source: Source, path: str, size: int) -> NDArray[Any] | None:
    try:
        if size > 0:
            values = source.columns[path]
            return values.astype(values.dtype.newbyteorder("="), copy=False)
        return np.array([text or "" for text in source.columns.text(path)], object)
    except (DecodeError, ValueError):
        return None
