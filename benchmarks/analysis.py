"""Times `verify`, `timeline` and `report` on a 5 s bundle at G1 load, and on one with ten times the data.

Each is run as a user runs it, in a new process. The baseline reads the same messages with the `mcap` library and
does nothing with them. Times are CPU seconds, the best of three, with bytecode cached as in an install.
"""

from __future__ import annotations

import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "test"))

from g1_flight_recorder.cdr.encode import encode, header
from g1_flight_recorder.profile import parse_profile
from support.bundles import MS, T0_NS, S, bundle_of, identity, wire_messages

TARGETS_S = {"verify": 1.0, "timeline": 1.0, "report": 3.0}
GROWTH_TARGET = 12
READ = "import sys, mcap.reader as r; sum(1 for _ in r.make_reader(open(sys.argv[1], 'rb')).iter_messages())"
CHANNELS = [
    {"topic": "/lowstate", "type": "unitree_hg/LowState", "rate_hz": 1000},
    {"topic": "/lowcmd", "type": "unitree_hg/LowCmd", "rate_hz": 500},
    {"topic": "/imu", "type": "sensor_msgs/Imu", "rate_hz": 1000},
    {"topic": "/policy_step", "type": "g1_flight_recorder/PolicyStep", "rate_hz": 50},
    {"topic": "/slow0", "type": "std_msgs/Float64MultiArray", "rate_hz": 50},
    {"topic": "/slow1", "type": "std_msgs/Float64MultiArray", "rate_hz": 50},
]


def make_bundle(out: Path, seconds: int) -> Path:
    """2,650 messages a second from a G1 that loses a knee and falls, with the trigger after three fifths."""
    pre_s = 0.6 * seconds
    start_ns = round(T0_NS + 60 * S - pre_s * S)
    faults = {"weak_from_s": pre_s - 0.8, "fall_from_s": pre_s - 0.5, "damp_from_s": pre_s + 0.1}
    messages = [identity(), *wire_messages(seconds, rate_hz=1000, start_ns=start_ns, **faults)]
    for count in range(1, seconds * 1000 + 1):
        now_ns = start_ns + count * MS
        messages.append(("/imu", encode("sensor_msgs/Imu", header=header(now_ns), orientation={"w": 1}), now_ns))
        if count % 20 == 0:
            step = {"clock_id": "boot", "run_id": "run", "policy": "walk", "tick": count // 20, "send_ns": now_ns}
            step |= {"observation": [0.1] * 100, "raw_action": [0.1] * 29, "inputs": [{"receive_ns": now_ns}]}
            messages.append(("/policy_step", encode("PolicyStep", header=header(now_ns), **step), now_ns))
            slow = encode("std_msgs/Float64MultiArray", data=[count] * 60)
            messages += [("/slow0", slow, now_ns), ("/slow1", slow, now_ns)]
    settings = {"pre_window_s": pre_s, "post_window_s": seconds - pre_s, "max_incident_s": seconds}
    profile = parse_profile({"robot": {"name": "g1_29dof"}, "channels": CHANNELS, **settings}, "the benchmark")
    return bundle_of(out, profile, messages, t0_ns=T0_NS + 60 * S, clock="boot")


def cpu_s(*arguments: object) -> float:
    """The least CPU time of three runs."""
    times_s = []
    for _ in range(3):
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        subprocess.run([sys.executable, *map(str, arguments)], stdout=subprocess.DEVNULL, check=True)
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        times_s.append(after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime)
    return min(times_s)


def main() -> None:
    """Print each command's time, its ratio to the baseline, and how it grows."""
    with tempfile.TemporaryDirectory() as scratch:
        os.environ |= {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": f"{scratch}/bytecode"}
        bundles = [make_bundle(Path(scratch), seconds) for seconds in (5, 50)]
        base_s, base_large_s = (cpu_s("-c", READ, bundle / "incident.mcap") for bundle in bundles)
        print(f"baseline  {base_s:5.2f} s; ten times the data {base_large_s:5.2f} s")
        for name, target_s in TARGETS_S.items():
            options = ("--out", Path(scratch, "report.html")) if name == "report" else ()
            small_s, large_s = (cpu_s("-m", "g1_flight_recorder.cli", name, bundle, *options) for bundle in bundles)
            met = "met" if small_s <= target_s and large_s <= GROWTH_TARGET * small_s else "MISSED"
            print(
                f"{name:9} {small_s:5.2f} s (target {target_s:g}), {small_s / base_s:.1f} x the baseline; ten times "
                f"the data {large_s:5.2f} s, {large_s / small_s:.1f} x (target {GROWTH_TARGET}): {met}"
            )


if __name__ == "__main__":
    main()
