"""Calls the authority's service."""

from __future__ import annotations

import os
import time

import rclpy
from std_srvs.srv import Trigger

from g1_common.errors import G1Error
from g1_common.node import ros_node


def rearm(namespace: str, timeout_s: float) -> tuple[bool, str]:
    """Whether the authority accepted, and its answer."""
    deadline_s = time.monotonic() + timeout_s
    with ros_node(f"rearm_{os.getpid()}", [], namespace=namespace, start_parameter_services=False) as node:
        client = node.create_client(Trigger, "rearm")
        if client.wait_for_service(timeout_sec=timeout_s):
            # It is sent once: a second copy could undo a revocation that came after the first.
            future = client.call_async(Trigger.Request())
            rclpy.spin_until_future_complete(node, future, timeout_sec=max(deadline_s - time.monotonic(), 1.0))
            if not future.done():
                raise G1Error("The authority did not answer. It may have been re-armed: see its log, or ask again.")
            return future.result().success, future.result().message
        raise G1Error(
            f"No authority offers {node.resolve_service_name('rearm')} in ROS_DOMAIN_ID "
            f"{os.environ.get('ROS_DOMAIN_ID') or 0}. `g1-incident record` starts one for a profile that has guards."
        )
