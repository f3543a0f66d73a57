"""Two programs commanded the same motors."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations

import numpy as np

from g1_common.errors import name_some
from g1_flight_recorder.analysis.diagnosis.cause import Array, Cause, CausePlot, Confidence, Detector, NotCheckedError
from g1_flight_recorder.analysis.diagnosis.commands import JointCommands, commands
from g1_flight_recorder.analysis.diagnosis.series import Mask, best_stretch, usual_step_s
from g1_flight_recorder.analysis.diagnosis.view import IncidentView
from g1_flight_recorder.analysis.motors.law import motor_law
from g1_flight_recorder.sim.disturbances import Disturbance, RivalCommands

LEAST_SWITCHES = 4
MOST_PUBLISHERS = 8
LEAST_DIFFERENCE_RAD = 0.02
# Messages that overtook each other look like a switch too, but only now and then.
LONGEST_BETWEEN_SWITCHES_S = 0.25
# Switches are at least this share of the commands, or come this often where one sender is far faster than the other.
LEAST_SWITCH_SHARE, LEAST_SWITCH_RATE_HZ = 0.08, 8.0
# A healthy robot leaves under 0.05 of its torques' variance unexplained.
UNEXPLAINED, LEAST_UNEXPLAINED_BLOCKS = 0.35, 4
ADVICE = (
    "Stop the other program. If it is the robot's own controller, release it first: debug mode on a G1, or "
    "ReleaseMode of the motion switcher. `g1-incident doctor` counts the publishers before a run."
)


class SecondController(Detector):
    """It shows as two publishers, names or topics, as commands that take turns, or as torques that nobody asked for."""

    name, title = "second_controller", "a second controller"
    brings = (
        *("deployment_mismatch", "sensor_latency", "actuator_latency", "controller_stall", "bad_start"),
        *("command_out_of_range", "weak_motor", "slip", "trip"),
    )
    rests_on_timing, of_the_commands = False, True

    def detect(self, view: IncidentView) -> Sequence[Cause]:
        sent = view.shared(commands)
        turns, named = _taking_turns(view, sent), _by_publisher(view, sent) or _by_name(view) or _by_topic(view)
        if turns and not named and _one_publisher(view, sent):
            relayed = "One publisher sent them all, so look for two threads in that program, or for a relay."
            return [replace(turns, evidence=f"{turns.evidence} {relayed}", confidence="medium")]
        if turns and named:
            return [replace(turns, evidence=f"{named.evidence} {turns.evidence}", confidence="high")]
        found = turns or named or _unasked_torque(view)
        return [found] if found else []

    def explains(self, cause: Cause, other: Cause) -> bool:
        if other.name == "weak_motor" and other.confidence == "high" and cause.confidence == "high":
            return cause.time_s is not None and abs(other.start_s - cause.time_s) < LONGEST_BETWEEN_SWITCHES_S
        # Torques that switch faster than they are sampled look like forces, and like offsets.
        if other.name in ("push", "tether", "payload", "joint_friction", "encoder_offset", "imu_offset"):
            return other.confidence != "high" or other.start_s >= cause.start_s
        return super().explains(cause, other) or (other.name == "deployment_mismatch" and other.confidence != "high")

    def disturbances(self, cause: Cause) -> Sequence[Disturbance]:
        return [RivalCommands(**cause.details["rival"], **cause.schedule)] if "rival" in cause.details else []


def _cause(view: IncidentView, evidence: str, confidence: Confidence, first_s: float, last_s: float) -> Cause:
    return Cause(
        "second_controller",
        "A second controller commanded the same motors",
        evidence,
        ADVICE,
        confidence,
        time_s=first_s if first_s > view.time_s[0] + LONGEST_BETWEEN_SWITCHES_S else None,
        end_s=last_s if last_s < view.time_s[-1] - LONGEST_BETWEEN_SWITCHES_S else None,
        size=last_s - first_s,
        unit="s",
    )


def _overlap(first: Array, second: Array) -> tuple[float, float] | None:
    """The span in which two senders both sent. One that takes over from the other has none."""
    if not (len(first) and len(second)):
        return None
    start_s, end_s = max(first.min(), second.min()), min(first.max(), second.max())
    order = np.argsort(np.concatenate([first, second]), kind="stable")
    return (float(start_s), float(end_s)) if np.diff(order < len(first)).sum() >= LEAST_SWITCHES else None


def _one_publisher(view: IncidentView, sent: JointCommands) -> bool:
    numbers = view.reading.tracks[view.signal(sent.signal).topic].stored["publisher"]
    return bool(numbers.all() and np.ptp(numbers) == 0)


def _by_publisher(view: IncidentView, sent: JointCommands) -> Cause | None:
    """Where the middleware tells who sent each message. A bridge that repeats the same commands is no rival."""
    track = view.reading.tracks[view.signal(sent.signal).topic]
    source = view.reading.sources[track.channel.topic]
    if source.role.name != "low_command":  # Other commands may each be for some of the joints.
        return None
    numbers, time_s = track.stored["publisher"][source.columns.decodable], (source.time_ns - view.reading.t0_ns) / 1e9
    names = {each.number: ", ".join(filter(None, (each.name, each.where))) for each in track.facts.senders}
    told = np.nan_to_num(np.hstack([source.columns[f"motor_cmd.{field}"] for field in ("q", "kp", "kd")]))
    for pair in combinations(np.unique(numbers[numbers > 0]).tolist()[-MOST_PUBLISHERS:], 2):
        if span := _overlap(*(time_s[numbers == number] for number in pair)):
            during = (time_s >= span[0]) & (time_s <= span[1])
            few, many = sorted(({row.tobytes() for row in told[during & (numbers == n)]} for n in pair), key=len)
            if len(few - many) > len(few) / 2:
                who = " and ".join(f"publisher {n}" + (f" ({names[n]})" if names.get(n) else "") for n in pair)
                return _cause(view, f"Both {who} sent commands on {source.topic}.", "high", *span)
    return None


def _by_name(view: IncidentView) -> Cause | None:
    for source in view.reading.sources.values():
        if source.role.name in ("command", "ack") and source.columns:
            names, time_s = np.array(source.columns.text("controller")), (source.time_ns - view.reading.t0_ns) / 1e9
            main, *others = sorted(set(names.tolist()), key=lambda name: -(names == name).sum())
            for other in others:
                if span := _overlap(time_s[names == main], time_s[names == other]):
                    return _cause(view, f"{source.topic} has commands of both {main} and {other}.", "high", *span)
    return None


def _by_topic(view: IncidentView) -> Cause | None:
    topics = {}
    for source in view.reading.sources.values():
        if source.role.name == "low_command" and source.columns and not source.refusal:
            acting = (source.columns["motor_cmd.kp"] > 0).any(axis=1)
            topics[source.topic] = (source.time_ns[acting] - view.reading.t0_ns) / 1e9
    if len(topics) > 1 and (span := _overlap(*list(topics.values())[:2])):
        return _cause(view, f"{' and '.join(topics)} both carried commands with stiffness.", "medium", *span)
    return None


def _taking_turns(view: IncidentView, sent: JointCommands) -> Cause | None:
    """Commands that leave and come back: one sender's message between two of the other's."""
    whole = np.nan_to_num(np.hstack([sent.targets, sent.kp, sent.kd]), posinf=0, neginf=0)
    rows = np.flatnonzero(np.append(True, np.diff(whole, axis=0).any(axis=1)))
    if len(rows) < 2 * LEAST_SWITCHES:
        return None
    time_s, (targets, gains) = sent.time_s[rows], np.split(whole[rows], [sent.targets.shape[1]], axis=1)
    step, across = (np.linalg.norm(targets[lag:] - targets[:-lag], axis=1) for lag in (1, 2))
    away = np.minimum(step[:-1], step[1:])
    leaves = (away > LEAST_DIFFERENCE_RAD) & (across < 0.6 * away)
    _, kinds, counts = np.unique(whole[rows] @ np.random.default_rng(0).random(whole.shape[1]), False, True, True)
    other_gains = (gains[1:-1] != gains[:-2]).any(axis=1) & (gains[2:] == gains[:-2]).all(axis=1)
    # A policy that chatters also leaves and comes back, but at its own steady rate and never to the very same values.
    exact = other_gains | (leaves & ((across == 0) | (counts[kinds[1:-1]] >= LEAST_SWITCHES)))
    if not (switches := _dense(time_s[1:-1], exact)).any():
        switches = _dense(time_s[1:-1], leaves & (across < 0.35 * away))
        if not (switches.any() and _two_senders(view, sent, time_s[1:-1][switches])):
            return None
    at = np.flatnonzero(switches) + 1
    gap_rad = np.median(abs(targets[at] - targets[at - 1]), axis=0)
    joint, rate_hz = int(gap_rad.argmax()), len(at) / max(np.ptp(time_s[at]), 1e-3)
    evidence = (
        f"The commands switched to another sender's and back {len(at)} times, with targets up to {gap_rad.max():.2f} "
        f"rad apart{' and other gains' if other_gains[switches].any() else ''}."
    )
    found = _cause(view, evidence, "high" if len(at) >= 2 * LEAST_SWITCHES else "medium", *time_s[at[[0, -1]]].tolist())
    before_fall = at[time_s[at] < view.until_s]
    during = np.arange(at[0], (before_fall if len(before_fall) >= LEAST_SWITCHES else at)[-1] + 1)
    # The rival has other gains than the policy had before. Failing that, its targets change less than a policy's.
    earlier = max(int(np.searchsorted(time_s, time_s[at[0]] - LONGEST_BETWEEN_SWITCHES_S)) - 1, 0)
    rival = (gains[during] != gains[earlier]).any(axis=1) if found.time_s is not None else np.zeros(0, bool)
    if not rival.any() or rival.all():
        pair = at[len(at) // 4] + np.arange(2)
        near = np.linalg.norm(whole[rows[during], None] - whole[rows[pair.clip(0, len(rows) - 1)]], axis=2)
        sides = [near.argmin(axis=1) == side for side in (0, 1)]
        rival = min(sides, key=lambda side: targets[during[side]].std(axis=0).sum() if side.sum() > 1 else np.inf)
    lasted_s = np.diff(time_s, append=time_s[-1])[during]
    row, share = rows[during[rival.argmax()]], float(lasted_s[rival].sum() / max(lasted_s.sum(), 1e-9))
    told = {"position": sent.position, "kp": sent.kp, "kd": sent.kd}
    fields = {
        name: {joint: value for joint, value in zip(view.joints, values[row].tolist(), strict=True) if abs(value) < 1e6}
        for name, values in told.items()
    }
    details = {"rival": {"size": share, "period_s": max(2 / rate_hz, 0.004), **fields}} if share > 0.02 else {}
    plot = CausePlot(f"Target of {view.joints[joint]}", "rad", sent.time_s, {"target": sent.targets[:, joint]})
    return replace(found, details=details, plot=plot)


def _dense(time_s: Array, switches: Mask) -> Mask:
    """The switches of the longest series in which each closely follows the last, if they are enough."""
    rows = np.flatnonzero(switches)
    series = np.split(rows, np.flatnonzero(np.diff(time_s[rows]) > LONGEST_BETWEEN_SWITCHES_S) + 1)
    longest, dense = max(series, key=len), np.zeros_like(switches)
    if len(longest) >= LEAST_SWITCHES:
        least = min(LEAST_SWITCH_SHARE * np.ptp(longest), LEAST_SWITCH_RATE_HZ * np.ptp(time_s[longest]))
        dense[longest] = len(longest) >= least
    return dense


def _two_senders(view: IncidentView, sent: JointCommands, switches_s: Array) -> bool:
    """Whether the sequence numbers, or else the number of messages, show another sender during these switches."""
    if _one_publisher(view, sent):
        return False
    track = view.reading.tracks[view.signal(sent.signal).topic]
    streams = sorted(track.streams.rows, key=len)[-2:]
    if len(streams) == 2 and _overlap(*(track.live["window_ns"][rows] for rows in streams)):
        return True
    during, before = (sent.time_s >= switches_s[0]) & (sent.time_s <= switches_s[-1]), sent.time_s < switches_s[0]
    if before.sum() >= 20:
        return usual_step_s(sent.time_s[during]) < 0.7 * usual_step_s(sent.time_s[before])
    # From the window's start on, nearly every command leaves and comes back, faster than a policy runs.
    return bool(len(switches_s) > max(0.7 * during.sum(), 70 * np.ptp(switches_s)))


def _unasked_torque(view: IncidentView) -> Cause | None:
    """A sender that was not recorded still shows in the torques, if they followed the commands before."""
    try:
        law = view.shared(motor_law)
    except NotCheckedError:
        return None
    track = law.delay
    off = (track.unexplained > UNEXPLAINED) & (track.spread_nm > 1) & (track.start_s < view.until_s)
    if off.sum() < LEAST_UNEXPLAINED_BLOCKS or view.time_uncertainty_s("joint_torque") > 0.003:
        return None
    first, last, _ = best_stretch(np.where(off, 1.0, -1.0))
    rows = (law.time_s >= track.start_s[first]) & (law.time_s <= track.end_s[last])
    beyond = law.known & (abs(law.torque) > 1.3 * np.maximum(abs(law.low), abs(law.high)) + 2 * law.noise_nm)
    joints = [joint for joint, share in zip(view.joints, beyond[rows].mean(axis=0), strict=True) if share > 0.1]
    if off[first : last + 1].sum() < LEAST_UNEXPLAINED_BLOCKS or len(joints) < 4:
        return None
    followed = first >= LEAST_UNEXPLAINED_BLOCKS and np.median(track.unexplained[:first]) < UNEXPLAINED / 4
    evidence = f"{name_some(joints, 3)} gave torques that no recorded command asked for, at any delay or gains."
    found = _cause(
        view, evidence, "medium" if followed and view.fell else "low", track.start_s[first], track.end_s[last]
    )
    lines = {"unexplained": track.unexplained}
    return replace(found, plot=CausePlot("Torque that the commands don't explain", "share", track.start_s, lines))
