"""Times `cut` with the g1_29dof profile's guards over a bag of a healthy G1, in CPU time.

The bag has /lowstate at 1 kHz and /lowcmd at 500 Hz. It is written to the temporary directory, at 2.6 MB a second.
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path

from mcap.writer import CompressionType

sys.path.insert(0, str(Path(__file__).parents[1] / "test"))

from g1_flight_recorder.convert.cut import cut_bag
from g1_flight_recorder.profile import load_profile
from support.bags import write_db3, write_mcap
from support.bundles import WALL_NS, S, wire_messages

TYPES = {"/lowstate": "unitree_hg/msg/LowState", "/lowcmd": "unitree_hg/msg/LowCmd"}
CHUNK_BYTES = 768 * 1024  # rosbag2's default
FORMS = {
    "MCAP": lambda folder, messages: write_mcap(
        folder / "run.mcap", messages, TYPES, chunk_size=CHUNK_BYTES, enable_crcs=False
    ),
    "MCAP, zstd": lambda folder, messages: write_mcap(
        folder / "run.mcap",
        messages,
        TYPES,
        chunk_size=CHUNK_BYTES,
        enable_crcs=False,
        compression=CompressionType.ZSTD,
    ),
    "SQLite": lambda folder, messages: write_db3(folder / "run.db3", messages, TYPES),
}


def healthy(seconds):
    second = list(wire_messages(1, rate_hz=1000, start_ns=WALL_NS))
    return ((topic, payload, log_ns + count * S) for count in range(seconds) for topic, payload, log_ns in second)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=300)
    seconds, profile = parser.parse_args().seconds, load_profile("g1_29dof")
    for name, write in FORMS.items():
        with tempfile.TemporaryDirectory() as scratch:
            bag = write(Path(scratch), healthy(seconds))
            began_s = time.process_time()
            result = cut_bag(bag, Path(scratch, "out"), profile)
            speed = seconds / (time.process_time() - began_s)
        print(
            f"{name}: {speed:.0f} times real time, with {len(result.examined)} guards and {len(result.bundles)} bundles"
        )


if __name__ == "__main__":
    main()
