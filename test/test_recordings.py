"""Folding a dataset, through `g1-state batch`."""

import json

import pytest
from click.testing import CliRunner

from g1_state_tools.cli import main
from g1_state_tools.omnigibson import read_skill_states
from support.omnigibson_demos import row_of, write_raw
from support.omnigibson_folds import CUP, PICNIC, annotation

pytestmark = pytest.mark.slow


@pytest.fixture
def dataset(tmp_path):
    for task in ("task-0000", "task-0001"):
        (tmp_path / task).mkdir()
        write_raw(tmp_path / task / "episode.hdf5", PICNIC, [row_of({"cup": CUP})] * 10)
        annotation(tmp_path / "annotations" / task / "episode.json", [0, 4], [4, 9])
    (tmp_path / "task-0000/._episode.hdf5").write_text("a Mac's resource fork")
    return tmp_path


def batch(dataset, *options):
    result = CliRunner().invoke(main, ["batch", str(dataset), "--out", str(dataset / "out"), *options])
    return result.exit_code, json.loads(result.stdout) if "--json" in options else result.output


def statuses(document):
    return [file["status"] for file in document["files"]]


def test_a_bad_file_doesnt_stop_the_others_and_a_second_run_does_only_what_is_left(dataset):
    bad = dataset / "task-0000/episode.hdf5"
    whole = bad.read_bytes()
    bad.write_bytes(whole[:500])
    code, output = batch(dataset, "--workers", "1")
    assert code == 1
    assert "Failed: task-0000/episode.hdf5" in output and "1 folded, 0 kept from an earlier run, 1 failed." in output
    done = dataset / "out/task-0001/episode.hdf5"
    assert [skill["start_frame"] for skill in read_skill_states(done).skills] == [0, 4]

    bad.write_bytes(whole)
    inode = done.stat().st_ino
    code, document = batch(dataset, "--workers", "1", "--json")
    assert (code, statuses(document), done.stat().st_ino) == (0, ["folded", "kept"], inode)


def test_on_dask_an_output_of_other_input_is_replaced_only_when_asked(dataset, dask_scheduler):
    options = ["--scheduler", dask_scheduler, "--json"]
    assert statuses(batch(dataset, *options)[1]) == ["folded", "folded"]
    annotation(dataset / "annotations/task-0000/episode.json", [1, 4], [5, 5])
    changed = dataset / "task-0001/episode.hdf5"
    changed.unlink()
    write_raw(changed, PICNIC, [row_of({"cup": CUP | {"is_asleep": True}})] * 10)

    code, document = batch(dataset, *options)
    assert (code, statuses(document)) == (1, ["failed", "failed"])
    assert "other options, rules or annotation" in document["files"][0]["error"]
    assert "other content" in document["files"][1]["error"]

    assert statuses(batch(dataset, *options, "--overwrite")[1]) == ["folded", "folded"]
    code, document = batch(dataset, *options)
    assert (code, statuses(document), len(document["files"][0]["skipped"])) == (1, ["kept", "kept"], 1)


def test_a_demo_never_takes_the_annotation_of_another_task(dataset, dask_scheduler):
    (dataset / "annotations/task-0000/episode.json").unlink()
    options = ["--annotations", str(dataset / "annotations"), "--scheduler", dask_scheduler, "--json"]
    assert statuses(batch(dataset, *options)[1]) == ["failed", "folded"]
    assert statuses(batch(dataset / "task-0001", *options)[1]) == ["folded"]


def test_the_dataset_is_not_its_own_output(dataset):
    result = CliRunner().invoke(main, ["batch", str(dataset), "--out", str(dataset), "--overwrite"])
    assert result.exit_code == 2 and "the dataset itself" in result.output
