"""Follows raw actions on to the joints: to the composed targets, the applied ones and the commands."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from g1_common.errors import name_some
from g1_flight_recorder.message_codes import SOURCE_BASELINE, SOURCE_CANDIDATE
from g1_flight_recorder.policy.base import PolicyRunner
from g1_flight_recorder.replay.parity.explanations import target_causes
from g1_flight_recorder.replay.parity.result import ActionComparison, Mismatch, ParityCause
from g1_flight_recorder.replay.parity.tolerance import Matrix, Tolerance, abs_error
from g1_flight_recorder.signals import Signals

# The key in a run identity's `extra` that names the joints whose targets something else adds to, or says "all".
OVERLAY_KEY = "overlay_joints"
# Where exporters store the joint of each action.
_ORDER_KEYS = ("dof_names", "joint_names")


class TargetMismatch(NamedTuple):
    """Targets that differ, and why."""

    mismatch: Mismatch | None
    causes: list[ParityCause]


class Targets:
    """The targets that follow from one policy's recorded raw actions.

    Args:
        actions: Its raw actions.
        steps: The decoded PolicyStep of each row.
        identity: Its PolicyIdentity.
        run: The RunIdentity.

    Attributes:
        max_error_rad: Between the composed targets and those of the computed actions. None if there are none.
    """

    def __init__(
        self, actions: ActionComparison, steps: Sequence[Any], identity: Any, run: Any, tolerance: Tolerance
    ) -> None:
        self._actions, self._steps, self._identity, self._run = actions, steps, identity, run
        self._tolerance, self._width = tolerance, len(actions.joints)
        self.max_error_rad: float | None = None

    def findings(self, policy: PolicyRunner, signals: Signals) -> Iterator[TargetMismatch]:
        """All that is wrong between the model's outputs and the joints."""
        yield from self._order_in_the_model(policy)
        if not self._lacking():
            composed = list(self._composed())
            yield from composed or self._sent(signals)

    def remarks(self) -> list[str]:
        """What keeps recorded targets from being compared in full."""
        composed = any(len(step.composed_action) for step in self._steps)
        if not (composed or any(len(step.applied_action) for step in self._steps)):
            return []
        if lacking := self._lacking():
            return [f"The joint targets were not compared: {self._identity.name} has no {' and no '.join(lacking)}."]
        only = "With no composed_action, the joint targets were checked only for another joint order or scale."
        return [] if composed else [only]

    def _lacking(self) -> list[str]:
        return [name for name in ("action_scale", "default_pose") if len(getattr(self._identity, name)) != self._width]

    def _order_in_the_model(self, policy: PolicyRunner) -> Iterator[TargetMismatch]:
        joints = self._actions.joints
        for key in _ORDER_KEYS:
            own = _names(policy.metadata.get(key, ""))
            if own != joints and sorted(own) == sorted(joints):
                raw = self._actions.recorded
                by_name = replace(self._actions, computed=raw[:, [own.index(joint) for joint in joints]])
                moved = [
                    f"{ours} has the action of {its}" for ours, its in zip(joints, own, strict=True) if ours != its
                ]
                detail = f"The run's joint order is not the {key} in {policy.path.name}: {name_some(moved)}."
                yield TargetMismatch(by_name.mismatch(by_name.errors > 0), [ParityCause("joint_order", detail)])
                return

    def _composed(self) -> Iterator[TargetMismatch]:
        rows = [row for row, step in enumerate(self._steps) if len(step.composed_action) == self._width]
        overlaid = _names(next((pair.value for pair in self._run.extra if pair.key == OVERLAY_KEY), ""))
        if not rows or overlaid == ["all"]:
            return
        recorded = np.array([self._steps[row].composed_action for row in rows])
        targets, causes = self._compare("composed_action", rows, recorded, self._actions.joints, overlaid)
        with np.errstate(invalid="ignore", over="ignore"):
            again = self._identity.default_pose + self._identity.action_scale * self._actions.computed[rows]
        compared = [joint not in overlaid for joint in targets.joints]
        self.max_error_rad = float(abs_error(recorded, again)[:, compared].max(initial=0))
        if mismatch := targets.mismatch(self._tolerance.exceeded(targets.recorded, targets.computed)):
            detail = (
                "The targets are not the default pose plus scale times the raw action, and no other order or scale "
                f"fits. If the controller clips them or adds to them, name those joints in its extra {OVERLAY_KEY}."
            )
            yield TargetMismatch(mismatch, causes or [ParityCause("unexplained", detail)])

    def _sent(self, signals: Signals) -> Iterator[TargetMismatch]:
        """Limits and filters may change a target on its way, so only another joint's or another scale is wrong."""
        rows = [row for row, step in enumerate(self._steps) if self._in_full_control(step)]
        applied = [row for row in rows if len(self._steps[row].applied_action) == self._width]
        if applied:
            recorded = np.array([self._steps[row].applied_action for row in applied])
            orders = [self._actions.joints]
            if sorted(self._run.robot_joints) == sorted(orders[0]):
                orders.append(list(self._run.robot_joints))
            readings = [self._suspicious("applied_action", applied, recorded, order) for order in orders]
            if all(finding.causes for finding in readings):
                yield readings[0]
                return
        commanded = signals.get("commanded_position")
        if commanded and commanded.labels and len(rows) > 1:
            times_s = self._actions.time_s[rows]
            # A tick's command is the one in force half a period later.
            places = np.searchsorted(commanded.time_s, times_s + np.median(np.diff(times_s)) / 2, "left") - 1
            rows = [row for row, place in zip(rows, places, strict=True) if place >= 0]
            recorded = commanded.values[places[places >= 0]].astype(np.float64)
            finding = self._suspicious("commanded_position", rows, recorded, list(commanded.labels))
            # A motor may count in other units or the other way round.
            if any(cause.kind == "joint_order" for cause in finding.causes):
                yield finding

    def _in_full_control(self, step: Any) -> bool:
        if self._identity is self._run.candidate:
            return bool(step.source == SOURCE_CANDIDATE and step.alpha == 1)
        return bool(step.source == SOURCE_BASELINE)

    def _suspicious(self, signal: str, rows: list[int], recorded: Matrix, labels: list[str]) -> TargetMismatch:
        targets, causes = self._compare(signal, rows, recorded, labels, [])
        wrong = self._tolerance.exceeded(targets.recorded, targets.computed)
        return TargetMismatch(targets.mismatch(wrong), [cause for cause in causes if cause.kind != "default_pose"])

    def _compare(
        self, signal: str, rows: list[int], recorded: Matrix, labels: list[str], left_out: list[str]
    ) -> tuple[ActionComparison, list[ParityCause]]:
        actions, scale, pose = self._actions, self._identity.action_scale, self._identity.default_pose
        raw = actions.recorded[rows]
        with np.errstate(invalid="ignore", over="ignore"):
            expected = pose + scale * raw
        in_order = recorded.copy() if labels == actions.joints else expected.copy()
        for column, joint in enumerate(actions.joints):
            if joint in left_out:
                in_order[:, column] = expected[:, column]
            elif labels != actions.joints and joint in labels:
                in_order[:, column] = recorded[:, labels.index(joint)]
        ticks, times_s = actions.tick[rows], actions.time_s[rows]
        targets = ActionComparison(signal, actions.policy, actions.joints, ticks, times_s, in_order, expected)
        return targets, target_causes(targets, raw, scale, pose, self._tolerance)


def _names(text: str) -> list[str]:
    """A JSON list of names, or names between commas."""
    try:
        names = json.loads(text)
    except (ValueError, RecursionError):
        names = None
    return [str(name).strip() for name in (names if isinstance(names, list) else text.split(",")) if name]
