"""Keeps the DDS traffic of a demo, test or benchmark on this machine and apart from every other."""

from __future__ import annotations

import random
import socket
from collections.abc import Iterator, MutableMapping
from contextlib import contextmanager

from g1_common.errors import G1Error

# A G1 is on domain 0 and Unitree's simulator on 1. Above 101, DDS ports run into Linux's ephemeral range.
DOMAINS = range(20, 102)

# A shell that is set up for a robot may have these, and each can name a peer or an interface.
OUTWARD_SETTINGS = (
    "CYCLONEDDS_URI",
    "FASTDDS_DEFAULT_PROFILES_FILE",
    "FASTRTPS_DEFAULT_PROFILES_FILE",
    "G1_INTERFACE",
    "ROS_DISCOVERY_SERVER",
    "ROS_LOCALHOST_ONLY",
    "ROS_STATIC_PEERS",
)


@contextmanager
def claim_domain() -> Iterator[int]:
    """A domain that no other claim on this machine holds. The kernel frees it if the process dies."""
    for domain in random.SystemRandom().sample(DOMAINS, len(DOMAINS)):
        with socket.socket(socket.AF_UNIX) as claim:
            try:
                claim.bind(f"\0g1_flight_recorder.domain.{domain}")
            except OSError:
                continue
            yield domain
            return
    raise G1Error(f"All {len(DOMAINS)} private DDS domains are in use. Stop another demo or test run.")


def confine(environment: MutableMapping[str, str], domain: int) -> None:
    """Change `environment` so that a ROS 2 process started with it stays on loopback, in `domain`."""
    for name in OUTWARD_SETTINGS:
        environment.pop(name, None)
    environment["ROS_DOMAIN_ID"] = str(domain)
    environment["ROS_AUTOMATIC_DISCOVERY_RANGE"] = "LOCALHOST"
    if environment.get("ROS_DISTRO") == "humble":
        environment["ROS_LOCALHOST_ONLY"] = "1"
