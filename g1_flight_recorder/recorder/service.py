"""A whole recorder but for its middleware: salvage at the start, the rings, and the hand-over to the writer."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from g1_flight_recorder.bundle.ids import IdSource
from g1_flight_recorder.bundle.incident import Incident, Origin
from g1_flight_recorder.bundle.opening import join
from g1_flight_recorder.bundle.records import Sample
from g1_flight_recorder.profile import Profile
from g1_flight_recorder.profile.base import to_ns
from g1_flight_recorder.recorder.capture import Capture
from g1_flight_recorder.recorder.clocks import MonotonicClock, SimClock
from g1_flight_recorder.recorder.found_topics import FoundTopics
from g1_flight_recorder.recorder.journal import remove_journal
from g1_flight_recorder.recorder.liveness import AuthorityWatch
from g1_flight_recorder.recorder.requests import STOPPING, Reply, Request
from g1_flight_recorder.recorder.salvage import answered_requests, known_ids, salvage
from g1_flight_recorder.recorder.spool import save_incident
from g1_flight_recorder.recorder.waiting import describe_waiting, forget_note, note_waiting, place_of, waiting_incidents
from g1_flight_recorder.recorder.workspace import DURABLE_DIR, Workspace, WorkspaceError, parking_dir, store_key
from g1_flight_recorder.recorder.writer_supervisor import WriterSupervisor

# A salvaged incident waits this long for the request that an authority kept while the recorder was away.
LATE_REQUEST_NS = 5 * 10**9
# A trip while the recorder was away for no longer than this shares a bundle with the seconds before the crash.
MAX_OUTAGE_NS = 60 * 10**9
RETRY_NS = 10**9
# A recorder that has just started has found no publisher yet, so it is still away.
DISCOVERY_NS = 750_000_000
SAME_RUN_NS = 100_000_000
RESTORE_PERIOD_NS = 2 * 10**9
SECURE_PERIOD_NS = 500_000_000
IDENTITY_TYPE = "g1_flight_recorder/msg/RunIdentity"


@dataclass(frozen=True)
class Committed:
    """A bundle that has appeared."""

    incident: Incident
    path: Path
    failed_gates: list[str]


class RecorderService:
    """Call `take` and `freeze` under one lock, and `attend` under it too, always from the same thread.

    Attributes:
        durable: The ids of unfinished incidents whose pre-window is synced to disk.
        problems: What is wrong now, by subject.
    """

    def __init__(
        self, profile: Profile, output_dir: Path, clock: MonotonicClock, origin: Origin, log: Callable[[str], None]
    ) -> None:
        self.workspace = Workspace(profile, output_dir)
        origin = origin.model_copy(update={"store_key": store_key(self.workspace.output_dir)})
        try:
            ids = IdSource(known_ids(self.workspace))
            salvaged = salvage(self.workspace, ids, clock.wall_ns, log)
            self.capture = Capture(profile, self.workspace, clock, ids, origin)
        except BaseException:
            self.workspace.unlock()
            raise
        self.found = FoundTopics(self.capture, log)
        for incident in salvaged[-1:]:  # With the same channels, this run can record the rest of that incident.
            channels = incident.run.profile.recorded
            wanted = self.found.new_among(channel.topic for channel in channels)
            self.found.adopt(channel for channel in channels if channel.topic in wanted)
        self.writer = WriterSupervisor(self.workspace, to_ns(profile.store.writer_timeout_s), log)
        self.durable: set[str] = set()
        self.problems: dict[str, str] = {}
        self.committed = 0
        self.free_bytes = 0
        self._clock = clock
        self._log = log
        self.stopping = False
        self._started_ns = clock.monotonic_ns
        self._authority = AuthorityWatch(self.capture)
        self._restored_ns = clock.monotonic_ns
        self._restarts_allowed = 0
        self._not_before_ns: dict[tuple[str, str], int] = {}
        self._new_identities: set[str] = set()
        self._awaiting_requests = {incident.incident_id for incident in salvaged}
        self._requests_until_ns: int | None = None
        self._output_dir = self.workspace.output_dir
        for incident_id, place in waiting_incidents(profile, self._output_dir).items():
            if not place:
                log(describe_waiting(incident_id, None))
                forget_note(self._output_dir, incident_id)
        for request_id, incident_id in answered_requests(self.workspace).items():
            self.capture.accept(incident_id, "", request_id)
        for incident in salvaged:
            log(f"Salvaging {incident.incident_id} ({incident.reasons[0].reason!r}) from a recorder that was cut off.")
            self.capture.add_pending(incident)
            for reason in incident.reasons:
                self.capture.accept(incident.incident_id, "", reason.request_id)

    def take(self, batches: Mapping[int, Sequence[Sample]]) -> None:
        """Store new samples by channel number. Advance the clock first."""
        capture = self.capture
        self.found.make_room(batches)
        capture.take(batches)
        if capture.profile.store.policy_dirs:
            for number, samples in batches.items():
                if samples and capture.run.channels[capture.buffers[number].channel.topic].type == IDENTITY_TYPE:
                    self._new_identities.add(str(number))

    def freeze(self, request: Request) -> Reply:
        """Answer a request. One that falls in a salvaged window joins that."""
        if self.stopping:
            return Reply(False, STOPPING)
        self._restore_files()
        if not request.problem() and not self.capture.has_answered(request):
            for incident_id in sorted(self._awaiting_requests, reverse=True):
                if reply := self._join_salvaged(self.capture.pending[incident_id], request):
                    return reply
        return self.capture.freeze(request)

    def attend(self) -> list[Committed]:
        """Read the writer's reports and give it work. Never blocks."""
        now_ns, capture = self._clock.monotonic_ns, self.capture
        committed = [done for report in self.writer.poll(now_ns) if (done := self._on_report(report, now_ns))]
        if now_ns - self._restored_ns >= RESTORE_PERIOD_NS:
            self._restore_files()
        full = any(spool.out_of_space for spool in capture.open)
        self.set_problem(
            "spool", f"{self.workspace.root.parent} is full, so an incident is losing messages." if full else None
        )
        self.set_problem("authority", None if self.stopping else self._authority.problem())
        self._requests_until_ns = self._requests_until_ns or now_ns + LATE_REQUEST_NS
        if now_ns >= self._requests_until_ns or self.stopping:
            self._awaiting_requests.clear()
        for spool in capture.open:
            incident_id = spool.incident.incident_id
            if incident_id in capture.changed and incident_id not in self.problems:
                self._not_before_ns.pop(("secure", incident_id), None)
            if spool.copied and not spool.incident.healthy and self._send("secure", incident_id, SECURE_PERIOD_NS):
                capture.changed.discard(incident_id)
        for incident_id in capture.changed & capture.pending.keys():
            # An incident that has to wait behind a commit is made durable meanwhile.
            if len(capture.pending) == 1 or self._send("secure", incident_id, SECURE_PERIOD_NS):
                capture.changed.discard(incident_id)
        if not any(job == "commit" for job, _ in self.writer.busy):
            ready = [incident_id for incident_id in capture.pending if incident_id not in self._awaiting_requests]
            # One that keeps failing goes to the back.
            ready.sort(key=lambda incident_id: self._not_before_ns.get(("commit", incident_id), 0))
            if ready:
                self._send("commit", ready[0], 0)
        self._new_identities -= {number for number in self._new_identities if self._send("policies", number, 0)}
        return committed

    def stop(self) -> None:
        """Close the open incidents as they stand. Keep calling `attend` while `worth_waiting`."""
        self.stopping = True
        self.capture.stop()
        self.problems.clear()
        self._restarts_allowed = self.writer.restarts + 1

    @property
    def worth_waiting(self) -> bool:
        """After `stop`: whether a pending incident may yet be committed."""
        untried = self.capture.pending.keys() - self.problems.keys()
        return bool(untried) and self.writer.restarts <= self._restarts_allowed

    def close(self) -> str:
        """End the writer and remove the rings. What is not committed stays, and the result tells the user where."""
        self.writer.close()
        left = [*self.capture.pending, *(spool.incident.incident_id for spool in self.capture.open)]
        note_waiting(self._output_dir, left)
        self._restore_files()
        if self.capture.open:
            self.workspace.unlock()
        else:
            remove_journal(self.workspace.output_dir)
            self.workspace.release()
        if not left:
            return ""
        parents = (parking_dir(self._output_dir), self.workspace.spool_dir, self._output_dir / DURABLE_DIR)
        return " ".join(
            [
                f"{', '.join(left)} could not be committed.",
                *(describe_waiting(name, place_of(name, parents)) for name in left),
                f"Make room for {self._output_dir}. The next start with this output directory will commit them.",
            ]
        )

    def _restore_files(self, incident_id: str = "") -> None:
        self._restored_ns = self._clock.monotonic_ns
        try:
            if self.capture.restore_files(incident_id):
                self._log(
                    f"Something removed {self.workspace.root}. The rings and incidents were whole, and are back there."
                )
            self.set_problem("rings", None)
        except (OSError, WorkspaceError) as error:
            self.set_problem("rings", f"The rings' files are gone, and would not outlive a crash: {error}")

    def _join_salvaged(self, incident: Incident, request: Request) -> Reply | None:
        reason = request.as_reason(self._clock)
        if request.clock_id == incident.run.clock_id:
            reason.time_ns, reason.inferred = request.t0_ns, False
        elif not request.age_ns or incident.run.clock_id != self._clock.clock_id:
            return None
        start_ns, end_ns = incident.window_ns()
        clock = self._clock
        # Every simulation has the same clock id. One that began again since the crash is another run.
        if isinstance(clock, SimClock) and (
            clock.epoch or (clock.first_ns is not None and clock.first_ns < end_ns - SAME_RUN_NS)
        ):
            return None
        away_until_ns = min(clock.time_at(self._started_ns), end_ns + MAX_OUTAGE_NS)
        if incident.run.clock_id != clock.clock_id:
            away_until_ns = end_ns
        if (
            not start_ns
            < reason.time_ns
            <= max(end_ns + to_ns(incident.run.profile.slack_s), away_until_ns + DISCOVERY_NS)
        ):
            return None
        join(incident, reason)
        self.capture.resume(incident, reason)
        if incident.incident_id in self.capture.pending:
            with suppress(OSError):
                save_incident(incident, self.workspace.spool_dir / incident.incident_id)
        else:
            self._awaiting_requests.discard(incident.incident_id)
        message = "Joined the incident that was salvaged from the recorder's crash."
        return self.capture.accept(incident.incident_id, message, request.request_id, merged=True)

    def _send(self, job: str, subject: str, period_ns: int) -> bool:
        now_ns = self._clock.monotonic_ns
        if now_ns < self._not_before_ns.get((job, subject), 0) or not self.writer.send(job, subject, now_ns):
            return False
        self._not_before_ns[job, subject] = now_ns + period_ns
        return True

    def _on_report(self, report: dict[str, Any], now_ns: int) -> Committed | None:
        job, subject = report.get("job", ""), report.get("subject", "")
        unfinished = subject in self.capture.pending or any(
            s.incident.incident_id == subject for s in self.capture.open
        )
        if "log" in report:
            self._log(report["log"])
        elif "free_bytes" in report:
            self.free_bytes = report["free_bytes"]
            self.set_problem("store", report["problem"])
        elif "journal" in report:
            self.set_problem("journal", report["journal"])
        elif job == "policies":
            if report.get("lost"):
                self._new_identities.add(subject)
        elif unfinished and "error" in report:
            self._not_before_ns[job, subject] = now_ns + RETRY_NS
            if not report.get("durable", True):
                self.durable.discard(subject)
            if not report.get("lost"):
                self.set_problem(subject, f"{subject} is held, and can't be written yet: {report['error']}")
        elif report.get("gone") and self.capture.holds_files(subject):
            self._not_before_ns[job, subject] = now_ns + RETRY_NS
            self._restore_files(subject)
        elif unfinished and job == "secure":
            self.durable.add(subject)
            self.set_problem(subject, None)
        elif unfinished and job == "commit":
            return self._finish(subject, report)
        return None

    def _finish(self, incident_id: str, report: dict[str, Any]) -> Committed | None:
        incident = self.capture.release(incident_id)
        self.durable.discard(incident_id)
        self.capture.changed.discard(incident_id)
        self.problems.pop(incident_id, None)
        for job in ("secure", "commit"):
            self._not_before_ns.pop((job, incident_id), None)
        if report.get("gone"):
            self._log(f"{incident_id} is lost: something removed its files from {self.workspace.spool_dir}.")
            return None
        self.committed += 1
        return Committed(incident, self.workspace.output_dir / incident_id, report["failed_gates"])

    def set_problem(self, subject: str, problem: str | None) -> None:
        """Say what is wrong with something, in the log and the status, or with None that it is well again."""
        if problem is None:
            self.problems.pop(subject, None)
            return
        if subject not in self.problems:
            self._log(problem)
        self.problems[subject] = problem
