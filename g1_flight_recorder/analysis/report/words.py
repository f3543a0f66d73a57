"""The manifest's and the timeline's findings, in the page's words."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from g1_common.errors import G1Error
from g1_flight_recorder.analysis.onsets.onset import Onset
from g1_flight_recorder.analysis.onsets.rules import RULE
from g1_flight_recorder.analysis.reading import Reading
from g1_flight_recorder.analysis.report.traces import Traces
from g1_flight_recorder.bundle.labels import NO_CAUSE, label_of
from g1_flight_recorder.bundle.manifest import ChannelRecord, Manifest
from g1_flight_recorder.bundle.verdict import Verdict
from g1_flight_recorder.signals.inferred_ack import infer_acks

PARITY = "offline_parity"


class Card(NamedTuple):
    """A fact on the first screen. `mood` is good, warn, bad or plain."""

    mood: str
    title: str
    detail: str


class OnsetRow(NamedTuple):
    """An onset as the page names it.

    Attributes:
        joint: None if it is no one joint's.
        weight: From 0 to 1, how far it went past its threshold.
    """

    onset: Onset
    subject: str
    finding: str
    joint: str | None
    weight: float


def unbroken(text: str) -> str:
    """Text in which no line ends between a number and its unit."""
    return re.sub(r"(?<=\d) (?:N [ms]|m?s|m|N|Hz|rad|kg|%)(?!\w)", lambda unit: unit[0].replace(" ", "\xa0"), text)


def labelled(bundle: Path) -> str:
    """What a person recorded with `g1-incident label`, in sentences. Nothing if there is no label."""
    try:
        label = label_of(bundle)
    except G1Error as error:
        return str(error)
    said = [] if label.fell is None else ["The robot fell." if label.fell else "The robot did not fall."]
    if label.cause:
        where = f", at {label.joint}" if label.joint else ""
        said.append("Nothing was wrong." if label.cause == NO_CAUSE else f"The cause is {label.cause}{where}.")
    elif label.joint:
        said.append(f"The joint is {label.joint}.")
    return " ".join(filter(None, [*said, label.note]))


def missing(channel: ChannelRecord) -> int:
    """A channel's messages that should be there and are not, whether they were lost or never sent."""
    return max(sum(gap.missing for gap in channel.gaps), channel.lost or 0)


def is_unsound(verdict: Verdict) -> bool:
    """Whether the recording is at fault. If only parity fails, the recording is sound and another policy ran."""
    return any(name != PARITY for name in verdict.failed)


def recording_card(manifest: Manifest, verdict: Verdict) -> Card:
    """It is green only if the files are intact, the window is whole and no message is missing."""
    lacking = sorted((c for c in manifest.channels if missing(c)), key=missing, reverse=True)
    parts = [f"{channel.topic} lacks {missing(channel):,}" for channel in lacking[:2]]
    parts += [f"and the other channels lack {sum(map(missing, lacking[2:])):,}"] if lacking[2:] else []
    said = [", ".join(parts) + "."] if parts else []
    said += [] if manifest.status == "complete" else [f"The bundle is {manifest.status.replace('_', ' ')}."]
    passed = len(verdict.gates) - len(verdict.failed) - len(verdict.not_checked)
    failed, unchecked = ([name for name in each if name != PARITY] for each in (verdict.failed, verdict.not_checked))
    said += [f"The bundle fails {', '.join(failed)}." if failed else f"The bundle passes {passed} checks."]
    said += [f"Not checked: {', '.join(unchecked)}."] if unchecked else []
    said += ["The commands differ from the policy's."] if PARITY in verdict.failed else []
    said += ["The commands were not compared with the policy's."] if PARITY in verdict.not_checked else []
    detail = " ".join(said)
    if is_unsound(verdict):
        return Card("bad", "Fails its checks", detail)
    if total := sum(map(missing, lacking)):
        where = lacking[0].topic if len(lacking) == 1 else f"{len(lacking)} topics"
        return Card("warn", f"{total:,} message{'s' * (total > 1)} missing on {where}", detail)
    return (
        Card("good", "Intact, with no gaps", detail)
        if manifest.status == "complete"
        else Card("warn", "Ends early", detail)
    )


def fallback_card(manifest: Manifest, reading: Reading | None) -> Card:
    """Whether the fallback took effect, apart from whether the robot fell."""
    rollback = manifest.rollback
    if rollback.result == "not_attempted" or rollback.time_ns is None:
        return Card("plain", "None", rollback.detail)
    name = "Damping" if rollback.fallback == "damp" else "The baseline policy"
    began = f"It began at {(rollback.time_ns - manifest.window.t0_ns) / 1e9:+.2f} s".replace("-", "\u2212")
    began += " (inferred)" if rollback.inferred else ""
    if rollback.result in ("no_ack", "not_followed"):
        title = "was not followed" if rollback.result == "not_followed" else "was not acknowledged"
        return Card("bad", f"{name} {title}", f"{began}. {rollback.detail}")
    if rollback.result == "unknown":
        return Card("plain", f"{name}, outcome unknown", f"{began}. {rollback.detail}")
    if not (reading and (reading.recorded.source("ack") or infer_acks(reading.recorded))):
        return Card(
            "plain", f"{name} was ordered", f"{began}. Nothing shows whether the motors obeyed. {rollback.detail}"
        )
    if rollback.fallback == "damp":
        return Card("plain", "Damping took effect", f"{began}, and the motors went soft. {rollback.detail}")
    if rollback.result == "settled_upright":
        return Card("good", f"{name} kept the robot up", f"{began}. {rollback.detail}")
    return Card("bad", f"{name} did not steady the robot", f"{began}, and the motors obeyed. {rollback.detail}")


def guard_trips_s(manifest: Manifest, onsets: Sequence[Onset]) -> dict[str, float]:
    """When each guard first tripped. It may be in order again at the trigger and at the end."""
    stored = {name: guard.first_trip_ns for name, guard in manifest.guards.items() if guard.first_trip_ns is not None}
    trips_s = {name: (time_ns - manifest.window.t0_ns) / 1e9 for name, time_ns in stored.items()}
    return trips_s | {onset.subject: onset.time_s for onset in onsets if onset.kind == "guard"}


def onset_row(onset: Onset, reading: Reading, traces: Traces) -> OnsetRow:
    """No joint is singled out where several stopped being finite at once."""
    rule = RULE.get(onset.kind)
    if onset.value is not None and not math.isfinite(onset.value):
        name = rule.signal if rule else "raw_action" if onset.subject == "non_finite" else ""
        if name and (signal := reading.signal(name)):
            faults = traces.faults(signal)[abs(signal.time_ns - onset.moment.time_ns) < 10**7]
            count, width = int(faults.sum(axis=1).max(initial=0)), faults.shape[1]
            if count > 1:
                many = f"all {width}" if count == width else f"{count} of {width}"
                finding = f"{many} values of {name.replace('_', ' ')} were not finite"
                return OnsetRow(onset, "" if rule else onset.subject, finding, None, 1.0)
        return OnsetRow(onset, onset.subject, onset.finding, onset.joint, 1.0)
    weight = 0.0
    if onset.peak is not None and onset.threshold is not None:
        scale = max(abs(onset.threshold), (rule and rule.least_margin) or 0.01)
        weight = min(math.log10(1 + abs(onset.peak - onset.threshold) / scale), 1.0)
    return OnsetRow(onset, onset.subject, onset.finding, onset.joint, weight)
