"""Keeps each bundle's findings in the user's cache, under the hash of all that decides them."""

from __future__ import annotations

import hashlib
import json
import os
import shutil
import time
from collections.abc import Sequence
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

from g1_common.files import atomic_file, sha256_file
from g1_flight_recorder.analysis.summary.findings import Findings, GivenPolicy
from g1_flight_recorder.bundle.control_time import output_dir_of
from g1_flight_recorder.bundle.deploy_link import linked_sha256
from g1_flight_recorder.bundle.files import MAX_BYTES, DamagedFileError, file_problems, read_manifest
from g1_flight_recorder.bundle.known import content_id
from g1_flight_recorder.bundle.policy_store import DEPLOYMENT_DIR
from g1_flight_recorder.resources import share_dir, user_cache

KEPT_S = 30 * 86400
_OWN_MODULES = ("findings.py", "measures.py", "examine.py")
_EXTRAS = ("mujoco", "onnxruntime", "onnx", "torch")


class FindingsCache:
    """It may be deleted at any time. Where it can't be written, everything is worked out each time."""

    def __init__(self, given: Sequence[GivenPolicy], terms: Sequence[Path]) -> None:
        self._folder = user_cache() / "findings" / _code_id()
        self._options = [sorted(each.policy for each in given), sorted(map(sha256_file, terms))]
        with suppress(OSError):
            self._folder.mkdir(0o700, parents=True, exist_ok=True)
            os.utime(self._folder)
            for old in self._folder.parent.iterdir():
                if time.time() - old.stat().st_mtime > KEPT_S:
                    shutil.rmtree(old)

    def key_of(self, bundle: Path) -> str:
        """A bundle's files are checked against their hashes again only if the file system shows that they changed.

        Raises:
            BundleError: The bundle is damaged.
        """
        stamp = f"checked-{_hash([str(bundle.resolve()), [_stamp(bundle / name, deep=True) for name in MAX_BYTES]])}"
        if not (checked := self._read(stamp).split()):
            manifest = read_manifest(bundle)
            if problems := file_problems(bundle, manifest):
                raise DamagedFileError("; ".join(problems))
            self._write(
                stamp, " ".join(checked := [content_id(bundle), *filter(None, [manifest.profile.deploy_sha256])])
            )
        sha256 = linked_sha256(bundle) or "".join(checked[1:])
        is_kept = bool(sha256) and os.path.isdir(output_dir_of(bundle) / DEPLOYMENT_DIR / sha256)
        return _hash([checked[0], sha256, is_kept, self._options])

    def findings(self, key: str) -> Findings | None:
        """None if they have not been worked out yet."""
        try:
            return Findings.model_validate_json(self._read(key))
        except ValueError:
            return None

    def keep(self, key: str, findings: Findings) -> None:
        """Save a bundle's findings."""
        self._write(key, findings.model_dump_json())

    def last_report(self, key: str, bundle: Path) -> Path | None:
        """The report that was last written of this bundle in this place, if it is still as it was written."""
        with suppress(ValueError):
            path, stamp = json.loads(self._read(_report_name(key, bundle)))
            return Path(path) if _stamp(Path(path)) == stamp else None
        return None

    def note_report(self, key: str, bundle: Path, report: Path) -> None:
        """Remember where a report is."""
        self._write(_report_name(key, bundle), json.dumps([str(report.absolute()), _stamp(report)]))

    def _read(self, name: str) -> str:
        try:
            return (self._folder / name).read_text(encoding="utf-8", errors="replace")
        except OSError:
            return ""

    def _write(self, name: str, text: str) -> None:
        with suppress(OSError), atomic_file(self._folder / name, overwrite=True, durable=False) as staged:
            staged.write_text(text, encoding="utf-8")


def _report_name(key: str, bundle: Path) -> str:
    """A report holds commands with its bundle's path."""
    return f"report-{_hash([key, str(bundle.resolve())])}"


def _stamp(path: Path, *, deep: bool = False) -> list[int]:
    """`deep` adds what no program can set back."""
    try:
        status = path.lstat()
    except OSError:
        return []
    return [status.st_size, status.st_mtime_ns, *([status.st_ctime_ns, status.st_ino] if deep else [])]


def _hash(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:32]


def _code_id() -> str:
    """A change to the code or to the shipped robots, or another extra, may change any finding."""
    here = Path(__file__).parent
    package = here.parents[1]
    apart = {here, package / "cli", package / "nodes"}
    files = [file for file in package.rglob("*.py") if file.parent not in apart or file.name in _OWN_MODULES]
    files += (file for file in share_dir("config").rglob("*") if file.is_file())
    return _hash([sorted(map(sha256_file, files)), [find_spec(name) is not None for name in _EXTRAS]])[:16]
