"""Channels as named signals, by each channel's role."""

from g1_flight_recorder.signals.named import Signal, Signals

__all__ = ["Signal", "Signals"]
