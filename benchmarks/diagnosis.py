"""How often `diagnose` is right, on falls of a simulated lab (test/support/lab), of which it gets only the wire.

The seeds from 0 are for tuning. Report on those of --held-out, and never tune on them.
G1_TEST_DATA must name the folder that holds policies/.
"""

import argparse
import os
import statistics
import sys
import tempfile
import time
from collections import Counter, defaultdict
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "test"))

from g1_flight_recorder.analysis import diagnose
from support.lab import Case, simulate, write_bundle
from support.lab.cases import CAUSES, draw_case
from support.lab.stored import HELD_OUT_SEEDS, TUNING_SEEDS, stored_case

POLICIES = Path(os.environ.get("G1_TEST_DATA", "../shared/data")) / "policies"
HEALTHY_SENSOR_AGE_S = 0.0025
# A robot that doesn't fall has no cause of these kinds.
OF_A_FALL = ("policy", "unknown")


def true_sizes(fault, case):
    """A fault's size in each unit that a diagnosis may give it in. Some faults have none."""
    match fault.cause:
        case "sensor_latency":
            return {"s": fault.size + HEALTHY_SENSOR_AGE_S}
        case "actuator_latency":
            return {"s": fault.size + case.actuator_delay_s}
        case "controller_stall" | "sensor_dropout":
            return {"s": fault.size}
        case "weak_motor":
            return {"N m" if fault.form == "cap" else "share": fault.size}
        case "joint_friction" if fault.size < 100:
            return {"N m": fault.size}
        case "encoder_offset" | "imu_offset":
            return {"rad": abs(fault.size)}
        case "push":
            return {"N": fault.size, "N s": fault.size * fault.duration_s}
        case "tether":
            return {"N": fault.size}
        case "payload":
            return {"kg": fault.size, "N": 9.81 * fault.size}
    return {}


def judge(seed, cache):
    stored = stored_case(seed, POLICIES, cache)
    started_s = time.process_time()
    found = diagnose(stored.bundle, deploy=stored.deploy).causes
    said = [(cause.name, cause.joint, cause.confidence, cause.size, cause.unit) for cause in found]
    causes = [cause for cause in stored.causes if stored.fell or cause not in OF_A_FALL]
    return stored._replace(causes=causes), said, time.process_time() - started_s


def is_right(said, stored):
    """A cause is right if it was put in, and names that joint if the fault has one."""
    name, joint = said[:2]
    faults = [fault for fault in stored.case.faults if fault.cause == name]
    return name in stored.causes and all(fault.joint in (None, joint) for fault in faults)


def share(count, total):
    return f"{count} of {total}" + (f" ({100 * count / total:.0f} %)" if total else "")


def show(results, verbose):
    confusion, confidence, found_sizes, errors = (
        defaultdict(Counter),
        defaultdict(list),
        defaultdict(list),
        defaultdict(list),
    )
    mattered, mild, healthy, pairs = [], [], [], []
    for stored, said, _ in results:
        right = bool(said) and is_right(said[0], stored)
        if not stored.case.faults and not stored.causes:
            healthy.append(bool(said))
            confusion["healthy"][said[0][0] if said else "none"] += 1
        elif stored.fell or stored.stumbled:
            mattered.append(right)
            wrong_joint = said and said[0][0] in stored.causes and not right
            confusion[stored.causes[0]][
                "right" if right else "another joint" if wrong_joint else said[0][0] if said else "none"
            ] += 1
        else:
            mild.append(right)
        if len(stored.causes) == 2:
            pairs.append(len({each[0] for each in said if is_right(each, stored)}) == 2)
        for each in said:
            confidence[each[2]].append(is_right(each, stored))
            for fault in stored.case.faults:
                if fault.cause == each[0] and is_right(each, stored):
                    for unit, size in true_sizes(fault, stored.case).items():
                        if unit == each[4] and each[3] is not None:
                            found_sizes[fault.cause, unit].append(size)
                            # A share is judged by what is lost, since what is left may be nothing.
                            errors[fault.cause].append(
                                abs(abs(each[3]) - size) / (1 - size if unit == "share" else size)
                            )
        if verbose and ((stored.causes and not right) or not all(is_right(each, stored) for each in said)):
            outcome = "fell" if stored.fell else "stumbled" if stored.stumbled else "stayed up"
            print(f"seed {stored.case.seed}, {stored.case.policy}, {outcome}: {stored.case.faults or stored.causes}")
            print(f"  said {said}")

    print("\nThe first cause, where the robot fell or stumbled, and in healthy runs:")
    for truth in (*CAUSES, "healthy"):
        if confusion[truth]:
            print(f"  {truth:22}", ", ".join(f"{name} {count}" for name, count in confusion[truth].most_common()))
    print("\nThe smallest fault found, and the error of the size (median, worst):")
    for (cause, unit), sizes in sorted(found_sizes.items()):
        least = max(sizes) if cause == "weak_motor" else min(sizes)
        print(f"  {cause:22} {least:7.3g} {unit:6} {statistics.median(errors[cause]):4.0%} {max(errors[cause]):4.0%}")
    every_error = [error for each in errors.values() for error in each]
    print(f"\nFirst cause right, where it fell or stumbled: {share(sum(mattered), len(mattered))}")
    print(f"First cause right, where a fault did neither: {share(sum(mild), len(mild))}")
    print(f"Both of two causes given:                     {share(sum(pairs), len(pairs))}")
    print(f"Healthy runs with a cause:                    {share(sum(healthy), len(healthy))}")
    print(
        f"Sizes within 20 %:                            {share(sum(e <= 0.2 for e in every_error), len(every_error))}"
    )
    for level in ("high", "medium", "low"):
        print(f"Right at {level} confidence: ".ljust(46) + share(sum(confidence[level]), len(confidence[level])))
    seconds = [result[2] for result in results]
    print(f"CPU time of a diagnosis: median {statistics.median(seconds):.1f} s, worst {max(seconds):.1f} s")


def show_speed(scratch):
    """The time that a healthy 5 s window takes, and that of one ten times as long."""
    seconds = []
    for window_s in (5, 5, 50):  # The first loads the libraries.
        case = Case(state_hz=1000, trigger_s=3.5, post_s=window_s - 3.0)
        bundle = write_bundle(simulate(replace(case, seed=len(seconds)), POLICIES), scratch / "speed")
        started_s = time.process_time()
        diagnose(bundle, deploy=POLICIES / case.policy)
        seconds.append(time.process_time() - started_s)
    print(f"A 5 s window takes {seconds[0]:.1f} s of CPU time with loading the libraries, and then {seconds[1]:.1f} s.")
    print(f"A 50 s window takes {seconds[2] / seconds[1]:.1f} times as long.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=230)
    parser.add_argument("--held-out", action="store_true")
    parser.add_argument("--only", nargs="+", choices=[*CAUSES, "healthy"], help="Run only the cases with these causes.")
    parser.add_argument("--seeds", nargs="+", type=int, help="Run only these.")
    parser.add_argument("--cache", type=Path, help="Keep the simulated cases here, for the next run.")
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--verbose", action="store_true", help="List each wrong answer.")
    parser.add_argument("--speed", action="store_true", help="Measure the time against the window's length instead.")
    options = parser.parse_args()
    first = HELD_OUT_SEEDS if options.held_out else TUNING_SEEDS
    seeds = options.seeds or range(first, first + options.cases)
    seeds = [seed for seed in seeds if not options.only or {*(draw_case(seed)[1] or ["healthy"])} & {*options.only}]
    with tempfile.TemporaryDirectory() as scratch:
        if options.speed:
            return show_speed(Path(scratch))
        with ProcessPoolExecutor(options.workers) as pool:
            return show(list(pool.map(partial(judge, cache=options.cache or Path(scratch)), seeds)), options.verbose)


if __name__ == "__main__":
    main()
