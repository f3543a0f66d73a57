"""How often `try-policy` confirms a cause and judges a candidate rightly, on the cases of benchmarks/diagnosis.py.

The candidate is the other of Unitree's two walking policies. The truth is that candidate on the lab's own plant, with
the same fault. The seeds from 0 are for tuning: report on those of --held-out. The cases in which the lab hands in no
deployment are left out, since nothing can run without one. A case takes about 10 s of CPU.
G1_TEST_DATA must name the folder that holds policies/.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "test"))

from g1_flight_recorder.analysis.proof.incident import DiagnosedIncident
from g1_flight_recorder.analysis.proof.rows import prove
from g1_flight_recorder.bundle import open_bundle
from g1_flight_recorder.policy.deployments import load_deployment
from g1_flight_recorder.replay.trials.given import typed_cause
from g1_flight_recorder.replay.trials.run import Contender
from support.lab import Case, Fault, simulate, write_bundle
from support.lab.cases import draw_case
from support.lab.stored import HELD_OUT_SEEDS, TUNING_SEEDS, stored_case

POLICIES = Path(os.environ.get("G1_TEST_DATA", "../shared/data")) / "policies"
# A healthy walk survives each of these.
WRONG_CAUSES = (
    "push size=60",
    "payload size=2",
    "weak_motor joint=left_elbow_joint size=0.2",
    "joint_friction joint=waist_yaw_joint size=3",
    "encoder_offset joint=right_shoulder_roll_joint size=0.2",
    "controller_stall duration_s=0.04",
)


def contender(path, bundle):
    deployment = load_deployment(path, bundle.signals.robot)
    return Contender(deployment.name, deployment)


def candidates_truth(stored, other):
    """Whether the other policy falls on the lab's plant. None if it can't have the fault."""
    if any(fault.form in ("history_order", "joint_order") for fault in stored.case.faults):
        return None
    if not (file := stored.bundle.parent / f"{other}.json").exists():
        # A second fault that would have begun after the fall is not in the recording.
        faults = tuple(fault for fault in stored.case.faults if fault.cause in stored.causes)
        case = replace(stored.case, policy=other, softness=1.0, faults=faults)
        file.write_text(json.dumps(simulate(case, POLICIES).fell_s))
    return json.loads(file.read_text()) is not None


def judge(seed, cache, trials, wrong):
    stored, started_s = stored_case(seed, POLICIES, cache), time.process_time()
    if not stored.deploy or not (stored.fell or not stored.case.faults):
        return None
    bundle = open_bundle(stored.bundle)
    ran, other = contender(stored.deploy, bundle), "unitree_rl_lab"
    other = "unitree_rl_mjlab" if stored.case.policy == other else other
    candidates = [contender(POLICIES / other, bundle)] if stored.fell else []
    proof = prove(DiagnosedIncident(bundle, ran.deployment), ran, candidates, trials=trials, workers=1)
    result = {
        "seed": seed,
        "truth": stored.causes,
        "fell": stored.fell,
        "applied": [cause.name for cause in proof.incident.causes],
        "counts": [row.count.fell for row in proof.rows],
        "trials": proof.as_recorded.count.trials,
        "came_back": proof.came_back,
        "confirmed": proof.confirmed,
        "rightly": bool({*proof.confirmed_causes} & {*stored.causes}),
        "late_s": proof.came_back and round(proof.as_recorded.fell_at_s - (proof.incident.fell_at_s or 0), 2),
    }
    if stored.fell:
        result |= {"verdict": proof.verdict(proof.candidates[0]), "falls": candidates_truth(stored, other)}
    typed = typed_cause(WRONG_CAUSES[seed % len(WRONG_CAUSES)])
    # Every other dozen of seeds gets a wrong cause, which costs nearly as much as the rest.
    if stored.fell and wrong and seed // 12 % 2 == 0 and typed["kind"] not in (*stored.causes, *result["applied"]):
        # In turn, it is added to the diagnosed causes and takes their place.
        alone, found = seed // len(WRONG_CAUSES) % 2 == 1, proof.incident.diagnosis
        incident = DiagnosedIncident(bundle, ran.deployment, [typed], without_own=alone, diagnosis=found)
        result["wrong_confirmed"] = prove(incident, ran, trials=trials, workers=1).confirmed
    return result | {"cpu_s": round(time.process_time() - started_s, 1)}


def share(flags):
    flags = list(flags)
    return f"{sum(flags)} of {len(flags)}" + (f" ({100 * sum(flags) / len(flags):.0f} %)" if flags else "")


def show(results):
    falls, by_cause = [each for each in results if each["fell"]], defaultdict(list)
    for each in falls:
        by_cause[each["truth"][0]].append(each["confirmed"])
    print("\nConfirmed, by the true cause:")
    for cause, flags in sorted(by_cause.items()):
        print(f"  {cause:22} {share(flags)}")
    judged = [each for each in falls if each["falls"] is not None]
    tested = [each for each in judged if each["verdict"] != "untested"]
    walks = [each for each in results if not each["fell"]]

    def agrees(each):
        return each["verdict"] != "untested" and (each["verdict"] != "holds") == each["falls"]

    for label, figure in (
        ("Falls that came back", share(each["came_back"] for each in falls)),
        ("Falls confirmed", share(each["confirmed"] for each in falls)),
        (
            "The same, but for those that are the policy's",
            share(each["confirmed"] for each in falls if each["truth"] != ["policy"]),
        ),
        ("Falls confirmed, with a true cause named", share(each["rightly"] for each in falls)),
        ("Confirmed with a wrong cause", share(each["wrong_confirmed"] for each in falls if "wrong_confirmed" in each)),
        ("Good walks that stayed up in every trial", share(not each["counts"][0] for each in walks)),
        (
            "Trials of good walks that fell",
            share(k < each["counts"][0] for each in walks for k in range(each["trials"])),
        ),
        ("Verdicts that agree with the truth", share(map(agrees, judged))),
        ("The same, of those that were given", share(map(agrees, tested))),
        (
            "Candidates that hold, and fall in truth",
            share(each["falls"] for each in tested if each["verdict"] == "holds"),
        ),
    ):
        print(f"{label + ':':48}{figure}")
    print(f"It took {sum(each['cpu_s'] for each in results):.0f} s of CPU, besides simulating the cases.")


def show_speed(scratch):
    """The whole command, with its defaults and one candidate."""
    case = Case(faults=(Fault("weak_motor", 3.0, 0.1, "right_hip_roll_joint", "share"),), trigger_s=6.0, post_s=2.0)
    deployments = ["--deploy", POLICIES / "unitree_rl_lab", "--candidate", POLICIES / "unitree_rl_mjlab"]
    bundle, started_s = write_bundle(simulate(case, POLICIES), scratch), time.perf_counter()
    subprocess.run([sys.executable, "-m", "g1_flight_recorder.cli", "try-policy", bundle, *deployments], check=False)
    took_s, used = time.perf_counter() - started_s, os.times()
    print(f"\nIt took {took_s:.1f} s, and {used.children_user + used.children_system:.1f} s of CPU.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=100)
    parser.add_argument("--held-out", action="store_true")
    parser.add_argument("--only", nargs="+", help="Run only the cases with these causes, or the healthy ones.")
    parser.add_argument("--seeds", nargs="+", type=int, help="Run only these.")
    parser.add_argument("--trials", type=int, help="Default: as the command has it.")
    parser.add_argument("--no-wrong-causes", action="store_true", help="Leave out the trials with a wrong cause.")
    parser.add_argument("--cache", type=Path, help="Keep the simulated cases here, for the next run.")
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--verbose", action="store_true", help="Print a line for each case.")
    parser.add_argument("--speed", action="store_true", help="Time the default command instead.")
    options = parser.parse_args()
    first = HELD_OUT_SEEDS if options.held_out else TUNING_SEEDS
    seeds = options.seeds or range(first, first + options.cases)
    seeds = [seed for seed in seeds if not options.only or {*(draw_case(seed)[1] or ["healthy"])} & {*options.only}]
    with tempfile.TemporaryDirectory() as scratch, ProcessPoolExecutor(options.workers) as pool:
        if options.speed:
            return show_speed(Path(scratch))
        work = partial(
            judge, cache=options.cache or Path(scratch), trials=options.trials, wrong=not options.no_wrong_causes
        )
        results = []
        for result in filter(None, pool.map(work, seeds)):
            results.append(result)
            if options.verbose:
                print(*(f"{key}={value}" for key, value in result.items()), flush=True)
        return show(results)


if __name__ == "__main__":
    main()
