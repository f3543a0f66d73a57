"""For a node that only answers services, as the fold node and the lane node do."""

from __future__ import annotations

import os
import signal
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from rclpy.node import Node

from g1_common.errors import G1Error
from g1_common.node import main_node, spin


def serve(name: str, offer_services: Callable[[Node], object]) -> None:
    """Answer on the main thread, one request at a time. SIGINT and SIGTERM end it, even in a long request."""
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    with suppress(KeyboardInterrupt), main_node(name) as node:
        offer_services(node)
        spin(node, threading.Event())


def answering(node: Node, handler: Callable[[Any, Any], str]) -> Callable[[Any, Any], Any]:
    """A service's callback. The reply's `message` is what `handler` returns, or else why it failed."""

    def answer(request: Any, response: Any) -> Any:
        try:
            response.message, response.success = handler(request, response), True
        except Exception as error:  # Whatever a file or a simulator causes, the caller gets an answer.
            response.message = str(error) if isinstance(error, (G1Error, OSError)) else repr(error)
            node.get_logger().warning(response.message)
        return response

    return answer


def request_path(text: str) -> Path:
    """No shell has seen a path in a request, and the caller may not know this node's directory."""
    if not text:
        raise G1Error("The path is empty. Give the path of a file.")
    return Path(os.path.expanduser(text)).absolute()
