"""Small bags, written with the `mcap` library and with SQLite as each release of rosbag2 lays its tables out."""

import sqlite3
import struct

from mcap.writer import CompressionType, Writer

from g1_flight_recorder.bundle import open_bundle
from g1_flight_recorder.cdr.encode import encode
from g1_flight_recorder.convert.cut import cut_bag
from g1_flight_recorder.profile import parse_profile
from support.bundles import MS, WALL_NS, S, definition

IMU = "sensor_msgs/msg/Imu"
TILT = parse_profile(
    {"channels": [{"topic": "/imu", "rate_hz": 50}], "guards": {"base_tilt": {"limit": 0.5}, "stale_sensor": {}}},
    "test",
)
UPRIGHT, FALLEN = (encode("sensor_msgs/Imu", orientation=turn) for turn in ({"w": 1}, {"w": 0.7, "x": 0.7}))


def fall(from_s=0, to_s=10, at_s=6, start_ns=WALL_NS, topic="/imu"):
    """(topic, payload, log time) of a 50 Hz IMU that tips over. Each message has its number as its x acceleration."""
    messages = []
    for tick in range(round(from_s * 50), round(to_s * 50)):
        payload = FALLEN if tick >= at_s * 50 else UPRIGHT
        messages.append((topic, payload[:-96] + struct.pack("<d", tick) + payload[-88:], start_ns + tick * 20 * MS))
    return messages


def moved(messages, by_s):
    return [(topic, payload, log_ns + round(by_s * S)) for topic, payload, log_ns in messages]


def write_mcap(path, messages, channels=None, **options):
    """`channels` gives some topics a type, or (type, schema encoding, schema text, message encoding, QoS)."""
    path.parent.mkdir(exist_ok=True)
    with path.open("wb") as file:
        writer, ids = Writer(file, **{"chunk_size": 8000, "compression": CompressionType.NONE} | options), {}
        writer.start(profile="ros2")
        for topic, payload, log_ns in messages:
            if topic not in ids:
                kind = (channels or {}).get(topic, IMU)
                kind, encoding, text, wire, qos = (
                    (kind, "ros2msg", definition(kind), "cdr", "") if isinstance(kind, str) else kind
                )
                schema = writer.register_schema(kind, encoding, text.encode()) if kind else 0
                ids[topic] = writer.register_channel(topic, wire, schema, {"offered_qos_profiles": qos})
            writer.add_message(ids[topic], log_ns, payload, log_ns)
        writer.finish()
    return path


def open_db3(path, types, *, wal=False):
    """A database of Foxy or Humble, which holds no definitions."""
    path.parent.mkdir(exist_ok=True)
    database = sqlite3.connect(path)
    database.execute("PRAGMA synchronous = OFF")
    database.execute(f"PRAGMA journal_mode = {'WAL' if wal else 'MEMORY'}")
    database.execute(
        "CREATE TABLE topics(id INTEGER PRIMARY KEY, name, type, serialization_format, offered_qos_profiles)"
    )
    database.execute("CREATE TABLE messages(id INTEGER PRIMARY KEY, topic_id INTEGER, timestamp INTEGER, data BLOB)")
    database.execute("CREATE INDEX timestamp_idx ON messages (timestamp ASC)")
    database.executemany("INSERT INTO topics VALUES (NULL, ?, ?, 'cdr', '')", types.items())
    database.commit()
    return database


def add_rows(database, messages):
    ids = dict(database.execute("SELECT name, id FROM topics"))
    rows = [(ids[topic], log_ns, payload) for topic, payload, log_ns in messages]
    database.executemany("INSERT INTO messages VALUES (NULL, ?, ?, ?)", rows)
    database.commit()


def write_db3(path, messages, types=None):
    database = open_db3(path, types or {"/imu": IMU})
    add_rows(database, messages)
    database.close()
    return path


def cut(bag, profile=TILT, **options):
    """The result, with `said` for its notes and `tracks` for those of its first bundle."""
    result = cut_bag(bag, bag.parent / "out", profile, **options)
    result.said = " ".join(result.notes)
    result.tracks = open_bundle(result.bundles[0].path).evidence.tracks if result.bundles else {}
    return result


def trips(result):
    return [(bundle.first_reason, round(bundle.at_s, 1)) for bundle in result.bundles]


def ticks(result, topic="/imu"):
    """The numbers of the messages of `fall` in the first bundle."""
    return [round(struct.unpack("<d", payload[-96:-88])[0]) for payload in result.tracks[topic].payloads]
