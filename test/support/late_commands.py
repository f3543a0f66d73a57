"""One fall of the simulated lab for the tests of `try-policy`: commands become late, which only `v2` bears."""

import shutil
from functools import cache

from support.lab import Case, Fault, simulate

RAN, FIX = "unitree_rl_mjlab", "unitree_rl_lab"
DELAY_S = 0.06


@cache
def late_commands(policies):
    return simulate(Case(RAN, faults=(Fault("actuator_latency", 2.0, DELAY_S),), trigger_s=7.0), policies)


def copy_folders(policies):
    """The two deployments, into the working directory under the names that the docs give them."""
    for name, source in (("v1", RAN), ("v2", FIX)):
        shutil.copytree(policies / source, name, copy_function=shutil.copyfile)
