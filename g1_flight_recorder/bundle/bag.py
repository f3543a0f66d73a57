"""Writes the rosbag2 part of a bundle: incident.mcap and metadata.yaml.

The dialect is Humble's (version 5, QoS as integers in a string): later releases read it, and Humble reads no other.
"""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import yaml
import zstandard
from mcap.writer import CompressionType, Writer
from numpy.typing import NDArray

from g1_flight_recorder.bundle.evidence import Evidence, Track
from g1_flight_recorder.bundle.files import MCAP
from g1_flight_recorder.bundle.incident import Incident, Qos
from g1_flight_recorder.resources import VERSION

# `ros2 bag play` publishes what it finds. Under this prefix nothing that it finds can reach a robot.
PREFIX = "/recorded"
ROWS_MEDIA_TYPE = "application/x.g1-flight-recorder.rows+zstd"
INCIDENT_RECORD = "g1_flight_recorder"


def stored_as(topic: str) -> str:
    """A topic's name in the bundle."""
    return PREFIX + topic


def incident_record(incident: Incident) -> dict[str, str]:
    """What the MCAP says of its incident, so that it can be told apart without its manifest."""
    return {
        "incident_id": incident.incident_id,
        "status": incident.status,
        "first_reason": incident.reasons[0].reason,
        "guard_bits": str(incident.guard_bits),
        "t0_log_time": str(incident.t0_ns + incident.run.log_offset_ns),
    }


def log_times_ns(track: Track, log_offset_ns: int) -> NDArray[np.int64]:
    """The log_time of each of a track's payloads."""
    return np.maximum(track.window_ns + log_offset_ns, 0)


def write_mcap(evidence: Evidence, path: Path) -> None:
    """Write every message once, in the order of the window clock."""
    run = evidence.incident.run
    with path.open("xb") as file:
        writer = Writer(file, compression=CompressionType.ZSTD, enable_crcs=True, enable_data_crcs=True)
        writer.start(profile="ros2", library=f"g1_flight_recorder {VERSION}")
        writer.add_metadata(INCIDENT_RECORD, incident_record(evidence.incident))
        schemas: dict[tuple[str, str, str], int] = {}
        payloads: dict[int, Sequence[bytes]] = {}
        tables = [np.zeros((5, 0), np.int64)]
        for track in _writable(evidence):
            schema = (track.facts.type or "", track.facts.encoding, track.facts.definition)
            if schema not in schemas:
                schemas[schema] = writer.register_schema(schema[0], schema[1], schema[2].encode())
            metadata = {"offered_qos_profiles": _qos_text(track), "original_topic": track.channel.topic}
            channel = writer.register_channel(stored_as(track.channel.topic), "cdr", schemas[schema], metadata)
            logged_ns, sent_ns = log_times_ns(track, run.log_offset_ns), track.stored["send_ns"]
            # A send time is a wall time, which means nothing beside simulated log times.
            published_ns = np.where((sent_ns > 0) & bool(run.log_offset_ns), sent_ns, logged_ns)
            sequences = (track.stored["sequence"] & 0xFFFF_FFFF).astype(np.int64)
            rows, payloads[channel] = np.arange(len(sequences)), track.payloads
            tables.append(np.array([logged_ns, published_ns, sequences, np.full_like(rows, channel), rows]))
        table = np.concatenate(tables, axis=1)
        order = np.argsort(table[0], kind="stable")
        for log_ns, publish_ns, sequence, channel, row in zip(*(column[order].data for column in table), strict=True):
            writer.add_message(channel, log_ns, payloads[channel][row], publish_ns, sequence)
        for track in _writable(evidence):
            if len(track.rows):
                packed = zstandard.compress(track.rows.tobytes())
                writer.add_attachment(0, 0, stored_as(track.channel.topic), ROWS_MEDIA_TYPE, packed)
        writer.finish()  # type: ignore[no-untyped-call]


def metadata_text(evidence: Evidence) -> str:
    """The content of metadata.yaml."""
    tracks, offset_ns = _writable(evidence), evidence.incident.run.log_offset_ns
    times_ns = np.concatenate([np.zeros(0, np.int64), *(log_times_ns(track, offset_ns) for track in tracks)])
    first_ns, last_ns = (int(times_ns.min()), int(times_ns.max())) if len(times_ns) else (0, 0)

    def extent() -> dict[str, Any]:
        return {
            "starting_time": {"nanoseconds_since_epoch": first_ns},
            "duration": {"nanoseconds": last_ns - first_ns},
            "message_count": len(times_ns),
        }

    topics = [
        {
            "topic_metadata": {
                "name": stored_as(track.channel.topic),
                "type": track.facts.type,
                "serialization_format": "cdr",
                "offered_qos_profiles": _qos_text(track),
            },
            "message_count": len(track.payloads),
        }
        for track in tracks
    ]
    information = {
        "version": 5,
        "storage_identifier": "mcap",
        **extent(),
        "topics_with_message_count": topics,
        "compression_format": "",
        "compression_mode": "",
        "relative_file_paths": [MCAP],
        "files": [{"path": MCAP, **extent()}],
    }
    return yaml.safe_dump({"rosbag2_bagfile_information": information}, sort_keys=False)


def _writable(evidence: Evidence) -> list[Track]:
    """A channel whose definition was never found has no messages, and rosbag2 refuses one without a schema."""
    return [track for track in evidence.tracks.values() if track.facts.definition or len(track.rows)]


def _qos_text(track: Track) -> str:
    # The player falls back to volatile if the entries disagree, and a latched message would then be missed.
    offered = [Qos(latched=True)] if track.facts.latched else track.facts.offered
    return "\n".join(_qos_entry(qos) for qos in offered)


def _qos_entry(qos: Qos) -> str:
    never = "{sec: 9223372036, nsec: 854775807}"
    return (
        f"- history: 3\n  depth: 0\n  reliability: {1 if qos.reliable else 2}\n"
        f"  durability: {1 if qos.latched else 2}\n"
        f"  deadline: {never}\n  lifespan: {never}\n  liveliness: 1\n  liveliness_lease_duration: {never}\n"
        "  avoid_ros_namespace_conventions: false"
    )
