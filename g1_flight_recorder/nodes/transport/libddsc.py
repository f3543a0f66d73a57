"""Cyclone DDS's C library, version 0.10 or 11, as far as raw messages need it.

The `cyclonedds` package brings the library. Its Python classes are not used: they need each type's definition and
announce it, and a robot's Cyclone DDS 0.10.2 can crash on what a later version announces. Our topics have a type name
and nothing more, so they match by that name, and any message can be recorded as it came.
"""

from __future__ import annotations

import ctypes as c
import html
import os
import runpy
import socket
import struct
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

from g1_common.errors import G1Error, MissingExtraError

# Handles of the built-in topics, and values of enumerations, from dds/dds.h and dds/ddsc/dds_public_qosdefs.h.
PARTICIPANTS, PUBLICATIONS = 0x7FFF0001, 0x7FFF0003
ANY_STATE, ALIVE = 127, 16
KEEP_LAST, RELIABLE, TRANSIENT_LOCAL, UNLIMITED = 0, 1, 1, -1
WHOLE_SAMPLE = 2
MAX_DOMAIN = 232

# Of dds_sample_info_t: instance_state, valid_data, source_timestamp, instance_handle and publication_handle.
SAMPLE_INFO = struct.Struct("=8xI?3xqQQ24x")
# The program that reads a struct of one octet. Cyclone keeps the bytes that follow it, which are the message.
_ONE_OCTET = (c.c_uint32 * 3)(0x01010000, 0, 0)

_INT, _POINTER, _TEXT, _SIZE, _TIME = c.c_int32, c.c_void_p, c.c_char_p, c.c_size_t, c.c_int64
# By name, the result and the arguments. These are quick, and keep Python's lock, which costs more to release.
_QUICK = {
    "ddsi_serdata_size": (c.c_uint32, _POINTER),
    "ddsi_serdata_to_ser": (None, _POINTER, _SIZE, _SIZE, _TEXT),
    "ddsi_serdata_unref": (None, _POINTER),
    "ddsi_serdata_from_ser_iov": (_POINTER, _POINTER, _INT, _SIZE, _POINTER, _SIZE),
    "dds_takecdr": (_INT, _INT, _POINTER, c.c_uint32, _POINTER, c.c_uint32),
    "dds_take": (_INT, _INT, _POINTER, _POINTER, _SIZE, c.c_uint32),
    "dds_return_loan": (_INT, _INT, _POINTER, _INT),
    "dds_get_matched_subscriptions": (_INT, _INT, _POINTER, _SIZE),
    "dds_create_qos": (_POINTER,),
    "dds_delete_qos": (None, _POINTER),
    "dds_qset_history": (None, _POINTER, _INT, _INT),
    "dds_qset_reliability": (None, _POINTER, _INT, _TIME),
    "dds_qset_durability": (None, _POINTER, _INT),
    "dds_qset_durability_service": (None, _POINTER, _TIME, _INT, _INT, _INT, _INT, _INT),
    "dds_qget_reliability": (c.c_bool, _POINTER, _POINTER, _POINTER),
    "dds_qget_durability": (c.c_bool, _POINTER, _POINTER),
    "dds_qget_prop": (c.c_bool, _POINTER, _TEXT, _POINTER),
    "dds_free": (None, _POINTER),
    "dds_strretcode": (_TEXT, _INT),
}
_SLOW = {
    "dds_create_domain": (_INT, c.c_uint32, _TEXT),
    "dds_create_participant": (_INT, c.c_uint32, _POINTER, _POINTER),
    "dds_create_topic": (_INT, _INT, _POINTER, _TEXT, _POINTER, _POINTER),
    "dds_create_reader": (_INT, _INT, _INT, _POINTER, _POINTER),
    "dds_create_writer": (_INT, _INT, _INT, _POINTER, _POINTER),
    "dds_create_readcondition": (_INT, _INT, c.c_uint32),
    "dds_create_waitset": (_INT, _INT),
    "dds_waitset_attach": (_INT, _INT, _INT, c.c_ssize_t),
    "dds_waitset_wait": (_INT, _INT, _POINTER, _SIZE, _TIME),
    "dds_write": (_INT, _INT, _POINTER),
    "dds_writecdr": (_INT, _INT, _POINTER),
    "dds_delete": (_INT, _INT),
}

# A subscriber that hangs must not make a writer wait, so the writers' marks are high. The depth bounds what they keep.
_CONFIG = """<CycloneDDS><Domain>
<General><Interfaces><NetworkInterface name="{interface}"/></Interfaces>{general}</General>{discovery}
<Internal>
  <SocketReceiveBufferSize max="64 MiB"/>
  <Watermarks><WhcHigh>256 MiB</WhcHigh><WhcHighInit>256 MiB</WhcHighInit><WhcAdaptive>false</WhcAdaptive></Watermarks>
</Internal></Domain></CycloneDDS>"""
# Loopback has no multicast, so programs find each other at well-known ports.
_ON_LOOPBACK = {
    "general": "<AllowMulticast>false</AllowMulticast>",
    "discovery": """<Discovery>
  <ParticipantIndex>auto</ParticipantIndex><MaxAutoParticipantIndex>63</MaxAutoParticipantIndex>
  <Peers><Peer address="127.0.0.1"/></Peers><SPDPInterval>2 s</SPDPInterval>
</Discovery>""",
}


class TopicDescriptor(c.Structure):
    """dds_topic_descriptor_t, with no keys and no type information."""

    _fields_ = (
        *((name, c.c_uint32) for name in ("size", "align", "flags", "key_count")),
        ("type_name", _TEXT),
        ("keys", _POINTER),
        ("op_count", c.c_uint32),
        ("ops", _POINTER),
        ("meta", _TEXT),
        ("unused", c.c_uint8 * 64),
    )


class Serdata(c.Structure):
    """The start of struct ddsi_serdata, which is a message in its serialised form."""

    _fields_ = (("ops", _POINTER), ("hash", c.c_uint32), ("references", c.c_uint32), ("kind", _INT), ("type", _POINTER))


class Iovec(c.Structure):
    """struct iovec."""

    _fields_ = (("base", _TEXT), ("length", _SIZE))


class ParticipantSample(c.Structure):
    """dds_builtintopic_participant_t."""

    _fields_ = (("guid", c.c_uint8 * 16), ("qos", _POINTER))


class EndpointSample(c.Structure):
    """dds_builtintopic_endpoint_t."""

    _fields_ = (
        ("guid", c.c_uint8 * 16),
        ("participant_guid", c.c_uint8 * 16),
        ("participant_handle", c.c_uint64),
        ("topic_name", _TEXT),
        ("type_name", _TEXT),
        ("qos", _POINTER),
    )


def _library_path() -> Path:
    if (package := find_spec("cyclonedds")) and package.origin:
        return Path(runpy.run_path(str(Path(package.origin).with_name("__library__.py")))["library_path"])
    if home := os.environ.get("CYCLONEDDS_HOME"):
        return Path(home, "lib", "libddsc.so")
    raise MissingExtraError("cyclonedds", "dds")


@cache
def library() -> SimpleNamespace:
    """The functions of the `cyclonedds` package's library, or without that package, of the one in CYCLONEDDS_HOME."""
    path, functions = _library_path(), SimpleNamespace()
    try:
        for loaded, table in ((c.PyDLL(str(path)), _QUICK), (c.CDLL(str(path)), _SLOW)):
            for name, (result, *arguments) in table.items():
                function = getattr(loaded, name)
                function.restype, function.argtypes = result, arguments
                setattr(functions, name, function)
    except (OSError, AttributeError) as error:
        raise G1Error(f"{path} can't be used as the library of Cyclone DDS 0.10 or 11: {error}") from None
    return functions


def checked(result: int, what: str) -> int:
    """A handle or a count. Raises G1Error for a return code, which is negative."""
    if result < 0:
        raise G1Error(f"Cyclone DDS could not {what}: {library().dds_strretcode(result).decode().lower()}.")
    return result


def check_interface(interface: str) -> None:
    """Raises G1Error if this computer has no such network interface."""
    if interface not in (names := [name for _, name in socket.if_nameindex()]):
        raise G1Error(f"This computer has no network interface {interface!r}. Its interfaces are: {', '.join(names)}")


def domain_id() -> int:
    """The domain that ROS_DOMAIN_ID names."""
    text = os.environ.get("ROS_DOMAIN_ID", "").strip() or "0"
    if not (text.isascii() and text.isdecimal() and int(text) <= MAX_DOMAIN):
        raise G1Error(f"ROS_DOMAIN_ID is {text!r}. It takes a number from 0 to {MAX_DOMAIN}; a Unitree robot is on 0.")
    return int(text)


def create_domain(interface: str) -> int:
    """Start Cyclone DDS on one interface. CYCLONEDDS_URI is not read."""
    check_interface(interface)
    parts = _ON_LOOPBACK if interface == "lo" else dict.fromkeys(_ON_LOOPBACK, "")
    config = _CONFIG.format(interface=html.escape(interface), **parts)
    if (domain := int(library().dds_create_domain(domain_id(), config.encode()))) < 0:
        raise G1Error(f"Cyclone DDS could not start on {interface}. Check that it is up and has an IPv4 address.")
    return domain


def create_topic(participant: int, name: str, type_name: str) -> int:
    """A topic whose messages are opaque. Both names are DDS's."""
    ops = c.addressof(_ONE_OCTET)
    descriptor = TopicDescriptor(size=1, align=1, type_name=type_name.encode(), op_count=2, ops=ops, meta=b"")
    topic = library().dds_create_topic(participant, c.byref(descriptor), name.encode(), None, None)
    return checked(topic, f"make the topic {name} with the type {type_name}")
