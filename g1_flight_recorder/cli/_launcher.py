"""What recorder.launch.py does, for those without `ros2 launch`."""

from __future__ import annotations

import os
import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from g1_common.program import UNUSABLE
from g1_common.terminal import say
from g1_flight_recorder.host import die_with_parent

CHECK_S = 0.1
RESTART_DELAY_S = 1.0
START_S = 20.0


def start_node(name: str, arguments: Sequence[str], **options: object) -> subprocess.Popen[bytes]:
    """One of our nodes as a child process, which is told to stop if this process dies."""
    process: subprocess.Popen[bytes] = subprocess.Popen(  # type: ignore[call-overload]
        [sys.executable, "-m", f"g1_flight_recorder.nodes.{name}", *arguments],
        stdin=subprocess.DEVNULL,
        start_new_session=True,  # Ctrl-C reaches only this process, which stops the nodes.
        preexec_fn=partial(die_with_parent, os.getpid(), signal.SIGTERM),  # noqa: PLW1509
        **options,
    )
    return process


def run_nodes(names: Sequence[str], arguments: Sequence[str]) -> int:
    """Run nodes until a signal comes, and give the exit status. If one refuses its settings at the start, all stop.

    After that no node's end stops another. Each comes back: a recorder salvages its rings, and an authority
    remembers a revocation.
    """
    signals: list[int] = []
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # Respect nohup.
            signal.signal(number, lambda received, _: signals.append(received))
    running = {name: start_node(name, arguments) for name in names}
    starting_until_s = time.monotonic() + START_S
    restarts_s: dict[str, float] = {}
    while not signals:
        ended = {name: process.returncode for name, process in running.items() if process.poll() is not None}
        if UNUSABLE in ended.values() and time.monotonic() < starting_until_s:
            break
        for name, status in ended.items():
            starting_until_s = 0
            del running[name]
            restarts_s[name] = time.monotonic() + RESTART_DELAY_S
            with suppress(OSError):  # The terminal may be gone.
                say(f"The {name} ended with status {status}, and is being started again.")
        for name in [name for name, due_s in restarts_s.items() if due_s <= time.monotonic()]:
            del restarts_s[name]
            running[name] = start_node(name, arguments)
        time.sleep(CHECK_S)
    for process in running.values():
        process.terminate()
        process.send_signal(signal.SIGCONT)  # One that was stopped would never end.
    return max([0, *(process.wait() for process in running.values())])
