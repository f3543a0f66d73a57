"""fold.md, followed from top to bottom. support/reader.py says how."""

import shutil
from pathlib import Path

from g1_state_tools.omnigibson import read_skill_states
from support.omnigibson_demos import generate
from support.omnigibson_folds import annotation
from support.omnigibson_scenes import kitchen


def test_fold(reader):
    Path("raw").mkdir()
    generate(Path("episode.hdf5"), kitchen(), seed=0, rows=150, upheaval=0, keep=())
    annotation(Path("episode.json"), [0, 40], [40, 90], [90, 140])
    shutil.copy("episode.hdf5", "raw")
    annotation(Path("annotations/episode.json"), [0, 40])
    Path("rules.yaml").write_text(reader.take("yaml"))  # The fold node reads it.
    assert len(read_skill_states(Path("skills.hdf5")).skills) == 3 and Path("start_states/episode.hdf5").exists()
    reader.read()
    assert [skill["start_frame"] for skill in read_skill_states(Path("served.hdf5")).skills] == [135]
    assert "robot_r1" in reader.names["payloads"]
