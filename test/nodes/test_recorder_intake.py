"""A real recorder on each transport: any topic, any publisher. These assert sequences, never counts."""

import itertools

import numpy as np
import pytest
from diagnostic_msgs.msg import DiagnosticArray
from rclpy.qos import QoSProfile, ReliabilityPolicy
from std_msgs.msg import Int64, String

from g1_flight_recorder.bundle import verify
from g1_flight_recorder.nodes._intake import Intake
from g1_flight_recorder.nodes.transport import connect
from g1_flight_recorder.profile import Channel
from support.rig import channel
from support.ros import LATCHED, RecorderProcess, probe

BEST_EFFORT = QoSProfile(depth=100, reliability=ReliabilityPolicy.BEST_EFFORT)
TOPICS = ("found", "mixed", "static", "restarted", "doubled")
PROFILE = {
    "pre_window_s": 200,  # So that a busy machine can't push a test's messages out of the window.
    "post_window_s": 0.1,
    "patterns": {"include": ["/wild/*"], "exclude": ["*/depth"]},
    "channels": [
        *({"topic": topic, "max_bytes": "200 kB"} for topic in TOPICS),
        {"topic": "gentle", "type": "std_msgs/Int64", "best_effort": True, "max_bytes": "200 kB"},
        {"topic": "absent", "type": "no_such_msgs/Thing", "max_bytes": 1000},
        {"topic": "clash", "type": "std_msgs/Int64", "max_bytes": 1000},
        {"topic": "tight", "type": "sensor_msgs/Imu", "rate_hz": 200, "max_bytes": 1000, "optional": True},
    ],
}


@pytest.fixture(scope="module")
def node(interface):
    with probe("/robot1") as node:
        yield node


@pytest.fixture(scope="module")
def recorder(node, interface, tmp_path_factory):
    node.publisher(String, "static", LATCHED, matched=False).publish(String(data="before the recorder"))
    folder = tmp_path_factory.mktemp("run")
    with RecorderProcess(node, folder, PROFILE, "-r", "__ns:=/robot1", interface=interface) as recorder:
        yield recorder


def values(bundle, topic):
    return [message.data for message in bundle.evidence.tracks[topic].source.messages]


def send(recorder, publisher, numbers):
    """Publish, and wait until the recorder has them all."""
    topic = publisher.topic_name.removeprefix("/robot1")
    before = recorder.channel(topic).received
    for number in numbers:
        publisher.publish(Int64(data=number))
    recorder.wait(lambda: recorder.channel(topic).received >= before + len(numbers), topic)


def frozen(recorder):
    return recorder.bundle(recorder.freeze().incident_id)


def test_a_type_is_found_and_messages_are_stored_in_sequence_under_the_profiles_name(node, recorder, interface):
    send(recorder, node.publisher(Int64, "found"), range(500))
    bundle = frozen(recorder)
    record, rows = channel(bundle, "/found"), bundle.evidence.tracks["/found"].stored
    assert (record.type, record.stored_as) == ("std_msgs/msg/Int64", "/recorded/found")
    assert values(bundle, "/found") == list(range(500))
    # Cyclone DDS gives no sequence numbers, so a loss is unknown there, and not 0.
    assert (record.lost, set(np.diff(rows["sequence"]))) == ((None, {0}) if interface else (0, {1}))
    assert len(set(rows["receive_ns"])) > 400, "receive times are not those of the drains"
    assert verify(bundle).ok


def test_a_best_effort_publisher_that_comes_later_is_recorded_too_and_nothing_twice(node, recorder):
    reliable = node.publisher(Int64, "mixed")
    send(recorder, reliable, range(50))
    late, counter = node.publisher(Int64, "mixed", BEST_EFFORT), itertools.count(1000)
    recorder.wait(
        lambda: recorder.channel("/mixed").received > 50, each=lambda: late.publish(Int64(data=next(counter)))
    )
    recorder.wait(lambda: reliable.get_subscription_count() == 2)
    send(recorder, reliable, range(50, 100))
    assert reliable.wait_for_all_acked()
    recorded = values(frozen(recorder), "/mixed")
    assert [value for value in recorded if value < 1000] == list(range(100))
    assert max(recorded) >= 1000 and len(set(recorded)) == len(recorded)


def test_a_message_latched_before_the_recorder_started_is_kept(recorder):
    recorder.wait(lambda: recorder.channel("/static").received)
    assert values(frozen(recorder), "/static") == ["before the recorder"]


def test_a_pattern_takes_a_topic_when_it_appears_unless_it_is_excluded(node, recorder):
    for topic in ("wild/depth", "wild/map"):
        node.publisher(String, topic, LATCHED, matched=False).publish(String(data=topic))
    recorder.wait(lambda: any(each.received for each in recorder.status.channels if each.topic == "/wild/map"))
    bundle = frozen(recorder)
    assert (values(bundle, "/wild/map"), "/wild/depth" in bundle.evidence.tracks) == (["wild/map"], False)


def test_a_best_effort_channel_never_subscribes_reliably(node, recorder):
    node.publisher(Int64, "gentle")
    recorder.wait(lambda: recorder.channel("/gentle").publishers)
    endpoints = node.node.get_subscriptions_info_by_topic("/robot1/gentle")
    assert [endpoint.qos_profile.reliability for endpoint in endpoints] == [ReliabilityPolicy.BEST_EFFORT]


def test_a_restart_and_a_second_publisher_are_said_and_are_not_loss(node, recorder, interface):
    first = node.publisher(Int64, "restarted")
    send(recorder, first, range(30))
    node.node.destroy_publisher(first)
    recorder.wait(lambda: not recorder.channel("/restarted").publishers)
    send(recorder, node.publisher(Int64, "restarted"), range(30, 60))
    pair = [node.publisher(Int64, "doubled") for _ in range(2)]
    recorder.wait(lambda: recorder.channel("/doubled").publishers == 2)
    send(recorder, pair[0], range(20))
    for number in range(20, 60):
        pair[number % 2].publish(Int64(data=number))
    recorder.wait(lambda: recorder.channel("/doubled").received == 60)
    bundle = frozen(recorder)
    for topic in ("/restarted", "/doubled"):
        record = channel(bundle, topic)
        assert (sorted(values(bundle, topic)), len(record.senders)) == (list(range(60)), 2)
        if interface:
            assert sorted(sender.count for sender in record.senders) == ([20, 40] if topic == "/doubled" else [30, 30])
        else:
            assert (record.lost, record.sequences) == (0, 2)
        assert recorder.channel(topic).lost == 0


def test_a_missing_type_and_a_wrong_one_are_said_live_and_in_the_manifest(node, recorder):
    diagnostics = node.collect(DiagnosticArray, "/diagnostics", 10)
    node.publisher(String, "clash", matched=False)
    recorder.wait(lambda: recorder.channel("/clash").problem)
    bundle = frozen(recorder)
    assert "no_such_msgs/msg/Thing is not " in channel(bundle, "/absent").problems[0]
    assert "std_msgs/msg/String, not std_msgs/msg/Int64" in channel(bundle, "/clash").problems[0]
    entries = {entry.name: entry for entry in recorder.wait(lambda: diagnostics)[-1].status}
    assert entries["/robot1/flight_recorder: /absent"].level == entries["/robot1/flight_recorder"].ERROR


def test_a_byte_bound_too_small_for_the_window_is_a_warning_at_the_start(recorder):
    assert recorder.log.index("/tight: max_bytes is 1000, too small") < recorder.log.index("To freeze")


@pytest.fixture
def transport(interface):
    with connect("intake", interface, "/robot1") as transport:
        yield transport


def test_a_publisher_that_has_gone_is_forgotten_once_no_window_can_hold_it(node, transport):
    intake = Intake(transport, Channel(topic="forgotten"), 0)

    def seen(publishers):
        node.wait(lambda: intake.publishers == publishers, each=intake.discover)
        return intake.facts.publishers_seen

    first = node.publisher(Int64, "forgotten", matched=False)
    assert seen(1) == 1
    node.node.destroy_publisher(first)
    assert seen(0) == 1
    node.publisher(Int64, "forgotten", matched=False)
    assert seen(1) == 2
    intake.memory_s = 1e-9
    intake.discover()
    assert (seen(1), len(intake.facts.senders)) == (1, 1)


def test_a_required_topic_that_nothing_publishes_is_warned_of(recorder):
    line = recorder.wait(lambda: next((line for line in recorder.log.splitlines() if "Nothing publishes" in line), ""))
    assert "/robot1/absent" in line and "/robot1/tight" not in line and "guard_event" not in line
