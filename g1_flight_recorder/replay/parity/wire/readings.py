"""The other things that a description may mean. A wrong guess of ours is not the controller's mistake."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from g1_flight_recorder.policy.deployment import Deployment
from g1_flight_recorder.policy.motion import USUAL_FPS, read_motion
from g1_flight_recorder.policy.terms.commands import UNITREE_STANDING_BELOW


def other_readings(deployment: Deployment) -> Iterator[tuple[str, Deployment]]:
    """What the commands would show if they matched each reading, and the deployment as it is read then."""
    if (motion := deployment.motion) and (path := motion.unrated_file):
        robot, joints = deployment.robot, deployment.joints
        for fps in USUAL_FPS[1:]:
            other = read_motion(path, robot, joints, motion.anchor_link, deployment.period_s, fps, 0)
            yield f"the motion has {fps:g} rows a second", replace(deployment, motion=other)
    unsure = [term.name == "gait_phase" and term.params.get("standing_below", 0) is None for term in deployment.terms]
    if any(unsure):
        terms = tuple(
            term._replace(params={**term.params, "standing_below": UNITREE_STANDING_BELOW}) if is_unsure else term
            for term, is_unsure in zip(deployment.terms, unsure, strict=True)
        )
        yield f"gait_phase is zero under a command below {UNITREE_STANDING_BELOW:g}", replace(deployment, terms=terms)
