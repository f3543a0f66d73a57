"""The mistakes that show without running the policy again: gains, rate, and what became of the sticks."""

from __future__ import annotations

import numpy as np

from g1_flight_recorder.policy.base import Vector
from g1_flight_recorder.policy.changes import term_labels
from g1_flight_recorder.policy.deployment import Deployment
from g1_flight_recorder.replay.parity.ticks import PolicyRun
from g1_flight_recorder.replay.parity.wire.first_guess import command_of_sticks, cycle_ticks
from g1_flight_recorder.replay.parity.wire.hypotheses import Hypothesis, term_scale
from g1_flight_recorder.replay.parity.wire.judgement import MIN_TICKS, Judgement
from g1_flight_recorder.replay.parity.wire.rebuild import CLOCK, COMMAND
from g1_flight_recorder.replay.parity.wire.recording import STICK_SMOOTHING, Mask, by_joint

GAIN_SHARE = 0.002
RATE_SHARE = 0.08
# A loop that sleeps after its work is slower by the time of that work.
UNPACED_SHARE = 0.3
COMMAND_SLACK = 0.01
# How much of a stick's new value a controller may take each millisecond, and how late it may read it.
SMOOTHINGS, STICK_DELAYS_NS = (STICK_SMOOTHING, 1.0, 0.01, 0.003), (0, 20_000_000)


def wrong_gains(deployment: Deployment, run: PolicyRun, labels: tuple[str, ...]) -> Hypothesis | None:
    """How the gains that were sent to the policy's joints differ from the described ones."""
    parts, changes = [], dict[str, object]()
    columns, names = deployment.action_columns, deployment.action_joints
    for key, sent in (("kp", run.kp), ("kd", run.kd)):
        if sent is None:
            continue
        used = by_joint(deployment.robot, sent, labels, names, "commands")[columns]
        described = getattr(deployment, key)[columns]
        wrong = np.flatnonzero(np.abs(used - described) > GAIN_SHARE * described + deployment.rounding + 1e-6)
        if not len(wrong):
            continue
        factors = used[wrong] / np.where(described[wrong] > 0, described[wrong], np.nan)
        if len(wrong) == len(names) and np.ptp(factors) < 0.01 and factors[0] >= 0:
            changes[f"{key}_factor"] = round(float(np.median(factors)), 6)
            parts.append(f"{key} was {np.median(factors):.3g} times the described value")
            continue
        changes[key] = {names[at]: round(max(float(np.nan_to_num(used[at], posinf=0)), 0), 6) for at in wrong}
        worst = wrong[np.argmax(np.abs(used - described)[wrong])]
        others = f" (and differed at {len(wrong) - 1} more joints)" if len(wrong) > 1 else ""
        if len(wrong) > 1 and np.allclose(np.sort(used), np.sort(described), rtol=GAIN_SHARE):
            others = " (the right values in another order)"
        parts.append(f"{key} was {used[worst]:.4g} at {names[worst]}, not {described[worst]:.4g}{others}")
    return Hypothesis("gains", ", and ".join(parts), changes) if parts else None


def wrong_rate(deployment: Deployment, period_s: float) -> Hypothesis | None:
    """How the loop's rate differs from the described one."""
    if 1 - RATE_SHARE <= period_s / deployment.period_s <= 1 + (RATE_SHARE if deployment.paced else UNPACED_SHARE):
        return None
    what = f"the policy ran at {1 / period_s:.3g} Hz, not {1 / deployment.period_s:.3g} Hz"
    return Hypothesis("rate", what, {"rate_hz": float(np.clip(float(f"{1 / period_s:.3g}"), 1, 2000))})


def wrong_gait(judgement: Judgement, period_s: float) -> Hypothesis | None:
    """The phase is fitted tick by tick, so a match says nothing yet of how fast it went."""
    rebuild, deployment = judgement.rebuild, judgement.rebuild.deployment
    if not (cycle := cycle_ticks(deployment)):
        return None
    least = max(term.params.get("standing_below") or 0 for term in deployment.terms)
    walking = judgement.exact & (np.linalg.norm(rebuild.guess[:, COMMAND], axis=1) >= least)
    steps = (np.diff(rebuild.guess[:, CLOCK])[walking[1:] & walking[:-1]] + cycle / 2) % cycle - cycle / 2
    if len(steps) < MIN_TICKS:
        return None
    # The phase may count ticks, or follow a clock.
    pace = float(np.median(steps))
    if min(abs(pace - 1), abs(pace - period_s / deployment.described_period_s)) < 0.03:
        return None
    what = f"the gait's phase advanced {pace:.3g} times as fast as described"
    return Hypothesis("rate", what, {"phase_rate_factor": round(pace, 4)})


def command_origin(judgement: Judgement) -> tuple[str, Hypothesis | None]:
    """Where the fitted velocity command came from, in a sentence, and the mistake if it is the sticks' misread."""
    rebuild, deployment = judgement.rebuild, judgement.rebuild.deployment
    read_ns = rebuild.track.time_ns - rebuild.ages_ns.astype(np.int64)
    sticks, earlier, later = (rebuild.wire.sticks_at(read_ns + shift_ms * 1_000_000) for shift_ms in (0, -100, 100))
    steady = (np.abs(sticks - earlier) + np.abs(sticks - later)).max(axis=1) < COMMAND_SLACK / 2
    usable = judgement.exact if judgement.is_sure else judgement.compared
    moved = usable & (np.abs(sticks).max(axis=1) > 0.05)
    rows = moved & steady if (moved & steady).sum() >= MIN_TICKS else moved
    fitted = rebuild.guess[:, COMMAND]
    slack = COMMAND_SLACK * (1 if judgement.is_sure and steady[rows].all() else 6)

    def distance(expected: Vector) -> float:
        return float(np.quantile(np.abs(fitted - expected)[rows].max(axis=1), 0.7))

    if rows.sum() < MIN_TICKS:
        if np.median(np.abs(fitted[usable]).max(axis=1)) <= 3 * COMMAND_SLACK:
            return "The velocity command was fitted.", None
        return "The velocity command was fitted. It came from a keyboard or a program, not from the remote.", None
    readings = [rebuild.wire.sticks_at(read_ns - late_ns, each) for each in SMOOTHINGS for late_ns in STICK_DELAYS_NS]
    lower, upper = deployment.command_ranges.T
    described = [command_of_sticks(deployment, each) for each in readings]
    for commands, how in (
        (described, ""),
        ([each * np.where(each > 0, upper, -lower) for each in readings], ", scaled to the command's ranges"),
        ([each * deployment.stick_scale for each in readings], ", without the command's limits"),
    ):
        if min(map(distance, commands)) <= slack:
            return f"The velocity command was fitted, and follows the remote's sticks{how}.", None

    def scaled(expected: Vector) -> tuple[float, Vector, Mask]:
        power = (expected[rows] ** 2).sum(axis=0)
        seen = power > rows.sum() * (2 * slack) ** 2
        factors = np.where(seen, (expected * fitted)[rows].sum(axis=0) / np.maximum(power, 1e-12), 1).round(2)
        return distance(expected * factors), factors, seen

    left, factors, seen = min(map(scaled, described), key=lambda each: each[0])
    terms = zip(term_labels(deployment), deployment.terms, strict=True)
    labels = {label: term for label, term in terms if term.name == "velocity_commands"}
    # A stick that is smoothed more slowly than we expect looks like a factor near 1.
    misread = factors[seen].any() and np.abs(factors - 1).max() > 0.1 and left <= slack
    if deployment.command_source == "remote" and misread:
        factors = np.full(3, factors[seen][0]) if np.ptp(factors[seen]) == 0 and seen.sum() > 1 else factors
        each = [
            term_scale(deployment, label, factors[list(term.columns or range(3))]) for label, term in labels.items()
        ]
        changes = {label: value for one in each for label, value in one.changes["term_scale_factor"].items()}
        mistake = Hypothesis("term_scale", each[0].what, {"term_scale_factor": changes})
        return "The velocity command was fitted.", mistake
    return "The velocity command was fitted. It doesn't follow the remote's sticks, so it had another source.", None
