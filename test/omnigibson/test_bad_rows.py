"""A row that isn't consumed exactly is an error, wherever it is among rows that are."""

import shutil

import h5py
import numpy as np
import pytest

from g1_common.errors import G1Error
from g1_state_tools.omnigibson import reader
from support.omnigibson_demos import generate, row_of, transition, write_raw
from support.omnigibson_folds import APPLE, CUP, PICNIC, folded, still
from support.omnigibson_scenes import body, info, kitchen, particles, scene_of, uid

WATER = {"water": particles("micro", 2, np.random.default_rng(0))}
GOOD = row_of({"cup": CUP, "apple": APPLE})
TWINS = "thing_3722", "thing_4264"


def changed(row, at, value):
    row = row.copy()
    row[at] = value
    return row


@pytest.mark.slow
@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (GOOD[:-1], "payload of apple"),
        (np.append(GOOD, 0), "left over after its last object, apple"),
        (changed(GOOD, 28, 12345), "object 2 of 2, after cup, .* 12345, not the uuid"),
        (changed(GOOD, 28, np.nan), "after cup, .* nan"),
        (changed(GOOD, 11, 3), "object 3 of 3, after apple"),
        (changed(GOOD, 11, 1), "left over after its last object, cup"),
        (changed(GOOD, 11, 2.5), "number of objects"),
        (changed(GOOD, 11, -1), "number of objects"),
        (changed(GOOD, 7, 3), "number of registries"),
        (changed(GOOD, 10, 5), "object registry should follow"),
        (np.concatenate([GOOD[:28], GOOD[12:28]]), "cup for a second time"),
        (row_of({}, {"oil": {}}), "not the uuid of an existing system"),
        (changed(row_of({}, WATER), 14, 3), "payload of water"),
        (GOOD[:0], "state_size is 0"),
    ],
)
def test_the_error_names_the_file_demo_row_and_object(tmp_path, bad, cause):
    scene = scene_of({"cup": CUP, "apple": APPLE}, systems=WATER)
    raw = write_raw(tmp_path / "raw.hdf5", scene, [GOOD] * 40 + [bad] + [GOOD] * 40, demo=3)
    with pytest.raises(G1Error, match=rf"raw\.hdf5, demo_3, row 40: .*{cause}"):
        folded(raw, [80])
    assert list(tmp_path.iterdir()) == [raw]
    np.testing.assert_array_equal(folded(raw, [39])[0][0], GOOD)


def test_rows_of_one_size_may_hold_different_objects(tmp_path):
    moved = body("Temperature") | {"non_kin": {"Temperature": {"temperature": 99.0}}}
    rows = [row_of({"cup": CUP})] * 30 + [row_of({"mug": moved})] + [row_of({"cup": CUP})] * 30
    raw = write_raw(tmp_path / "raw.hdf5", scene_of({"cup": CUP, "mug": CUP}), rows)
    np.testing.assert_array_equal(folded(raw, [60])[0][0], row_of({"cup": CUP, "mug": still(moved)}))


def test_a_uuid_collision_names_both_objects(tmp_path):
    assert uid(TWINS[0]) == uid(TWINS[1])
    raw = write_raw(tmp_path / "a.hdf5", scene_of(dict.fromkeys(TWINS, CUP)), [row_of({})])
    with pytest.raises(G1Error, match=f"demo_0, row 0: uuid collision: the objects {TWINS[0]} and {TWINS[1]}"):
        folded(raw, [0])
    log = {"1": transition(add=[info(TWINS[1], "cup")])}
    raw = write_raw(tmp_path / "b.hdf5", scene_of({TWINS[0]: CUP}), [row_of({})] * 4, log)
    with pytest.raises(G1Error, match="row 2: uuid collision"):
        folded(raw, [3])


def test_a_row_that_contradicts_the_log_says_so(tmp_path):
    raw = write_raw(tmp_path / "raw.hdf5", PICNIC, [GOOD] * 5, {"1": transition(remove=["apple"])})
    with pytest.raises(G1Error, match=r"row 2: .* apple, which transition 1 removed"):
        folded(raw, [4])


@pytest.mark.slow
def test_checking_rows_at_once_agrees_with_reading_each_after_any_damage(tmp_path, monkeypatch):
    clean, raw = tmp_path / "clean.hdf5", tmp_path / "raw.hdf5"
    generate(clean, kitchen(), 2, 80, generation="new", keep=(), upheaval=0.03)
    rng, outcomes = np.random.default_rng(0), set()

    def outcome(fewest_rows):
        monkeypatch.setattr(reader, "FEWEST_ROWS", fewest_rows)
        try:
            return folded(raw, [79])[0][0].tobytes()
        except G1Error as error:
            return str(error)

    for _ in range(60):
        shutil.copyfile(clean, raw)
        with h5py.File(raw, "r+") as file:
            row = rng.integers(80)
            floats = file["data/demo_0/state"][row][: file["data/demo_0/state_size"][row]]
            at = rng.choice(np.flatnonzero((floats > 0) & (floats == floats.round())))
            file["data/demo_0/state"][row, at] = rng.choice(
                [0, floats[at] + 1, floats[at] - 1, 1e30, np.inf, uid("knife")]
            )
        result = outcome(12)
        assert result == outcome(10**6)
        outcomes.add(type(result))
    assert outcomes == {bytes, str}


def test_a_row_longer_than_the_dataset_is_not_completed_from_the_next(tmp_path):
    rows = [row_of({"apple": APPLE} if number == 20 else {"cup": CUP}) for number in range(40)]
    raw = write_raw(tmp_path / "raw.hdf5", PICNIC, rows)
    with h5py.File(raw, "a") as file:
        demo = file["data/demo_0"]
        demo["state"] = demo.pop("state")[:, :-1]
    with pytest.raises(G1Error, match="row 20: its state_size is 29, but rows have 1 to 28 floats"):
        folded(raw, [39])
