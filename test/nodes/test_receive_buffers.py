"""A node's sockets have room for a camera's frame, so that small messages are not dropped with it."""

import subprocess
import sys
from pathlib import Path

CHILD = """
import socket, psutil
from g1_flight_recorder.nodes.transport import connect
with connect("buffers", "", "/"):
    for each in psutil.Process().net_connections("udp4"):
        print(socket.fromfd(each.fd, each.family, each.type).getsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF))
"""


def test_a_ros_node_takes_as_much_as_linux_grants():
    sizes = subprocess.check_output([sys.executable, "-c", CHILD], text=True).split()
    most = min(int(Path("/proc/sys/net/core/rmem_max").read_text()), 64 * 2**20)
    assert set(map(int, sizes)) == {2 * most}  # Linux doubles it, for its own bookkeeping.
