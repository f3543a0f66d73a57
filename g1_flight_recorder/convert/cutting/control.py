"""Saves how long a policy was in control in a bag, for the rates of a summary."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Sequence
from pathlib import Path

from g1_flight_recorder.bundle import open_bundle
from g1_flight_recorder.bundle.control_time import ControlLog, ControlSpan
from g1_flight_recorder.convert.bags.recordings import BagRecording
from g1_flight_recorder.profile import Profile

# Parity recognises the policy of a span with no incident from a sample of this length.
SAMPLE_S = 2.0
# Where the deployment is known, samples only show how the joints were in a good walk.
MAX_SAMPLES, MAX_SAMPLES_OF_A_KNOWN_POLICY = 50, 3


def control_log(
    recording: BagRecording, spans: Sequence[ControlSpan], profile: Profile, bundles: Iterable[Path]
) -> ControlLog:
    """It is named by what it holds, so cutting a bag again replaces it."""
    digest = hashlib.sha256("".join(span.model_dump_json() for span in spans).encode())
    log = ControlLog(kind="cut", run_id=digest.hexdigest()[:16], deploy_sha256=profile.deploy_sha256, spans=list(spans))
    for path in bundles:
        log.note(open_bundle(path).manifest, recording.origin_ns)
    return log


def sample_times_ns(log: ControlLog) -> list[int]:
    """Where samples end: in the middle of the longest spans that have no bundle."""
    unknown = [
        span
        for span in log.spans
        if span.end_ns - span.start_ns >= SAMPLE_S * 1e9
        if not any(span.start_ns <= each.time_ns <= span.end_ns for each in log.incidents)
    ]
    longest = sorted(unknown, key=lambda span: span.start_ns - span.end_ns)
    longest = longest[: MAX_SAMPLES_OF_A_KNOWN_POLICY if log.deploy_sha256 else MAX_SAMPLES]
    return [(span.start_ns + span.end_ns + round(SAMPLE_S * 1e9)) // 2 for span in longest]
