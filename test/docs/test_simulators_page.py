"""simulators.md, followed from top to bottom. support/reader.py says how."""

import sys
from pathlib import Path

from g1_state_tools.lanes import Lane, open_backend
from g1_state_tools.lanes.omnigibson_backend import OmniGibsonBackend
from g1_state_tools.omnigibson import FoldRequest, fold_demo
from support import omnigibson_stand_in as og


def test_simulators(reader, monkeypatch):
    Lane(open_backend("g1_flight_recorder.replay.lane:g1")).save_start_state("moments.h5")
    for name, module in og.modules().items():  # The real OmniGibson needs a GPU.
        monkeypatch.setitem(sys.modules, name, module)
    arms = {"controller_groups": {"arms": {"goal_set": 0, "goals": {"target": [0.0, 0.0]}}}}
    objects = [("cup", "cup", og.body([0.7, 0, 0])), ("robot_r1", "agent", og.body([0, 0, 0], joints=2) | arms)]
    lane = Lane(OmniGibsonBackend(sys.modules["omnigibson"].Environment(og.config(objects))))
    for _ in range(4):
        lane.step([0.2, -0.1])
    lane.save_trajectory("episode.hdf5")
    fold_demo(Path("episode.hdf5"), Path("skills.hdf5"), FoldRequest(frames=[2]))
    reader.read()
