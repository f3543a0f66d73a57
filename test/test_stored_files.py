"""Files that the release 9096c4f wrote. They never change, and the numbers are what it read from them."""

from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

from g1_flight_recorder.analysis import timeline
from g1_flight_recorder.bundle import open_bundle, verify
from g1_state_tools.cli import main as g1_state
from g1_state_tools.lanes import Lane, open_backend, read_start_state

STORED = Path(__file__).parent / "stored" / "9096c4f"
# The base's x and height, and the left knee.
WATCHED = [0, 2, 10]
AT_THE_START = [1.6681858808047878, 0.787157402152249, 0.35802144155165877]
TEN_STEPS_LATER = [1.7369473038550847, 0.7714151804446975, 0.56670001349844]


def test_the_bundle_of_a_demo_opens_whole():
    bundle = open_bundle(STORED / "demo_fall")
    assert verify(bundle).ok
    counts = {topic: len(track.payloads) for topic, track in bundle.evidence.tracks.items()}
    assert counts == {channel.topic: channel.count for channel in bundle.manifest.channels}
    assert (counts["/imu"], counts["/policy_step"], counts["/keyframe"]) == (603, 61, 12)
    assert bundle.signals["tilt"].values[-1] == pytest.approx(1.063210116366386)
    assert bundle.signals["joint_position"].values[0, 3] == 0.5922667337295829
    assert "left_knee_joint" in [onset.joint for onset in timeline(bundle).onsets]


def test_a_wire_bundle_opens_whole_though_its_robots_name_would_now_be_refused():
    bundle = open_bundle(STORED / "wire")
    assert verify(bundle).ok and bundle.manifest.robot.name == "G1_29DOF"
    assert [len(bundle.signals[name].values) for name in ("joint_position", "commanded_position")] == [150, 75]
    assert bundle.signals["joint_position"].values[0, 3] == np.float32(0.62154895)


def test_a_start_state_loads_and_runs_on_with_its_controller_and_its_fault():
    lane = Lane(open_backend("g1_flight_recorder.replay.lane:g1"))
    assert lane.load(STORED / "start_state.h5", 0).ok
    assert lane.backend.data.qpos[WATCHED].tolist() == AT_THE_START
    for _ in range(10):
        lane.step()
    assert lane.backend.data.qpos[WATCHED] == pytest.approx(TEN_STEPS_LATER, abs=1e-4)


def test_a_trajectory_folds_to_a_start_state_that_loads(tmp_path):
    arguments = ["fold", str(STORED / "trajectory.h5"), "--seconds", "0.2", "--out", str(tmp_path / "end.h5")]
    result = CliRunner().invoke(g1_state, arguments)
    assert result.exit_code == 0, result.output
    lane = Lane(open_backend("g1_flight_recorder.replay.lane:g1"))
    assert lane.load(read_start_state(tmp_path / "end.h5")).ok
    assert lane.backend.data.qpos[WATCHED].tolist() == TEN_STEPS_LATER
