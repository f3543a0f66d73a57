"""Whole rows from a topic on which several publishers each give joints of their own, such as a body and a hand."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from g1_flight_recorder.signals.named import Signal, Signals

# A joint's last value stands in for this long.
HOLD_NS = 500_000_000


def with_whole_rows(signal: Signal, signals: Signals) -> tuple[Signal, list[str]]:
    """The signal at the times of the messages that name the most joints, and the joints that those messages lack.

    Each of those has its latest value, or NaN if it has no recent one. Any other signal is returned as it is.
    """
    source = next(source for source in signals.sources if source.topic == signal.topic)
    if source.role.name != "joints" or "name" not in source.schema.field_names:
        return signal, []
    names: list[tuple[str, ...]] = source.columns.text("name")
    main = max(names, key=len)
    if not (others := [label for label in signal.labels if label not in main]):
        return signal, []

    def latest(joint: str) -> NDArray[np.intp]:
        """For each row, the last one that names the joint, or -1."""
        rows = np.maximum.accumulate([row if joint in each else -1 for row, each in enumerate(names)])
        return np.where(abs(signal.time_ns - signal.time_ns[rows]) <= HOLD_NS, rows, -1)

    values = signal.values.copy()
    for joint in others:
        rows, column = latest(joint), signal.labels.index(joint)
        values[:, column] = np.where(rows < 0, np.nan, values[rows, column])
    # While the main publisher is silent, the others' rows are all that there is.
    led = latest(main[0])
    keep = (led < 0) | (led == np.arange(len(names)))
    return replace(signal, time_ns=signal.time_ns[keep], time_s=signal.time_s[keep], values=values[keep]), others
