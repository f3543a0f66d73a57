"""Our two services, and the topics on which the recorder tells what became of a request."""

from __future__ import annotations

import os
from dataclasses import asdict

from g1_common.errors import G1Error
from g1_flight_recorder.nodes.transport.base import Delivery, Service, Transport
from g1_flight_recorder.recorder.requests import Request

FREEZE = Service("/freeze_incident", "g1_flight_recorder/srv/FreezeIncident", asdict(Request()))
REARM = Service("/rearm", "std_srvs/srv/Trigger", {})
STATUS, COMMITTED = "/recorder_status", "/incident_committed"
# A client that connects late still finds the commit that it waits for.
RECENT_COMMITS = Delivery(32, latched=True)
RESEND_S = 1.0
SPIN_S = 0.05


def unanswered(transport: Transport, server: str, service: Service, timeout_s: float, advice: str) -> G1Error:
    """The error for a service that nothing answered."""
    on = f" on {transport.interface}" if transport.interface else ""
    return G1Error(
        f"No {server} answered on {transport.resolve(service.name)} within {timeout_s:g} s, in ROS_DOMAIN_ID "
        f"{os.environ.get('ROS_DOMAIN_ID') or 0}{on}. {advice}"
    )
