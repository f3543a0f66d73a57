"""A signal's columns as lines, each of which knows why a sample has no number."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from g1_flight_recorder.analysis.derived import column_names, table
from g1_flight_recorder.analysis.reading import Reading
from g1_flight_recorder.analysis.report.samples import Trace
from g1_flight_recorder.signals import Signal


class Traces:
    """Makes the lines of one bundle."""

    def __init__(self, reading: Reading) -> None:
        self._reading = reading
        self._faults: dict[str, NDArray[np.bool_]] = {}

    def of(
        self, signal: Signal | None, label: str, name: str, *, held: bool = False, wide: bool = False
    ) -> list[Trace]:
        """The line of a signal's column, or none if there is no such column."""
        if not signal or label not in (labels := column_names(signal)):
            return []
        column = labels.index(label)
        values, faults = signal.values.reshape(len(signal.time_s), -1)[:, column], self.faults(signal)[:, column]
        blanks = [("NaN", faults & np.isnan(values)), ("infinite", np.isinf(values))]
        kp = self._reading.signal("commanded_kp") if signal.name == "commanded_position" else None
        if kp and kp.topic == signal.topic and kp.values.shape == signal.values.shape:
            limp = (table(kp)[:, column] == 0) & ~faults
            values, blanks = np.where(limp, np.nan, values), [*blanks, ("no stiffness", limp)]
        periodic = self._reading.sources[signal.topic].role.name != "authority"
        until_s = self._reading.seconds(self._reading.manifest.window.end_ns)
        ends_early = signal.inferred and signal.name != "attitude"
        return [Trace(name, signal.time_s, values, held, wide, periodic, None if ends_early else until_s, blanks)]

    def faults(self, signal: Signal) -> NDArray[np.bool_]:
        """Where a message held NaN or infinity. A signal also has NaN for what a message left out."""
        if signal.name not in self._faults:
            bad, source = ~np.isfinite(table(signal)), self._reading.sources[signal.topic]
            if signal.inferred:
                bad[:] = False
            elif bad.any() and source.role.name in ("policy_step", "command", "ack", "joints"):
                field = signal.name.partition("_")[2] if source.role.name != "policy_step" else signal.name
                held = [not np.isfinite(getattr(message, field, 0.0)).all() for message in source.messages]
                time_ns = source.time_ns if source.role.name == "policy_step" else source.best.time_ns
                bad &= np.isin(signal.time_ns, time_ns[held])[:, None]
            else:
                bad &= ~bad.all(axis=0)
            self._faults[signal.name] = bad
        return self._faults[signal.name]
