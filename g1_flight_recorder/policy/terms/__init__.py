"""The terms that an observation is made of, a file for each family. `observation_term` and `TermInputs` are public."""

from g1_flight_recorder.policy.terms import commands, imu, joints, tracking
from g1_flight_recorder.policy.terms.registry import TermInputs, observation_term

__all__ = ["TermInputs", "commands", "imu", "joints", "observation_term", "tracking"]
