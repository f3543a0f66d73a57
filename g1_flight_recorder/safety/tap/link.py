"""The local socket between a tap and its relay: its address, its packets, and the tap's end of it.

A packet is one line of JSON, then the little-endian arrays that its "arrays" lists. The socket is
SOCK_SEQPACKET, so a packet arrives whole or not at all, and each end learns when the other has gone.
"""

from __future__ import annotations

import json
import os
import select
import socket
import time
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from g1_common.errors import G1Error
from g1_flight_recorder.safety.tap.peers import Peers

VERSION = 1
MAX_PACKET_BYTES = 128 * 1024
MAX_ADDRESS_BYTES = 107
# The kernel grants at most twice net.core.wmem_max, by default 416 KiB: about 2 s of steps at 50 Hz.
SEND_BUFFER_BYTES = 1 << 20
RETRY_NS = 100_000_000
MAX_PACKETS_A_POLL = 64
# Without it, a process that has restored SIGPIPE would die with its relay.
_NO_SIGPIPE = int(socket.MSG_NOSIGNAL)
_ARRAY_TYPES = {"float32": "<f4", "float64": "<f8"}


class TapError(G1Error):
    """A tap is set up wrongly, or a packet is not one of ours."""


def socket_name(name: str | None = None) -> str:
    """The socket to use: `name`, or else G1_TAP_SOCKET, or else the abstract one of ROS_DOMAIN_ID."""
    domain = os.environ.get("ROS_DOMAIN_ID", "").strip().lstrip("0") or "0"
    name = name or os.environ.get("G1_TAP_SOCKET") or f"@g1_flight_recorder.tap.{domain}"
    if len(os.fsencode(name)) > MAX_ADDRESS_BYTES:
        raise TapError(f"The tap's socket {name} has a name of more than {MAX_ADDRESS_BYTES} bytes, Linux's limit.")
    return name


def address(name: str) -> str:
    """What to bind or connect to. A leading @ means Linux's abstract namespace, which leaves no file behind."""
    return "\0" + name[1:] if name.startswith("@") else name


def pack(kind: str, fields: Mapping[str, Any]) -> bytes:
    """A packet whose arrays, if any, are lists in its JSON."""
    return _checked(json.dumps({"version": VERSION, "type": kind, **fields}).encode())


def _checked(packet: bytes) -> bytes:
    if len(packet) > MAX_PACKET_BYTES:
        raise TapError(f"a tap's packet may have at most {MAX_PACKET_BYTES} bytes")
    return packet


def unpack(packet: bytes) -> tuple[str, dict[str, Any]]:
    """A packet's type and fields, the arrays among them.

    Raises:
        TapError: It is malformed, or of another version.
    """
    line, _, data = _checked(packet).partition(b"\n")
    try:
        fields = json.loads(line)
        if (version := fields.pop("version")) != VERSION:
            raise TapError(f"a packet has the version {version!r}, and this end reads {VERSION}")
        offset = 0
        for name, kind, count in fields.pop("arrays", ()):
            fields[name] = np.frombuffer(data, _ARRAY_TYPES[kind], count, offset)
            offset += count * fields[name].itemsize
        if offset != len(data):
            raise ValueError(f"it lists {offset} bytes of arrays and has {len(data)}")
        return str(fields.pop("type")), fields
    except (AttributeError, LookupError, OverflowError, RecursionError, TypeError, ValueError) as error:
        raise TapError(f"a packet is not a JSON object with version and type, then its arrays: {error}") from None


class RelayLink:
    """The tap's end. No call waits. It connects whenever a relay is there, and starts with `greeting` each time.

    Attributes:
        refusal: Why the last program that listened there was not trusted, if it wasn't.
    """

    def __init__(self, name: str, greeting: bytes, peers: Peers) -> None:
        self.refusal: str | None = None
        self._peers = peers
        self._address = address(name)
        self._greeting = greeting
        self._socket: socket.socket | None = None
        self._retry_ns: float = 0
        self._connect()

    @property
    def connected(self) -> bool:
        """Whether a relay was there at the last use."""
        return self._socket is not None

    def send(self, packet: bytes) -> bool:
        """False if the packet was dropped, because no relay is there or it is too far behind."""
        if link := self._socket or self._connect():
            try:
                link.send(_checked(packet), _NO_SIGPIPE)
                return True
            except BlockingIOError:
                pass
            except OSError:
                self._disconnect()
        return False

    def receive(self) -> Iterator[bytes]:
        """The packets that have arrived."""
        if link := self._socket or self._connect():
            for _ in range(MAX_PACKETS_A_POLL):
                if not self._poll.poll(0):  # Cheaper than the exception below.
                    return
                try:
                    packet = link.recv(4096)
                except BlockingIOError:
                    return
                except ConnectionResetError:  # Linux reports this once, ahead of what is still queued.
                    continue
                except OSError:
                    packet = b""
                if not packet:
                    self._disconnect()
                    return
                yield packet

    def close(self) -> None:
        """Disconnect for good. What was sent still arrives."""
        self._disconnect()
        self._retry_ns = float("inf")

    def _connect(self) -> socket.socket | None:
        if (now_ns := time.monotonic_ns()) >= self._retry_ns:
            self._retry_ns = now_ns + RETRY_NS
            try:
                self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
                self._socket.setblocking(False)
                self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, SEND_BUFFER_BYTES)
                self._poll = select.poll()
                self._poll.register(self._socket, select.POLLIN)
                self.refusal = None
                self._socket.connect(self._address)
                self.refusal = self._peers.refusal(self._socket)
                if self.refusal:
                    self._disconnect()
                else:
                    self._socket.send(self._greeting, _NO_SIGPIPE)
            except OSError:
                self._disconnect()
        return self._socket

    def _disconnect(self) -> None:
        link, self._socket = self._socket, None
        if link:
            link.close()
