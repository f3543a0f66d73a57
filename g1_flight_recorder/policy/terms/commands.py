"""Terms that tell the policy what to do: the velocity command, the gait's phase, and constants."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from g1_flight_recorder.policy.base import Vector
from g1_flight_recorder.policy.terms.registry import TermInputs, observation_term

# unitree_rl_mjlab's gait_phase_my has this limit, and many of its descendants give it to gait_phase itself.
UNITREE_STANDING_BELOW = 0.1


@observation_term("command")
def velocity_commands(inputs: TermInputs) -> Vector:
    """The forward and leftward speed in m/s, and the yaw rate in rad/s."""
    return inputs.command


@observation_term("clock")
def gait_phase(
    inputs: TermInputs,
    period_s: float,
    offsets: Sequence[float] = (0.0,),
    first_tick: float = 0.0,
    standing_below: float | None = 0.0,
    standing_phase: float | None = None,
) -> Vector:
    """The sine of each phase, then the cosine of each.

    Args:
        offsets: Each phase's lead, as a share of the cycle.
        first_tick: How many ticks of the cycle have passed when the policy first runs.
        standing_below: The size of the velocity command below which the robot is to stand. None, for a limit
            that is not known, counts as 0.
        standing_phase: The phase while it stands, as a share of the cycle. With None, sine and cosine are both 0.
    """
    cycles = (inputs.tick + first_tick) * inputs.deployment.described_period_s / period_s
    angles = 2 * np.pi * (cycles[:, None] + np.asarray(offsets, np.float64))
    standing = (np.linalg.norm(inputs.command, axis=1) < (standing_below or 0))[:, None]
    if standing_phase is not None:
        angles = np.where(standing, 2 * np.pi * standing_phase, angles)
    return np.where(standing & (standing_phase is None), 0.0, np.hstack([np.sin(angles), np.cos(angles)]))


@observation_term()
def constant(inputs: TermInputs, values: Sequence[float]) -> Vector:
    """Values that never change, such as a commanded height."""
    return np.tile(np.asarray(values, np.float64), (len(inputs.tick), 1))
