"""Keeps a run's control log up to date, in the writer process, from the records that the journal has read."""

from __future__ import annotations

import threading
from contextlib import suppress
from pathlib import Path

from g1_flight_recorder.bundle.control_time import ControlCounter, ControlLog, targets_name, watches_for_falls
from g1_flight_recorder.bundle.incident import Run
from g1_flight_recorder.bundle.manifest import Manifest
from g1_flight_recorder.bundle.records import Scan
from g1_flight_recorder.recorder.liveness import AUTHORITY_TOPIC
from g1_flight_recorder.signals.channel_roles import role_of

# A recorder that stops or is killed leaves up to this many of the journal's periods uncounted.
SAVE_EVERY = 5


class ControlTally:
    """A writer that replaces another goes on with its log."""

    def __init__(self, run: Run, output_dir: Path) -> None:
        self._output_dir, self._lock = output_dir, threading.Lock()
        self._log = ControlLog(kind="recorder", run_id=f"{run.salt:08x}", deploy_sha256=run.profile.deploy_sha256)
        with suppress(OSError, ValueError):
            self._log = ControlLog.model_validate_json(self._log.path_in(output_dir).read_bytes())
        self._counter = ControlCounter(run.profile, self._log.spans)
        self._watched = watches_for_falls(run.profile.guards.bits())
        self._channel: int | None = None
        self._saved_ns = self._end_ns
        self._counted_ns: int | None = None
        self._waited = 0

    @property
    def _end_ns(self) -> int | None:
        return self._log.spans[-1].end_ns if self._log.spans else None

    def take(self, run: Run, number: int, records: Scan) -> None:
        """Count the new records of a channel, if it is the first that has given commands."""
        channel = run.profile.recorded[number]
        role = role_of(channel, (facts := run.channels[channel.topic]).type)
        if not (self._watched and self._channel in (None, number) and targets_name(role)):
            return
        authority = run.channels.get(AUTHORITY_TOPIC)
        if not (authority and authority.publishers_seen):  # With no guards running, a fall would leave no bundle.
            return
        self._channel, times_ns = number, records.rows["window_ns"] + run.log_offset_ns
        # A new writer, or one whose disk was full, reads the whole ring again.
        if self._counted_ns is None:
            first = int((times_ns <= (self._end_ns or -1)).sum())
        else:
            first = int((records.rows["receive_ns"] <= self._counted_ns).sum())
        self._counted_ns = int(records.rows["receive_ns"].max())
        if schema := facts.reading_schema():
            with self._lock:
                self._counter.feed(role, schema, records.payloads[first:], times_ns[first:])

    def note(self, manifest: Manifest) -> None:
        """Add a bundle that has been committed."""
        with self._lock:
            self._log.note(manifest, manifest.window.log_offset_ns)
            self._save()

    def save_if_due(self) -> None:
        """Call it once in each of the journal's periods."""
        with self._lock:
            self._waited += 1
            if self._waited >= SAVE_EVERY and self._end_ns != self._saved_ns:
                self._save()

    def _save(self) -> None:
        self._waited = 0
        with suppress(OSError):  # The journal reports a disk that is full, and the next save has it all again.
            if self._log.spans:
                self._log.save(self._output_dir)
                self._saved_ns = self._end_ns
