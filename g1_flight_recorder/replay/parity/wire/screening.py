"""Scores many hypotheses on a few ticks, so that only the best need to be fitted."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations, product

import numpy as np

from g1_flight_recorder.policy.base import Vector
from g1_flight_recorder.replay.parity.ticks import Indices
from g1_flight_recorder.replay.parity.wire.first_guess import STEP
from g1_flight_recorder.replay.parity.wire.hypotheses import SIDES, Hypothesis, moves_in_words, rewired
from g1_flight_recorder.replay.parity.wire.rebuild import GUESS_SIZE, Rebuild

PROBES = 6
MAX_ROUNDS = 8
# A round of exchanges must leave at most this share of the squared error.
PROGRESS = 0.9


def quick_error(rebuild: Rebuild, guesses: Vector) -> float:
    """The error that each probe has under the best of the guesses, less what another command would remove."""
    probes = _probes(rebuild)
    residuals, slopes = _linearised(rebuild, guesses, probes)
    return float(np.exp(np.log(_left(residuals, slopes).min(axis=0)).mean() / 2))


def rewirings(rebuild: Rebuild) -> Iterator[Hypothesis]:
    """The joint orders that are reached by exchanging joints for as long as that helps, the best first."""
    wirings = [_Wiring(rebuild, key, own_pose=own) for key, own in product(SIDES, (False, True))]
    moving = sorted((each for each in wirings if each.improve()), key=lambda each: each.cost)[:3]
    for wiring in moving:
        for _ in range(MAX_ROUNDS):
            if not wiring.improve():
                break
    for wiring in sorted(moving, key=lambda each: each.cost):
        yield wiring.hypothesis()


class _Wiring:
    """One order of the joints. Reordering the recording in place of the deployment lets all exchanges run at once.

    Args:
        own_pose: Each joint keeps its own pose and action scale, and doesn't take those of its new place.
    """

    def __init__(self, rebuild: Rebuild, key: str, *, own_pose: bool) -> None:
        self.rebuild, self.key, self.own_pose, self.probes = rebuild, key, own_pose, _probes(rebuild)
        deployment = rebuild.deployment
        self.needed = np.unique(rebuild.history[self.probes])
        self.inputs = rebuild.inputs(self.needed, rebuild.guess[self.needed])
        self.slopes = _linearised(rebuild, rebuild.guess[None], self.probes)[1]
        columns = deployment.joint_columns if key == "observed_joint_order" else deployment.action_columns
        self.pairs = np.array(list(combinations(columns, 2)), np.intp).reshape(-1, 2)
        self.order: Indices = np.arange(len(deployment.robot.joints))
        self.cost = float(self._costs(self.order[None])[0])

    def improve(self) -> bool:
        """Make the best exchange, and as many of the next best among the other joints as help."""
        if not len(self.pairs):
            return False
        costs = self._costs(np.array([_exchanged(self.order, pair) for pair in self.pairs]))
        orders, taken = [self.order], set[int]()
        for pair in self.pairs[np.argsort(costs)[: (costs < self.cost).sum()]]:
            if taken.isdisjoint(pair):
                taken.update(pair)
                orders.append(_exchanged(orders[-1], pair))
        costs = self._costs(np.array(orders))
        if helps := bool(costs.min() < PROGRESS * self.cost):
            self.order, self.cost = orders[costs.argmin()], float(costs.min())
        return helps

    def hypothesis(self) -> Hypothesis:
        names = self.rebuild.deployment.robot.joint_names
        moved = {names[old]: names[new] for old, new in enumerate(self.order) if old != new}
        return rewired(self.rebuild.deployment, moves_in_words(moved), self.key, moved)[-1 if self.own_pose else 0]

    def _costs(self, orders: Indices) -> Vector:
        rebuild, each, count = self.rebuild, self.rebuild.deployment, len(orders)
        rows = np.tile(np.arange(len(self.needed)), count)
        sensors, actions = self.inputs.sensors.take(rows), np.repeat(rebuild.actions[None], count, axis=0)
        if self.key != "action_joint_order":
            columns, pose = np.repeat(orders, len(self.needed), axis=0), each.rest_pose * self.own_pose
            sensors = sensors._replace(
                joint_position=np.take_along_axis(sensors.joint_position - pose, columns, 1) + pose,
                joint_velocity=np.take_along_axis(sensors.joint_velocity, columns, 1),
            )
        if self.key != "observed_joint_order":
            sent: Vector = np.zeros((len(rebuild.ticks), len(self.order)))
            sent[:, each.action_columns] = (
                rebuild.actions if self.own_pose else rebuild.builder.action_targets(actions[0])
            )
            sent = sent[:, orders].transpose(1, 0, 2)
            actions = sent[..., each.action_columns] if self.own_pose else rebuild.builder.action_of(sent)
        started = (self.needed > rebuild.track.start[self.needed])[:, None]
        hidden = {name: getattr(self.inputs, name)[rows] for name in ("command", "tick", "heading_rad")}
        last = (actions[:, self.needed - 1] * started).reshape(len(rows), -1)
        frames = rebuild.builder.frames(replace(self.inputs, sensors=sensors, last_action=last, **hidden))
        frames32 = frames.astype(np.float32).reshape(count, len(self.needed), -1)
        seen = rebuild.observe(frames32, self.probes, np.searchsorted(self.needed, rebuild.ticks))
        computed = rebuild.run(seen, rebuild.recurrent[self.probes])[0]
        residuals = np.nan_to_num((actions[:, self.probes] - computed) * each.action_scale, nan=1e3).clip(-1e3, 1e3)
        return np.asarray(np.exp(np.log(_left(residuals, self.slopes)).mean(axis=1)))


def _exchanged(order: Indices, pair: Indices) -> Indices:
    order = order.copy()
    order[pair] = order[pair[::-1]]
    return order


def _probes(rebuild: Rebuild) -> Indices:
    known = rebuild.ticks[rebuild.known]
    return np.asarray(np.unique(known[np.linspace(0, len(known) - 1, PROBES).astype(np.intp)]))


def _linearised(rebuild: Rebuild, guesses: Vector, probes: Indices) -> tuple[Vector, Vector]:
    """The residuals under each guess, and how they change with each value that is fitted."""
    shifts = np.vstack([np.zeros(GUESS_SIZE), STEP * np.eye(GUESS_SIZE)[rebuild.fitted]])
    tried = rebuild.try_guesses((guesses[:, None] + shifts[:, None]).reshape(-1, *guesses.shape[1:]), probes)
    tried = tried.reshape(len(guesses), len(shifts), len(probes), -1)
    return tried[:, 0], ((tried[:, :1] - tried[:, 1:]) / STEP).transpose(0, 2, 1, 3)


def _left(residuals: Vector, slopes: Vector) -> Vector:
    """The mean squares of the residuals after a step along the slopes, which is damped as a command's range is."""
    damping = 1e-6 + (residuals**2).mean(axis=-1)[..., None, None]
    normal = slopes @ slopes.swapaxes(-1, -2) + damping * np.eye(slopes.shape[-2])
    steps = np.linalg.solve(normal, slopes @ residuals[..., None])
    return np.asarray(((residuals - (steps * slopes).sum(axis=-2)) ** 2).mean(axis=-1) + 1e-14)
