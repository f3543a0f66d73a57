"""The authority's requests to the recorder. Nothing here waits."""

from __future__ import annotations

import math
import time
from collections import deque
from dataclasses import dataclass, field
from typing import Any

from rclpy.node import Node
from rclpy.qos import QoSProfile

from g1_flight_recorder.nodes._log import BackgroundLog
from g1_flight_recorder.safety.guard_set import Event
from g1_flight_recorder.srv import FreezeIncident

MAX_KEPT = 256
RESEND_S = 1.0
MAX_IN_FLIGHT = 8
MAX_COPIES = 64


@dataclass(eq=False)
class _Kept:
    event: Event
    request_id: str
    replies: deque[Any] = field(default_factory=deque)
    sent_at_s: float = -math.inf


class Freezes:
    """Keeps each request until the recorder has answered it. Sending one again is harmless, since it has an id.

    The oldest goes first, and the others follow only once it is answered, so a recorder that has stalled or
    restarted gets the first trip first.
    """

    def __init__(self, node: Node, clock_id: str, log: BackgroundLog) -> None:
        self.kept: list[_Kept] = []
        self._say, self._clock_id = log.say, clock_id
        self._client = node.create_client(FreezeIncident, "freeze_incident", qos_profile=QoSProfile(depth=MAX_KEPT))

    @property
    def in_flight(self) -> int:
        """How many requests have been sent and not answered."""
        return sum(bool(kept.replies) for kept in self.kept[:MAX_IN_FLIGHT])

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
        answered = [kept for kept in self.kept[:MAX_IN_FLIGHT] if self._is_answered(kept)]
        self.kept = [kept for kept in self.kept if kept not in answered] if answered else self.kept
        due = [
            kept
            for kept in self.kept[: MAX_IN_FLIGHT if answered else 1]
            if time.monotonic() - kept.sent_at_s > RESEND_S
        ]
        if due and self._client.service_is_ready():
            for kept in due:
                if len(kept.replies) >= MAX_COPIES:
                    self._client.remove_pending_request(kept.replies.popleft())
                kept.replies.append(self._client.call_async(self._request(kept, now_ns)))
                kept.sent_at_s = time.monotonic()

    def _is_answered(self, kept: _Kept) -> bool:
        """After a stall, the answer to an earlier copy is as good as that to the last."""
        reply = next((future.result() for future in kept.replies if future.done()), None)
        if reply is None:
            return False
        self._forget(kept)
        if reply.accepted:
            self._say(f"{kept.event.guard} is in the incident {reply.incident_id}")
        elif "recorder is stopping" in reply.message:
            return False  # The next recorder gets it.
        else:
            self._say(f"The recorder refused to freeze for {kept.event.guard}: {reply.message}")
        return True

    def _forget(self, kept: _Kept) -> None:
        while kept.replies:
            if not (future := kept.replies.pop()).done():
                self._client.remove_pending_request(future)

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
