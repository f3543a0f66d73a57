"""What the recorder costs, beside plain rclpy and, where it is installed, rosbag2's snapshot mode.

    python benchmarks/recorder.py [cpu] [freeze] [memory] [journal] [idle] [tenfold] [camera] [jitter] [--short|--quick]

Every figure counts all of the recorder's processes, with default settings. Most are measured on ROS and on plain DDS,
each beside publishers on the same middleware. --short runs three rounds and leaves out the camera's memory, so
that `cpu memory tenfold --short` takes about three minutes. --quick runs one round, to show that the benchmark works.
"""

from __future__ import annotations

import itertools
import os
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import g1_load
import numpy as np
from g1_load import G1_LOAD, child, cpu_s, family

from g1_flight_recorder.bundle import Bundle
from g1_flight_recorder.recorder.workspace import SPOOL_DIR, store_key
from g1_flight_recorder.srv import FreezeIncident
from support.ros import RecorderProcess, probe

QUICK, SHORT = "--quick" in sys.argv, "--short" in sys.argv
MEASURE_S, ROUNDS, JITTER_S, COMMITS = (3, 1, 2, 2) if QUICK else (4, 3, 5, 4) if SHORT else (6, 5, 10, 8)
TRANSPORTS = {"ROS": "", "plain DDS": "lo"}
RATE_HZ = sum(rate_hz for _, rate_hz, _ in G1_LOAD.values())


@contextmanager
def recording(
    interface: str = "",
    factor: int = 1,
    camera: str = "",
    load: bool = True,
    full_history: bool = False,
    **settings: float,
) -> Iterator[RecorderProcess]:
    """A recorder whose rings are full. `camera` is "own" for a process of its own, or "same" for the load's."""
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        profile = g1_load.profile(factor, bool(camera)) | settings
        node = stack.enter_context(probe())
        recorder = stack.enter_context(RecorderProcess(node, scratch, profile, interface=interface))
        stack.callback(recorder.stop)
        recorder.wait(lambda: recorder.status.free_bytes, "the writer")
        if load:
            stack.enter_context(child("publish", factor, camera == "same", interface))
            if camera == "own":
                stack.enter_context(child("publish", 0, True, interface))
            held_s = 17 if full_history else 3.5
            recorder.wait(lambda: all(recorder.channel(topic).seconds_held > held_s for topic in G1_LOAD), "full rings")
        yield recorder


def cpu_share(pid: int) -> float:
    """The share of one core that a family of processes takes."""
    before = cpu_s(pid), time.monotonic()
    time.sleep(MEASURE_S)
    return (cpu_s(pid) - before[0]) / (time.monotonic() - before[1])


def lost(bundles: list[Bundle], topics: object = G1_LOAD) -> str:
    """How many messages are missing between each window's first and last, by the numbers that they end with."""
    tracks = [bundle.evidence.tracks[topic] for bundle in bundles for topic in topics]
    numbers = [{int.from_bytes(payload[-4:], "little") for payload in track.payloads} for track in tracks]
    missing = sum(max(each) - min(each) + 1 - len(each) for each in numbers if each)
    return f"{missing} lost of {sum(map(len, numbers)) + missing}"


def chain(recorder: RecorderProcess, count: int) -> list[Bundle]:
    """Incidents so close that each one's pre-window holds the commit of the one before."""
    return [recorder.bundle(recorder.freeze(reason=str(number)).incident_id) for number in range(count)]


def baseline_us() -> float:
    """Plain rclpy's CPU time for each message that it takes."""
    with child("baseline") as process, child("publish", 1, False):

        def reading() -> tuple[float, int]:
            process.send_signal(signal.SIGUSR1)
            return cpu_s(process.pid), int(process.stdout.readline())

        time.sleep(2)
        before = reading()
        time.sleep(MEASURE_S)
        after = reading()
    return 1e6 * (after[0] - before[0]) / (after[1] - before[1])


def rosbag2_cost() -> tuple[float, float]:
    """The same for `ros2 bag record --snapshot-mode`, and its resident MB. NaN without it.

    It doesn't say how many messages it took, so those that it lost count in its favour.
    """
    command = ["ros2", "bag", "record", "--snapshot-mode", "--max-cache-size", "20000000"]
    usage = shutil.which("ros2") and subprocess.run([*command[:3], "-h"], capture_output=True, text=True, check=False)
    if not usage or usage.returncode:
        return np.nan, np.nan
    command += ["--topics", *G1_LOAD] if "--topics " in usage.stdout else G1_LOAD
    quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
    with (
        tempfile.TemporaryDirectory() as scratch,
        probe() as node,
        child("publish", 1, False),
        subprocess.Popen(command, cwd=scratch, **quiet) as process,
    ):
        try:
            node.wait(lambda: all(map(node.node.count_subscribers, G1_LOAD)), "rosbag2's subscriptions")
            time.sleep(4)
            return 1e6 * cpu_share(process.pid) / RATE_HZ, held_bytes(process.pid, Path(scratch))[0] / 1e6
        finally:
            process.send_signal(signal.SIGINT)


def recorder_us(interface: str) -> tuple[float, float]:
    """The recorder's CPU time for each message, and how much of that is in the middleware's own threads."""

    def middleware_s() -> float:
        threads = Path(f"/proc/{recorder.process.pid}/task").iterdir()
        theirs = (
            thread for thread in threads if (thread / "comm").read_text().startswith(("dds.", "recv", "tev", "dq."))
        )
        return sum(int((thread / "schedstat").read_text().split()[0]) for thread in theirs) / 1e9

    with recording(interface) as recorder:
        before_s, first = middleware_s(), len(recorder.statuses)
        shares = cpu_share(recorder.process.pid), (middleware_s() - before_s) / MEASURE_S
        recorder.wait(lambda: len(recorder.statuses) >= first + MEASURE_S - 1)
        rate_hz = statistics.mean(sum(c.rate_hz for c in status.channels) for status in recorder.statuses[first:])
    return 1e6 * shares[0] / rate_hz, 1e6 * shares[1] / rate_hz


def cpu() -> None:
    """CPU at G1 load, in alternating rounds."""
    rounds = [(baseline_us(), *rosbag2_cost(), *recorder_us(""), *recorder_us("lo")) for _ in range(ROUNDS)]
    plain, bag, bag_mb, *measured = np.array(rounds).T
    for transport, target, ours, middleware in zip(TRANSPORTS, (0.14, 0.1), measured[::2], measured[1::2], strict=True):
        print(f"CPU a message on {transport}: {np.median(ours):.0f} us, {np.median(middleware):.0f} us of it in DDS")
        for name, theirs, wanted in (("plain rclpy", plain, f" (target {target})"), ("rosbag2", bag, "")):
            if np.isnan(theirs).any():
                print(f"  {name} is not installed")
            else:
                ratios = np.round(ours / theirs, 3)
                print(f"  {name} {np.median(theirs):.0f} us: ratio {np.median(ratios)}{wanted}; by round {ratios}")
    if not np.isnan(bag_mb).any():
        print(f"  rosbag2 holds {np.median(bag_mb):.0f} MB, with its buffer of 20 MB")


def freeze() -> None:
    """The reply, the commit and the loss, over a chain of incidents."""
    with recording() as recorder:
        recorder.freeze(request_id="x" * 1000)  # A refused request, which connects the client.
        replies_ms, durable_s, commits_s, bundles = [], [], [], []
        for number in range(8):
            asked_ns = time.time_ns()
            for _ in range(25):
                start_s = time.perf_counter()
                future = recorder.client.call_async(FreezeIncident.Request(reason=str(number)))
                recorder.probe.executor.spin_until_future_complete(future)
                replies_ms.append(1e3 * (time.perf_counter() - start_s))
                while time.perf_counter() < start_s + 0.03:
                    recorder.probe.executor.spin_once(timeout_sec=0.01)
            path = Path(future.result().path)
            while not path.exists():
                time.sleep(0.002)
            appeared_ns = time.monotonic_ns()
            bundles.append(recorder.bundle(path.name))
            commits_s.append((appeared_ns - bundles[-1].manifest.window.end_ns) / 1e9)
            stamp = next(status for status in recorder.statuses if path.name in status.durable_incidents).header.stamp
            durable_s.append((stamp.sec * 10**9 + stamp.nanosec - asked_ns) / 1e9)
        loss = lost(bundles)
    print(f"Reply to a freeze: p99 {np.percentile(replies_ms, 99):.1f} ms of {len(replies_ms)} (target 20 ms)")
    for name, times_s in (
        ("The request to a durable pre-window", durable_s),
        ("The window's end to the bundle", commits_s),
    ):
        print(f"{name}: median {np.median(times_s):.2f} s, at most {max(times_s):.2f} s (target 0.5 s)")
    print(f"Across {len(bundles) - 1} commits at G1 load: {loss} (target none)")


def held_bytes(pid: int, workspace: Path) -> tuple[int, int]:
    """All the memory of a family of processes with its workspace, and the spools' part. A shared file counts once."""
    own, mapped, sizes = 0, Counter(), {}
    for process in family(pid):
        for part in process.memory_maps():
            own += part.anonymous
            if not part.path.startswith(str(workspace)):
                mapped[part.path] = max(mapped[part.path], part.rss - part.anonymous)
    for folder, _, names in os.walk(workspace):
        for path in (Path(folder, name) for name in names):
            with suppress(FileNotFoundError):
                sizes[path] = path.stat().st_size
    spooled = sum(size for path, size in sizes.items() if SPOOL_DIR in path.parts)
    return own + mapped.total() + sum(sizes.values()), spooled


def workspace_of(recorder: RecorderProcess) -> Path:
    """Where its rings and spools are."""
    return Path("/dev/shm", f"g1_flight_recorder-{store_key(recorder.out)}")


def memory() -> None:
    """The peak over three commits."""
    for name, interface, camera, target in (
        ("on ROS", "", "", 150),
        ("on plain DDS", "lo", "", 90),
        *[("on ROS with the camera", "", "own", 150)] * (not (QUICK or SHORT)),
    ):
        with recording(interface, camera=camera, full_history=True) as recorder:
            resting_mb = held_bytes(recorder.process.pid, workspace_of(recorder))[0] / 1e6
            workspace, readings = workspace_of(recorder), []

            def read(recorder: RecorderProcess = recorder, workspace: Path = workspace, to: list = readings) -> None:
                to.append(held_bytes(recorder.process.pid, workspace))

            bundles = [recorder.bundle(recorder.freeze(reason=str(number)).incident_id, read) for number in range(3)]
        rings_mb = sum(channel.max_bytes for channel in bundles[0].manifest.profile.recorded) / 1e6
        peak_mb, copy_mb = np.max(readings, axis=0) / 1e6
        print(f"Memory {name}: {peak_mb - rings_mb - copy_mb:.0f} MB (target {target})", end="")
        print(f" beside {rings_mb:.0f} MB of rings and an incident of {copy_mb:.0f} MB", end="")
        print(f"; {resting_mb - rings_mb:.0f} MB between incidents")


def journal() -> None:
    """What the writer sends to the disk while nothing happens."""
    with recording() as recorder:
        before = recorder.writer().io_counters()
        share = cpu_share(recorder.writer().pid)
        after = recorder.writer().io_counters()
    data_kb, pages_kb = (
        (getattr(after, n) - getattr(before, n)) / MEASURE_S / 1e3 for n in ("write_chars", "write_bytes")
    )
    print(f"The journal at G1 load: {data_kb:.0f} kB/s, {pages_kb:.0f} kB/s in whole pages (target 100), ", end="")
    print(f"for {100 * share:.1f} % of a core")


def idle() -> None:
    """CPU with nothing published."""
    for name, interface in TRANSPORTS.items():
        with recording(interface, load=False) as recorder:
            share = cpu_share(recorder.process.pid)
        print(f"CPU on {name} with nothing published: {100 * share:.2f} % of a core (target 1 %)")


def tenfold() -> None:
    """Loss at ten times G1 load, with commits going on."""
    for name, interface in TRANSPORTS.items():
        with recording(interface, factor=10) as recorder:
            bundles = chain(recorder, COMMITS)
            rate_hz = statistics.mean(sum(channel.count for channel in b.manifest.channels) / 5 for b in bundles)
            print(f"Ten times G1 load on {name} ({rate_hz:.0f} a second): {lost(bundles)} (target none)")


def camera() -> None:
    """Small messages beside a camera: their loss, their longest delay, and what the manifests say of those."""
    for (name, interface), process in itertools.product(TRANSPORTS.items(), ("same",) if QUICK else ("own", "same")):
        with recording(interface, camera=process) as recorder:
            bundles = chain(recorder, min(COMMITS, 3))
            rows = [bundle.evidence.tracks[topic].stored for bundle in bundles for topic in G1_LOAD]
            whose = "its own" if process == "own" else "the same"
            delay_ms = max(np.ptp(each["receive_ns"] - each["send_ns"]) for each in rows if len(each)) / 1e6
            print(f"Beside a 900 kB camera in {whose} process, on {name}: ", end="")
            print(f"{lost(bundles)} small messages (target none), delayed by up to {delay_ms:.0f} ms; ", end="")
            print(f"{lost(bundles, ['/camera'])} frames", *bundles[-1].manifest.remarks, sep="\n  ")


def jitter() -> None:
    """How late a 50 Hz loop wakes under G1 load: with no recorder, and while one commit follows another.

    The floor for any writer is a process that only keeps a core busy.
    """

    def lateness_ms(loop: subprocess.Popen[str]) -> np.ndarray:
        return 1e3 * np.array(loop.stdout.readlines(), float)

    rounds = {"no recorder": [], "no recorder and a busy core": [], "during commits": []}
    for _ in range(ROUNDS):
        with child("publish", 1, False), child("control_loop", JITTER_S) as loop:
            rounds["no recorder"].append(lateness_ms(loop))
        with child("publish", 1, False), child("busy"), child("control_loop", JITTER_S) as loop:
            rounds["no recorder and a busy core"].append(lateness_ms(loop))
        with recording(post_window_s=0) as recorder, child("control_loop", JITTER_S) as loop:
            until_s = time.monotonic() + JITTER_S
            while time.monotonic() < until_s:
                chain(recorder, 1)
            rounds["during commits"].append(lateness_ms(loop))
    for name, late_ms in rounds.items():
        median_ms, worst_ms = np.percentile(late_ms, [50, 99])
        by_round = np.round(np.percentile(late_ms, 99, axis=1), 2)
        print(f"A 50 Hz loop wakes late, {name}: median {median_ms:.2f} ms, p99 {worst_ms:.2f} ms; by round {by_round}")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (cpu, freeze, memory, journal, idle, tenfold, camera, jitter)}
    with g1_load.private_domain():
        for name in [word for word in sys.argv[1:] if word not in ("--quick", "--short")] or parts:
            parts[name]()
