"""The manager-based environments of mjlab and Isaac Lab, and rsl_rl. None of the three is imported."""
