"""Puts the root cause first, and each consequence under its cause."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from g1_flight_recorder.analysis.causes import detectors
from g1_flight_recorder.analysis.diagnosis.cause import CONFIDENCES, Cause


def rank(found: Sequence[Cause]) -> list[Cause]:
    """The causes that no other explains, the likeliest first."""
    ordered = sorted(found, key=lambda cause: (CONFIDENCES.index(cause.confidence), cause.start_s))
    roots: list[Cause] = []
    for cause in ordered:
        if not any(detectors()[root.name].explains(root, cause) for root in roots):
            roots = [root for root in roots if not detectors()[cause.name].explains(cause, root)] + [cause]
    return [
        replace(
            root, consequences=tuple(c for c in ordered if c not in roots and detectors()[root.name].explains(root, c))
        )
        for root in roots
    ]
