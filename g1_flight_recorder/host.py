"""Facts about this computer. Standard library only, since a controller's tap uses it."""

from __future__ import annotations

import ctypes
import os
import signal
import time
from contextlib import suppress
from functools import cache
from pathlib import Path

SIM_CLOCK = "sim"
_PR_SET_PDEATHSIG = 1
_AUTOGROUP = Path("/proc/self/autogroup")


@cache
def boot_id() -> str:
    """The id of this computer's monotonic clock: its readings compare only within one boot."""
    return Path("/proc/sys/kernel/random/boot_id").read_text(encoding="ascii").strip()


def process_start_ns() -> int:
    """When this program began, on the monotonic clock. Call it early, from the main thread.

    It counts the time that the thread has run or waited for a core. The process's own start time would be too early
    where a shell has slept and then become this program.
    """
    running_ns, waiting_ns, _ = Path("/proc/thread-self/schedstat").read_text(encoding="ascii").split()
    return time.monotonic_ns() - int(running_ns) - int(waiting_ns)


def give_way(niceness: int) -> None:
    """Lower the priority of this thread and of those that it starts, against every other process."""
    os.nice(niceness)
    os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))  # When it wakes, it interrupts nobody.
    # With autogrouping, Linux shares the CPU between sessions first, and a process's niceness counts only inside its
    # own. The session has a niceness too. The kernel takes ten changes of that a second, from all users together.
    with suppress(OSError):
        for _ in range(10 if os.getsid(0) == os.getpid() else 0):
            with suppress(BlockingIOError):
                _AUTOGROUP.write_text(str(niceness), encoding="ascii")
                return
            time.sleep(0.1)


def give_back_memory() -> None:
    """Return to the system what has been freed in the middle of the heap, which glibc would keep."""
    ctypes.CDLL(None).malloc_trim(0)


def die_with_parent(parent_pid: int, signal_number: int = signal.SIGKILL) -> None:
    """Have the kernel signal this process when the thread that started it ends, however it ends."""
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal_number)
    if os.getppid() != parent_pid:
        os.kill(os.getpid(), signal_number)
