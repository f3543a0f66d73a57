"""Simulator replay: does the same state, under the same commands or policy, fail in the same way?"""

from g1_flight_recorder.replay.physics.run import Loop, Replay, replay

__all__ = ["Loop", "Replay", "replay"]
