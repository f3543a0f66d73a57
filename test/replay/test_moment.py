"""A time in a bundle as a simulator state."""

import numpy as np
import pytest

from g1_common.errors import G1Error
from g1_flight_recorder.bundle import open_bundle
from g1_flight_recorder.cdr.encode import encode
from g1_flight_recorder.replay.moment import Moments, deployment_that_ran
from support.bundles import MS, T0_NS, scripted
from support.demos import demo_bundle
from support.policy_runs import rewritten


def moments(bundle):
    return Moments(bundle, deployment_that_ran(bundle))


def moment_at(bundle, time_s):
    return moments(bundle).at(time_s)


def at(signal, time_ns):
    (row,) = np.flatnonzero(signal.time_ns == time_ns)
    return signal.values[row]


def test_a_moment_between_keyframes_is_the_recorded_one(tmp_path_factory):
    bundle = open_bundle(demo_bundle(tmp_path_factory, "weak-knee"))
    moment = moment_at(bundle, 4.675 - bundle.signals.t0_ns / 1e9)
    assert (moment.time_ns, moment.estimated, moment.assumptions) == (4_660_000_000, False, [])
    assert moment.world.data.qpos[7:] == pytest.approx(at(bundle.signals["joint_position"], moment.time_ns), abs=1e-9)
    assert moment.memory[:29].tolist() == at(bundle.signals["raw_action"], 4_640_000_000).tolist()
    assert (moment.world.fault.name, moment.world.drive.kp[3]) == ("weak-knee", 0)


@pytest.mark.parametrize("time_s", [-60, 60, np.nan, 1e308])
def test_a_time_outside_the_recording_is_refused_with_the_range(tmp_path_factory, time_s):
    bundle = open_bundle(demo_bundle(tmp_path_factory))
    with pytest.raises(G1Error, match="Choose a time from {:+g} s to \\{:+g} s".format(*moments(bundle).span_s)):
        moment_at(bundle, time_s)


def test_memory_is_kept_through_a_stall_and_unknown_where_a_step_was_lost(tmp_path_factory, tmp_path):
    stalled = open_bundle(demo_bundle(tmp_path_factory, "policy-stall"))
    memory = moment_at(stalled, 4.58 - stalled.signals.t0_ns / 1e9).memory
    assert memory[:29].tolist() == at(stalled.signals["raw_action"], 4_480_000_000).tolist()
    lossy = rewritten(
        stalled.path, tmp_path, lambda topic, m: None if topic == "/policy_step" and m.tick == 200 else {}
    )
    with pytest.raises(G1Error, match="lost the policy step"):
        moment_at(open_bundle(lossy), 4.0 - stalled.signals.t0_ns / 1e9)


def test_an_estimate_from_joints_and_imu_is_close_to_the_true_state(tmp_path_factory, tmp_path):
    whole = open_bundle(demo_bundle(tmp_path_factory))
    measured = open_bundle(rewritten(whole.path, tmp_path, lambda t, _: None if t in ("/keyframe", "/odom") else {}))
    speed_errors, exact, estimated = [], moments(whole), moments(measured)
    for time_s in np.arange(-2.5, -1.5, 0.2):
        true = exact.at(time_s)
        guess = estimated.at(true.time_s)
        assert guess.world.data.qpos[2:] == pytest.approx(true.world.data.qpos[2:], abs=0.005)
        assert guess.past.targets[-1] == pytest.approx(true.world.drive.position, abs=1e-6)
        assert (guess.past.tick, guess.estimated) == (true.past.tick % 50, True)
        assert guess.past.velocity.tolist() == [0.5, 0, 0]
        speed_errors.append(np.linalg.norm(guess.world.data.qvel[:3] - true.world.data.qvel[:3]))
    assert np.median(speed_errors) < 0.05  # It walks at 0.5 m/s.
    assert any("inferred from the legs" in each for each in guess.assumptions)


def test_a_hand_on_the_same_topic_as_the_body_changes_no_estimate(tmp_path):
    hand = encode("sensor_msgs/JointState", name=["thumb"], position=[0.5])
    extra = [("/joint_states", hand, T0_NS + tick * 20 * MS + MS) for tick in range(-150, 25)]
    alone, shared = (open_bundle(scripted(tmp_path, extra=each)) for each in ((), extra))
    assert moment_at(shared, -0.51).world.data.qpos.tolist() == moment_at(alone, -0.51).world.data.qpos.tolist()
