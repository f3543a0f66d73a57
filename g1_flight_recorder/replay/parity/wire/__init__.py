"""Parity from the wire: do the recorded states, run through a deployment, give the recorded commands?"""

from g1_flight_recorder.replay.parity.wire.check import check_wire
from g1_flight_recorder.replay.parity.wire.result import WireParity

__all__ = ["WireParity", "check_wire"]
