"""Runs the writer process, never waits for it, and replaces it when it dies or hangs."""

from __future__ import annotations

import json
import os
import signal
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from g1_flight_recorder.recorder.workspace import Workspace

RESTART_DELAY_NS = 500_000_000
WORKER_COMMAND = (sys.executable, "-m", "g1_flight_recorder.recorder.writer_process")
# Left to itself, glibc raises this threshold after the first large block, and then keeps what a commit has freed.
WORKER_ENVIRONMENT = {"OPENBLAS_NUM_THREADS": "1", "MALLOC_MMAP_THRESHOLD_": str(1 << 19)}


class WriterSupervisor:
    """Use it from one thread that lasts: the kernel ends the writer when the thread that started it ends.

    Attributes:
        busy: The jobs that are under way, each with the time at which it was sent.
    """

    def __init__(self, workspace: Workspace, timeout_ns: int, log: Callable[[str], None]) -> None:
        self.restarts = 0
        self.busy: dict[tuple[str, str], int] = {}
        self._arguments = (str(os.getpid()), str(workspace.root), str(workspace.output_dir))
        self._usual_timeout_ns = self._timeout_ns = timeout_ns
        self._log = log
        self._process: subprocess.Popen[bytes] | None = None
        self._dying: list[subprocess.Popen[bytes]] = []
        self._start_ns = 0
        self._unread = b""

    @property
    def pid(self) -> int | None:
        """The writer's process id."""
        return self._process.pid if self._process else None

    def send(self, job: str, subject: str, now_ns: int) -> bool:
        """Hand over a job, unless the same one is under way or there is no writer. Returns whether it was."""
        if (job, subject) in self.busy or not self._process or not self._process.stdin:
            return False
        try:
            os.write(self._process.stdin.fileno(), json.dumps([job, subject]).encode() + b"\n")
        except OSError:
            return False
        self.busy[job, subject] = now_ns
        return True

    def poll(self, now_ns: int) -> list[dict[str, Any]]:
        """The writer's new reports. Jobs that a lost writer had are reported as failed."""
        if not self._process or not self._process.stdout:
            if now_ns >= self._start_ns:
                self._start(now_ns)
            return []
        try:
            data = os.read(self._process.stdout.fileno(), 1 << 16)
        except BlockingIOError:
            if not self.busy or now_ns - min(self.busy.values()) < self._timeout_ns:
                return []
            self._timeout_ns *= 2  # A slow disk has to get its turn in the end.
            return self._replace(f"made no progress in {self._timeout_ns / 2e9:g} s", now_ns)
        if not data:
            return self._replace("died", now_ns)
        *lines, self._unread = (self._unread + data).split(b"\n")
        reports = [json.loads(line) for line in lines if line.startswith(b"{")]
        for report in reports:
            self.busy.pop((report.get("job"), report.get("subject")), None)
            if "failed_gates" in report:
                self._timeout_ns = self._usual_timeout_ns
        return reports

    def close(self) -> None:
        """End the writer."""
        self._kill()
        for process in self._dying:
            with suppress(subprocess.TimeoutExpired):  # A process that is stuck on a disk can't be ended.
                process.wait(timeout=2)

    def _start(self, now_ns: int) -> None:
        self._dying = [process for process in self._dying if process.poll() is None]
        self._start_ns = now_ns + RESTART_DELAY_NS
        paths = os.pathsep.join(map(os.path.abspath, sys.path))
        # Ctrl-C and systemd signal every process, and the recorder still needs the writer for its last commit.
        # The writer inherits this mask, so it is deaf to them from its first instruction on.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, (signal.SIGINT, signal.SIGTERM, signal.SIGHUP))
        try:
            self._process = subprocess.Popen(
                [*WORKER_COMMAND, *self._arguments],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                cwd="/",
                env={**os.environ, "PYTHONPATH": paths, **WORKER_ENVIRONMENT},
                start_new_session=True,
            )
        except OSError as error:
            self._log(f"The writer can't be started: {error}")
            return
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        for pipe in filter(None, (self._process.stdin, self._process.stdout)):
            os.set_blocking(pipe.fileno(), False)

    def _replace(self, why: str, now_ns: int) -> list[dict[str, Any]]:
        self._log(f"The writer {why}, and is being restarted.")
        self._kill()
        self.restarts += 1
        self._start_ns = now_ns + RESTART_DELAY_NS
        lost, self.busy = self.busy, {}
        return [{"job": job, "subject": subject, "error": f"the writer {why}", "lost": True} for job, subject in lost]

    def _kill(self) -> None:
        if process := self._process:
            process.kill()
            for pipe in filter(None, (process.stdin, process.stdout)):
                pipe.close()
            self._dying.append(process)
        self._process, self._unread = None, b""
