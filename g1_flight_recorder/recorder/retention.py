"""Keeps an output directory within its quota, its free-space floor and its age limit."""

from __future__ import annotations

import os
import shutil
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path

from g1_common.files import sync
from g1_flight_recorder.bundle.files import MAX_BYTES, BundleError, read_manifest
from g1_flight_recorder.bundle.ids import ID_PATTERN
from g1_flight_recorder.bundle.policy_store import POLICY_DIR, is_held
from g1_flight_recorder.profile.storage import StoreSettings
from g1_flight_recorder.recorder.workspace import store_key

PIN_DIR = ".pins"
DELETION_LOG = ".deletions.log"
_DELETING = ".deleting-"
# A computer without a clock battery starts in 1970. A bundle from then has no known age.
EARLIEST_YEAR = 2020


def is_pinned(bundle: Path) -> bool:
    """Whether a bundle is safe from deletion. The mark lies beside it, since a bundle never changes."""
    return (bundle.parent / PIN_DIR / bundle.name).exists()


def set_pinned(bundle: Path, pinned: bool) -> None:
    """Pin a bundle, or let it go."""
    mark = bundle.parent / PIN_DIR / bundle.name
    if pinned:
        mark.parent.mkdir(exist_ok=True)
        mark.touch()
        sync(mark.parent)
    else:
        mark.unlink(missing_ok=True)


@dataclass(frozen=True)
class _Own:
    path: Path
    size_bytes: int
    created: datetime
    expendable: bool
    policies: frozenset[str]


class Retention:
    """Deletes a recorder's own old bundles.

    Repeats and healthy captures go first, then the rest, each oldest first. The newest bundle stays, and while it
    is a repeat or a healthy capture, only others of those go to make room for it.
    """

    def __init__(self, directory: Path, limits: StoreSettings, log: Callable[[str], None]) -> None:
        self._directory = directory
        self._limits = limits
        self._log = log
        self._known: dict[tuple[str, int], _Own | None] = {}

    def prune(self, now: datetime, policies_in_use: Collection[str] = ()) -> str | None:
        """Delete what the limits require. Returns what is still wrong, if anything."""
        for leftover in self._directory.glob(f"{_DELETING}*"):
            shutil.rmtree(leftover, ignore_errors=True)
        bundles = self._own_bundles()
        newest = bundles[-1] if bundles else None
        free = [bundle for bundle in bundles[:-1] if not is_pinned(bundle.path) and _is_untouched(bundle.path)]
        if self._limits.max_age_days:
            limit = timedelta(days=min(self._limits.max_age_days, 1e6))
            for bundle in [b for b in free if b.created.year >= EARLIEST_YEAR and now - b.created > limit]:
                self._delete_bundle(bundle, "older than store.max_age_days", bundles, policies_in_use)
                free.remove(bundle)
        queue = [bundle for bundle in free if bundle.expendable]
        if newest and not newest.expendable:
            queue += [bundle for bundle in free if not bundle.expendable]
        if self._over_quota_bytes(bundles) > 0:
            self._delete_unused_policies(bundles, policies_in_use)
        while queue and self._over_quota_bytes(bundles) > 0:
            self._delete_bundle(queue.pop(0), "over store.max_bytes", bundles, policies_in_use)
        # If something else has filled the disk, deleting all of the evidence would not even help.
        while 0 < self._under_floor_bytes() <= sum(bundle.size_bytes for bundle in queue):
            self._delete_bundle(queue.pop(0), "under store.min_free_bytes", bundles, policies_in_use)
        if self._under_floor_bytes() > 0:
            return f"Less than store.min_free_bytes is free in {self._directory}, and deleting bundles can't mend it."
        if self._over_quota_bytes(bundles) > 0:
            return f"{self._directory} is over store.max_bytes, and no bundle in it may be deleted."
        return None

    def _own_bundles(self) -> list[_Own]:
        entries = [e for e in os.scandir(self._directory) if ID_PATTERN.fullmatch(e.name) and not e.is_symlink()]
        keys = sorted((entry.name, entry.inode()) for entry in entries)
        self._known = {key: self._known[key] if key in self._known else self._identify(key[0]) for key in keys}
        return [bundle for bundle in self._known.values() if bundle]

    def _identify(self, name: str) -> _Own | None:
        path = self._directory / name
        try:
            manifest = read_manifest(path)
            created = datetime.strptime(manifest.created_at, "%Y-%m-%dT%H:%M:%S.%f%z")
        except (BundleError, OSError, ValueError):
            return None
        if manifest.incident_id != name or manifest.origin.store_key != store_key(self._directory):
            return None
        expendable = manifest.trigger.healthy or manifest.trigger.repeat_of is not None
        return _Own(path, _size_bytes(path), created, expendable, frozenset(manifest.policy_files))

    def _over_quota_bytes(self, bundles: list[_Own]) -> int:
        if self._limits.max_bytes is None:
            return 0
        used_bytes = sum(bundle.size_bytes for bundle in bundles) + _size_bytes(self._directory / POLICY_DIR)
        return used_bytes - self._limits.max_bytes

    def _under_floor_bytes(self) -> int:
        return self._limits.min_free_bytes - shutil.disk_usage(self._directory).free

    def _delete_bundle(self, bundle: _Own, why: str, bundles: list[_Own], policies_in_use: Collection[str]) -> None:
        if is_pinned(bundle.path):
            return
        self._delete(bundle.path, why)
        bundles.remove(bundle)
        if bundle.policies:
            self._delete_unused_policies(bundles, policies_in_use)

    def _delete_unused_policies(self, bundles: list[_Own], policies_in_use: Collection[str]) -> None:
        own = {bundle.path for bundle in bundles}
        if any(found.parent not in own for found in self._directory.glob("[!.]*/manifest.json")):
            return  # Someone else's bundle may need any of them.
        needed = set(policies_in_use).union(*(bundle.policies for bundle in bundles))
        for path in (self._directory / POLICY_DIR).glob("[0-9a-f]" * 64):
            if path.name not in needed and not is_held(path):
                self._delete(path, "no bundle names this policy")

    def _delete(self, path: Path, why: str) -> None:
        shutil.rmtree(path.rename(self._directory / f"{_DELETING}{path.name}"), ignore_errors=True)
        line = f"Deleted {path}: {why}"
        self._log(line)
        with suppress(OSError), (self._directory / DELETION_LOG).open("a", encoding="utf-8") as log:
            log.write(f"{datetime.now().astimezone().isoformat(timespec='seconds')} {line}\n")


def _is_untouched(bundle: Path) -> bool:
    """A file that someone has put into a bundle's directory is not ours to delete."""
    return set(os.listdir(bundle)) <= MAX_BYTES.keys()


def _size_bytes(directory: Path) -> int:
    return sum(path.lstat().st_size for path in directory.rglob("*") if path.is_file())
