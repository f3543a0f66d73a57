"""Start-state, trajectory and ManiSkill episode files."""

import json
import shutil

import h5py
import mujoco
import numpy as np
import pytest
from click.testing import CliRunner

from g1_common.errors import G1Error
from g1_common.files import OutputExistsError, sha256_file
from g1_state_tools.cli import main
from g1_state_tools.lanes import Lane, read_start_state
from g1_state_tools.lanes.mujoco_backend import MuJoCoBackend
from g1_state_tools.store.lane_files import describe_lane_file, fold_lane_file, lane_format, lane_state_differences
from g1_state_tools.store.start_state import write_start_states
from support.toy_lane import Wiggler, bits, run, saved_start, toy


@pytest.fixture
def trajectory(tmp_path):
    lane = Lane(toy())
    run(lane, 10)
    lane.save_trajectory(tmp_path / "run.h5")
    return tmp_path / "run.h5"


def test_rows_hold_only_what_changed(trajectory):
    with h5py.File(trajectory) as file:
        frames = {track.attrs["name"]: track["frames"][()].tolist() for track in file["tracks"].values()}
        assert file["actions"].shape == (10, 1)
    assert (frames["mocap_pos"], frames["qpos"]) == ([0], list(range(11)))


def test_entries_may_come_and_go_and_change_shape(tmp_path):
    class Restless(Wiggler):
        def get_state(self):
            extra = {"now/and then é": np.full((2, 2), 2**62 + self.tick)} if self.tick % 3 == 1 else {}
            return {**super().get_state(), "queue": np.arange(self.tick % 2), "scalar": np.array(1.5), **extra}

    lane = Lane(toy(controller=Restless))
    states = [lane.state(), *run(lane, 9)]
    lane.save_trajectory(tmp_path / "run.h5")
    for frames in (range(10), [9], [7, 2]):
        fold_lane_file(tmp_path / "run.h5", tmp_path / "starts.h5", frames=frames, overwrite=True)
        for index, frame in enumerate(frames):
            assert bits(read_start_state(tmp_path / "starts.h5", index).entries) == bits(states[frame])


def test_a_folded_state_names_its_source(trajectory, tmp_path):
    fold_lane_file(trajectory, tmp_path / "starts.h5", frames=[4, 5])
    provenance = describe_lane_file(tmp_path / "starts.h5")["states"][1]["provenance"]
    assert provenance == {"source": "run.h5", "source_sha256": sha256_file(trajectory), "frame": 5, "estimated": False}
    found = lane_state_differences(tmp_path / "starts.h5", 0, tmp_path / "starts.h5", 1)
    assert found["time"] == pytest.approx(0.02) and "mocap_pos" not in found
    assert describe_lane_file(trajectory)["steps"] == 10


def test_frame_minus_one_is_the_last(trajectory, tmp_path):
    assert fold_lane_file(trajectory, tmp_path / "starts.h5", frames=[-1, -11, 3]) == [10, 0, 3]
    result = CliRunner().invoke(main, ["inspect", str(trajectory), str(tmp_path / "starts.h5"), "--at", "-1,-3"])
    assert result.output == "The two states are the same.\n"


def test_inspect_names_the_joints_of_a_state_and_of_a_difference(tmp_path):
    model = mujoco.MjModel.from_xml_string(
        """<mujoco><worldbody><body euler="30 0 0"><freejoint name="base"/><geom size="0.1"/>
        <body><joint name="knee"/><geom size="0.1"/></body><body><joint name="elbow"/><geom size="0.1"/></body>
        </body></worldbody></mujoco>"""
    )
    backend, path = MuJoCoBackend(model), str(tmp_path / "starts.h5")
    first = backend.start_state({})
    backend.data.joint("elbow").qpos, backend.data.joint("elbow").qvel = 0.5, -2
    write_start_states(path, [first, backend.start_state({})])

    def inspect(*options):
        return CliRunner().invoke(main, ["inspect", path, *options]).stdout

    joints = json.loads(inspect("--at", "1", "--json"))["joints"]
    assert (joints["elbow"], joints["base"]["tilt_rad"]) == (
        {"position": 0.5, "velocity": -2},
        pytest.approx(np.pi / 6),
    )
    assert "base, knee, elbow" in inspect()
    assert ["elbow", "0.5", "-2"] in map(str.split, inspect("--at", "-1").splitlines())
    compared = inspect("--at", "0,1")
    assert ["elbow", "0.5", "2"] in map(str.split, compared.splitlines()) and "knee" not in compared


def test_inspect_shows_a_start_state_by_name(tmp_path):
    result = CliRunner().invoke(main, ["inspect", str(saved_start(tmp_path)), "--at", "0", "--json"])
    assert json.loads(result.stdout)["entries"]["time"] == [pytest.approx(0.4)]


@pytest.mark.parametrize(
    ("choice", "cause"),
    [
        ({"frames": [3, 11]}, r"frames 0 to 10 \(0 to 0.200 s at 50 Hz\)"),
        ({"frames": [-1000]}, "out of range"),
        ({"seconds": [float("nan")]}, "not a time"),
        ({"frames": [1], "demo": 2}, "no demo 2"),
        ({}, "either frames or seconds"),
    ],
)
def test_an_unusable_moment_leaves_nothing_behind(trajectory, tmp_path, choice, cause):
    with pytest.raises(G1Error, match=cause):
        fold_lane_file(trajectory, tmp_path / "start.h5", **choice)
    assert list(tmp_path.iterdir()) == [trajectory]


def test_nothing_is_overwritten_unasked_and_never_the_recording(trajectory):
    before = trajectory.read_bytes()
    with pytest.raises(OutputExistsError):
        Lane(toy()).save_trajectory(trajectory)
    with pytest.raises(G1Error, match="the recording itself"):
        fold_lane_file(trajectory, trajectory, frames=[0], overwrite=True)
    assert trajectory.read_bytes() == before


def test_files_that_are_not_start_states_say_what_they_are(trajectory, tmp_path):
    start, text, cut = tmp_path / "start.h5", tmp_path / "notes.txt", tmp_path / "cut.h5"
    fold_lane_file(trajectory, start, frames=[1])
    text.write_text("hello")
    cut.write_bytes(start.read_bytes()[:3000])
    assert [lane_format(path) for path in (text, cut, tmp_path)] == [None] * 3
    for path, index, cause in [
        (trajectory, 0, "not a start state.*g1-state fold"),
        (start, 1, "no start state 1. It has 0 to 0"),
        (text, 0, "notes.txt can't be opened as HDF5"),
        (cut, 0, "cut.h5 can't be opened"),
        (tmp_path / "none.h5", 0, "doesn't exist"),
    ]:
        with pytest.raises(G1Error, match=cause):
            read_start_state(path, index)
    with h5py.File(start, "r+") as file:
        file.attrs["format_version"] = 2
    with pytest.raises(G1Error, match="format version 2"):
        read_start_state(start)


def test_a_flipped_bit_in_a_state_is_found(trajectory, tmp_path):
    start = tmp_path / "start.h5"
    fold_lane_file(trajectory, start, frames=[5])
    with h5py.File(start) as file:
        offset = file["states/0/entries/qpos"].id.get_chunk_info(0).byte_offset
    content = bytearray(start.read_bytes())
    content[offset + 9] ^= 1
    start.write_bytes(content)
    with pytest.raises(G1Error, match="damaged"):
        read_start_state(start)


def test_a_frame_of_a_maniskill_episode_becomes_a_start_state(test_data, tmp_path):
    recording = test_data / "maniskill/pickcube_target.h5"
    fold_lane_file(recording, tmp_path / "start.h5", frames=[60], demo=1)
    state = read_start_state(tmp_path / "start.h5")
    with h5py.File(recording) as file:
        target = file["traj_1/env_states/controller/arm/target_qpos"][60]
    assert state.entries["controller.arm.target_qpos"].tolist() == [target.tolist()]
    assert state.scene.identity == {"task": "PickCube-v1", "control_mode": "pd_joint_target_delta_pos"}
    assert state.setup["reset"]["seeds"] == [1]
    assert [episode["steps"] for episode in json.loads(json.dumps(describe_lane_file(recording)))["episodes"]] == [
        60,
        60,
    ]


@pytest.mark.parametrize(
    ("choice", "cause"),
    [
        ({"frames": [0]}, "2 episodes. Choose one"),
        ({"frames": [0], "demo": 5}, "no episode 5. It has: 0, 1"),
        ({"frames": [61], "demo": 0}, "frames 0 to 60"),
        ({"seconds": [1.0], "demo": 0}, "doesn't state its control rate"),
    ],
)
def test_nothing_about_an_episode_is_guessed(test_data, tmp_path, choice, cause):
    with pytest.raises(G1Error, match=cause):
        fold_lane_file(test_data / "maniskill/pickcube.h5", tmp_path / "start.h5", **choice)


def test_episodes_need_their_json_file(test_data, tmp_path):
    with pytest.raises(G1Error, match=r"pickcube\.json is missing"):
        read_start_state(shutil.copy(test_data / "maniskill/pickcube.h5", tmp_path))


def test_a_trajectory_is_folded_and_its_states_are_compared(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    lane = Lane(toy())
    states = run(lane, 10)
    lane.save_trajectory(tmp_path / "rollout.h5")

    def invoke(line):
        return CliRunner().invoke(main, line, catch_exceptions=False)

    assert json.loads(invoke("fold rollout.h5 --seconds 0.1,0.2 --out start.h5 --json").stdout)["frames"] == [5, 10]
    assert bits(read_start_state("start.h5").entries) == bits(states[4])
    assert "don't apply" in invoke("fold rollout.h5 --frames 0 --layout 3.9.3 --out other.h5").output
    assert "lane_trajectory" in invoke("inspect rollout.h5").output
    assert json.loads(invoke("inspect start.h5 --at 1 --json").stdout)["entries"].keys() == states[9].keys()
    assert json.loads(invoke("inspect start.h5 --at 0 --at 1 --json").stdout)["differences"]
    assert "are the same" in invoke("inspect start.h5 start.h5").output
    assert "are the same" in invoke("inspect rollout.h5 start.h5 --at 10 --at 1").output
    assert (
        json.loads(invoke("inspect rollout.h5 --at 5 --json").stdout)["entries"]["qpos"] == states[4]["qpos"].tolist()
    )
    assert "frames 0 to 10" in invoke("inspect rollout.h5 --at 11").output
