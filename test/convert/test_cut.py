import shutil
import sqlite3
import tracemalloc
from contextlib import closing

import pytest
import yaml
from rosbags.interfaces import Qos, QosDurability, QosHistory, QosLiveliness, QosReliability, QosTime
from rosbags.rosbag2 import CompressionFormat, CompressionMode, StoragePlugin, Writer

from g1_flight_recorder.analysis import timeline
from g1_flight_recorder.bundle import open_bundle, verify
from g1_flight_recorder.cdr.encode import encode
from support.bundles import MS, WALL_NS, definition, scripted, wire_messages, with_a_secret
from support.commands import cli, cli_json

pytestmark = pytest.mark.slow

TYPES = {
    "/imu": "sensor_msgs/msg/Imu",
    "/about": "std_msgs/msg/String",
    "/lowstate": "unitree_hg/msg/LowState",
    "/lowcmd": "unitree_hg/msg/LowCmd",
}
PROFILE = "channels: [{topic: /imu, rate_hz: 50}, {topic: /about}]\nguards: {base_tilt: {limit: 0.5}, base_height: {}}"
UPRIGHT, FALLEN = (encode("sensor_msgs/Imu", orientation=turn) for turn in ({"w": 1}, {"w": 0.7, "x": 0.7}))
NEVER = QosTime(0, 0)
LATCHED = Qos(
    QosHistory.KEEP_LAST,
    1,
    QosReliability.RELIABLE,
    QosDurability.TRANSIENT_LOCAL,
    NEVER,
    NEVER,
    QosLiveliness.AUTOMATIC,
    NEVER,
    False,
)


def write_bag(path, messages, storage=StoragePlugin.MCAP, compression=None):
    writer, connections = Writer(path, version=8, storage_plugin=storage), {}
    if compression:
        writer.set_compression(compression, CompressionFormat.ZSTD)
    with writer:
        for topic, payload, time_ns in messages:
            if topic not in connections:
                qos = [LATCHED] if topic == "/about" else []
                known = {
                    "msgdef": definition(TYPES[topic]),
                    "rihs01": "RIHS01_" + "0" * 64,
                    "offered_qos_profiles": qos,
                }
                connections[topic] = writer.add_connection(topic, TYPES[topic], **known)
            writer.write(connections[topic], time_ns, payload)
    return path


def two_falls(from_s=0, to_s=21):
    """Falls at 6 s and at 20 s, each of one second."""
    if not from_s:
        yield "/about", encode("std_msgs/String", data="latched at the start"), WALL_NS
    for tick in range(from_s * 50, to_s * 50):
        yield "/imu", FALLEN if tick // 50 in (6, 20) else UPRIGHT, WALL_NS + tick * 20 * MS


@pytest.fixture
def profile(tmp_path):
    (tmp_path / "profile.yaml").write_text(PROFILE)
    return tmp_path / "profile.yaml"


def split_bag(path, listed):
    path.mkdir()
    names = []
    for number, span in enumerate(((0, 5), (5, 19), (19, 21))):
        (part,) = write_bag(path.with_name(f"part{number}"), two_falls(*span)).glob("*.mcap")
        names.append(part.rename(path / f"bag_{number + 9}.mcap").name)
    if listed:
        (path / "metadata.yaml").write_text(
            yaml.safe_dump({"rosbag2_bagfile_information": {"relative_file_paths": names}})
        )
    return path


FORMS = {
    "mcap directory": lambda path: write_bag(path, two_falls()),
    "mcap file": lambda path: next(write_bag(path, two_falls()).glob("*.mcap")),
    "sqlite directory": lambda path: write_bag(path, two_falls(), StoragePlugin.SQLITE3),
    "sqlite file": lambda path: next(write_bag(path, two_falls(), StoragePlugin.SQLITE3).glob("*.db3")),
    "compressed file": lambda path: write_bag(path, two_falls(), StoragePlugin.SQLITE3, CompressionMode.FILE),
    "compressed messages": lambda path: write_bag(path, two_falls(), StoragePlugin.SQLITE3, CompressionMode.MESSAGE),
    "split": lambda path: split_bag(path, listed=True),
    "split, with no metadata": lambda path: split_bag(path, listed=False),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_bag_gives_the_same_two_incidents(tmp_path, profile, form):
    bag = FORMS[form](tmp_path / "bag")
    rows = cli_json("cut", bag, "--profile", profile, "--out", tmp_path / "out")
    assert [(r["at_s"], r["first_reason"], r["status"]) for r in rows] == [
        (6, "base_tilt", "complete"),
        (20, "base_tilt", "cut_short"),
    ]
    for bundle in (open_bundle(row["path"]) for row in rows):
        manifest, tilt = bundle.manifest, bundle.signals["tilt"]
        assert verify(bundle).ok
        assert (manifest.origin.kind, manifest.origin.source) == ("cut", str(bag))
        assert (tilt.time_s <= 0).sum() == 150
        assert [(c.count, c.latched) for c in manifest.channels if c.topic == "/about"] == [(1, 1)]
        assert {name: guard.at_trigger for name, guard in manifest.guards.items()} == {
            "base_tilt": "tripped",
            "base_height": "unavailable",
        }
    assert open_bundle(rows[0]["path"]).manifest.trigger.wall_time == "2026-12-23T04:26:46.000Z"


def test_a_humble_sqlite_bag_of_a_real_g1_needs_no_definitions(tmp_path):
    messages = wire_messages(5.2, rate_hz=200, weak_from_s=2.4, fall_from_s=2.7, start_ns=WALL_NS)
    (file,) = write_bag(tmp_path / "bag", messages, StoragePlugin.SQLITE3).glob("*.db3")
    with closing(sqlite3.connect(file)) as database:
        database.executescript("DROP TABLE message_definitions; UPDATE schema SET schema_version = 3")
    (row,) = cli_json("cut", file, "--profile", "g1_29dof", "--out", tmp_path / "out")
    assert row["first_reason"] == "base_tilt"
    assert timeline(row["path"]).onsets[0].joint == "left_knee_joint"
    assert (
        "is assumed"
        in next(c for c in open_bundle(row["path"]).manifest.channels if c.topic == "/lowstate").problems[0]
    )


@pytest.mark.parametrize(
    "at", ["10.5", "10.5s", "1798000010.5", "2026-12-23T04:26:50.500Z", "2026-12-23T13:26:50.500+09:00"]
)
def test_at_takes_seconds_into_the_bag_or_a_wall_time(tmp_path, at):
    (row,) = cli_json(
        "cut", write_bag(tmp_path / "bag", two_falls()), "--at", at, "--note", "here", "--out", tmp_path / "out"
    )
    assert (row["at_s"], row["first_reason"]) == (10.5, "manual")
    assert open_bundle(row["path"]).manifest.trigger.reasons[0].note == "here"


def test_what_cannot_be_cut_is_said_and_leaves_nothing(tmp_path, profile):
    bag, out = write_bag(tmp_path / "bag", two_falls()), ("--out", tmp_path / "out")
    (tmp_path / "torn.mcap").write_bytes(next(bag.glob("*.mcap")).read_bytes()[:5000])
    for arguments, said in (
        ((bag,), "holds no robot state: /lowstate is missing"),
        ((bag, "--at", "99"), "lasts 20.980 s"),
        ((bag, "--at", "1,5"), "expected seconds"),
        ((bag, "--at", "2026-12-23T04:26:50"), "with its zone"),
        ((bag, "--profile", "g1_29dof"), "none of the profile's topics"),
        ((tmp_path / "torn.mcap", "--at", "1"), "never closed"),
        ((profile, "--at", "1"), "not a ROS 2 bag"),
    ):
        assert said in cli("cut", *arguments, *out, code=2).stderr
    result = cli("cut", write_bag(tmp_path / "calm", two_falls(0, 5)), "--profile", profile, *out)
    assert "No guard tripped" in result.stdout
    assert "Examined: base_tilt.\nNot examined: base_height (it has not seen base_height)." in result.stdout
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("storage", [StoragePlugin.MCAP, StoragePlugin.SQLITE3])
def test_a_longer_bag_takes_no_more_memory(tmp_path, profile, storage):
    padded = UPRIGHT + bytes(20_000)

    def peak_bytes(seconds):
        messages = (
            ("/imu", padded if tick != 200 else FALLEN, WALL_NS + tick * 20 * MS) for tick in range(seconds * 50)
        )
        bag = write_bag(tmp_path / f"bag{seconds}", messages, storage)
        tracemalloc.start()
        try:
            assert len(cli_json("cut", bag, "--profile", profile, "--out", tmp_path / f"out{seconds}")) == 1
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
            shutil.rmtree(bag)

    assert peak_bytes(8) + 2_000_000 > peak_bytes(48)  # The second bag is 40 MB larger.


def test_a_bundle_that_is_cut_again_keeps_its_topics_names_and_what_is_sensitive(tmp_path):
    (row,) = cli_json("cut", scripted(tmp_path, **with_a_secret()), "--at", "3", "--out", tmp_path / "out")
    marked = {c.topic: c.sensitive for c in open_bundle(row["path"]).manifest.channels}
    assert (marked["/imu"], marked["/secret"]) == (False, True)


@pytest.mark.parametrize(
    ("name", "at", "counts"),
    [
        ("", "2.9", {"/topic": 10, "/rosout": 10}),
        ("talker.mcap", "2.9", {"/topic": 10, "/rosout": 10}),
        ("cdr_test_0.mcap", "0", {"/test_topic": 3, "/array_topic": 4}),
    ],
)
def test_rosbag2s_own_bags_give_bundles_that_every_command_reads(tmp_path, test_data, name, at, counts):
    (row,) = cli_json("cut", test_data / "bags" / name, "--at", at, "--out", tmp_path)
    assert {c.topic: c.count for c in open_bundle(row["path"]).manifest.channels if c.count} == counts
    assert cli_json("verify", row["path"])["ok"]
    assert cli_json("timeline", row["path"])["onsets"] == []
    for command, *more in (("report",), ("view",), ("export", "--by", "channel")):
        cli(command, row["path"], "--out", tmp_path / command, *more)
        assert any((tmp_path / command).iterdir())
    assert ("Hello, world! 9" in next(tmp_path.glob("report/*.html")).read_text()) == ("/topic" in counts)
