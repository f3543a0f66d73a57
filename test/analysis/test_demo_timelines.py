"""The timeline is never told the fault. It has the bundle of the real nodes, and nothing else."""

import itertools

import pytest

from g1_flight_recorder.analysis import timeline
from g1_flight_recorder.bundle import open_bundle
from g1_flight_recorder.profile import load_profile
from g1_flight_recorder.sim.faults import FAULTS, NO_FAULT
from g1_flight_recorder.sim.run import run
from support.bundles import MS, bundle_of
from support.commands import cli, cli_json
from support.demos import demo_bundle, demo_run


def onsets_since_the_fault(tmp_path_factory, fault):
    bundle = open_bundle(demo_bundle(tmp_path_factory, fault))
    began_s = (FAULTS[fault].start_ns - bundle.manifest.window.t0_ns) / 1e9
    onsets = timeline(bundle).onsets
    assert onsets[0].time_s >= began_s - 1e-9
    return onsets, onsets[0].time_s - began_s


@pytest.mark.parametrize(
    ("fault", "first"),
    [
        ("weak-knee", "torque_mismatch:left_knee_joint"),
        ("sensor-delay", "sensor_age"),
        ("arm-runaway", "raw_action:left_shoulder_pitch_joint"),
        ("sensor-dropout", "silence:/imu"),
    ],
)
def test_the_cause_comes_first(tmp_path_factory, fault, first):
    onsets, late_s = onsets_since_the_fault(tmp_path_factory, fault)
    assert onsets[0].signal == first
    assert onsets[0].precedes(onsets[1])
    assert late_s < 0.15


def test_nothing_starts_before_a_push_and_the_response_is_listed(tmp_path_factory):
    onsets, late_s = onsets_since_the_fault(tmp_path_factory, "push")
    assert late_s < 0.1
    wanted = ["tilt", "guard:base_tilt", "authority:revoked_to_damp", "fallback:damp"]
    assert [onset.signal for onset in onsets if onset.signal in wanted] == wanted


def test_a_healthy_walk_frozen_by_hand_has_no_onsets(tmp_path):
    profile = load_profile("demo")
    walk = list(itertools.takewhile(lambda message: message.time_ns < 6900 * MS, run(profile, NO_FAULT)))
    for t0_ms in (3000, 4170, 4840):
        assert timeline(bundle_of(tmp_path, profile, walk, t0_ns=t0_ms * MS)).onsets == []


def test_a_ticks_lineage_shows_its_delayed_records_and_its_ack(tmp_path_factory):
    bundle = demo_bundle(tmp_path_factory, "sensor-delay")
    tick, signals = cli_json("timeline", bundle, "--tick", 240), open_bundle(bundle).signals
    assert [(r["topic"], r["age_s"], r["in_bundle"]) for r in tick["inputs"]] == [
        ("/imu", 0.14, True),
        ("/joint_states", 0.14, True),
    ]
    assert tick["ack"] == {"time_s": tick["sent_s"], "inferred": False, "physics_step": 2400}
    (row,) = (signals["tick"].values == 240).nonzero()[0]
    assert tick["time_s"] == signals["tick"].time_s[row]
    assert tick["joints"][3]["joint"] == "left_knee_joint"
    assert tick["joints"][3]["applied_action"] == signals["applied_action"].values[row, 3]
    assert "140.0 ms old" in cli("timeline", bundle, "--tick", 240).stdout


def test_the_demo_ends_with_the_diagnosis_and_the_report(tmp_path_factory):
    demo = demo_run(tmp_path_factory, "push")
    (page,) = demo.out.rglob("*.html")
    assert "Cause (push" in demo.stdout
    assert str(page.resolve()) in demo.stdout
