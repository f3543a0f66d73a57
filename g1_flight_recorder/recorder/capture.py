"""The life of an incident, from the request to the end of its post-window."""

from __future__ import annotations

import secrets
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from contextlib import suppress

from g1_flight_recorder.bundle.ids import IdSource
from g1_flight_recorder.bundle.incident import HEALTHY, ChannelFacts, Incident, Origin, Reason, Run
from g1_flight_recorder.bundle.opening import join
from g1_flight_recorder.bundle.records import Sample
from g1_flight_recorder.profile import Profile
from g1_flight_recorder.profile.base import to_ns
from g1_flight_recorder.recorder.buffer import ChannelBuffer
from g1_flight_recorder.recorder.clocks import MonotonicClock, SimClock
from g1_flight_recorder.recorder.closing import Closer
from g1_flight_recorder.recorder.requests import Reply, Request
from g1_flight_recorder.recorder.spool import Spool
from g1_flight_recorder.recorder.workspace import Workspace, WorkspaceError

MAX_REMEMBERED = 4096
# An incident that opens this soon after one with the same reason repeats it.
STORM_NS = 60 * 10**9
SPOOL_MARGIN_BYTES = 1 << 20


class Capture:
    """Fills the rings, and turns requests into spools that are ready to commit. Not thread-safe.

    Attributes:
        open: Incidents in their post-window, oldest first.
        pending: Closed incidents by id. Whoever commits one removes it.
        changed: Ids of open incidents that are new or have a new reason. Whoever secures them clears it.
    """

    def __init__(
        self, profile: Profile, workspace: Workspace, clock: MonotonicClock, ids: IdSource, origin: Origin
    ) -> None:
        self.profile = profile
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
        self.buffers = [ChannelBuffer(*pair, self.run.salt) for pair in zip(profile.recorded, self._rings, strict=True)]
        self.open: list[Spool] = []
        self.pending: dict[str, Incident] = {}
        self.changed: set[str] = set()
        self.refused = 0
        self._holds_ns = [profile.hold_ns(channel) for channel in profile.recorded]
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
        epoch, now_ns = self.clock.epoch, self.clock.now_ns
        for buffer, hold_ns in zip(self.buffers, self._holds_ns, strict=True):
            buffer.ring.expire((epoch, now_ns - hold_ns), keep_records=buffer.latched)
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
            if incident.epoch == self.clock.epoch and reason.time_ns <= incident.window_ns()[1]:
                message = join(incident, reason)
                self._save(spool)
                return self.accept(incident.incident_id, message, request.request_id, merged=True)
        if problem := self._lack_of_room(reason) or self._open(reason):
            return self._refuse(problem)
        return self.accept(self.open[-1].incident.incident_id, "Recording the post-window.", request.request_id)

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

    def mend(self) -> bool:
        """Put back the workspace if it was removed. Returns whether it was."""
        if not self.workspace.restore(self.run, self._rings):
            return False
        for spool in self.open:
            spool.start_over()
            self._save(spool)
        return True

    def stop(self) -> None:
        """Close every open incident where it stands."""
        self.take({})
        while self.copying:
            self.take({})
        for spool in list(self.open):
            self._close(spool)

    def _refuse(self, problem: str) -> Reply:
        self.refused += 1
        return Reply(False, f"Refused. {problem}")

    def _lack_of_room(self, reason: Reason) -> str | None:
        waiting = [*self.pending.values(), *(spool.incident for spool in self.open)]
        limit = self.profile.store.max_pending
        if len(waiting) >= limit:
            return f"{len(waiting)} incidents are waiting for the disk, and store.max_pending is {limit}."
        if 2 * len(waiting) >= limit and any(incident.reasons[0].reason == reason.reason for incident in waiting):
            return f"{len(waiting)} incidents are waiting for the disk, and the other places are for other reasons."
        needed_bytes = sum(ring.used_bytes for ring in self._rings) + SPOOL_MARGIN_BYTES
        if needed_bytes > self.workspace.free_bytes():
            return f"There is no room for a copy of the rings ({needed_bytes} bytes) in {self.workspace.root.parent}."
        return None

    def _open(self, reason: Reason, *, healthy: bool = False) -> str | None:
        clock = self.clock
        incident = Incident(
            incident_id=self._ids.next(clock.wall_ns),
            run=self.run.model_copy(update={"log_offset_ns": clock.log_offset_ns}),  # Shares the channels' facts.
            created_wall_ns=clock.wall_ns,
            t0_ns=reason.time_ns,
            reasons=[reason],
            epoch=clock.epoch,
            healthy=healthy,
            opened_receive_ns=clock.monotonic_ns,
        )
        if clock.now_ns - reason.time_ns >= to_ns(self.profile.pre_window_s + self.profile.slack_s):
            incident.held_until_ns = clock.now_ns
            incident.remarks.append("The request came after its pre-window had gone. This is what was still held.")
        storm = self._storms.get(key := (reason.reason, reason.note))
        if storm and clock.monotonic_ns - storm[1] < STORM_NS:
            incident.repeat_of = storm[0]
        self._closer.note_clock(incident)
        spool = Spool(incident, self.workspace.spool_dir)
        spool.note_missing(self._rings)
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
        if self._save(spool):  # Otherwise it stays open, and the next take tries again.
            self.open.remove(spool)
            self.pending[spool.incident.incident_id] = spool.incident
            if not spool.incident.healthy:
                self._quiet_since = (self.clock.epoch, self.clock.now_ns)

    def _save(self, spool: Spool) -> bool:
        try:
            spool.save()
        except OSError:
            return False
        self.changed.add(spool.incident.incident_id)
        return True

    def _save_run(self) -> None:
        # Recording goes on, and a request is refused if there is still no room.
        with suppress(OSError, WorkspaceError):
            self.mend()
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
        heard = any(buffer.newest > (clock.epoch, clock.now_ns - period_ns) for buffer in self.buffers)
        if heard and not self._lack_of_room(reason):
            self._open(reason, healthy=True)
