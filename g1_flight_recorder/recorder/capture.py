"""The life of an incident, from the request to the end of its post-window."""

from __future__ import annotations

import secrets
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from contextlib import suppress

from g1_flight_recorder.bundle.ids import IdSource
from g1_flight_recorder.bundle.incident import HEALTHY, ChannelFacts, Incident, Origin, Reason, Run
from g1_flight_recorder.bundle.opening import belongs_to, join, open_incident
from g1_flight_recorder.bundle.records import Sample
from g1_flight_recorder.profile import Channel, Profile
from g1_flight_recorder.profile.base import to_ns
from g1_flight_recorder.recorder.buffer import ChannelBuffer
from g1_flight_recorder.recorder.clocks import BACKLOG_NS, MonotonicClock, SimClock
from g1_flight_recorder.recorder.closing import Closer
from g1_flight_recorder.recorder.held_files import HeldFiles
from g1_flight_recorder.recorder.history import History
from g1_flight_recorder.recorder.requests import Reply, Request
from g1_flight_recorder.recorder.spool import Spool
from g1_flight_recorder.recorder.workspace import Workspace, WorkspaceError

MAX_REMEMBERED = 4096
# An incident that opens this soon after one with the same reason repeats it.
STORM_NS = 60 * 10**9
SPOOL_MARGIN_BYTES = 1 << 20
# A request is late from this age on, and may be the first of a backlog.
LATE_NS = 250_000_000
# After a long stall DDS has to find the recorder again before requests reach it.
REDISCOVERY_NS = 10 * 10**9


class Capture:
    """Fills the rings, and turns requests into spools that are ready to commit. Not thread-safe.

    Attributes:
        open: Incidents in their post-window, oldest first.
        pending: Closed incidents by id. Whoever commits one calls `release`.
        changed: Ids of open incidents that are new or have a new reason. Whoever secures them clears it.
        remark: For every incident from now on.
    """

    def __init__(
        self, profile: Profile, workspace: Workspace, clock: MonotonicClock, ids: IdSource, origin: Origin
    ) -> None:
        if profile.patterns.include:  # Channels are known by their number, so those that are found must come last.
            profile = profile.model_copy(update={"channels": profile.recorded})
        self.profile = profile
        self.remark = ""
        self.workspace = workspace
        self.clock = clock
        self.run = Run(
            profile=profile,
            clock_id=clock.clock_id,
            log_offset_ns=clock.log_offset_ns,
            origin=origin,
            channels={channel.topic: ChannelFacts(type=channel.type) for channel in profile.recorded},
            salt=secrets.randbits(32),
        )
        self._rings = workspace.allocate(self.run)
        self._holds_ns = [profile.hold_ns(channel) for channel in profile.recorded]
        self._histories_ns = [profile.pre_ns(channel) + profile.latest_request_ns for channel in profile.recorded]
        self.buffers = [
            ChannelBuffer(channel, ring, History(channel.max_bytes * history_ns // hold_ns), self.run.salt)
            for channel, ring, history_ns, hold_ns in zip(
                profile.recorded, self._rings, self._histories_ns, self._holds_ns, strict=True
            )
        ]
        self.open: list[Spool] = []
        self.pending: dict[str, Incident] = {}
        self.changed: set[str] = set()
        self.refused = 0
        self._held: dict[str, HeldFiles] = {}
        self._held_from = (clock.epoch, clock.now_ns)
        self._closer = Closer(clock, self.buffers)
        self._ids = ids
        self._answered: OrderedDict[str, str] = OrderedDict()
        self._storms: OrderedDict[tuple[str, str], tuple[str, int]] = OrderedDict()
        self._quiet_since = (-1, 0)

    @property
    def copying(self) -> bool:
        """Whether a spool still has to catch up with the rings, so that the next `take` should come soon."""
        return not all(spool.copied for spool in self.open)

    def describe(self, number: int, facts: ChannelFacts) -> None:
        """Take what is now known of the n-th recorded channel."""
        self.run.channels[self.buffers[number].channel.topic] = facts
        self.buffers[number].latched = facts.latched
        self._save_run()

    def add_channel(self, channel: Channel, history_bytes: int) -> None:
        """Record one more channel, also in the open incidents. Raises OSError if its ring can't be made."""
        self._rings.append(self.workspace.add_ring(len(self._rings), channel.max_bytes))
        self.buffers.append(ChannelBuffer(channel, self._rings[-1], History(history_bytes), self.run.salt))
        self._holds_ns.append(self.profile.hold_ns(channel))
        self._histories_ns.append(self.profile.pre_ns(channel) + self.profile.latest_request_ns)
        self.run.channels[channel.topic] = ChannelFacts(type=channel.type)
        self._update_profile()

    def grow(self, number: int, ring_bytes: int, history_bytes: int) -> None:
        """Give a channel more room. Raises OSError if the larger ring can't be made."""
        buffer = self.buffers[number]
        self.workspace.grow_ring(number, buffer.ring, ring_bytes)
        buffer.channel = buffer.channel.model_copy(update={"max_bytes": ring_bytes})
        buffer.history.max_bytes = history_bytes
        self._update_profile()

    def _update_profile(self) -> None:
        channels = tuple(buffer.channel for buffer in self.buffers)
        self.profile = self.run.profile = self.profile.model_copy(update={"channels": channels})
        for spool in self.open:
            spool.follow(self.profile)
        self._save_run()

    def take(self, batches: Mapping[int, Sequence[Sample]]) -> None:
        """Store new samples by channel number, and move incidents on. Advance the clock first."""
        for spool in self.open:
            if not spool.copied:
                spool.copy(self._rings)
        placed = {
            number: self.clock.place(samples, stamped=self.run.channels[self.buffers[number].channel.topic].stamped)
            for number, samples in batches.items()
            if samples
        }
        self._expire()
        for number, moments in placed.items():
            for spool in self.open:
                spool.make_way(number, batches[number])
            kept, data = self.buffers[number].add(batches[number], moments)
            for spool in self.open:
                spool.append(number, kept, data)
        for spool in [spool for spool in self.open if self._closer.is_due(spool) and spool.copied]:
            self._close(spool)
        if abs(self.clock.log_offset_ns - self.run.log_offset_ns) > 10**9:
            self.run.log_offset_ns = self.clock.log_offset_ns
            self._save_run()
        if self.profile.healthy_period_s:
            self._capture_healthy(to_ns(self.profile.healthy_period_s))

    def freeze(self, request: Request) -> Reply:
        """Answer a request. The rings are copied from the next `take` on, so that the answer doesn't wait for it."""
        if problem := request.problem():
            return self._refuse(problem)
        if known := self._answered.get(request.request_id):
            return self.accept(known, "This request was already taken.", merged=True)
        reason = request.as_reason(self.clock)
        for spool in [spool for spool in self.open if spool.incident.healthy]:
            self.open.remove(spool)  # It has turned out not to be healthy.
            self.changed.discard(spool.incident.incident_id)
            spool.discard()
        for spool in self.open:
            incident = spool.incident
            if incident.epoch == self.clock.epoch and belongs_to(incident, reason):
                start_ns, message = incident.window_ns()[0], join(incident, reason)
                self._allow_for_lateness(spool, reason, widened=incident.window_ns()[0] < start_ns)
                self._save(spool)
                return self.accept(incident.incident_id, message, request.request_id, merged=True)
        if problem := self._lack_of_room(reason) or self._open(reason):
            return self._refuse(problem)
        incident, message = self.open[-1].incident, "Recording the post-window."
        if self.profile.expected_topics & incident.expired_ns.keys():
            message = f"Part of the pre-window is gone: t0 is more than history_s ({self.profile.history_s:g} s) ago."
        return self.accept(incident.incident_id, message, request.request_id)

    def add_pending(self, incident: Incident) -> None:
        """Take a closed incident, whose spool waits for its commit."""
        self.pending[incident.incident_id] = incident
        with suppress(OSError):
            self._held[incident.incident_id] = HeldFiles(incident, self.workspace.spool_dir / incident.incident_id)

    def release(self, incident_id: str) -> Incident:
        """Forget a pending incident."""
        self._held.pop(incident_id, None)
        return self.pending.pop(incident_id)

    def resume(self, incident: Incident, reason: Reason) -> None:
        """Open a salvaged incident again, for a request that has joined it, if this run can record the rest."""
        theirs, ours = incident.run.profile.recorded, self.profile.recorded
        if self.profile.patterns.include:  # Since then, more may have been found and rings may have grown.
            same = [channel.topic for channel in theirs] == [channel.topic for channel in ours[: len(theirs)]]
        else:
            same = theirs == ours
        if not same or incident.epoch != self.clock.epoch:
            return
        if incident.run.clock_id != self.run.clock_id or incident.resumed_salt is not None:
            return
        self.release(incident.incident_id)
        incident.resumed_salt, incident.cut_ns = self.run.salt, None
        spool = Spool(incident, self.workspace.spool_dir, self.clock.monotonic_ns)
        if theirs != ours:
            incident.run.channels = self.run.channels | incident.run.channels
            spool.follow(self.profile)
        spool.begin(self.buffers)
        self._allow_for_lateness(spool, reason)
        self.open.append(spool)
        self._save(spool)

    def has_answered(self, request: Request) -> bool:
        """Whether a request with this id was accepted before."""
        return request.request_id in self._answered

    def accept(self, incident_id: str, message: str, request_id: str = "", *, merged: bool = False) -> Reply:
        """The reply that gives a request this incident, now and whenever its id comes again."""
        if request_id:
            self._answered[request_id] = incident_id
            if len(self._answered) > MAX_REMEMBERED:
                self._answered.popitem(last=False)
        return Reply(True, message, incident_id, merged, str(self.workspace.output_dir / incident_id))

    def holds_files(self, incident_id: str) -> bool:
        """Whether a pending incident's files can be put back."""
        return incident_id in self._held

    def restore_files(self, incident_id: str = "") -> bool:
        """Put back the workspace if it was removed, or else this pending incident. Returns whether it was."""
        if removed := self.workspace.restore(self.run, self._rings):
            for spool in self.open:
                spool.start_over(self.buffers)
                self._save(spool)
        for name, held in self._held.items():
            if removed or name == incident_id:
                held.restore()
        return removed

    def stop(self) -> None:
        """Close every open incident where it stands."""
        self.take({})
        while self.copying:
            self.take({})
        for spool in list(self.open):
            self._close(spool)

    def _expire(self) -> None:
        clock = self.clock
        for buffer, hold_ns in zip(self.buffers, self._holds_ns, strict=True):
            buffer.ring.expire((clock.epoch, clock.now_ns - hold_ns), keep_records=buffer.latched)
        if clock.stalls and clock.monotonic_ns - clock.resumed_ns < REDISCOVERY_NS:
            return  # However long the stall was, the requests that it held up get the seconds before it.
        for buffer, history_ns in zip(self.buffers, self._histories_ns, strict=True):
            buffer.history.expire((clock.epoch, clock.now_ns - history_ns))
        horizon_ns = clock.now_ns - to_ns(self.profile.pre_window_s) - self.profile.latest_request_ns
        self._held_from = max(self._held_from, (clock.epoch, horizon_ns))

    def _allow_for_lateness(self, spool: Spool, reason: Reason, *, widened: bool = True) -> None:
        late = self.clock.now_ns - reason.time_ns > LATE_NS
        if (late or spool.incident.expired_ns) and widened:
            spool.reach_back(self.buffers)
        if late and reason.guard_bits:
            latest_ns = spool.began_ns + to_ns(self.profile.max_incident_s)
            spool.open_until_ns = min(self.clock.monotonic_ns + BACKLOG_NS, latest_ns)

    def _refuse(self, problem: str) -> Reply:
        self.refused += 1
        return Reply(False, f"Refused. {problem}")

    def _lack_of_room(self, reason: Reason) -> str | None:
        waiting = [*self.pending.values(), *(spool.incident for spool in self.open)]
        limit = self.profile.store.max_pending
        if len(waiting) >= limit:
            return f"{len(waiting)} incidents are waiting for the disk, and store.max_pending is {limit}."
        if 2 * len(waiting) >= limit and any(incident.reasons[0].reason == reason.reason for incident in waiting):
            return (
                f"{len(waiting)} incidents are waiting for the disk, and one of them is for {reason.reason!r} already. "
                "The rest of store.max_pending is kept for other reasons."
            )
        needed_bytes = sum(ring.used_bytes for ring in self._rings) + SPOOL_MARGIN_BYTES
        if needed_bytes > self.workspace.free_bytes():
            return f"There is no room for a copy of the rings ({needed_bytes} bytes) in {self.workspace.root.parent}."
        return None

    def _open(self, reason: Reason, *, healthy: bool = False) -> str | None:
        clock = self.clock
        run = self.run.model_copy(update={"log_offset_ns": clock.log_offset_ns})  # Shares the channels' facts.
        incident = open_incident(self._ids.next(clock.wall_ns), run, reason, clock.wall_ns)
        incident.epoch, incident.healthy, incident.opened_receive_ns = clock.epoch, healthy, clock.monotonic_ns
        if (clock.epoch, reason.time_ns) < self._held_from:
            incident.held_until_ns = clock.now_ns
            incident.remarks.append(
                "The request came after its pre-window had gone. The bundle has what the recorder still held."
            )
        # A guard's note has the measured value, so only a person's note tells two requests apart.
        storm = self._storms.get(key := (reason.reason, "" if reason.guard_bits else reason.note))
        if storm and clock.monotonic_ns - storm[1] < STORM_NS:
            incident.repeat_of = storm[0]
        self._closer.note_clock(incident)
        spool = Spool(incident, self.workspace.spool_dir, self.clock.monotonic_ns)
        spool.begin(self.buffers)
        self._allow_for_lateness(spool, reason)
        try:
            spool.save()
        except OSError as error:
            spool.discard()
            return f"The incident can't be kept in {self.workspace.spool_dir}: {error.strerror}."
        self._storms[key] = (incident.repeat_of or incident.incident_id, clock.monotonic_ns)
        self._storms.move_to_end(key)
        if len(self._storms) > MAX_REMEMBERED:
            self._storms.popitem(last=False)
        self.open.append(spool)
        self.changed.add(incident.incident_id)
        self._quiet_since = (clock.epoch, clock.now_ns)
        return None

    def _close(self, spool: Spool) -> None:
        self._closer.finish(spool.incident)
        if self.remark and self.remark not in spool.incident.remarks:
            spool.incident.remarks.append(self.remark)
        if self._save(spool):  # Otherwise it stays open, and the next take tries again.
            self.open.remove(spool)
            self.add_pending(spool.incident)
            if not spool.incident.healthy:
                self._quiet_since = (self.clock.epoch, self.clock.now_ns)

    def _save(self, spool: Spool) -> bool:
        known = spool.incident.run.channels  # Those of the run before, if the incident was resumed.
        known.update({t: facts for t, facts in self.run.channels.items() if t not in known or not known[t].offered})
        try:
            spool.save()
        except OSError:
            return False
        self.changed.add(spool.incident.incident_id)
        return True

    def _save_run(self) -> None:
        # Recording goes on, and a request is refused if there is still no room.
        with suppress(OSError, WorkspaceError):
            self.restore_files()
            self.workspace.save_run(self.run)
        for spool in self.open:
            self._save(spool)

    def _capture_healthy(self, period_ns: int) -> None:
        clock = self.clock
        if isinstance(clock, SimClock) and not clock.is_set:
            return
        if self._quiet_since[0] != clock.epoch:
            self._quiet_since = (clock.epoch, clock.now_ns)
        quiet_ns = clock.now_ns - self._quiet_since[1]
        if quiet_ns < max(period_ns, to_ns(self.profile.pre_window_s)) or self.open or self.pending:
            return
        reason = Reason(reason=HEALTHY, time_ns=clock.now_ns)
        self._quiet_since = (clock.epoch, clock.now_ns)
        # With every publisher gone there is nothing to compare an incident with.
        flowing = any(buffer.newest > (clock.epoch, clock.now_ns - period_ns) for buffer in self.buffers)
        if flowing and not self._lack_of_room(reason):
            self._open(reason, healthy=True)
