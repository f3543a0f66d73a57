"""g1-state check-restore, and the ways to name a scene."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from g1_state_tools.cli import main
from support.toy_lane import XML, saved_start


def check(*arguments):
    return CliRunner().invoke(main, ["check-restore", "--steps", "20", *map(str, arguments)])


@pytest.fixture
def model(tmp_path):
    (tmp_path / "toy.xml").write_text(XML)
    return tmp_path / "toy.xml"


@pytest.fixture
def start(tmp_path):
    return saved_start(tmp_path)


def test_a_bare_model_passes_exactly(model):
    result = check("--scene", model, "--json")
    document = json.loads(result.stdout)
    assert (result.exit_code, document["ok"], document["scene"]) == (0, True, "toy")
    assert [row["max_abs_error"] for row in document["checks"]] == [0] * 7


def test_a_start_state_is_checked_in_a_scene_from_a_script(start, tmp_path):
    (tmp_path / "my scene.py").write_text("from support.toy_lane import toy\nprint('chatter')\n")
    result = check(start, "--scene", f"{tmp_path}/my scene.py:toy")
    assert (result.exit_code, result.stdout.count("pass")) == (0, 7)
    assert "chatter" not in result.stdout


@pytest.mark.slow
def test_what_a_simulator_writes_past_python_stays_out_of_the_json(tmp_path):
    script = "import os\nfrom support.toy_lane import toy\nos.write(1, b'chatter')\n"
    (tmp_path / "scene.py").write_text(f"import sys\nsys.path.append({str(Path(__file__).parents[1])!r})\n{script}")
    program = [sys.executable, "-m", "g1_state_tools.cli", "check-restore", "--json", "--steps", "2"]
    result = subprocess.run([*program, "--scene", f"{tmp_path}/scene.py:toy"], capture_output=True, check=True)
    assert json.loads(result.stdout)["ok"] and b"chatter" in result.stderr


def test_a_controller_that_forgets_its_random_state_fails(model):
    arguments = "--scene", model, "--controller", "support.toy_lane:Forgetful"
    result = check(*arguments, "--json")
    failed = [row["check"] for row in json.loads(result.stdout)["checks"] if not row["ok"]]
    assert (result.exit_code, failed) == (1, ["reset_drift", "rewind_drift", "fold_drift"])
    assert check(*arguments, "--max-drift", "1e9").exit_code == 0


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "Give a start state"),
        (["START"], "names its mujoco scene (toy) but doesn't hold it"),
        (["START", "--scene", "MODEL"], "Give the lane the controller"),
        (["START", "--scene", "MODEL", "--index", "3"], "no start state 3"),
        (["--scene", "missing.xml"], "is not a file"),
        (["--scene", __file__], "can't load the model"),
        (["--scene", "support.toy_lane:nothing"], "can't be loaded"),
        (["--scene", "support.toy_lane:Wiggler"], "must return a back end"),
        (["--scene", "maniskill:PickCube-v1", "--controller", "a:b"], "only with a MuJoCo model"),
    ],
)
def test_a_bad_call_exits_with_2_and_its_cause(start, model, arguments, cause):
    result = check(*({"START": start, "MODEL": model}.get(word, word) for word in arguments))
    assert result.exit_code == 2 and cause in result.stderr
