"""The files that outlive a recorder: its rings, and the spools of incidents that are not committed yet.

<rings.directory>/g1_flight_recorder-<key of the output directory>/
    run/run.json, run/<n>.ring                               removed by a clean stop
    incidents/<id>/incident.json, <id>/<n>.records           removed by the commit
<output directory>/.pending/<id>/                            the same, synced to disk
<XDG_STATE_HOME>/g1_flight_recorder/incidents-<key>/<id>/    spools that a stop couldn't commit, if they fit there
"""

from __future__ import annotations

import fcntl
import hashlib
import mmap
import os
import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from g1_common.errors import G1Error
from g1_common.files import atomic_file, sync
from g1_flight_recorder.bundle.incident import Run
from g1_flight_recorder.profile import Profile
from g1_flight_recorder.recorder.ring import Ring

RUN_FILE = "run.json"
RUN_DIR = "run"
SPOOL_DIR = "incidents"
DURABLE_DIR = ".pending"
SHARED_MEMORY = Path("/dev/shm")


class WorkspaceError(G1Error):
    """The recorder can't have the directories or the space that it needs."""


def store_key(output_dir: Path) -> str:
    """A short name for an output directory, however its path is spelt."""
    return hashlib.sha256(os.fsencode(output_dir.resolve())).hexdigest()[:16]


def workspace_root(profile: Profile, output_dir: Path) -> Path:
    """Where the rings and spools of the recorder with this output directory are."""
    return profile.rings.directory.expanduser().resolve() / f"g1_flight_recorder-{store_key(output_dir)}"


def parking_dir(output_dir: Path) -> Path:
    """Where spools wait between a stop and the next start."""
    state_dir = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state")
    return state_dir / "g1_flight_recorder" / f"incidents-{store_key(output_dir)}"


def spool_copies(root: Path, output_dir: Path, incident_id: str) -> tuple[Path, Path]:
    """Where an incident's spool is, and its durable copy."""
    return root / SPOOL_DIR / incident_id, output_dir / DURABLE_DIR / incident_id


def read_run(root: Path) -> Run:
    """The run whose rings are in a workspace. Raises OSError or ValueError if there is none."""
    return Run.model_validate_json((root / RUN_DIR / RUN_FILE).read_bytes())


def ring_path(run_dir: Path, number: int) -> Path:
    """The ring of the profile's n-th recorded channel."""
    return run_dir / f"{number}.ring"


def _move_spools(source: Path, target: Path) -> None:
    """Each one is removed only when its copy is whole. Those that don't fit stay where they are."""
    for spool in source.glob("[!.]*"):
        staged = target / f".{spool.name}"
        with suppress(OSError):
            target.mkdir(0o700, parents=True, exist_ok=True)
            if not (target / spool.name).exists():
                shutil.copytree(spool, staged, dirs_exist_ok=True)
                for path in (*staged.iterdir(), staged):
                    sync(path)
                staged.rename(target / spool.name)
                sync(target)
            shutil.rmtree(spool)
        shutil.rmtree(staged, ignore_errors=True)


class Workspace:
    """A recorder's sole claim on an output directory and on the ring directory that goes with it.

    Raises:
        WorkspaceError: Another recorder has it, or a directory can't be made.
    """

    def __init__(self, profile: Profile, output_dir: Path) -> None:
        self.output_dir = output_dir.expanduser().resolve()
        self.root = workspace_root(profile, self.output_dir)
        self.run_dir = self.root / RUN_DIR
        self.spool_dir = self.root / SPOOL_DIR
        self._locks: list[int] = []
        try:
            self._claim(self.output_dir, 0o770)
            self._claim(self.root, 0o700)
        except WorkspaceError:
            self.unlock()
            raise
        self.spool_dir.mkdir(exist_ok=True)
        self._parking_dir = parking_dir(self.output_dir)
        _move_spools(self._parking_dir, self.spool_dir)
        with suppress(OSError):
            self._parking_dir.rmdir()

    def _claim(self, directory: Path, mode: int) -> None:
        try:
            directory.mkdir(mode, parents=True, exist_ok=True)
            self._locks.append(os.open(directory, os.O_RDONLY))
            fcntl.flock(self._locks[-1], fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise WorkspaceError(
                f"Another recorder is already using {self.output_dir}. Stop it, or give this one its own output_dir."
            ) from None
        except OSError as error:
            raise WorkspaceError(f"Can't use the directory {directory}: {error.strerror}") from None
        # /dev/shm is open to everyone, and what lies in this directory is committed as evidence.
        if directory == self.root and directory.lstat().st_uid != os.geteuid():
            raise WorkspaceError(f"{directory} belongs to another user. Run as that user, or remove it.")

    def allocate(self, run: Run) -> list[Ring]:
        """Make the rings of a new run, all of their bytes at once, in place of any earlier run's."""
        shutil.rmtree(self.run_dir, ignore_errors=True)
        sizes = [channel.max_bytes for channel in run.profile.recorded]
        try:
            if sum(sizes) > self.free_bytes():
                raise OSError(0, f"only {self.free_bytes() / 2**20:.1f} MiB are free")
            self.run_dir.mkdir()
            rings = [Ring(self._map(ring_path(self.run_dir, number), size)) for number, size in enumerate(sizes)]
            self.save_run(run)
        except OSError as error:
            self.release()
            raise WorkspaceError(
                f"The rings need {sum(sizes) / 2**20:.1f} MiB of space in {self.root.parent}: {error.strerror}. "
                "Lower the channels' max_bytes, set rings.directory, or make room (in Docker: --shm-size)."
            ) from None
        for directory in (self.root, self.root.parent):
            sync(directory)
        return rings

    def add_ring(self, number: int, size: int) -> Ring:
        """Make one more ring."""
        return Ring(self._map(ring_path(self.run_dir, number), size))

    def grow_ring(self, number: int, ring: Ring, size: int) -> None:
        """Move a ring to a larger file. A crash meanwhile leaves the old one."""
        larger = self.run_dir / "larger"
        try:
            ring.move_to(self._map(larger, size))
            larger.replace(ring_path(self.run_dir, number))
        finally:
            larger.unlink(missing_ok=True)

    def restore(self, run: Run, rings: Sequence[Ring]) -> bool:
        """Give the rings files again if theirs were removed, as systemd's RemoveIPC does. Returns whether they were."""
        if (self.run_dir / RUN_FILE).exists():
            return False
        if not self.root.exists():
            self._claim(self.root, 0o700)
            os.close(self._locks.pop(1))
        for directory in (self.run_dir, self.spool_dir):
            directory.mkdir(exist_ok=True)
        for number, ring in enumerate(rings):
            ring_path(self.run_dir, number).unlink(missing_ok=True)
            ring.move_to(self._map(ring_path(self.run_dir, number), ring.capacity))
        self.save_run(run)
        return True

    @staticmethod
    def _map(path: Path, size: int) -> mmap.mmap:
        with path.open("w+b") as file:
            # Without this, a full file system would answer a later write with SIGBUS.
            os.posix_fallocate(file.fileno(), 0, size)
            return mmap.mmap(file.fileno(), size, flags=mmap.MAP_SHARED | mmap.MAP_POPULATE)

    def save_run(self, run: Run) -> None:
        """Keep what a commit from the rings alone would need."""
        with atomic_file(self.run_dir / RUN_FILE, overwrite=True) as path:
            path.write_text(run.model_dump_json(), encoding="utf-8")

    def free_bytes(self) -> int:
        """The room for more spools."""
        return shutil.disk_usage(self.root.parent).free

    def drop_rings(self) -> None:
        """Mark the run as cleanly ended."""
        (self.run_dir / RUN_FILE).unlink(missing_ok=True)
        shutil.rmtree(self.run_dir, ignore_errors=True)

    def release(self) -> None:
        """Leave nothing behind, except incidents that are not committed. A logout can empty /dev/shm, so they move."""
        self.drop_rings()
        if self.root.is_relative_to(SHARED_MEMORY):
            _move_spools(self.spool_dir, self._parking_dir)
        with suppress(OSError):
            self.spool_dir.rmdir()
        with suppress(OSError):
            self.root.rmdir()
        self.unlock()

    def unlock(self) -> None:
        """Give up the claim and leave the files, as a crash does."""
        while self._locks:
            os.close(self._locks.pop())
