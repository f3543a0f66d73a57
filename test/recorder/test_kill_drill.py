"""SIGKILL and power cuts all through an incident's life. G1_KILL_POINTS sets how many of each kind."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from g1_flight_recorder.bundle import list_bundles

pytestmark = pytest.mark.slow

PATHS = os.pathsep.join([str(Path(__file__).parents[1]), *sys.path])
ENVIRONMENT = os.environ | {"PYTHONPATH": PATHS, "OPENBLAS_NUM_THREADS": "1"}
POINTS = int(os.environ.get("G1_KILL_POINTS", "15"))


def drill(mode):
    command = [sys.executable, "-m", "support.kill_drill", mode, str(POINTS), "1"]
    result = subprocess.run(command, env=ENVIRONMENT, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr[-4000:]
    return json.loads(result.stdout)


@pytest.mark.timeout(3000)
def test_after_a_kill_every_accepted_incident_exists_once_and_whole():
    assert drill("recorder")["salvaged"] > 0


@pytest.mark.timeout(3000)
def test_a_killed_writer_costs_nothing():
    assert list(drill("writer")) == ["complete"]


@pytest.mark.timeout(3000)
def test_after_a_power_cut_every_durable_incident_exists_once_and_whole():
    assert drill("power")["salvaged"] > 0


KILLED_COMMIT = """
import os, pathlib, signal, sys
from support.rig import Rig
rig = Rig(pathlib.Path(sys.argv[1]))
def kill(event, arguments):
    if event == sys.argv[2] and ".staging" in str(arguments[0]) and str(arguments[0]).endswith(sys.argv[3]):
        os.kill(os.getpid(), signal.SIGKILL)
sys.addaudithook(kill)
rig.incident()
"""


@pytest.mark.parametrize(("event", "name"), [("open", "manifest.json"), ("os.rename", "")])
def test_acceptance_5_a_kill_during_commit_leaves_nothing_that_looks_like_an_incident(tmp_path, event, name):
    result = subprocess.run([sys.executable, "-c", KILLED_COMMIT, tmp_path, event, name], env=ENVIRONMENT, check=False)
    (left,) = (tmp_path / "out").iterdir()
    assert (result.returncode, left.name[0], (left / "incident.mcap").exists()) == (-9, ".", True)
    assert list_bundles(tmp_path / "out") == ([], [])
