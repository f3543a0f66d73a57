"""The healthy ranges of reference runs (`--baseline`). Only the ranges are kept, so any number fits in memory."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from g1_flight_recorder.analysis.derived import Array, column_names, table
from g1_flight_recorder.analysis.onsets import healthy, judge
from g1_flight_recorder.analysis.onsets.rules import RULE, RULES, users_rules
from g1_flight_recorder.analysis.reading import Reading
from g1_flight_recorder.bundle import Bundle
from g1_flight_recorder.bundle.incident import MANUAL
from g1_flight_recorder.profile import Profile

Bundles = Bundle | str | Path | Sequence[Bundle | str | Path]

# What leads to a fall shows about this long before the tilt does.
BEFORE_FALL_NS = 500_000_000


class Baselines(NamedTuple):
    """By kind of onset and column, the least and the greatest healthy value. `notes` say what was left out."""

    ranges: dict[str, dict[str, Array]]
    notes: list[str]


NO_BASELINES = Baselines({}, [])


def read_baselines(
    bundles: Bundles,
    profile: Profile | None = None,
    *,
    include_sensitive: bool = False,
    deploy: str | Path | None = None,
    terms: Sequence[Path] = (),
) -> Baselines:
    """The ranges of these bundles, which are read one at a time. One may stand alone."""
    found = Baselines({}, [])
    for bundle in [bundles] if isinstance(bundles, (Bundle, str, Path)) else bundles:
        _add(found, Reading(bundle, include_sensitive=include_sensitive, deploy=deploy, terms=terms), profile)
    return found


def _add(found: Baselines, reading: Reading, profile: Profile | None) -> None:
    profile = profile or reading.manifest.profile
    trouble, clear_until_ns = _trouble(reading, profile)
    if trouble:
        usable = healthy.until_ns(reading, profile, healthy.begins_ns(reading)) <= clear_until_ns
        used = "only its start is used" if usable else "it is not used"
        found.notes.append(f"The reference run {reading.manifest.incident_id} {trouble}, so {used}.")
        if not usable:
            return
    for rule in (*RULES, *users_rules(reading, profile, has_baseline=True)):
        with reading.attempt(rule.kind):
            if signal := judge.judged_signal(rule, reading):
                ends = judge.extent(healthy.start_of(signal, reading, profile) if trouble else table(signal))
                ranges = found.ranges.setdefault(rule.kind, {})
                for label, own in zip(column_names(signal), ends.T, strict=True):
                    ranges[label] = judge.extent(np.append(ranges.get(label, own), own)[:, None])[:, 0]


def _trouble(reading: Reading, profile: Profile) -> tuple[str | None, float]:
    """Why a bundle is not healthy as a whole, if it isn't, and up to when it may have been."""
    manifest, fall = reading.manifest, reading.bundle.fall
    mismatches = judge.find_onsets(RULE["torque_mismatch"], reading, profile, {}) or []
    until_ns = min((onset.moment.time_ns for onset in mismatches), default=np.inf)
    if fall.fell:
        return "shows a fall", min(until_ns, -np.inf if fall.began_ns is None else fall.began_ns - BEFORE_FALL_NS)
    if mismatches:
        return "shows a motor that doesn't follow its commands", until_ns
    ended_an_episode = manifest.origin.kind == "embedded" and manifest.trigger.first_reason != MANUAL
    asked_for = not manifest.trigger.healthy and (manifest.trigger.guard_bits or ended_an_episode)
    return "is an incident" if asked_for else None, np.inf
