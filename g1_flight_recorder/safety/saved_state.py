"""What an authority leaves for the one that starts after it."""

from __future__ import annotations

import hashlib
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from pydantic import BaseModel, ValidationError

from g1_common.errors import G1Error

# One page, rewritten in place: that takes microseconds, and a killed process leaves the old page or the new.
PAGE_BYTES = 4096


class SavedState(BaseModel):
    """An authority's state.

    Attributes:
        fallback: That of a revocation, or empty if there is none.
        armed: The guards that were ok, if the authority was still running.
        clock_id: Tells whether the computer has restarted since.
    """

    fallback: str = ""
    reason: str = ""
    armed: tuple[str, ...] = ()
    clock_id: str = ""


def default_state_path(namespace: str, profile: str) -> Path:
    """A file of this user's for each ROS domain, namespace and profile."""
    domain = os.environ.get("ROS_DOMAIN_ID", "").strip().lstrip("0")
    file = Path(profile).expanduser()
    key = os.fsencode(f"{domain}\n{namespace}\n{file.resolve() if file.is_file() else profile}")
    home = Path(os.environ.get("XDG_STATE_HOME") or "~/.local/state").expanduser()
    return home / "g1_flight_recorder" / f"authority-{hashlib.sha256(key).hexdigest()[:16]}.json"


class StateFile:
    """Keeps a SavedState. Saving never waits for the disk.

    Attributes:
        found: What the last authority left. A damaged file counts as a revocation, since it may have held one.

    Raises:
        G1Error: The file can't be written.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        try:
            path.parent.mkdir(0o700, parents=True, exist_ok=True)
            self._file = open(os.open(path, os.O_RDWR | os.O_CREAT, 0o600), "r+b", buffering=0)  # noqa: SIM115
            self.found = self._saved = _parse(self._file.read(PAGE_BYTES), path)
            self._write(self.found)  # The page is allocated now, so a disk that fills up later can't refuse it.
        except OSError as error:
            raise G1Error(
                f"The authority can't keep a revocation in {path}: {error.strerror}. "
                "Set XDG_STATE_HOME to a directory that it can write to."
            ) from None
        self._syncs = ThreadPoolExecutor(1)

    def save(self, state: SavedState) -> None:
        """Keep `state`, if it is new. Raises OSError if the disk has failed."""
        if state != self._saved:
            before, self._saved = self._saved, state
            self._write(state)
            if state.fallback != before.fallback:
                self._syncs.submit(os.fsync, self._file.fileno())

    def close(self) -> None:
        """After a clean stop only a revocation is kept."""
        self.save(self._saved.model_copy(update={"armed": ()}))
        self._syncs.shutdown()
        self._file.close()
        if not self._saved.fallback:
            self._path.unlink(missing_ok=True)

    def _write(self, state: SavedState) -> None:
        os.pwrite(self._file.fileno(), state.model_dump_json().encode().ljust(PAGE_BYTES), 0)


def _parse(page: bytes, path: Path) -> SavedState:
    try:
        return SavedState.model_validate_json(page or b"{}")
    except ValidationError:
        return SavedState(fallback="baseline", reason=f"damage to {path.name}")
