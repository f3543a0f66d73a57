"""G1 load, and the processes that the recorder's benchmarks put under it.

G1 load is 2,650 messages a second: 1 kHz of 2.1 kB, 500 Hz of 1 kB, 1 kHz of sensor_msgs/Imu, and three topics at
50 Hz of 600 B. The publishers and the baseline are reliable, with a depth of 2,000. Each message
ends with its number, so that a loss can be counted on either transport.
"""

from __future__ import annotations

import os
import signal
import subprocess
import sys
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import psutil

from g1_common.fastdds import OLD_VARIABLE, VARIABLE
from g1_flight_recorder.cdr.encode import encode
from g1_flight_recorder.host import die_with_parent, give_way
from g1_flight_recorder.loopback import claim_domain, confine
from g1_flight_recorder.nodes.transport import connect
from g1_flight_recorder.nodes.transport.base import Delivery
from g1_flight_recorder.resources import share_dir

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "test"))

BYTES = "std_msgs/msg/UInt8MultiArray"
G1_LOAD = {
    "/state": (BYTES, 1000, 2100),
    "/command": (BYTES, 500, 1000),
    "/imu": ("sensor_msgs/msg/Imu", 1000, 320),
    **{f"/slow{number}": (BYTES, 50, 600) for number in range(3)},
}
CAMERA = {"/camera": (BYTES, 30, 900_000)}
DEPTH = 2000


def topics(factor: int, camera: bool) -> dict[str, tuple[str, int, int]]:
    """By topic: its type, its rate and its size."""
    scaled = {topic: (kind, rate_hz * factor, size) for topic, (kind, rate_hz, size) in G1_LOAD.items()}
    return scaled | (CAMERA if camera else {})


def profile(factor: int = 1, camera: bool = False) -> dict[str, object]:
    """The default settings, with rings that hold the load."""
    return {
        "channels": [
            {"topic": topic, "type": kind, "rate_hz": rate_hz, "max_bytes": round(4.4 * rate_hz * (size + 100))}
            for topic, (kind, rate_hz, size) in topics(factor, camera).items()
        ]
    }


@contextmanager
def private_domain() -> Iterator[None]:
    """Keep this process and its children on loopback."""
    with claim_domain() as domain:
        confine(os.environ, domain)
        # With this, Fast DDS announces the address that a Cyclone DDS on lo accepts.
        os.environ.update(dict.fromkeys((VARIABLE, OLD_VARIABLE), str(share_dir("config") / "dds" / "loopback.xml")))
        yield


@contextmanager
def child(*arguments: object) -> Iterator[subprocess.Popen[str]]:
    """One of this file's programs, ready to run."""
    with subprocess.Popen(
        [sys.executable, __file__, *map(str, arguments)], stdout=subprocess.PIPE, text=True
    ) as process:
        try:
            process.stdout.readline()
            yield process
        finally:
            process.terminate()


def family(pid: int) -> list[psutil.Process]:
    """A process with all of its children."""
    return [psutil.Process(pid), *psutil.Process(pid).children(recursive=True)]


def cpu_s(pid: int) -> float:
    """The CPU time of every thread of that family, to the nanosecond."""
    # The id of another process's CPU clock, as clock_getcpuclockid(3) makes it.
    return sum(time.clock_gettime(~process.pid << 3 | 2) for process in family(pid))


def _payloads(kind: str, size: int) -> list[bytes]:
    """Half noise and half zeros, which compresses about as a robot's state does."""
    noise = np.random.default_rng(size)
    if kind != BYTES:
        return [encode(kind, angular_velocity=dict(zip("xyz", noise.normal(size=3), strict=True))) for _ in range(500)]
    rows = np.zeros((5 if size > 10**5 else 2000, size), np.uint8)
    rows[:, : size // 2] = noise.integers(0, 256, (len(rows), size // 2))
    return [encode(kind, data=row) for row in rows]


def publish(factor: int, camera: bool, interface: str) -> None:
    """Publish G1 load times `factor`, and perhaps the camera, for ever. A short delay is made up for at once."""
    with connect("load", interface, "/") as transport:
        streams = [
            (transport.publisher(topic, kind, Delivery(5 if size > 10**5 else DEPTH)), rate_hz, _payloads(kind, size))
            for topic, (kind, rate_hz, size) in topics(factor, camera).items()
            if rate_hz
        ]
        due, sent = [0] * len(streams), [0] * len(streams)
        print("ready", flush=True)
        start_s = time.monotonic()
        while True:
            elapsed_s = time.monotonic() - start_s
            for row, (publisher, rate_hz, payloads) in enumerate(streams):
                before, due[row] = due[row], int(elapsed_s * rate_hz)
                for _ in range(min(due[row] - before, rate_hz // 20)):
                    publisher.publish(payloads[sent[row] % len(payloads)][:-4] + sent[row].to_bytes(4, "little"))
                    sent[row] += 1
            time.sleep(0.001 - time.monotonic() % 0.001)


def baseline() -> None:
    """Plain rclpy: an executor, and raw callbacks into deques. SIGUSR1 prints how many messages it has taken."""
    import rclpy

    from g1_flight_recorder.nodes.transport.ros import message_class

    rclpy.init(signal_handler_options=rclpy.signals.SignalHandlerOptions.NO)
    node, taken = rclpy.create_node("baseline"), [0]

    def keep(ring: deque[bytes], message: bytes) -> None:
        ring.append(message)
        taken[0] += 1

    for topic, (kind, rate_hz, _) in G1_LOAD.items():
        ring: deque[bytes] = deque(maxlen=4 * rate_hz)
        node.create_subscription(message_class(kind), topic, lambda data, ring=ring: keep(ring, data), DEPTH, raw=True)
    signal.signal(signal.SIGUSR1, lambda *_: print(taken[0], flush=True))
    print("ready", flush=True)
    rclpy.spin(node)


def control_loop(seconds: float) -> None:
    """A 50 Hz loop that prints how late it woke, in seconds."""
    print("ready", flush=True)
    due_s = time.monotonic()
    for _ in range(round(50 * seconds)):
        due_s += 0.02
        time.sleep(max(due_s - time.monotonic(), 0))
        print(time.monotonic() - due_s)


def busy() -> None:
    """Keep one core busy, at the lowest priority that the writer could ask for."""
    die_with_parent(os.getppid())
    os.setsid()
    give_way(19)
    print("ready", flush=True)
    while True:
        pass


if __name__ == "__main__":
    if sys.argv[1] == "publish":
        publish(int(sys.argv[2]), sys.argv[3] == "True", "".join(sys.argv[4:]))
    elif sys.argv[1] == "control_loop":
        control_loop(float(sys.argv[2]))
    elif sys.argv[1] == "busy":
        busy()
    else:
        baseline()
