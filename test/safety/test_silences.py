"""Who is blamed when messages stop, on Unitree's wire and on ours."""

from itertools import groupby

import pytest

from g1_flight_recorder.safety.watch import GuardWatch
from support import unitree, unitree_types
from support.guards import CHANNELS, MS, command, imu, message, profile

STATE, COMMAND = "unitree_hg/msg/LowState", "unitree_hg/msg/LowCmd"
G1 = [{"topic": "/lowstate", "type": STATE, "rate_hz": 100}, {"topic": "/lowcmd", "type": COMMAND}]
BOTH = {"stale_sensor": {"frozen_s": None}, "deadline_miss": {}}
STIFF, DAMPED, LIMP = {"kp": [40.0] * 29}, {"kd": [8.0] * 29}, {}


def states(start_ms, stop_ms, **fields):
    payload, schema = unitree.low_state(**fields), unitree_types.schema(STATE)
    return [("/lowstate", STATE, schema, payload, ms * MS) for ms in range(start_ms, stop_ms + 1, 10)]


def commands(start_ms, stop_ms, fields=STIFF):
    payload, schema = unitree.low_cmd(**fields), unitree_types.schema(COMMAND)
    return [("/lowcmd", COMMAND, schema, payload, ms * MS) for ms in range(start_ms, stop_ms + 1, 10)]


@pytest.fixture(params=[("active", 1), ("shadow", 50), ("shadow", 1000)], ids=str)
def trips(request):
    """Trips as (ms, guard), message by message as a revoking authority has them, and in batches."""
    mode, batch_ms = request.param

    def run(stream, until_ms, guards=BOTH, channels=G1):
        watch, events = GuardWatch(profile(guards, channels, authority={"mode": mode})), []
        for _, batch in groupby(sorted(stream, key=lambda item: item[4]), lambda item: item[4] // (batch_ms * MS)):
            for topic, _, schema, payload, time_ns in batch:
                watch.feed(topic, schema, [payload], [time_ns])
            events += watch.advance(time_ns)
        return [(e.time_ns // MS, e.guard) for e in events + watch.advance(until_ms * MS) if e.tripped]

    return run


@pytest.mark.slow
@pytest.mark.parametrize("passive", [DAMPED, LIMP])
@pytest.mark.parametrize("last_command_ms", [310, 2000, 2900])
def test_a_robot_that_is_damped_and_then_switched_off_and_on_trips_nothing(trips, passive, last_command_ms):
    day = [*states(0, 2000), *commands(0, 300), *commands(310, last_command_ms, passive)]
    assert trips([*day, *states(9000, 9500), *commands(9100, 9500)], 9500) == []


def test_a_controller_that_damps_because_the_state_has_stopped_excuses_nothing(trips):
    assert trips([*states(0, 300), *commands(0, 400), *commands(410, 900, DAMPED)], 2000) == [(500, "stale_sensor")]


def test_a_robot_that_stands_again_under_an_unseen_controller_is_not_taken_for_damped(trips):
    stream = [*commands(0, 100, DAMPED), *states(0, 2000, tau_est=[12.0] * 29)]
    assert trips(stream, 3000) == [(2200, "stale_sensor")]


def test_driving_the_joints_of_a_robot_that_went_silent_while_damped_trips(trips):
    stream = [*states(0, 300), *commands(0, 1990, DAMPED), *(commands(ms, ms)[0] for ms in range(2000, 4000, 20))]
    assert [guard for _, guard in trips(stream, 4000)] == ["stale_sensor"]


@pytest.mark.parametrize("last_command_ms", [290, 300, 320])
@pytest.mark.parametrize("back", [[], [*states(3000, 4000), *commands(3020, 4000)]], ids=["for good", "for a while"])
def test_a_stream_that_dies_whole_is_not_the_controllers_miss(trips, last_command_ms, back):
    assert trips([*states(0, 300), *commands(0, last_command_ms), *back], 4000) == [(500, "stale_sensor")]


def test_a_controller_that_stops_or_stalls_alone_misses_its_deadline(trips):
    assert trips([*states(0, 900), *commands(0, 300)], 900) == [(400, "deadline_miss")]
    assert trips([*states(0, 900), *commands(0, 300), *commands(410, 900)], 900) == [(400, "deadline_miss")]


def test_a_controller_that_does_not_come_back_with_the_link_misses_its_deadline(trips):
    assert trips([*states(0, 300), *states(450, 900), *commands(0, 300)], 900) == [(550, "deadline_miss")]


def test_with_no_guard_on_the_sensors_a_dead_stream_still_trips(trips):
    assert trips([*states(0, 300), *commands(0, 300)], 900, {"deadline_miss": {}}) == [(400, "deadline_miss")]


def test_one_dead_sensor_does_not_hide_the_next(trips):
    lidar = [message("/lidar", "std_msgs/Bool", 0)]
    channels = [*CHANNELS, {"topic": "/lidar", "rate_hz": 100}]
    found = trips([*lidar, *(imu(ms) for ms in range(0, 501, 10))], 900, BOTH, channels)
    assert found == [(200, "stale_sensor"), (700, "stale_sensor")]


@pytest.mark.parametrize(
    ("fields", "frozen"),
    [({}, False), ({"q": 0.3, "dq": 1e-12, "gyroscope": 1e-13}, False), ({"q": 0.3, "dq": 0.004}, True)],
    ids=["never filled in", "a simulation at rest", "a real robot"],
)
def test_values_that_never_change_are_stale_only_where_there_should_be_noise(trips, fields, frozen):
    assert trips(states(0, 1500, **fields), 1500, {"stale_sensor": {}}) == [(1100, "stale_sensor")] * frozen


def steps(run_id, start_ms, stop_ms):
    return [
        message("/policy_step", "PolicyStep", ms, source=2, run_id=run_id) for ms in range(start_ms, stop_ms + 1, 20)
    ]


def end(run_id, ms):
    return message("/controller_event", "GuardEvent", ms, subject=run_id)


@pytest.mark.parametrize("last_ms", [200, 400])
def test_a_visitors_clean_end_leaves_the_deadline_of_the_running_controller_armed(trips, last_ms):
    stream = [*steps("walk", 0, last_ms), *steps("visit", 100, 200), end("visit", 205)]
    assert trips(stream, 2000, channels=CHANNELS) == [(last_ms + 100, "deadline_miss")]


def test_a_visitor_with_a_tap_ends_its_steps_and_not_anothers_commands(trips):
    stream = [*(command(ms) for ms in range(0, 301, 20)), *steps("visit", 100, 200), end("visit", 205)]
    assert trips(stream, 2000, channels=CHANNELS) == [(400, "deadline_miss")]


def test_commands_with_no_run_id_that_outlast_a_tap_are_watched_again(trips):
    channels, visit = [*G1, *CHANNELS], [*steps("visit", 100, 200), end("visit", 205)]
    assert trips([*commands(0, 220), *visit], 2000, {"deadline_miss": {}}, channels) == []
    assert trips([*commands(0, 400), *visit], 2000, {"deadline_miss": {}}, channels) == [(500, "deadline_miss")]


def test_a_run_that_starts_just_after_another_has_ended_is_watched_at_once(trips):
    stream = [*steps("old", 0, 100), end("old", 105), *steps("new", 400, 440)]
    assert trips(stream, 2000, channels=CHANNELS) == [(540, "deadline_miss")]


@pytest.mark.parametrize(
    ("sent_ms", "listed", "trips_ms"),
    [
        ([(0, 1000), (3000, 30_000)], [(0, 21_000), (2500, 30_000)], []),
        ([(0, 30_000)], [(0, 30_000), (2500, 30_000)], [2500]),
        ([(0, 1000), (2000, 30_000)], [(0, 30_000), (4000, 30_000)], [4000]),
        ([(0, 1000), (3000, 30_000)], [(0, 30_000), (2500, 30_000)], [26_000]),
    ],
    ids=["a crash and a restart", "a second controller", "a second one after a pause", "one that stays"],
)
def test_a_crashed_publisher_that_dds_still_lists_is_no_second_controller(sent_ms, listed, trips_ms):
    watch, events = GuardWatch(profile({"ownership_conflict": {}}, G1)), []
    topic, _, schema, payload, _ = commands(0, 0)[0]
    for ms in range(0, 30_000, 100):
        if any(start <= ms <= stop for start, stop in sent_ms):
            watch.feed(topic, schema, [payload], [ms * MS])
        events += watch.advance(ms * MS)
        if ms % 500 == 0:
            ids = [number for number, (start, stop) in enumerate(listed) if start <= ms <= stop]
            watch.count_publishers(topic, ["walker"] * len(ids), ms * MS, ids)
    assert [event.time_ns // MS for event in events if event.tripped] == trips_ms
