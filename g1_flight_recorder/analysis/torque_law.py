"""Holds each motor's torque against what its command asks for: kp (q* - q) + kd (dq* - dq) + effort.

Nothing here is learned from the recording but the commands' delay, so a fault is seen even if it was there from the
start. States and commands are paired by their best times. A healthy motor is allowed all of these:

- It may follow any command of the last 20 ms, or of the measured delay if that is longer.
- Its gains may be off by GAIN_SHARES, and the kd of a joint with a linkage by LINKAGE_KD_SHARES.
- It need not exceed the lowest limit that it may have, and that limit falls to zero from half its top speed on.

`torque_mismatch` is how far the torque lies outside what those allow.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from g1_flight_recorder.analysis.derived import Array, SignalLookup, by_joint, like, rows_in_force, were_recorded
from g1_flight_recorder.robots.robot import Joint
from g1_flight_recorder.signals import Signal
from g1_flight_recorder.signals.timing import usual_period_ns

SATURATED = 0.98
# The least and the greatest share of a commanded gain that a healthy motor acts with. The G1's joints that two motors
# drive through a linkage are reported to act with 1.08 of kp, and with 0.5 or 1.6 of kd.
GAIN_SHARES = (0.85, 1.15)
LINKAGE_KD_SHARES = (0.4, 1.8)
# A torque counts as wrong beyond this share of the motor's limit, and at least this much.
TOLERANCE_SHARE, LEAST_TOLERANCE_NM = 0.04, 2.0
# A command takes 4 to 6 ms to show in a real Go2's torque. Any command of this long ago may be the one in force.
USUAL_DELAY_NS, GREATEST_DELAY_NS, DELAY_STEP_NS = 20_000_000, 120_000_000, 5_000_000
# The delay is measured over spans of this length, on this many samples of each.
DELAY_SPAN_NS, DELAY_SAMPLES = 200_000_000, 40

_STATE = ("joint_position", "joint_velocity", "joint_torque")
_COMMAND = tuple(f"commanded_{name}" for name in ("position", "velocity", "effort", "kp", "kd"))
NAMES = ("commanded_torque", "torque_mismatch", "torque_saturation", "command_delay")


class _Law(NamedTuple):
    """The states and the commands of the joints that have both, with a column for each."""

    time_ns: NDArray[np.int64]
    q: Array
    dq: Array
    torque: Array
    sent_ns: NDArray[np.int64]
    commands: Array  # Indexed by field, message and joint.

    def terms(self, delay_ns: NDArray[np.int64] | int, rows: NDArray[np.intp] | slice) -> tuple[Array, Array, Array]:
        """The torque of stiffness, of damping and of the effort, if commands take this long. NaN with no command."""
        sent, unknown = rows_in_force(self.sent_ns, self.commands[0], self.time_ns[rows] - delay_ns)
        position, velocity, effort, kp, kd = self.commands[:, sent]
        effort[unknown] = np.nan
        return kp * (position - self.q[rows]), kd * (velocity - self.dq[rows]), effort


def torque_signals(known: SignalLookup) -> Iterator[Signal]:
    """The signals of `NAMES` that the bundle can give."""
    if not (torque := known.signal("joint_torque")):
        return
    state, command = (list(filter(None, map(known.signal, names))) for names in (_STATE, _COMMAND))
    whole = len(state) + len(command) == 8 and all(len({s.topic for s in part}) == 1 for part in (state, command))
    names = [name for name in torque.labels if whole and name in command[0].labels]
    capped = np.zeros(torque.values.shape, bool)
    if names:
        q, dq, measured = (by_joint(signal, names) for signal in state)
        law = _Law(torque.time_ns, q, dq, measured, command[0].time_ns, np.stack([by_joint(c, names) for c in command]))
        joints, delay_ns = _joints(known, names), _delay_ns(law)
        lead_ns, lag_ns = _delays_allowed_ns(known, delay_ns)
        least, greatest = _asked_range(law, joints, lead_ns, lag_ns)
        unknown = ~were_recorded(known, _COMMAND[0], law.time_ns, lag_ns)
        if (weight := known.signal("arm_weight")) and weight.topic == command[0].topic:
            # Below full weight the built-in controller has a share, and its commands are not recorded.
            unknown |= weight.at(law.time_ns) < 0.99
        least[unknown] = greatest[unknown] = np.nan
        capped[:, [torque.labels.index(name) for name in names]] = (measured < least) | (measured > greatest)
        sure_nm = _sure_torque_nm(law, joints)
        mismatch = measured - np.clip(measured, np.minimum(least, sure_nm[1]), np.maximum(greatest, -sure_nm[0]))
        asked = np.sum(law.terms(np.where(delay_ns < 0, DELAY_STEP_NS, delay_ns), slice(None)), axis=0)
        yield like(torque, "commanded_torque", "N m", np.where(unknown[:, None], np.nan, asked), names)
        yield like(torque, "torque_mismatch", "N m", mismatch, names)
        yield like(torque, "command_delay", "s", np.where(unknown | (delay_ns < 0), np.nan, delay_ns / 1e9))
    if saturation := _saturation(known, torque, capped):
        yield saturation


def tolerance_nm(known: SignalLookup, names: Sequence[str]) -> Array:
    """How large each joint's `torque_mismatch` may be. With no known limit, its largest torque stands in for that."""
    limits_nm = np.array([joint.torque_limit_nm for joint in _joints(known, names)])
    if torque := known.signal("joint_torque"):
        largest_nm = np.nan_to_num(abs(by_joint(torque, names)), posinf=0).max(axis=0)
        limits_nm = np.where(np.isfinite(limits_nm), limits_nm, 2 * largest_nm)
    return np.asarray(np.maximum(TOLERANCE_SHARE * limits_nm, np.minimum(LEAST_TOLERANCE_NM, limits_nm / 5 + 0.1)))


def _joints(known: SignalLookup, names: Sequence[str]) -> list[Joint]:
    """A linkage's motor, as mode_pr 1 gives it, has no limit that we know."""
    return [known.robot.joint.get(name, Joint(name, 0)) if known.robot else Joint(name, 0) for name in names]


def _delay_ns(law: _Law) -> NDArray[np.int64]:
    """For each state, the delay that fits the torques of its span best, or -1 where the commands don't show one."""
    spans = (law.time_ns - law.time_ns[0]) // DELAY_SPAN_NS
    _, spans = np.unique(spans, return_inverse=True)
    rows = np.arange(0, len(spans), max(len(spans) // (spans[-1] + 1) // DELAY_SAMPLES, 1) | 1)
    delays_ns = np.arange(0, GREATEST_DELAY_NS + 1, DELAY_STEP_NS)
    errors_nm = abs(np.array([np.sum(law.terms(int(d), rows), axis=0) for d in delays_ns]) - law.torque[rows])
    # The root keeps one faulty joint from outvoting the others.
    costs = np.where(np.isfinite(errors_nm).all(axis=0), np.sqrt(errors_nm), 0).sum(axis=2)
    by_span = np.array([np.bincount(spans[rows], cost, spans[-1] + 1) for cost in costs])
    clear = by_span.min(axis=0) < 0.7 * np.median(by_span, axis=0)
    return np.asarray(np.where(clear, delays_ns[by_span.argmin(axis=0)], -1)[spans])


def _delays_allowed_ns(known: SignalLookup, delay_ns: NDArray[np.int64]) -> tuple[int, int]:
    """How long after and how long before a state the command that is in force may seem to have been sent."""
    sources = [known.recorded.source_of(name) for name in (_STATE[0], _COMMAND[0])]
    doubt_ns = sum(source.best.uncertainty_ns for source in sources)
    # A thinned channel shows each command late.
    thinned = sources[1].arrivals and sources[1].arrivals.thinned
    late_ns = int(usual_period_ns(sources[1].best.time_ns) or 0) if thinned else 0
    return DELAY_STEP_NS + doubt_ns + late_ns, max(USUAL_DELAY_NS, int(delay_ns.max()) + DELAY_STEP_NS) + doubt_ns


def _asked_range(law: _Law, joints: Sequence[Joint], lead_ns: int, lag_ns: int) -> tuple[Array, Array]:
    """The least and the greatest torque that the commands around each state may ask for."""
    kd_shares = np.array([LINKAGE_KD_SHARES if joint.linkage_motor else GAIN_SHARES for joint in joints]).T
    middle, spread = kd_shares.mean(axis=0), np.ptp(kd_shares, axis=0) / 2
    least, greatest = np.full(law.q.shape, np.inf), np.full(law.q.shape, -np.inf)
    for delay_ns in np.linspace(-lead_ns, lag_ns, min((lead_ns + lag_ns) // DELAY_STEP_NS, 30) + 1):
        stiffness, damping, effort = law.terms(int(delay_ns), slice(None))
        asked = stiffness + middle * damping + effort
        slack = np.ptp(GAIN_SHARES) / 2 * (abs(stiffness) + abs(effort)) + spread * abs(damping)
        least, greatest = np.minimum(least, asked - slack), np.maximum(greatest, asked + slack)
    # A torque may also belong to the state of one sample earlier.
    least[1:], greatest[1:] = np.minimum(least[1:], least[:-1]), np.maximum(greatest[1:], greatest[:-1])
    return least, greatest


def _sure_torque_nm(law: _Law, joints: Sequence[Joint]) -> tuple[Array, Array]:
    """What a healthy motor can give, backward and forward. Along its motion that falls off from half its top speed."""
    sure_nm = np.array([joint.sure_torque_nm for joint in joints])
    speed = law.dq / [joint.speed_limit_rad_s for joint in joints]
    backward, forward = (sure_nm * np.clip(2 - 2 * sign * speed, 1e-9, 1) for sign in (-1, 1))
    return backward, forward


def _saturation(known: SignalLookup, torque: Signal, capped: NDArray[np.bool_]) -> Signal | None:
    """The share of its limit that each motor gives. An uncertain limit is reached only where more was asked for."""
    joints = [joint for joint in _joints(known, torque.labels) if np.isfinite(joint.torque_limit_nm)]
    if not joints:
        return None
    names = [joint.name for joint in joints]
    size_nm, capped = abs(by_joint(torque, names)), capped[:, [torque.labels.index(name) for name in names]]
    share = size_nm / [joint.torque_limit_nm for joint in joints]
    uncertain = np.array([joint.least_torque_limit_nm is not None for joint in joints])
    share[uncertain & (share > SATURATED)] = np.nan
    share[uncertain & capped & (size_nm > SATURATED * np.array([joint.sure_torque_nm for joint in joints]))] = 1.0
    return like(torque, "torque_saturation", "", share, names)
