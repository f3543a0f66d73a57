"""The fold, with no simulator's layout."""

import numpy as np
import pytest

from g1_state_tools.fold import Delta, FrameError, check_frame, fold, frame_at

THIRD = np.array([1 / 3, 2 / 3])
DELTAS = [Delta(0, {"a": THIRD}), Delta(1, {"c": np.arange(3)}), Delta(2, {"a": THIRD * 2}, removed=["b"])]


def test_rows_overwrite_the_initial_state_and_keep_their_dtype():
    states = dict(fold({"a": np.zeros(2), "b": np.ones(1, np.float32)}, DELTAS, [2, 1, 2]))
    assert list(states) == [1, 2]
    assert {key: value.dtype for key, value in states[1].items()} == {"a": "float64", "b": "float32", "c": "int64"}
    assert states[1]["a"].tolist() == [1 / 3, 2 / 3]
    assert list(states[2]) == ["a", "c"]


def test_only_what_the_frames_own_row_lacks_is_kept_still_and_later_frames_dont_see_it():
    states = dict(fold({}, DELTAS, [1, 2], keep_still=lambda key, value: value - 10))
    assert states[1]["a"].tolist() == (THIRD - 10).tolist()
    assert states[1]["c"].tolist() == [0, 1, 2]
    assert states[2]["c"].tolist() == [-10, -9, -8]


def test_no_row_after_the_last_frame_is_read():
    rows = iter(DELTAS)
    list(fold({}, rows, [1, 0]))
    assert next(rows).frame == 2


@pytest.mark.parametrize("frames", [[3], [2, 3], [-1]])
def test_a_frame_without_a_row_is_an_error(frames):
    with pytest.raises(FrameError, match=f"frame {frames[-1]}"):
        list(fold({}, DELTAS, frames))


def test_a_time_is_rounded_to_the_nearest_frame():
    assert [frame_at(time_s, 30) for time_s in (0, 4.5, 0.049, 0.051)] == [0, 135, 1, 2]


@pytest.mark.parametrize("time_s", [-0.01, float("nan"), float("inf"), 1e308])
def test_a_time_that_no_recording_has_is_refused(time_s):
    with pytest.raises(FrameError, match="not a time"):
        frame_at(time_s, 30)


@pytest.mark.parametrize("frame", [-1, 61])
def test_a_frame_out_of_range_gives_the_range(frame):
    with pytest.raises(FrameError, match=r"frames 0 to 60 \(0 to 2.000 s"):
        check_frame(frame, 61, 30, "demo")
