"""Whether the authority is running. Its message on /authority, which renews the lease, is its heartbeat."""

from __future__ import annotations

from g1_flight_recorder.profile import Profile
from g1_flight_recorder.profile.base import to_ns
from g1_flight_recorder.recorder.capture import Capture

AUTHORITY_TOPIC = "/authority"
MIN_SILENCE_NS = 1_000_000_000
# How long it may take to start, and to be discovered.
START_NS = 5_000_000_000
NOT_RUNNING = "The authority is silent, so no guard is watching and a fall would make no incident."


def silence_limit_ns(profile: Profile) -> int:
    """A longer silence means that the authority has died or hangs."""
    return max(MIN_SILENCE_NS, to_ns(profile.authority.lease_s))


class AuthorityWatch:
    """Judges the heartbeat on the window clock, since the authority of a paused simulation is silent too."""

    def __init__(self, capture: Capture) -> None:
        self._clock, self._expected = capture.clock, "authority" in capture.profile.nodes
        self._buffer = next(buffer for buffer in capture.buffers if buffer.channel.topic == AUTHORITY_TOPIC)
        self._limit_ns = silence_limit_ns(capture.profile)
        self._started_ns = capture.clock.monotonic_ns

    def problem(self) -> str | None:
        """What to tell the user, if the profile has guards and nothing runs them."""
        clock = self._clock
        if not self._expected or clock.recent_stall_ns is not None:
            return None
        if not self._buffer.received:
            return NOT_RUNNING if clock.monotonic_ns - self._started_ns > START_NS else None
        epoch, last_ns = self._buffer.newest
        return NOT_RUNNING if clock.now_ns - (last_ns if epoch == clock.epoch else 0) > self._limit_ns else None
