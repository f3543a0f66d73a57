"""What the doctor makes of what it receives."""

import json
import random
import subprocess

import pytest
from sensor_msgs.msg import Imu

from g1_flight_recorder.bundle.incident import ChannelFacts, Qos
from g1_flight_recorder.doctor import computer
from g1_flight_recorder.doctor.channel_stats import ChannelStats
from g1_flight_recorder.doctor.channels import check_channel
from g1_flight_recorder.doctor.guards import check_guards
from g1_flight_recorder.doctor.processes import check_authority, check_recorder
from g1_flight_recorder.profile import load_profile, parse_profile
from g1_flight_recorder.recorder.sizing import smallest_message_bytes
from g1_flight_recorder.robots.wire import LOW_STATE
from g1_flight_recorder.safety.watch import GuardWatch
from support import unitree_types
from support.ros import probe
from support.unitree import low_state

DEFINITION = unitree_types.definition(LOW_STATE)
MS = 10**6


def g1(channel=(), **settings):
    lowstate = {"topic": "/lowstate", "type": LOW_STATE, "rate_hz": 100, "best_effort": True, **dict(channel)}
    return parse_profile({"robot": {"name": "g1_29dof"}, "channels": [lowstate], **settings}, "test")


def listen(profile, numbers=range(1, 301), period_ms=10, message=low_state, publishers=1, numbered=True, **facts):
    """Three seconds of listening."""
    known = {"type": LOW_STATE, "definition": DEFINITION, "offered": (Qos(reliable=True),), **facts}
    stats = ChannelStats(profile.channels[0], ChannelFacts(**known), publishers)
    stats.add([(message(tick=n * period_ms), n * period_ms * MS, 0, n * numbered, 0) for n in numbers])
    stats.wait_until(3000 * MS)
    return stats


def said(check):
    return " ".join(f"{finding.detail} {finding.advice}" for finding in check.findings)


def test_a_channel_as_the_profile_describes_it_is_ok():
    check = check_channel(g1(), listen(g1()), 3, {})
    assert (check.status, check.findings) == ("ok", [])
    assert (check.facts["measured_hz"], check.facts["lost"]) == (pytest.approx(100), 0)


@pytest.mark.parametrize(
    ("channel", "stats", "status", "words"),
    [
        ({}, {"numbers": range(1, 151), "period_ms": 20}, "problem", "set rate_hz: 50"),
        ({}, {"numbers": range(1, 601), "period_ms": 5}, "warning", "set rate_hz: 200"),
        ({}, {"numbers": range(1, 100)}, "problem", "silent for 2.01 s"),
        ({}, {"numbers": [n for n in range(1, 301) if n % 50 != 7]}, "warning", "6 of 300 messages were lost"),
        ({}, {"numbers": ()}, "problem", "nothing arrived"),
        ({}, {"numbers": (), "publishers": 0}, "problem", "Did you mean /lf/lowstate?"),
        ({"optional": True}, {"numbers": (), "publishers": 0}, "ok", ""),
        ({"rate_hz": 0.2}, {"numbers": [1]}, "warning", "--duration 30"),
        ({"max_bytes": 500_000}, {}, "problem", "Set max_bytes: 107"),
        ({"max_bytes": 700_000}, {}, "warning", "Its ring holds 3.2"),
        ({"max_bytes": 500_000, "max_rate_hz": 10}, {}, "ok", ""),
        ({"best_effort": False}, {}, "warning", "Set best_effort: true"),
        ({}, {"definition": DEFINITION.replace("[35]", "[20]")}, "problem", "MotorState[20]"),
        ({}, {"message": lambda tick: low_state(tick) + bytes(140)}, "problem", "have 2232 bytes"),
        ({}, {"message": lambda tick: low_state(tick)[:-8]}, "problem", "don't fit the installed"),
        ({}, {"message": lambda tick: low_state(tick, mode_pr=1)}, "warning", "mode_pr is 1"),
        ({}, {"message": lambda tick: low_state(0)}, "warning", "tick stands still"),
    ],
)
def test_what_is_wrong_with_a_channel_is_said_with_its_cure(channel, stats, status, words):
    profile = g1(channel)
    check = check_channel(profile, listen(profile, **stats), 3, {"/lf/lowstate": LOW_STATE})
    assert check.status == status
    assert words in said(check)


def test_a_lossy_link_is_not_blamed_on_the_rate():
    check = check_channel(g1(), listen(g1(), range(2, 301, 2)), 3, {})
    assert check.status == "problem"
    assert "were lost" in said(check)
    assert "rate_hz" not in said(check)


@pytest.mark.parametrize(("period_ms", "share"), [(1, 0.5), (2, 0.3), (2, 0.7)])
def test_without_sequence_numbers_the_tick_tells_a_lossy_link_from_a_slow_robot(period_ms, share):
    profile, chance = g1({"rate_hz": 1000 / period_ms, "max_bytes": "12 MB"}), random.Random(0)
    every = range(1, 3000 // period_ms)
    lossy = listen(profile, [n for n in every if chance.random() > share], period_ms, numbered=False)
    slow = listen(profile, every[::2], period_ms, numbered=False)
    lossy, slow = (check_channel(profile, stats, 3, {}) for stats in (lossy, slow))
    assert (lossy.status, "were lost" in said(lossy), "rate_hz" in said(lossy)) == ("problem", True, False)
    assert (slow.facts["lost"], "rate_hz" in said(slow)) == (0, True)


@pytest.mark.parametrize("tick_of", [lambda n: n + n % 7 // 6, lambda n: n // 5 * 5, lambda n: n * 10 // 9])
def test_a_tick_that_only_jitters_or_moves_with_a_simulators_steps_is_no_loss(tick_of):
    assert listen(g1(), range(1, 600), 1, lambda tick: low_state(tick_of(tick)), numbered=False).lost == 0


@pytest.mark.parametrize("name", ["g1_29dof", "g1_23dof", "go2", "h1"])
def test_the_shipped_rings_hold_all_of_unitrees_topics_at_its_simulators_1_khz(name):
    profile = load_profile(name)
    for channel in profile.channels:
        if (channel.type or "").startswith("unitree_"):
            definition = unitree_types.definition(channel.type)
            stats = ChannelStats(channel, ChannelFacts(type=channel.type, definition=definition), 1)
            payload = b"\0\1".ljust(smallest_message_bytes(stats.facts), b"\0")
            stats.add([(payload, n * MS, 0, n, 0) for n in range(1, 300)])
            check = check_channel(profile, stats, 3, {})
            assert (check.status != "problem", "ring holds" in said(check)) == (True, False), (channel, said(check))


def test_the_other_familys_robot_is_named():
    problem = "A publisher has the type unitree_go/msg/LowState, not unitree_hg/msg/LowState, and is not recorded."
    check = check_channel(g1(), listen(g1(), (), problems=(problem,)), 3, {"/lowstate": "unitree_go/msg/LowState"})
    assert "Use the profile go2 or h1." in said(check)


@pytest.mark.parametrize(
    ("numbers", "problems", "status"),
    [((), None, "ok"), ((), [], "problem"), (range(1, 50), None, "problem"), (range(1, 301), [], "ok")],
    ids=["nothing started yet", "dead beside a recorder", "fell silent", "running"],
)
def test_an_authority_that_should_be_running_and_is_not_is_a_problem(numbers, problems, status):
    (check,) = check_authority(g1(guards={"gyro": {}}), listen(g1(), numbers), problems)
    assert check.status == status


def test_a_running_recorders_problems_are_passed_on():
    assert [check_recorder(problems).status for problems in (None, [], ["The disk is full."])] == [
        "ok",
        "ok",
        "problem",
    ]


@pytest.mark.parametrize(("mode", "blind"), [("shadow", "warning"), ("active", "problem")])
def test_guards_are_seeing_tripped_or_blind(mode, blind):
    guards = {"gyro": {}, "human_stop": {}, "battery": {}, "base_tilt": {}, "base_height": {"lacks_input": True}}
    profile = g1(guards=guards, authority={"mode": mode})
    watch, stats = GuardWatch(profile), listen(profile)
    watch.feed("/lowstate", stats.schema, [low_state(quaternion=(1, 1, 0, 0), buttons=0x0220)], [MS])
    watch.advance(2 * MS)
    checks = {check.name: check for check in check_guards(watch, [stats])}
    assert {name: (check.facts["state"], check.status) for name, check in checks.items()} == {
        "gyro": ("ok", "ok"),
        "human_stop": ("tripped", "problem"),
        "battery": ("unavailable", blind),
        "base_tilt": ("unavailable", blind),
        "base_height": ("unavailable", "warning"),
    }
    assert "No channel" in said(checks["battery"])
    assert "arms once its input is within limits" in said(checks["base_tilt"])


def test_a_middleware_without_arrival_stamps_is_said_to_be_inexact():
    check = computer.check_receive_times([listen(g1(), receive_uncertainty_ns=25 * MS)])
    assert (check.status, check.summary) == ("warning", "up to 25 ms late")


def test_with_no_robot_in_sight_the_advice_fits_the_settings():
    environment = {"ROS_DOMAIN_ID": "7", "ROS_LOCALHOST_ONLY": "1"}
    advice = said(computer.check_network("rmw_cyclonedds_cpp", None, [listen(g1(), (), publishers=0)], environment))
    assert all(word in advice for word in ("ROS_DOMAIN_ID 0", "unset ROS_AUTOMATIC", "CYCLONEDDS_URI"))


def test_too_little_room_is_a_problem(tmp_path):
    profile = g1(rings={"directory": tmp_path / "rings"})
    assert computer.check_disk(profile, tmp_path / "new" / "out", 1000).findings == []
    assert "No incident fits" in said(computer.check_memory(profile, tmp_path, 2**60))
    assert computer.check_disk(profile, tmp_path, 2**60).status == "problem"
    (tmp_path / "file").touch()
    assert "not a directory that you can write to" in said(computer.check_disk(profile, tmp_path / "file" / "out", 0))
    assert [path.name for path in tmp_path.iterdir()] == ["file"]


def test_the_command_measures_a_real_publisher_and_names_a_missing_type(tmp_path):
    (tmp_path / "lab.yaml").write_text("channels: [{topic: /imu}, {topic: /tool, type: lab_msgs/msg/Tool}]")
    command = [
        "g1-incident",
        "doctor",
        "--profile",
        "lab.yaml",
        "--duration",
        "0.5",
        "--namespace",
        "/doctored",
        "--json",
    ]
    with probe() as test:
        publisher = test.publisher(Imu, "/doctored/imu", matched=False)
        for _ in range(5):  # On a busy machine, discovery can outlast the doctor's patience.
            with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE) as doctor:
                test.wait(lambda: doctor.poll() is not None, "the doctor", lambda: publisher.publish(Imu()))
                imu, tool = json.load(doctor.stdout)["channels"]
            if imu["count"]:
                break
    assert doctor.returncode == 1
    assert (imu["status"], imu["type"], imu["offered_qos"]) == ("ok", "sensor_msgs/msg/Imu", ["reliable"])
    assert tool["findings"][0]["detail"] == "The type lab_msgs/msg/Tool is not installed."


@pytest.mark.parametrize("arguments", [["--duration", "nan"], ["--profile", "g1"], ["--namespace", "a b"]])
def test_a_bad_call_exits_with_2(arguments):
    done = subprocess.run(["g1-incident", "doctor", *arguments], capture_output=True, text=True, check=False)
    assert (done.returncode, done.stdout) == (2, "")
    assert arguments[1] in done.stderr
