"""An MCAP for Foxglove and Lichtblick: the recorded topics, and computed ones under /derived/."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from mcap.writer import CompressionType, Writer
from numpy.typing import NDArray

from g1_common.errors import G1Error
from g1_common.files import atomic_file
from g1_flight_recorder.analysis.derived import column_names, table
from g1_flight_recorder.analysis.onsets.order import Timeline, timeline_of
from g1_flight_recorder.analysis.pose import Motion, motion
from g1_flight_recorder.analysis.reading import Reading
from g1_flight_recorder.bundle.bag import stored_as
from g1_flight_recorder.bundle.paths import outside_bundles
from g1_flight_recorder.cdr.encode import by_letter, definition_text, encode, header
from g1_flight_recorder.convert import layouts
from g1_flight_recorder.resources import VERSION
from g1_flight_recorder.robots.kinematics import Bone
from g1_flight_recorder.signals import Signal

MAX_FRAMES = 6000
_SPHERE, _CYLINDER = 2, 3  # visualization_msgs/Marker
_INFO, _WARN, _ERROR = 20, 30, 40  # rcl_interfaces/Log
_COLOURS = {"left": (0.15, 0.39, 0.79), "right": (0.52, 0.56, 0.63), "suspect": (0.81, 0.18, 0.18)}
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
        raise G1Error(f"The viewers know a file by its ending, and {out} has another than .mcap.")
    layout_path = out.with_suffix(".layout.json")
    with (
        atomic_file(out, overwrite=overwrite, durable=False) as staged,
        atomic_file(layout_path, overwrite=overwrite, durable=False) as staged_layout,
    ):
        timeline, signals = timeline_of(reading), reading.signals()
        topics = [
            Topic(stored_as(name), t.facts.type, t.facts.definition, t.window_ns, t.payloads, t.facts.encoding)
            for name, t in reading.tracks.items()
            if t.facts.type and t.facts.definition and t.payloads
        ]
        # Of two names that differ only in what a topic can't hold, the first is kept.
        topics += [*{topic.name: topic for topic in map(_named, signals[::-1])}.values(), _events(reading, timeline)]
        robot_m = None
        with reading.attempt("The robot"):
            if moving := motion(reading, MAX_FRAMES):
                topics += _robot(reading, moving, timeline)
                robot_m = np.median(moving.poses.position_m[:, 0], axis=0).round(2).tolist()
                reading.notes += moving.assumed
        _write(reading, topics, staged)
        fields = {signal.name: dict(zip(column_names(signal), _field_names(signal), strict=True)) for signal in signals}
        layout = layouts.for_view(reading, timeline, fields, robot_m)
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
    name = _identifier(signal.name)
    return Topic(
        layouts.SIGNALS + name, f"g1_derived/msg/{name.title().replace('_', '')}", definition, signal.time_ns, payloads
    )


def _standard(name: str, type_name: str, times_ns: Any, messages: Sequence[dict[str, Any]]) -> Topic:
    return Topic(
        name, type_name, definition_text(type_name), times_ns, [encode(type_name, **each) for each in messages]
    )


def _events(reading: Reading, timeline: Timeline) -> Topic:
    manifest = reading.manifest
    lines = [
        (onset.moment.time_ns, _ERROR if onset.kind == "guard" else _WARN, onset.signal, onset.finding)
        for onset in timeline.onsets
    ]
    lines += [
        (r.time_ns, _ERROR, "freeze", f"{r.reason}: {r.note}".removesuffix(": ")) for r in manifest.trigger.reasons
    ]
    lines += [
        (gap.start_ns, _INFO, "gap", f"{channel.topic} lacks {gap.missing} messages ({gap.cause})")
        for channel in manifest.channels
        for gap in channel.gaps
    ]
    lines += [(manifest.window.end_ns, _INFO, "rollback", f"{manifest.rollback.result}: {manifest.rollback.detail}")]
    messages = [
        {
            "stamp": header(_log_ns(reading, time_ns))["stamp"],
            "level": level,
            "name": name,
            "msg": f"{reading.seconds(time_ns):+.3f} s {text}",
        }
        for time_ns, level, name, text in lines
    ]
    return _standard(layouts.EVENTS, "rcl_interfaces/msg/Log", [line[0] for line in lines], messages)


def _robot(reading: Reading, moving: Motion, timeline: Timeline) -> list[Topic]:
    stamps_ns = _log_ns(reading, moving.time_ns)
    root, *limbs = moving.body.links
    turns = [moving.body.link_turn(link, moving.angles_rad).tolist() for link in limbs]
    transforms, states = [], []
    for frame, stamp_ns in enumerate(stamps_ns):
        links = [("world", root.name, moving.poses.position_m[frame, 0], moving.poses.quaternion[frame, 0])]
        links += [(str(k.parent), k.name, k.offset_m, turn[frame]) for k, turn in zip(limbs, turns, strict=True)]
        placed = [
            {
                "header": header(stamp_ns, parent),
                "child_frame_id": name,
                "transform": {"translation": by_letter("xyz", offset_m), "rotation": by_letter("wxyz", turn)},
            }
            for parent, name, offset_m, turn in links
        ]
        transforms.append({"transforms": placed})
        states.append(
            {"header": header(stamp_ns), "name": moving.body.joint_names, "position": moving.angles_rad[frame]}
        )
    suspect = next((onset.joint for onset in timeline.onsets if onset.joint), None)
    markers = [
        marker | {"id": number} for number, marker in enumerate(_markers(moving.body.bones, stamps_ns[0], suspect))
    ]
    return [
        _standard("/derived/tf", "tf2_msgs/msg/TFMessage", moving.time_ns, transforms),
        _standard("/derived/joint_states", "sensor_msgs/msg/JointState", moving.time_ns, states),
        _standard(layouts.ROBOT, "visualization_msgs/msg/MarkerArray", moving.time_ns[:1], [{"markers": markers}]),
    ]


def _markers(bones: Sequence[Bone], stamp_ns: int, suspect: str | None) -> Iterator[dict[str, Any]]:
    """Each bone as a cylinder and two spheres. They are locked to their links, so one message serves throughout."""
    for bone in bones:
        start, end, width_m = np.array(bone.start_m), np.array(bone.end_m), 2 * bone.radius_m
        x, y, z = end - start
        length_m = float(np.linalg.norm(end - start))
        # The shortest turn from a cylinder's own axis, z, to the bone's, with the bone taken from its lower end.
        turn = np.array([length_m + abs(z) or 1, *np.copysign(1, z) * np.array([-y, x]), 0])
        rgb = _COLOURS.get("suspect" if suspect in bone.joints else bone.link.partition("_")[0], (0.36, 0.41, 0.47))
        for kind, centre, height_m in (
            (_CYLINDER, (start + end) / 2, length_m),
            (_SPHERE, start, width_m),
            (_SPHERE, end, width_m),
        ):
            yield {
                "header": header(stamp_ns, bone.link),
                "ns": "robot",
                "type": kind,
                "pose": {
                    "position": by_letter("xyz", centre),
                    "orientation": by_letter("wxyz", turn / np.linalg.norm(turn)),
                },
                "scale": by_letter("xyz", (width_m, width_m, height_m)),
                "color": by_letter("rgba", (*rgb, 1)),
                "frame_locked": True,
            }
