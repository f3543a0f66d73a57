"""Keeps an output directory within its quota, its free-space floor and its age limit."""

from __future__ import annotations

import os
import shutil
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path

from g1_common.files import sync
from g1_flight_recorder.bundle.files import MAX_BYTES, BundleError, read_manifest
from g1_flight_recorder.bundle.ids import ID_PATTERN
from g1_flight_recorder.bundle.policy_store import DEPLOYMENT_DIR, POLICY_DIR, is_held
from g1_flight_recorder.profile.storage import StoreSettings
from g1_flight_recorder.recorder.workspace import DURABLE_DIR, store_key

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
    healthy: bool
    repeat: bool
    reasons: frozenset[str]
    policies: frozenset[str]


class Retention:
    """Deletes a recorder's own old bundles.

    Its own are those that were written to this directory, still have their name, and hold no other file. Healthy
    captures go first, and then those of the commonest reason. The newest bundle and pinned bundles always stay.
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
        free = [bundle for bundle in bundles[:-1] if not is_pinned(bundle.path) and _is_untouched(bundle.path)]
        if self._limits.max_age_days:
            limit = timedelta(days=min(self._limits.max_age_days, 1e6))
            for bundle in [b for b in free if b.created.year >= EARLIEST_YEAR and now - b.created > limit]:
                self._delete_bundle(bundle, "older than store.max_age_days", bundles, policies_in_use)
                free.remove(bundle)
        if self._over_quota_bytes(bundles) > 0:
            self._delete_unused_policies(bundles, policies_in_use)
        crowded = self._over_quota_bytes(bundles) > 0 or self._under_floor_bytes() > 0
        queue = list(_eviction_order(free, bundles)) if crowded else []
        while queue and self._over_quota_bytes(bundles) > 0:
            self._delete_bundle(queue.pop(0), "over store.max_bytes", bundles, policies_in_use)
        # If something else has filled the disk, deleting all of the evidence would not even help.
        while 0 < self._under_floor_bytes() <= sum(bundle.size_bytes for bundle in queue):
            self._delete_bundle(queue.pop(0), "under store.min_free_bytes", bundles, policies_in_use)
        if self._under_floor_bytes() > 0:
            return (
                f"{self._directory} has less than store.min_free_bytes free, and deleting bundles wouldn't help. "
                "Make room on that disk."
            )
        if self._over_quota_bytes(bundles) > 0:
            return (
                f"{self._directory} is over store.max_bytes, and no bundle in it may be deleted. "
                "Raise the limit, or unpin or move some bundles."
            )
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
        trigger = manifest.trigger
        policies = frozenset(filter(None, [*manifest.policy_files, manifest.profile.deploy_sha256]))
        reasons = frozenset(reason.reason for reason in trigger.reasons)
        repeat = trigger.repeat_of is not None and len(reasons) == 1
        return _Own(path, _size_bytes(path), created, trigger.healthy, repeat, reasons, policies)

    def _over_quota_bytes(self, bundles: list[_Own]) -> int:
        if self._limits.max_bytes is None:
            return 0
        used_bytes = sum(bundle.size_bytes for bundle in bundles) + sum(map(_size_bytes, self._kept_policies()))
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
        if any((self._directory / DURABLE_DIR).glob("*")):
            return  # So may an incident of an earlier run that is still to be committed.
        for path in self._kept_policies():
            if path.name not in needed and not is_held(path):
                self._delete(path, "no bundle names this policy")

    def _kept_policies(self) -> list[Path]:
        return [
            path for name in (POLICY_DIR, DEPLOYMENT_DIR) for path in (self._directory / name).glob("[0-9a-f]" * 64)
        ]

    def _delete(self, path: Path, why: str) -> None:
        shutil.rmtree(path.rename(self._directory / f"{_DELETING}{path.name}"), ignore_errors=True)
        line = f"Deleted {path}: {why}"
        self._log(line)
        with suppress(OSError), (self._directory / DELETION_LOG).open("a", encoding="utf-8") as log:
            log.write(f"{datetime.now().astimezone().isoformat(timespec='seconds')} {line}\n")


def _eviction_order(free: list[_Own], bundles: list[_Own]) -> Iterator[_Own]:
    """Healthy captures, then always one of the commonest reason: its repeats first, and each oldest first.

    A bundle with several reasons counts under its rarest. To make room for a healthy capture only others of those go,
    and for a repeat only those, other repeats and bundles of a commoner reason.
    """
    yield from (bundle for bundle in free if bundle.healthy)
    if not free or (newest := bundles[-1]).healthy:
        return
    counts = Counter(reason for bundle in bundles for reason in bundle.reasons)
    queues: dict[frozenset[str], list[_Own]] = {}
    for bundle in sorted((bundle for bundle in free if not bundle.healthy), key=lambda bundle: not bundle.repeat):
        queues.setdefault(bundle.reasons, []).append(bundle)

    def commonness(bundle: _Own) -> int:
        return min(counts[reason] for reason in bundle.reasons)

    while heads := [
        queue[0]
        for queue in queues.values()
        if queue and (queue[0].repeat or not newest.repeat or commonness(queue[0]) > commonness(newest))
    ]:
        chosen = min(heads, key=lambda bundle: (-commonness(bundle), not bundle.repeat, bundle.path))
        counts.subtract(chosen.reasons)
        yield queues[chosen.reasons].pop(0)


def _is_untouched(bundle: Path) -> bool:
    """A file that someone has put into a bundle's directory is not ours to delete."""
    return set(os.listdir(bundle)) <= MAX_BYTES.keys()


def _size_bytes(directory: Path) -> int:
    return sum(path.lstat().st_size for path in directory.rglob("*") if path.is_file())
