"""One odd topic never costs the others, and whatever is left out or can't be decoded is named."""

import struct

import pytest
from rosbags.typesys import Stores, get_typestore

from g1_common.errors import G1Error
from g1_flight_recorder.cdr.encode import encode
from g1_flight_recorder.convert.cutting import window
from g1_flight_recorder.profile import parse_profile
from support.bags import cut, fall, ticks, trips, write_db3, write_mcap
from support.bundles import MS, WALL_NS

HEAD, RULE = b"\0\1\0\0", "=" * 80
IDL = f"""{RULE}
IDL: lab/msg/Foot
#include "lab/msg/Pad.idl"
module lab {{ module msg {{
  typedef float float__2[2];
  struct Foot {{ @verbatim (language="comment", text="N") double force; sequence<lab::msg::Pad> pads; float__2 xy; }};
}}; }};
{RULE}
IDL: lab/msg/Pad
module lab {{ module msg {{ struct Pad {{ boolean down; octet raw; }}; }}; }};
"""


def each_tick(topic, payload, ticks=range(100)):
    return [(topic, payload, WALL_NS + tick * 100 * MS) for tick in ticks]


def by_time(*parts):
    return sorted((message for part in parts for message in part), key=lambda message: message[2])


def test_odd_topics_are_kept_or_named_beside_the_fall(tmp_path):
    service = f"{RULE}\nSRV: lab/srv/Stand\nbool up\n---\nbool done\n"
    odd = {
        "/walk/_action/feedback": ("lab/action/Walk_FeedbackMessage", "unknown", "", "cdr", ""),
        "/stand/_service_event": ("lab/srv/Stand_Event", "ros2msg", service, "cdr", ""),
        "/no_schema": ("", "", "", "cdr", "{{ not: yaml"),
        "/incomplete": ("lab/msg/Leg", "ros2msg", "Foot foot\n", "cdr", "5"),
        "/too_short": ("lab/msg/Foot", "ros2msg", "float64[9] force\n", "cdr", ""),
        "/3d-camera/état": ("lab/msg/Flag", "ros2msg", "uint8 on\n", "cdr", ""),
        "/notes": ("Note", "jsonschema", "{}", "json", ""),
    }
    messages = by_time(fall(), *(each_tick(topic, HEAD + b"\1\0\0\0") for topic in odd))
    result = cut(write_mcap(tmp_path / "walk.mcap", messages, odd), all_topics=True)
    assert trips(result) == [("base_tilt", 6)] and len(ticks(result)) == 250
    for topic in list(odd)[:5]:
        assert len(result.tracks[topic].payloads) == 50
        assert f"{topic}: 50 of a window's 50 messages are kept but can't be decoded" in result.said
    assert result.tracks["/_3d_camera/_tat"].source.columns["on"].tolist() == [1] * 50
    assert "/3d-camera/état is called /_3d_camera/_tat" in result.said
    assert "/notes is left out: its encoding is json" in result.said


def test_a_camera_that_overfills_the_window_gives_way(tmp_path, monkeypatch):
    channels = {"/camera": ("lab/msg/Image", "ros2msg", "uint8[5000] data\n", "cdr", "")}
    bag = write_mcap(tmp_path / "a.mcap", by_time(fall(), each_tick("/camera", HEAD + bytes(5000))), channels)
    monkeypatch.setattr(window, "MAX_WINDOW_BYTES", 200_000)
    result = cut(bag, all_topics=True)
    assert len(ticks(result)) == 250 and not result.tracks["/camera"].payloads and "/camera is left out" in result.said
    monkeypatch.setattr(window, "MAX_WINDOW_BYTES", 50_000)
    with pytest.raises(G1Error, match="most of it on /imu"):
        cut(bag)


def test_a_bag_with_no_cdr_is_refused_with_its_topics_encoding(tmp_path):
    bag = write_mcap(tmp_path / "a.mcap", each_tick("/notes", b"{}"), {"/notes": ("", "", "", "json", "")})
    with pytest.raises(G1Error, match="/notes is left out: its encoding is json"):
        cut(bag, None, at=[1])


def test_a_type_that_is_defined_in_idl_is_decoded(tmp_path):
    payload = HEAD + struct.pack("<dI?Bxx2f", 100, 1, True, 7, 1.5, 2.5)
    bag = write_mcap(
        tmp_path / "a.mcap", each_tick("/foot", payload), {"/foot": ("lab/msg/Foot", "ros2idl", IDL, "cdr", "")}
    )
    columns = cut(bag, None, at=[5]).tracks["/foot"].source.columns
    assert (columns["force"][0], columns["pads.raw"][0].tolist(), columns["xy"][0].tolist()) == (100, [7], [1.5, 2.5])


def test_each_message_is_read_by_its_own_files_definition(tmp_path):
    for number, (text, numbers) in enumerate(
        [("float64 force\n", [100]), ("float64 force # N\n", [100]), ("float64 heat\nfloat64 force\n", [35, 100])]
    ):
        messages = each_tick(
            "/foot", HEAD + struct.pack(f"<{len(numbers)}d", *numbers), range(number * 40, number * 40 + 40)
        )
        write_mcap(
            tmp_path / f"bag/run_{number}.mcap", messages, {"/foot": ("lab/msg/Foot", "ros2msg", text, "cdr", "")}
        )
    result = cut(tmp_path / "bag", None, at=[6.5])
    forces = [result.tracks[topic].source.columns["force"].tolist() for topic in ("/foot", "/foot/definition_2")]
    assert forces == [[100] * 44, [100] * 6]
    guard = {"name": "light", "topic": "/foot", "field": "force", "min": 50}
    result = cut(tmp_path / "bag", parse_profile({"channels": [{"topic": "/foot"}], "guards": {"custom": [guard]}}, ""))
    assert (result.bundles, result.examined) == ([], ["light"])


@pytest.mark.parametrize(("store", "more"), [(Stores.ROS2_HUMBLE, ()), (Stores.ROS2_JAZZY, (0.25,))])
def test_a_bag_with_no_definitions_gets_the_release_that_its_messages_fit(tmp_path, store, more):
    kind, known = "sensor_msgs/msg/Range", get_typestore(store)
    header = known.types["std_msgs/msg/Header"](known.types["builtin_interfaces/msg/Time"](1, 2), "foot")
    payload = bytes(known.serialize_cdr(known.types[kind](header, 0, 0.1, 0.02, 4.0, 1.5, *more), kind))
    result = cut(write_db3(tmp_path / "a.db3", each_tick("/range", payload), {"/range": kind}), None, at=[5])
    source = result.tracks["/range"].source
    assert source.columns["range"].tolist() == [1.5] * 50
    assert ("variance" in source.schema.field_names) == bool(more)


def test_an_empty_message_keeps_its_times(tmp_path):
    channels = {"/button": ("std_msgs/msg/Empty", "ros2msg", "", "cdr", "")}
    result = cut(write_mcap(tmp_path / "a.mcap", each_tick("/button", HEAD + b"\0"), channels), None, at=[5])
    assert len(result.tracks["/button"].source.time_ns) == 50 and not result.notes


def test_every_static_transform_is_kept_though_the_bag_lists_one_publisher(tmp_path):
    static = [
        ("/tf_static", encode("tf2_msgs/TFMessage", transforms=[{"child_frame_id": link}]), WALL_NS + number)
        for number, link in enumerate(("camera", "lidar", "imu"))
    ]
    channels = {"/tf_static": ("tf2_msgs/msg/TFMessage", "", "", "cdr", "- {reliability: 1, durability: 1}")}
    result = cut(write_mcap(tmp_path / "a.mcap", static + fall(), channels), all_topics=True)
    assert list(result.tracks["/tf_static"].payloads) == [payload for _, payload, _ in static]
