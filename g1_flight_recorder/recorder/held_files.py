"""Keeps a closed spool alive when its files are removed, as systemd's RemoveIPC does to /dev/shm at a logout."""

from __future__ import annotations

import os
import shutil
import weakref
from pathlib import Path

from g1_common.files import atomic_file
from g1_flight_recorder.bundle.incident import Incident
from g1_flight_recorder.recorder.spool import INCIDENT_FILE, save_incident


class HeldFiles:
    """Holds a spool's records open for as long as this object lives. An open file outlasts its name."""

    def __init__(self, incident: Incident, directory: Path) -> None:
        self._incident, self._directory = incident, directory
        self._descriptors: dict[Path, int] = {}
        weakref.finalize(self, _close_all, self._descriptors)
        for path in directory.glob("[0-9]*"):
            self._descriptors[path] = os.open(path, os.O_RDONLY)

    def restore(self) -> None:
        """Write again whichever files are gone."""
        self._directory.mkdir(exist_ok=True)
        for path, descriptor in self._descriptors.items():
            if not path.exists():
                with atomic_file(path) as staged:
                    shutil.copyfile(f"/proc/self/fd/{descriptor}", staged)
                self._descriptors[path] = os.open(path, os.O_RDONLY)
                os.close(descriptor)
        if not (self._directory / INCIDENT_FILE).exists():
            save_incident(self._incident, self._directory)


def _close_all(descriptors: dict[Path, int]) -> None:
    for descriptor in descriptors.values():
        os.close(descriptor)
