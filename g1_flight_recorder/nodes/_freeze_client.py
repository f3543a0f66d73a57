"""Calls the recorder's service, and waits for the bundle."""

from __future__ import annotations

import time
import uuid
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

from g1_common.errors import G1Error
from g1_flight_recorder.cdr.encode import shipped_schema, type_name
from g1_flight_recorder.host import boot_id
from g1_flight_recorder.nodes._services import COMMITTED, FREEZE, RECENT_COMMITS, RESEND_S, SPIN_S, STATUS, unanswered
from g1_flight_recorder.nodes.transport.base import LATCHED, Call, Client, Transport
from g1_flight_recorder.recorder.requests import Reply, Request


def freeze(
    transport: Transport,
    reason: str,
    note: str,
    t0_ns: int,
    timeout_s: float,
    *,
    wait: bool,
    say: Callable[[str], None],
) -> tuple[Reply, Any]:
    """The recorder's reply and, with `wait`, its announcement of the commit. `t0_ns` is on the monotonic clock."""
    commits = transport.subscribe(COMMITTED, type_name("IncidentCommitted"), RECENT_COMMITS)
    client = transport.client(FREEZE)
    request = Request(reason, note, t0_ns=t0_ns, clock_id=boot_id(), request_id=uuid.uuid4().hex)
    reply = _call(transport, client, request, timeout_s)
    if not (wait and reply.accepted):
        return reply, None
    say(f"{reply.message} Waiting for {reply.incident_id}.")
    statuses, told = transport.subscribe(STATUS, type_name("RecorderStatus"), LATCHED), False
    seen_s = time.monotonic()
    while True:
        transport.wait([commits, statuses], 4 * SPIN_S)
        for payload, *_ in commits.take(RECENT_COMMITS.depth):
            if (commit := shipped_schema("IncidentCommitted").decode(payload)).incident_id == reply.incident_id:
                return reply, commit
        for payload, *_ in statuses.take(1):
            problems = shipped_schema("RecorderStatus").decode(payload).problems
            if not told and (held := [problem for problem in problems if reply.incident_id in problem]):
                told = True
                say(held[0])
        if client.is_ready():
            seen_s = time.monotonic()
        elif time.monotonic() - seen_s > timeout_s:
            raise G1Error(f"The recorder went away before it committed {reply.path}. Its next start salvages it.")


def _call(transport: Transport, client: Client, request: Request, timeout_s: float) -> Reply:
    due_s, calls = time.monotonic(), list[Call]()
    deadline_s = due_s + timeout_s
    while (now_s := time.monotonic()) < deadline_s:
        # DDS can lose the first reply to a new client. The request's id makes it safe to ask again.
        if now_s >= due_s and client.is_ready():
            due_s, age_ns = now_s + RESEND_S, time.monotonic_ns() - request.t0_ns  # For a recorder on another computer.
            calls.append(client.call(asdict(request) | {"age_ns": age_ns}))
            deadline_s = max(deadline_s, due_s) if len(calls) == 1 else deadline_s
        transport.spin(SPIN_S)
        if answer := next(filter(None, (call.reply() for call in calls)), None):
            return Reply(**answer)
    raise unanswered(transport, "recorder", FREEZE, timeout_s, f"Start one with: {transport.command('record')}")
