"""Finds where in its reference motion a tracking policy was, and how that was turned. Both are set at its start."""

from __future__ import annotations

import numpy as np

from g1_flight_recorder.policy.base import Vector
from g1_flight_recorder.policy.motion import Motion
from g1_flight_recorder.policy.terms.tracking import heading_to_reference
from g1_flight_recorder.replay.parity.wire.rebuild import CLOCK, HEADING, Rebuild

WINDOW_TICKS, PROBES = 40, 4
MANY_OFFSETS, FEW_OFFSETS, BEST_OFFSETS = 500, 30, 4


def align_motion(rebuild: Rebuild, motion: Motion, hint: Vector | None) -> None:
    """Set the guess's clock and heading, run by run. With an earlier guess as a hint, far fewer are tried."""
    for start in np.unique(rebuild.track.start):
        ticks = rebuild.ticks[rebuild.track.start == start]
        end = min(int(ticks[-1]) + 1, max(int(start), rebuild.track.first_compared) + WINDOW_TICKS)
        wire = rebuild.wire.part(int(start), end, max(int(start), rebuild.track.first_compared))
        window = Rebuild(rebuild.deployment, wire, rebuild.guess[start:end])
        offset, heading_rad = _best(window, motion, None if hint is None else hint[start])
        rebuild.guess[ticks, CLOCK], rebuild.guess[ticks, HEADING] = ticks - start + offset, heading_rad


def _best(window: Rebuild, motion: Motion, hint: Vector | None) -> tuple[float, float]:
    known = window.ticks[window.known] if window.known.any() else window.ticks
    probes = np.unique(known[np.linspace(0, len(known) - 1, PROBES).astype(np.intp)])

    def guesses(pairs: Vector) -> Vector:
        each = np.repeat(window.guess[None], len(pairs), axis=0)
        each[..., CLOCK], each[..., HEADING] = window.ticks + pairs[:, :1], pairs[:, 1:]
        return each

    def ranked(pairs: Vector, turns_rad: Vector) -> Vector:
        turned = (pairs[:, None] + np.outer(turns_rad, [0, 1])).reshape(-1, 2)
        costs = np.log((window.try_guesses(guesses(turned), probes) ** 2).mean(axis=-1) + 1e-10).sum(axis=1)
        return np.asarray(turned[np.argsort(costs, kind="stable")])

    # A robot that follows its motion has nearly its pose and its heading.
    poses = np.nan_to_num(window.inputs(probes, window.guess[probes]).joint_position)
    offsets = np.arange(-3.0, len(motion))
    apart = sum(
        np.linalg.norm(motion.at(motion.joint_position, offsets + tick) - pose, axis=1)
        for tick, pose in zip(probes, poses, strict=True)
    )
    offsets = np.union1d(offsets[np.argsort(apart)[: MANY_OFFSETS if hint is None else FEW_OFFSETS]], [-1, 0, 1])
    pairs = np.column_stack([offsets, 0 * offsets])
    inputs = window.inputs(np.full(len(pairs), probes[0]), guesses(pairs)[:, probes[0]])
    pairs[:, 1] = np.nan_to_num(heading_to_reference(inputs))
    if hint is None:
        pairs = ranked(pairs, np.array([0, 0.5, 1, 1.5]) * np.pi)
    else:
        pairs = ranked(np.vstack([pairs, hint[[CLOCK, HEADING]]]), np.zeros(1))
    for count, reach_rad in ((BEST_OFFSETS, 0.8), (BEST_OFFSETS, 0.15), (1, 0.03)):
        pairs = ranked(pairs[:count], reach_rad * np.arange(-3.0, 4.0) / 3)
    return float(pairs[0, 0]), float(pairs[0, 1])
