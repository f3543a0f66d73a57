"""Folding the skills of an annotation."""

import hashlib

import h5py
import numpy as np
import pytest

from g1_common.errors import G1Error
from g1_state_tools.omnigibson import FoldRequest, fold_demo, read_skill_states
from support.omnigibson_demos import row_of, transition, write_raw
from support.omnigibson_folds import APPLE, CUP, TABLE, annotation, folded
from support.omnigibson_scenes import info, scene_of


@pytest.fixture
def raw(tmp_path):
    """20 rows and 20 actions. Frame 10 has an object without a state."""
    scene = scene_of(
        {"table_x_0": TABLE, "knife_7": CUP, "apple": APPLE},
        [info("table_x_0", "coffee_table"), info("knife_7", "carving_knife")],
    )
    rows = [row_of({"knife_7": CUP | {"non_kin": {"Temperature": {"temperature": frame}}}}) for frame in range(20)]
    rows[11] = row_of({"half_apple_0": APPLE})
    log = {"10": transition(add=[info("half_apple_0", "half_apple")], remove=["apple"])}
    return write_raw(tmp_path / "raw.hdf5", scene, rows, log, actions=20)


def fold_skills(raw, *durations, **first):
    request = FoldRequest(annotation=annotation(raw.with_name("skills.json"), *durations, **first))
    result = fold_demo(raw, raw.with_name("out.h5"), request)
    return result, read_skill_states(result.path)


def test_each_skill_has_its_start_and_end_state_and_both_sources_are_hashed(raw):
    _, file = fold_skills(raw, [2, 6], [5, 12], [12, 20])
    assert [(s["start_frame"], s["end_frame"], s["horizon"]) for s in file.skills] == [
        (2, 6, 4),
        (5, 12, 7),
        (12, 20, 8),
    ]
    assert file.with_end_state == {0, 1}
    stored = [file.vector(0), file.vector(0, end=True), file.vector(1), file.vector(1, end=True), file.vector(2)]
    for vector, expected in zip(stored, folded(raw, [2, 6, 5, 12, 12])[0], strict=True):
        np.testing.assert_array_equal(vector, expected)
    for key, path in (("raw_sha256", raw), ("annotation_sha256", raw.with_name("skills.json"))):
        assert file.provenance[key] == hashlib.sha256(path.read_bytes()).hexdigest()


@pytest.mark.parametrize(
    ("duration", "cause"),
    [
        ([4, 4], "zero or negative length"),
        ([[6, 4], [7, 7]], "zero or negative length"),
        (None, "is null"),
        ([1.5, 4], "whole frames"),
        ([1, 2, 3], "not \\[start, end\\]"),
        ([20, 25], "frames 0 to 19"),
        ([-1, 4], "frames 0 to 19"),
        ([10, 14], "no recorded state yet. The nearest frames that work are 9 and 11"),
    ],
)
def test_an_unusable_skill_is_reported_and_doesnt_cost_the_others(raw, duration, cause):
    result, file = fold_skills(raw, [0, 3], duration, [15, 18])
    assert [skill["skill_idx"] for skill in file.skills] == [0, 2]
    assert result.frames == [0, 15] and file.provenance["skipped"] == result.skipped
    with pytest.raises(G1Error, match=rf"skill 1 \(pick up from\): .*{cause}"):
        raise G1Error(*result.skipped)


def test_a_list_of_ranges_spans_those_that_arent_empty(raw):
    (skill,) = fold_skills(raw, [[1, 1], [2, 4], [7.0, "9"], [15, 12]])[1].skills
    assert (skill["start_frame"], skill["end_frame"], skill["ranges"]) == (2, 9, [[2, 4], [7, 9]])


def test_an_end_without_a_state_keeps_its_skill(raw):
    result, file = fold_skills(raw, [0, 10], [12, 99])
    assert (len(file.skills), file.with_end_state, result.skipped) == (2, set(), [])
    assert ["has no end state" in note for note in result.notes] == [True, True]


def test_a_bad_row_costs_only_the_skills_after_it(raw):
    with h5py.File(raw, "r+") as file:
        file["data/demo_0/state_size"][7] -= 1
    result, _ = fold_skills(raw, [0, 5], [8, 9])
    assert result.frames == [0] and "row 7: the payload of knife_7" in result.skipped[0]


def test_nested_names_categories_and_a_null_type_are_read(raw):
    odd = {"object_id": [[["knife_7"], "table_x_0"], []], "manipulating_object_id": ["carving_knife", "ghost"]}
    (skill,) = fold_skills(raw, [0, 5], skill_type=[None], skill_description=["pick\u00a0up from "], **odd)[1].skills
    assert skill["objects"] == ["knife_7", "table_x_0"] and skill["skill_type"] is None
    assert (skill["manipulating_objects"], skill["unresolved_objects"]) == (["knife_7"], ["ghost"])
    assert skill["instruction"] == "pick up carving knife from coffee table"


@pytest.mark.parametrize("duration", [[3, 3], [10, 12]])
def test_with_no_usable_skill_nothing_is_written(raw, duration):
    with pytest.raises(G1Error, match=r"No skill of .* can be used\.\nskill 0"):
        fold_skills(raw, duration)
    assert sorted(path.name for path in raw.parent.iterdir()) == ["raw.hdf5", "skills.json"]


@pytest.mark.parametrize("text", ["", "[]", '{"skill_annotation": []}', "[" * 100_000], ids=range(4))
def test_a_file_that_is_no_annotation_is_refused(raw, text):
    raw.with_name("skills.json").write_text(text)
    with pytest.raises(G1Error, match=r"skills\.json (is not JSON|has no skills)"):
        folded(raw, annotation=raw.with_name("skills.json"))
