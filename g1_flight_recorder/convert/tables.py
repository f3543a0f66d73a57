"""A bundle as tables: one row a control tick, or one table a channel."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from g1_common.errors import G1Error
from g1_flight_recorder.analysis.derived import column_names, table
from g1_flight_recorder.analysis.onsets.order import timeline_of
from g1_flight_recorder.analysis.reading import REBUILT, Reading
from g1_flight_recorder.signals import Signal, Signals
from g1_flight_recorder.signals.fields import fields_of
from g1_flight_recorder.signals.named import Source

MAX_ITEMS = 1024
_TICK_ROLES = ("policy_step", "command", "low_command", "arm_command")
_STEP_FIELDS = ("run_id", "policy", "env_id", "episode_id", "episode_step", "episode_end")


class Column(NamedTuple):
    """One column. Text has the dtype object."""

    name: str
    values: NDArray[Any]
    unit: str = ""

    @property
    def heading(self) -> str:
        """The name with the unit, such as `joint_position.left_knee_joint [rad]`."""
        return f"{self.name} [{self.unit}]" if self.unit else self.name


def tick_table(reading: Reading) -> list[Column]:
    """Each tick with its own command and ack, and with the latest sample of every other signal.

    The robot's state after the last tick has no row here. It is only in the channel tables.

    Raises:
        G1Error: The bundle has neither policy steps nor commands.
    """
    ticks = next(filter(None, map(reading.recorded.source, _TICK_ROLES)), None)
    if not ticks:
        raise G1Error(f"{reading.bundle.path} has no policy steps or commands, so no ticks. Use --by channel.")
    trigger, count = reading.manifest.trigger, len(ticks.time_ns)
    note = next(filter(None, (reason.note for reason in trigger.reasons)), "")
    columns = _leading(reading, ticks.time_ns)
    columns += [_repeated("first_reason", trigger.first_reason, count), _repeated("note", note, count)]
    own = [field for field in fields_of(ticks, 1) if field.path in _STEP_FIELDS and field.values is not None]
    columns += [Column(*pair) for field in own for pair in field.columns()]
    if reading.manifest.origin.kind == "embedded":
        reading.notes.append(
            "A row has the state before its step. The terminal state is in the tables of --by channel."
        )
    aged, ticks_ns = {}, ticks.time_ns if ticks.role.name == "policy_step" else ticks.best.time_ns
    for signal in reading.signals():
        source = reading.sources[signal.topic]
        as_sent = reading.recorded.get(signal.name)
        if as_sent and source is ticks:
            columns += _columns_of(signal, as_sent.values)
        elif as_sent and (rows := _rows_by_tick(ticks, source)) is not None:
            columns += _columns_of(signal, np.where(rows[:, None] < 0, np.nan, table(as_sent)[rows]))
        else:
            columns += _columns_of(signal, signal.at(ticks_ns).reshape(count, -1))
            if as_sent:
                before = signal.rows_at(ticks_ns)
                aged[signal.topic] = np.where(before < 0, np.nan, (ticks_ns - signal.time_ns[before]) / 1e9)
    return columns + [Column(f"age.{topic}", ages_s, "s") for topic, ages_s in aged.items()]


def channel_tables(reading: Reading) -> Iterator[tuple[str, list[Column]]]:
    """The reasons, the onsets and each channel that has messages, with a name that is safe for a file."""
    reasons = reading.manifest.trigger.reasons
    typed = [Column(key, np.array([getattr(reason, key) for reason in reasons], object)) for key in ("reason", "note")]
    yield "reasons", _leading(reading, np.array([reason.time_ns for reason in reasons])) + typed
    onsets = timeline_of(reading).onsets
    kinds = {"signal": object, "joint": object, "value": float, "peak": float, "threshold": float, "unit": object}
    kinds |= {"judged_by": object, "already_present": bool}
    found = [Column(key, np.array([getattr(onset, key) for onset in onsets], kind)) for key, kind in kinds.items()]
    yield "onsets", _leading(reading, np.array([onset.moment.time_ns for onset in onsets], np.int64)) + found
    if rebuilt := [signal for signal in map(reading.signal, REBUILT) if signal and signal.name not in reading.recorded]:
        times_ns = np.unique(np.concatenate([signal.time_ns for signal in rebuilt]))
        values = [column for signal in rebuilt for column in _columns_of(signal, signal.at(times_ns))]
        yield "inferred", _leading(reading, times_ns) + values
    for topic, track in reading.tracks.items():
        source = reading.sources.get(topic)
        if left_out := len(track.payloads) - (len(source.columns) if source else 0):
            reading.notes.append(f"{topic}: {left_out} messages are left out, because they can't be decoded.")
        if source and source.columns:
            with reading.attempt(topic):
                # A topic has only letters, digits, _ and /, so no two give one name.
                yield "channel" + topic.replace("/", "."), _channel_table(reading, source)


def _channel_table(reading: Reading, source: Source) -> list[Column]:
    identities = [each for each in reading.sources.values() if each.role.name in ("identity", "policy_step")]
    alone = Signals(reading.manifest.profile, [source, *identities], reading.t0_ns)
    named = [s for s in map(alone.get, source.role.quantities) if s and s.topic == source.topic and s.values.ndim <= 2]
    columns = _leading(reading, source.time_ns) + [column for s in named for column in _columns_of(s, s.values)]
    units, taken = reading.tracks[source.topic].channel.units, {column.name for column in columns}
    for field in fields_of(source, MAX_ITEMS):
        if field.values is None:
            reading.notes.append(f"{source.topic}: {field.path} is left out, as it has over {MAX_ITEMS} items.")
        elif field.values.ndim < 2 or not any(np.array_equal(field.values, s.values, equal_nan=True) for s in named):
            unit = units.get(field.path) or units.get(re.sub(r"\[\d+\]", "", field.path), "")
            for name, values in field.columns():
                if name not in taken:
                    columns.append(Column(name, values, unit))
                elif not any(c.name == name and np.array_equal(c.values, values) for c in columns):
                    columns.append(Column(f"message.{name}", values, unit))
    return columns


def _leading(reading: Reading, times_ns: NDArray[np.int64]) -> list[Column]:
    return [
        _repeated("incident_id", reading.manifest.incident_id, len(times_ns)),
        Column("time_s", (times_ns - reading.t0_ns) / 1e9),
        Column("log_time_ns", times_ns + reading.manifest.window.log_offset_ns),
    ]


def _repeated(name: str, text: str, count: int) -> Column:
    return Column(name, np.array([text] * count, object))


def _columns_of(signal: Signal, values: NDArray[Any]) -> list[Column]:
    unit = "" if signal.unit == "quaternion" else signal.unit
    native = values.astype(values.dtype.newbyteorder("="), copy=False).reshape(len(values), -1)
    names = (f"{signal.name}.{label}" if label else signal.name for label in column_names(signal))
    return [Column(name, column, unit) for name, column in zip(names, native.T, strict=True)]


def _rows_by_tick(ticks: Source, source: Source) -> NDArray[np.intp] | None:
    """For each tick, the row of the command or ack that names it, or -1. None if the messages name no ticks."""
    if source.role.name not in ("command", "ack") or ticks.role.name not in ("policy_step", "command"):
        return None
    wanted, given = (
        list(zip(s.columns.text("run_id"), s.columns["tick"].tolist(), strict=True)) for s in (ticks, source)
    )
    rows = {key: row for row, key in reversed(list(enumerate(given)))}
    return np.array([rows.get(key, -1) for key in wanted])
