"""Calls the recorder's service, and waits for the bundle."""

from __future__ import annotations

import os
import time
import uuid
from collections.abc import Callable
from typing import Any

import rclpy
from rclpy.node import Node

from g1_common.errors import G1Error
from g1_common.node import LATCHED, ros_node
from g1_flight_recorder.host import boot_id
from g1_flight_recorder.msg import IncidentCommitted, RecorderStatus
from g1_flight_recorder.nodes._status import RECENT_COMMITS
from g1_flight_recorder.srv import FreezeIncident

RESEND_S = 1.0


def freeze(
    reason: str, note: str, t0_ns: int, namespace: str, timeout_s: float, *, wait: bool, say: Callable[[str], None]
) -> tuple[Any, Any]:
    """The recorder's reply and, with `wait`, its announcement of the commit. `t0_ns` is on the monotonic clock."""
    with ros_node(f"freeze_{os.getpid()}", [], namespace=namespace, start_parameter_services=False) as node:
        commits: dict[str, Any] = {}
        node.create_subscription(
            IncidentCommitted, "incident_committed", lambda m: commits.update({m.incident_id: m}), RECENT_COMMITS
        )
        client = node.create_client(FreezeIncident, "freeze_incident")
        request = FreezeIncident.Request(
            reason=reason, note=note, t0_ns=t0_ns, clock_id=boot_id(), request_id=uuid.uuid4().hex
        )
        reply = _call(node, client, request, timeout_s)
        seen_s = time.monotonic()
        if wait and reply.accepted:
            say(f"{reply.message} Waiting for {reply.incident_id}.")
            told: set[str] = set()

            def relay(status: RecorderStatus) -> None:
                if reply.incident_id not in told and (held := [p for p in status.problems if reply.incident_id in p]):
                    told.add(reply.incident_id)
                    say(held[0])

            node.create_subscription(RecorderStatus, "recorder_status", relay, LATCHED)
        while wait and reply.accepted and reply.incident_id not in commits:
            rclpy.spin_once(node, timeout_sec=0.2)
            if client.service_is_ready():
                seen_s = time.monotonic()
            elif time.monotonic() - seen_s > timeout_s:
                raise G1Error(f"The recorder went away before it committed {reply.path}. Its next start salvages it.")
        return reply, commits.get(reply.incident_id)


def _call(node: Node, client: Any, request: Any, timeout_s: float) -> Any:
    deadline_s = time.monotonic() + timeout_s
    futures = []
    # DDS can lose the first reply to a new client. The request's id makes it safe to ask again.
    while (left_s := deadline_s - time.monotonic()) > 0 and client.wait_for_service(timeout_sec=left_s):
        request.age_ns = time.monotonic_ns() - request.t0_ns  # For a recorder on another computer.
        futures.append(client.call_async(request))
        rclpy.spin_until_future_complete(node, futures[-1], timeout_sec=RESEND_S)
        if answered := [future for future in futures if future.done()]:
            return answered[0].result()
    raise G1Error(
        f"No recorder answered on {node.resolve_service_name('freeze_incident')} within {timeout_s:g} s, in "
        f"ROS_DOMAIN_ID {os.environ.get('ROS_DOMAIN_ID') or 0}. Start one with: g1-incident record"
    )
