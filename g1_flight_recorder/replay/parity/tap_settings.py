"""Compares what a tap's run says of itself, and the gains that it sent, with a deployment."""

from __future__ import annotations

import numpy as np

from g1_flight_recorder.policy.deployment import Deployment
from g1_flight_recorder.replay.parity.policy_spans import Part
from g1_flight_recorder.replay.parity.ticks import find_ticks
from g1_flight_recorder.replay.parity.wire import hypotheses, settings
from g1_flight_recorder.replay.parity.wire.hypotheses import Hypothesis
from g1_flight_recorder.signals import Signals


def wrong_settings(signals: Signals, part: Part, deployment: Deployment) -> list[Hypothesis]:
    """The joint order, action scale, pose, rate and gains of the run that are not the deployment's."""
    found: list[Hypothesis | None] = []
    joints, slack = tuple(part.identity.joint_order), deployment.rounding + 1e-6
    if joints != deployment.action_joints and sorted(joints) == sorted(deployment.action_joints):
        moved = {old: new for old, new in zip(deployment.action_joints, joints, strict=True) if old != new}
        old, new = next(iter(moved.items()))
        found.append(Hypothesis("joint_order", f"the action for {old} went to {new}", {"action_joint_order": moved}))
    scale, pose = np.asarray(part.identity.action_scale), np.asarray(part.identity.default_pose)
    if len(scale) in (1, deployment.action_size) and np.abs(scale - deployment.action_scale).max() > slack:
        with np.errstate(all="ignore"):
            factors = np.where(np.abs(scale - deployment.action_scale) > slack, scale / deployment.action_scale, 1)
        found.append(hypotheses.action_scale(deployment, np.nan_to_num(factors, posinf=1, neginf=1).round(6)))
    if len(pose) == deployment.action_size and np.abs(shifts := pose - deployment.action_offset).max() > slack:
        family = hypotheses.pose_family(deployment, "action_offset_shift")
        found.append(family.make(np.where(np.abs(shifts) > slack, shifts.round(6), 0)))
    if part.run.control_period_s > 0:
        found.append(settings.wrong_rate(deployment, part.run.control_period_s))
    ticks = find_ticks(signals)
    if ticks.runs and set(deployment.action_joints) <= set(ticks.labels):
        gains = [settings.wrong_gains(deployment, run, ticks.labels) for run in ticks.runs]
        found.append(gains[0] if all(gains) else None)
    return [each for each in found if each]
