"""The authority's requests to the recorder. Nothing here waits."""

from __future__ import annotations

import math
import time
from collections import deque
from dataclasses import dataclass, field

from g1_flight_recorder.nodes._log import BackgroundLog
from g1_flight_recorder.nodes._services import FREEZE, RESEND_S
from g1_flight_recorder.nodes.transport.base import Call, Fields, Transport
from g1_flight_recorder.recorder.requests import STOPPING
from g1_flight_recorder.safety.guard_set import Event

MAX_KEPT = 256
MAX_IN_FLIGHT = 8
MAX_COPIES = 64


@dataclass(eq=False)
class _Kept:
    event: Event
    request_id: str
    replies: deque[Call] = field(default_factory=deque)
    sent_at_s: float = -math.inf


class Freezes:
    """Keeps each request until the recorder has answered it. Sending one again is harmless, since it has an id.

    The oldest goes first, and the others follow only once it is answered, so a recorder that has stalled or
    restarted gets the first trip first.
    """

    def __init__(self, transport: Transport, clock_id: str, log: BackgroundLog) -> None:
        self.kept: list[_Kept] = []
        self._say, self._clock_id = log.say, clock_id
        self._client = transport.client(FREEZE)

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
        if not self._client.is_ready() and len(self.kept) == 1:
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
        if due and self._client.is_ready():
            for kept in due:
                if len(kept.replies) >= MAX_COPIES:
                    kept.replies.popleft().forget()
                kept.replies.append(self._client.call(self._request(kept, now_ns)))
                kept.sent_at_s = time.monotonic()

    def _is_answered(self, kept: _Kept) -> bool:
        """After a stall, the answer to an earlier copy is as good as that to the last."""
        reply = next(filter(None, (call.reply() for call in kept.replies)), None)
        if reply is None:
            return False
        self._forget(kept)
        if reply["accepted"]:
            self._say(f"{kept.event.guard} is in the incident {reply['incident_id']}")
        elif reply["message"] == STOPPING:
            return False  # The next recorder gets it.
        else:
            self._say(f"The recorder refused to freeze for {kept.event.guard}: {reply['message']}")
        return True

    def _forget(self, kept: _Kept) -> None:
        while kept.replies:
            kept.replies.pop().forget()

    def _request(self, kept: _Kept, now_ns: int) -> Fields:
        event = kept.event
        return {
            "reason": event.guard,
            "note": event.evidence.detail[:1000],
            "guard_bits": int(event.tripped_bits),
            "t0_ns": int(event.time_ns),
            "clock_id": self._clock_id,
            "age_ns": max(now_ns - int(event.time_ns), 0),
            "request_id": kept.request_id,
        }
