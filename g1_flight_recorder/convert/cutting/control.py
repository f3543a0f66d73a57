"""Saves how long a policy was in control in a bag, for the rates of a summary."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from g1_flight_recorder.bundle import Bundle, BundleError, open_bundle
from g1_flight_recorder.bundle.control_time import CONTROL_DIR, ControlLog, ControlSpan, span_at
from g1_flight_recorder.bundle.deploy_link import link_deployment
from g1_flight_recorder.bundle.ids import ID_PATTERN
from g1_flight_recorder.convert.bags.recordings import BagRecording
from g1_flight_recorder.profile import Profile

# Parity recognises the policy of a span with no incident from a sample of this length.
SAMPLE_S = 2.0
# Where the deployment is known, samples only show how the joints were in a good walk.
MAX_SAMPLES, MAX_SAMPLES_OF_A_KNOWN_POLICY = 50, 3


def control_log(
    recording: BagRecording, spans: Sequence[ControlSpan], profile: Profile, written: Iterable[Path], out: Path
) -> tuple[ControlLog, list[Bundle]]:
    """A recording's log, and the bundles and samples that this cut or an earlier one made of it.

    The log is named by what it holds, so cutting a bag again replaces it. The last deployment that was given holds for
    the log and for all of those bundles.
    """
    digest = hashlib.sha256("".join(span.model_dump_json() for span in spans).encode())
    log = ControlLog(kind="cut", run_id=digest.hexdigest()[:16], deploy_sha256=profile.deploy_sha256, spans=list(spans))
    bundles = {path.name: open_bundle(path) for path in written}
    with suppress(OSError, ValueError):
        earlier = ControlLog.model_validate_json(log.path_in(out).read_bytes())
        log.deploy_sha256 = log.deploy_sha256 or earlier.deploy_sha256
        for name in filter(ID_PATTERN.fullmatch, (each.incident_id for each in earlier.incidents)):
            for folder in (out, out / CONTROL_DIR):
                with suppress(BundleError, OSError):  # It is in the other folder, or was deleted.
                    bundles.setdefault(name, open_bundle(folder / name))
    for bundle in bundles.values():
        log.note(bundle.manifest, recording.origin_ns)
        if log.deploy_sha256 and (profile.deploy_sha256 or not bundle.deploy_sha256):
            link_deployment(bundle.path, log.deploy_sha256)
    return log, list(bundles.values())


def sample_times_ns(log: ControlLog, windows_ns: Sequence[tuple[int, int]]) -> list[int]:
    """Where samples end: in the longest spans that have no bundle, and outside the windows of all other bundles."""
    shown = [span_at(log.spans, each.time_ns) for each in log.incidents]
    free = [_longest_part(span, windows_ns) for span in log.spans if span not in shown]
    longest = sorted((part for part in free if part[1] - part[0] >= SAMPLE_S * 1e9), key=lambda part: part[0] - part[1])
    longest = longest[: MAX_SAMPLES_OF_A_KNOWN_POLICY if log.deploy_sha256 else MAX_SAMPLES]
    return [(start_ns + end_ns + round(SAMPLE_S * 1e9)) // 2 for start_ns, end_ns in longest]


def _longest_part(span: ControlSpan, windows_ns: Sequence[tuple[int, int]]) -> tuple[int, int]:
    parts, start_ns = [], span.start_ns
    for first_ns, last_ns in sorted(windows_ns):
        parts.append((start_ns, min(first_ns, span.end_ns)))
        start_ns = max(start_ns, last_ns)
    return max([*parts, (start_ns, span.end_ns)], key=lambda part: part[1] - part[0])
