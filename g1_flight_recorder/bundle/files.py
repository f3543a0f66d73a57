"""The four files of a bundle: their names, their limits and their hashes.

A bundle may come from a stranger. Only these four names are ever opened, whatever its manifest says.
"""

from __future__ import annotations

import json
import os
import re
import shlex
import stat
from collections.abc import Sequence
from pathlib import Path

from pydantic import ValidationError

from g1_common.errors import G1Error
from g1_common.files import sha256_file
from g1_flight_recorder.bundle.archive import ArchiveError, is_zip, unpacked
from g1_flight_recorder.bundle.ids import ID_PATTERN
from g1_flight_recorder.bundle.manifest import FORMAT_VERSION, FileRecord, Manifest

MCAP = "incident.mcap"
METADATA = "metadata.yaml"
MANIFEST = "manifest.json"
SUMS = "SHA256SUMS"
# A bundle can show a lab and the people in it, so it is for its owner and group alone.
DIRECTORY_MODE = 0o750
FILE_MODE = 0o640
MAX_BYTES = {MCAP: 8 << 30, METADATA: 16 << 20, MANIFEST: 64 << 20, SUMS: 4096}
BAG_FILE = re.compile(r"(?!\._)(.*?)(?:_(\d{1,9}))?\.(?:mcap|db3)(?:\.zstd?)?", re.IGNORECASE | re.DOTALL)


class BundleError(G1Error):
    """A path is not a bundle that can be read."""


class DamagedFileError(BundleError):
    """A file of a bundle is missing or is not what it should be. The message starts with the file's name."""


def is_bundle(directory: Path) -> bool:
    """Whether a folder is a bundle, or what is left of one. Other programs write files named manifest.json too."""
    if os.path.lexists(directory / MCAP):
        return True
    named = ID_PATTERN.fullmatch(directory.name) and directory.is_dir()
    return bool(named) or all(os.path.lexists(directory / name) for name in (MANIFEST, SUMS))


def bags_in(folder: Path) -> list[Path]:
    """The recordings in a folder that is no bundle: the folder itself if rosbag2 wrote it, or else its bag files."""
    files = sorted(file for file in folder.glob("[!.]*") if BAG_FILE.fullmatch(file.name) and file.is_file())
    is_one = (folder / METADATA).exists() or any(file.name.startswith(f"{folder.name}_0.") for file in files)
    return [folder] if files and is_one else files


def bag_advice(bags: Sequence[Path]) -> str:
    """What to do with bags that were given in place of bundles."""
    bag = shlex.quote(str(bags[0]))
    return f"`g1-incident cut {bag}` makes bundles of a bag, and `g1-incident diagnose {bag}` cuts and diagnoses it."


def refuse_a_bag(path: Path) -> None:
    """Raise BundleError if a path that is no bundle is a bag."""
    if bags_in(path) == [path] or (path.is_file() and BAG_FILE.fullmatch(path.name)):
        raise BundleError(f"{path} is a bag, not a bundle. {bag_advice([path])}")


def bundles_in_zip(path: Path) -> list[Path]:
    """The bundles in a .zip, unpacked, oldest first. There is at least one."""
    try:
        found = {file.parent for file in unpacked(path).rglob(MCAP) if not file.parent.parent.name.startswith(".")}
    except ArchiveError as error:
        raise BundleError(str(error)) from None
    if not found:
        raise BundleError(f"{path} holds no bundle. Give a .zip that `g1-incident export --with-policy` made.")
    return sorted(found, key=lambda bundle: (bundle.name, bundle))


def bundle_dir(path: str | Path) -> Path:
    """The bundle that `path` is, is a file of, or is a .zip of."""
    path = Path(path).expanduser()
    if is_zip(path):
        if len(inside := bundles_in_zip(path)) > 1:
            raise BundleError(f"{path} holds {len(inside)} bundles. Give one of them, such as {inside[-1]}")
        return inside[0]
    directory = path.parent if path.name in MAX_BYTES and not path.is_dir() else path
    if not is_bundle(directory):
        refuse_a_bag(directory)
    if not directory.is_dir():
        raise BundleError(f"{path} is not a directory. Give a bundle, such as incidents/<incident id>")
    if not (is_bundle(directory) or any((directory / name).exists() for name in (MANIFEST, SUMS))):
        inside = sorted(found.parent for found in directory.glob(f"[!.]*/{MANIFEST}"))
        hint = f" It holds {len(inside)} bundle(s); the newest is {inside[-1]}" if inside else ""
        if not inside and (bags := bags_in(directory)):
            hint = f" {bag_advice(bags)}"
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
