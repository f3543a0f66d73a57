"""Windows stay right whatever the clocks do."""

import numpy as np
import pytest

from g1_flight_recorder.bundle import verify
from g1_flight_recorder.bundle.bag import log_times_ns
from g1_flight_recorder.cdr.encode import encode
from g1_flight_recorder.recorder.clocks import MonotonicClock
from g1_flight_recorder.recorder.ring import MAX_PUSHED_OUT, Ring
from support.rig import IMU, MS, TICK_NS, WALL_NS, Rig, S, before_t0, channel, imu

TEXT = {"topic": "/text", "type": "std_msgs/String"}


def events(bundle):
    return [(event.kind, event.amount_ns) for event in bundle.manifest.clock_events]


@pytest.mark.slow
@pytest.mark.parametrize("step_ns", [-3600 * S, 3600 * S])
def test_a_wall_step_is_recorded_and_reorders_nothing(tmp_path, step_ns):
    rig = Rig(tmp_path, sim=False)
    rig.run(4)
    rig.wall_offset_ns += step_ns
    rig.run(1)
    rig.freeze()
    bundle = rig.finish()
    assert events(bundle) == [("wall_step", step_ns)]
    times_ns = log_times_ns(bundle.evidence.tracks["/imu"], bundle.manifest.window.log_offset_ns)
    assert np.diff(times_ns).tolist() == [TICK_NS] * 249


def test_arrival_stamps_from_both_sides_of_a_wall_step_keep_their_times():
    clock = MonotonicClock("boot", 10 * S, WALL_NS)
    clock.advance(10 * S + 20 * MS, WALL_NS + 20 * MS - 60 * S)
    stamps = [WALL_NS + 5 * MS, WALL_NS + 15 * MS - 60 * S, 0]
    assert clock.arrivals_ns(stamps) == [10 * S + 5 * MS, 10 * S + 15 * MS, 10 * S + 20 * MS]


def test_arrival_stamps_survive_a_stall_of_the_recorder():
    clock = MonotonicClock("boot", 10 * S, WALL_NS)
    clock.advance(14 * S, WALL_NS + 4 * S)
    assert clock.arrivals_ns([WALL_NS + MS, WALL_NS + 3 * S]) == [10 * S + MS, 13 * S]


def test_a_message_without_a_usable_stamp_is_placed_by_the_last_clock_before_it(tmp_path):
    rig = Rig(tmp_path, channels=[TEXT, IMU | {"rate_hz": None}])
    rig.run(4, lambda: None)
    expected_ns = rig.now_ns
    rig.monotonic_ns += MS
    rig.publish("/text", encode("std_msgs/String", data="hello"))
    rig.publish("/imu", imu(0))
    rig.publish("/imu", imu(WALL_NS))
    rig.advance(TICK_NS)
    rig.drain()
    rig.freeze()
    tracks = rig.finish(lambda: None).evidence.tracks
    assert [tracks[topic].window_ns.tolist() for topic in ("/text", "/imu")] == [[expected_ns], [expected_ns] * 2]


def test_a_pause_is_recorded_and_takes_nothing_from_the_window(tmp_path):
    rig = Rig(tmp_path)
    rig.run(4)
    rig.freeze()
    rig.run(1)
    rig.advance(0, real_ns=30 * S)
    rig.drain()
    bundle = rig.finish()
    assert (bundle.manifest.status, channel(bundle, "/imu").count) == ("complete", 250)
    assert events(bundle) == [("pause", 30 * S + TICK_NS)]


def test_a_pause_without_end_commits_what_there_is(tmp_path):
    rig = Rig(tmp_path)
    rig.run(4)
    rig.freeze()
    rig.advance(0, real_ns=61 * S)
    rig.drain()
    (bundle,) = rig.commit()
    assert (bundle.manifest.status, channel(bundle, "/imu").count, events(bundle)[0][0]) == ("cut_short", 150, "pause")


def test_without_a_clock_stamps_stand_in_for_it_and_the_manifest_says_so(tmp_path):
    rig = Rig(tmp_path)
    rig.clock.feed = lambda *_: None
    bundle = rig.incident()
    assert (before_t0(bundle, "/imu"), events(bundle)) == (150, [("unset", 0)])


@pytest.mark.slow
@pytest.mark.parametrize("drained_between", [True, False])
def test_times_from_before_and_after_a_restart_never_mix(tmp_path, drained_between):
    def framed(name):
        return lambda: rig.publish("/imu", imu(rig.now_ns).replace(b"pelvis", name))

    rig = Rig(tmp_path, channels=[IMU], start_ns=0)
    rig.run(2, framed(b"before"))
    rig.freeze("old")
    rig.run(0.5, framed(b"before"))
    old_ns, rig.now_ns = rig.now_ns, TICK_NS
    rig.monotonic_ns += MS
    framed(b"after!")()  # The new run's first message overtakes its first /clock...
    if drained_between:
        rig.drain()
    rig.advance(0, real_ns=MS)
    rig.publish("/imu", imu(old_ns + TICK_NS).replace(b"pelvis", b"before"))  # ...and one of the old run comes late.
    rig.drain()
    (old,) = rig.commit()
    assert (old.manifest.status, channel(old, "/imu").frames) == ("cut_short", ["before"])
    rig.run(2, framed(b"after!"))
    rig.freeze("new")
    new = rig.finish(framed(b"after!"))
    assert (channel(new, "/imu").frames, events(new)) == (["after!"], [("restart", TICK_NS)])
    assert verify(new).ok


@pytest.mark.slow
@pytest.mark.parametrize("t0_ns", [None, 5000 * S])
def test_a_freeze_before_the_first_clock_swallows_no_later_incident(tmp_path, t0_ns):
    rig = Rig(tmp_path, channels=[IMU])
    if t0_ns is None:
        rig.publish("/imu", imu(WALL_NS))
    rig.drain()
    rig.freeze("early", t0_ns=t0_ns)
    rig.run(4)
    assert [bundle.manifest.status for bundle in rig.commit()] == ["cut_short"]
    assert not rig.freeze("fall").merged
    assert channel(rig.finish(), "/imu").count == 250


def test_a_stamp_from_far_outside_the_window_is_kept_and_fails_the_gate(tmp_path):
    rig = Rig(tmp_path, channels=[IMU])
    rig.run(3)
    rig.run(0.06, lambda: rig.publish("/imu", imu(rig.now_ns - 5 * S)))
    rig.run(1)
    rig.freeze()
    bundle = rig.finish()
    assert (channel(bundle, "/imu").count, channel(bundle, "/imu").lost) == (250, 0)
    assert verify(bundle).failed == ["clock_coherence"]


def test_a_fall_in_a_simulations_first_seconds_has_all_there_is(tmp_path):
    rig = Rig(tmp_path, channels=[IMU], start_ns=0)
    rig.run(1)
    rig.freeze()
    assert verify(rig.finish()).ok


def test_a_paused_clock_does_not_let_memory_grow():
    ring = Ring(bytearray(100))
    ring.append([(0, 5)] * (2 * MAX_PUSHED_OUT), [bytes(70)] * (2 * MAX_PUSHED_OUT))
    assert len(ring.pushed_out) == MAX_PUSHED_OUT


def test_an_incident_stays_open_until_a_drain_has_begun_after_its_end(tmp_path):
    rig = Rig(tmp_path, sim=False)
    rig.freeze()
    drained_ns = rig.monotonic_ns + 2 * S - MS
    rig.advance(3 * S)
    rig.clock.advance(*rig.host_time(), drained_ns)
    rig.capture.take({})
    assert rig.capture.open
