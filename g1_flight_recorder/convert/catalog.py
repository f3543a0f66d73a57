"""A bundle's entry for a data registry: where it is and what it is, with none of its data."""

from __future__ import annotations

from typing import Any
from urllib.parse import quote

from g1_common.files import sha256_file
from g1_flight_recorder.bundle import Bundle
from g1_flight_recorder.bundle.files import MANIFEST, DamagedFileError, file_problems

CATALOG_VERSION = 1


def catalog_entry(bundle: Bundle, uri_prefix: str | None = None) -> dict[str, Any]:
    """The entry. Its `sha256` is the manifest's, which holds the hashes of the other files.

    Raises:
        DamagedFileError: A file differs from its hash. A registry must not vouch for that.
    """
    manifest, path = bundle.manifest, bundle.path.resolve()
    if problems := file_problems(bundle.path, manifest):
        raise DamagedFileError(f"{bundle.path}: {'; '.join(problems)}")
    identity = manifest.identity
    return {
        "catalog_version": CATALOG_VERSION,
        "incident_id": manifest.incident_id,
        "uri": f"{uri_prefix.removesuffix('/')}/{quote(path.name)}" if uri_prefix else path.as_uri(),
        "sha256": sha256_file(path / MANIFEST),
        "files": [file.model_dump() for file in manifest.files],
        "schema": {
            "format_version": manifest.format_version,
            "channels": {c.topic: {"type": c.type, "sha256": c.schema_sha256} for c in manifest.channels},
        },
        "source_revision": (identity and identity.source_revision) or None,
        "checkpoints": list(dict.fromkeys(p.checkpoint_sha256 for p in (identity.policies if identity else ()))),
        "robot": manifest.robot.name,
        "time": manifest.trigger.wall_time,
        "first_reason": manifest.trigger.first_reason,
        "status": manifest.status,
        "origin": manifest.origin.kind,
        "sensitive": any(channel.sensitive and channel.count for channel in manifest.channels),
    }
