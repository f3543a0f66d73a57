"""Guards over named values."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from g1_flight_recorder.message_codes import OK, UNAVAILABLE
from g1_flight_recorder.safety.guard_set import GuardSet
from g1_flight_recorder.safety.samples import Samples
from g1_flight_recorder.signals.role import Values
from support.guards import MS, profile, story


def events_of(guards, signal, values, step_ms=10, labels=None):
    guard_set, events = GuardSet(profile(guards)), []
    for row, value in enumerate(values):
        guard_set.observe(Samples.at(row * step_ms * MS, {signal: value}, labels))
        events += guard_set.advance(row * step_ms * MS)
    return events


LIMITS = [
    ("base_height", 4, "base_height", 0.45, 0.44),
    ("base_tilt", 5, "tilt", 1.0, 1.01),
    ("lateral_velocity", 6, "lateral_velocity", -1.5, -1.51),
    ("joint_speed", 10, "joint_velocity", [10.0, -10.0], [0, -10.1]),
    ("gyro", 11, "angular_velocity", [6.0, 6.0, 6.0], [0, 0, 6.1]),
    ("casing_temperature", 12, "casing_temperature", [85], [86]),
    ("winding_temperature", 13, "winding_temperature", [120], [121]),
    ("battery", 14, "battery_charge", 20, 19),
    ("motor_fault", 15, "motor_fault", [0, 0], [0, 512]),
]


@pytest.mark.parametrize(("guard", "bit", "signal", "at_limit", "past"), LIMITS)
def test_each_guard_allows_its_limit_and_trips_past_it(guard, bit, signal, at_limit, past):
    events = events_of({guard: {}}, signal, [at_limit, at_limit, past])
    assert story(events) == [(0, guard, "ok"), (20, guard, "tripped")]
    assert (events[1].bit, events[1].tripped_bits) == (bit, 1 << bit)


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize(("guard", "signal", "good"), [(row[0], row[2], row[3]) for row in LIMITS])
def test_a_value_that_is_not_finite_never_passes(guard, signal, good, bad):
    assert events_of({guard: {}}, signal, [good, np.full(np.shape(good), bad, np.float32)])[-1].tripped


def test_an_event_names_the_worst_joint_with_its_value_and_limit():
    labels = {"joint_velocity": ["hip", "knee", "ankle"]}
    event = events_of({"joint_speed": {}}, "joint_velocity", [[0, 0, 0], [11, -14, 0]], labels=labels)[-1]
    assert event.evidence == ("joint_velocity of knee is -14 rad/s, below -10 (also hip)", "knee", -14, -10)


def test_a_violation_shorter_than_the_debounce_is_let_go():
    events = events_of({"base_tilt": {"debounce_s": 0.02}}, "tilt", [0, 2, 2, 0, 2, 2, 2])
    assert story(events)[1:] == [(60, "base_tilt", "tripped")]


def test_a_guard_clears_only_well_inside_its_limit_and_then_trips_again():
    guard = {"base_tilt": {"hysteresis": 0.3, "clear_s": 0.02}}
    events = events_of(guard, "tilt", [0, 1.1, 0.9, 0.9, 0.9, 1.1, 0.6, 0.6, 0.6, 1.1])
    assert story(events)[1:] == [(10, "base_tilt", "tripped"), (80, "base_tilt", "ok"), (90, "base_tilt", "tripped")]


def test_a_robot_that_starts_lying_down_is_reported_and_trips_nothing():
    guards = GuardSet(profile({"base_tilt": {}}))
    guards.observe(Samples.at(0, {"tilt": 1.5}))
    assert guards.advance(0) == []
    assert guards.states() == {"base_tilt": (UNAVAILABLE, "not armed, as tilt is 1.5 rad, above 1")}
    guards.observe(Samples.at(MS, {"tilt": 0.1}))
    guards.advance(MS)
    assert guards.states() == {"base_tilt": (OK, "")}


def test_a_guard_whose_input_stops_is_no_longer_ok():
    guards = GuardSet(profile({"base_height": {}}))
    guards.observe(Samples.at(0, {"base_height": 0.7}))
    assert story(guards.advance(6000 * MS)) == [(0, "base_height", "ok"), (5000, "base_height", "unavailable")]


@pytest.mark.parametrize(
    ("debounce_s", "charges", "trips_ms"),
    [(0, [50, 10], [10_000]), (15, [50, 10, 10, 10], [30_000]), (15, [50, 10, 50, 10, 10], []), (0, [10, 10], [0])],
)
def test_an_input_that_times_out_between_its_samples_is_still_judged(debounce_s, charges, trips_ms):
    events = events_of({"battery": {"debounce_s": debounce_s}}, "battery_charge", charges, step_ms=10_000)
    assert [event.time_ns / MS for event in events if event.tripped] == trips_ms


def test_a_fallen_robot_that_is_switched_off_and_on_has_not_fallen_again():
    events = events_of({"base_tilt": {}}, "tilt", [0, 2, 2, 2, 0, 2], step_ms=60_000)
    assert [event.time_ns / MS for event in events if event.tripped] == [60_000, 300_000]


def test_an_input_that_the_robot_lacks_is_never_shown_as_ok():
    assert events_of({"base_height": {"lacks_input": True}}, "base_height", [0.7, 0.1]) == []


@pytest.mark.parametrize("signal", ["raw_action", "joint_position"])
def test_a_nan_in_the_very_first_sample_trips(signal):
    assert events_of({"non_finite": {}}, signal, [[np.nan]])[-1].tripped


@pytest.mark.parametrize("signal", ["linear_acceleration", "base_position", "base_velocity"])
def test_a_nan_in_the_accelerometer_or_the_estimate_of_the_base_trips(signal):
    assert events_of({"non_finite": {}}, signal, [[0.0], [np.nan]])[-1].tripped


def test_guards_that_trip_together_come_in_bit_order_with_all_their_bits():
    guards = GuardSet(profile({"base_tilt": {}, "base_height": {}}))
    guards.observe(Samples.at(0, {"tilt": 0.0, "base_height": 0.7}))
    guards.observe(Samples.at(MS, {"tilt": 2.0, "base_height": 0.1}))
    trips = [(event.guard, event.tripped_bits) for event in guards.advance(MS) if event.tripped]
    assert trips == [("base_height", 0b110000), ("base_tilt", 0b110000)]


@pytest.mark.slow
@given(
    st.lists(st.tuples(st.sampled_from([1, 10, 6000]), st.sampled_from([0, 0.9, 2, np.nan])), min_size=1),
    st.integers(2, 9),
)
def test_events_do_not_depend_on_how_samples_are_batched(rows, size):
    times, values = (np.cumsum([gap for gap, _ in rows]) * MS).tolist(), np.array([value for _, value in rows])
    settings = profile({"base_tilt": {"debounce_s": 0.01, "clear_s": 0.01, "hysteresis": 0.2}})

    def run(size):
        guards, events = GuardSet(settings), []
        for start in range(0, len(rows), size):
            batch = slice(start, start + size)
            guards.observe(Samples("", times[batch], {"tilt": Values(values[batch])}))
            events += guards.advance(times[batch][-1])
        return story(events)

    assert run(size) == run(1)
