"""The relay: publishes for the taps on this computer, and passes the authority's messages back to them."""

from __future__ import annotations

import threading
import time
from contextlib import closing

from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile

from g1_common.node import LATCHED, STOP_CHECK_S, parameter, run, spinning
from g1_flight_recorder.host import boot_id
from g1_flight_recorder.msg import Authority, GuardEvent, PolicyStep, RunIdentity
from g1_flight_recorder.safety.arbiter import Grant
from g1_flight_recorder.safety.tap.link import socket_name
from g1_flight_recorder.safety.tap.server import TOPICS, TapServer

# A recorder that starts late still learns of each controller that is running.
IDENTITIES = QoSProfile(depth=8, durability=DurabilityPolicy.TRANSIENT_LOCAL)
STREAM = QoSProfile(depth=500)


def relay(node: Node, stop: threading.Event) -> None:
    """Serve taps until `stop` is set."""
    description = "The taps' socket: a path, or @NAME. Empty is G1_TAP_SOCKET, or else one for ROS_DOMAIN_ID."
    name = socket_name(parameter(node, "socket", "", description))
    group = parameter(node, "group", "", "Serve taps of other users who are in this group. Empty is G1_TAP_GROUP.")
    publishers = {
        kind.__name__: node.create_publisher(kind, TOPICS[kind.__name__], qos)
        for kind, qos in ((RunIdentity, IDENTITIES), (PolicyStep, STREAM), (GuardEvent, STREAM))
    }

    def log(text: str, warning: bool) -> None:
        if warning:  # rclpy allows one severity for each line that logs.
            node.get_logger().warning(text)
        else:
            node.get_logger().info(text)

    with closing(
        TapServer(name, boot_id(), lambda kind, payload: publishers[kind].publish(payload), log, group)
    ) as server:
        node.create_subscription(Authority, "authority", lambda message: server.tell(_grant(message)), LATCHED)
        log(f"Relaying for taps on {name}", False)
        # rclpy can't wait on a socket, and polling would delay a tap's report of a fallback.
        with spinning(node, stop):
            while not stop.is_set():
                server.serve(STOP_CHECK_S)


def _grant(message: Authority) -> Grant:
    stamp = message.header.stamp
    # The stamp of an authority on another clock says nothing here, so its lease counts from now.
    issued_ns = stamp.sec * 10**9 + stamp.nanosec if message.clock_id == boot_id() else time.monotonic_ns()
    return Grant(
        message.epoch, message.state, message.alpha, message.fallback, message.lease_ns, issued_ns, message.owner
    )


def main() -> None:
    """Run the relay node."""
    run("relay", relay)


if __name__ == "__main__":
    main()
