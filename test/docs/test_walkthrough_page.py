"""walkthrough.md, followed from top to bottom. support/reader.py says how."""

from pathlib import Path

from support.lab import write_bag
from support.late_commands import copy_folders, late_commands


def test_walkthrough(reader, test_data):
    write_bag(late_commands(test_data / "policies"), Path("fall"))
    copy_folders(test_data / "policies")
    reader.statuses = {"g1-incident diagnose": [1]}
    reader.unread, later = reader.unread[:1], reader.unread[1:]
    reader.read()
    (reader.bundle,), reader.unread = Path("incidents").glob("2*"), later
    reader.read()
