"""What the nodes of both packages share: start-up, stopping, parameters and QoS."""

from __future__ import annotations

import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from typing import Any, TypeVar

import rclpy
from rcl_interfaces.msg import ParameterDescriptor
from rclpy.executors import SingleThreadedExecutor
from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile
from rclpy.signals import SignalHandlerOptions

from g1_common.errors import G1Error
from g1_common.fastdds import needs_setting, setting_applied
from g1_common.program import UNUSABLE

LATCHED = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
STOP_CHECK_S = 0.25
SIM_TIME = "Follow /clock. The recorder and the authority read it at their start, and other nodes ignore it."

Value = TypeVar("Value", str, int, float, bool)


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
    try:
        with ros_node(name, args) as node:
            node.set_descriptor("use_sim_time", _fixed(SIM_TIME))
            yield node
    except (G1Error, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(UNUSABLE)


def run(name: str, job: Callable[[Node, threading.Event], None], args: Sequence[str] | None = None) -> None:
    """Run `job` with a node and an event that SIGINT, SIGTERM and SIGHUP set."""
    stop = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # Respect nohup.
            # From another thread: a handler that took the event's lock could deadlock with a wait on it.
            signal.signal(number, lambda *_: threading.Thread(target=stop.set).start())
    with main_node(name, args) as node:
        job(node, stop)


def spin(node: Node, stop: threading.Event) -> None:
    """Run the node's callbacks until `stop` is set."""
    executor = SingleThreadedExecutor()
    executor.add_node(node)
    while not stop.is_set():
        executor.spin_once(timeout_sec=STOP_CHECK_S)
    executor.remove_node(node)


@contextmanager
def spinning(node: Node, stop: threading.Event) -> Iterator[None]:
    """Run the node's callbacks, which also answer `ros2 param`, beside a block. The end of either sets `stop`."""
    with ThreadPoolExecutor(1) as thread:
        spun = thread.submit(spin, node, stop)
        spun.add_done_callback(lambda _: stop.set())
        try:
            yield
        finally:
            stop.set()
    spun.result()


def parameter(node: Node, name: str, default: Value, description: str) -> Value:
    """A read-only parameter, as the type of its default: ROS reads `output_dir:=2026` as a number."""
    value = node.declare_parameter(name, default, _fixed(description)).value
    kind = type(default)
    if type(value) is kind or kind is str or (kind is float and type(value) is int):
        return kind(value)
    raise G1Error(f"The parameter {name} is {value!r}. It takes a {kind.__name__}, such as {default}.")


def _fixed(description: str) -> ParameterDescriptor:
    return ParameterDescriptor(description=description, read_only=True, dynamic_typing=True)
