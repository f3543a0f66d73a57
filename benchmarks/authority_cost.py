"""The authority's CPU at G1 load, beside the plain rclpy baseline in the same run.

G1 load is 2,650 messages a second: LowState at 1 kHz, LowCmd at 500 Hz, an Imu at 1 kHz and three topics at 50 Hz.
The baseline takes all of it through an executor, as raw bytes into a deque. The authority runs every guard of the
g1_29dof profile: as shipped, where guards only record, and in active mode, where it has to react within 2 ms.
The floor of that is a loop that wakes as often and takes the same messages, and looks at none.
CPU is that of the whole process, with its DDS threads.
"""

from __future__ import annotations

import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import yaml
from g1_load import cpu_s
from recorder import baseline_us
from revocation import start, unitree, with_unitree_types

from g1_flight_recorder.cdr.encode import encode, type_name
from g1_flight_recorder.cli._ros import parameter_args
from g1_flight_recorder.profile import load_profile

TARGET = 0.25
ROUNDS, WARM_UP_S, MEASURED_S = 3, 3.5, 4.0

# topic: (type, how many milliseconds apart)
LOAD = {
    "lowstate": ("unitree_hg/msg/LowState", 1),
    "lowcmd": ("unitree_hg/msg/LowCmd", 2),
    "imu": ("sensor_msgs/msg/Imu", 1),
    "policy_step": (type_name("PolicyStep"), 20),
    "actuator_ack": (type_name("ActuatorAck"), 20),
    "shadow_step": (type_name("ShadowStep"), 20),
}


class Load:
    """The publishers."""

    def __init__(self, node) -> None:
        from g1_flight_recorder.nodes.transport.ros import message_class

        self.publishers = {
            topic: node.create_publisher(message_class(kind), topic, 2000) for topic, (kind, _) in LOAD.items()
        }
        noise, ones = np.random.default_rng(0).normal(0, 0.01, (97, 29)), np.ones(29)
        self._payloads = {
            "lowstate": [unitree.low_state(gyroscope=values[:3], q=values) for values in noise],
            "lowcmd": [unitree.low_cmd(q=values, kp=40 * ones, kd=ones) for values in noise],
            "imu": [encode("sensor_msgs/Imu", orientation={"w": 1.0})],
            "policy_step": [encode("PolicyStep", observation=ones, raw_action=ones, source=2, authority_epoch=1)],
            "actuator_ack": [encode("ActuatorAck", position=ones, kp=ones)],
            "shadow_step": [encode("ShadowStep", observation=ones, raw_action=ones)],
        }

    def publish(self, seconds: float) -> int:
        """Publish for this long, and give the number of messages."""
        started_s, count = time.monotonic(), 0
        for ms in range(round(seconds * 1000)):
            time.sleep(max(started_s + ms / 1000 - time.monotonic(), 0))
            for topic, (_, apart_ms) in LOAD.items():
                if ms % apart_ms == 0:
                    self.publishers[topic].publish(self._payloads[topic][ms % len(self._payloads[topic])])
                    count += 1
        return count


def cost_us(load: Load, arguments: list[str]) -> float:
    """The authority's CPU for each message of the load."""
    with ExitStack() as stack:
        process = start(stack, *arguments)
        while not load.publishers["lowstate"].get_subscription_count():
            if process.poll() is not None:
                raise SystemExit("The authority ended at its start.")
            load.publish(0.1)
        load.publish(WARM_UP_S)
        before_s = cpu_s(process.pid)
        count = load.publish(MEASURED_S)
        spent_s = cpu_s(process.pid) - before_s
    while load.publishers["lowstate"].get_subscription_count():
        time.sleep(0.1)
    return spent_s / count * 1e6


def floor() -> None:
    """Take what the active authority takes, every millisecond."""
    from g1_flight_recorder.nodes._inbox import STREAM, Inbox
    from g1_flight_recorder.nodes.transport import connect

    with connect("floor", None, "/") as transport:
        inbox, topics = Inbox(transport), ("/lowstate", "/lowcmd", "/policy_step")
        for topic in topics:
            inbox.subscribe(topic, LOAD[topic[1:]][0], STREAM._replace(reliable=False))
        while True:
            due_s = time.monotonic() + 0.001
            for topic in topics:
                inbox.take(topic)
            time.sleep(max(due_s - time.monotonic(), 0))


def authority(folder: str, mode: str, period_s: float = 0.001) -> list[str]:
    """The arguments that start the authority in `mode`."""
    profile = load_profile("g1_29dof").model_dump(mode="json")
    profile["authority"] |= {"mode": mode, "period_s": period_s}
    profile["guards"]["battery"]["lacks_input"] = True
    # A busy machine holds up the publishers too, and a guard that trips would be measured with the rest.
    profile["guards"]["stale_sensor"]["limit_s"] = profile["guards"]["deadline_miss"]["limit_s"] = 5
    (path := Path(folder, f"{mode}-{period_s}.yaml")).write_text(yaml.safe_dump(profile))
    return ["-m", "g1_flight_recorder.nodes.authority", *parameter_args(profile=str(path))]


def main() -> None:
    """Print the median of a few rounds."""
    from g1_common.node import ros_node

    rounds = []
    with tempfile.TemporaryDirectory() as folder:
        cases = {
            "authority, as shipped": authority(folder, "shadow"),
            "active, every 1 ms": authority(folder, "active"),
            "  its floor": [__file__, "floor"],
            "active, every 5 ms": authority(folder, "active", 0.005),
        }
        for _ in range(ROUNDS):
            rounds.append([baseline_us()])
            with ros_node("robot", []) as node:
                load = Load(node)
                rounds[-1] += [cost_us(load, arguments) for arguments in cases.values()]
    baseline, *costs = np.median(rounds, axis=0)
    print(f"CPU for each message at G1 load. Target: at most {TARGET} of the baseline.")
    print(f"{'plain rclpy baseline':<24}{baseline:6.0f} us")
    for name, cost in zip(cases, costs, strict=True):
        print(f"{name:<24}{cost:6.0f} us{cost / baseline:7.2f}  {'met' if cost / baseline <= TARGET else 'MISSED'}")


if __name__ == "__main__":
    floor() if sys.argv[1:] == ["floor"] else with_unitree_types(main)
