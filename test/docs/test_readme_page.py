"""README.md, followed from top to bottom. support/reader.py says how."""

from pathlib import Path

from support.reader import notes
from support.waiting import wait_until


def test_readme(reader):
    # The push is part of the start state, so the policy falls again. The doctor finds no robot.
    reader.statuses = {"g1-incident try-policy": [1], "g1-incident doctor": [1]}
    reader.read()
    assert all("base_tilt" in reader.outputs[f"g1-incident {call}"] for call in ("ls incidents", "timeline BUNDLE"))
    assert Path("fall.html").exists()
    wait_until(lambda: "left foot slipped" in notes())
