"""A lab's days: walks and falls of the simulated G1, each as the bag that was recorded on its day."""

import numpy as np
from mcap.writer import CompressionType

from support.bags import write_mcap
from support.bundles import WALL_NS, S
from support.lab import Case, simulate
from support.lab.wire import TYPES, messages

DAY_NS = 86400 * S


def bag_of_day(folder, policies, day, *, robot=0, faults=(), policy="unitree_rl_lab", seconds=3.0, hour=10):
    """`robot` seeds how the robot differs from its model. Its speed, its turning and its delay vary by the day."""
    random = np.random.default_rng([robot, day, hour])
    sticks = ((0.1, tuple(random.uniform([0.3, -0.15, -0.3], [0.8, 0.15, 0.3]).tolist())),)
    delay_s = int(random.integers(4, 7)) / 1000
    case = Case(policy, robot, faults, sticks, trigger_s=seconds, post_s=0.6, command_hz=500, actuator_delay_s=delay_s)
    start_ns = (WALL_NS // DAY_NS + day) * DAY_NS + hour * 3600 * S
    received = ((topic, data, start_ns + time_ns) for topic, data, time_ns in messages(simulate(case, policies)))
    folder.mkdir(parents=True, exist_ok=True)
    types = {topic: f"unitree_hg/msg/{name}" for topic, name in TYPES.items()}
    path = folder / f"day{day}-{hour}h.mcap"
    return write_mcap(path, received, types, chunk_size=1 << 20, compression=CompressionType.ZSTD)
