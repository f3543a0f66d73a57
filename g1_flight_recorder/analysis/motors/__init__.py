"""Compares each motor's torque with what the PD law asks of it: delay, effective gains, and what is missing."""
