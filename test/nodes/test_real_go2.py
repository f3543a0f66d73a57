"""A real Go2's recording, played over DDS into the recorder with the shipped profile."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import yaml

from g1_flight_recorder.analysis.pose import motion
from g1_flight_recorder.analysis.reading import Reading
from g1_flight_recorder.bundle import verify
from g1_flight_recorder.resources import share_dir
from support import unitree_types
from support.commands import cli
from support.ros import RecorderProcess, probe

JOINTS = tuple(f"{leg}_{part}_joint" for leg in ("FR", "FL", "RR", "RL") for part in ("hip", "thigh", "calf"))
PLAYER = Path(__file__).parents[1] / "support" / "play_go2.py"


@pytest.fixture(scope="module")
def bundle(test_data, tmp_path_factory):
    """Three seconds of its policy. The profile is made patient, so that a busy machine changes nothing."""
    profile = yaml.safe_load((share_dir("config") / "go2.yaml").read_text()) | {"pre_window_s": 60, "post_window_s": 0}
    for channel in profile["channels"][:2]:
        channel |= {"best_effort": False, "optional": True, "rate_hz": None}
    environment, command = unitree_types.with_types(os.environ), [sys.executable, PLAYER, test_data / "go2/test_1"]
    with (
        probe() as own,
        RecorderProcess(own, tmp_path_factory.mktemp("go2"), profile) as recorder,
        subprocess.Popen(command, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as player,
    ):
        assert player.stdout.readline() == "ready\n"
        print(6.3, 9.3, file=player.stdin, flush=True)
        assert player.stdout.readline() == "done\n"
        recorder.wait(lambda: recorder.channel("/lowstate").received > 1400, "the states")
        return recorder.bundle(recorder.freeze().incident_id)


def test_the_bundle_verifies_and_has_each_recorded_value_under_its_joints_name(bundle, test_data):
    assert verify(bundle).ok
    files = {"state": ("joint_position", "joint_velocity", "joint_torque"), "command": ("commanded_position",)}
    for file, names in files.items():
        logged = np.loadtxt(test_data / f"go2/test_1/{file}_history.csv.gz", delimiter=",")[:, 1:].astype(np.float32)
        assert {bundle.signals[name].labels for name in names} == {JOINTS}
        recorded = np.hstack([bundle.signals[name].values for name in names])
        assert len(recorded) > 1400
        assert {*map(tuple, recorded)} <= {*map(tuple, logged[:, : recorded.shape[1]])}


def test_the_report_draws_a_go2(bundle, tmp_path):
    moving = motion(Reading(bundle), 1000)
    feet_m = moving.poses.position_m[:, [moving.body.link_names.index(foot.link) for foot in moving.body.feet]]
    assert 0.2 < np.median(moving.poses.position_m[:, 0, 2]) < 0.4 and np.median(feet_m[..., 2]) < 0.06
    cli("report", bundle.path, "--out", tmp_path / "page.html")
    assert '"RL_calf"' in (tmp_path / "page.html").read_text()
