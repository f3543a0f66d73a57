"""Room for a burst of packets, such as a camera's frame, in the sockets that Fast DDS has opened.

Fast DDS leaves them at Linux's default of 208 kB. A frame overflows that, and the small messages that are dropped with
it come again up to 3 s later, or never. Fast DDS's own setting reaches only its built-in transports.
"""

from __future__ import annotations

import os
import socket
from contextlib import suppress
from pathlib import Path

# Linux grants at most net.core.rmem_max of this, and uses memory only for packets that wait.
RECEIVE_BYTES = 64 * 2**20


def enlarge_receive_buffers() -> None:
    """Ask for RECEIVE_BYTES on every UDP socket of this process."""
    for descriptor in Path("/proc/self/fd").iterdir():
        with suppress(OSError):  # It was closed in the meantime.
            if descriptor.is_socket():
                with socket.socket(fileno=os.dup(int(descriptor.name))) as each:
                    if each.proto == socket.IPPROTO_UDP:
                        each.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, RECEIVE_BYTES)
