"""The time from a bad sample's publication to the revocation, beside a bare rclpy echo node.

This process publishes a G1's LowState at 1 kHz, and now and then a fallen one. The authority runs every guard of
the g1_29dof profile in active mode. The echo node takes the same stream through an executor, and answers samples
that carry a mark. Trials alternate between the two. Both times end at the middleware's stamp on the answer.
"""

from __future__ import annotations

import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import yaml
from g1_load import private_domain

from g1_flight_recorder.cdr.encode import shipped_schema, type_name
from g1_flight_recorder.cli._ros import parameter_args
from g1_flight_recorder.message_codes import GRANTED, REVOKED
from g1_flight_recorder.profile import load_profile
from support import unitree, unitree_types

TARGET_MS = 2.0
TRIALS = 200
PERIOD_S = 0.001
PATIENCE_S = 30
MODE_MACHINE, MARK = 13, 0xEE

# The recorder's post-window in each case. A long one merges all trips, and a short one commits after each.
CASES = {"running": 3000.0, "stopped": 3000.0, "killed": 3000.0, "committing": 0.02}


def echo() -> None:
    """The baseline."""
    import rclpy
    from rclpy.qos import QoSProfile, ReliabilityPolicy
    from std_msgs.msg import Empty
    from unitree_hg.msg import LowState

    rclpy.init()
    node = rclpy.create_node("echo")
    answers = node.create_publisher(Empty, "echo", 10)

    def on_state(payload: bytes) -> None:
        if payload[MODE_MACHINE] == MARK:
            answers.publish(Empty())

    as_the_authority = QoSProfile(depth=2000, reliability=ReliabilityPolicy.BEST_EFFORT)
    node.create_subscription(LowState, "lowstate", on_state, as_the_authority, raw=True)
    rclpy.spin(node)


class Robot:
    """Publishes at 1 kHz while it waits."""

    def __init__(self, node) -> None:
        from std_srvs.srv import Trigger
        from unitree_hg.msg import LowState

        from g1_flight_recorder.nodes._inbox import LATCHED_STREAM, Inbox
        from g1_flight_recorder.nodes.transport.ros import RosTransport

        self.inbox = Inbox(RosTransport(node))
        self.inbox.subscribe("/authority", type_name("Authority"), LATCHED_STREAM)
        self.inbox.subscribe("/echo", "std_msgs/msg/Empty")
        self.inbox.subscribe("/recorder_status", type_name("RecorderStatus"), LATCHED_STREAM)
        self._publisher = node.create_publisher(LowState, "lowstate", 10)
        self._rearm, self._request = node.create_client(Trigger, "rearm"), Trigger.Request()
        noise = np.random.default_rng(0).normal(0, 0.01, (97, 3))
        self._healthy = [unitree.low_state(gyroscope=values, q=values) for values in noise]
        self._fallen = unitree.low_state(quaternion=(0.7, 0.7, 0, 0))
        self._marked = self._healthy[0][:MODE_MACHINE] + bytes([MARK]) + self._healthy[0][MODE_MACHINE + 1 :]
        self._due_s, self._count = time.monotonic(), 0

    def publish(self, payload: bytes | None = None) -> int:
        """Publish the next sample when it is due, and give the wall time of that."""
        self._due_s, self._count = max(self._due_s + PERIOD_S, time.monotonic()), self._count + 1
        time.sleep(max(self._due_s - time.monotonic(), 0))
        sent_ns = time.time_ns()
        self._publisher.publish(payload or self._healthy[self._count % len(self._healthy)])
        return sent_ns

    def wait(self, topic: str, kind: str, wanted, again=None) -> int:
        """The stamp on the next wanted message. `again` is called now and then meanwhile."""
        for count in range(round(PATIENCE_S / PERIOD_S)):
            if again and count % 50 == 0:
                again()
            self.publish()
            for payload, _, send_ns, *_ in self.inbox.take(topic):
                if wanted(shipped_schema(kind).decode(payload)):
                    return send_ns
        raise SystemExit(f"Nothing came on {topic}.")

    def wait_for_grant(self) -> None:
        """Re-arm until the authority grants."""

        def rearm() -> None:
            self._rearm.remove_pending_request(self._rearm.call_async(self._request))

        self.wait("/authority", "Authority", lambda said: said.state == GRANTED, rearm)

    def trials(self) -> tuple[list[float], list[float]]:
        """The echo's times and the authority's, in ms."""
        self.wait("/echo", "std_msgs/Empty", lambda _: True, lambda: self.publish(self._marked))
        echoes, revocations, pauses = [], [], random.Random(0)
        for _ in range(TRIALS):
            self.wait_for_grant()
            for times, payload, *answer in (
                (echoes, self._marked, "/echo", "std_msgs/Empty", lambda _: True),
                (revocations, self._fallen, "/authority", "Authority", lambda said: said.state == REVOKED),
            ):
                for _ in range(pauses.randrange(10, 50)):
                    self.publish()
                self.inbox.take(answer[0])
                sent_ns = self.publish(payload)
                times.append((self.wait(*answer) - sent_ns) / 1e6)
        return echoes, revocations


def start(stack: ExitStack, *arguments: str) -> subprocess.Popen:
    """A process that ends with `stack`."""
    process = subprocess.Popen([sys.executable, *arguments], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    for undo in (process.wait, process.terminate, lambda: process.send_signal(signal.SIGCONT)):
        stack.callback(undo)
    return process


def write_profile(folder: Path, post_window_s: float) -> str:
    """The G1's profile in active mode, for a robot that publishes only LowState."""
    profile = load_profile("g1_29dof").model_dump(mode="json")
    profile["authority"]["mode"] = "active"
    profile["guards"]["base_tilt"]["clear_s"] = 0
    profile["guards"]["battery"]["lacks_input"] = True
    profile["guards"]["stale_sensor"]["limit_s"] = 5
    profile["post_window_s"] = profile["max_incident_s"] = post_window_s
    profile["rings"]["directory"] = str(folder)
    (folder / "profile.yaml").write_text(yaml.safe_dump(profile))
    return str(folder / "profile.yaml")


def measure(robot: Robot, case: str) -> None:
    """Print one row."""
    with tempfile.TemporaryDirectory() as name, ExitStack() as stack:
        profile, out = write_profile(Path(name), CASES[case]), Path(name, "out")
        start(stack, "-m", "g1_flight_recorder.nodes.authority", *parameter_args(profile=profile))
        arguments = parameter_args(profile=profile, output_dir=str(out))
        recorder = start(stack, "-m", "g1_flight_recorder.nodes.recorder", *arguments)
        robot.wait(
            "/recorder_status",
            "RecorderStatus",
            lambda status: status.output_dir == str(out.resolve()) and status.channels[0].received > 3000,
        )
        if case in ("stopped", "killed"):
            recorder.send_signal(signal.SIGSTOP if case == "stopped" else signal.SIGKILL)
        robot.inbox.take("/authority")
        echoes, revocations = (np.percentile(times, [50, 99]) for times in robot.trials())
        bundles = len(list(out.glob("[!.]*")))
    extra_ms = revocations[1] - echoes[1]
    print(f"{case:<12}{echoes[0]:9.2f}{echoes[1]:8.2f}{revocations[0]:14.2f}{revocations[1]:8.2f}", end="")
    print(f"{extra_ms:+12.2f}{bundles:9}  {'met' if extra_ms <= TARGET_MS else 'MISSED'}", flush=True)


def main() -> None:
    """Run every case, or those that are named."""
    from g1_common.node import ros_node

    print(f"{TRIALS} trials each, in ms. Target: the authority's p99 is within {TARGET_MS:g} ms of the echo's.")
    print("recorder     echo p50     p99 authority p50     p99  difference  bundles")
    with ros_node("robot", []) as node, ExitStack() as stack:
        start(stack, __file__, "echo")
        robot = Robot(node)
        for case in sys.argv[2:] or CASES:
            measure(robot, case)


def with_unitree_types(job) -> None:
    """Start this script again to do `job`, on loopback: the loader reads the types' path when a process starts."""
    if sys.argv[1:2] == ["measure"]:
        job()
        return
    with private_domain():
        command = [sys.executable, sys.argv[0], "measure", *sys.argv[1:]]
        sys.exit(subprocess.call(command, env=unitree_types.with_types(os.environ)))


if __name__ == "__main__":
    if sys.argv[1:] == ["echo"]:
        echo()
    else:
        with_unitree_types(main)
