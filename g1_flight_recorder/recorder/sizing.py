"""Whether a channel's ring can hold its window."""

from __future__ import annotations

import math

from g1_flight_recorder.bundle.incident import ChannelFacts
from g1_flight_recorder.bundle.records import HEADER_BYTES
from g1_flight_recorder.cdr.layout import DecodeError
from g1_flight_recorder.profile import Channel, Profile

MAX_FIXED_BYTES = 1 << 20


def smallest_message_bytes(facts: ChannelFacts) -> int:
    """The size of a message of this type with every string and sequence empty; 0 if that isn't known."""
    try:
        return schema.layout(b"\0\1" + bytes(MAX_FIXED_BYTES)).end if (schema := facts.reading_schema()) else 0
    except DecodeError:
        return 0


def sizing_warning(profile: Profile, channel: Channel, message_bytes: int) -> str | None:
    """What to tell the user if messages of this size, at the stated rate, don't fit."""
    if not channel.kept_rate_hz:
        return None
    seconds = profile.hold_ns(channel) / 1e9
    needed_bytes = math.ceil(channel.kept_rate_hz * seconds) * (message_bytes + HEADER_BYTES)
    if needed_bytes <= channel.max_bytes:
        return None
    held_s = seconds * channel.max_bytes / needed_bytes
    return (
        f"{channel.topic}: max_bytes is {channel.max_bytes}, too small for the window. {seconds:g} s at "
        f"{channel.kept_rate_hz:g} Hz need at least {needed_bytes}; it holds {held_s:.2f} s. "
        "Raise the channel's max_bytes in the profile."
    )
