"""Forces on a link and torques on a joint that may have any size in each frame, such as a push or a jam."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from g1_flight_recorder.analysis.body.effects import Kind
from g1_flight_recorder.analysis.body.fit import FRAME_WORTH, RobustFit
from g1_flight_recorder.analysis.diagnosis.cause import Array

# What may have any size always explains something. So it must shrink the squared misfit by e to the power of this.
FORCE_PRICE, TORQUE_PRICE = 0.6, 0.3
# Smaller forces and torques are not looked for, as shares of the robot's weight and of a joint's strength.
LEAST_FORCE_SHARE, LEAST_TORQUE_SHARE = 0.06, 0.02
# It is taken as unknown for this many frames more on each side, since it may set in slowly.
_MARGIN = 10
_BRIEF, _NEAR_RAD, _ODD_COSTS = 25, 0.15, 15.0


class Passing(NamedTuple):
    """A force on a link or a torque on a joint in some frames, with the effect of a large amount of it.

    Its score is lessened by `price` in each frame, and by `handicap` once.
    """

    kind: Kind
    part: int
    frames: slice
    effect: Array
    price: float
    handicap: float = 0.0


def best_force(fit: RobustFit, last_start: int) -> Passing | None:
    """The link and the frames in which an outside force explains most."""
    balance = fit.checks.balance
    forces_n, squares = _fit_forces(fit)
    gains = _gains(fit, squares, np.linalg.norm(forces_n[..., :3], axis=2) > LEAST_FORCE_SHARE * balance.weight_n)
    best = _best_stretch(gains - FORCE_PRICE * fit.checks.counts[:, :1], last_start)
    return best and Passing("force", *best, _force_effect(fit, best[0]), FORCE_PRICE)


def best_torque(fit: RobustFit, last_start: int) -> Passing | None:
    """The joint and the frames in which a torque that no motor gave explains most."""
    torques_nm, squares = _fit_torques(fit)
    gains = _gains(fit, squares, abs(torques_nm) > LEAST_TORQUE_SHARE * fit.checks.balance.strength_nm)
    best = _best_stretch(gains - TORQUE_PRICE * fit.checks.counts[:, :1], last_start)
    if not best:
        return None
    (joint, frames), balance = best, fit.checks.balance
    angles_rad, limits = balance.frames.angles_rad[frames, joint], balance.robot.joints[joint]
    to_a_stop_rad = min(angles_rad.min() - limits.lower_rad, limits.upper_rad - angles_rad.max())
    # On two feet, a sideways push fits a hip's torque as well. But only a stop gives a joint a torque that soon passes.
    is_odd = (
        frames.stop - frames.start < _BRIEF and balance.valid[frames.stop :].sum() > 5 and to_a_stop_rad > _NEAR_RAD
    )
    return Passing("torque", joint, frames, _torque_effect(fit, joint), TORQUE_PRICE, _ODD_COSTS * is_odd)


def force_on(fit: RobustFit, amounts: Array, link: int, frames: slice) -> tuple[int, Array, RobustFit]:
    """The link that a force acts on, its wrench in every frame, and the fit in which it is unknown."""
    freed = replace(fit, amounts=amounts).with_unknown(_force_effect(fit, link), _around(frames)).refitted(2)
    fit = replace(fit, amounts=freed.amounts)
    squares = _fit_forces(fit)[1]
    # Of neighbours that fit alike, the large one is the likelier to be hit.
    odds = 2 / FRAME_WORTH * np.log(fit.checks.balance.dynamics.mass_kg)
    link = int((_gains(fit, squares, True)[frames].sum(axis=0) + odds).argmax())
    # The search expects no more than the robot's weight, which would make a hard push seem softer than it was.
    wrenches = _fit_forces(fit, weights=4)[0]
    return link, wrenches[:, link], fit.with_unknown(_force_effect(fit, link), _around(frames))


def torque_on(fit: RobustFit, amounts: Array, joint: int, frames: slice) -> tuple[int, Array, RobustFit]:
    """The joint, the torque on it that its motor did not give, and the fit in which that is unknown."""
    freed = replace(fit, amounts=amounts).with_unknown(_torque_effect(fit, joint), _around(frames)).refitted(2)
    return joint, _fit_torques(replace(fit, amounts=freed.amounts))[0][:, joint], freed


def _around(frames: slice) -> slice:
    return slice(max(frames.start - _MARGIN, 0), frames.stop + _MARGIN)


def _force_effect(fit: RobustFit, link: int) -> Array:
    balance = fit.checks.balance
    return fit.checks.effect(forces=balance.per_wrench(link) * balance.weight_n * np.repeat([10, balance.reach_m], 3))


def _torque_effect(fit: RobustFit, joint: int) -> Array:
    balance = fit.checks.balance
    return fit.checks.effect(forces=np.eye(len(balance.strength_nm) + 6)[:, [6 + joint]] * balance.strength_nm[joint])


def _fit_forces(fit: RobustFit, weights: float = 1) -> tuple[Array, Array]:
    """(frames, links, 6): the wrench on each link that fits best, and the sum of squares that each leaves.

    A moment comes only from a force that is off the link's centre of mass, so it is held to a short lever.
    """
    balance, part = fit.checks.balance, fit.checks.parts["forces"]
    weigh, misfit = fit.weigh[:, None, part, part], fit.misfit[:, None, part, None]
    effects = weigh @ balance.per_link_wrench
    normal, pull = effects.swapaxes(2, 3) @ effects, effects.swapaxes(2, 3) @ misfit
    squares = (misfit**2).sum(axis=(2, 3))
    noise = fit.spread[0] + 0.003 * squares  # No force is measured to better than a few per cent.
    force_ridge = (noise / (weights * balance.weight_n) ** 2)[..., None, None] * np.eye(3)
    size_n = np.linalg.norm(np.linalg.solve(normal[..., :3, :3] + force_ridge, pull[..., :3, :])[..., 0], axis=2)
    lever_m = 0.3 * balance.reach_m * (balance.dynamics.mass_kg / balance.mass_kg) ** (1 / 2)
    normal[..., :3, :3] += force_ridge
    normal[..., 3:, 3:] += (noise / (lever_m * size_n + 1e-3) ** 2)[..., None, None] * np.eye(3)
    wrenches = np.linalg.solve(normal, pull)
    return np.asarray(wrenches[..., 0]), squares - (wrenches * pull).sum(axis=(2, 3))


def _fit_torques(fit: RobustFit) -> tuple[Array, Array]:
    """(frames, joints): the torque on each joint that fits best, and the sum of squares that it leaves."""
    part = fit.checks.parts["forces"]
    effects, misfit = fit.weigh[:, part, 6 : part.stop], fit.misfit[:, part, None]
    pull = (effects * misfit).sum(axis=1)
    torques_nm = pull / ((effects**2).sum(axis=1) + fit.spread[0] / fit.checks.balance.strength_nm**2)
    return torques_nm, (misfit**2).sum(axis=1) - torques_nm * pull


def _gains(fit: RobustFit, squares: Array, large: Array | bool) -> Array:
    count = fit.checks.counts[:, :1]
    ratio = (fit.spread[0] + fit.squares[:, :1]) / (fit.spread[0] + squares.clip(0) / count.clip(1))
    return np.asarray(count * np.log(ratio) * large)


def _best_stretch(gains: Array, last_start: int) -> tuple[int, slice] | None:
    """The column and the run of rows that have the largest sum, if that is positive."""
    sums = np.vstack([np.zeros(gains.shape[1]), gains.cumsum(axis=0)])
    before = np.where(np.arange(len(sums))[:, None] <= last_start, sums, np.inf)
    totals = sums - np.minimum.accumulate(before)
    stop, column = (int(index) for index in np.unravel_index(totals.argmax(), totals.shape))
    start = stop - int(before[stop::-1, column].argmin())
    return (column, slice(start, stop)) if totals[stop, column] > 0 else None
