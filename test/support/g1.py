"""The simulated G1."""

from g1_flight_recorder.robots import shipped_robot

G1 = shipped_robot("g1_29dof").at_revision("mujoco")
