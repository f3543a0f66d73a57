"""What the manifest says of a channel that misbehaves, and that the others are unharmed."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from g1_flight_recorder.bundle import verify
from g1_flight_recorder.bundle.evidence import plain_rows
from g1_flight_recorder.bundle.streams import split_streams
from g1_flight_recorder.cdr.encode import encode
from support.rig import IMU, MS, STEPS, TICK_NS, Rig, S, channel, imu, step

TEXT = {"topic": "/text", "type": "std_msgs/String", "max_bytes": 2000}


def text(data):
    return encode("std_msgs/String", data=data)


def texts(bundle):
    return [message.data for message in bundle.evidence.tracks["/text"].source.messages]


def test_oversize_and_undecodable_messages_are_counted_and_harm_nothing_else(tmp_path):
    rig = Rig(tmp_path, channels=[IMU, TEXT])
    rig.run(4)
    for payload in (text("a"), text("x" * 5000), b"\0\1\0\0\xff\xff\xff\x7f", text("b")):
        rig.publish("/text", payload)
    rig.run(0.1)
    rig.freeze()
    bundle = rig.finish()
    record = channel(bundle, "/text")
    assert (record.count, record.drops.oversize, record.undecodable, record.lost) == (3, 1, 1, 1)
    assert (texts(bundle), len(record.problems)) == (["a", "b"], 2)
    assert (channel(bundle, "/imu").count, verify(bundle).ok) == (250, True)


def test_a_byte_bound_that_cuts_the_window_is_counted_and_fails_the_gate(tmp_path):
    bundle = Rig(tmp_path, channels=[IMU | {"max_bytes": 100 * (len(imu(S)) + 64)}]).incident()
    record = channel(bundle, "/imu")
    assert (record.count, record.drops.byte_bound, record.lost) == (200, 50, 50)
    assert "max_bytes pushed out 50" in verify(bundle).gates["pre_window_completeness"].detail


def test_a_flood_in_the_post_window_is_bounded_and_counted(tmp_path):
    rig = Rig(tmp_path, channels=[TEXT])
    rig.run(1)
    rig.freeze()
    record = channel(rig.finish(lambda: rig.publish("/text", text("x" * 500))), "/text")
    assert (record.count, record.drops.byte_bound, record.lost) == (10, 90, 90)


def test_thinning_is_neither_loss_nor_a_gap(tmp_path):
    bundle = Rig(tmp_path, channels=[IMU | {"max_rate_hz": 10}]).incident()
    record = channel(bundle, "/imu")
    assert (record.count, record.thinned, record.lost, record.gaps, verify(bundle).ok) == (50, 200, 0, [], True)


def test_a_source_without_sequence_numbers_has_no_known_loss(tmp_path):
    rig = Rig(tmp_path, channels=[IMU])
    assert channel(rig.incident(lambda: rig.publish("/imu", imu(rig.now_ns), sequence=0)), "/imu").lost is None


def test_loss_across_the_edges_counts_only_inside_the_window(tmp_path):
    rig = Rig(tmp_path, channels=[IMU])
    t0_ns = rig.now_ns + 4 * S

    def tick():
        edge = min(abs(rig.now_ns - edge_ns) for edge_ns in (t0_ns - 3 * S, t0_ns + 2 * S))
        rig.publish("/imu", imu(rig.now_ns), lose=edge <= 2 * TICK_NS)

    bundle = rig.incident(tick)
    record = channel(bundle, "/imu")
    assert (record.count, record.lost, [gap.missing for gap in record.gaps]) == (245, 5, [2, 3])
    assert verify(bundle).ok


def test_a_sensor_that_dies_leaves_a_listed_gap_to_the_end_with_its_ticks(tmp_path):
    rig = Rig(tmp_path)
    rig.run(4)
    rig.freeze()
    first = rig.now_ns // TICK_NS + 1
    bundle = rig.finish(lambda: rig.publish("/policy_step", step(rig.now_ns)))
    assert [(gap.missing, gap.ticks) for gap in channel(bundle, "/imu").gaps] == [
        (100, list(range(first, first + 100)))
    ]


def test_missing_policy_steps_are_named_by_their_ticks(tmp_path):
    rig = Rig(tmp_path, channels=[STEPS])
    rig.run(4)
    first = rig.now_ns // TICK_NS + 1
    rig.run(0.06, lambda: None)
    rig.run(1)
    rig.freeze()
    assert [gap.ticks for gap in channel(rig.finish(), "/policy_step").gaps] == [[first, first + 1, first + 2]]


@pytest.mark.parametrize("optional", [False, True])
def test_a_silent_channel_with_no_rate_passes_and_is_named_if_it_is_required(tmp_path, optional):
    bundle = Rig(tmp_path, channels=[IMU, TEXT | {"optional": optional}]).incident()
    gate = verify(bundle).gates["pre_window_completeness"]
    assert (gate.status, f"no message came on {TEXT['topic']}." in gate.detail) == ("pass", not optional)


@pytest.mark.parametrize(("optional", "failed"), [(False, ["pre_window_completeness"]), (True, [])])
def test_only_an_optional_periodic_channel_may_be_silent(tmp_path, optional, failed):
    bundle = Rig(tmp_path, channels=[IMU, TEXT | {"rate_hz": 5, "optional": optional}]).incident()
    assert verify(bundle).failed == failed


def test_a_restart_of_the_publisher_is_said_and_is_not_loss(tmp_path):
    rig = Rig(tmp_path, channels=[IMU])
    rig.run(4)
    rig.sequences.clear()
    rig.describe("/imu", publishers=2)
    rig.freeze()
    record = channel(rig.finish(), "/imu")
    assert (record.count, record.lost, record.sequences) == (250, 0, 2)
    assert "restart" in record.problems[0]


@given(st.lists(st.booleans(), min_size=4, max_size=200), st.integers(1, 300), st.integers(1, 300))
def test_two_publishers_are_never_loss_however_they_interleave(turns, first, second):
    counters, numbers = [first, second], []
    for turn in [False, True, *turns, False, True]:
        numbers.append(counters[turn])
        counters[turn] += 1
    rows = plain_rows([row * MS for row in range(len(numbers))], numbers)
    assert split_streams(rows, several_publishers=True).jumps == []


def test_a_loss_is_still_found_beside_a_second_publisher():
    numbers = [number for pair in zip(range(1, 21), range(901, 921), strict=True) for number in pair]
    times = [row * MS for row, number in enumerate(numbers) if number != 910]
    numbers.remove(910)
    assert [jump.missing for jump in split_streams(plain_rows(times, numbers), several_publishers=True).jumps] == [1]


@pytest.mark.parametrize(
    ("publishers", "sent", "kept"),
    [
        (1, [("old mode", 1), ("mode", 2)], ["mode"]),
        (2, [("map", 1), ("old mode", 40), ("mode", 41)], ["map", "mode"]),
        (3, [("left camera", 1), ("right camera", 1), ("lidar", 2)], ["left camera", "right camera", "lidar"]),
    ],
)
def test_the_latest_latched_message_of_each_publisher_is_kept_however_old(tmp_path, publishers, sent, kept):
    rig = Rig(tmp_path, channels=[IMU, TEXT], sim=False)
    rig.describe("/text", latched=True, publishers=publishers)
    for data, sequence in sent:
        rig.publish("/text", text(data), sequence=sequence)
    rig.advance(10 * 86_400 * S)
    bundle = rig.incident()
    record = channel(bundle, "/text")
    assert (texts(bundle), record.latched, record.first_ns) == (kept, len(kept), bundle.manifest.window.start_ns + 1)
    assert set(bundle.evidence.tracks["/text"].stored["window_ns"]) == {10 * S}


def test_thinning_never_drops_the_last_word_of_a_latched_channel(tmp_path):
    rig = Rig(tmp_path, channels=[IMU, TEXT | {"max_rate_hz": 1}], sim=False)
    rig.describe("/text", latched=True)
    for data in ("old", "new"):
        rig.publish("/text", text(data))
    assert texts(rig.incident()) == ["new"]


def test_two_publishers_with_the_same_numbers_do_not_fail_clock_coherence(tmp_path):
    rig = Rig(tmp_path, channels=[IMU], sim=False)
    rig.describe("/imu", publishers=2)

    def tick():
        number = rig.now_ns // TICK_NS
        for behind_ns in (0, 30 * MS)[:: 1 if number % 2 else -1]:
            rig.publish("/imu", imu(rig.now_ns - behind_ns), sequence=number)

    gate = verify(rig.incident(tick)).gates["clock_coherence"]
    assert (gate.status, "can't be told apart: /imu" in gate.detail) == ("not_checked", True)


def test_the_arbiters_reports_are_not_taken_for_the_authoritys_events(tmp_path):
    rig = Rig(tmp_path, channels=[IMU, {"topic": "/controller_event", "type": "g1_flight_recorder/GuardEvent"}])
    rig.run(4)
    rig.publish("/controller_event", encode("GuardEvent", guard="command_envelope", bit=3, state=2))
    rig.publish("/guard_event", encode("GuardEvent", guard="base_tilt", bit=5, state=2))
    rig.freeze("base_tilt", guard_bits=1 << 5)
    bundle = rig.finish()
    assert (list(bundle.manifest.guards), verify(bundle).ok) == (["base_tilt"], True)
