"""One joint or sensor never hides another."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from g1_flight_recorder.message_codes import OK, UNAVAILABLE
from g1_flight_recorder.safety.guard_set import GuardSet
from g1_flight_recorder.safety.samples import Samples
from g1_flight_recorder.signals.role import Values
from support.guards import MS, profile

JOINTS = ("hip", "knee", "ankle")


def run(guards, signal, rows, times_ms=None, size=1, labels=JOINTS, **rest):
    guard_set, events, rows = GuardSet(profile(guards, **rest)), [], np.array(rows)
    times = [ms * MS for ms in times_ms or range(0, 1000 * len(rows), 1000)]
    for start in range(0, len(rows), size):
        batch = slice(start, start + size)
        guard_set.observe(Samples("", times[batch], {signal: Values(rows[batch], labels)}))
        events += guard_set.advance(times[batch][-1])
    return guard_set, [(event.time_ns // MS, event.evidence.subject) for event in events if event.tripped]


@pytest.mark.parametrize("size", [1, 9])
@pytest.mark.parametrize(
    ("guard", "signal", "bad"),
    [
        ("casing_temperature", "casing_temperature", 90),
        ("winding_temperature", "winding_temperature", 130),
        ("motor_fault", "motor_fault", 0x200),
        ("joint_speed", "joint_velocity", np.nan),
        ("non_finite", "joint_position", np.nan),
        ("non_finite", "commanded_kd", np.inf),
    ],
)
def test_a_motor_that_is_bad_from_the_start_trips_once_and_hides_no_other(guard, signal, bad, size):
    rows = [[bad, 0, 0], [bad, 0, 0], [bad, bad, 0], [bad, 0, 0], [bad, 0, 0], [bad, bad, 0], [0, 0, 0], [0, 0, 0]]
    guards, trips = run({guard: {}}, signal, rows, size=size)
    assert trips == [(0, "hip"), (2000, "knee"), (5000, "knee")]
    assert guards.states() == {guard: (OK, "")}


def test_a_target_that_is_always_out_of_range_hides_no_other():
    guard = {"command_envelope": {"joints": dict.fromkeys(JOINTS, (-1, 1))}}
    assert run(guard, "commanded_position", [[2, 0, 0], [2, 0, -2]])[1] == [(0, "hip"), (1000, "ankle")]


def test_a_joint_that_is_always_nan_does_not_hide_the_imu():
    guards = GuardSet(profile({"non_finite": {}}))
    for ms, gyro in enumerate([0.0, np.nan]):
        guards.observe(Samples("/state", [ms], {"joint_position": Values(np.full((1, 2), [np.nan, 0]))}))
        guards.observe(Samples("/state", [ms], {"angular_velocity": Values(np.full((1, 3), gyro))}))
    assert [event.evidence.detail.split()[0] for event in guards.advance(1) if event.tripped] == [
        "joint_position",
        "angular_velocity",
    ]


def test_a_custom_guard_watches_the_other_items_and_is_not_ok_while_one_has_never_been_in_range():
    guard = {"custom": [{"name": "g", "topic": "/imu", "field": "x", "max": 1}]}
    guards, trips = run(guard, "/imu:x", [[5, 0, 0], [5, 5, 0], [5, 0, 0], [5, 0, 0]], labels=())
    assert trips == [(1000, "[1]")]
    assert guards.states()["g"] == (UNAVAILABLE, "not armed, as /imu:x of [0] is 5, above 1")


def test_a_fault_is_named_and_a_warning_is_no_fault():
    guards, trips = run({"motor_fault": {}}, "motor_fault", [[0x20000, 0, 0x40000200]], robot={"name": "g1_29dof"})
    assert trips == [(0, "ankle")]
    words = "ankle reports winding too hot, the motor lost its link to the computer (0x40000200)"
    assert guards.states()["motor_fault"][1] == words


@pytest.mark.parametrize("size", [1, 4])
def test_a_charge_of_zero_is_a_field_that_is_not_filled_in_until_there_has_been_another(size):
    assert run({"battery": {}}, "battery_charge", [0, 0, 80, 0], size=size, labels=())[1] == [(3000, "")]


@pytest.mark.parametrize(
    ("robot", "stands_m", "limit_m"), [("g1_29dof", 0.76, 0.45), ("go2", 0.28, 0.21), ("h1", 0.98, 0.59)]
)
def test_the_least_height_follows_the_robots_legs(robot, stands_m, limit_m):
    heights = [stands_m, limit_m + 0.015, limit_m - 0.015]
    assert run({"base_height": {}}, "base_height", heights, labels=(), robot={"name": robot})[1] == [(2000, "")]


levels = st.sampled_from([0, 0, 9, 11])


@pytest.mark.slow
@given(st.lists(st.tuples(st.sampled_from([1, 10, 6000]), levels, levels, levels), min_size=1), st.integers(1, 9))
def test_each_joint_trips_when_it_would_if_it_were_the_only_one(rows, size):
    guard = {"joint_speed": {"debounce_s": 0.01, "clear_s": 0.01, "hysteresis": 2}}
    times_ms, speeds = np.cumsum([row[0] for row in rows]).tolist(), np.array(rows)[:, 1:]
    # The gyro has one latch for all of its columns.
    single = {"gyro": guard["joint_speed"] | {"limit": 10}}
    alone = {ms for column in speeds.T for ms, _ in run(single, "angular_velocity", column, times_ms)[1]}
    assert [ms for ms, _ in run(guard, "joint_velocity", speeds, times_ms, size)[1]] == sorted(alone)
