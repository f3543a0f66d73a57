"""Packs bundles into a .zip, and unpacks a .zip, once, into the user's cache. It may have come from a stranger."""

from __future__ import annotations

import os
import shutil
import stat
import tempfile
import time
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath

from g1_common.errors import G1Error
from g1_common.files import atomic_file, sha256_file
from g1_flight_recorder.resources import user_cache

MAX_MEMBERS = 20_000
MAX_UNPACKED_BYTES = 16 << 30
# Bundles are compressed already, and weights hardly shrink.
MAX_RATIO, ALWAYS_ALLOWED_BYTES = 100, 64 << 20
KEPT_S = 7 * 86400
_UNPACKED, _FILES, _ORIGIN = "unpacked", "files", "origin"


class ArchiveError(G1Error):
    """A .zip is damaged, or is refused."""


def is_zip(path: Path) -> bool:
    """Whether a path names a .zip file."""
    return path.suffix.lower() == ".zip" and path.is_file()


def holds_a_file(archive: Path, name: str) -> bool:
    """Whether a .zip has a file of this name in some folder. Nothing is unpacked."""
    try:
        with zipfile.ZipFile(archive) as opened:
            return any(PurePosixPath(member).name == name for member in opened.namelist())
    except (zipfile.BadZipFile, OSError, RuntimeError, ValueError) as error:
        raise ArchiveError(f"{archive} can't be read: {error}") from None


@contextmanager
def folder_to_pack(out: Path) -> Iterator[Path]:
    """A folder to fill, which becomes `out`. If that names a .zip, it appears whole and replaces nothing."""
    if out.suffix.lower() != ".zip":
        yield out
        return
    with atomic_file(out) as staged, tempfile.TemporaryDirectory(prefix=".pack-", dir=staged.parent) as scratch:
        yield Path(scratch)
        with zipfile.ZipFile(staged, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
            for file in sorted(file for file in Path(scratch).rglob("*") if file.is_file()):
                archive.write(file, file.relative_to(scratch))


def unpacked(archive: Path) -> Path:
    """The folder that holds a .zip's files. It is removed when it has not been used for a week."""
    store = user_cache() / _UNPACKED
    store.mkdir(0o700, parents=True, exist_ok=True)
    final = store / sha256_file(archive)[:32]
    if not final.exists():
        for old in store.iterdir():
            with suppress(OSError):
                if time.time() - old.stat().st_mtime > KEPT_S:
                    shutil.rmtree(old)
        staging = Path(tempfile.mkdtemp(prefix=".staging-", dir=store))
        try:
            _unpack(archive, staging / _FILES)
            with suppress(OSError):  # Another process has just done the same.
                staging.rename(final)
        finally:
            shutil.rmtree(staging, ignore_errors=True)
    (final / _ORIGIN).write_bytes(os.fsencode(archive.resolve()))
    os.utime(final)
    return final / _FILES


def archive_of(bundle: Path) -> Path | None:
    """The .zip that a bundle was last unpacked from, or None if it was not."""
    store, bundle = user_cache() / _UNPACKED, bundle.resolve()
    if not bundle.is_relative_to(store):
        return None
    return Path(os.fsdecode((store / bundle.relative_to(store).parts[0] / _ORIGIN).read_bytes()))


def _unpack(archive: Path, folder: Path) -> None:
    folder.mkdir()
    try:
        with zipfile.ZipFile(archive) as opened:
            members = [
                each for each in opened.infolist() if not (each.is_dir() or each.filename.startswith("__MACOSX"))
            ]
            _check(archive, members, shutil.disk_usage(folder).free)
            for member in members:
                (path := folder / member.filename).parent.mkdir(parents=True, exist_ok=True)
                with opened.open(member) as source, path.open("xb") as copy:  # It gives at most the stated size.
                    shutil.copyfileobj(source, copy, 1 << 20)
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError) as error:
        raise ArchiveError(f"{archive} can't be unpacked: {error}") from None


def _check(archive: Path, members: list[zipfile.ZipInfo], free_bytes: int) -> None:
    if len(members) > MAX_MEMBERS:
        raise ArchiveError(f"{archive} holds {len(members)} files, and at most {MAX_MEMBERS} are unpacked.")
    size_bytes = sum(member.file_size for member in members)
    limit_bytes = min(max(MAX_RATIO * archive.stat().st_size, ALWAYS_ALLOWED_BYTES), MAX_UNPACKED_BYTES, free_bytes)
    if size_bytes > limit_bytes:
        raise ArchiveError(
            f"{archive} would unpack to {size_bytes} bytes, and at most {limit_bytes} are allowed for it. "
            "If you trust it, unpack it yourself."
        )
    for member in members:
        name = PurePosixPath(member.filename)
        if name.is_absolute() or ".." in name.parts or stat.S_ISLNK(member.external_attr >> 16):
            raise ArchiveError(f"{archive} holds {member.filename[:200]!r}, which is a link or lies outside it.")
        # Python reads the other methods without a limit on memory.
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise ArchiveError(f"{archive} is compressed with a method other than deflate. Unpack it yourself.")
