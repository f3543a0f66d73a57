"""Commits evidence as a bundle, which appears whole or not at all."""

from __future__ import annotations

import os
import secrets
import shutil
from pathlib import Path

from g1_common.files import OutputExistsError, sync
from g1_flight_recorder.bundle.bag import metadata_text, write_mcap
from g1_flight_recorder.bundle.describe import describe
from g1_flight_recorder.bundle.evidence import Evidence
from g1_flight_recorder.bundle.files import (
    DIRECTORY_MODE,
    FILE_MODE,
    MANIFEST,
    MCAP,
    METADATA,
    SUMS,
    file_record,
    sums_text,
)
from g1_flight_recorder.bundle.verdict import failing_gates

STAGING_PREFIX = ".staging-"


def commit(evidence: Evidence, output_dir: Path) -> Path:
    """Write `<output_dir>/<incident_id>`: staged under a hidden name, synced, then renamed.

    Raises:
        OutputExistsError: That bundle exists. It is left as it is.
        OSError: The disk refused. Nothing is left behind.
    """
    final = output_dir / evidence.incident.incident_id
    if os.path.lexists(final):
        raise OutputExistsError(final)
    staging = output_dir / f"{STAGING_PREFIX}{final.name}-{secrets.token_hex(4)}"
    try:
        staging.mkdir(DIRECTORY_MODE, parents=True)
        _write_files(evidence, staging)
        for path in staging.iterdir():
            path.chmod(FILE_MODE)
            sync(path)
        sync(staging)
        staging.rename(final)  # This fails if a bundle has appeared there meanwhile: it is never empty.
        sync(output_dir)
    finally:
        shutil.rmtree(staging, ignore_errors=True)
    return final


def _write_files(evidence: Evidence, directory: Path) -> None:
    write_mcap(evidence, directory / MCAP)
    (directory / METADATA).write_text(metadata_text(evidence), encoding="utf-8")
    files = [file_record(directory / MCAP), file_record(directory / METADATA)]
    manifest = describe(evidence, files)
    manifest.failed_gates = failing_gates(evidence, manifest)
    (directory / MANIFEST).write_text(manifest.model_dump_json(indent=2) + "\n", encoding="utf-8")
    (directory / SUMS).write_text(sums_text([*files, file_record(directory / MANIFEST)]), encoding="ascii")
