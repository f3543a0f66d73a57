"""guards.md, followed from top to bottom. support/reader.py says how."""

from pathlib import Path


def test_guards(reader):
    Path("robot.yaml").write_text(next(block.text for block in reader.unread if block.language == "yaml"))
    reader.read()
    assert reader.outputs["g1-incident rearm"].startswith(("Re-armed", "Granted"))
    assert reader.names["trips"] == ["base_tilt"]
