"""The tap: a few lines that record what a control loop's policy saw and gave. It loads with NumPy alone."""

from g1_flight_recorder.safety.tap.client import Input, Tap
from g1_flight_recorder.safety.tap.identity import Policy

__all__ = ["Input", "Policy", "Tap"]
