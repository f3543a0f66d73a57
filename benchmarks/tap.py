"""What the tap adds to a control tick, beside publishing the same step with rclpy.

The loop is the demo's: every 20 ms it builds an observation and runs the walking policy, so the tap finds the
caches as a controller leaves them. A real relay and a publisher of grants run in other processes. The time is the
calling thread's CPU time, system calls included. Calls that follow each other at once cost much less.
"""

from __future__ import annotations

import os
import subprocess
import sys
import time
from collections.abc import Callable

import numpy as np

from g1_flight_recorder.loopback import claim_domain, confine
from g1_flight_recorder.message_codes import SOURCE_CANDIDATE
from g1_flight_recorder.robots import shipped_robot
from g1_flight_recorder.safety.arbiter import Arbiter
from g1_flight_recorder.safety.tap import Input, Policy, Tap
from g1_flight_recorder.sim.controller import SimController
from g1_flight_recorder.sim.world import World

TARGET_US = 100
TICKS = 400
PERIOD_S = 0.02
BURST = 10

OBSERVATION = np.random.default_rng(0).normal(size=(1, 100)).astype(np.float32)
ACTION = OBSERVATION[0, :29].copy()
G1 = shipped_robot("g1_29dof")
TARGET = (G1.lower_rad + G1.upper_rad) / 2


def grant_for_ever() -> None:
    """Renew a canary grant in every other tick."""
    from g1_common.node import LATCHED, ros_node
    from g1_flight_recorder.cdr.encode import encode, header
    from g1_flight_recorder.host import boot_id
    from g1_flight_recorder.msg import Authority

    with ros_node("grants") as node:
        publisher = node.create_publisher(Authority, "authority", LATCHED)
        fields = {"clock_id": boot_id(), "epoch": 1, "state": Authority.GRANTED, "alpha": 0.5, "lease_ns": 10**10}
        while True:
            publisher.publish(encode("Authority", header=header(time.monotonic_ns()), **fields))
            time.sleep(2 * PERIOD_S)


def cost_us(
    call: Callable[[], object], controller: SimController, world: World, repeats: int = 1
) -> tuple[float, float]:
    """The median and the 99th percentile of the last of `repeats` calls in each tick."""
    costs = []
    for _ in range(TICKS):
        time.sleep(PERIOD_S)
        controller.drive_for(0, world.imu(), world.joints())
        for _ in range(repeats):
            before = time.thread_time_ns()
            call()
            cost_ns = time.thread_time_ns() - before
        costs.append(cost_ns / 1000)
    return float(np.median(costs)), float(np.percentile(costs, 99))


def measure() -> dict[str, tuple[float, float]]:
    from g1_common.node import ros_node
    from g1_flight_recorder.msg import PolicyStep, RecordRef

    loop = SimController(), World()
    tap = Tap(
        "benchmark",
        Policy(loop[0].policy.path),
        arbiter=Arbiter(G1.lower_rad, G1.upper_rad, G1.joint_names),
        robot="g1_29dof",
    )
    while tap.decide(TARGET, TARGET).source != SOURCE_CANDIDATE:
        time.sleep(0.05)

    def step() -> None:
        now_ns = time.monotonic_ns()
        inputs = [Input.low_state(1234, now_ns)]
        tap.step(OBSERVATION, ACTION, TARGET, composed_action=TARGET, inputs=inputs, start_ns=now_ns)

    with ros_node("baseline") as node:
        publisher = node.create_publisher(PolicyStep, "baseline_step", 10)

        def publish() -> None:
            message = PolicyStep(run_id=tap.run_id, policy="walk", tick=1, send_ns=time.monotonic_ns())
            message.inputs = [RecordRef(topic="/lowstate", clock_id="g1_tick", capture_ns=1234, receive_ns=1)]
            message.observation, message.raw_action = OBSERVATION[0].tolist(), ACTION.tolist()
            message.composed_action, message.applied_action = TARGET.tolist(), TARGET.tolist()
            publisher.publish(message)

        costs = {
            "tap and arbiter": cost_us(lambda: (tap.decide(TARGET, TARGET), step()), *loop),
            "tap": cost_us(step, *loop),
            "tap, back to back": cost_us(step, *loop, BURST),
            "nothing (the timer)": cost_us(lambda: None, *loop),
            "rclpy publish (baseline)": cost_us(publish, *loop),
        }
    if tap.dropped:
        sys.exit(f"{tap.dropped} steps were dropped ({tap.problem}), so the times mean nothing.")
    return costs


def main() -> None:
    with claim_domain() as domain:
        confine(os.environ, domain)
        os.environ.pop("G1_TAP_SOCKET", None)
        commands = (["-m", "g1_flight_recorder.nodes.relay"], [__file__, "--grant"])
        helpers = [subprocess.Popen([sys.executable, *command]) for command in commands]
        try:
            costs = measure()
        finally:
            for helper in helpers:
                helper.terminate()
                helper.wait()
    baseline_us = costs["rclpy publish (baseline)"][0]
    for name, (median_us, worst_us) in costs.items():
        print(f"{name:26} median {median_us:6.1f} µs   p99 {worst_us:6.1f} µs   ratio {median_us / baseline_us:.2f}")
    met = costs["tap"][0] <= TARGET_US
    print(f"Target: the tap's median is at most {TARGET_US} µs a tick: {'met' if met else 'MISSED'}")


if __name__ == "__main__":
    grant_for_ever() if "--grant" in sys.argv else main()
