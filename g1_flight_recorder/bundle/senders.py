"""Who sent a channel's messages, and why some of them came late."""

from __future__ import annotations

import numpy as np

from g1_flight_recorder.bundle.evidence import Evidence, Track
from g1_flight_recorder.bundle.manifest import ChannelRecord, SenderRecord

# The middleware's buffers hold a few hundred kB, so messages of this size crowd others out.
LARGE_BYTES = 100_000
LATE_NS = 100_000_000
# A longer delay is a step of the sender's clock.
LONGEST_DELAY_NS = 60 * 10**9


def sender_records(track: Track) -> list[SenderRecord]:
    """A channel's publishers, with what each one sent where the messages tell."""
    numbers, times_ns = track.stored["publisher"], track.window_ns
    named = {sender.number: sender.model_dump() for sender in track.facts.senders}
    if not numbers.any():
        return [SenderRecord(**fields) for fields in named.values()]
    records = []
    for number in dict.fromkeys([*named, *np.unique(numbers).tolist()]):
        own_ns = times_ns[numbers == number]
        span = {"first_ns": int(own_ns.min()), "last_ns": int(own_ns.max())} if len(own_ns) else {}
        known = named.get(number, {"number": number, "participant": ""})
        records.append(SenderRecord.model_validate(known | span | {"count": len(own_ns)}))
    return records


def delivery_remarks(evidence: Evidence, channels: list[ChannelRecord]) -> list[str]:
    """A remark for each channel whose messages were late, or were lost beside large messages of their own process."""
    large = {
        topic: {sender.participant for sender in track.facts.senders}
        for topic, track in evidence.tracks.items()
        if track.payloads and len(track.payloads[-1]) >= LARGE_BYTES
    }
    remarks = []
    for channel in channels:
        track = evidence.tracks[channel.topic]
        if channel.topic in large or track.facts.latched:
            continue
        own = {sender.participant for sender in track.facts.senders}
        beside = [topic for topic, participants in large.items() if participants & own]
        late, worst_ns = _late(track) if evidence.incident.run.origin.kind == "recorder" else (0, 0)
        missing = sum(gap.missing for gap in channel.gaps if gap.cause in ("lost", "silence"))
        faults = [f"{late} came up to {worst_ns / 1e9:.2f} s late"] * bool(late)
        faults += [f"{missing} are missing"] * bool(missing and beside)
        if faults:
            why = (
                f" The same process publishes {', '.join(beside)}, whose large messages fill the buffers that its "
                "topics share. Publish those from another process, or compress them."
            )
            remarks.append(f"Of the messages of {channel.topic}, {' and '.join(faults)}.{why * bool(beside)}")
    return remarks


def _late(track: Track) -> tuple[int, int]:
    """How many messages took much longer than the quickest of their publisher, and the longest delay."""
    rows = track.stored[track.stored["send_ns"] != 0]
    if not len(rows) or (track.facts.publishers_seen > 1 and not rows["publisher"].any()):
        return 0, 0  # Each publisher may have a clock of its own.
    delays_ns = rows["receive_ns"] - rows["send_ns"]
    for number in np.unique(rows["publisher"]):
        own = rows["publisher"] == number
        delays_ns[own] -= delays_ns[own].min()
    late_ns = delays_ns[(delays_ns > LATE_NS) & (delays_ns < LONGEST_DELAY_NS)]
    return len(late_ns), int(late_ns.max(initial=0))
