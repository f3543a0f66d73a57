"""The life of an incident: requests, merging, storms and ids."""

import pytest

from g1_flight_recorder.bundle import verify
from g1_flight_recorder.bundle.ids import ID_PATTERN, IdSource
from g1_flight_recorder.bundle.incident import MAX_NOTE_CHARS, MAX_REASON_CHARS, MAX_REASONS
from g1_flight_recorder.recorder.requests import Request
from g1_flight_recorder.recorder.workspace import WorkspaceError
from support.rig import IMU, MS, STEPS, WALL_NS, Rig, S, before_t0, channel


def length_s(bundle):
    return (bundle.manifest.window.end_ns - bundle.manifest.window.t0_ns) / S


@pytest.fixture
def rig(tmp_path):
    rig = Rig(tmp_path, sim=False)
    rig.run(5)
    return rig


def test_an_empty_request_is_manual_and_its_time_is_inferred(rig):
    (reason,) = rig.incident().manifest.trigger.reasons
    assert (reason.reason, reason.inferred) == ("manual", True)


def test_freezing_copies_so_the_next_incident_has_its_whole_pre_window(rig):
    rig.freeze("a")
    rig.run(2.1)
    assert not rig.freeze("b").merged
    rig.run(2.1)
    assert [before_t0(bundle, "/imu") for bundle in rig.commit()] == [150, 150]


def test_a_new_reason_extends_the_window_and_a_repeat_does_not(rig):
    rig.freeze("a")
    rig.run(1)
    rig.freeze("b", note="first note")
    rig.run(1.5)
    assert rig.freeze("b", note="second note").merged
    bundle = rig.finish()
    assert length_s(bundle) == 3
    assert [(r.reason, r.note) for r in bundle.manifest.trigger.reasons][1:] == [
        ("b", "first note"),
        ("b", "second note"),
    ]


def test_new_reasons_cannot_keep_an_incident_open_past_the_limit(rig):
    replies = []
    for number in range(12):
        replies.append(rig.freeze(f"reason {number}"))
        rig.run(1)
    (bundle,) = rig.commit()
    assert (length_s(bundle), [reply.merged for reply in replies]) == (10, [False] + [True] * 10 + [False])


@pytest.mark.slow
def test_a_storm_of_requests_is_bounded_and_crowds_out_no_other_reason(rig):
    for number in range(1000):
        assert rig.freeze("flap", note=str(number), guard_bits=1 << number % 3).accepted
    rig.freeze("the real one", guard_bits=8)
    trigger = rig.finish().manifest.trigger
    assert len(trigger.reasons) == MAX_REASONS // 2 + 1
    assert (trigger.reasons[-1].reason, trigger.guard_bits) == ("the real one", 15)
    assert sum(reason.count for reason in trigger.reasons) == 1001


def test_waiting_incidents_are_bounded_and_repeats_leave_room_for_other_reasons(tmp_path):
    rig = Rig(tmp_path, post_window_s=0.1, store={"max_pending": 4})
    replies = []
    for reason in ("flap", "flap", "flap", "fall", "stop", "one too many"):
        rig.run(0.5)
        replies.append(rig.freeze(reason))
    assert [reply.accepted for reply in replies] == [True, True, False, True, True, False]
    assert "max_pending" in replies[-1].message
    assert [bundle.manifest.trigger.repeat_of for bundle in rig.commit()] == [None, replies[0].incident_id, None, None]


def test_a_repeated_request_id_gets_the_same_incident_even_after_the_commit(rig):
    first = rig.freeze("a", request_id="x")
    rig.finish()
    again = rig.freeze("a", request_id="x")
    assert (again.incident_id, again.merged, rig.capture.open) == (first.incident_id, True, [])


def test_a_late_request_within_the_slack_gets_its_whole_pre_window(rig):
    t0_ns = rig.now_ns - S
    rig.freeze(t0_ns=t0_ns)
    bundle = rig.finish()
    assert (bundle.manifest.window.t0_ns, bundle.manifest.trigger.reasons[0].inferred) == (t0_ns, False)
    assert (before_t0(bundle, "/imu"), verify(bundle).ok) == (150, True)


@pytest.mark.parametrize("channels", [[IMU], [{"topic": "/imu", "type": "sensor_msgs/Imu"}]])
@pytest.mark.parametrize(("late_s", "held"), [(2, 100), (60, 0)])
def test_an_older_t0_gets_what_is_still_held_and_the_gate_says_so(tmp_path, channels, late_s, held):
    rig = Rig(tmp_path, channels=channels, start_ns=100 * S, history_s=1)
    rig.run(8)
    rig.freeze(t0_ns=rig.now_ns - late_s * S)
    bundle = rig.finish()
    assert (before_t0(bundle, "/imu"), channel(bundle, "/imu").count) == (held, 200)
    assert "came late" in verify(bundle).gates["pre_window_completeness"].detail
    assert verify(bundle).failed == ["pre_window_completeness"]


@pytest.mark.parametrize("fields", [{"clock_id": "another boot", "t0_ns": 5}, {"clock_id": "boot", "t0_ns": 10**18}])
def test_a_t0_that_is_not_on_our_clock_becomes_arrival_minus_age(rig, fields):
    rig.front.freeze(Request(age_ns=300 * MS, **fields))
    expected_ns = rig.now_ns - 300 * MS
    (reason,) = rig.finish().manifest.trigger.reasons
    assert (reason.time_ns, reason.inferred) == (expected_ns, True)


@pytest.mark.parametrize(("field", "limit"), [("reason", MAX_REASON_CHARS), ("note", MAX_NOTE_CHARS)])
def test_text_past_its_limit_is_refused_with_the_limit(rig, field, limit):
    reply = rig.freeze(**{field: "x" * (limit + 1)})
    assert (reply.accepted, str(limit) in reply.message) == (False, True)
    assert rig.freeze(**{field: "x" * limit}).accepted


def test_a_reason_is_kept_as_typed_and_never_decides_a_path(rig):
    text = " ../../넘어짐\n$(x) "
    bundle = rig.incident(reason=text, note=text)
    assert (bundle.manifest.trigger.first_reason, bundle.manifest.trigger.reasons[0].note) == (text, text)
    assert ID_PATTERN.fullmatch(bundle.path.name) and bundle.path.parent == rig.out


def test_a_channel_can_have_its_own_windows(tmp_path):
    rig = Rig(tmp_path, channels=[IMU | {"pre_window_s": 8, "post_window_s": 4}, STEPS])
    rig.run(6)
    bundle = rig.incident()
    assert [channel(bundle, topic).count for topic in ("/imu", "/policy_step")] == [600, 250]
    assert verify(bundle).ok


def test_stopping_in_the_post_window_cuts_the_incident_short(rig):
    rig.freeze()
    rig.run(0.5)
    rig.capture.stop()
    (bundle,) = rig.commit()
    assert (bundle.manifest.status, channel(bundle, "/imu").count, verify(bundle).ok) == ("cut_short", 175, True)


@pytest.mark.slow
def test_healthy_captures_come_on_their_period_and_give_way_to_an_incident(tmp_path):
    rig = Rig(tmp_path, healthy_period_s=10)
    rig.run(13)
    (healthy,) = rig.commit()
    assert (healthy.manifest.trigger.first_reason, healthy.manifest.trigger.healthy) == ("healthy", True)
    rig.run(8)
    assert rig.capture.open and not rig.freeze("fall").merged
    assert [reason.reason for reason in rig.finish().manifest.trigger.reasons] == ["fall"]


def test_ids_are_readable_and_keep_their_order_when_the_wall_clock_steps_back():
    source = IdSource()
    ids = [source.next(wall_ns) for wall_ns in (WALL_NS, WALL_NS, WALL_NS - 3600 * S, 0)]
    ids.append(IdSource([*ids, "notes.txt", "99999999T999999.999Z-0000"]).next(5))
    assert ids[0].startswith("20261223T042640.000Z-")
    assert [name[:20] for name in ids] == sorted({name[:20] for name in ids})


def test_a_second_recorder_on_the_same_directory_is_refused_and_harms_nothing(rig, tmp_path):
    with pytest.raises(WorkspaceError, match="Another recorder"):
        Rig(tmp_path, rings={"directory": str(tmp_path / "other")})
    assert verify(rig.incident()).ok


def test_too_little_space_for_the_rings_is_an_error_at_the_start(tmp_path):
    channels = [IMU | {"topic": f"/c{number}", "max_bytes": "64 GiB"} for number in range(400)]
    with pytest.raises(WorkspaceError, match=r"rings need .* MiB .* max_bytes"):
        Rig(tmp_path, channels=channels)
    assert list((tmp_path / "rings").iterdir()) == []
