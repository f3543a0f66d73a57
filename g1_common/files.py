"""Hashes, and writes that appear whole or not at all."""

from __future__ import annotations

import hashlib
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from g1_common.errors import G1Error


class OutputExistsError(G1Error):
    """A write would replace something."""

    def __str__(self) -> str:
        return f"{self.args[0]} already exists. Choose another name, or remove it first."


def sha256_file(path: Path) -> str:
    """The file's SHA-256 in hex."""
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()


def sync(path: Path) -> None:
    """Flush a file, or a directory's entries, to the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def atomic_file(path: Path, *, overwrite: bool = False, durable: bool = True) -> Iterator[Path]:
    """Yield a hidden path to write to, and give it the name `path` if the block succeeds.

    Args:
        path: The final name. Missing parent directories are made, once the block has succeeded.
        overwrite: Whether an existing file may be replaced.
        durable: Whether to sync, so that the file survives a power cut.

    Raises:
        OutputExistsError: `path` exists and `overwrite` is false.
    """
    if not overwrite and os.path.lexists(path):
        raise OutputExistsError(path)
    existing = next(parent for parent in path.absolute().parents if parent.exists())
    staged = existing / f".{secrets.token_hex(4)}.partial{path.suffix}"
    try:
        yield staged
        if durable:
            sync(staged)
        if not overwrite and os.path.lexists(path):
            raise OutputExistsError(path)
        path.parent.mkdir(parents=True, exist_ok=True)
        staged.replace(path)
        if durable:
            sync(path.parent)
    finally:
        staged.unlink(missing_ok=True)
