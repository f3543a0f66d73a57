"""replay.md, followed from top to bottom. support/reader.py says how."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from g1_flight_recorder.bundle import list_bundles
from g1_flight_recorder.policy.normalizer import load_normalizer
from g1_flight_recorder.sim import assets


def test_replay(reader):
    reader.run("g1-incident demo")
    shutil.copy(assets.fetch(assets.OTHER_POLICY), "new.onnx")
    reader.statuses = {"g1-incident parity": [0, 1, 0], "g1-incident replay": [0, 1]}
    Path("normalizer.json").write_text(reader.take("json"))
    assert load_normalizer(Path("normalizer.json"))(np.array([0.61, 100.0])) == pytest.approx([1, 10])
    reader.read()
    assert len(list_bundles("what-if")[0]) == 1
    answers = [json.loads(line) for file in Path().glob("shadow-*.jsonl") for line in file.read_text().splitlines()]
    assert len(answers) > 200 and {answer["status"] for answer in answers} == {"ok"}
