"""The relay's end of the taps' socket: packets in, serialised messages out, and the authority's grants back."""

from __future__ import annotations

import errno
import os
import selectors
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from g1_flight_recorder.cdr.encode import encode, header
from g1_flight_recorder.safety.arbiter import Grant
from g1_flight_recorder.safety.tap.link import MAX_PACKET_BYTES, TapError, address, pack, unpack
from g1_flight_recorder.safety.tap.peers import Peers

# The only things that a tap can have published. None of them moves a robot.
TOPICS = {"RunIdentity": "run_identity", "PolicyStep": "policy_step", "GuardEvent": "controller_event"}
MAX_TAPS = 32
MAX_PACKETS_A_TURN = 64
# Small, so that a controller that hasn't looked for a while has little to read.
GRANT_BUFFER_BYTES = 16 * 1024
WARNING_PERIOD_NS = 5 * 10**9
_SAME_CLOCK = 1  # As in ClockSync.msg.


@dataclass
class _Tap:
    socket: socket.socket
    controller: str = "a controller"
    run_id: str = ""
    dropped: int = 0
    warned_ns: dict[str, int] = field(default_factory=dict)


class TapServer:
    """Listens for taps. `serve` belongs to one thread, and `tell` may be called from another.

    Args:
        name: The socket's name.
        clock_id: The id of this host's monotonic clock, which a tap's times are on.
        publish: Takes a key of `TOPICS` and the message's CDR bytes.
        log: Takes a line for people, and whether it is a warning.
        group: Serve its members too, beside this process's own user. The default is G1_TAP_GROUP.

    Raises:
        TapError: Another relay has the socket, or it can't be made.
    """

    def __init__(
        self,
        name: str,
        clock_id: str,
        publish: Callable[[str, bytes], None],
        log: Callable[[str, bool], None],
        group: str = "",
    ) -> None:
        self._name, self._clock_id, self._publish, self._log = name, clock_id, publish, log
        for kind in TOPICS:  # The first message of a type takes a good part of a second.
            encode(kind)
        self._taps: tuple[_Tap, ...] = ()
        self._peers, self._warned_ns = Peers(group), dict[str, int]()
        self._listener = _listen(name, self._peers.gid)
        self._selector = selectors.DefaultSelector()
        self._selector.register(self._listener, selectors.EVENT_READ)

    def serve(self, timeout_s: float) -> None:
        """Handle what has arrived, waiting at most `timeout_s` for something."""
        for key, _ in self._selector.select(timeout_s):
            if key.data:
                self._read(key.data)
            else:
                self._accept()

    def tell(self, grant: Grant) -> None:
        """Pass a message from the authority to every tap. One that isn't reading misses it, and its lease runs out."""
        packet = pack("Authority", grant._asdict())
        for tap in self._taps:
            with suppress(OSError):
                tap.socket.send(packet, socket.MSG_NOSIGNAL)

    def close(self) -> None:
        """Disconnect every tap and give up the socket."""
        for link in (*(tap.socket for tap in self._taps), self._listener):
            link.close()
        self._selector.close()
        if not self._name.startswith("@"):
            Path(self._name).unlink(missing_ok=True)

    def _accept(self) -> None:
        with suppress(BlockingIOError):
            tap = _Tap(self._listener.accept()[0])
            try:
                refusal = (
                    f"{MAX_TAPS} taps are connected" if len(self._taps) >= MAX_TAPS else self._peers.refusal(tap.socket)
                )
            except OSError as error:
                refusal = f"its groups can't be read ({error.strerror})"
            if refusal:
                tap.socket.close()
                self._warn(self._warned_ns, "refusal", f"A tap was refused: {refusal}.")
                return
            tap.socket.setblocking(False)
            tap.socket.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, GRANT_BUFFER_BYTES)
            self._selector.register(tap.socket, selectors.EVENT_READ, tap)
            self._taps += (tap,)

    def _read(self, tap: _Tap) -> None:
        for _ in range(MAX_PACKETS_A_TURN):
            try:
                packet = tap.socket.recv(MAX_PACKET_BYTES + 1)
            except BlockingIOError:
                return
            except ConnectionResetError:  # It left grants unread. Its own last packets are still to come.
                continue
            if not packet:
                self._taps = tuple(other for other in self._taps if other is not tap)
                self._selector.unregister(tap.socket)
                tap.socket.close()
                if tap.run_id:
                    self._log(f"{tap.controller} has disconnected. Its tap dropped {tap.dropped} steps.", False)
                return
            try:
                message = self._translate(tap, packet)
            except Exception as error:  # The serialiser has no one error for a value of the wrong type.
                self._warn(tap.warned_ns, "packet", f"{tap.controller} sent something that can't be published: {error}")
                continue
            if message:
                self._publish(*message)

    def _translate(self, tap: _Tap, packet: bytes) -> tuple[str, bytes] | None:
        kind, fields = unpack(packet)
        if kind == "Problem":
            self._warn(tap.warned_ns, "problem", f"The tap of {tap.controller} caught an error: {fields['text']}")
            return None
        if kind not in TOPICS:
            raise TapError(f"the type {kind[:80]!r} is not one of: {', '.join(TOPICS)}")
        fields["header"] = header(fields.pop("stamp_ns", None) or time.monotonic_ns())
        if kind == "RunIdentity":
            fields.setdefault("clocks", [{"clock_id": self._clock_id, "status": _SAME_CLOCK}])
            tap.controller = str(fields.get("controller") or tap.controller)
            tap.run_id = fields.get("run_id", "")
            self._log(f"{tap.controller} has connected, as run {tap.run_id}.", False)
        else:
            if kind == "PolicyStep":
                fields.setdefault("run_id", tap.run_id)
            elif not fields.get("guard"):
                fields.setdefault("subject", tap.run_id)
            for timed in (fields, *fields.get("inputs", ())):
                timed["clock_id"] = timed.get("clock_id") or self._clock_id
            self._count_drops(tap, fields.pop("dropped", tap.dropped))
        return kind, encode(kind, **fields)

    def _count_drops(self, tap: _Tap, dropped: Any) -> None:
        if dropped > tap.dropped:
            tap.dropped = dropped
            self._warn(tap.warned_ns, "drops", f"The tap of {tap.controller} has dropped {dropped} steps so far.")

    def _warn(self, warned_ns: dict[str, int], about: str, text: str) -> None:
        now_ns = time.monotonic_ns()
        if about not in warned_ns or now_ns - warned_ns[about] > WARNING_PERIOD_NS:
            warned_ns[about] = now_ns
            self._log(text, True)


def _listen(name: str, gid: int | None) -> socket.socket:
    listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    listener.setblocking(False)
    try:
        if not name.startswith("@") and Path(name).is_socket() and not is_listening(name):
            os.unlink(name)  # A relay that was killed left it.
        listener.bind(address(name))
        if not name.startswith("@"):
            os.chown(name, -1, -1 if gid is None else gid)
            os.chmod(name, 0o600 if gid is None else 0o660)
        listener.listen(MAX_TAPS)
    except OSError as error:
        listener.close()
        cause = "another relay, or a file, has that name" if error.errno == errno.EADDRINUSE else error.strerror
        raise TapError(f"Can't listen on {name}: {cause}. Choose another name with G1_TAP_SOCKET.") from None
    return listener


def is_listening(name: str) -> bool:
    """Whether something has the socket open for connections."""
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as probe:
        probe.setblocking(False)
        return probe.connect_ex(address(name)) not in (errno.ECONNREFUSED, errno.ENOENT)
