"""What the doctor makes of what it hears."""

import json
import subprocess

import pytest
from sensor_msgs.msg import Imu

from g1_flight_recorder.bundle.incident import ChannelFacts, Qos
from g1_flight_recorder.doctor import computer
from g1_flight_recorder.doctor.channel_stats import ChannelStats
from g1_flight_recorder.doctor.channels import check_channel
from g1_flight_recorder.doctor.guards import check_guards
from g1_flight_recorder.profile import parse_profile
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


def hear(profile, numbers=range(1, 301), period_ms=10, message=low_state, publishers=1, **facts):
    """Three seconds of listening."""
    known = {"type": LOW_STATE, "definition": DEFINITION, "offered": (Qos(reliable=True),), **facts}
    heard = ChannelStats(profile.channels[0], ChannelFacts(**known), publishers)
    heard.add([(message(tick=n * period_ms), n * period_ms * MS, 0, n, 0) for n in numbers])
    heard.wait_until(3000 * MS)
    return heard


def said(check):
    return " ".join(f"{finding.detail} {finding.advice}" for finding in check.findings)


def test_a_channel_as_the_profile_describes_it_is_ok():
    check = check_channel(g1(), hear(g1()), 3, {})
    assert (check.status, check.findings) == ("ok", [])
    assert (check.facts["measured_hz"], check.facts["lost"]) == (pytest.approx(100), 0)


@pytest.mark.parametrize(
    ("channel", "heard", "status", "words"),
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
def test_what_is_wrong_with_a_channel_is_said_with_its_cure(channel, heard, status, words):
    profile = g1(channel)
    check = check_channel(profile, hear(profile, **heard), 3, {"/lf/lowstate": LOW_STATE})
    assert check.status == status
    assert words in said(check)


def test_a_lossy_link_is_not_blamed_on_the_rate():
    check = check_channel(g1(), hear(g1(), range(2, 301, 2)), 3, {})
    assert check.status == "problem"
    assert "were lost" in said(check)
    assert "rate_hz" not in said(check)


@pytest.mark.parametrize(("mode", "blind"), [("shadow", "warning"), ("active", "problem")])
def test_guards_are_seeing_tripped_or_blind(mode, blind):
    guards = {"gyro": {}, "human_stop": {}, "battery": {}, "base_tilt": {}, "base_height": {"lacks_input": True}}
    profile = g1(guards=guards, authority={"mode": mode})
    watch, heard = GuardWatch(profile), hear(profile)
    watch.feed("/lowstate", heard.schema, [low_state(quaternion=(1, 1, 0, 0), buttons=0x0220)], [MS])
    watch.advance(2 * MS)
    checks = {check.name: check for check in check_guards(watch, [heard])}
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
    check = computer.check_receive_times([hear(g1(), receive_uncertainty_ns=25 * MS)])
    assert (check.status, check.summary) == ("warning", "up to 25 ms late")


def test_with_no_robot_in_sight_the_advice_fits_the_settings():
    environment = {"ROS_DOMAIN_ID": "7", "ROS_LOCALHOST_ONLY": "1"}
    advice = said(computer.check_network("rmw_cyclonedds_cpp", [hear(g1(), (), publishers=0)], environment))
    assert all(word in advice for word in ("ROS_DOMAIN_ID 0", "unset ROS_AUTOMATIC", "CYCLONEDDS_URI"))


def test_too_little_room_is_a_problem(tmp_path):
    profile = g1(rings={"directory": tmp_path / "rings"})
    assert computer.check_disk(profile, tmp_path / "new" / "out", 1000).findings == []
    assert "No incident fits" in said(computer.check_memory(profile, tmp_path, 2**60))
    assert computer.check_disk(profile, tmp_path, 2**60).status == "problem"
    (tmp_path / "file").touch()
    assert "not a directory that you can write to" in said(computer.check_disk(profile, tmp_path / "file" / "out", 0))
    assert [path.name for path in tmp_path.iterdir()] == ["file"]


def test_the_command_hears_a_real_publisher_and_names_a_missing_type(tmp_path):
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
