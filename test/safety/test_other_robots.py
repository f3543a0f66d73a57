"""The guards on a real Go2's recordings, and on a robot that only a profile describes."""

import pytest

from g1_flight_recorder.profile import load_profile
from g1_flight_recorder.safety.watch import run_guards
from support import real_go2, unitree_types
from support.guards import MS, message, profile

TYPES = {"/lowstate": "unitree_go/msg/LowState", "/lowcmd": "unitree_go/msg/LowCmd"}


@pytest.mark.slow
@pytest.mark.parametrize(("name", "expected"), [("test_1", []), ("test_4", ["stale_sensor"] * 4)])
def test_a_healthy_go2_trips_nothing_even_when_switched_off_and_a_lost_link_is_not_the_controller(
    test_data, name, expected
):
    """test_4 has some fifty gaps of over 0.1 s in both topics. Four of over 0.2 s come before the robot is damped."""
    sent = real_go2.messages(real_go2.recording(test_data / "go2" / name))
    stream = [(topic, TYPES[topic], unitree_types.schema(TYPES[topic]), *rest) for topic, *rest in sent]
    later = message("/other", "std_msgs/Bool", sent[-1][2] // MS + 5000)
    trips = [event for event in run_guards(load_profile("go2"), [*stream, later]) if event.tripped]
    assert [event.guard for event in trips] == expected, trips


def test_a_robot_with_its_own_messages_gets_guards_by_joint_name():
    kind = "sensor_msgs/JointState"
    state = {"joint_velocity": "velocity", "motor_fault": "effort"}
    channels = [
        {"topic": "/state", "type": kind, "signals": state},
        {
            "topic": "/targets",
            "type": kind,
            "signals": {"commanded_position": "position", "commanded_kp": {"value": 30}},
        },
    ]
    robot = {"name": "hopper", "joints": ["hip", "knee"], "limits": {"knee": {"lower_rad": -1, "upper_rad": 1}}}
    guards = {name: {} for name in ("joint_speed", "motor_fault", "command_envelope", "deadline_miss")}
    stream = [
        message("/state", kind, 0, velocity=[11, 0], effort=[0, 0]),
        message("/state", kind, 10, velocity=[11, 0], effort=[0, 4]),
        message("/targets", kind, 20, position=[9, 2]),
        message("/state", kind, 500, velocity=[11, 0], effort=[0, 4]),
    ]
    events = run_guards(profile(guards, channels, robot=robot), stream)
    assert [event.evidence.detail for event in events if event.tripped] == [
        "joint_velocity of hip is 11 rad/s, above 10",
        "knee reports the fault 0x4",
        "commanded_position of knee is 2 rad, above 1.5",
        "/targets was silent for 0.1 s",
    ]
