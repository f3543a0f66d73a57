"""Which profile a bag is cut by, what is said when it doesn't fit, and the options that make it fit."""

import shutil
import struct
from functools import cache

import numpy as np
import pytest

from g1_common.errors import G1Error
from g1_flight_recorder.bundle import open_bundle, verify
from g1_flight_recorder.convert import cut as cut_module
from g1_flight_recorder.convert.bags.bag import open_bag
from g1_flight_recorder.convert.cutting.guard_pass import GuardPass
from g1_flight_recorder.policy.deployments.kept import deployment_of_bundle
from g1_flight_recorder.profile import load_profile, parse_profile
from g1_flight_recorder.safety.watch import run_guards
from support import real_go2
from support.bags import TILT, cut, fall, moved, ticks, trips, write_db3, write_mcap
from support.bundles import WALL_NS, definition, wire_messages
from support.commands import cli, cli_json

pytestmark = pytest.mark.slow

G1 = {"/lowstate": "unitree_hg/msg/LowState", "/lowcmd": "unitree_hg/msg/LowCmd"}


@cache
def g1_fall():
    return list(wire_messages(4, rate_hz=50, fall_from_s=3, start_ns=WALL_NS))


def g1_bag(path, names=None, mode=5):
    names = names or {topic: topic for topic in G1}
    messages = [
        (names[topic], payload[:13] + bytes([mode]) + payload[14:] if topic == "/lowstate" else payload, log_ns)
        for topic, payload, log_ns in g1_fall()
        if topic in names
    ]
    return write_db3(path, messages, {names[topic]: G1[topic] for topic in names})


def go_bag(path, slots):
    state = bytearray(b"\0\1" + bytes(real_go2.STATE_BYTES - 2))
    for slot in slots:
        struct.pack_into("<f", state, 84 + 48 * slot, 0.5)
    messages = [("/lowstate", bytes(state), log_ns) for _, _, log_ns in fall(0, 0.5)]
    return write_db3(path, messages, {"/lowstate": "unitree_go/msg/LowState"})


@pytest.mark.parametrize(("mode", "name"), [(5, "g1_29dof"), (4, "g1_23dof"), (0, "g1_29dof")])
def test_a_g1s_profile_follows_from_its_mode_machine(tmp_path, mode, name):
    result = cut(g1_bag(tmp_path / "a.db3", mode=mode), None)
    assert (result.profile_name, trips(result)) == (name, [("base_tilt", 3.5)])


def test_a_go2_and_an_h1_are_told_apart_by_their_motors(tmp_path):
    assert cut(go_bag(tmp_path / "a.db3", range(12)), None).profile_name == "go2"
    assert cut(go_bag(tmp_path / "b.db3", {*range(20)} - {9}), None).profile_name == "h1"
    with pytest.raises(G1Error, match="No shipped profile fits"):
        cut(go_bag(tmp_path / "wheeled.db3", range(16)), None)


def test_a_real_go2s_bag_needs_no_definitions_and_no_profile(tmp_path, test_data, monkeypatch):
    monkeypatch.delenv("AMENT_PREFIX_PATH", raising=False)
    recorded = real_go2.recording(test_data / "go2/test_1")
    types = {"/lowstate": "unitree_go/msg/LowState", "/lowcmd": "unitree_go/msg/LowCmd"}
    result = cut(write_db3(tmp_path / "go2_0.db3", real_go2.messages(recorded), types), None, at=[8])
    angles = open_bundle(result.bundles[0].path).signals["joint_position"]
    inside = np.abs(recorded.state_ns - real_go2.START_NS - 7.5e9) <= 2.5e9
    assert angles.labels[:2] == ("FR_hip_joint", "FR_thigh_joint")
    np.testing.assert_array_equal(angles.values, recorded.states[inside, 0].astype(np.float32))


@pytest.mark.parametrize(
    ("names", "profile", "said"),
    [
        ({"/lowcmd": "/lowcmd"}, "g1_29dof", "no message on /lowstate"),
        (
            None,
            "go2",
            "in the bag, and unitree_go/msg/LowState in the profile. Try --profile g1_29dof.",
        ),
        ({"/lowstate": "/g1/lowstate", "/lowcmd": "/g1/lowcmd"}, "g1_29dof", "Try --namespace /g1."),
        ({"/lowstate": "/lf/lowstate", "/lowcmd": "/lowcmd"}, "g1_29dof", "Try --remap /lf/lowstate:=/lowstate."),
    ],
)
def test_a_bag_without_the_robots_state_is_refused_with_what_to_try(tmp_path, names, profile, said):
    result = cli("cut", g1_bag(tmp_path / "a.db3", names), "--profile", profile, "--out", tmp_path / "out", code=2)
    assert said in result.stderr and not result.stdout and not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    "options",
    [
        ("--profile", "g1_29dof", "--namespace", "g1/"),
        ("--profile", "g1_29dof", "--remap", "/g1/lowstate:=/lowstate", "--remap", "lowcmd:=g1/lowcmd"),
        (),
    ],
)
def test_topics_under_other_names_are_cut_under_the_profiles(tmp_path, options):
    bag = g1_bag(tmp_path / "a.db3", {"/lowstate": "/g1/lowstate", "/lowcmd": "/g1/lowcmd"})
    (row,) = cli_json("cut", bag, *options, "--out", tmp_path / "out")
    counts = {channel.topic: channel.count for channel in open_bundle(row["path"]).manifest.channels}
    assert row["first_reason"] == "base_tilt" and counts["/lowstate"] > 170 and counts["/lowcmd"] > 80
    assert "base_tilt" in row["examined"] and "battery" in row["not_examined"]


def test_a_namespace_keeps_another_robots_topics_out(tmp_path):
    result = cut(write_mcap(tmp_path / "a.mcap", fall(at_s=2) + fall(topic="/two/imu")), namespace="two")
    assert (trips(result), len(ticks(result))) == ([("base_tilt", 6)], 250)


def test_a_missing_input_is_no_all_clear_but_costs_no_incident(tmp_path):
    profile = parse_profile(
        {"channels": [{"topic": "/imu"}, {"topic": "/odom"}], "guards": {"base_tilt": {}, "base_height": {}}}, ""
    )
    with pytest.raises(G1Error, match=r"base_height.*no message on /odom"):
        cut(write_mcap(tmp_path / "calm.mcap", fall(0, 2)), profile)
    result = cut(write_mcap(tmp_path / "fall.mcap", fall()), profile)
    assert trips(result) == [("base_tilt", 6)] and "no message on /odom" in result.said


def test_messages_that_the_guards_could_not_decode_are_counted(tmp_path):
    messages = [
        (topic, payload[: 40 if tick in (20, 30) else None], ns) for tick, (topic, payload, ns) in enumerate(fall(0, 2))
    ]
    assert "skipped 2 messages of /imu" in cut(write_mcap(tmp_path / "a.mcap", messages)).said


def test_a_sensor_that_dies_for_good_while_other_topics_go_on_trips(tmp_path):
    assert trips(cut(write_mcap(tmp_path / "a.mcap", fall(0, 4) + fall(topic="/other")))) == [("stale_sensor", 4.2)]


def test_the_robots_tick_tells_a_step_of_the_clock_from_a_silence(tmp_path):
    early, late = g1_fall()[:150], g1_fall()[150:]
    stepped = cut(write_db3(tmp_path / "a.db3", early + moved(late, 30), G1), load_profile("g1_29dof"))
    assert trips(stepped) == [("base_tilt", 3.5)] and "clock jumps by +30" in stepped.said
    silent = cut(write_db3(tmp_path / "b.db3", early[:50] + late, G1), load_profile("g1_29dof"))
    assert trips(silent)[0][0] in ("stale_sensor", "deadline_miss") and "clock" not in silent.said


def test_cut_finds_the_trips_that_the_guards_find_live(tmp_path):
    gaps_s = {"/lowcmd": [(0.5, 0.8), (1.9, 2.4)], "/lowstate": [(1.9, 2.4)]}
    messages = [m for m in g1_fall() if not any(a < (m[2] - WALL_NS) / 1e9 < b for a, b in gaps_s[m[0]])]
    profile, start_ns = load_profile("g1_29dof"), messages[0][2]
    live = run_guards(profile, ((t, G1[t], definition(G1[t]), payload, ns - start_ns) for t, payload, ns in messages))
    with open_bag(write_db3(tmp_path / "a.db3", messages, G1)) as bag:
        found = GuardPass(bag, profile, lambda *_: None).trips(bag.recordings[0])
    assert [(trip.reason, trip.time_ns) for trip in found] == [(e.guard, e.time_ns) for e in live if e.tripped]
    assert [trip.reason for trip in found] == ["deadline_miss", "stale_sensor", "base_tilt"]


def test_pre_and_post_set_the_window(tmp_path):
    bag = write_mcap(tmp_path / "a.mcap", fall())
    (row,) = cli_json("cut", bag, "--at", "6", "--pre", "5", "--post", "0.5", "--out", tmp_path / "out")
    time_s = open_bundle(row["path"]).signals["tilt"].time_s
    assert (time_s[0], time_s[-1]) == (-4.98, 0.5)


@pytest.mark.parametrize("start_ns", [WALL_NS, 0], ids=["wall", "simulated"])
def test_cutting_twice_gives_the_same_incident(tmp_path, start_ns):
    bag = write_mcap(tmp_path / "a.mcap", fall(start_ns=start_ns))
    (first,), (again,) = cut(bag).bundles, cut(shutil.copy(bag, tmp_path / "copy.mcap")).bundles
    assert (again.path, first.existed, again.existed) == (first.path, False, True)
    assert cut(bag, pre_s=5).bundles[0].path != first.path
    (first.path / "incident.mcap").write_bytes(b"damaged")
    (anew,) = cut(bag).bundles
    assert verify(anew.path).ok and (first.path / "incident.mcap").read_bytes() == b"damaged"


def test_deploy_keeps_the_deployment_where_the_bundle_finds_it(tmp_path, test_data):
    folder = shutil.copytree(test_data / "policies/unitree_rl_lab", tmp_path / "walk")
    (row,) = cli_json("cut", g1_bag(tmp_path / "a.db3"), "--deploy", folder, "--out", tmp_path / "out")
    shutil.rmtree(folder)
    assert deployment_of_bundle(open_bundle(row["path"])).name == "walk"


def test_a_quiet_run_is_cut_whole_up_to_the_limit(tmp_path, monkeypatch):
    bag = write_mcap(tmp_path / "a.mcap", fall(at_s=99))
    result = cut(bag, TILT, whole_if_quiet=True)
    assert (trips(result), ticks(result)) == ([("whole_run", 10)], list(range(500)))
    assert verify(result.bundles[0].path).ok
    monkeypatch.setattr(cut_module, "MAX_WHOLE_RUN_S", 4.0)
    result = cut(bag, TILT, whole_if_quiet=True)
    assert ticks(result) == list(range(300, 500)) and "Only 6.0 s to 10.0 s" in result.said


@pytest.mark.slow
def test_a_bag_is_one_incident_whatever_its_deployment_and_the_latest_one_holds(tmp_path, test_data):
    bag, out, names = g1_bag(tmp_path / "a.db3"), tmp_path / "out", []
    for given in (None, "unitree_rl_lab", "unitree_rl_mjlab", None):
        cli("cut", bag, "--out", out, *(("--deploy", test_data / "policies" / given) if given else ()))
        names += [row["policy"] for row in cli_json("ls", out)]
    assert names == [None, "unitree_rl_lab", "unitree_rl_mjlab", "unitree_rl_mjlab"]
    cli("export", out, "--with-policy", "--out", tmp_path / "a.zip")
    assert deployment_of_bundle(open_bundle(tmp_path / "a.zip")).name == "unitree_rl_mjlab"


def test_ls_calls_a_short_bag_short_and_drops_the_guards_note_for_a_known_cause(tmp_path):
    (bundle,) = cut(write_mcap(tmp_path / "a.mcap", fall()), pre_s=20).bundles
    assert cli_json("ls", bundle.path)[0]["failed_gates"] == ["pre_window_completeness"]
    text = cli("ls", bundle.path).stdout
    assert ("short bag" in text, "FAILED" in text, "tilt is" in text) == (True, False, True)
    assert cli("label", bundle.path, "--cause", "push").stdout.startswith(f"Labelled {bundle.path}:")
    assert "NOTE" not in cli("ls", bundle.path).stdout


def test_ls_still_fails_a_short_bag_in_which_a_required_topic_begins_later(tmp_path):
    messages = [each for each in g1_fall() if each[0] == "/lowcmd" or each[2] > WALL_NS + 2 * 10**9]
    (bundle,) = cut(write_db3(tmp_path / "a.db3", messages, G1), None, pre_s=20).bundles
    assert "pre_window_completeness" in cli("ls", bundle.path).stdout


@pytest.mark.parametrize(("max_rate_hz", "count"), [(50, 100), (10, 20)])
def test_a_topic_is_thinned_to_its_limit_but_not_for_its_jitter(tmp_path, max_rate_hz, count):
    messages = [(topic, data, ns - 10**5 * (tick % 2)) for tick, (topic, data, ns) in enumerate(fall(0, 2)[:100])]
    profile = parse_profile({"channels": [{"topic": "/imu", "max_rate_hz": max_rate_hz}]}, "")
    assert len(ticks(cut(write_mcap(tmp_path / "a.mcap", messages), profile, at=[1]))) == count
