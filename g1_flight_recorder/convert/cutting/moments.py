"""`--at`: a time as a person types it."""

from __future__ import annotations

import re
from contextlib import suppress
from datetime import datetime
from decimal import Decimal

from g1_flight_recorder.convert.bags.bag import Bag
from g1_flight_recorder.convert.bags.jumps import FIRST_WALL_NS
from g1_flight_recorder.convert.bags.recordings import BagRecording
from g1_flight_recorder.convert.bags.storage import BagError


def find_moment(bag: Bag, text: str) -> tuple[BagRecording, int]:
    """The recording and the time that seconds into the bag, a Unix time or a date name. Raises BagError."""
    if number := re.fullmatch(r"\s*(\d{1,19}(?:\.\d*)?|\.\d+) ?s?\s*", text, re.ASCII):
        given_ns = int(Decimal(number[1]) * 10**9)
    else:
        given_ns = _date_ns(text)
    for recording in bag.recordings:
        if number and given_ns < FIRST_WALL_NS:
            time_ns = recording.start_ns + given_ns - bag.into_ns(recording, recording.start_ns)
            if recording.start_ns <= time_ns <= recording.end_ns:
                return recording, time_ns
        elif stretches := [each for each in recording.stretches if each.first_ns <= given_ns <= each.last_ns]:
            return recording, given_ns + stretches[0].shift_ns
    first = bag.recordings[0]
    raise BagError(
        " ".join(
            [
                f"--at {text} is outside {'the bag' if len(bag.recordings) == 1 else 'the recordings in the bag'}, "
                f"which lasts {bag.length_ns / 1e9:.3f} s from log time {first.log_ns(first.start_ns) / 1e9:.3f}.",
                *bag.notes(),
            ]
        )
    )


def _date_ns(text: str) -> int:
    with suppress(ValueError):
        if (date := datetime.fromisoformat(text.strip().replace("Z", "+00:00"))).tzinfo:
            return round(date.timestamp() * 1e6) * 1000
    raise BagError(f"--at {text}: expected seconds such as 83.5, or a time with its zone such as 2026-12-25T20:16:08Z.")
