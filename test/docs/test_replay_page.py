"""replay.md, followed from top to bottom. support/reader.py says how."""

import json
import shutil
from pathlib import Path

from g1_flight_recorder.bundle import list_bundles
from g1_flight_recorder.sim import assets


def test_replay(reader):
    reader.run("g1-incident demo")
    shutil.copy(assets.fetch(assets.OTHER_POLICY), "new.onnx")
    reader.statuses = {"g1-incident replay": [0, 1]}
    reader.read()
    assert len(list_bundles("what-if")[0]) == 1
    answers = [json.loads(line) for file in Path().glob("shadow-*.jsonl") for line in file.read_text().splitlines()]
    assert len(answers) > 200 and {answer["status"] for answer in answers} == {"ok"}
