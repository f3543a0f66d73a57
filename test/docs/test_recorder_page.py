"""recorder.md, followed from top to bottom. support/reader.py says how."""

from support.reader import notes


def test_recorder(reader):
    reader.statuses = {"g1-incident freeze": [1]}  # No robot publishes here, so the bundle fails a gate.
    reader.read()
    assert reader.replies["/freeze_incident"].accepted and "left foot slipped" in notes()
