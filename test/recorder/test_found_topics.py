"""Topics that patterns take: their settings, their growing rings and the budget."""

import pytest

from g1_flight_recorder.bundle import verify
from g1_flight_recorder.bundle.incident import ChannelFacts, Qos
from g1_flight_recorder.cdr.encode import definition_text, encode
from g1_flight_recorder.profile import Profile, ProfileError, load_profile, parse_profile
from g1_flight_recorder.profile.loading import with_topic_options
from g1_flight_recorder.recorder.found_topics import matching_topics
from support.recorder_services import ServiceRig
from support.rig import IMU, channel

TEXT, MIB = "std_msgs/msg/String", 1 << 20


class Rig(ServiceRig):
    def __init__(self, tmp_path, start_ns=10**10, **patterns):
        self.sizes = {}
        settings = {"pre_window_s": 1, "post_window_s": 0.4, "slack_s": 0.2, "patterns": {"include": ["*"]} | patterns}
        super().__init__(tmp_path, sim=False, channels=[IMU], start_ns=start_ns, **settings)

    def appear(self, topic, size, kind=TEXT, latched=False):
        if self.service.found.new_among([topic]):
            self.service.found.add(topic, kind, latched=latched)
        self.numbers = {each.topic: number for number, each in enumerate(self.capture.profile.recorded)}
        if topic in self.numbers:
            facts = ChannelFacts(type=TEXT, definition=definition_text(TEXT), offered=(Qos(latched=latched),))
            self.capture.describe(self.numbers[topic], facts)
            self.sizes[topic] = size

    def healthy_tick(self):
        super().healthy_tick()
        for topic, size in self.sizes.items():
            self.publish(topic, encode(TEXT, data=str(self.sequences[topic]).ljust(size)))

    def channel(self, topic):
        return self.capture.profile.recorded[self.numbers[topic]]


def counts(bundle, topic):
    return [int(message.data) for message in bundle.evidence.tracks[topic].source.messages]


def test_a_ring_grows_to_hold_its_window_and_a_topic_from_the_post_window_is_kept(tmp_path):
    rig = Rig(tmp_path)
    rig.appear("/bursty", 100)
    rig.run(1.4)
    rig.sizes["/bursty"] = 20_000
    rig.run(0.6)
    rig.freeze()
    rig.run(0.2)
    rig.appear("/late", 100_000)
    bundle = rig.finish()
    assert (counts(bundle, "/bursty"), counts(bundle, "/late")) == (list(range(50, 120)), list(range(10)))
    assert (channel(bundle, "/bursty").lost, verify(bundle).ok, rig.log) == (0, True, [])


def test_a_camera_leaves_room_for_small_topics_and_what_is_lost_is_said(tmp_path):
    rig = Rig(tmp_path, max_bytes="4 MiB")
    rig.appear("/camera", 50_000)
    rig.run(1)
    rig.appear("/small", 100)
    for number in range(8):
        rig.service.found.add(f"/more{number}", TEXT, latched=False)
    rig.run(1.2)
    rig.freeze()
    bundle, found = rig.finish(), rig.capture.buffers[4:]
    assert 3 * MIB < sum(buffer.ring.capacity + buffer.history.max_bytes for buffer in found) <= 4 * MIB
    assert (len(counts(bundle, "/small")), channel(bundle, "/camera").drops.byte_bound > 0) == (70, True)
    assert "/camera may not keep its whole window, because too little is left of the 4 MiB" in rig.log[0]
    assert any("could not be recorded" in remark and "/more3" in remark for remark in bundle.manifest.remarks)


def test_a_crash_keeps_a_grown_ring_and_the_next_run_records_the_rest_of_the_incident(tmp_path):
    rig = Rig(tmp_path)
    rig.appear("/found", 5000)
    rig.run_with_journal(2)
    rig.crash()
    again = Rig(tmp_path, start_ns=rig.now_ns)
    again.appear("/found", 5000)
    again.appear("/new", 10)
    assert again.freeze("fall", t0_ns=rig.now_ns, guard_bits=1).merged
    bundle = again.finish()
    assert (counts(bundle, "/found"), len(counts(bundle, "/new"))) == ([*range(50, 100), *range(20)], 20)


def test_a_found_topic_never_holds_its_publisher_back_and_a_camera_is_sensitive(tmp_path):
    rig = Rig(tmp_path, include=[{"topic": "/open/*", "sensitive": False, "max_rate_hz": 5}, "*"])
    for topic in ("/head", "/open/image"):
        rig.appear(topic, 10, "sensor_msgs/msg/CompressedImage")
    rig.appear("/static", 10, latched=True)
    found = [rig.channel(topic) for topic in ("/head", "/open/image", "/static")]
    assert [(c.sensitive, c.max_rate_hz, c.best_effort) for c in found] == [
        (True, None, True),
        (False, 5, True),
        (False, None, False),
    ]


def test_exclusions_also_drop_a_listed_channel_and_our_own_status_is_never_taken():
    profile = with_topic_options(load_profile("g1_29dof"), True, ["camera/*", "*/depth"], "64MB")
    topics = ["/camera/left", "/head/depth", "/tf", "/lowstate", "/recorder_status", "/rearm/_reply"]
    assert (matching_topics(profile, topics), profile.patterns.max_bytes) == (["/tf"], 64_000_000)
    assert [each.topic for each in profile.channels if "camera" in each.topic] == []


def test_all_with_no_profile_expects_no_topic():
    assert with_topic_options(load_profile(), True, [], "").expected_topics == set()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ((True, ["/camera/.*"], ""), "--exclude: .*not a regular expression"),
        ((True, [], "lots"), "--max-memory: expected a size"),
        ((False, [], "1GB"), "Give --all too"),
        ((False, ["*"], ""), "no topic to record"),
    ],
)
def test_a_wrong_option_is_named(options, message):
    with pytest.raises(ProfileError, match=message):
        with_topic_options(Profile(), *options)


def test_a_pattern_among_the_channels_is_told_where_it_goes():
    with pytest.raises(ProfileError, match=r"goes under patterns\.include"):
        parse_profile({"channels": [{"topic": "/dex3/*"}]}, "lab.yaml")
