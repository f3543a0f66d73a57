"""The two ways onto the network: ROS 2, or plain Cyclone DDS. The nodes are written once, against `Transport`."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager

from g1_common.errors import G1Error
from g1_common.process import exit_on_error, reserve_stdout, stop_on_signals
from g1_flight_recorder.nodes.transport.base import Transport

INTERFACE_FLAG = "--interface"


def require(interface: str | None) -> None:
    """Raises G1Error unless plain DDS can be used on `interface`, or without one, ROS."""
    if interface:
        from g1_flight_recorder.nodes.transport.libddsc import check_interface, domain_id, library

        library()
        check_interface(interface)
        domain_id()
        return
    try:
        import g1_flight_recorder.nodes.transport.ros  # noqa: F401
    except ImportError as error:
        raise G1Error(
            f"This command needs ROS 2 and this package's messages ({error}). Source a workspace in which "
            "g1_flight_recorder is built, install it with pip again beside ROS, or use scripts/in-env in a checkout. "
            "To use plain DDS, which needs no ROS, add --interface with the name of the robot's network interface."
        ) from None


def connect(
    name: str, interface: str | None, namespace: str, ros_args: Sequence[str] = ()
) -> AbstractContextManager[Transport]:
    """A command's short visit to the network: on plain DDS if it has an interface, and otherwise on ROS."""
    name = f"{name}_{os.getpid()}"
    if interface:
        from g1_flight_recorder.nodes.transport.dds import open_dds

        return open_dds(name, interface, ["--ros-args", "-r", f"__ns:={namespace}", *ros_args])
    from g1_flight_recorder.nodes.transport.ros import open_ros

    return open_ros(name, ros_args, namespace)


def run(name: str, job: Callable[[Transport, threading.Event], None], args: Sequence[str] | None = None) -> None:
    """Run a node until it is signalled. It is on plain DDS if `args` begin with --interface NAME."""
    stop, args = stop_on_signals(), sys.argv[1:] if args is None else args
    reserve_stdout()
    with exit_on_error():
        if len(args) > 1 and args[0] == INTERFACE_FLAG:
            from g1_flight_recorder.nodes.transport.dds import open_dds

            opened = open_dds(name, args[1], args[2:])
        else:
            require(None)
            from g1_flight_recorder.nodes.transport.ros import open_main_ros

            opened = open_main_ros(name, args)
        with opened as transport:
            job(transport, stop)
