"""Reads deployments as labs have them on disk. `load_deployment` is public."""

from g1_flight_recorder.policy.deployments.finding import load_deployment

__all__ = ["load_deployment"]
