"""A simulated lab: a G1 with real quirks under Unitree's own controllers, of which only the wire is kept.

It stands in for a user's robot, so its plant, controllers and faults share no code with the product.

    case = Case("unitree_rl_lab", faults=(Fault("weak_motor", 3.0, 0.15, joint="right_hip_roll_joint"),))
    run = simulate(case, policies)           # run.fell_s, run.stumbled, run.sensor_age_s, run.command
    bundle = write_bundle(run, tmp_path)     # or write_bag
"""

from support.lab.cases import Case, Fault
from support.lab.run import Run, simulate
from support.lab.wire import write_bag, write_bundle

__all__ = ["Case", "Fault", "Run", "simulate", "write_bag", "write_bundle"]
