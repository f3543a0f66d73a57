"""walkthrough.md, followed from top to bottom. support/reader.py says how."""

from pathlib import Path


def test_walkthrough(reader):
    reader.statuses = {"g1-incident parity": [1], "g1-incident try-policy": [1, 0]}
    reader.read()
    assert Path("before.h5").exists()
