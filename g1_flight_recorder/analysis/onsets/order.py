"""An incident's onsets in order, and the same over several incidents."""

from __future__ import annotations

import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from g1_common.errors import name_some
from g1_flight_recorder.analysis.onsets import events, healthy, judge, motors
from g1_flight_recorder.analysis.onsets.baseline import NO_BASELINES, Baselines, Bundles, read_baselines
from g1_flight_recorder.analysis.onsets.onset import Onset
from g1_flight_recorder.analysis.onsets.rules import RULES, OnsetRule, group_of, users_rules
from g1_flight_recorder.analysis.reading import Reading
from g1_flight_recorder.bundle import Bundle
from g1_flight_recorder.profile import Profile
from g1_flight_recorder.robots import Robot

CAUTION = "Order is not cause: several signals may react to something that was not recorded."
LENGTHEN = "Lengthen pre_window_s in the profile, or cut's --pre, to see"
# An onset this soon after the healthy stretch may have begun inside it.
SOON_S = 0.1
JOINTS_SHOWN = 3

_BY_JOINT = {"motor_fault", *(rule.kind for rule in RULES if rule.each)}
# Of onsets at one time, what can cause the others comes first.
_ORDER = ("silence", "motor_fault", motors.NOT_FOLLOWED, *(rule.kind for rule in RULES))
_ONE_EACH = ("silence", "guard", "authority", "fallback")


@dataclass(frozen=True)
class Timeline:
    """What went wrong in one incident, and in which order.

    Attributes:
        onsets: By time. Use `Onset.precedes` to know whether two are really ordered.
        healthy_s: The stretch at the window's start that was taken as healthy, from the trigger.
        not_judged: The kinds of onset for which the bundle has no signal.
        notes: What a reader should know, in sentences.
    """

    incident_id: str
    first_reason: str
    onsets: list[Onset]
    healthy_s: tuple[float, float]
    not_judged: list[str]
    notes: list[str]

    def main_onsets(self) -> list[Onset]:
        """The onsets, with only the first few joints of each kind: in a fall nearly every joint has one."""
        counts: Counter[str] = Counter()
        shown = []
        for onset in self.onsets:
            counts[onset.kind] += 1
            if onset.kind not in _BY_JOINT or counts[onset.kind] <= JOINTS_SHOWN:
                shown.append(onset)
        return shown

    def as_json(self) -> dict[str, Any]:
        """What `timeline --json` prints."""
        onsets = [
            onset.as_json() | {"tied_with": [other.signal for other in self.onsets if onset.is_tied_with(other)]}
            for onset in self.onsets
        ]
        return vars(self) | {"onsets": onsets, "caution": CAUTION}


def timeline(
    bundle: Bundle | str | Path,
    *,
    baselines: Bundles = (),
    profile: Profile | None = None,
    include_sensitive: bool = False,
    deploy: str | Path | None = None,
) -> Timeline:
    """The first onset of each signal.

    Args:
        baselines: Healthy bundles to compare with. With none, the start of the window is taken as healthy.
        profile: Judge by its limits, not by those that the bundle was recorded with.
        include_sensitive: Read the channels that are marked sensitive too.
        deploy: The deployment that ran, so that its actions can be rebuilt from the commands and judged.
    """
    others = read_baselines(baselines, profile, include_sensitive=include_sensitive, deploy=deploy)
    return timeline_of(Reading(bundle, include_sensitive=include_sensitive, deploy=deploy), others, profile)


def timeline_of(reading: Reading, baselines: Baselines = NO_BASELINES, profile: Profile | None = None) -> Timeline:
    """`timeline` for bundles that are being read already."""
    profile = profile or reading.manifest.profile
    onsets: list[Onset] = []
    not_judged = []
    with reading.attempt("silence"):
        onsets += events.silences(reading, profile)
    for rule in (*RULES, *users_rules(reading, profile, has_baseline=bool(baselines.ranges))):
        with reading.attempt(rule.kind):
            found = judge.find_onsets(rule, reading, profile, baselines.ranges)
            onsets += found or []
            not_judged += [rule.kind] if found is None and not _is_spare(rule, reading.robot) else []
    for find in (motors.fault_codes, motors.broken_commands, events.guards, events.authority_changes, events.fallbacks):
        with reading.attempt(find.__name__):
            onsets += find(reading, profile)
    if all(onset.signal == "authority:granted" for onset in onsets):
        onsets = []  # A grant is worth knowing of only beside something that went wrong.
    onsets = sorted(motors.with_common_cause(onsets, reading), key=_place)
    from_ns = healthy.begins_ns(reading)
    healthy_s = (reading.seconds(from_ns), reading.seconds(healthy.until_ns(reading, profile, from_ns)))
    notes = [
        *_advice(onsets, healthy_s),
        *events.gap_notes(reading),
        *baselines.notes,
        *reading.notes,
        *reading.manifest.remarks,
    ]
    if reading.manifest.status != "complete":
        end_s = reading.seconds(reading.manifest.window.end_ns)
        notes.append(f"The bundle is {reading.manifest.status.replace('_', ' ')}: it ends at {end_s:+.3f} s.")
    if unknown := sorted(profile.onsets.joints.keys() - {*reading.manifest.robot.joint_order}):
        notes.append(f"onsets.joints names {', '.join(unknown)}, which this robot doesn't have.")
    return Timeline(
        reading.manifest.incident_id, reading.manifest.trigger.first_reason, onsets, healthy_s, not_judged, notes
    )


def _place(onset: Onset) -> tuple[float, int]:
    """What was already present began at an unknown time, before all else."""
    rank = _ORDER.index(onset.kind) if onset.kind in _ORDER else len(_ORDER)
    return -math.inf if onset.already_present else onset.time_s, rank


def _is_spare(rule: OnsetRule, robot: Robot | None) -> bool:
    """Whether nobody misses it: another rule covers it, or the robot has no such part."""
    if robot and rule.group and all(group_of(joint, robot) != rule.group for joint in robot.joint_names):
        return True
    if robot and rule.signal == "foot_gap" and robot.kinematics and len(robot.kinematics.feet) > 2:
        return True
    return rule.kind in ("command", "command_delay", "other_range")


def _advice(onsets: list[Onset], healthy_s: tuple[float, float]) -> list[str]:
    notes = []
    if present := [onset.signal for onset in onsets if onset.already_present]:
        notes.append(f"Already present when the window opened: {name_some(present, 5)}. {LENGTHEN} the beginning.")
    own = [onset for onset in onsets if onset.judged_by == "window_start"]
    early = [onset for onset in onsets if onset.time_s < healthy_s[1] and onset.signal != "authority:granted"]
    if early and not early[0].already_present:
        notes.append(
            f"{early[0].signal} began inside the stretch that was taken as healthy, so the ranges learned there may "
            f"be too wide. {LENGTHEN} more, or give --baseline."
        )
    elif own and (length_s := healthy_s[1] - healthy_s[0]) < 0.9 * healthy.STRIDE_NS / 1e9:
        notes.append(
            f"Only {length_s:.2f} s could be taken as healthy, which may not hold a whole stride, so some onsets may "
            "be ordinary motion. Give --baseline, or limits under onsets: in a profile."
        )
    elif own and own[0].time_s < healthy_s[1] + SOON_S:
        notes.append(
            f"{own[0].signal} comes right after the stretch that was taken as healthy, and may have begun in it. "
            f"{LENGTHEN} more, or give --baseline."
        )
    if loose := sorted({onset.moment.clock for onset in onsets if math.isinf(onset.moment.uncertainty_ns)}):
        notes.append(
            f"Not synchronised with the recorder's clock: {', '.join(loose)}. Those onsets are shown at their "
            "arrival, and are tied with every onset on another clock."
        )
    return notes


def combine(timelines: Sequence[Timeline]) -> list[dict[str, Any]]:
    """Each onset's mean time, spread and count over several incidents, by mean.

    The first joint stands for its kind in each incident, since another may lead in the next.
    """
    found: defaultdict[str, list[Onset]] = defaultdict(list)
    for each in timelines:
        firsts = {o.signal if o.kind in _ONE_EACH else o.kind: o for o in reversed(each.onsets)}
        for name, onset in reversed(firsts.items()):
            found[name].append(onset)
    rows = []
    for name, onsets in found.items():
        times_s = [onset.time_s for onset in onsets]
        joints = dict(Counter(onset.joint for onset in onsets if onset.joint).most_common())
        rows.append(
            {
                "signal": name,
                "time_s": round(statistics.fmean(times_s), 9),
                "spread_s": round(statistics.stdev(times_s), 9) if len(times_s) > 1 else None,
                "earliest_s": min(times_s),
                "latest_s": max(times_s),
                "count": len(onsets),
                "already_present": sum(onset.already_present for onset in onsets),
                "joint": next(iter(joints), None),
                "joints": joints,
            }
        )
    return sorted(rows, key=lambda row: row["time_s"])


def tie_labels(onsets: Sequence[Onset]) -> list[str]:
    """For each onset, the numbers (from 1) of those that it is tied with, such as "2-4, 7"."""
    labels = []
    for onset in onsets:
        runs: list[list[int]] = []
        for number, other in enumerate(onsets, 1):
            if onset.is_tied_with(other):
                if runs and runs[-1][1] == number - 1:
                    runs[-1][1] = number
                else:
                    runs.append([number, number])
        labels.append(", ".join(str(first) if first == last else f"{first}-{last}" for first, last in runs))
    return labels
