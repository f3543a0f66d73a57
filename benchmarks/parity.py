"""How long parity takes: from the wire on 5 s of the simulated lab, and from a tap on the demo's push.

Figures are CPU time. Starting Python and importing are left out. G1_TEST_DATA names the folder that holds policies/.
"""

from __future__ import annotations

import argparse
import importlib
import itertools
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

from g1_flight_recorder.bundle import open_bundle
from g1_flight_recorder.policy.loading import load_policy
from g1_flight_recorder.replay import check_parity, check_wire_parity
from g1_flight_recorder.replay.parity.policy_spans import _loaded

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "test"))
from support import threaded_stack
from support.lab import Case, Fault, simulate, write_bundle
from support.lab.cases import MISTAKES

MATCH_TARGET_S, SEARCH_TARGET_S = 2.0, 10.0
# Mild enough for the robot to stay up, since a fall ends the policy's ticks.
SIZES = {"action_scale": 1.2, "default_pose": 0.1, "gains": 0.8, "rate": 1.25, "term_scale": 2.0}
HABITS = (
    {"lost": 0.03},
    {"state_hz": 500, "command_hz": None, "lost": 0.03, "command": "keyboard"},
    {"command_hz": 500, "lost": 0.02, "age_ms": (2, 14), "command": "raw"},
    {"state_hz": 500, "command_hz": 200, "command": "steady", "noise": 0, "torso_recorded": False},
    {"state_hz": 500, "lost": 0.03, "hung": True},
)
TARGET = 50
REPEATS = 15


def least_cpu_s(work: Callable[[], object]) -> float:
    times_s = []
    for _ in range(REPEATS):
        began_s = time.process_time()
        work()
        times_s.append(time.process_time() - began_s)
    return min(times_s)


def from_the_wire(policies: Path, kinds: list[str]) -> None:
    for module in ("onnx", "onnxruntime", "scipy.linalg"):
        importlib.import_module(module)

    longest_s, wrong = {False: 0.0, True: 0.0}, 0
    for policy in ("unitree_rl_lab", "unitree_rl_mjlab"):
        for kind in (None, *(each for each in kinds if (policy, each) != ("unitree_rl_mjlab", "history_order"))):
            faults = (Fault("deployment_mismatch", 0, SIZES.get(kind or "", 1.0), form=kind),) if kind else ()
            sticks = ((0.3, (0.5, 0.0, 0.0)), (2.5, (0.2, 0.2, -0.2)))
            case = Case(policy, 1, faults, sticks, post_s=2.0, state_hz=1000, lost=0.02)
            with tempfile.TemporaryDirectory() as scratch:
                bundle = write_bundle(simulate(case, policies), Path(scratch))
                began_s = time.process_time()
                result = check_wire_parity(bundle, policies / policy)
                cost_s = time.process_time() - began_s
            named = result.mistake.kind if result.mistake else None
            wrong += named != kind or result.ok is None
            longest_s[bool(kind)] = max(longest_s[bool(kind)], cost_s)
            print(
                f"  {policy:17} {kind or 'faithful':17} {result.ticks:4} ticks {cost_s:5.1f} s  {result.reason[:110]}"
            )
    print(f"{wrong} answers are wrong.")
    for what, searched, target_s in (("A match", False, MATCH_TARGET_S), ("A search", True, SEARCH_TARGET_S)):
        verdict = "met" if longest_s[searched] <= target_s else "MISSED"
        print(f"{what} takes at most {longest_s[searched]:.1f} s. The target is {target_s:g} s: {verdict}.")


def every_form(policies: Path) -> None:
    """Each form of each mistake on both stacks, under habits that take turns. Many of these runs end in a fall."""
    wrong = count = 0
    for stack, form in itertools.product(
        ("unitree_rl_lab", "unitree_rl_mjlab"), (*[None] * 5, *threaded_stack.MISTAKES)
    ):
        kind = form and form.split("/")[0]
        if (stack, kind) == ("unitree_rl_mjlab", "history_order"):
            continue
        habits = threaded_stack.Habits(stack, form, count, policy_ms=1500, **HABITS[count % len(HABITS)])
        with tempfile.TemporaryDirectory() as scratch:
            bundle = threaded_stack.write_bundle(habits, threaded_stack.run(habits, policies), Path(scratch))
            result = check_wire_parity(bundle, policies / stack)
        right = result.ok is not None and (result.mistake and result.mistake.kind) == kind
        wrong, count = wrong + (not right), count + 1
        print(
            f"  {stack:17} {form or 'faithful':30} {'right' if right else 'WRONG'}  {result.reason[:100]}", flush=True
        )
    print(f"{count - wrong} of {count} answers are right.")


def from_a_tap() -> None:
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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=("wire", "tap", "forms"), help="forms runs only when it is named.")
    parser.add_argument("--mistakes", nargs="*", choices=MISTAKES, default=MISTAKES)
    arguments = parser.parse_args()
    if arguments.only == "forms":
        return every_form(Path(os.environ["G1_TEST_DATA"], "policies"))
    if arguments.only != "tap":
        from_the_wire(Path(os.environ["G1_TEST_DATA"], "policies"), arguments.mistakes)
    if arguments.only != "wire":
        from_a_tap()
    return None


if __name__ == "__main__":
    main()
