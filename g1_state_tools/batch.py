"""Runs one function over many items, in local processes or on a Dask cluster. No failure stops the others."""

from __future__ import annotations

import multiprocessing
import os
import queue
import signal
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor, as_completed
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from g1_common.errors import G1Error, require
from g1_common.terminal import progress

__all__ = ["Outcome", "run_batch"]

Item = TypeVar("Item")
Value = TypeVar("Value")

CONNECT_TIMEOUT_S = 15
_CLEAN_UP_S = 0.5


@dataclass(frozen=True)
class Outcome(Generic[Item, Value]):
    """What became of one item: the function's value, or else why there is none."""

    item: Item
    value: Value | None = None
    error: str | None = None

    @property
    def ok(self) -> bool:
        return self.error is None


def run_batch(
    function: Callable[[Item], Value],
    items: Iterable[Item],
    *,
    workers: int | None = None,
    scheduler: str | None = None,
    label: str | None = None,
) -> list[Outcome[Item, Value]]:
    """Call `function` on each item in other processes, and return the outcomes in the order of `items`.

    An exception, or a worker that dies, fails its own item alone. Local workers are spawned, not forked, so a script
    that calls this needs the usual `if __name__ == "__main__"` guard.

    Args:
        function: A module-level function, or a `functools.partial` of one. It, the items and the values are pickled.
        items: The work.
        workers: How many local processes to use. None is one for each core that this process may use.
        scheduler: The address of a Dask scheduler to use instead of local processes.
        label: The text beside a progress bar, where standard error is a terminal. None shows no bar.

    Raises:
        G1Error: The scheduler can't be reached.
    """
    todo = list(items)
    if workers is not None and workers < 1:
        raise G1Error(f"The number of workers is {workers}. It must be at least 1.")
    if not todo:
        return []
    outcomes: dict[int, Outcome[Item, Value]] = {}
    pool = _dask(scheduler) if scheduler else _local(min(workers or _usable_cores(), len(todo)))
    with pool as executor, progress(label) as update:
        futures = {executor.submit(_attempt, function, item): index for index, item in enumerate(todo)}
        suspects = []
        for future in as_completed(futures):
            index = futures[future]
            # Dask blames every task that a dead worker held, so each of those gets a turn alone.
            if scheduler and not future.cancelled() and type(future.exception()).__name__ == "KilledWorker":
                suspects.append(index)
                continue
            outcomes[index] = _outcome(todo[index], future)
            update(len(outcomes), len(todo))
        for index in suspects:
            outcomes[index] = _outcome(todo[index], executor.submit(_attempt, function, todo[index]))
            update(len(outcomes), len(todo))
    return [outcomes[index] for index in range(len(todo))]


def _attempt(function: Callable[[Item], Value], item: Item) -> tuple[Value | None, str | None]:
    """Runs in the worker. An error goes back as text, because not every exception survives pickling."""
    try:
        return function(item), None
    except (Exception, SystemExit) as error:
        return None, _describe(error)


def _outcome(item: Item, future: Future[tuple[Value | None, str | None]]) -> Outcome[Item, Value]:
    try:
        return Outcome(item, *future.result())
    except Exception as error:
        if type(error).__name__ in ("BrokenProcessPool", "KilledWorker"):
            return Outcome(item, error="Its worker process died: it crashed, ran out of memory or was killed.")
        return Outcome(item, error=_describe(error))


def _describe(error: BaseException) -> str:
    return str(error) if isinstance(error, (G1Error, OSError)) else f"{type(error).__name__}: {error}"


def _usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class _LocalProcesses(Executor):
    """One pool for each process, because a process that dies breaks its whole pool and every call in it."""

    def __init__(self, workers: int) -> None:
        self._threads = ThreadPoolExecutor(workers)
        self._idle: queue.SimpleQueue[ProcessPoolExecutor] = queue.SimpleQueue()
        for _ in range(workers):
            self._idle.put(self._new_pool())

    def submit(self, fn: Callable[..., Value], /, *args: Any, **kwargs: Any) -> Future[Value]:
        return self._threads.submit(self._call, fn, *args, **kwargs)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        self._threads.shutdown(wait, cancel_futures=cancel_futures)
        while not self._idle.empty():
            self._idle.get().shutdown(wait)

    def _call(self, fn: Callable[..., Value], /, *args: Any, **kwargs: Any) -> Value:
        pool = self._idle.get()
        try:
            return pool.submit(_interruptible, fn, *args, **kwargs).result()
        except Exception:
            pool.shutdown()
            pool = self._new_pool()
            raise
        finally:
            self._idle.put(pool)

    @staticmethod
    def _new_pool() -> ProcessPoolExecutor:
        return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _start_worker)


def _start_worker() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    """A pool's worker would otherwise wait for ever for a parent that was killed."""
    parent = multiprocessing.parent_process()
    if parent is not None:
        parent.join()
        os.kill(os.getpid(), signal.SIGINT)
        time.sleep(_CLEAN_UP_S)
        os._exit(1)


def _interruptible(fn: Callable[..., Value], /, *args: Any, **kwargs: Any) -> Value:
    """Ctrl-C stops a worker's call, so that it cleans up, but doesn't make an idle worker print a traceback."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        return fn(*args, **kwargs)
    finally:
        signal.signal(signal.SIGINT, signal.SIG_IGN)


@contextmanager
def _local(workers: int) -> Iterator[Executor]:
    executor = _LocalProcesses(workers)
    try:
        yield executor
    finally:
        executor.shutdown(cancel_futures=True)


@contextmanager
def _dask(address: str) -> Iterator[Executor]:
    distributed = require("distributed", extra="dask")
    try:
        client = distributed.Client(address, timeout=CONNECT_TIMEOUT_S, set_as_default=False)
    except (OSError, ValueError) as error:
        raise G1Error(f"No Dask scheduler answers at {address}: {error}") from error
    with client:
        yield client.get_executor(pure=False)
