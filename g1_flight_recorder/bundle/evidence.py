"""An incident with the messages inside its window: what goes into a bundle, and what comes out of one."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from g1_flight_recorder.bundle.incident import ChannelFacts, Incident, Run, follows_restart
from g1_flight_recorder.bundle.records import LATCHED, OUTSIDE, OVERSIZE, ROW
from g1_flight_recorder.bundle.streams import Streams, split_streams
from g1_flight_recorder.cdr.encode import PACKAGE
from g1_flight_recorder.cdr.packed import select
from g1_flight_recorder.host import SIM_CLOCK
from g1_flight_recorder.profile import Channel
from g1_flight_recorder.signals.channel_roles import role_of
from g1_flight_recorder.signals.named import Signals, Source
from g1_flight_recorder.signals.role import NO_ROLE
from g1_flight_recorder.signals.timing import Arrivals

FEW_MESSAGES = 8
MAX_LATCHED = 256


def has_payload(rows: NDArray[Any]) -> NDArray[np.bool_]:
    """Which rows stand for a stored message."""
    return np.asarray(rows["flags"] & (OVERSIZE | OUTSIDE) == 0)


def plain_rows(window_ns: ArrayLike, sequence: ArrayLike = 0) -> NDArray[Any]:
    """Rows for messages that came from somewhere other than a ring, and were received at their window time."""
    rows = np.zeros(np.shape(window_ns), ROW)
    rows["order"], rows["sequence"] = np.arange(len(rows)), sequence
    rows["window_ns"] = rows["receive_ns"] = window_ns
    return rows


@dataclass(frozen=True)
class Track:
    """One channel's part of an incident.

    Attributes:
        rows: A ROW for every record, in the order of arrival.
        payloads: The CDR bytes of each row that has them.
    """

    run: Run
    channel: Channel
    facts: ChannelFacts
    start_ns: int
    end_ns: int
    rows: NDArray[Any]
    payloads: Sequence[bytes]

    @cached_property
    def stored(self) -> NDArray[Any]:
        """The row of each payload."""
        return self.rows[has_payload(self.rows)]

    @cached_property
    def window_ns(self) -> NDArray[np.int64]:
        """The time of each payload. A latched message from before the window is moved to its start."""
        return np.where(self.stored["flags"] & LATCHED, max(self.start_ns + 1, 0), self.stored["window_ns"])

    @cached_property
    def live(self) -> NDArray[Any]:
        """The rows, without latched messages from before the window."""
        return self.rows[np.flatnonzero(self.rows["flags"] & LATCHED == 0)]

    @cached_property
    def streams(self) -> Streams:
        """The rows of `live` by publisher."""
        return split_streams(self.live, several_publishers=self.facts.publishers_seen > 1)

    @cached_property
    def source(self) -> Source | None:
        """The messages, ready to be read. None if their type is unknown or not in a form that we read."""
        if not (schema := self.facts.reading_schema()):
            return None
        role = role_of(self.channel, self.facts.type)
        if self.facts.type not in role.types and any(name.startswith(PACKAGE) for name in role.types):
            role = NO_ROLE  # These roles are read as whole messages, so no other type can play them.
        by_stamp = self.run.clock_id == SIM_CLOCK and schema.has_header
        return Source(self.channel.topic, role, schema, self.payloads, self.window_ns, self._arrivals(by_stamp))

    def _arrivals(self, by_stamp: bool) -> Arrivals:
        live = np.flatnonzero(self.rows["flags"] & LATCHED == 0)
        publisher, lost = np.zeros((2, len(self.rows)), np.int64)
        for number, stream in enumerate(self.streams.rows):
            publisher[live[stream]] = number
        if not self.rows["sequence"].any():
            publisher[:] = self.rows["publisher"]
        for jump in self.streams.jumps:
            lost[live[jump.after]] = jump.missing
        kept, send_ns = has_payload(self.rows), self.stored["send_ns"]
        # A simulated clock has a pace of its own, and a latched message was not sent when it is said to have come.
        known = (send_ns > 0) & (self.stored["flags"] & LATCHED == 0) & (self.run.clock_id != SIM_CLOCK)
        return Arrivals(
            np.where(known, send_ns - self.run.log_offset_ns, 0),
            publisher[kept],
            lost[kept] if self.rows["sequence"].any() else None,
            self.facts.receive_uncertainty_ns,
            thinned=bool(self.rows["skipped"].any()),
            exact=by_stamp,
        )


class Evidence:
    """An incident and its tracks.

    Args:
        messages: By topic, the rows and the payloads inside the window. A channel that is left out was silent.
        windows: By topic, the start and the end, where they don't follow from the incident.
    """

    def __init__(
        self,
        incident: Incident,
        messages: Mapping[str, tuple[NDArray[Any], Sequence[bytes]]],
        windows: Mapping[str, tuple[int, int]] | None = None,
    ) -> None:
        self.incident = incident
        self.tracks = {
            channel.topic: Track(
                incident.run,
                channel,
                incident.run.channels.get(channel.topic, ChannelFacts()),
                *(windows or {}).get(channel.topic, incident.window_ns(channel)),
                *messages.get(channel.topic, (np.zeros(0, ROW), [])),
            )
            for channel in incident.run.profile.recorded
        }

    @cached_property
    def signals(self) -> Signals:
        """The named signals."""
        sources = [track.source for track in self.tracks.values() if track.source]
        return Signals(self.incident.run.profile, sources, self.incident.t0_ns)


def cut_window(
    incident: Incident, channel: Channel, rows: NDArray[Any], payloads: Sequence[bytes]
) -> tuple[NDArray[Any], Sequence[bytes]]:
    """What an incident keeps of a channel's records, which are given as a row and a payload each."""
    facts = incident.run.channels.get(channel.topic, ChannelFacts())
    start_ns, end_ns = incident.window_ns(channel)
    rows = rows.copy()
    times_ns, current = rows["window_ns"], rows["epoch"] == incident.epoch
    for event in incident.clock_events:
        if facts.stamped and event.kind == "restart" and event.epoch == incident.epoch:
            # The new run's first messages can arrive before its first /clock.
            current &= np.array(
                [not follows_restart(event, *row) for row in rows[["receive_ns", "window_ns"]].tolist()], bool
            )
    inside = current & (times_ns > start_ns) & (times_ns <= end_ns)
    if inside.any() and facts.publishers_seen <= 1:
        # A message that arrived among those of the window belongs to it, however wrong its stamp is.
        places = np.arange(len(rows))
        previous = np.maximum.accumulate(np.where(inside, places, -1))
        strays = current & ~inside & (previous >= 0) & (places < previous[-1])
        times_ns[strays] = times_ns[previous[strays]]
        inside |= strays
    keep = inside.copy()
    if facts.latched:
        foreign = (times_ns > end_ns) & (rows["receive_ns"] < incident.opened_receive_ns - 10**9)
        older = (rows["epoch"] < incident.epoch) | (current & (times_ns <= start_ns)) | foreign
        latest = _latest_of_each_publisher(rows, np.flatnonzero(older & has_payload(rows)), facts)
        rows["flags"][latest] |= LATCHED
        keep[latest] = True
    # The neighbours show whether a gap or a loss reaches across an edge of the window.
    before, after = np.flatnonzero(current & (times_ns <= start_ns)), np.flatnonzero(current & (times_ns > end_ns))
    if inside.any():
        first, last = np.flatnonzero(inside)[[0, -1]]
        before, after = before[before < first], after[after > last]
    for row in (*before[-1:], *after[:1]):
        if not keep[row]:
            rows["flags"][row] |= OUTSIDE
            keep[row] = True
    return rows[keep], select(payloads, np.flatnonzero(keep & has_payload(rows)))


def _latest_of_each_publisher(rows: NDArray[Any], older: NDArray[np.intp], facts: ChannelFacts) -> NDArray[np.intp]:
    streams = split_streams(rows[older], several_publishers=facts.publishers_seen > 1).rows
    latest = {stream[-1] for stream in streams}
    if facts.publishers_seen > 1 and not rows["publisher"].any():
        # Publishers that send a message or two, as of static transforms, have the same sequence numbers.
        latest.update(np.flatnonzero(rows["sequence"][older] <= FEW_MESSAGES)[-MAX_LATCHED:].tolist())
    return older[sorted(latest)]
