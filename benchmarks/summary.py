"""Measures `summary`: whether it finds a wearing joint and no other, and what 500 bundles cost.

wear    Ten days of three simulated G1s, each day's walk cut from its bag. One's left knee loses 3 % a day, one's right
        hip gains 0.3 N m of friction a day, and the third is healthy but drawn afresh each day. It needs G1_TEST_DATA.
noise   Labs of three robots whose findings are drawn, with heavy-tailed noise: false alarms, and the knee's detection.
scale   A first and a second summary of many small bundles, a tenth of them incidents, and the peak memory of a process.
"""

import argparse
import hashlib
import json
import os
import subprocess
import sys
import tempfile
import time
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1] / "test"))

from g1_flight_recorder.analysis.summary.joints import all_series
from g1_flight_recorder.convert.cut import cut_bag
from support.findings import walks, wearing_knee
from support.lab import Fault
from support.lab_days import bag_of_day
from support.motor_bench import run_bench

# A child's peak memory would otherwise start at that of this process.
LAUNCHER = """import resource, subprocess, sys
status = subprocess.call(sys.argv[1:])
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss, file=sys.stderr)
sys.exit(status)"""


def summary(folder, scratch, *options):
    """Its JSON, its wall and CPU seconds, and the most MiB that any of its processes held."""
    command = [sys.executable, "-m", "g1_flight_recorder.cli", "summary", folder, "--out", scratch / "week.html"]
    began_s, before = time.monotonic(), os.times()
    done = subprocess.run(
        [sys.executable, "-c", LAUNCHER, *command, "--json", *options],
        env=os.environ | {"G1_CACHE": str(scratch / "cache")},
        capture_output=True,
        text=True,
        check=False,
    )
    if done.returncode:
        raise SystemExit(done.stderr)
    cpu_s = sum(os.times()[2:4]) - sum(before[2:4])
    return json.loads(done.stdout), time.monotonic() - began_s, cpu_s, int(done.stderr.split()[-1]) / 1024


def wear(scratch, options):
    policies = Path(os.environ["G1_TEST_DATA"]) / "policies"
    for day in range(options.days):
        robots = {
            "knee": {"robot": 1, "faults": (Fault("weak_motor", 0, 1 - 0.03 * day, "left_knee_joint", "share"),)},
            "hip": {"robot": 2, "faults": (Fault("joint_friction", 0, 0.3 + 0.3 * day, "right_hip_pitch_joint"),)},
            "healthy": {"robot": 100 + day},
        }
        for name, settings in robots.items():
            cut_bag(bag_of_day(scratch / "bags", policies, day, **settings), scratch / "lab" / name)
    for name in robots:
        label = ["label", scratch / "lab" / name, "--robot", name]
        subprocess.run([sys.executable, "-m", "g1_flight_recorder.cli", *label], check=True, capture_output=True)
    result, _, cpu_s, _ = summary(scratch / "lab", scratch, "--no-reports", "--deploy", policies / "unitree_rl_lab")
    print(f"{result['bundles']} walks took {cpu_s / result['bundles']:.1f} CPU-s each.")
    series = [
        (part["robot"], part["joint"], key, each)
        for part in (*result["joints"], *result["robots"])
        for key, each in part.items()
        if isinstance(each, dict)
    ]
    print(f"Of {len(series)} series, {sum(each['verdict'] == 'steady' for *_, each in series)} are steady. Changed:")
    for robot, joint, key, each in series:
        if each["verdict"] in ("worse", "better"):
            print(f"  {robot}: {key} of {joint}, {each['first']:.2f} to {each['last']:.2f}, p = {each['p']:.1g}")


def noise(_scratch, options):
    for days in (5, 7, 10):
        found = false = 0
        for seed in range(options.labs):
            random = np.random.default_rng([days, seed])
            entries = [
                *walks(random, "a", days, change=wearing_knee),
                *walks(random, "b", days),
                *walks(random, "c", days),
            ]
            named = {(s.robot, s.joint, s.measure.key) for s in all_series(entries) if s.verdict in ("worse", "better")}
            knee = {("a", "left_knee_joint", "torque_share")}
            found, false = found + (knee <= named), false + bool(named - knee)
        print(f"{days} days: the knee is found in {found} of {options.labs} labs, and something else in {false}.")


def copy_as(bundle, folder, number, count):
    """The same messages as another bundle, on one of ten days."""
    when = datetime(2026, 12, 1) + timedelta(days=10 * number / count)
    manifest = json.loads((bundle / "manifest.json").read_text())
    manifest["incident_id"] = name = f"{when:%Y%m%dT%H%M%S}.000Z-{number:04x}"
    manifest["trigger"] |= {"wall_time": f"{when:%Y-%m-%dT%H:%M:%S}.000Z", "healthy": bool(number % 10)}
    (path := folder / name).mkdir(parents=True)
    (path / "manifest.json").write_text(json.dumps(manifest))
    for file in ("incident.mcap", "metadata.yaml"):
        os.link(bundle / file, path / file)
    sums = [f"{hashlib.sha256(file.read_bytes()).hexdigest()}  {file.name}\n" for file in path.iterdir()]
    (path / "SHA256SUMS").write_text("".join(sums))
    return path


def scale(scratch, options):
    bundle = run_bench().bundle(scratch / "one")
    for count in (max(options.bundles // 10, 4), options.bundles):
        own = scratch / str(count)
        for number in range(count):
            copy_as(bundle, own / "lab", number, count)
        (copy_as(bundle, own / "lab", count, count) / "manifest.json").write_text("damaged")
        for run in ("first", "second"):
            result, wall_s, cpu_s, peak_mib = summary(own / "lab", own)
            page_kb = (own / "week.html").stat().st_size // 1000
            print(
                f"{run} summary of {result['bundles']} bundles and {len(result['problems'])} damaged: {wall_s:.1f} s, "
                f"{cpu_s:.1f} CPU-s, largest process {peak_mib:.0f} MiB, page {page_kb} kB"
            )


def main():
    parts = {"wear": wear, "noise": noise, "scale": scale}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", choices=parts)
    parser.add_argument("--days", type=int, default=10)
    parser.add_argument("--labs", type=int, default=100)
    parser.add_argument("--bundles", type=int, default=500)
    options = parser.parse_args()
    for name in [options.only] if options.only else parts:
        with tempfile.TemporaryDirectory() as scratch:
            parts[name](Path(scratch), options)


if __name__ == "__main__":
    main()
