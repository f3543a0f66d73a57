"""Keeps the policies that ran beside the bundles, as `.policies/<sha256>/<file name>`."""

from __future__ import annotations

import fcntl
import os
import secrets
import shutil
import weakref
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from g1_common.errors import G1Error
from g1_common.files import sync
from g1_flight_recorder.checkpoint import checkpoint_files, checkpoint_sha256

POLICY_DIR = ".policies"
DEPLOYMENT_DIR = ".deployments"


def policy_dir(output_dir: Path, sha256: str) -> Path:
    """Where the checkpoint or normaliser with this hash is kept. The hash may come from a stranger."""
    if len(sha256) != 64 or sha256.strip("0123456789abcdef"):
        raise G1Error(f"{sha256[:80]!r} is not a SHA-256 in lower-case hex")
    return output_dir / POLICY_DIR / sha256


def keep_policy(output_dir: Path, path: Path, sha256: str, allowed: Sequence[Path] | None = None) -> bool:
    """Copy a checkpoint, with its weight files, unless it is there already. Returns whether it was copied.

    Args:
        allowed: Where `path` may lie, if it was named by a message that anyone could have published.

    Raises:
        G1Error: It lies elsewhere, is missing, or doesn't have this hash.
    """
    final = policy_dir(output_dir, sha256)
    if final.exists():
        return False
    _check_allowed(path, allowed)
    files = checkpoint_files(path)
    staging = final.with_name(f".staging-{secrets.token_hex(4)}")
    try:
        for file in files:
            _check_allowed(file, allowed)
            copy = staging / file.relative_to(path.parent)
            copy.parent.mkdir(0o750, parents=True, exist_ok=True)
            sync(Path(shutil.copyfile(file, copy)))
        if (found := checkpoint_sha256(staging / path.name)) != sha256:
            raise G1Error(f"{path} has the hash {found}, and the run's identity says {sha256}")
        staging.rename(final)
    finally:
        shutil.rmtree(staging, ignore_errors=True)
    return True


class Hold:
    """Marks a kept policy as in use, for every process, for as long as this object lives."""

    def __init__(self, directory: Path) -> None:
        descriptor = os.open(directory, os.O_RDONLY)
        weakref.finalize(self, os.close, descriptor)
        with suppress(OSError):  # Some network file systems have no locks.
            fcntl.flock(descriptor, fcntl.LOCK_SH)


def is_held(directory: Path) -> bool:
    """Whether any recorder has a `Hold` on a kept policy."""
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    finally:
        os.close(descriptor)
    return False


def _check_allowed(path: Path, allowed: Sequence[Path] | None) -> None:
    if allowed is not None and not any(path.resolve().is_relative_to(root.expanduser().resolve()) for root in allowed):
        raise G1Error(f"{path} is in none of the profile's store.policy_dirs")
