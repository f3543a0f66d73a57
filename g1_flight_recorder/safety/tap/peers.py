"""Who may be at the other end of the tap's socket, which carries grants. The kernel says who is."""

from __future__ import annotations

import grp
import os
import socket
import struct
from array import array

from g1_common.errors import G1Error

_SO_PEERGROUPS = 59  # Since Linux 4.13. Python has no name for it.
_MAX_OPTION_BYTES = 1024


class Peers:
    """This process's own user, and the members of `group`, or else of the group in G1_TAP_GROUP.

    Raises:
        G1Error: There is no such group.
    """

    def __init__(self, group: str | int | None = None) -> None:
        self.group = str(os.environ.get("G1_TAP_GROUP", "") if group in (None, "") else group).strip()
        try:
            self.gid = (
                None
                if not self.group
                else int(self.group)
                if self.group.isdecimal()
                else grp.getgrnam(self.group).gr_gid
            )
        except KeyError:
            raise G1Error(f"There is no group {self.group} on this computer to share the tap's socket with.") from None

    def refusal(self, link: socket.socket) -> str | None:
        """Why the other end of a connected socket is not trusted, if it isn't."""
        _, uid, gid = struct.unpack("iII", link.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
        if uid == os.geteuid() or gid == self.gid:
            return None
        if self.gid is None:
            return f"it runs as another user ({uid}). Run both as one user, or give both a group in G1_TAP_GROUP"
        if self.gid in array("I", link.getsockopt(socket.SOL_SOCKET, _SO_PEERGROUPS, _MAX_OPTION_BYTES)):
            return None
        return f"it runs as another user ({uid}), who is not in the group {self.group}"
