"""Calls the authority's service."""

from __future__ import annotations

import os
import time
from typing import Any

import rclpy
from std_srvs.srv import Trigger

from g1_common.errors import G1Error
from g1_common.node import LATCHED, ros_node
from g1_flight_recorder.message_codes import REVOKED
from g1_flight_recorder.msg import Authority

RESEND_S = 1.0


def rearm(namespace: str, timeout_s: float) -> tuple[bool, str]:
    """Whether the authority accepted, and its answer."""
    deadline_s = time.monotonic() + timeout_s
    with ros_node(f"rearm_{os.getpid()}", [], namespace=namespace, start_parameter_services=False) as node:
        said: list[Any] = []
        node.create_subscription(Authority, "authority", said.append, LATCHED)
        futures: list[Any] = []
        client = node.create_client(Trigger, "rearm")
        while (left_s := deadline_s - time.monotonic()) > 0 and client.wait_for_service(timeout_sec=left_s):
            if not said:
                rclpy.spin_once(node, timeout_sec=RESEND_S)
                continue
            # DDS can lose the first reply to a new client, but asking again must not undo a later revocation.
            if futures and said[-1].state == REVOKED and said[-1].epoch != said[0].epoch:
                return False, f"The authority has since revoked again, for {said[-1].reason}."
            futures.append(client.call_async(Trigger.Request()))
            rclpy.spin_until_future_complete(node, futures[-1], timeout_sec=RESEND_S)
            if answers := [future.result() for future in futures if future.done()]:
                return answers[0].success, answers[0].message
        raise G1Error(
            f"No authority answered on {node.resolve_service_name('rearm')} within {timeout_s:g} s, in ROS_DOMAIN_ID "
            f"{os.environ.get('ROS_DOMAIN_ID') or 0}. `g1-incident record` starts one for a profile that has guards."
        )
