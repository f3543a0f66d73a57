"""The authority's requests to the recorder. Nothing here waits."""

from __future__ import annotations

import time
from dataclasses import dataclass
from typing import Any

from rclpy.node import Node
from rclpy.qos import QoSProfile

from g1_flight_recorder.nodes._log import Aside
from g1_flight_recorder.safety.guard_set import Event
from g1_flight_recorder.srv import FreezeIncident

MAX_KEPT = 256
RESEND_S = 1.0
SENT_AT_ONCE = 2


@dataclass
class _Kept:
    event: Event
    request_id: str
    reply: Any = None
    sent_at_s: float = 0.0


class Freezes:
    """Keeps each request until the recorder has answered it. Sending one again is harmless, since it has an id."""

    def __init__(self, node: Node, clock_id: str, aside: Aside) -> None:
        self.kept: list[_Kept] = []
        self._say, self._clock_id = aside.say, clock_id
        self._client = node.create_client(FreezeIncident, "freeze_incident", qos_profile=QoSProfile(depth=MAX_KEPT))

    def ask(self, event: Event, request_id: str, now_ns: int) -> None:
        """Ask for a freeze at the time of `event`."""
        self.kept.append(_Kept(event, request_id))
        if len(self.kept) > MAX_KEPT:
            # The first stays, as the cause of what followed.
            self._forget(self.kept.pop(1))
        if not self._client.service_is_ready() and len(self.kept) == 1:
            self._say("The recorder is away. The request to freeze is kept until it is back.")
        self.tend(now_ns)

    def tend(self, now_ns: int) -> None:
        """Drop the requests that were answered, and send those that are due."""
        for kept in [kept for kept in self.kept if kept.reply and kept.reply.done()]:
            self.kept.remove(kept)
            if (reply := kept.reply.result()).accepted:
                self._say(f"{kept.event.guard} is in the incident {reply.incident_id}")
            else:
                self._say(f"The recorder refused to freeze for {kept.event.guard}: {reply.message}")
        due = [kept for kept in self.kept if not kept.reply or time.monotonic() - kept.sent_at_s > RESEND_S]
        if due and self._client.service_is_ready():
            # A few at a time, new ones first: a long backlog must not hold up the guards.
            for kept in sorted(due, key=lambda kept: kept.sent_at_s)[:SENT_AT_ONCE]:
                self._forget(kept)
                kept.reply, kept.sent_at_s = self._client.call_async(self._request(kept, now_ns)), time.monotonic()

    def _forget(self, kept: _Kept) -> None:
        if kept.reply:
            self._client.remove_pending_request(kept.reply)

    def _request(self, kept: _Kept, now_ns: int) -> Any:
        event = kept.event
        return FreezeIncident.Request(
            reason=event.guard,
            note=event.evidence.detail[:1000],
            guard_bits=event.tripped_bits,
            t0_ns=event.time_ns,
            clock_id=self._clock_id,
            age_ns=max(now_ns - event.time_ns, 0),
            request_id=kept.request_id,
        )
