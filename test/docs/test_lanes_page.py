"""lanes.md, followed from top to bottom. support/reader.py says how."""

import sys
from pathlib import Path
from types import ModuleType


def test_lanes(reader, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "imageio", ModuleType("imageio"))  # Hopper imports it, and only renders with it.
    reader.read(until="ROS")
    assert "the state is identical" in capsys.readouterr().out and Path("run.h5").exists()
    assert reader.names["info"]["start_state"] == 0
    reader.read()
    assert reader.replies["/lane_0/load_start_state"].success and reader.replies["/lane_0/step"].step >= 150
