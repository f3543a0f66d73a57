"""The minutes under a policy's control, as `cut` and the recorder count them."""

import json

import numpy as np
import pytest

from g1_flight_recorder.bundle import list_bundles
from g1_flight_recorder.cdr.encode import encode
from g1_flight_recorder.convert.cut import cut_bag
from g1_flight_recorder.profile import parse_profile
from g1_flight_recorder.recorder.writer_process import Worker
from support import unitree
from support.bags import write_mcap
from support.bundles import MS, POSE, WALL_NS, S
from support.recorder_services import ServiceRig
from support.rig import IMU

TYPES = {"/lowstate": "unitree_hg/msg/LowState", "/lowcmd": "unitree_hg/msg/LowCmd"}
GUARDED = {"robot": {"name": "g1_29dof"}, "guards": {"base_tilt": {"limit": 1.0}}}
TILT_ONLY = parse_profile({"channels": [{"topic": t, "type": kind} for t, kind in TYPES.items()]} | GUARDED, "test")
COMMANDS = {"topic": "/command", "type": "g1_flight_recorder/JointCommand", "optional": True}


def gait(time_s):
    return POSE + 0.05 * np.sin(2 * np.pi * 1.3 * time_s + np.arange(29))


def session():
    """It stands up for 2 s, holds for 2 s, walks for 4 s, walks on other gains for 3 s, falls, and is damped."""
    for tick in range(14 * 50):
        time_s = tick / 50
        q = POSE * min(time_s / 2, 1) if time_s < 4 else gait(time_s)
        kp, tilt = 40 if time_s < 8 else 60 if time_s < 11 else 0, np.clip(3 * (time_s - 10.6), 0, 1.5)
        turn = np.cos(tilt / 2), 0, np.sin(tilt / 2), 0
        yield "/lowstate", unitree.low_state(1000 + 20 * tick, turn, q=q), WALL_NS + tick * 20 * MS
        yield "/lowcmd", unitree.low_cmd(q=q, kp=[kp] * 29, kd=[1] * 29), WALL_NS + tick * 20 * MS + MS


def logs(out):
    return [json.loads(path.read_text()) for path in out.glob(".control/*.json")]


def lengths_s(log):
    return [(span["end_ns"] - span["start_ns"]) / S for span in log["spans"]]


@pytest.mark.slow
def test_cut_counts_each_policy_once_and_not_standing_up_holding_or_damping(tmp_path):
    bag = write_mcap(tmp_path / "run.mcap", session(), TYPES)
    for _ in range(2):
        (bundle,) = cut_bag(bag, tmp_path / "out", TILT_ONLY).bundles
    (log,) = logs(tmp_path / "out")
    assert lengths_s(log) == pytest.approx([4, 3], abs=0.21)
    assert [span["kp"][0] for span in log["spans"]] == [40, 60]
    assert [each["fell"] for each in log["incidents"] if each["incident_id"] == bundle.incident_id] == [True]
    cut_bag(bag, tmp_path / "chosen", at=[6]), cut_bag(bundle.path, tmp_path / "again", TILT_ONLY)
    assert logs(tmp_path / "chosen") == logs(tmp_path / "again") == []


@pytest.mark.slow
@pytest.mark.parametrize("guarded", [True, False])
def test_the_recorder_counts_while_the_guards_run_and_a_new_writer_counts_nothing_twice(guarded, tmp_path):
    rig = ServiceRig(tmp_path, sim=False, channels=[IMU, COMMANDS], **GUARDED)
    rig.describe("/authority", latched=True, publishers=int(guarded))

    def tick():
        rig.healthy_tick()
        rig.publish("/command", encode("JointCommand", position=gait(rig.now_ns / S), kp=[40] * 29))

    rig.run_with_journal(2.8, tick)
    rig.service.writer.worker = Worker(rig.service.workspace.root, rig.out)
    rig.run_with_journal(2, tick)
    rig.freeze("stop")
    (bundle,) = rig.stop()
    assert [lengths_s(log) for log in logs(rig.out)] == [pytest.approx([4.8], abs=0.21)] * guarded
    assert [log["incidents"][0]["incident_id"] for log in logs(rig.out)] == [bundle.path.name] * guarded


@pytest.mark.slow
@pytest.mark.parametrize(("pre_s", "samples"), [(1, 1), (4.5, 1), (6, 0)])
def test_a_sample_lies_outside_every_bundle(pre_s, samples, tmp_path):
    bag = write_mcap(tmp_path / "run.mcap", session(), TYPES)
    cut_bag(bag, tmp_path / "out", TILT_ONLY, pre_s=pre_s)
    ((bundle,), _), (taken, _) = list_bundles(tmp_path / "out"), list_bundles(tmp_path / "out/.control")
    assert [each.manifest.window.end_ns <= bundle.manifest.window.start_ns for each in taken] == [True] * samples


@pytest.mark.slow
def test_a_quiet_bag_keeps_its_deployment_from_cut_to_diagnose_and_gets_no_second_sample(test_data, tmp_path):
    bag, out = write_mcap(tmp_path / "run.mcap", list(session())[:800], TYPES), tmp_path / "out"
    cut_bag(bag, out, TILT_ONLY, deploy=test_data / "policies/unitree_rl_lab")
    (before,) = logs(out)
    cut_bag(bag, out, TILT_ONLY, whole_if_quiet=True)
    ((whole,), _), ((sample,), _), (after,) = list_bundles(out), list_bundles(out / ".control"), logs(out)
    assert whole.deploy_sha256 == sample.deploy_sha256 == after["deploy_sha256"] == before["deploy_sha256"] is not None
    cut_bag(bag, out, TILT_ONLY, deploy=test_data / "policies/unitree_rl_mjlab")
    assert whole.deploy_sha256 == sample.deploy_sha256 == logs(out)[0]["deploy_sha256"] != before["deploy_sha256"]
