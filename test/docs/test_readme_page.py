"""README.md, followed from top to bottom. support/reader.py says how."""

from pathlib import Path

from support.lab import Case, Fault, simulate, write_bag
from support.reader import notes
from support.waiting import wait_until


def test_readme(reader, test_data):
    Path("walk").symlink_to(test_data / "policies/unitree_rl_mjlab")
    fault = Fault("weak_motor", 1.5, 0.15, "right_hip_roll_joint")
    case = Case("unitree_rl_mjlab", faults=(fault,), post_s=0.3, command_hz=50)
    write_bag(simulate(case, test_data / "policies"), Path("fall"))
    reader.statuses = {"g1-incident diagnose": [1], "g1-incident doctor": [1]}  # The doctor finds no robot.
    reader.read()
    wait_until(lambda: "left foot slipped" in notes())
