"""analysis.md, followed from top to bottom. support/reader.py says how."""

from pathlib import Path


def test_analysis(reader, capsys):
    reader.run("g1-incident demo --fault weak-knee")
    reader.names["healthy_path"] = reader.bundle  # Of an incident, only the start is used.
    reader.read()
    assert capsys.readouterr().out.startswith("torque_mismatch:left_knee_joint")
    assert reader.bundle.name in Path("fall.html").read_text()
