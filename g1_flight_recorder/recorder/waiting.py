"""Incidents that a recorder could not commit, as on a full disk. None is lost without a word.

Each is noted in an empty file, which nearly always fits on a full disk. A note that has outlived its incident tells the
next start that the incident is lost.
"""

from __future__ import annotations

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from g1_common.files import sync
from g1_flight_recorder.bundle.ids import ID_PATTERN
from g1_flight_recorder.profile import Profile
from g1_flight_recorder.recorder.spool import INCIDENT_FILE
from g1_flight_recorder.recorder.workspace import DURABLE_DIR, SHARED_MEMORY, SPOOL_DIR, parking_dir, workspace_root

NOTE_PREFIX = ".waiting-"


def _notes(output_dir: Path) -> list[Path]:
    """Beside the bundles, or where that disk took none, in the user's state directory."""
    parking = parking_dir(output_dir)
    return [*output_dir.glob(f"{NOTE_PREFIX}*"), *parking.parent.glob(f"{parking.name}{NOTE_PREFIX}*")]


def note_waiting(output_dir: Path, incident_ids: Iterable[str]) -> None:
    """Leave a note for each incident."""
    parking = parking_dir(output_dir)
    for name in incident_ids:
        for note in (output_dir / f"{NOTE_PREFIX}{name}", parking.with_name(f"{parking.name}{NOTE_PREFIX}{name}")):
            with suppress(OSError):
                note.parent.mkdir(0o700, parents=True, exist_ok=True)
                note.touch()
                sync(note.parent)
                break


def forget_note(output_dir: Path, incident_id: str) -> None:
    """An incident is committed, or has been reported as lost."""
    with suppress(OSError):
        for note in _notes(output_dir):
            if note.name.endswith(incident_id):
                note.unlink()


def waiting_incidents(profile: Profile, output_dir: Path) -> dict[str, Path | None]:
    """By the id of each noted incident that has no bundle, the folder of its fullest copy. None if it is lost."""
    parents = (parking_dir(output_dir), workspace_root(profile, output_dir) / SPOOL_DIR, output_dir / DURABLE_DIR)
    names = sorted({note.name.rpartition(NOTE_PREFIX)[2] for note in _notes(output_dir)})
    return {
        name: place_of(name, parents)
        for name in names
        if ID_PATTERN.fullmatch(name) and not os.path.exists(output_dir / name)
    }


def place_of(incident_id: str, parents: Iterable[Path]) -> Path | None:
    """The first of these folders' spools of an incident."""
    copies = (parent / incident_id for parent in parents)
    return next((copy for copy in copies if os.path.exists(copy / INCIDENT_FILE)), None)


def describe_waiting(incident_id: str, place: Path | None) -> str:
    """Where an incident is, and whether it is safe there."""
    if place is None:
        return f"{incident_id} is lost. It was waiting for the disk when the recorder stopped, and its files are gone."
    if place.is_relative_to(SHARED_MEMORY):
        return f"{incident_id} is whole only in memory, in {place}. A reboot or a logout would lose it."
    return f"{incident_id} is kept in {place}."
