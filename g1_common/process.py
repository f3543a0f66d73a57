"""What a node's process needs on any transport: stopping, its exit, its standard output and its parameters."""

from __future__ import annotations

import io
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

from g1_common.errors import G1Error

STOP_CHECK_S = 0.25

Value = TypeVar("Value", str, int, float, bool)


def stop_on_signals() -> threading.Event:
    """An event that SIGINT, SIGTERM and SIGHUP set."""
    stop = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # Respect nohup.
            # From another thread: a handler that took the event's lock could deadlock with a wait on it.
            signal.signal(number, lambda *_: threading.Thread(target=stop.set).start())
    return stop


@contextmanager
def exit_on_error() -> Iterator[None]:
    """Our errors exit with 2, in a line."""
    try:
        yield
    except (G1Error, OSError) as error:
        from g1_common.program import UNUSABLE  # Only now, since a node has no other use for click.

        with suppress(OSError):  # The terminal may be gone.
            print(f"Error: {error}", file=sys.stderr)
        sys.exit(UNUSABLE)


def reserve_stdout() -> None:
    """From now on only `sys.stdout` reaches standard output. What a C library prints there goes to standard error.

    Fast DDS prints its errors on standard output, from a thread of its own and even while the process exits. They
    would break a JSON document, so this is never undone.
    """
    if sys.stdout is sys.__stdout__ and isinstance(old := sys.stdout, io.TextIOWrapper) and sys.stderr:
        old.flush()
        sys.stdout = os.fdopen(os.dup(1), "w", buffering=1, encoding=old.encoding, errors=old.errors)
        os.dup2(2, 1)


@contextmanager
def repeating(step: Callable[[float], object], stop: threading.Event) -> Iterator[None]:
    """Repeat `step`, which is given a timeout, in a thread beside a block. The end of either sets `stop`."""

    def repeat() -> None:
        while not stop.is_set():
            step(STOP_CHECK_S)

    with ThreadPoolExecutor(1) as thread:
        repeated = thread.submit(repeat)
        repeated.add_done_callback(lambda _: stop.set())
        try:
            yield
        finally:
            stop.set()
    repeated.result()


def as_type_of(default: Value, value: Any, name: str) -> Value:
    """A parameter as the type of its default: `output_dir:=2026` is read as a number."""
    kind = type(default)
    if type(value) is kind or kind is str or (kind is float and type(value) is int):
        return kind(value)
    raise G1Error(f"The parameter {name} is {value!r}. It takes a {kind.__name__}, such as {default}.")
