"""Terms of the joints, in the policy's order."""

from __future__ import annotations

from g1_flight_recorder.policy.base import Vector
from g1_flight_recorder.policy.terms.registry import TermInputs, observation_term


@observation_term("joints")
def joint_pos(inputs: TermInputs) -> Vector:
    """The angles, in rad."""
    return inputs.joint_position


@observation_term("joints")
def joint_pos_rel(inputs: TermInputs) -> Vector:
    """The angles less the default pose."""
    return inputs.joint_position - inputs.deployment.default_pose


@observation_term("joints")
def joint_vel_rel(inputs: TermInputs) -> Vector:
    """The speeds, in rad/s."""
    return inputs.joint_velocity


@observation_term("action")
def last_action(inputs: TermInputs) -> Vector:
    """The policy's output at the tick before, without scale and offset."""
    return inputs.last_action
