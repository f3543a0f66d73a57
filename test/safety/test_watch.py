"""Guards over raw messages, ours and the real G1's."""

import numpy as np
import pytest

from g1_flight_recorder.cdr.encode import definition_text
from g1_flight_recorder.cdr.schema import Schema
from g1_flight_recorder.message_codes import OK, UNAVAILABLE
from g1_flight_recorder.safety.watch import GuardWatch, run_guards
from support import unitree, unitree_types
from support.guards import CHANNELS, MS, command, feed, identity, imu, message, profile, report, story

STATE, COMMAND = "unitree_hg/msg/LowState", "unitree_hg/msg/LowCmd"
G1 = [{"topic": "/lowstate", "type": STATE, "rate_hz": 500}, {"topic": "/lowcmd", "type": COMMAND}]


def trips(guards, messages, channels=CHANNELS, **rest):
    events = run_guards(profile(guards, channels, **rest), sorted(messages, key=lambda item: item[4]))
    return [event for event in events if event.tripped]


def low_state(ms, **fields):
    return "/lowstate", STATE, unitree_types.schema(STATE), unitree.low_state(tick=ms, **fields), ms * MS


def low_cmd(ms, **fields):
    return "/lowcmd", COMMAND, unitree_types.schema(COMMAND), unitree.low_cmd(**fields), ms * MS


def idle(ms):
    """Only moves time on."""
    return message("/other", "std_msgs/Bool", ms)


def test_a_silent_sensor_trips_when_its_limit_has_passed():
    stream = [imu(ms) for ms in (*range(0, 101, 10), *range(500, 600, 10))]
    (trip,) = trips({"stale_sensor": {"limit_s": 0.1}}, stream)
    assert (trip.time_ns, trip.evidence.subject) == (200 * MS, "/imu")


def test_a_sensor_that_was_never_seen_is_unavailable_and_named():
    channels = [*CHANNELS, {"topic": "/lidar", "rate_hz": 10}, {"topic": "/hand", "rate_hz": 10, "optional": True}]
    watch = GuardWatch(profile({"stale_sensor": {}}, channels))
    feed(watch, imu(0))
    assert watch.advance(MS) == []
    assert watch.states()["stale_sensor"] == (UNAVAILABLE, "it has not seen /lidar")


def test_a_stream_that_arrives_but_no_longer_changes_is_stale():
    stream = [imu(ms, noise=min(ms, 300) * 1e-6) for ms in range(0, 1000, 10)]
    (trip,) = trips({"stale_sensor": {"frozen_s": 0.4}}, stream)
    assert 700 * MS < trip.time_ns <= 800 * MS
    assert "not changed" in trip.evidence.detail
    assert trips({"stale_sensor": {"frozen_s": None}}, stream) == []


def test_frozen_encoders_are_caught_though_the_g1s_tick_and_imu_go_on():
    stream = [low_state(ms, gyroscope=ms * 1e-4, q=0.3) for ms in range(0, 1400, 20)]
    assert "the encoders on /lowstate" in trips({"stale_sensor": {}}, stream, G1)[0].evidence.detail


def test_a_reading_that_reaches_the_controller_late_is_stale():
    used = [{"topic": "/imu", "clock_id": "sim", "capture_ns": 100 * MS}]
    steps = [message("/policy_step", "PolicyStep", ms, clock_id="sim", inputs=used) for ms in (200, 400)]
    assert story(trips({"stale_sensor": {}}, steps)) == [(400, "stale_sensor", "tripped")]


@pytest.mark.parametrize("unknown", [{"clock_id": "g1_tick", "capture_ns": 5}, {"clock_id": "boot"}])
def test_a_reading_with_no_time_on_the_controllers_clock_has_no_age(unknown):
    def step(ms, **more):
        return message("/policy_step", "PolicyStep", ms, clock_id="boot", inputs=[unknown | more])

    steps = [step(9000), step(9020, receive_ns=9019 * MS), step(9060), step(9080, receive_ns=8780 * MS)]
    assert [(event.time_ns, event.evidence.value) for event in trips({"stale_sensor": {}}, steps)] == [(9080 * MS, 0.3)]


@pytest.mark.parametrize(
    ("settings", "ages_ms", "late"),
    [
        ({}, {"/imu": 10, "/lidar": 400}, []),
        ({}, {"/imu": 10, "/lidar": 800}, [("/lidar", 0.8, 0.75)]),
        ({}, {"/imu": 300, "/lidar": 400}, [("/imu", 0.3, 0.2)]),
        ({}, {"/unlisted": 300}, [("/unlisted", 0.3, 0.2)]),
        ({"topics": ["/imu"]}, {"/imu": 10, "/lidar": 800}, []),
    ],
)
def test_each_input_of_a_step_is_held_to_its_own_topics_limit(settings, ages_ms, late):
    used = [{"topic": topic, "receive_ns": (1000 - age_ms) * MS} for topic, age_ms in ages_ms.items()]
    step = message("/policy_step", "PolicyStep", 1000, clock_id="boot", inputs=[{"topic": "/untimed"}, *used])
    found = trips({"stale_sensor": settings}, [step], [*CHANNELS, {"topic": "/lidar", "rate_hz": 4}])
    assert [event.evidence[1:] for event in found] == late


def test_a_controller_with_no_tap_may_follow_one_that_crashed_and_its_own_crash_is_seen():
    tapped = [message("/policy_step", "PolicyStep", 0, source=2), command(0)]
    untapped = [command(ms, run_id="b") for ms in range(3000, 4001, 20)]
    events = run_guards(profile({"deadline_miss": {}}), [*tapped, idle(1000), *untapped, idle(5000)])
    assert [(ms, state) for ms, _, state in story(events)] == [
        (0, "ok"),
        (100, "tripped"),
        (3500, "ok"),
        (4100, "tripped"),
    ]


def test_a_hung_policy_stays_tripped_for_as_long_as_commands_go_on():
    stream = [message("/policy_step", "PolicyStep", 0, source=2), *(command(ms) for ms in range(0, 3000, 20))]
    assert story(run_guards(profile({"deadline_miss": {}}), stream))[-1] == (100, "deadline_miss", "tripped")


@pytest.mark.parametrize(("guard", "speed"), [("joint_speed", 11.0), ("non_finite", np.nan)])
def test_joints_are_judged_on_every_topic_that_has_some(guard, speed):
    def joints(topic, ms, velocity):
        return message(topic, "sensor_msgs/JointState", ms, name=[topic[1:]], position=[0.0], velocity=[velocity])

    channels = [{"topic": topic, "type": "sensor_msgs/msg/JointState"} for topic in ("/legs", "/arms")]
    (trip,) = trips(
        {guard: {}}, [joints("/legs", 0, 0.0), joints("/arms", 0, 0.0), joints("/arms", 9, speed)], channels
    )
    assert trip.evidence.subject == "arms"


def test_the_deadline_runs_from_the_very_first_command_and_no_command_is_none():
    stream = [command(1000), *(command(ms, position=()) for ms in range(1020, 1200, 20))]
    assert story(trips({"deadline_miss": {}, "non_finite": {}}, stream)) == [(1100, "deadline_miss", "tripped")]


def test_a_hung_policy_misses_its_deadline_though_commands_go_on():
    stream = [message("/policy_step", "PolicyStep", 0, source=2), *(command(ms) for ms in range(0, 300, 20))]
    assert trips({"deadline_miss": {}}, stream)[0].evidence.subject == "/policy_step"


@pytest.mark.parametrize(
    "ending",
    [
        [command(40, last=True), message("/policy_step", "PolicyStep", 41, source=2)],
        [message("/controller_event", "GuardEvent", 45), command(60)],
    ],
)
def test_a_clean_end_disarms_the_guards_until_the_next_run(ending):
    settings = profile({"deadline_miss": {}})
    events = list(run_guards(settings, [command(0), command(20), *ending, idle(5000), command(6000), idle(7000)]))
    assert [state for *_, state in story(events)] == ["ok", "unavailable", "ok", "tripped"]


def test_a_g1_controller_that_leaves_the_robot_damped_has_ended_its_run():
    walking = [low_cmd(0, kp=[40.0] * 29), idle(900)]
    assert trips({"deadline_miss": {}}, [*walking, low_cmd(20, kd=[8.0] * 29)], G1) == []
    assert trips({"deadline_miss": {}}, [*walking, low_cmd(20, kd=[8.0] * 29, tau=3.0)], G1)
    assert trips({"deadline_miss": {}}, walking, G1)


def test_every_command_in_a_batch_is_checked_against_the_envelope():
    guard = {"command_envelope": {"joints": {"knee": [-1, 1]}}}
    stream = [identity(), *(command(ms, [9.0, 1.5 if ms == 7 else 0.0]) for ms in range(20))]
    (trip,) = trips(guard, stream)
    assert (trip.time_ns, *trip.evidence[1:]) == (7 * MS, "knee", 1.5, 1.0)


def test_the_g1s_envelope_is_its_joint_limits_and_ignores_limp_joints():
    guard, robot = {"command_envelope": {"margin_rad": 0.1}}, {"name": "g1_29dof"}
    knee = [0, 0, 0, -0.2]
    assert trips(guard, [low_cmd(0, q=knee, kd=[8.0] * 29)], G1, robot=robot) == []
    assert trips(guard, [low_cmd(0, q=knee, kp=[9.0] * 29)], G1, robot=robot)[0].evidence.subject == "left_knee_joint"


def test_an_envelope_over_joints_with_no_names_says_that_it_is_blind():
    watch = GuardWatch(profile({"command_envelope": {}}, robot={"name": "g1_29dof"}))
    feed(watch, command(0))
    watch.advance(0)
    state, detail = watch.states()["command_envelope"]
    assert state == UNAVAILABLE
    assert "run identity" in detail


@pytest.mark.parametrize(
    ("senders", "settings", "conflict"),
    [
        ([(0, "walker", "a"), (10, "script", "b")], {}, True),
        ([(0, "walker", "a"), (10, "script", "b")], {"allow": ["script"]}, False),
        ([(0, "walker", "a"), (10, "walker", "b"), (20, "walker", "b")], {}, False),
        ([(0, "walker", "a"), (10, "walker", "b"), (20, "walker", "a")], {}, True),
        ([(0, "walker", "a"), (2000, "script", "b")], {}, False),
    ],
)
def test_a_second_controller_is_a_conflict_and_a_restart_is_not(senders, settings, conflict):
    stream = [command(ms, controller=name, run_id=run) for ms, name, run in senders]
    assert bool(trips({"ownership_conflict": settings}, stream)) == conflict


@pytest.mark.parametrize(("intruder_ms", "trips_ms"), [(range(105, 900, 20), [205]), ([105], []), ([105, 805], [])])
def test_a_debounce_lets_a_stray_command_go_but_not_two_controllers_that_take_turns(intruder_ms, trips_ms):
    stream = [*(command(ms) for ms in range(0, 1000, 20)), *(command(ms, controller="script") for ms in intruder_ms)]
    assert [event.time_ns / MS for event in trips({"ownership_conflict": {"debounce_s": 0.1}}, stream)] == trips_ms


def test_only_the_named_owner_may_send_the_first_command():
    assert trips({"ownership_conflict": {}}, [command(0, controller="script")], authority={"owner": "walker"})


def test_publishers_are_counted_where_commands_name_no_sender():
    watch = GuardWatch(profile({"ownership_conflict": {"allow": ["/bridge"]}}, G1))
    watch.count_publishers("/lowcmd", ["walker", "bridge"], 0)
    watch.count_publishers("/lowcmd", ["walker", "bridge", "script"], MS)
    assert story(watch.advance(MS)) == [(0, "ownership_conflict", "ok"), (1, "ownership_conflict", "tripped")]


def test_the_lease_is_watched_only_with_an_arbiter_and_trips_on_its_report():
    def step(ms, epoch):
        return message("/policy_step", "PolicyStep", ms, authority_epoch=epoch)

    stream = [step(0, 0), step(100, 4), report(200, "lease_expired"), report(600, "lease_expired"), step(2000, 5)]
    events = run_guards(profile({"lease_expired": {}}), stream)
    assert [(ms, state) for ms, _, state in story(events)] == [(100, "ok"), (200, "tripped"), (1100, "ok")]


def test_a_chord_held_for_one_message_is_seen_and_half_a_chord_is_not():
    buttons = {3: 0x0020, 7: 0x0222, 12: 0x0102}
    stream = [low_state(ms, buttons=buttons.get(ms, 0)) for ms in range(20)]
    found = story(trips({"human_stop": {}, "save_button": {"chord": "l1 + a"}}, stream, G1))
    assert found == [(7, "human_stop", "tripped"), (12, "save_button", "tripped")]


def test_a_switch_that_publishes_only_when_it_moves_keeps_its_position():
    stream = [message("/stop", "std_msgs/Bool", ms, data=down) for ms, down in ((0, True), (60_000, False))]
    events = run_guards(profile({"human_stop": {"topic": "/stop"}}), [*stream, idle(70_000)])
    assert story(events)[1:] == [(0, "human_stop", "tripped"), (60_500, "human_stop", "ok")]


def test_a_custom_guard_reads_any_numeric_field():
    guard = {"name": "hot_knee", "topic": "/lowstate", "field": "motor_state[3].temperature[0]", "max": 60}
    stream = [low_state(0, casing=[99, 0, 0, 60]), low_state(2, casing=[0, 0, 0, 61])]
    (trip,) = trips({"custom": [guard]}, stream, G1)
    assert (trip.guard, trip.bit, trip.action, trip.evidence.value) == ("hot_knee", 32, "record", 61)


@pytest.mark.parametrize(("field", "said"), [("orientaton.x", "The fields there are"), ("header.frame_id", "is text")])
def test_a_custom_guard_on_a_wrong_field_says_why_it_is_blind(field, said):
    watch = GuardWatch(profile({"custom": [{"name": "g", "topic": "/imu", "field": field, "max": 1}]}))
    feed(watch, imu(0))
    watch.advance(0)
    assert watch.states()["g"][0] == UNAVAILABLE
    assert said in watch.states()["g"][1]


def test_a_real_g1_gives_tilt_but_no_height():
    watch = GuardWatch(profile({"base_tilt": {}, "base_height": {}}, G1))
    feed(watch, low_state(0))
    watch.advance(0)
    assert [state for state, _ in watch.states().values()] == [UNAVAILABLE, OK]


def test_a_type_with_another_layout_is_refused():
    changed = Schema(STATE, unitree_types.definition(STATE).replace("uint32 tick", "uint64 tick"))
    watch = GuardWatch(profile({"base_tilt": {}}, G1))
    watch.feed("/lowstate", changed, [unitree.low_state() + bytes(8)], [0])
    assert watch.advance(0) == []
    assert "tick" in watch.states()["base_tilt"][1]


@pytest.mark.parametrize("bad", [np.nan, -np.nan, np.inf, -np.inf])
def test_one_value_that_is_not_finite_is_found_in_messages_that_come_singly(bad):
    for good, broken in ((low_state(0), low_state(2, dq=[0] * 28 + [bad])), (command(0), command(2, [0.0, bad]))):
        watch = GuardWatch(profile({"non_finite": {"action": "damp"}}, G1 + CHANNELS))
        feed(watch, good, good, broken)
        assert story(watch.advance(2 * MS))[-1] == (2, "non_finite", "tripped")


def test_messages_with_other_joints_or_no_sense_trip_nothing():
    def joints(ms, *names):
        return message("/joints", "sensor_msgs/JointState", ms, name=names, position=np.zeros(len(names)))

    stream = [joints(0, "l_a"), joints(1, "r_a"), joints(2, "a", "b"), (*joints(3)[:3], b"\0\1\0", 3 * MS)]
    events = run_guards(profile({"non_finite": {}}, [{"topic": "/joints"}]), stream)
    assert story(events) == [(0, "non_finite", "ok")]


def test_a_recording_may_give_its_schemas_as_text():
    text = definition_text("sensor_msgs/Imu")
    stream = [(topic, kind, text, *rest) for topic, kind, _, *rest in (imu(0), imu(10, tilt=1.2))]
    assert story(trips({"base_tilt": {}}, stream)) == [(10, "base_tilt", "tripped")]


def test_time_in_which_the_watcher_was_away_is_not_silence():
    watch = GuardWatch(profile({"deadline_miss": {}}))
    feed(watch, command(0))
    watch.advance(0)
    watch.guards.excuse(980 * MS, 1000 * MS)
    feed(watch, command(10))
    assert watch.advance(1000 * MS) == []
    assert story(watch.advance(1100 * MS)) == [(1090, "deadline_miss", "tripped")]
