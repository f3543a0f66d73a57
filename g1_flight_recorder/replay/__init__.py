"""Runs an incident again: its policy, and its physics. Nothing here can move a robot.

result = check_parity("incidents/20261225T201608.123Z-7f3a")  # result.ok, result.mismatch, result.causes

The physics needs MuJoCo, so it is imported apart, from `g1_flight_recorder.replay.physics`.
"""

from g1_flight_recorder.replay.parity.batch import check_wire_parity, verify_with_parity
from g1_flight_recorder.replay.parity.check import check_parity
from g1_flight_recorder.replay.parity.policy_files import pack_with_policy
from g1_flight_recorder.replay.parity.result import Parity
from g1_flight_recorder.replay.parity.tolerance import Tolerance
from g1_flight_recorder.replay.parity.wire import WireParity

__all__ = [
    "Parity",
    "Tolerance",
    "WireParity",
    "check_parity",
    "check_wire_parity",
    "pack_with_policy",
    "verify_with_parity",
]
