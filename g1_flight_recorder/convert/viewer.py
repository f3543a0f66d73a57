"""An MCAP for Foxglove and Lichtblick: the recorded topics, and computed ones under /derived/."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from mcap.writer import CompressionType, Writer
from numpy.typing import NDArray

from g1_common.errors import G1Error, name_some
from g1_common.files import atomic_file
from g1_flight_recorder.analysis.derived import column_names, table
from g1_flight_recorder.analysis.diagnosis.cause import CausePlot
from g1_flight_recorder.analysis.diagnosis.result import Diagnosis
from g1_flight_recorder.analysis.diagnosis.text import describe, headline
from g1_flight_recorder.analysis.onsets.lineage import STATE_NAMES
from g1_flight_recorder.analysis.onsets.order import Timeline, timeline_of
from g1_flight_recorder.analysis.pose import motion, place_of
from g1_flight_recorder.analysis.reading import Reading
from g1_flight_recorder.analysis.report.answer import attempt_diagnosis
from g1_flight_recorder.bundle.bag import stored_as
from g1_flight_recorder.bundle.paths import outside_bundles
from g1_flight_recorder.cdr.encode import definition_text, encode, header
from g1_flight_recorder.convert import layouts, viewer_robot
from g1_flight_recorder.resources import VERSION
from g1_flight_recorder.signals import Signal

MAX_FRAMES = 6000
_INFO, _WARN, _ERROR = 20, 30, 40  # rcl_interfaces/Log
_CDR = b"\0\1\0\0"


class Topic(NamedTuple):
    """One channel of the file. Times are on the window clock."""

    name: str
    type: str
    definition: str
    times_ns: Sequence[int] | NDArray[np.int64]
    payloads: Sequence[bytes]
    encoding: str = "ros2msg"


def write_view(reading: Reading, out: Path, *, overwrite: bool = False) -> tuple[Path, Path]:
    """Write the MCAP to `out`, and its layout beside it. Gives both paths."""
    out = outside_bundles(out)
    if out.suffix != ".mcap":
        raise G1Error(f"{out} must end in .mcap, or the viewers won't open it.")
    layout_path = out.with_suffix(".layout.json")
    with (
        atomic_file(out, overwrite=overwrite, durable=False) as staged,
        atomic_file(layout_path, overwrite=overwrite, durable=False) as staged_layout,
    ):
        timeline, signals = timeline_of(reading), reading.signals()
        diagnosis = attempt_diagnosis(reading)
        reading.notes += [diagnosis] if isinstance(diagnosis, str) else []
        cause = None if isinstance(diagnosis, str) else next(iter(diagnosis.causes), None)
        signals += [_cause_signal(cause.plot, reading)] if cause and cause.plot and cause.plot.lines else []
        topics = [
            Topic(stored_as(name), t.facts.type, t.facts.definition, t.window_ns, t.payloads, t.facts.encoding)
            for name, t in reading.tracks.items()
            if t.facts.type and t.facts.definition and t.payloads
        ]
        # Of two names that differ only in what a topic can't hold, the first is kept.
        topics += {topic.name: topic for topic in map(_named, signals[::-1])}.values()
        topics += [_answer(reading, diagnosis), _events(reading, timeline, diagnosis)]
        scene = None
        with reading.attempt("The robot"):
            if moving := motion(reading, MAX_FRAMES):
                place = place_of(cause, moving, reading) if cause else None
                drawn = viewer_robot.topics(moving, place, _log_ns(reading, moving.time_ns), reading.t0_ns)
                topics += [_standard(*each) for each in drawn]
                scene = viewer_robot.scene(moving, [each.name for each in drawn if "Marker" in each.type])
                reading.notes += moving.assumed
        _write(reading, topics, staged)
        fields = {signal.name: dict(zip(column_names(signal), _field_names(signal), strict=True)) for signal in signals}
        layout = layouts.for_view(reading, timeline, cause, fields, scene)
        staged_layout.write_text(json.dumps(layout, indent=2) + "\n", encoding="utf-8")
    return out, layout_path


def _log_ns(reading: Reading, window_ns: Any) -> Any:
    return np.maximum(np.asarray(window_ns, np.int64) + reading.manifest.window.log_offset_ns, 0).tolist()


def _write(reading: Reading, topics: Sequence[Topic], path: Path) -> None:
    with path.open("wb") as file:
        writer = Writer(file, compression=CompressionType.ZSTD, enable_crcs=True, enable_data_crcs=True)
        writer.start(profile="ros2", library=f"g1_flight_recorder {VERSION}")
        writer.add_metadata("g1_flight_recorder_view", {"version": "1", "incident_id": reading.manifest.incident_id})
        messages: list[tuple[int, int, bytes]] = []
        for topic in topics:
            schema = writer.register_schema(topic.type, topic.encoding, topic.definition.encode())
            channel = writer.register_channel(topic.name, "cdr", schema, {"offered_qos_profiles": ""})
            messages += (
                (ns, channel, data) for ns, data in zip(_log_ns(reading, topic.times_ns), topic.payloads, strict=True)
            )
        for log_ns, channel, data in sorted(messages, key=lambda message: message[0]):
            writer.add_message(channel, log_ns, data, log_ns)
        writer.finish()  # type: ignore[no-untyped-call]


def _identifier(name: str) -> str:
    """A name as ROS allows it for a field."""
    plain = re.sub(r"[^a-z0-9]+", "_", name.lower()).strip("_")
    return plain if plain[:1].isalpha() else f"value_{plain}".rstrip("_")


def _field_names(signal: Signal) -> list[str]:
    names = [_identifier(label) for label in column_names(signal)]
    return names if len(set(names)) == len(names) else [f"{name}_{place}" for place, name in enumerate(names)]


def _named(signal: Signal) -> Topic:
    """A signal with a field for each joint, so that a plot's path can name it."""
    unit = "  # " + re.sub(r"[^\w /^%]", "", signal.unit, flags=re.ASCII) if signal.unit else ""
    definition = "".join(f"float64 {name}{unit}\n" for name in _field_names(signal))
    payloads = [_CDR + row.tobytes() for row in table(signal).astype("<f8")]
    if states := STATE_NAMES.get(signal.name):
        definition += "string state\n"
        words = [dict(enumerate(states)).get(value, str(value)).encode() + b"\0" for value in signal.values.tolist()]
        payloads = [row + len(word).to_bytes(4, "little") + word for row, word in zip(payloads, words, strict=True)]
    name = _identifier(signal.name)
    return Topic(
        layouts.SIGNALS + name, f"g1_derived/msg/{name.title().replace('_', '')}", definition, signal.time_ns, payloads
    )


def _cause_signal(plot: CausePlot, reading: Reading) -> Signal:
    time_ns = reading.t0_ns + (plot.time_s * 1e9).round().astype(np.int64)
    values = np.column_stack([*plot.lines.values()])
    return Signal(layouts.CAUSE, time_ns, plot.time_s, values, tuple(plot.lines), plot.unit, "", inferred=True)


def _standard(name: str, type_name: str, times_ns: Any, messages: Sequence[dict[str, Any]]) -> Topic:
    return Topic(
        name, type_name, definition_text(type_name), times_ns, [encode(type_name, **each) for each in messages]
    )


def _events(reading: Reading, timeline: Timeline, diagnosis: Diagnosis | str) -> Topic:
    manifest = reading.manifest
    lines = [
        (onset.moment.time_ns, _ERROR if onset.kind == "guard" else _WARN, onset.signal, onset.finding)
        for onset in timeline.onsets
    ]
    lines += [
        (r.time_ns, _ERROR, "freeze", f"{r.reason}: {r.note}".removesuffix(": ")) for r in manifest.trigger.reasons
    ]
    lines += [
        (gap.start_ns, _INFO, "gap", f"{channel.topic} is missing {gap.missing} messages ({gap.cause})")
        for channel in manifest.channels
        for gap in channel.gaps
    ]
    lines += [(manifest.window.end_ns, _INFO, "rollback", f"{manifest.rollback.result}: {manifest.rollback.detail}")]
    if isinstance(diagnosis, Diagnosis):
        lines += [
            (reading.t0_ns + round(cause.time_s * 1e9), _ERROR, f"cause:{cause.name}", headline(cause, diagnosis))
            for cause in diagnosis.causes
            if cause.time_s is not None
        ]
    lines = [
        (time_ns, level, name, f"{reading.seconds(time_ns):+.3f} s {text}") for time_ns, level, name, text in lines
    ]
    said = [diagnosis] if isinstance(diagnosis, str) else describe(diagnosis)
    lines[:0] = [(layouts.opens_ns(reading), _INFO, "diagnosis", text.strip()) for text in said]
    return _log(reading, layouts.EVENTS, lines)


def _answer(reading: Reading, diagnosis: Diagnosis | str) -> Topic:
    """After a seek a viewer shows only each topic's latest message, so the answer is the one message of its topic."""
    text = diagnosis if isinstance(diagnosis, str) else describe(diagnosis)[0]
    if isinstance(diagnosis, Diagnosis) and diagnosis.not_checked:
        text += f" Not checked: {name_some(list(diagnosis.not_checked), 3)}."
    return _log(reading, layouts.DIAGNOSIS, [(layouts.opens_ns(reading), _INFO, "diagnosis", text)])


def _log(reading: Reading, topic: str, lines: Sequence[tuple[int, int, str, str]]) -> Topic:
    """Each line is a window time, a level, a name and a text."""
    messages = [
        {"stamp": header(_log_ns(reading, time_ns))["stamp"], "level": level, "name": name, "msg": text}
        for time_ns, level, name, text in lines
    ]
    return _standard(topic, "rcl_interfaces/msg/Log", [line[0] for line in lines], messages)
