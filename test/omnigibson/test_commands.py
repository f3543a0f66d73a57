"""`g1-state fold` and `g1-state inspect`."""

import json
import subprocess
import sys
import tracemalloc

import h5py
import numpy as np
import pytest
from click.testing import CliRunner

from g1_state_tools.cli import main
from support.omnigibson_demos import row_of, transition, write_raw
from support.omnigibson_folds import APPLE, CUP, PICNIC, annotation, folded
from support.omnigibson_scenes import info, particles

LOG = {"5": transition(add=[info("half_apple_0", "half_apple")], remove=["apple"], start=["water"])}


def cup_at(x, ori=(0, 0, 0, 1)):
    return CUP | {"root_link": CUP["root_link"] | {"pos": [x, 0, 0], "ori": list(ori)}}


@pytest.fixture(autouse=True)
def raw(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    water = {"water": particles("micro", 5, np.random.default_rng(0))}
    rows = [row_of({"cup": cup_at(frame)}) for frame in range(7)]
    rows += [row_of({"cup": cup_at(7, (0, 0, 0, -1)), "half_apple_0": APPLE}, water)] * 3
    return write_raw(tmp_path / "raw.hdf5", PICNIC, rows, LOG, rate_hz=20)


def run(line, code=0):
    result = CliRunner().invoke(main, line.split(), catch_exceptions=False)
    assert result.exit_code == code, result.output
    return json.loads(result.stdout) if "--json" in line else result.output


def test_the_file_is_per_skill_v3_with_the_frames_in_the_order_given():
    run("fold raw.hdf5 --frames 8,2,8 --out out.h5")
    with h5py.File("out.h5") as file:
        data = file["data"]
        assert list(file) == ["data"]
        assert list(data) == ["skill_state_0", "skill_state_1", "skill_state_2", "transitions_json"]
        assert (data["skill_state_1"].dtype, data["skill_state_1"].compression) == ("float32", "lzf")
        assert (
            data["skill_state_1"][23] == 2 and data["skill_state_0"][()].tolist() == data["skill_state_2"][()].tolist()
        )
        assert (data["transitions_json"].shape, data["transitions_json"].asstr()[()]) == ((), json.dumps(LOG))
        assert data.attrs["status"] == "complete"
        keys = ("start_frame", "end_frame", "horizon", "capture_phase")
        assert [[skill[key] for key in keys] for skill in json.loads(data.attrs["skills"])] == [
            [frame, None, None, "pre_step"] for frame in (8, 2, 8)
        ]
        both = ["Temperature", "MaxTemperature"]
        layout = {"table": [], "cup": ["Temperature"], "apple": both, "half_apple_0": both}
        assert json.loads(data.attrs["non_kin_layout"]) == layout


def test_seconds_use_the_recordings_rate():
    assert run("fold raw.hdf5 --seconds 0.4,0.11 --out out.h5 --json")["frames"] == [8, 2]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--frames 0,10", "frames 0 to 9"),
        ("--frames -11", "frames 0 to 9"),
        ("--frames 0,6", "are 5 and 7"),
        ("--frames 1.5", "whole numbers"),
        ("--frames 1,,2", "whole numbers"),
        ("--seconds nan", "not a time"),
        ("--frames 0 --seconds 0", "exactly one"),
        ("", "exactly one"),
        ("--frames 0 --demo 4", "no demo_4. Its demos are 0 (10 rows)"),
    ],
)
def test_a_bad_call_exits_with_2_and_leaves_nothing(raw, options, cause):
    assert cause in run(f"fold raw.hdf5 {options} --out out.h5", 2)
    assert list(raw.parent.iterdir()) == [raw]


def test_an_existing_file_is_replaced_only_when_asked_and_never_if_it_is_the_input(raw):
    raw.with_name("out.h5").write_text("precious")
    assert "--overwrite" in run("fold raw.hdf5 --frames 0 --out out.h5", 2)
    run("fold raw.hdf5 --frames 6 --out out.h5 --overwrite", 2)
    assert raw.with_name("out.h5").read_text() == "precious"
    run("fold raw.hdf5 --frames 0 --out out.h5 --overwrite")
    assert "already holds start states" in run("fold out.h5 --frames 0 --out again.h5", 2)
    assert "is an input" in run("fold raw.hdf5 --frames 0 --out raw.hdf5 --overwrite", 2)


def test_a_skipped_skill_exits_with_1(raw):
    annotation(raw.with_name("skills.json"), [0, 3], [6, 9])
    document = run("fold raw.hdf5 --annotation skills.json --out out.h5 --json", 1)
    assert (document["frames"], len(document["skipped"])) == ([0], 1)


def test_the_longest_demo_is_folded_and_crash_debris_and_rollbacks_are_passed_over(raw):
    write_raw(raw, PICNIC, [row_of({"cup": cup_at(50)})] * 12, demo=10)
    with h5py.File(raw, "r+") as file:
        file.create_group("data/demo_11").attrs["num_samples"] = 999
        file["data/demo_10/rollbacks/step_3-0/state"] = np.ones((40, 3), np.float32)
        del file["data/demo_10/action"], file["data/demo_10"].attrs["transitions"]
    assert "demo_10, the longest" in run("fold raw.hdf5 --frames 11 --out out.h5")
    assert [folded(raw, [3], demo=demo)[0][0][23] for demo in (None, 0)] == [50, 3]
    assert "no rows in demo_11" in run("fold raw.hdf5 --frames 0 --demo 11 --out other.h5", 2)
    write_raw(raw, PICNIC, [row_of({})] * 12, demo=2)
    assert "0 (10 rows), 2 (12 rows), 10 (12 rows)" in run("fold raw.hdf5 --frames 0 --out other.h5", 2)
    assert [demo["demo"] for demo in run("inspect raw.hdf5 --json")["demos"]] == [0, 2, 10, 11]


@pytest.mark.parametrize("damage", [lambda raw: b"", lambda raw: raw[:3000], lambda raw: raw.replace(b"SNOD", b"XXXX")])
def test_a_damaged_file_is_named(raw, damage):
    raw.write_bytes(damage(raw.read_bytes()))
    for line in ("fold raw.hdf5 --frames 0 --out out.h5", "inspect raw.hdf5"):
        assert "raw.hdf5" in run(line, 2)


def test_compressed_rows_fold_alike(raw):
    rows = [row_of({"cup": cup_at(frame)}) for frame in range(50)]
    packed = write_raw(raw.with_name("packed.hdf5"), PICNIC, rows, compression="gzip", chunks=(7, 9))
    assert folded(packed, [45])[0][0][23] == 45


def test_memory_doesnt_grow_with_the_rows(raw):
    peaks = []
    for rows in (5_000, 50_000):
        long = write_raw(raw.with_name(f"{rows}.hdf5"), PICNIC, [row_of({"cup": CUP, "apple": APPLE})] * rows)
        tracemalloc.start()
        folded(long, [rows - 1])
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    # The hash's two buffers may or may not be held at the peak. All the rows would be 9 MB.
    assert peaks[1] < peaks[0] + 3e6


@pytest.mark.slow
def test_folding_imports_no_simulator_or_extra():
    code = "import sys; from g1_state_tools.cli import main; main(standalone_mode=False); print(*sys.modules)"
    line = [sys.executable, "-c", code, "fold", "raw.hdf5", "--frames", "0", "--out", "out.h5"]
    modules = set(subprocess.run(line, check=True, capture_output=True, text=True).stdout.split())
    assert "h5py" in modules and not modules & {"rclpy", "torch", "omnigibson", "mujoco", "distributed", "gymnasium"}


def test_inspect_shows_a_raw_frame_and_its_start_state_alike():
    run("fold raw.hdf5 --frames 0,8 --out out.h5")
    frame, stored = (run(f"inspect {which} --json")["state"] for which in ("raw.hdf5 --at 8", "out.h5 --at 1"))
    assert frame["objects"] == stored["objects"] and stored["objects"]["half_apple_0"] == APPLE
    assert stored["systems"] == {"water": {"kind": "micro", "n_particles": 5}}
    assert "are the same" in run("inspect raw.hdf5 out.h5 --at 8 --at 1")
    assert all(word in run("inspect raw.hdf5") for word in ("half_apple_0", "kinematic", "Temperature=23"))
    assert "non_kin.MaxTemperature.max_temperature" in run("inspect out.h5 --object app*")
    assert "There are half_apple_0." in run("inspect out.h5 --at 1 --object apple", 2)
    assert "It has 0 to 1" in run("inspect out.h5 --at 2", 2)


def test_inspect_names_what_differs_and_takes_a_negated_quaternion_as_equal(raw):
    annotation(raw.with_name("skills.json"), [2, 8])
    run("fold raw.hdf5 --annotation skills.json --out out.h5")
    document = run("inspect out.h5 --at 0 --at 0:end --json")
    assert (document["only_in_first"], document["only_in_second"]) == (["apple"], ["water", "half_apple_0"])
    assert document["changed"] == {"cup": {"root_link.pos": 5.0}}
    assert "root_link.pos" in run("inspect raw.hdf5 --at 2 --at 8")
