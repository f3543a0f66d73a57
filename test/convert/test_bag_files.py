"""Whatever a writer leaves behind is cut in full, with every message once."""

import random
import shutil
import struct

import pytest
import yaml
import zstandard
from mcap.reader import make_reader
from mcap.writer import CompressionType, IndexType

from g1_common.errors import G1Error
from g1_flight_recorder.bundle import open_bundle, verify
from g1_flight_recorder.convert.bags.bag import open_bag
from g1_flight_recorder.convert.bags.files import is_bag
from support.bags import IMU, add_rows, cut, fall, moved, open_db3, ticks, trips, write_db3, write_mcap
from support.bundles import WALL_NS, S

# Three seconds before the fall at 6 s, and two after it.
WINDOW = list(range(151, 401))
NO_SUMMARY = {
    "index_types": IndexType.NONE,
    "repeat_channels": False,
    "repeat_schemas": False,
    "use_statistics": False,
    "use_summary_offsets": False,
}


def shuffled(messages, together=1):
    groups = [messages[start : start + together] for start in range(0, len(messages), together)]
    random.Random(0).shuffle(groups)
    return [message for group in groups for message in group]


def read_all(path):
    with open_bag(path) as bag:
        found = [m for each in bag.recordings for batch in each.batches(bag.topics) for m in batch]
        return [(topic.name, payload, time_ns) for time_ns, topic, payload in found]


def chunks(path):
    with path.open("rb") as file:
        return make_reader(file).get_summary().chunk_indexes


def files_of(folder):
    return {path.name: (path.read_bytes(), path.stat().st_mtime_ns) for path in folder.iterdir()}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("messages", "options"),
    [
        (fall(), {"index_types": IndexType.CHUNK}),
        (fall(), NO_SUMMARY),
        (fall(), {"use_chunking": False}),
        (fall(), {"compression": CompressionType.LZ4}),
        (fall(), {"compression": CompressionType.ZSTD, "enable_crcs": False}),
        (fall()[::-1], {}),
        (shuffled(fall()), {}),
        (shuffled(fall(), 25), {}),
        (fall(topic="/other") + fall(), {}),
    ],
    ids=["no index", "no summary", "no chunks", "lz4", "zstd", "backwards", "shuffled", "shuffled chunks", "by topic"],
)
def test_any_valid_mcap_is_cut_in_full(tmp_path, messages, options):
    result = cut(write_mcap(tmp_path / "walk.mcap", messages, **options))
    assert (trips(result), ticks(result)) == ([("base_tilt", 6)], WINDOW)
    assert "clock" not in result.said and "closed" not in result.said


@pytest.mark.slow
@pytest.mark.parametrize("zeros", [0, 20_000], ids=["killed", "power cut"])
@pytest.mark.parametrize("options", [{}, {"use_chunking": False}], ids=["chunks", "no chunks"])
def test_an_mcap_that_ends_anywhere_gives_each_whole_message(tmp_path, options, zeros):
    messages = [(topic, payload + b"\1", log_ns) for topic, payload, log_ns in fall(5, 7)]
    whole = write_mcap(tmp_path / "whole.mcap", messages, **options).read_bytes()
    ends = [whole.index(payload) + len(payload) for _, payload, _ in messages]
    for size in (*random.Random(1).sample(range(ends[1], len(whole)), 40), ends[-1] + 20):
        (tmp_path / "torn.mcap").write_bytes(whole[:size] + bytes(zeros))
        assert read_all(tmp_path / "torn.mcap") == messages[: sum(end <= size for end in ends)], size


@pytest.mark.parametrize("compression", [CompressionType.ZSTD, CompressionType.LZ4])
def test_the_last_file_of_a_killed_recorder_is_read_and_its_end_is_said(tmp_path, compression):
    bag = write_mcap(tmp_path / "bag/run_0.mcap", fall(0, 5)).parent
    last = write_mcap(bag / "run_1.mcap", fall(5, 10), compression=compression)
    chunk = next(chunk for chunk in chunks(last) if chunk.message_start_time > WALL_NS + 7 * S)
    last.write_bytes(last.read_bytes()[: chunk.chunk_start_offset + 70])
    (bag / "run_2.mcap").touch()
    before, end = files_of(bag), (chunk.message_start_time - WALL_NS) * 50 // S
    result = cut(bag)
    assert (trips(result), ticks(result)) == ([("base_tilt", 6)], list(range(151, end)))
    assert (
        f"run_1.mcap was never closed. Its complete messages were read, and they end at {(end - 1) / 50:.3f}"
        in result.said
    )
    assert "run_2.mcap is left out: it is empty" in result.said
    assert any("never closed" in remark for remark in open_bundle(result.bundles[0].path).manifest.remarks)
    assert files_of(bag) == before


@pytest.mark.parametrize(("offset", "damage"), [(400, b"\xff" * 8), (0, bytes(60)), (1, b"\xff" * 8)])
def test_a_damaged_chunk_costs_only_itself_and_is_no_silence_of_the_robot(tmp_path, offset, damage):
    path = write_mcap(tmp_path / "walk.mcap", fall())
    chunk, data = chunks(path)[3], bytearray(path.read_bytes())
    data[chunk.chunk_start_offset + offset : chunk.chunk_start_offset + offset + len(damage)] = damage
    path.write_bytes(data)
    result = cut(path)
    assert (trips(result), ticks(result)) == ([("base_tilt", 6)], WINDOW)
    assert "walk.mcap is damaged from 1." in result.said


def test_a_hole_in_a_file_with_no_chunks_costs_only_the_messages_in_it(tmp_path):
    path = write_mcap(tmp_path / "walk.mcap", fall(), use_chunking=False)
    path.write_bytes(path.read_bytes()[:16384] + bytes(8192) + path.read_bytes()[24576:])
    result = cut(path)
    assert trips(result) == [("base_tilt", 6)] and ticks(result) == WINDOW and "is damaged from 0." in result.said


def test_rows_in_a_wal_file_are_read_and_the_bag_is_not_changed(tmp_path):
    database = open_db3(tmp_path / "live/run_0.db3", {"/imu": IMU}, wal=True)
    add_rows(database, fall())
    bag = shutil.copytree(tmp_path / "live", tmp_path / "a bag?#%20")
    database.close()
    before, result = files_of(bag), cut(bag)
    assert ticks(result) == WINDOW and "end at 9.980 s" in result.said
    assert files_of(bag) == before


@pytest.mark.slow
def test_a_database_that_is_cut_off_or_lacks_a_page_gives_the_other_rows(tmp_path):
    messages = fall()
    whole = write_db3(tmp_path / "whole.db3", messages).read_bytes()
    pages = [whole.index(payload) // 4096 for _, payload, _ in messages]
    (tmp_path / "short.db3").write_bytes(whole[: pages[450] * 4096])
    assert read_all(tmp_path / "short.db3") == messages[: pages.index(pages[450])]
    assert "never closed" in cut(tmp_path / "short.db3").said
    (tmp_path / "hole.db3").write_bytes(whole[: pages[60] * 4096] + bytes(4096) + whole[(pages[60] + 1) * 4096 :])
    assert read_all(tmp_path / "hole.db3") == [m for m, page in zip(messages, pages, strict=True) if page != pages[60]]
    result = cut(tmp_path / "hole.db3")
    assert trips(result) == [("base_tilt", 6)] and "hole.db3 is damaged" in result.said


def listing(*names):
    return yaml.safe_dump({"rosbag2_bagfile_information": {"relative_file_paths": names}})


@pytest.mark.parametrize("text", ["", "\0\0\0", "rosbag2_bagfile_information:\n  vers", listing("bag/run_0.db3")])
def test_metadata_that_is_empty_torn_or_short_costs_nothing(tmp_path, text):
    for number, span in enumerate(((0, 5), (5, 10))):
        write_db3(tmp_path / f"bag/run_{number}.db3", fall(*span))
    (tmp_path / "bag/metadata.yaml").write_text(text)
    assert ticks(cut(tmp_path / "bag")) == WINDOW


def test_a_missing_file_is_named_and_is_no_silence_of_the_robot(tmp_path):
    bag = write_mcap(tmp_path / "bag/run_0.mcap", fall(0, 1)).parent
    write_mcap(bag / "run_2.mcap", fall(2.5, 10))
    (bag / "metadata.yaml").write_text(listing("run_0.mcap", "run_1.mcap", "run_2.mcap"))
    result = cut(bag)
    assert trips(result) == [("base_tilt", 6)] and "lists run_1.mcap, which the directory lacks" in result.said


def test_a_silence_at_a_split_is_the_robots(tmp_path):
    write_mcap(tmp_path / "bag/run_0.mcap", fall(0, 2))
    write_mcap(tmp_path / "bag/run_1.mcap", fall(4, 5))
    assert trips(cut(tmp_path / "bag")) == [("stale_sensor", 2.2)]


@pytest.mark.parametrize("start_ns", [WALL_NS, S], ids=["wall", "simulated"])
def test_copies_count_once_and_a_message_that_was_sent_twice_counts_twice(tmp_path, start_ns):
    messages = fall(start_ns=start_ns)
    messages.insert(300, messages[300])
    bag = write_mcap(tmp_path / "bag/run_0.mcap", messages[:250]).parent
    data = write_mcap(bag / "run_1.mcap", messages[250:]).read_bytes()
    (bag / "run_1.mcap.zstd").write_bytes(zstandard.compress(data))
    (bag / "run_1.mcap").write_bytes(data[: len(data) // 2])  # `ros2 bag play` was stopped while it unpacked.
    (bag / "._run_0.mcap").write_bytes(b"\0\5\x16\7 what macOS adds")
    shutil.copy(bag / "run_0.mcap", bag / "run_0 (copy).mcap")
    write_db3(bag / "converted.db3", messages)
    result = cut(bag)
    assert (trips(result), ticks(result)) == ([("base_tilt", 6)], sorted([*WINDOW, 300]))
    assert "counted once" in result.said and "._" not in result.said


def test_a_copy_with_fewer_topics_counts_once(tmp_path):
    write_mcap(tmp_path / "bag/filtered.mcap", fall())
    write_mcap(tmp_path / "bag/whole.mcap", fall() + fall(0, 10.1, topic="/other"))
    result = cut(tmp_path / "bag")
    assert (trips(result), ticks(result)) == ([("base_tilt", 6)], WINDOW)


def test_equal_messages_on_both_sides_of_a_split_are_no_copies(tmp_path):
    write_mcap(tmp_path / "bag/run_0.mcap", fall(0, 5.02, start_ns=S))
    write_mcap(tmp_path / "bag/run_1.mcap", fall(5, 10, start_ns=S))
    assert ticks(cut(tmp_path / "bag")) == sorted([*WINDOW, 250])


def test_two_recorders_with_topics_of_their_own_make_one_recording(tmp_path):
    write_mcap(tmp_path / "bag/robot.mcap", fall())
    write_mcap(tmp_path / "bag/laptop.mcap", fall(topic="/other"))
    result = cut(tmp_path / "bag", all_topics=True)
    assert ticks(result) == ticks(result, "/other") == WINDOW


def test_two_simulated_runs_in_one_folder_stay_apart(tmp_path):
    write_mcap(tmp_path / "bag/a.mcap", fall(at_s=8, start_ns=0))
    write_mcap(tmp_path / "bag/b.mcap", fall(at_s=6, start_ns=0))
    assert trips(cut(tmp_path / "bag")) == [("base_tilt", 8), ("base_tilt", 16)]


def test_messages_that_are_compressed_one_by_one_need_no_metadata(tmp_path):
    packed = [(topic, zstandard.compress(payload), log_ns) for topic, payload, log_ns in fall()]
    assert ticks(cut(write_db3(tmp_path / "run_0.db3", packed))) == WINDOW


@pytest.mark.slow
@pytest.mark.parametrize("by_s", [-WALL_NS / S, -400 * 86_400, 2, 3600], ids=["unset", "a year behind", "2 s", "1 h"])
def test_a_clock_that_is_set_inside_the_pre_window_costs_nothing(tmp_path, by_s):
    result = cut(write_mcap(tmp_path / "walk.mcap", moved(fall(0, 5), by_s) + fall(5, 10)))
    assert trips(result) == [("base_tilt", 6)] and set(ticks(result)) >= set(WINDOW)
    assert ticks(result) == sorted(set(ticks(result))) and "the recorder's clock jumps" in result.said
    bundle = open_bundle(result.bundles[0].path)
    assert bundle.manifest.trigger.wall_time == "2026-12-23T04:26:46.000Z" and verify(bundle).ok


def test_messages_from_before_the_first_simulated_time_are_no_silence(tmp_path):
    result = cut(write_mcap(tmp_path / "sim.mcap", fall(0, 0.02, start_ns=0) * 3 + fall(start_ns=500 * S)))
    assert (trips(result), ticks(result)) == ([("base_tilt", 6)], WINDOW)
    assert open_bundle(result.bundles[0].path).evidence.incident.t0_ns == 506 * S


def test_a_simulator_that_starts_over_gives_an_incident_for_each_run(tmp_path):
    latched = (IMU, "ros2msg", "", "cdr", "- {reliability: reliable, durability: transient_local}")
    messages = fall(0, 0.02, start_ns=0, topic="/about") + fall(at_s=6, start_ns=0) + fall(at_s=4, start_ns=0)
    result = cut(write_mcap(tmp_path / "sim.mcap", messages, {"/about": latched}), all_topics=True)
    assert (trips(result), ticks(result)) == ([("base_tilt", 6), ("base_tilt", 14)], WINDOW)
    later = open_bundle(result.bundles[1].path)
    assert later.evidence.incident.t0_ns == 4 * S and len(later.evidence.tracks["/about"].payloads) == 1


@pytest.mark.slow
def test_any_damage_gives_messages_or_a_clear_error(tmp_path):
    draw = random.Random(2)
    files = [
        write_mcap(tmp_path / "a.mcap", fall(5, 6), chunk_size=3000),
        write_mcap(tmp_path / "b.mcap", fall(5, 6), compression=CompressionType.ZSTD, chunk_size=3000),
        write_mcap(tmp_path / "c.mcap", fall(5, 6), use_chunking=False),
        write_db3(tmp_path / "d.db3", fall(5, 6)),
    ]
    read = 0
    for whole in [file.read_bytes() for file in files] * 25:
        data = bytearray(whole)
        for _ in range(draw.choice([1, 3, 30])):
            struct.pack_into("<H", data, draw.randrange(len(data) - 1), draw.choice([0, 0xFFFF, draw.getrandbits(16)]))
        (tmp_path / "damaged").write_bytes(data)
        try:
            read += bool(read_all(tmp_path / "damaged"))
        except G1Error as error:
            assert "damaged" in str(error)
    assert read > 50


def test_a_bundle_and_a_folder_of_bundles_are_not_taken_for_bags(tmp_path):
    bag = write_mcap(tmp_path / "bag/run_0.mcap", fall())
    (bundle,) = cut(bag.parent).bundles
    assert is_bag(bag) and is_bag(bag.parent)
    assert not any(map(is_bag, (bundle.path, bundle.path / "incident.mcap", bundle.path.parent, tmp_path / "none")))
    with pytest.raises(G1Error, match=r"It holds 1 bag.*; give one"):
        read_all(tmp_path)
