"""Turns delta rows into whole states, for any simulator.

A state maps keys (objects, systems, a controller's memory) to arrays. A delta row holds the whole array of some keys.
The state at frame F is the initial state, overwritten by rows 0 to F in turn.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from numpy.typing import NDArray

from g1_common.errors import G1Error

__all__ = ["Delta", "FrameError", "check_frame", "fold", "frame_at"]

Key = TypeVar("Key", bound=Hashable)


class FrameError(G1Error):
    """A recording has no usable state at a frame."""


@dataclass(frozen=True)
class Delta(Generic[Key]):
    """One row of a recording.

    Attributes:
        frame: The row's number.
        entries: The whole array of each key that the row holds. The fold keeps these arrays, so don't reuse them.
        removed: Keys that stop existing just before this row. The row may bring one back.
    """

    frame: int
    entries: Mapping[Key, NDArray[Any]]
    removed: Collection[Key] = ()


def fold(
    initial: Mapping[Key, NDArray[Any]],
    deltas: Iterable[Delta[Key]],
    frames: Iterable[int],
    keep_still: Callable[[Key, NDArray[Any]], NDArray[Any]] | None = None,
) -> Iterator[tuple[int, dict[Key, NDArray[Any]]]]:
    """Yield each of `frames` once with its state, in ascending order, from one pass over `deltas`.

    Arrays keep their dtype and are never changed in place. States share arrays, so copy one before changing it.

    Args:
        initial: The state before row 0. Its keys keep their order, and new keys follow in order of arrival.
        deltas: Rows in ascending order, read no further than the last of `frames`. A reader may merge rows that
            are not among `frames` into one delta.
        frames: Row numbers, in any order.
        keep_still: Given a key that the frame's own row lacks and its last array, returns the array at rest.
            None leaves such arrays as they were last recorded.

    Raises:
        FrameError: `deltas` has no row for one of `frames`.
    """
    state = dict(initial)
    rows = iter(deltas)
    for frame in sorted(set(frames)):
        delta = None
        for delta in rows:
            for key in delta.removed:
                state.pop(key, None)
            state.update(delta.entries)
            if delta.frame >= frame:
                break
        if delta is None or delta.frame != frame:
            raise FrameError(f"The recording has no row for frame {frame}.")
        if keep_still is None:
            yield frame, dict(state)
        else:
            moving = delta.entries
            yield frame, {key: value if key in moving else keep_still(key, value) for key, value in state.items()}


def frame_at(seconds: float, rate_hz: float) -> int:
    """The frame nearest to a time since the first row."""
    if not (seconds >= 0 and math.isfinite(seconds * rate_hz)):
        raise FrameError(f"{seconds} is not a time in a recording. Give the seconds since its first row, from 0.")
    return round(seconds * rate_hz)


def from_the_end(frame: int, rows: int) -> int:
    """The row that a negative frame stands for, where -1 is the last. Any other frame stays as it is."""
    return frame + rows if -rows <= frame < 0 else frame


def check_frame(frame: int, rows: int, rate_hz: float, where: str) -> None:
    """Refuse a frame outside a recording of `rows` rows, which `where` names, and give its range."""
    if rows == 0:
        raise FrameError(f"{where} has no rows.")
    if not 0 <= frame < rows:
        raise FrameError(
            f"{where}: frame {frame} is out of range. "
            f"It has frames 0 to {rows - 1} (0 to {(rows - 1) / rate_hz:.3f} s at {rate_hz:g} Hz)."
        )
