"""Requests that come late: typed by a person, or kept while the recorder was stalled or dead."""

import itertools

import pytest

from g1_flight_recorder.bundle import verify
from g1_flight_recorder.cdr.encode import encode
from g1_flight_recorder.host import boot_id
from g1_flight_recorder.recorder.requests import Request
from support.recorder_services import ServiceRig
from support.rig import IMU, MS, Rig, S, before_t0, channel, imu

TRIPS = (("gyro", 0), ("base_tilt", 500 * MS), ("joint_speed", 1900 * MS))
SMALL = IMU | {"max_bytes": 205 * (len(imu(0)) + 64)}  # The pre-window and the slack, and no more.


def started(kind, tmp_path, seconds=4, **settings):
    rig = kind(tmp_path, **{"sim": False, "channels": [SMALL]} | settings)
    rig.run(seconds)
    return rig


def send(rig, trips, first_ns):
    for reason, after_ns in trips:
        assert rig.freeze(reason, t0_ns=first_ns + after_ns, guard_bits=0xFFFF).accepted
        rig.run(0.2)


def reasons(bundle):
    return [reason.reason for reason in bundle.manifest.trigger.reasons]


@pytest.mark.parametrize("late_s", [1.5, 15])
def test_a_request_within_the_history_gets_its_whole_window_from_rings_that_are_too_small_for_it(tmp_path, late_s):
    rig = started(Rig, tmp_path, 20)
    rig.freeze(t0_ns=(t0_ns := rig.now_ns - int(late_s * S)))
    bundle = rig.finish()
    assert (bundle.manifest.window.t0_ns, before_t0(bundle, "/imu"), channel(bundle, "/imu").count) == (t0_ns, 150, 250)
    assert (channel(bundle, "/imu").lost, verify(bundle).ok) == (0, True)


def test_one_from_before_the_history_is_told_so(tmp_path):
    rig = started(Rig, tmp_path, 8, history_s=2)
    assert "history_s (2 s)" in rig.freeze(t0_ns=rig.now_ns - 3 * S).message
    assert verify(rig.finish()).failed == ["pre_window_completeness"]


def test_max_bytes_bounds_a_late_pre_window_as_it_does_any_other(tmp_path):
    rig = started(Rig, tmp_path, 8, channels=[IMU | {"max_bytes": 100 * (len(imu(0)) + 64)}])
    rig.freeze(t0_ns=rig.now_ns - 3 * S)
    bundle = rig.finish()
    assert (before_t0(bundle, "/imu"), channel(bundle, "/imu").drops.byte_bound) == (100, 50)


def test_this_computers_time_is_found_on_a_simulators_clock(tmp_path):
    rig = started(Rig, tmp_path, sim=True)
    t0_ns, host_ns = rig.now_ns, rig.monotonic_ns
    for _ in range(50):  # At a quarter of real time.
        rig.advance(10 * MS, real_ns=40 * MS)
        rig.drain()
    rig.front.freeze(Request(t0_ns=host_ns, clock_id=boot_id(), age_ns=2 * S))
    assert rig.finish().manifest.window.t0_ns == t0_ns


def test_a_person_who_asks_for_an_earlier_time_gets_it_and_displaces_no_guard(tmp_path):
    rig = started(Rig, tmp_path, 7)
    rig.freeze("base_tilt", guard_bits=1 << 40)
    rig.run(1)
    assert rig.freeze(t0_ns=rig.now_ns - 3 * S).merged
    bundle = rig.finish()
    assert (reasons(bundle), before_t0(bundle, "/imu")) == (["base_tilt", "manual"], 250)


def test_a_request_for_long_before_an_open_incident_gets_its_own(tmp_path):
    rig = started(Rig, tmp_path, 12)
    rig.freeze("base_tilt", guard_bits=1 << 40)
    assert not rig.freeze(t0_ns=rig.now_ns - 8 * S).merged


@pytest.mark.parametrize(("stall_s", "trips"), list(zip(itertools.cycle([7.5, 60]), itertools.permutations(TRIPS))))
def test_trips_kept_through_a_stall_are_one_incident_from_the_first_in_any_order(tmp_path, stall_s, trips):
    rig = started(Rig, tmp_path)
    first_ns = rig.now_ns + S
    rig.advance(int(stall_s * S))
    rig.run(0.5 if stall_s < 20 else 4)
    send(rig, trips, first_ns)
    bundle = rig.finish()
    assert (reasons(bundle), bundle.manifest.window.t0_ns) == ([reason for reason, _ in TRIPS], first_ns)
    assert before_t0(bundle, "/imu") == 100
    assert any(f"held up for {stall_s:.1f} s from -1.0 s on" in remark for remark in bundle.manifest.remarks)


def test_an_incident_that_was_open_in_a_stall_waits_for_the_other_trips(tmp_path):
    rig = started(Rig, tmp_path)
    first_ns = rig.now_ns
    send(rig, TRIPS[:1], first_ns)
    rig.advance(7 * S)
    rig.run(1)
    send(rig, TRIPS[1:], first_ns)
    assert reasons(rig.finish()) == [reason for reason, _ in TRIPS]


@pytest.mark.parametrize("trip_s", [-0.5, 2.5])
def test_trips_kept_through_a_restart_are_one_incident_with_what_both_recorders_had(tmp_path, trip_s):
    rig = started(ServiceRig, tmp_path)
    rig.crash()
    again = started(ServiceRig, tmp_path, 0.5, start_ns=rig.now_ns + int((trip_s + 2.5) * S))
    send(again, TRIPS[::-1], first_ns := rig.now_ns + int(trip_s * S))
    again.run(4)
    (bundle,) = again.stop()
    manifest, times_ns = bundle.manifest, bundle.evidence.tracks["/imu"].window_ns
    assert (manifest.trigger.first_reason, manifest.window.t0_ns, manifest.status) == ("gyro", first_ns, "salvaged")
    assert set(reasons(bundle)) == {"recorder_crash", *dict(TRIPS)}
    assert (times_ns <= rig.now_ns).sum() == 150 + 25 * (trip_s < 0)
    assert times_ns.max() == first_ns + 3900 * MS
    assert channel(bundle, "/imu").drops.torn == 0
    assert verify(bundle).ok


def test_a_request_whose_answer_was_lost_makes_no_second_incident_after_a_restart(tmp_path):
    rig = started(ServiceRig, tmp_path)
    first = rig.freeze("gyro", request_id="r")
    rig.stop()
    again = started(ServiceRig, tmp_path, 1, start_ns=100 * S)
    assert (again.freeze("gyro", request_id="r").incident_id, len(again.stop())) == (first.incident_id, 1)


def test_the_status_says_when_the_authority_is_silent_and_when_it_is_back(tmp_path):
    rig = ServiceRig(tmp_path, sim=False, channels=[IMU], guards={"base_tilt": {}})
    heartbeat = encode("Authority")
    for seconds, alive, said in [(4, False, False), (2, False, True), (0.1, True, False), (1.1, False, True)]:
        rig.run(seconds, lambda alive=alive: alive and rig.publish("/authority", heartbeat))
        assert ("no guard is watching" in rig.service.problems.get("authority", "")) is said
