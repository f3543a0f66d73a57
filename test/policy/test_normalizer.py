"""A normaliser beside its policy."""

import json

import numpy as np
import pytest
from onnx import helper

from g1_flight_recorder.policy.base import PolicyError
from g1_flight_recorder.policy.normalizer import load_normalizer
from support.policies import save


@pytest.mark.parametrize("suffix", [".json", ".npz"])
@pytest.mark.parametrize(
    ("statistics", "expected"),
    [
        ({"mean": [1, 2], "std": [2, 4]}, [2, -1]),
        ({"mean": [[1, 2]], "std": [1, 3], "eps": 1}, [2, -1]),
        ({"mean": [1, 2], "var": [3, 15], "eps": 1, "count": 7}, [2, -1]),
        ({"mean": [1, 2], "std": 2, "clip": 1.5}, [1.5, -1.5]),
    ],
)
def test_statistics_scale_the_observation(tmp_path, suffix, statistics, expected):
    (tmp_path / "n.json").write_text(json.dumps(statistics), encoding="utf-8-sig")
    np.savez(tmp_path / "n.npz", **statistics)
    assert load_normalizer(tmp_path / f"n{suffix}")([5, -2]).tolist() == expected


def test_a_model_can_be_the_normaliser(tmp_path):
    path = save(tmp_path / "n.onnx", [helper.make_node("Neg", ["x"], ["y"])], {"x": [1, 2]}, {"y": [1, 2]})
    assert load_normalizer(path)([5, -2]).tolist() == [-5, 2]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"mean": [0], "sdt": [1]}', "the key 'sdt'"),
        ('{"mean": [0], "std": [1], "var": [1]}', "one of std and var"),
        ('{"mean": [0], "std": null, "eps": 1}', "one of std and var"),
        ('{"mean": [0, 0], "std": [1, 1, 1]}', "2 values in mean, 3 in std"),
        ('{"mean": [0], "std": [0]}', "above 0"),
        ('{"mean": [NaN], "std": [1]}', "mean is not a finite number"),
        ('{"mean": [0], "std": [1], "std": [2]}', "'std' 2 times"),
        ("[1]", "not a JSON object"),
        ("{", "can't be read"),
    ],
)
def test_bad_statistics_are_refused_with_the_cause(tmp_path, text, message):
    (tmp_path / "n.json").write_text(text)
    with pytest.raises(PolicyError, match=message):
        load_normalizer(tmp_path / "n.json")


def test_pickled_arrays_are_never_loaded(tmp_path):
    np.savez(tmp_path / "n.npz", mean=np.array([{}], object), std=[1])
    with pytest.raises(PolicyError, match="allow_pickle"):
        load_normalizer(tmp_path / "n.npz")
