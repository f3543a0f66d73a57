"""Finds the files of a recording, and opens each by what it holds."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path
from tempfile import mkdtemp

import yaml
import zstandard

from g1_flight_recorder.bundle.archive import is_zip
from g1_flight_recorder.bundle.files import BAG_FILE, MANIFEST, MCAP, METADATA, is_bundle
from g1_flight_recorder.convert.bags import mcap_file, sqlite_file
from g1_flight_recorder.convert.bags.storage import BagError, BagFile

ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
MAX_METADATA_BYTES = 16 << 20

_WHAT_TO_GIVE = "Give a bag's directory, an .mcap file or a .db3 file."


def is_bag(path: str | Path) -> bool:
    """Whether a path names a recording. A bundle can be cut too, but doesn't count as one here."""
    path = Path(path).expanduser()
    folder = path if path.is_dir() else path.parent
    if (folder / MANIFEST).exists() and (folder / MCAP).exists():
        return False
    return bool(_inside(folder)) if path.is_dir() or path.name == METADATA else bool(BAG_FILE.fullmatch(path.name))


def split_place(name: str) -> tuple[str, int]:
    """rosbag2 names the files of a split recording NAME_0, NAME_1 and so on. This gives NAME and the number, or -2."""
    match = BAG_FILE.fullmatch(name)
    return (match[1], int(match[2])) if match and match[2] else (name, -2)


def find_files(path: Path, notes: list[str]) -> tuple[list[Path], set[str]]:
    """A recording's files, and the names of those that its metadata.yaml lists.

    A recorder that is killed leaves that list empty or unfinished, so every file in the folder is read.
    """
    if not path.exists():
        raise BagError(f"{path} doesn't exist. {_WHAT_TO_GIVE}")
    if is_zip(path):
        raise BagError(f"{path} is a .zip. Unpack it if it holds a bag. `g1-incident diagnose` opens zipped bundles.")
    if not path.is_dir():
        return [path], set()
    if not (files := _inside(path)):
        below = sorted(folder.name for folder in path.iterdir() if folder.is_dir() and _inside(folder))
        if below and all(is_bundle(path / name) for name in below):
            raise BagError(f"{path} holds bundles, which need no cutting. Run `g1-incident summary {path}`.")
        hint = f"It holds {len(below)} bag(s); give one, such as {path / below[-1]}." if below else _WHAT_TO_GIVE
        raise BagError(f"{path} is not a ROS 2 bag. {hint}")
    listed, present = _listed(path / METADATA), {file.name.removesuffix(".zstd"): file.name for file in files}
    if missing := sorted(listed - present.keys()):
        notes.append(f"{METADATA} lists {', '.join(missing)}, which the directory lacks.")
    if listed and (others := sorted(present.keys() - listed)):
        notes.append(f"{METADATA} doesn't list {', '.join(others)}. Every file in the directory was read.")
    return files, {file.name for file in files if file.name.removesuffix(".zstd") in listed}


def open_file(path: Path, scratch: Path) -> BagFile:
    """Index one file. One that is compressed as a whole is first unpacked into `scratch`. Raises BagError."""
    name, whole = path.name, True
    if _head(path).startswith(ZSTD_MAGIC):
        path, whole = _unpacked(path, Path(mkdtemp(dir=scratch), "unpacked"))
    head = _head(path)
    if head.startswith(mcap_file.MAGIC):
        file: BagFile = mcap_file.McapFile(path, name)
    elif head == sqlite_file.MAGIC:
        file = sqlite_file.SqliteFile(path, name, scratch)
    elif head.startswith(b"#ROSBAG"):
        raise BagError("it is a ROS 1 bag. Convert it with `rosbags-convert`")
    else:
        raise BagError("it is neither MCAP nor SQLite" if head else "it is empty")
    file.closed &= whole
    return file


def _inside(folder: Path) -> list[Path]:
    files = (file for file in folder.glob("*") if BAG_FILE.fullmatch(file.name) and file.is_file())
    return sorted(files, key=lambda file: (split_place(file.name), file.name))


def _listed(metadata: Path) -> set[str]:
    with suppress(OSError, yaml.YAMLError, ValueError, TypeError, KeyError, RecursionError):
        if metadata.is_file() and metadata.stat().st_size <= MAX_METADATA_BYTES:
            names = yaml.safe_load(metadata.read_bytes())["rosbag2_bagfile_information"]["relative_file_paths"]
            # Foxy puts the bag's own directory in front.
            return {Path(name.replace("\\", "/")).name.removesuffix(".zstd") for name in names if isinstance(name, str)}
    return set()


def _head(path: Path) -> bytes:
    if not path.is_file():
        raise BagError("it is not a plain file")
    with path.open("rb") as file:
        return file.read(len(sqlite_file.MAGIC))


def _unpacked(path: Path, plain: Path) -> tuple[Path, bool]:
    with path.open("rb") as source, plain.open("wb") as target:
        try:
            zstandard.ZstdDecompressor().copy_stream(source, target)
        except zstandard.ZstdError:
            return plain, False
    return plain, True
