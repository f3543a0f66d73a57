"""Calls the authority's service."""

from __future__ import annotations

import time
from typing import Any

from g1_flight_recorder.cdr.encode import shipped_schema, type_name
from g1_flight_recorder.message_codes import REVOKED
from g1_flight_recorder.nodes._services import REARM, RESEND_S, SPIN_S, unanswered
from g1_flight_recorder.nodes.transport.base import LATCHED, Call, Transport


def rearm(transport: Transport, timeout_s: float) -> tuple[bool, str]:
    """Whether the authority accepted, and its answer."""
    decode, said, calls = shipped_schema("Authority").decode, list[Any](), list[Call]()
    transport.listen("/authority", type_name("Authority"), LATCHED, lambda payload: said.append(decode(payload)))
    client, due_s = transport.client(REARM), time.monotonic()
    deadline_s = due_s + timeout_s
    while (now_s := time.monotonic()) < deadline_s:
        if said and now_s >= due_s and client.is_ready():
            # DDS can lose the first reply to a new client, but asking again must not undo a later revocation.
            if calls and said[-1].state == REVOKED and said[-1].epoch != said[0].epoch:
                return False, f"The authority has since revoked again, for {said[-1].reason}."
            calls.append(client.call({}))
            due_s = now_s + RESEND_S
            deadline_s = max(deadline_s, due_s) if len(calls) == 1 else deadline_s
        transport.spin(SPIN_S)
        if answer := next(filter(None, (call.reply() for call in calls)), None):
            return answer["success"], answer["message"]
    advice = f"`{transport.command('record')}` starts one for a profile that has guards."
    raise unanswered(transport, "authority", REARM, timeout_s, advice)
