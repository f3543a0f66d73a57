"""Names a cut incident by what it holds, so that cutting it again finds the same bundle."""

from __future__ import annotations

import hashlib
import json
import os
from contextlib import suppress
from pathlib import Path

from g1_flight_recorder.bundle import BundleError, open_bundle
from g1_flight_recorder.bundle.deploy_link import link_deployment
from g1_flight_recorder.bundle.evidence import Evidence
from g1_flight_recorder.bundle.files import file_problems
from g1_flight_recorder.bundle.ids import IdSource
from g1_flight_recorder.bundle.writer import commit

SUFFIX_CHARS = 4


def save(evidence: Evidence, out: Path) -> tuple[Path, bool]:
    """The incident's bundle, and whether it was there already. A deployment that is given replaces its earlier one."""
    path, existed = _find_or_commit(evidence, out)
    if sha256 := evidence.incident.run.profile.deploy_sha256:
        link_deployment(path, sha256)
    return path, existed


def _find_or_commit(evidence: Evidence, out: Path) -> tuple[Path, bool]:
    """A damaged bundle is left as it is, and not used."""
    incident, digest = evidence.incident, _digest(evidence)
    remark = f"Cutting the same bag again finds this bundle by its checksum, {digest}."
    incident.remarks.append(remark)
    moment = IdSource().next(incident.t0_ns + incident.run.log_offset_ns)[:-SUFFIX_CHARS]
    for start in range(len(digest) - SUFFIX_CHARS):
        incident.incident_id = moment + digest[start : start + SUFFIX_CHARS]
        if not os.path.lexists(path := out / incident.incident_id):
            break
        with suppress(BundleError, OSError):
            manifest = open_bundle(path).manifest
            if remark in manifest.remarks and not file_problems(path, manifest):
                return path, True
    return commit(evidence, out), False


def _digest(evidence: Evidence) -> str:
    """It leaves out where the bag lies, how it is stored, and which deployment it was cut with."""
    incident = evidence.incident
    about = [
        [reason.model_dump(mode="json") for reason in incident.reasons],
        incident.run.profile.model_dump(mode="json", exclude={"deploy", "deploy_sha256"}),
        {topic: bool(track.source) for topic, track in evidence.tracks.items()},
    ]
    digest = hashlib.sha256(json.dumps(about).encode())
    for track in evidence.tracks.values():
        digest.update(track.window_ns.tobytes())
        for payload in track.payloads:
            digest.update(payload)
    return digest.hexdigest()[:32]
