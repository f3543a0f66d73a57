"""The fold equals the generator's own full state at every frame."""

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from g1_state_tools.fold import FrameError
from g1_state_tools.omnigibson import recording
from support.omnigibson_demos import generate
from support.omnigibson_folds import folded
from support.omnigibson_scenes import challenge_scene, kitchen

pytestmark = pytest.mark.slow

RECORDERS = [("old", True), ("middle", True), ("middle", False), ("new", True)]


def assert_folds_to(raw, expected, frames, **request):
    vectors, attrs = folded(raw, frames, **request)
    for frame, vector in zip(frames, vectors, strict=True):
        np.testing.assert_array_equal(vector, expected[frame], err_msg=f"frame {frame}")
    return attrs


def usable(truth):
    return [frame for frame, vector in truth.recorded.items() if vector is not None]


@pytest.mark.parametrize(("generation", "reset"), RECORDERS)
@settings(max_examples=5, phases=[Phase.generate])  # A seed has no simpler neighbour to shrink to.
@given(seed=st.integers(0, 2**32), rate_hz=st.sampled_from([30, 20]))
def test_every_frame_equals_the_generators_state(tmp_path_factory, generation, reset, seed, rate_hz):
    raw = tmp_path_factory.mktemp("demo") / "raw.hdf5"
    truth = generate(raw, kitchen(), seed, 60, generation=generation, reset=reset, rate_hz=rate_hz)
    assert_folds_to(raw, truth.recorded, usable(truth), layout="recorded")
    if generation != "old":
        assert assert_folds_to(raw, truth.converted, usable(truth))["non_kin_layout"] == truth.non_kin_layout


@pytest.mark.parametrize(("generation", "reset"), RECORDERS)
def test_a_few_frames_in_any_order_are_right_though_most_rows_are_skipped(tmp_path, monkeypatch, generation, reset):
    monkeypatch.setattr(recording, "BLOCK_ROWS", 150)
    raw = tmp_path / "raw.hdf5"
    truth = generate(raw, kitchen(), 5, 500, generation=generation, reset=reset, upheaval=0.015)
    assert len(truth.transitions) > 5
    for seed in range(10):
        frames = np.random.default_rng(seed).choice(usable(truth), 6).tolist()
        assert_folds_to(raw, truth.recorded, frames, layout="recorded")


def test_each_frame_without_a_state_is_refused_with_its_usable_neighbours(tmp_path):
    truth = generate(tmp_path / "raw.hdf5", kitchen(), 3, 60, upheaval=0.4)
    refused = [frame for frame in truth.recorded if frame not in usable(truth)]
    assert len(refused) > 2
    for frame in refused:
        before, after = max(f for f in usable(truth) if f < frame), min(f for f in usable(truth) if f > frame)
        with pytest.raises(FrameError, match=rf"frame {frame}, half_.* work are {before} and {after}\."):
            folded(tmp_path / "raw.hdf5", [frame])


def test_demos_generated_from_the_real_scenes_fold_to_the_generators_state(tmp_path, test_data):
    scenes = sorted(test_data.glob("omnigibson/scenes/*partial_rooms.json"))
    assert scenes
    for seed, path in enumerate(scenes):
        raw = tmp_path / f"{seed}.hdf5"
        truth = generate(raw, challenge_scene(path), seed, 40, generation=("middle", "new")[seed % 2], upheaval=0.1)
        assert assert_folds_to(raw, truth.converted, usable(truth))["non_kin_layout"] == truth.non_kin_layout
