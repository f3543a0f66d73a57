"""The writer process: everything that touches the output disk happens here, so intake never waits for it.

It reads jobs from standard input and reports on standard output, one JSON object a line. Any job can be done twice.
"""

from __future__ import annotations

import errno
import gc
import json
import os
import queue
import shutil
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime, timezone
from pathlib import Path

from g1_common.errors import G1Error
from g1_common.files import sync
from g1_flight_recorder.bundle.files import DIRECTORY_MODE, read_manifest
from g1_flight_recorder.bundle.incident import Incident
from g1_flight_recorder.bundle.policy_store import keep_policy
from g1_flight_recorder.bundle.records import scan
from g1_flight_recorder.bundle.verdict import verify
from g1_flight_recorder.bundle.writer import STAGING_PREFIX, commit
from g1_flight_recorder.cdr.schema import schema_for
from g1_flight_recorder.host import die_with_parent, give_back_memory, give_way
from g1_flight_recorder.recorder import journal
from g1_flight_recorder.recorder.control_tally import ControlTally
from g1_flight_recorder.recorder.retention import Retention
from g1_flight_recorder.recorder.spool import INCIDENT_FILE, read_incident, remove_spool, save_incident
from g1_flight_recorder.recorder.spooled_evidence import load_spool
from g1_flight_recorder.recorder.waiting import forget_note, note_waiting
from g1_flight_recorder.recorder.workspace import RUN_DIR, read_run, ring_path, spool_copies

NICENESS = 5
DISK_CHECK_S = 2.0
PRUNE_PERIOD_S = 30.0
RECENT_RUNS = 4


class Worker:
    """The jobs, for one workspace and its output directory."""

    def __init__(self, root: Path, output_dir: Path) -> None:
        self._root = root
        self._output_dir = output_dir
        self._profile = (run := read_run(root)).profile
        self._store = Retention(output_dir, self._profile.store, lambda line: self.report(log=line))
        self._control = ControlTally(run, output_dir)
        self._journal = journal.Journal(root, output_dir, self._control.take)
        self._journal_problem: str | None = None
        self._policies_in_use: set[str] = set()
        self._pruned_s = -PRUNE_PERIOD_S
        self._store_problem: str | None = None
        self._report_lock = threading.Lock()
        self._spool_lock = threading.Lock()

    def report(self, **fields: object) -> None:
        """Tell the recorder."""
        with self._report_lock:
            print(json.dumps(fields), flush=True)

    def secure(self, incident_id: str) -> dict[str, object]:
        """Bring the durable copy of a spool up to date, and sync it."""
        spool, durable = spool_copies(self._root, self._output_dir, incident_id)
        with self._spool_lock:
            if not (incident := read_incident([spool])):
                return {"gone": True}
            try:
                _copy_spool(incident, spool, durable)
            except OSError:
                if not (durable / INCIDENT_FILE).exists():
                    remove_spool(durable)  # Half a copy is of no use, and may take the room that the bundle needs.
                raise
        return {}

    def commit(self, incident_id: str) -> dict[str, object]:
        """Turn a spool into its bundle, unless an earlier try got that far."""
        copies = spool_copies(self._root, self._output_dir, incident_id)
        path = self._output_dir / incident_id
        self._pruned_s = -PRUNE_PERIOD_S
        if path.exists():
            sync(self._output_dir)
        else:
            for stale in self._output_dir.glob(f"{STAGING_PREFIX}{incident_id}-*"):
                shutil.rmtree(stale, ignore_errors=True)
            if not (incident := read_incident(copies)):
                return {"gone": True}
            try:
                commit(load_spool(incident, copies), self._output_dir)
            except OSError as error:
                if error.errno not in (errno.ENOSPC, errno.EDQUOT) or not _is_redundant(*copies):
                    raise
                # The bundle is compressed, so it is likely to fit where the durable copy was.
                with self._spool_lock:
                    remove_spool(copies[1])
                return {"error": str(error), "durable": False}
        with self._spool_lock:
            for copy in copies:
                remove_spool(copy)
            with suppress(OSError):
                copies[1].parent.rmdir()
        forget_note(self._output_dir, incident_id)
        try:
            self._control.note(read_manifest(path))
            return {"failed_gates": verify(path).failed}
        except G1Error:  # Past the reader's limits.
            return {"failed_gates": ["identity_integrity"]}

    def policies(self, number: str) -> dict[str, object]:
        """Keep the policies that the identities in the n-th ring name."""
        run = read_run(self._root)
        facts = run.channels[run.profile.recorded[int(number)].topic]
        found = scan(run.salt, ring_path(self._root / RUN_DIR, int(number)).read_bytes(), circular=True)
        schema = schema_for(facts.type or "", facts.definition)
        identities = [schema.decode(payload) for payload in schema.columns(found.payloads).payloads]
        # An incident that is not yet committed may hold the last few runs.
        current = [*{identity.controller: identity for identity in identities}.values(), *identities[-RECENT_RUNS:]]
        files = {
            (path, sha256)
            for identity in current
            for policy in (identity.baseline, identity.candidate)
            for path, sha256 in (
                (policy.checkpoint_path, policy.checkpoint_sha256),
                (policy.normalizer_path, policy.normalizer_sha256),
            )
        }
        self._policies_in_use = {sha256 for _, sha256 in files}
        for path, sha256 in sorted(files):
            self._keep(path, sha256)
        return {}

    def _keep(self, path: str, sha256: str) -> None:
        try:
            if path and keep_policy(self._output_dir, Path(path), sha256, self._profile.store.policy_dirs):
                self.report(log=f"Kept a copy of {path} for parity.")
        except (G1Error, OSError, ValueError) as error:
            self.report(log=f"No copy of the policy is kept: {error}")

    def check_disk(self) -> None:
        """Apply the store's limits when that is due, and report on the output directory."""
        try:
            if time.monotonic() - self._pruned_s >= PRUNE_PERIOD_S:
                self._pruned_s = time.monotonic()
                in_use = {*self._policies_in_use, self._profile.deploy_sha256 or ""}
                self._store_problem = self._store.prune(datetime.now(timezone.utc), in_use)
            writable = os.access(self._output_dir, os.W_OK)
            problem = self._store_problem if writable else f"{self._output_dir} is not writable."
            self.report(free_bytes=shutil.disk_usage(self._output_dir).free, problem=problem)
        except OSError as error:
            self.report(free_bytes=0, problem=f"The output directory can't be used: {error}")

    def update_journal(self) -> None:
        """Bring the journal up to date, and report when that begins or ceases to fail."""
        problem = None
        try:
            self._journal.update()
        except FileNotFoundError:
            pass  # The rings' files were removed, and the recorder is about to put them back.
        except OSError as error:
            problem = f"A power cut would lose the last window, since it can't be written to the disk: {error}"
        self._control.save_if_due()
        if problem != self._journal_problem:
            self._journal_problem = problem
            self.report(journal=problem)

    def keep_journal(self) -> None:
        """Update the journal on its period, for ever."""
        while True:
            began_s = time.monotonic()
            self.update_journal()
            time.sleep(max(began_s + journal.PERIOD_S - time.monotonic(), 0))

    def sync_rings(self) -> None:
        """Flush the rings on their period, for ever. In /dev/shm that costs nothing."""
        while True:
            time.sleep(self._profile.rings.sync_period_s)
            with suppress(FileNotFoundError):
                for path in (self._root / RUN_DIR).glob("*.ring"):
                    sync(path)

    def serve(self, jobs: queue.SimpleQueue[tuple[str, str]], between: Callable[[], None] | None = None) -> None:
        """Do jobs for ever, and `between` after each and while there are none."""
        while True:
            if between:
                between()
            with suppress(queue.Empty):
                self.do(*jobs.get(timeout=DISK_CHECK_S if between else None))

    def do(self, job: str, subject: str) -> None:
        """Do one job and report on it."""
        try:
            outcome = getattr(self, job)(subject)
        except Exception as error:  # The recorder says so and tries again; other incidents go ahead.
            outcome = {"error": str(error) if isinstance(error, OSError) else repr(error)}
        if "error" in outcome and job in ("secure", "commit"):
            note_waiting(self._output_dir, [subject])
        self.report(job=job, subject=subject, **outcome)
        if job == "commit":
            give_back_memory()


def _copy_spool(incident: Incident, spool: Path, durable: Path) -> None:
    os.makedirs(durable, DIRECTORY_MODE, exist_ok=True)
    for path in spool.glob("*.records"):
        with path.open("rb") as source, (durable / path.name).open("ab") as copy:
            source.seek(copy.tell())
            shutil.copyfileobj(source, copy, 1 << 20)
    for path in durable.glob("*.records"):
        sync(path)
    save_incident(incident, durable, durable=True)
    sync(durable.parent)
    sync(durable.parent.parent)


def _is_redundant(spool: Path, durable: Path) -> bool:
    """Whether there is a durable copy, and the spool has all that it has."""
    sizes = {path.name: path.stat().st_size for path in spool.glob("*")}
    records = durable.glob("[0-9]*")
    return (
        durable.exists() and INCIDENT_FILE in sizes and all(sizes.get(p.name, -1) >= p.stat().st_size for p in records)
    )


def main() -> None:
    """Serve the recorder whose process id, workspace and output directory are the arguments."""
    die_with_parent(int(sys.argv[1]))
    give_way(NICENESS)
    # A commit makes a tuple or two for every message, and no cycles.
    gc.freeze()
    gc.set_threshold(100_000)
    os.umask(os.umask(0) | 0o007)
    worker = Worker(Path(sys.argv[2]), Path(sys.argv[3]))
    # Securing a pre-window never waits behind a commit.
    urgent: queue.SimpleQueue[tuple[str, str]] = queue.SimpleQueue()
    other: queue.SimpleQueue[tuple[str, str]] = queue.SimpleQueue()
    threading.excepthook = lambda failure: (sys.excepthook(*failure[:3]), os._exit(1))  # type: ignore[arg-type]
    threading.Thread(target=worker.serve, args=(urgent,), daemon=True).start()
    threading.Thread(target=worker.serve, args=(other, worker.check_disk), daemon=True).start()
    threading.Thread(target=worker.sync_rings, daemon=True).start()
    threading.Thread(target=worker.keep_journal, daemon=True).start()
    for line in sys.stdin:
        job, subject = json.loads(line)
        (urgent if job == "secure" else other).put((job, subject))
    os._exit(0)


if __name__ == "__main__":
    main()
