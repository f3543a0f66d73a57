"""Which kept deployment a bundle stands for. A bundle never changes, so a later choice is noted beside it."""

from __future__ import annotations

import re
from pathlib import Path

from g1_common.files import atomic_file
from g1_flight_recorder.bundle.control_time import output_dir_of
from g1_flight_recorder.bundle.files import read_manifest
from g1_flight_recorder.bundle.policy_store import DEPLOYMENT_DIR


def linked_sha256(bundle: Path) -> str | None:
    """The hash of the deployment that overrules the manifest's. None if there is no link, or it holds no hash."""
    if not (path := _link_path(bundle)).is_file():
        return None
    with path.open(encoding="ascii", errors="replace") as file:
        text = file.read(100).strip()
    return text if re.fullmatch("[0-9a-f]{64}", text) else None


def link_deployment(bundle: Path, sha256: str) -> None:
    """From now on, the bundle stands for this kept deployment."""
    if read_manifest(bundle).profile.deploy_sha256 == sha256:
        _link_path(bundle).unlink(missing_ok=True)
        return
    with atomic_file(_link_path(bundle), overwrite=True) as staged:
        staged.write_text(f"{sha256}\n", encoding="ascii")


def _link_path(bundle: Path) -> Path:
    return output_dir_of(bundle) / DEPLOYMENT_DIR / f"{bundle.resolve().name}.txt"
