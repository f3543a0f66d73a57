"""The four files of a bundle: their names, their limits and their hashes.

A bundle may come from a stranger. Only these four names are ever opened, whatever its manifest says.
"""

from __future__ import annotations

import json
import os
import re
import stat
from pathlib import Path

from pydantic import ValidationError

from g1_common.errors import G1Error
from g1_common.files import sha256_file
from g1_flight_recorder.bundle.manifest import FORMAT_VERSION, FileRecord, Manifest

MCAP = "incident.mcap"
METADATA = "metadata.yaml"
MANIFEST = "manifest.json"
SUMS = "SHA256SUMS"
MAX_BYTES = {MCAP: 8 << 30, METADATA: 16 << 20, MANIFEST: 64 << 20, SUMS: 4096}


class BundleError(G1Error):
    """A path is not a bundle that can be read."""


class DamagedFileError(BundleError):
    """A file of a bundle is missing or is not what it should be. The message starts with the file's name."""


def is_bundle(directory: Path) -> bool:
    """Whether a folder is a bundle, or what is left of one. Other programs write files named manifest.json too."""
    if os.path.lexists(directory / MCAP):
        return True
    named = re.fullmatch(r"\d{8}T\d{6}\.\d{3}Z-[0-9a-f]{4}", directory.name) and directory.is_dir()
    return bool(named) or all(os.path.lexists(directory / name) for name in (MANIFEST, SUMS))


def bundle_dir(path: str | Path) -> Path:
    """The bundle that `path` is, or is a file of."""
    path = Path(path).expanduser()
    directory = path.parent if path.name in MAX_BYTES and not path.is_dir() else path
    if not directory.is_dir():
        raise BundleError(f"{path} is not a directory. Give a bundle, such as incidents/<incident id>")
    if not (is_bundle(directory) or any((directory / name).exists() for name in (MANIFEST, SUMS))):
        inside = sorted(found.parent for found in directory.glob(f"[!.]*/{MANIFEST}"))
        hint = f" It holds {len(inside)}; the newest is {inside[-1]}" if inside else ""
        raise BundleError(f"{path} is not an incident bundle: it has no {MANIFEST}.{hint}")
    return directory


def checked_path(directory: Path, name: str) -> Path:
    """One of the four files, if it is a plain file within its size limit."""
    try:
        status = (directory / name).lstat()
    except FileNotFoundError:
        raise DamagedFileError(f"{name} is missing from {directory}") from None
    if not stat.S_ISREG(status.st_mode):
        raise DamagedFileError(f"{name} in {directory} is a link or otherwise not a plain file")
    if status.st_size > MAX_BYTES[name]:
        raise BundleError(f"{name} in {directory} has {status.st_size} bytes, and at most {MAX_BYTES[name]} are read")
    return directory / name


def read_manifest(directory: Path) -> Manifest:
    """A bundle's manifest. A newer format is refused by its number."""
    try:
        document = json.loads(checked_path(directory, MANIFEST).read_bytes())
        version = document.get("format_version") if isinstance(document, dict) else None
        if isinstance(version, int) and version > FORMAT_VERSION:
            raise BundleError(
                f"{directory} has format_version {version}, and this release reads up to {FORMAT_VERSION}. "
                "Upgrade g1_flight_recorder."
            )
        return Manifest.model_validate(document)
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"])) or "top level"
        raise DamagedFileError(f"{MANIFEST} in {directory} is not valid at {place}: {first['msg']}") from None
    except (ValueError, RecursionError) as error:
        raise DamagedFileError(f"{MANIFEST} in {directory} is not JSON: {error}") from None


def file_record(path: Path) -> FileRecord:
    """A file's name, size and hash."""
    return FileRecord(name=path.name, bytes=path.stat().st_size, sha256=sha256_file(path))


def sums_text(records: list[FileRecord]) -> str:
    """The content of SHA256SUMS."""
    return "".join(f"{record.sha256}  {record.name}\n" for record in records)


def file_problems(directory: Path, manifest: Manifest | None) -> list[str]:
    """Every way in which the files differ from SHA256SUMS and from the manifest."""
    problems, actual, sums = [], {}, None
    for name in MAX_BYTES:
        try:
            path = checked_path(directory, name)
        except DamagedFileError as error:
            problems.append(str(error))
            continue
        if name == SUMS:
            sums = path.read_text(encoding="ascii", errors="replace")
        else:
            actual[name] = file_record(path)
    listed = {record.name: record for record in manifest.files} if manifest else {}
    if manifest and sorted(record.name for record in manifest.files) != [MCAP, METADATA]:
        problems.append(f"{MANIFEST} must list exactly the files {MCAP} and {METADATA}")
    summed = {}
    if sums is not None:
        lines = [re.fullmatch(r"([0-9a-f]{64}) [ *](.+)", line) for line in sums.splitlines()]
        summed = {line[2]: line[1] for line in lines if line}
        if len(lines) != 3 or summed.keys() != {MCAP, METADATA, MANIFEST}:
            problems.append(f"{SUMS} must have one line for each of the other three files")
    for name, record in actual.items():
        if name in listed and listed[name].bytes != record.bytes:
            problems.append(f"{name} has {record.bytes} bytes, and the manifest says {listed[name].bytes}")
        elif name in listed and listed[name].sha256 != record.sha256:
            problems.append(f"{name} differs from its hash in the manifest")
        elif summed.get(name, record.sha256) != record.sha256:
            problems.append(f"{name} differs from its hash in {SUMS}")
    return problems
