"""diagnose.md, followed from top to bottom. support/reader.py says how."""

from pathlib import Path

from g1_flight_recorder.analysis.causes import detectors
from support.lab import Case, Fault, simulate, write_bag
from support.pages import text_of


def test_diagnose(reader, test_data):
    Path("walk").symlink_to(test_data / "policies/unitree_rl_mjlab")
    fault = Fault("weak_motor", 1.5, 0.15, "right_hip_roll_joint")
    case = Case("unitree_rl_mjlab", faults=(fault,), post_s=0.3, command_hz=50)
    write_bag(simulate(case, test_data / "policies"), Path("stumble"))
    reader.statuses = {"g1-incident diagnose": [1]}
    reader.read(until="python")
    (reader.bundle,) = Path("incidents").glob("2*")
    reader.read()

    found = reader.names["found"].as_json()
    keys = [*found, *found["causes"][0], *found["measurements"]["joints"][fault.joint], *detectors()]
    assert [key for key in keys if f"`{key}`" not in text_of("diagnose.md")] == []
