"""What the ROS nodes of both packages share: start-up, spinning, parameters and QoS."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

import rclpy
from rcl_interfaces.msg import ParameterDescriptor
from rclpy.executors import SingleThreadedExecutor
from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile
from rclpy.signals import SignalHandlerOptions

from g1_common.errors import G1Error
from g1_common.fastdds import needs_setting, setting_applied
from g1_common.process import STOP_CHECK_S, Value, as_type_of, exit_on_error, reserve_stdout, stop_on_signals

LATCHED = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
SIM_TIME = "Follow /clock. The recorder and the authority read it at their start, and other nodes ignore it."


@contextmanager
def ros_node(name: str, args: Sequence[str] | None = None, **options: Any) -> Iterator[Node]:
    """A node for the length of a block. Signals stay Python's, so the node can still publish while it stops."""
    try:
        rclpy.init(args=None if args is None else list(args), signal_handler_options=SignalHandlerOptions.NO)
    except RuntimeError as error:
        raise G1Error(f"ROS could not start: {error}") from None
    try:
        # Fast DDS reads its profiles when the first node is made.
        with setting_applied() if needs_setting(rclpy.get_rmw_implementation_identifier()) else nullcontext():
            node = Node(name, **options)
        yield node
        node.destroy_node()
    finally:
        rclpy.try_shutdown()


@contextmanager
def main_node(name: str, args: Sequence[str] | None = None) -> Iterator[Node]:
    """The node that a process is there for. Our errors exit with 2, in a line."""
    reserve_stdout()
    with exit_on_error(), ros_node(name, args) as node:
        node.set_descriptor("use_sim_time", _fixed(SIM_TIME))
        yield node


def run(name: str, job: Callable[[Node, threading.Event], None], args: Sequence[str] | None = None) -> None:
    """Run `job` with a node and an event that SIGINT, SIGTERM and SIGHUP set."""
    stop = stop_on_signals()
    with main_node(name, args) as node:
        job(node, stop)


def spin(node: Node, stop: threading.Event) -> None:
    """Run the node's callbacks until `stop` is set."""
    executor = SingleThreadedExecutor()
    executor.add_node(node)
    while not stop.is_set():
        executor.spin_once(timeout_sec=STOP_CHECK_S)
    executor.remove_node(node)


def parameter(node: Node, name: str, default: Value, description: str) -> Value:
    """A read-only parameter, as the type of its default."""
    return as_type_of(default, node.declare_parameter(name, default, _fixed(description)).value, name)


def _fixed(description: str) -> ParameterDescriptor:
    return ParameterDescriptor(description=description, read_only=True, dynamic_typing=True)
