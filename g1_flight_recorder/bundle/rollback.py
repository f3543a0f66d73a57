"""Judges from the post-window what became of the fallback."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from g1_flight_recorder.bundle.evidence import Evidence
from g1_flight_recorder.bundle.fall import FALLEN_TILT_RAD, STEP_NS, base_heights
from g1_flight_recorder.bundle.manifest import Rollback, RollbackResult
from g1_flight_recorder.cdr.encode import stamp_ns
from g1_flight_recorder.message_codes import REVOKED, SOURCE_BASELINE, SOURCE_DAMPING
from g1_flight_recorder.signals import Signal, Signals
from g1_flight_recorder.signals.inferred_ack import infer_acks

FALLBACK_SOURCES = (SOURCE_BASELINE, SOURCE_DAMPING)

# The robot is judged on the last half second. Walking sways by a few degrees, so upright is a bound, not stillness.
JUDGED_NS = 500_000_000
UPRIGHT_TILT_RAD = 0.5
MAX_UPRIGHT_LEAN_RAD = 0.15
STILL_TILT_RAD = 0.2
STILL_HEIGHT_M = 0.08
# A command needs this long to be acknowledged. Fewer than this share followed is "not followed".
ACK_TIME_NS = 100_000_000
FOLLOWED_SHARE = 0.5


class Order(NamedTuple):
    """The moment at which a fallback was ordered."""

    time_ns: int
    fallback: str
    inferred: bool


def judge_rollback(evidence: Evidence) -> Rollback:
    """The rollback result of an incident."""
    signals, (start_ns, end_ns) = evidence.signals, evidence.incident.window_ns()
    order = _revocation(signals, start_ns) or _damping_commands(signals)
    if not order:
        return Rollback(
            result="not_attempted", detail="Nothing switched to a fallback, such as damping, inside the window."
        )
    inferred = order.inferred
    if end_ns - order.time_ns < JUDGED_NS:
        verdict: tuple[RollbackResult, str] | None = (
            "unknown",
            "The window ends less than 0.5 s after the fallback began, too soon to tell.",
        )
    elif any(source.role.name == "ack" for source in signals.sources):
        verdict = _unacknowledged(signals, order.time_ns, end_ns)
    else:
        acks = infer_acks(signals)
        verdict = _unfollowed(acks, order.time_ns) if acks else None
        inferred = inferred or acks is not None
    result, detail = verdict or _outcome(signals, end_ns)
    return Rollback(result=result, detail=detail, fallback=order.fallback, time_ns=order.time_ns, inferred=inferred)


def _revocation(signals: Signals, start_ns: int) -> Order | None:
    """The revocation that is nearest to the trigger, if it came inside the window."""
    source = signals.source("authority")
    if not source:
        return None
    orders, epoch = [], None
    for message, time_ns in zip(source.messages, source.time_ns.tolist(), strict=True):
        # The authority's clock may be another computer's, so only the age of the change is taken from it.
        changed_ns = time_ns - max(stamp_ns(message) - message.changed_ns, 0)
        if message.state == REVOKED and message.fallback and message.epoch != epoch and changed_ns > start_ns + 1:
            orders.append(Order(changed_ns, message.fallback, False))
        epoch = message.epoch
    return min(orders, key=lambda order: abs(order.time_ns - signals.t0_ns), default=None)


def _damping_commands(signals: Signals) -> Order | None:
    """A controller that knows nothing of us shows its fallback by commanding no stiffness and some damping."""
    kp, kd = signals.get("commanded_kp"), signals.get("commanded_kd")
    if kp is None or kd is None or kp.topic != kd.topic:
        return None
    damping = (kp.values == 0).all(axis=1) & (kd.values > 0).any(axis=1)
    begins_ns = kp.time_ns[1:][damping[1:] & ~damping[:-1]]
    return Order(int(begins_ns[np.abs(begins_ns - signals.t0_ns).argmin()]), "damp", True) if len(begins_ns) else None


def _unacknowledged(signals: Signals, order_ns: int, end_ns: int) -> tuple[RollbackResult, str] | None:
    acks = signals.source("ack")
    if not acks or not (acks.time_ns > order_ns + ACK_TIME_NS).any():
        return "no_ack", "No command was acknowledged after the switch to the fallback."
    commands = signals.source("command")
    if not commands:
        return None
    applied = {(ack.controller, ack.run_id, ack.tick): ack for ack in acks.messages}
    sent = [
        command
        for command, time_ns in zip(commands.messages, commands.time_ns, strict=True)
        if order_ns <= time_ns <= end_ns - ACK_TIME_NS and command.source in FALLBACK_SOURCES and len(command.kd)
    ]
    if not sent:
        return "not_followed", "The policy was stopped, but the controller sent no fallback command."
    followed = 0
    for command in sent:
        ack = applied.get((command.controller, command.run_id, command.tick))
        # A limp joint's position target has no effect, and a faulty joint may apply gains of its own.
        followed += ack is not None and (len(ack.kp) != len(command.kp) or np.isclose(ack.kp, command.kp).mean() > 0.5)
    if followed < FOLLOWED_SHARE * len(sent):
        return "not_followed", f"Only {followed} of {len(sent)} fallback commands were acknowledged as sent."
    return None


def _unfollowed(acks: Signal, order_ns: int) -> tuple[RollbackResult, str] | None:
    followed = acks.values[acks.time_ns >= order_ns, 0]
    answered = followed[~np.isnan(followed)]
    if not len(followed):
        return "not_followed", "The controller sent no command after the switch to the fallback."
    if len(answered) < FOLLOWED_SHARE * len(followed):
        return "no_ack", f"Feedback came for {len(answered)} of the {len(followed)} commands after the fallback."
    if answered.mean() < FOLLOWED_SHARE:
        return "not_followed", f"The torques fit only {int(answered.sum())} of {len(answered)} fallback commands."
    return None


def _outcome(signals: Signals, end_ns: int) -> tuple[RollbackResult, str]:
    tilt = _last_values(signals.get("tilt"), end_ns)
    heights = base_heights(signals, np.arange(end_ns, end_ns - JUDGED_NS, -STEP_NS)[::-1])
    height = heights.height_m[np.isfinite(heights.height_m)]
    if len(tilt) < 2:
        return "unknown", "The last 0.5 s of the window has no tilt to judge by."
    # The legs give the height over the lowest foot, which says nothing of a robot that lies on its side.
    has_height = len(height) and not (heights.source == "legs" and tilt[-1] > FALLEN_TILT_RAD)
    state = f"tilt {tilt[-1]:.2f} rad" + (f" and height {height[-1]:.2f} m" if has_height else "")
    low = len(height) > 0 and height.max() < heights.down_m
    # The legs of a robot that lies on its side may still move.
    level = (
        len(height) == 0
        or (heights.source == "legs" and tilt.min() > FALLEN_TILT_RAD)
        or np.ptp(height) < STILL_HEIGHT_M
    )
    if (low or tilt.min() > FALLEN_TILT_RAD) and level and np.ptp(tilt) < STILL_TILT_RAD:
        return "settled_fallen", f"The robot lies still, at {state}."
    if not low and level and tilt.max() < UPRIGHT_TILT_RAD and tilt[-1] - tilt[0] < MAX_UPRIGHT_LEAN_RAD:
        return "settled_upright", f"The robot stays level, at {state}."
    return "still_diverging", f"The robot is neither steadily up nor at rest when the window ends, at {state}."


def _last_values(signal: Signal | None, end_ns: int) -> np.typing.NDArray[np.float64]:
    if signal is None:
        return np.zeros(0)
    values = signal.values[(signal.time_ns > end_ns - JUDGED_NS) & (signal.time_ns <= end_ns)]
    return np.asarray(values[np.isfinite(values)], np.float64)
