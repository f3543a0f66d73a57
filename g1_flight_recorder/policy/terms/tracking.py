"""Terms of a policy that follows a reference motion, as BeyondMimic defined them."""

from __future__ import annotations

import numpy as np

from g1_flight_recorder.policy.base import PolicyError, Vector
from g1_flight_recorder.policy.motion import Motion
from g1_flight_recorder.policy.sensors import CONJUGATE, link_orientation, yaw_rad
from g1_flight_recorder.policy.terms.registry import TermInputs, observation_term
from g1_flight_recorder.robots.quaternions import multiply, rotate


@observation_term("clock")
def motion_joint_pos(inputs: TermInputs) -> Vector:
    """The reference's joint angles."""
    motion = _motion(inputs)
    return motion.at(motion.joint_position, inputs.tick)


@observation_term("clock")
def motion_joint_vel(inputs: TermInputs) -> Vector:
    """The reference's joint speeds."""
    motion = _motion(inputs)
    return motion.at(motion.joint_velocity, inputs.tick)


@observation_term("clock")
def motion_command(inputs: TermInputs) -> Vector:
    """The reference's joint angles, then its joint speeds."""
    return np.hstack([motion_joint_pos(inputs), motion_joint_vel(inputs)])


@observation_term("imu", "joints", "clock", "heading")
def motion_anchor_ori_b(inputs: TermInputs) -> Vector:
    """The reference's anchor link as the robot's sees it: the first two columns of that rotation, row by row."""
    half, zero = inputs.heading_rad / 2, np.zeros(len(inputs.tick))
    reference = multiply(np.column_stack([np.cos(half), zero, zero, np.sin(half)]), _reference(inputs))
    turn = multiply(_anchor(inputs) * CONJUGATE, reference)
    return np.stack([rotate(turn, (1, 0, 0)), rotate(turn, (0, 1, 0))], axis=-1).reshape(-1, 6)


@observation_term("position", "clock")
def motion_anchor_pos_b(inputs: TermInputs) -> Vector:
    """Where the reference's anchor is. That takes a state estimator, so it is given as if the robot were just there."""
    return np.zeros((len(inputs.tick), 3))


def heading_to_reference(inputs: TermInputs) -> Vector:
    """The turn about the vertical that makes the reference's anchor face the way that the robot's does."""
    return yaw_rad(_anchor(inputs)) - yaw_rad(_reference(inputs))


def _anchor(inputs: TermInputs) -> Vector:
    robot, link = inputs.deployment.robot, _motion(inputs).anchor_link
    return link_orientation(robot, link, inputs.orientation, inputs.sensors.joint_position)


def _reference(inputs: TermInputs) -> Vector:
    motion = _motion(inputs)
    between = motion.at(motion.anchor_orientation, inputs.tick)
    return np.asarray(between / np.linalg.norm(between, axis=1, keepdims=True))


def _motion(inputs: TermInputs) -> Motion:
    if inputs.deployment.motion is None:
        raise PolicyError(
            "The policy follows a reference motion, and none was found. Put its .csv or .npz file beside the "
            "description, or name it under motion: in a description of your own."
        )
    return inputs.deployment.motion
