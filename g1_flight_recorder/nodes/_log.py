"""Lines for people, from a node that must not wait for them."""

from __future__ import annotations

import os
import queue
import sys
import threading
from contextlib import suppress

MAX_WAITING = 1000
FLUSH_S = 1.0


class BackgroundLog:
    """Writes to standard error from another thread.

    rclpy's logger takes a millisecond or more for a line, and blocks for good on a pipe that nobody reads.
    """

    def __init__(self) -> None:
        self._lines: queue.Queue[str | None] = queue.Queue(MAX_WAITING)
        self._writer = threading.Thread(target=self._write, daemon=True)
        self._writer.start()

    def say(self, line: str | None) -> None:
        """Write a line, or drop it if too many are waiting."""
        with suppress(queue.Full):
            self._lines.put_nowait(line)

    def close(self) -> None:
        """Give the waiting lines a moment to be written."""
        self.say(None)
        self._writer.join(FLUSH_S)

    def _write(self) -> None:
        for line in iter(self._lines.get, None):
            with suppress(OSError):
                os.write(sys.stderr.fileno(), f"{line}\n".encode(errors="replace"))
