"""The tap: a few lines that give a Python control loop full lineage. It loads with NumPy alone."""

from g1_flight_recorder.safety.tap.client import Input, Tap
from g1_flight_recorder.safety.tap.identity import Policy

__all__ = ["Input", "Policy", "Tap"]
