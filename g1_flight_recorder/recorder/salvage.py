"""Takes over what a recorder left behind: its unfinished incidents, and the last window of its rings or its journal.

Every step can be repeated, so a crash during the salvage loses nothing and doubles nothing.
"""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from g1_common.files import atomic_file, sync
from g1_flight_recorder.bundle.files import DIRECTORY_MODE, BundleError, read_manifest
from g1_flight_recorder.bundle.ids import ID_PATTERN, IdSource
from g1_flight_recorder.bundle.incident import CRASH, Drops, Incident, Reason, Run
from g1_flight_recorder.bundle.opening import open_incident
from g1_flight_recorder.bundle.records import Record, Scan, frame, scan
from g1_flight_recorder.profile.base import to_ns
from g1_flight_recorder.profile.channel import ALWAYS_RECORDED, Channel
from g1_flight_recorder.recorder.journal import RATE_HZ, read_journal, remove_journal
from g1_flight_recorder.recorder.ring import RingTime
from g1_flight_recorder.recorder.spool import INCIDENT_FILE, read_incident, read_records, remove_spool, save_incident
from g1_flight_recorder.recorder.workspace import (
    DURABLE_DIR,
    Workspace,
    WorkspaceError,
    read_run,
    ring_path,
    spool_copies,
)

# An incident's own copy on the disk may end this much before the journal does.
SYNC_LAG_NS = 10**9
RECENT_BUNDLES = 8


@dataclass(frozen=True)
class _Rings:
    run: Run
    scans: list[Scan]
    last: Record
    end: RingTime


def known_ids(workspace: Workspace) -> list[str]:
    """The id of every incident in the workspace and its output directory, committed or not."""
    directories = (workspace.output_dir, workspace.output_dir / DURABLE_DIR, workspace.spool_dir)
    return [path.name for directory in directories for path in directory.glob("*") if ID_PATTERN.fullmatch(path.name)]


def answered_requests(workspace: Workspace) -> dict[str, str]:
    """By request id, the incident of those in the newest bundles. A client whose answer was lost will ask again."""
    answered = {}
    paths = sorted(path for path in workspace.output_dir.iterdir() if ID_PATTERN.fullmatch(path.name))
    for path in paths[-RECENT_BUNDLES:]:
        with suppress(BundleError, OSError):
            answered.update({reason.request_id: path.name for reason in read_manifest(path).trigger.reasons})
    return answered


def salvage(workspace: Workspace, ids: IdSource, wall_ns: int, log: Callable[[str], None]) -> list[Incident]:
    """Turn what was left into closed spools, oldest first. The old rings are not needed afterwards."""
    rings = _read_rings(workspace, log)
    incidents = _unfinished(workspace, log)
    covered = False
    for incident in incidents:
        if (workspace.output_dir / incident.incident_id).exists():
            continue  # Committed, and only not cleared away.
        incident.status = "salvaged"
        if rings and _runs_into(incident, rings):
            incident.held_until_ns = incident.cut_ns = rings.end[1]
            _keep(workspace, incident, rings)
            covered = True
        else:
            incident.cut_ns = max(_last_ns(workspace, incident), incident.t0_ns)
            _keep(workspace, incident, None)
    if rings and not covered:
        incidents.append(_crash_incident(rings, ids.next(wall_ns), wall_ns))
        _keep(workspace, incidents[-1], rings)
    journal = None if rings else read_journal(workspace.output_dir)
    if journal and (kept := _with_end(*journal)) and not any(_reaches_end(each, kept) for each in incidents):
        incidents.append(_crash_incident(kept, ids.next(wall_ns), wall_ns))
        incidents[-1].remarks.append(_journal_remark(kept))
        _keep(workspace, incidents[-1], kept)
    remove_journal(workspace.output_dir)
    return incidents


def _reaches_end(incident: Incident, journal: _Rings) -> bool:
    same_run = journal.run.salt in (incident.run.salt, incident.resumed_salt) and incident.epoch == journal.end[0]
    return same_run and incident.window_ns()[1] + SYNC_LAG_NS >= journal.end[1]


def _journal_remark(journal: _Rings) -> str:
    run, channels = journal.run, journal.run.profile.channels
    pairs = zip(channels, journal.scans, strict=False)
    absent = [c.topic for c, found in pairs if not len(found.rows) and run.channels[c.topic].offered]
    return (
        "The rings were gone, as after a power cut. The bundle has the copy on the disk, which may lack the last "
        f"second and is thinned to at most {RATE_HZ:g} Hz."
        + (f" It has nothing of {', '.join(absent)}." if absent else "")
    )


def _read_rings(workspace: Workspace, log: Callable[[str], None]) -> _Rings | None:
    try:
        run = read_run(workspace.root)
    except FileNotFoundError:
        return None
    except ValueError:
        log(f"The rings in {workspace.run_dir} can't be salvaged: their description is damaged.")
        return None
    paths = [ring_path(workspace.run_dir, number) for number in range(len(run.profile.recorded))]
    scans = [scan(run.salt, path.read_bytes() if path.exists() else b"", circular=True) for path in paths]
    return _with_end(run, scans)


def _with_end(run: Run, scans: list[Scan]) -> _Rings | None:
    pairs = zip(run.profile.recorded, scans, strict=True)
    live = [found.records[-1] for channel, found in pairs if _is_a_stream(run, channel, found.records)]
    if not live:
        return None
    last = max(live, key=lambda record: record.receive_ns)
    return _Rings(run, scans, last, max((r.epoch, r.window_ns) for r in live if r.epoch == last.epoch))


def _is_a_stream(run: Run, channel: Channel, records: list[Record]) -> bool:
    """An identity or a static transform that was latched long ago is no window. A sensor may be latched too."""
    if not records or not run.channels[channel.topic].latched:
        return bool(records)
    recent = len(records) > 1 and records[-1].window_ns - records[-2].window_ns < run.profile.pre_ns(channel)
    return bool(channel.rate_hz) or (recent and channel not in ALWAYS_RECORDED)


def _unfinished(workspace: Workspace, log: Callable[[str], None]) -> list[Incident]:
    parents = (workspace.spool_dir, workspace.output_dir / DURABLE_DIR)
    incidents = []
    for name in sorted({path.name for parent in parents for path in parent.glob("*")}):
        copies = spool_copies(workspace.root, workspace.output_dir, name)
        incident = read_incident(copies)
        if incident and incident.healthy:
            for copy in copies:  # A run that crashed is no baseline.
                remove_spool(copy)
        elif incident and incident.incident_id == name and ID_PATTERN.fullmatch(name):
            incidents.append(incident)
        elif any((copy / INCIDENT_FILE).exists() for copy in copies):
            log(f"The unfinished incident {name} can't be salvaged: its description is damaged. Its files are left.")
        elif ID_PATTERN.fullmatch(name):
            for copy in copies:  # It was never accepted, or never durable, or was being cleared away.
                remove_spool(copy)
    return incidents


def _runs_into(incident: Incident, rings: _Rings) -> bool:
    """Whether the rings' last window meets the incident's, so that one bundle can hold both."""
    same_run = (incident.run.salt, incident.epoch) == (rings.run.salt, rings.end[0])
    reach_ns = incident.window_ns()[1] + to_ns(rings.run.profile.pre_window_s)
    return same_run and incident.window_ns()[0] < rings.end[1] <= reach_ns


def _last_ns(workspace: Workspace, incident: Incident) -> int:
    """Where the records end, which is before the window does if the post-window wasn't over or wasn't synced."""
    copies = spool_copies(workspace.root, workspace.output_dir, incident.incident_id)
    scans = (read_records(incident, copies, number) for number in range(len(incident.run.profile.recorded)))
    times_ns = (found.rows["window_ns"][found.rows["epoch"] == incident.epoch] for found in scans)
    last_ns = max((int(each.max()) for each in times_ns if len(each)), default=incident.t0_ns)
    return last_ns if incident.cut_ns is None else min(last_ns, incident.cut_ns)


def _crash_incident(rings: _Rings, incident_id: str, wall_ns: int) -> Incident:
    epoch, end_ns = rings.end
    incident = open_incident(incident_id, rings.run, Reason(reason=CRASH, time_ns=end_ns, inferred=True), wall_ns)
    incident.status, incident.cut_ns = "salvaged", end_ns
    incident.epoch, incident.opened_receive_ns = epoch, rings.last.receive_ns
    incident.remarks.append(f"The recorder did not stop cleanly. The time of {CRASH} is that of its last message.")
    return incident


def _keep(workspace: Workspace, incident: Incident, rings: _Rings | None) -> None:
    spool, durable = spool_copies(workspace.root, workspace.output_dir, incident.incident_id)
    if rings:
        incident.run.channels = rings.run.channels
        for channel, found in zip(rings.run.profile.recorded, rings.scans, strict=True):
            if found.torn_at_end:
                drops = incident.drops.setdefault(channel.topic, Drops())
                drops.torn = max(drops.torn, found.torn_at_end)
        try:  # On the disk they are durable, and leave room for the new rings.
            _write_records(durable, rings)
        except OSError:
            _write_records(spool, rings)
    on_disk = False
    with suppress(OSError):
        if durable.exists():
            save_incident(incident, durable, durable=True)
            sync(durable.parent)
            sync(workspace.output_dir)
            on_disk = True
    try:
        save_incident(incident, spool)
    except OSError as error:
        if not on_disk:
            places = f"{workspace.output_dir} or {workspace.root.parent}"
            raise WorkspaceError(
                f"{incident.incident_id} can't be salvaged: {error.strerror}. Make room in {places}."
            ) from None
        (spool / INCIDENT_FILE).unlink(missing_ok=True)


def _write_records(directory: Path, rings: _Rings) -> None:
    os.makedirs(directory, DIRECTORY_MODE, exist_ok=True)
    for number, found in enumerate(rings.scans):
        with atomic_file(directory / f"{number}.salvaged", overwrite=True) as path:
            path.write_bytes(b"".join(frame(rings.run.salt, record.payload, *record[:-1]) for record in found.records))
