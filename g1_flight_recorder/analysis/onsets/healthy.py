"""Which part of a bundle is taken as healthy."""

from __future__ import annotations

import numpy as np

from g1_flight_recorder.analysis.derived import Array, table, targets
from g1_flight_recorder.analysis.reading import Reading
from g1_flight_recorder.profile import Profile
from g1_flight_recorder.profile.base import to_ns
from g1_flight_recorder.signals import Signal

# About one stride. A shorter stretch doesn't show the whole of a healthy gait.
STRIDE_NS = 1_000_000_000
# A first sample later than this is that of a signal that started inside the window.
OPENING_NS = 120_000_000


def begins_ns(reading: Reading) -> int:
    """Where the evidence of this episode begins."""
    window = reading.manifest.window
    streams = [track for track in reading.tracks.values() if len(track.live) > 2 and len(track.stored)]
    first_ns = min((int(track.stored["window_ns"][-len(track.live) :].min()) for track in streams), default=0)
    episode_ns = window.start_ns if window.episode_start_ns is None else window.episode_start_ns
    return min(max(window.start_ns, episode_ns, first_ns if streams else window.start_ns), window.t0_ns)


def until_ns(reading: Reading, profile: Profile, from_ns: int) -> int:
    """The end of a healthy stretch that begins at `from_ns`."""
    before_ns = reading.t0_ns - from_ns
    if profile.onsets.baseline_s:
        return from_ns + min(to_ns(profile.onsets.baseline_s), before_ns)
    return from_ns + max(before_ns // 3, min(STRIDE_NS, before_ns // 2))


def start_of(signal: Signal, reading: Reading, profile: Profile) -> Array:
    """A signal's healthy samples. One that starts late, as a controller's may, has its stretch later."""
    values = table(signal)
    first_ns = int(signal.time_ns[np.isfinite(values).any(axis=1).argmax()])
    from_ns = begins_ns(reading)
    from_ns = first_ns if first_ns - from_ns > STRIDE_NS // 10 else from_ns
    return np.asarray(values[signal.time_ns <= min(until_ns(reading, profile, from_ns), reading.t0_ns)])


def was_there(reading: Reading, signal: Signal, row: int, column: int = 0) -> bool:
    """Whether what a sample shows was there when the window opened.

    What is wrong in an episode's first step began there, and no longer window would show more.
    """
    window = reading.manifest.window
    return bool(
        not np.isfinite(table(signal)[:row, column]).any()
        and signal.time_ns[row] <= begins_ns(reading) + OPENING_NS
        and (window.episode_start_ns is None or window.episode_start_ns <= window.start_ns)
    )


def moving_from_ns(reading: Reading) -> int | None:
    """When the joint targets began to move, if the window opens with a pose that is merely held."""
    if not (sent := targets(reading)):
        return None
    moved = (np.diff(np.nan_to_num(table(sent)), axis=0) != 0).any(axis=1)
    from_ns = int(sent.time_ns[moved.argmax() + 1]) if moved.any() else None
    return from_ns if from_ns is not None and from_ns - sent.time_ns[0] > OPENING_NS else None
