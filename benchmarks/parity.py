"""How much faster than real time parity runs, on a bundle of the demo's push.

Each figure is the least CPU time of several runs. Starting Python and importing are left out.
"""

from __future__ import annotations

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

from g1_flight_recorder.bundle import open_bundle
from g1_flight_recorder.policy.loading import load_policy
from g1_flight_recorder.replay import check_parity
from g1_flight_recorder.replay.parity.policy_spans import _loaded

TARGET = 50
REPEATS = 15


def least_cpu_s(work: Callable[[], object]) -> float:
    times_s = []
    for _ in range(REPEATS):
        began_s = time.process_time()
        work()
        times_s.append(time.process_time() - began_s)
    return min(times_s)


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        demo = [sys.executable, "-m", "g1_flight_recorder.cli", "demo", "--fault", "push", "--out", scratch]
        subprocess.run(demo, check=True, capture_output=True)
        (path,) = Path(scratch).glob("[!.]*")
        (checkpoint,) = Path(scratch).glob(".policies/*/*.onnx")
        result, bundle, policy = check_parity(path), open_bundle(path), load_policy(checkpoint)
        if not result.ok:
            sys.exit(result.summary)
        observations = np.array(bundle.signals["observation"].values)
        real_s = result.ticks * bundle.manifest.identity.control_period_s

        def from_nothing() -> None:
            _loaded.cache_clear()
            check_parity(path)

        costs_s = {
            "baseline: the policy alone": least_cpu_s(lambda: [policy(seen) for seen in observations]),
            "baseline: reading the bundle alone": least_cpu_s(lambda: open_bundle(path).signals),
            "parity of a bundle that is read, as in verify": least_cpu_s(lambda: check_parity(bundle)),
            "parity of a further bundle in a folder": least_cpu_s(lambda: check_parity(path)),
            "parity, with reading and loading the policy": least_cpu_s(from_nothing),
        }
    print(f"{result.ticks} ticks, which are {real_s:.2f} s of real time")
    for name, cost_s in costs_s.items():
        print(f"  {name:48} {cost_s * 1e3:6.1f} ms  {real_s / cost_s:5.0f} x real time")
    ratio = real_s / max(costs_s.values())
    verdict = "met" if ratio >= TARGET else "MISSED"
    print(f"Parity runs at {ratio:.0f} x real time. The target is at least {TARGET}: {verdict}.")


if __name__ == "__main__":
    main()
