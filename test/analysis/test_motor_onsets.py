"""Which motors the timeline blames, on a G1's wire and on a real Go2's."""

import numpy as np
import pytest

from g1_flight_recorder.analysis import timeline
from g1_flight_recorder.bundle import open_bundle, verify
from g1_flight_recorder.signals.inferred_ack import infer_acks
from support.bundles import MS, T0_NS, S, bundle_of, slot, wire_messages, wire_profile
from support.commands import cli, cli_json
from support.g1 import G1
from support.real_go2 import go2_bundle, recording
from support.swaying import swaying

pytestmark = pytest.mark.slow

HIP, ANKLE, WRIST = "left_hip_pitch_joint", "left_ankle_pitch_joint", "left_wrist_yaw_joint"
BLAME = ("torque_mismatch", "torque_saturation", "tracking_error", "motor_fault")


def only(joint):
    return np.arange(29) == slot(joint)


def weak(joint, from_s=-9, share=0.15):
    return lambda time_s, *terms: sum(terms) * np.where(only(joint) & (time_s >= from_s), share, 1)


def found(bundle):
    return [onset.signal for onset in timeline(bundle).onsets]


@pytest.mark.parametrize("from_s", [-9, -2.7, -1])
def test_a_weak_motor_is_found_whenever_it_began(tmp_path, from_s):
    (onset,) = timeline(swaying(tmp_path, weak(HIP, from_s))).onsets
    assert (onset.signal, onset.judged_by) == (f"torque_mismatch:{HIP}", "limit")
    assert onset.time_s == pytest.approx(max(from_s, -3), abs=0.15)
    assert abs(onset.peak) > 15


def test_receive_times_in_steps_blame_no_healthy_motor_and_hide_no_weak_one(tmp_path):
    bundle = swaying(tmp_path, weak(HIP, -1), step_ms=25)
    assert found(bundle) == [f"torque_mismatch:{HIP}"]
    assert np.nanmedian(infer_acks(open_bundle(bundle).signals).values[:, 1]) < 0.008
    assert not any(channel.gaps for channel in open_bundle(bundle).manifest.channels)


def test_the_gains_that_a_linkage_really_has_are_no_fault(tmp_path):
    pitch, roll = (
        np.array([bool(j.linkage_motor) and axis in j.name for j in G1.joints]) for axis in ("pitch", "roll")
    )

    def motor(_, stiffness, damping):
        return stiffness * (1 + 0.08 * pitch) + damping * (1 + 0.6 * pitch - 0.5 * roll)

    assert found(swaying(tmp_path, motor)) == []


@pytest.mark.parametrize("mode", [15, 99])
def test_a_robot_with_stronger_motors_is_not_blamed(tmp_path, mode):
    assert found(swaying(tmp_path, mode=mode, push=0.45 * only(HIP) + 0.05 * only(WRIST))) == []


def test_an_ankle_that_is_held_at_its_lowest_rating_is_not_weak(tmp_path):
    def motor(time_s, *terms):
        return np.where(only(ANKLE), sum(terms).clip(-35, 35), sum(terms))

    assert found(swaying(tmp_path, motor, push=0.45 * only(ANKLE))) == [f"torque_saturation:{ANKLE}"]


def test_states_that_were_held_up_are_not_called_missing(tmp_path):
    held = [
        (topic, payload, T0_NS - 800 * MS if T0_NS - S < time_ns < T0_NS - 800 * MS else time_ns)
        for topic, payload, time_ns in wire_messages(3.2)
        if topic == "/lowstate"
    ]
    (onset,) = timeline(bundle_of(tmp_path, wire_profile(), held, clock="boot", cut_ns=held[-1][2])).onsets
    assert (onset.signal, "sent on time and came late" in onset.finding) == ("silence:/lowstate", True)


def test_late_commands_are_called_late_and_no_motor_is_blamed(tmp_path):
    (onset,) = timeline(swaying(tmp_path, delay_s=0.06)).onsets
    assert (onset.kind, onset.peak) == ("command_delay", pytest.approx(0.06, abs=0.006))


def test_a_fault_code_is_named_and_a_warning_is_no_fault(tmp_path):
    bundle = swaying(
        tmp_path, state=lambda t: {"motorstate": 0x200 * only(HIP) * (t >= -1) + G1.warning_bits * only(ANKLE)}
    )
    (onset,) = timeline(bundle).onsets
    assert (onset.signal, onset.finding) == (f"motor_fault:{HIP}", G1.describe_fault(0x200))
    assert onset.time_s == pytest.approx(-1)


@pytest.mark.parametrize("until_s", [-0.4, 9])
def test_missing_commands_are_a_gap_and_an_onset_and_blame_no_motor(tmp_path, until_s):
    bundle = swaying(tmp_path, lost=lambda topic, time_s: topic == "/lowcmd" and -1.5 < time_s < until_s)
    (onset,) = timeline(bundle).onsets
    assert (onset.signal, onset.time_s) == ("silence:/lowcmd", pytest.approx(-1.498))
    assert onset.peak == pytest.approx(min(until_s, 0.2) + 1.5)
    assert "/lowcmd lacks" in verify(bundle).gates["pre_window_completeness"].detail


def test_a_fall_that_was_frozen_by_hand_is_no_healthy_baseline(tmp_path):
    fall = swaying(tmp_path, tilt=lambda time_s: np.clip(2 * (time_s + 1), 0, 1.5))
    lean = swaying(tmp_path, tilt=lambda time_s: 0.3 * (time_s > -1))
    fallen = swaying(tmp_path, tilt=lambda _: 1.5)
    result = timeline(lean, baselines=[fall, fallen])
    assert [(o.judged_by, o.threshold) for o in result.onsets if o.kind == "tilt"] == [
        ("baseline", pytest.approx(0.05))
    ]
    assert [note.partition(" shows a fall, so ")[2] for note in result.notes if "reference run" in note] == [
        "only its start is used.",
        "it is not used.",
    ]
    assert {row["path"]: row["fell"] for row in cli_json("ls", tmp_path)} == {
        str(fall): True,
        str(lean): False,
        str(fallen): True,
    }


@pytest.mark.parametrize(("t0_s", "damped"), [(6.3, True), (7.5, True), (9.7, True), (12, True), (10, False)])
def test_no_motor_of_a_real_go2_is_blamed(tmp_path, test_data, t0_s, damped):
    bundle = go2_bundle(tmp_path, recording(test_data / "go2" / "test_1", damped=damped), t0_s)
    kinds = {onset.kind for onset in timeline(bundle).onsets}
    assert not kinds & {*BLAME, "silence", "command_delay"}
    assert ("commands_not_followed" in kinds) == (not damped)
    assert not (damped and open_bundle(bundle).fall.fell)


def test_a_weak_motor_of_a_real_go2_is_found(tmp_path, test_data):
    real = recording(test_data / "go2" / "test_1")
    states = real.states.copy()
    states[:, 2, 4] *= 0.3
    onsets = timeline(go2_bundle(tmp_path, real._replace(states=states), 9)).onsets
    assert [onset.signal for onset in onsets if onset.kind in BLAME] == ["torque_mismatch:FL_thigh_joint"]


def test_a_lossy_recording_of_a_real_go2_shows_its_gaps(tmp_path, test_data):
    bundle = go2_bundle(tmp_path, recording(test_data / "go2" / "test_4"), 32)
    onsets = timeline(bundle).onsets
    longest_s = {onset.subject: round(onset.peak, 2) for onset in onsets if onset.kind == "silence"}
    assert longest_s == {"/lowstate": 0.61, "/lowcmd": 0.61}
    assert not {onset.kind for onset in onsets} & set(BLAME)
    assert "the longest from +0.357 s to +0.964 s" in cli("timeline", bundle).stdout
