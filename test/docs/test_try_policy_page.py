"""try-policy.md, followed from top to bottom. support/reader.py says how."""

from pathlib import Path

from g1_flight_recorder.sim.disturbances import KINDS
from support.lab import write_bundle
from support.late_commands import copy_folders, late_commands
from support.pages import text_of

# What only the demo's named faults and a robot's hardware revision use.
INTERNAL = {"non_finite_input", "action_drift", "link_loss", "stop_button", "motor_rating"}


def test_try_policy(reader, test_data):
    reader.bundle = write_bundle(late_commands(test_data / "policies"), Path("incidents"))
    copy_folders(test_data / "policies")
    reader.read()
    assert "actuator_latency  " in reader.outputs["g1-incident try-policy suite --candidate v2 --trials 2"]


def test_the_page_has_every_kind_of_cause():
    assert [kind for kind in KINDS.keys() - INTERNAL if f"`{kind}`" not in text_of("try-policy.md")] == []
