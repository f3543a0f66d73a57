"""The profiles of the real G1."""

import pytest

from g1_flight_recorder.bundle.records import HEADER_BYTES
from g1_flight_recorder.profile import load_profile
from g1_flight_recorder.safety.watch import GuardWatch
from support.unitree import low_cmd, low_state


@pytest.fixture(scope="module")
def profile():
    return load_profile("g1_29dof")


def test_the_two_differ_only_in_the_robot(profile):
    other = load_profile("g1_23dof")
    assert other.robot.name == "g1_23dof"
    assert other.model_copy(update={"robot": profile.robot}) == profile


def test_whatever_the_robot_publishes_is_read_best_effort(profile):
    reliable = [channel.topic for channel in profile.channels if not channel.best_effort]
    assert reliable == ["/policy_step", "/controller_event"]


def test_only_the_state_is_required(profile):
    assert [channel.topic for channel in profile.channels if not channel.optional] == ["/lowstate"]


def test_every_guard_only_records(profile):
    assert {guard.action for guard in GuardWatch(profile).guards.guards.values()} == {"record"}


@pytest.mark.parametrize(
    ("row", "rate_hz", "message"), [(0, 1250, low_state()), (1, 1000, low_cmd())], ids=["state", "cmd"]
)
def test_the_rings_hold_a_fast_robot(profile, row, rate_hz, message):
    channel = profile.channels[row]
    assert channel.max_bytes >= profile.hold_ns(channel) / 1e9 * rate_hz * (len(message) + HEADER_BYTES)


def test_the_rings_take_at_most_half_of_dockers_shared_memory(profile):
    assert sum(channel.max_bytes for channel in profile.recorded) <= 32 * 2**20
