"""How both programs show things to people: tables, notes and progress."""

from __future__ import annotations

import os
import shutil
import sys
import textwrap
import time
from collections.abc import Callable, Collection, Container, Iterable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from typing import TypeVar

import click

Item = TypeVar("Item")

_UPDATE_S = 0.05


def printable(text: str) -> str:
    """Someone's text with its control characters spelt out, so that it can't steer a terminal or fake a line."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def print_table(
    head: Sequence[str], rows: Iterable[Sequence[object]], *, right: Container[int] = (), indent: int = 0
) -> None:
    """Plain columns that are never cut, so that a long name can be copied and found with grep.

    Args:
        head: The headings, or none.
        right: The numbers of the columns that are aligned to the right.
    """
    lines = [[printable(str(cell)) for cell in row] for row in ([head, *rows] if head else rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for number, line in enumerate(lines):
        cells = ((cell.rjust if place in right else cell.ljust)(widths[place]) for place, cell in enumerate(line))
        click.secho(" " * indent + "  ".join(cells).rstrip(), dim=bool(head) and not number)


def print_notes(notes: Iterable[str], *, err: bool = False) -> None:
    """Sentences, each once, wrapped for the terminal."""
    width = max(min(shutil.get_terminal_size((120, 0)).columns, 120), 40)
    for note in dict.fromkeys(notes):
        click.echo(textwrap.fill(printable(note), width, break_on_hyphens=False, break_long_words=False), err=err)


def say(line: str) -> None:
    """A line about the work in hand. It goes to standard error, so it is never part of a result."""
    # click.echo would go past the redirection that keeps a line out of a bar.
    print(printable(line), file=sys.stderr, flush=True)


@contextmanager
def progress(label: str | None) -> Iterator[Callable[[float, float], None]]:
    """A bar on standard error, if that is a terminal and there is a label. It leaves no trace.

    It gives a function to call, however often, with the work done and the total. Until then the bar only pulses.
    """
    if label is None or not sys.stderr.isatty():
        yield lambda done, total: None
        return
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True, soft_wrap=True, markup=False, highlight=False)
    with Progress(console=console, transient=True, redirect_stdout=False) as bar:
        task, due_s = bar.add_task(label, start=False), 0.0  # Ubuntu 22.04's rich fails on total=None.

        def update(done: float, total: float) -> None:
            nonlocal due_s
            if (now_s := time.monotonic()) >= due_s:
                due_s = now_s + _UPDATE_S
                bar.start_task(task)
                bar.update(task, completed=done, total=total)

        yield update


def with_progress(label: str, items: Collection[Item]) -> Iterator[Item]:
    """The same items, under a bar."""
    with progress(label) as update:
        for done, item in enumerate(items):
            update(done, len(items))
            yield item


@contextmanager
def output_to_stderr() -> Iterator[None]:
    """Keeps what simulators and a user's code print, from Python, C++ or a child process, out of the result."""
    stdout = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        sys.stdout.flush()
        os.dup2(stdout, 1)
        os.close(stdout)
