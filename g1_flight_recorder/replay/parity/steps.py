"""The fields of policy steps that parity reads, taken a column at a time. Whole messages cost as much as the policy."""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

from g1_flight_recorder.cdr.layout import PayloadLayout
from g1_flight_recorder.policy.base import Vector
from g1_flight_recorder.signals.named import Source


class StepFields(NamedTuple):
    """As in PolicyStep.msg."""

    run_id: str
    policy: str
    tick: int
    env_id: int
    episode_id: int
    episode_step: int
    episode_end: int
    source: int
    alpha: float
    observation: Vector
    recurrent_state: Vector
    raw_action: Vector
    composed_action: Vector
    applied_action: Vector


def read_steps(source: Source) -> list[StepFields]:
    """One for each row of the source's columns."""
    payloads, alike = source.columns.payloads, defaultdict[PayloadLayout, list[int]](list)
    for row, payload in enumerate(payloads):  # Arrays of different lengths would be padded.
        alike[source.schema.layout(payload)].append(row)
    steps: dict[int, StepFields] = {}
    for rows in alike.values():
        columns = source.schema.columns([payloads[row] for row in rows])
        numbers = [columns[name] for name in StepFields._fields[2:]]
        fields = [
            *map(columns.text, StepFields._fields[:2]),
            *(each.tolist() if each.ndim == 1 else each for each in numbers),
        ]
        steps.update(zip(rows, map(StepFields, *fields), strict=True))
    return [steps[row] for row in range(len(payloads))]
