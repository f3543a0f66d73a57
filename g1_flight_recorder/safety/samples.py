"""What a guard is given: named signals of one source, for a few moments."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from g1_flight_recorder.cdr.layout import DecodeError
from g1_flight_recorder.cdr.schema import Columns
from g1_flight_recorder.signals.role import Context, Quantity, Values

# For more messages than this, NumPy is quicker than a look at each.
MAX_SCANNED = 8


def field_signal(topic: str, field: str) -> str:
    """The signal name of a field that no role gives."""
    return f"{topic}:{field}"


class Samples:
    """Named values that are already at hand.

    Args:
        source: The topic, or any name for where they come from.
        times_ns: The time of each row, rising.
        values: Each signal, one row a time.
    """

    def __init__(self, source: str, times_ns: Sequence[int], values: Mapping[str, Values | None]) -> None:
        self.source = source
        self.times_ns = times_ns
        self.problems: dict[str, str] = {}
        self._values = dict(values)

    @classmethod
    def at(cls, time_ns: int, values: Mapping[str, Any], labels: Mapping[str, Sequence[str]] | None = None) -> Samples:
        """One moment, such as `Samples.at(now_ns, {"tilt": 0.1})`. `labels` name the items of an array."""
        rows = {
            name: Values(np.asarray(row)[None], tuple((labels or {}).get(name, ()))) for name, row in values.items()
        }
        return cls("", [time_ns], rows)

    def get(self, name: str) -> Values | None:
        """The signal `name`, or None if these samples don't have it."""
        return self._values.get(name)

    def has(self, name: str) -> bool:
        """Whether `get` may give the signal `name`. It reads nothing."""
        return name in self._values

    def finite_shape(self) -> object:
        """Something that stands for the samples' shape, if a quick scan shows that every value is finite. Else None."""
        return None


class MessageSamples(Samples):
    """The signals of messages that all have one layout. Each is read from the bytes when first asked for."""

    def __init__(
        self,
        source: str,
        times_ns: Sequence[int],
        columns: Columns,
        quantities: Mapping[str, Quantity],
        context: Context,
    ) -> None:
        super().__init__(source, times_ns, {})
        self._columns, self._quantities, self._context = columns, quantities, context

    def get(self, name: str) -> Values | None:
        if name not in self._quantities:
            return None
        if name not in self._values:
            try:
                self._values[name] = self._quantities[name].read(self._columns, self._context)
            except DecodeError as error:
                self._values[name], self.problems[name] = None, f"{self.source}: {error}"
        return self._values[name]

    def has(self, name: str) -> bool:
        return name in self._quantities

    def finite_shape(self) -> object:
        if len(self.times_ns) > MAX_SCANNED:
            return None
        # CDR aligns floats to four bytes, and the last byte of a little-endian NaN or infinity is 7F or FF.
        for payload in self._columns.payloads:
            last_bytes = payload[3::4]
            if 0x7F in last_bytes or 0xFF in last_bytes or not payload[1]:
                return None
        return self._columns.schema.layout(payload)
