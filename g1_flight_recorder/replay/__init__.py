"""Runs an incident again: its policy, and its physics. Nothing here can move a robot.

result = check_parity("incidents/20261225T201608.123Z-7f3a")  # result.ok, result.mismatch, result.causes

The physics needs MuJoCo, so it is imported apart, from `g1_flight_recorder.replay.physics`.
"""

from g1_flight_recorder.replay.parity.check import check_parity, verify_with_parity
from g1_flight_recorder.replay.parity.policy_files import pack_with_policy
from g1_flight_recorder.replay.parity.result import Parity
from g1_flight_recorder.replay.parity.tolerance import Tolerance

__all__ = ["Parity", "Tolerance", "check_parity", "pack_with_policy", "verify_with_parity"]
