"""The controller no longer gets the authority's messages."""

from __future__ import annotations

from g1_flight_recorder.profile.safety import GuardSettings
from g1_flight_recorder.safety.guards.base import Guard
from g1_flight_recorder.safety.samples import Samples


class Lease(Guard[GuardSettings]):
    """Only the arbiter knows when its lease has run out, so its report trips this guard.

    The guard is available while policy steps show that a controller has had a message from the authority.
    """

    name, bit = "lease_expired", 8
    signals = ("seen_epoch",)
    revokes_to = "baseline"

    def observe(self, samples: Samples) -> None:
        if (epochs := samples.get("seen_epoch")) and epochs.values.all():
            self.latch(samples.source, "the controller's policy step", on_commands=True).all_healthy(samples.times_ns)

    def missing(self) -> str:
        return "a policy step from a controller with an arbiter"
