"""Reads an incident's evidence back from its spool."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from g1_flight_recorder.bundle.evidence import Evidence, cut_window
from g1_flight_recorder.bundle.incident import Drops, Incident
from g1_flight_recorder.bundle.records import LATCHED
from g1_flight_recorder.recorder.spool import read_records


def load_spool(incident: Incident, directories: Sequence[Path]) -> Evidence:
    """Cut an incident's window out of the copies of its spool."""
    messages = {}
    for number, channel in enumerate(incident.run.profile.recorded):
        found = read_records(incident, directories, number)
        messages[channel.topic] = cut_window(incident, channel, found.rows, found.payloads)
        if torn := found.torn_at_end + _holes(found.rows, messages[channel.topic][0]):
            incident.drops.setdefault(channel.topic, Drops()).torn += torn
    return Evidence(incident, messages)


def _holes(found: NDArray[Any], rows: NDArray[Any]) -> int:
    """How many records are missing between the first and the last of the window."""
    orders = rows["order"][rows["flags"] & LATCHED == 0]
    if not len(orders):
        return 0
    present = np.count_nonzero((orders[0] <= found["order"]) & (found["order"] <= orders[-1]))
    return int(orders[-1] - orders[0]) + 1 - int(present)
