"""Runs a trained policy, and describes how a controller feeds it. docs/deployments.md says which names are public."""
