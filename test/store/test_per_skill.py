"""A reader refuses a `per_skill_v3` file that is unfinished or contradicts itself."""

import json

import h5py
import pytest

from g1_common.errors import G1Error
from g1_state_tools.omnigibson import FoldRequest, fold_demo, read_skill_states, read_state
from support.omnigibson_demos import row_of, write_raw
from support.omnigibson_folds import CUP, PICNIC


@pytest.fixture
def path(tmp_path):
    raw = write_raw(tmp_path / "raw.hdf5", PICNIC, [row_of({"cup": CUP})] * 3)
    return fold_demo(raw, tmp_path / "out.h5", FoldRequest([1])).path


def skills(**changes):
    return json.dumps([{"start_frame": 1, "end_frame": 3, "horizon": 2, "capture_phase": "pre_step", **changes}])


@pytest.mark.parametrize(
    ("attribute", "value", "cause"),
    [
        ("status", "writing", "status is writing"),
        ("status", None, "status is missing"),
        ("format", "per_skill_v4", "format is per_skill_v4"),
        ("non_kin_layout", None, "non_kin_layout is missing"),
        ("provenance", "{", "not valid JSON"),
        ("skills", "[]", "lists 0 skills"),
        ("skills", skills(capture_phase="post_step"), "post_step"),
        ("skills", skills(source_state_frame=2), "state is from frame 2"),
        ("skills", skills(horizon=5), "horizon 5"),
    ],
)
def test_a_damaged_attribute_is_named(path, attribute, value, cause):
    with h5py.File(path, "r+") as file:
        del file["data"].attrs[attribute]
        if value:
            file["data"].attrs[attribute] = value
    with pytest.raises(G1Error, match=rf"out\.h5.*{cause}"):
        read_skill_states(path)


def test_a_partial_name_is_neither_read_nor_written(path):
    with pytest.raises(G1Error, match="unfinished"):
        read_skill_states(path.rename(path.with_name("out.partial.h5")))
    with pytest.raises(G1Error, match="unfinished"):
        fold_demo(path.with_name("raw.hdf5"), path.with_name("new.partial.h5"), FoldRequest([1]))


def test_a_state_is_split_by_name_and_joins_to_the_same_vector(path):
    file = read_skill_states(path)
    state = read_state(file)
    assert list(state.objects) == ["table", "cup", "apple"]
    assert state.vector().tolist() == file.vector().tolist()


def test_another_writers_file_gives_vectors_but_not_names(path):
    with h5py.File(path, "r+") as file:
        del file["data"].attrs["format"], file["data"].attrs["entry_layout"]
    assert len(read_skill_states(path).vector()) == 54
    with pytest.raises(G1Error, match="no entry_layout"):
        read_state(read_skill_states(path))
