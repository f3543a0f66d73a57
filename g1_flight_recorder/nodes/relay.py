"""The relay: publishes for the taps on this computer, and passes the authority's messages back to them."""

from __future__ import annotations

import threading
import time
from contextlib import closing
from typing import Any

from g1_common.process import STOP_CHECK_S, repeating
from g1_flight_recorder.cdr.encode import shipped_schema, stamp_ns, type_name
from g1_flight_recorder.host import boot_id
from g1_flight_recorder.nodes.transport import run
from g1_flight_recorder.nodes.transport.base import LATCHED, Delivery, Transport
from g1_flight_recorder.safety.arbiter import Grant
from g1_flight_recorder.safety.tap.link import socket_name
from g1_flight_recorder.safety.tap.server import TOPICS, TapServer

# A recorder that starts late still learns of each controller that is running.
IDENTITIES = Delivery(8, latched=True)
STREAM = Delivery(500)


def relay(transport: Transport, stop: threading.Event) -> None:
    """Serve taps until `stop` is set."""
    description = "The taps' socket: a path, or @NAME. Empty is G1_TAP_SOCKET, or else one for ROS_DOMAIN_ID."
    name = socket_name(transport.parameter("socket", "", description))
    group = transport.parameter("group", "", "Serve taps of other users who are in this group. Empty is G1_TAP_GROUP.")
    publishers = {
        kind: transport.publisher(TOPICS[kind], type_name(kind), delivery)
        for kind, delivery in (("RunIdentity", IDENTITIES), ("PolicyStep", STREAM), ("GuardEvent", STREAM))
    }
    decode = shipped_schema("Authority").decode

    def log(text: str, warning: bool) -> None:
        transport.log(text, warning=warning)

    with closing(
        TapServer(name, boot_id(), lambda kind, payload: publishers[kind].publish(payload), log, group)
    ) as server:
        transport.listen("/authority", type_name("Authority"), LATCHED, lambda said: server.tell(_grant(decode(said))))
        log(f"Relaying for taps on {name}", False)
        # DDS can't wait on a socket, and polling would delay a tap's report of a fallback.
        with repeating(transport.spin, stop):
            while not stop.is_set():
                server.serve(STOP_CHECK_S)


def _grant(message: Any) -> Grant:
    # The stamp of an authority on another clock says nothing here, so its lease counts from now.
    issued_ns = stamp_ns(message) if message.clock_id == boot_id() else time.monotonic_ns()
    return Grant(
        message.epoch, message.state, message.alpha, message.fallback, message.lease_ns, issued_ns, message.owner
    )


def main() -> None:
    """Run the relay node."""
    run("relay", relay)


if __name__ == "__main__":
    main()
