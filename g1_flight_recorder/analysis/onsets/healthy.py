"""Which part of a bundle is taken as healthy."""

from __future__ import annotations

import numpy as np

from g1_flight_recorder.analysis.derived import Array, table
from g1_flight_recorder.analysis.reading import Reading
from g1_flight_recorder.bundle.incident import MANUAL
from g1_flight_recorder.profile import Profile
from g1_flight_recorder.profile.base import to_ns
from g1_flight_recorder.signals import Signal

# About one stride. A shorter stretch doesn't show the whole of a healthy gait.
STRIDE_NS = 1_000_000_000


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


def is_healthy(reading: Reading) -> bool:
    """Whether a whole bundle can serve as a baseline: no guard tripped in it, and no episode ended badly."""
    trigger = reading.manifest.trigger
    ended_an_episode = reading.manifest.origin.kind == "embedded" and trigger.first_reason != MANUAL
    return trigger.healthy or not (trigger.guard_bits or ended_an_episode)
