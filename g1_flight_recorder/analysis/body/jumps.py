"""Encoders whose angle jumps although their speed says that the joint stayed where it was."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from g1_flight_recorder.analysis.diagnosis.cause import Array

LEAST_JUMP_RAD = 0.05
# A sample may be this much older or newer than its time says.
_JITTER_S = 0.006
_BURST_SAMPLES = 41
# A jump that is undone within this was a bad sample.
_LASTS_S = 0.15
# If more joints than this jump at once, time has jumped, or a simulator was reset.
_MOST_JOINTS = 2


class AngleJump(NamedTuple):
    """From `time_s` on, a joint's angle read `size_rad` more. Joints are numbered as the robot's."""

    joint: int
    time_s: float
    size_rad: float


def angle_jumps(time_s: Array, angles_rad: Array, speeds_rad_s: Array, max_step_s: float) -> list[AngleJump]:
    """Each lasting jump between two samples that are at most `max_step_s` apart, the earliest first."""
    from scipy.ndimage import maximum_filter1d

    step_s, change_rad = np.diff(time_s)[:, None], np.diff(angles_rad, axis=0)
    surplus_rad = change_rad - step_s * (speeds_rad_s[1:] + speeds_rad_s[:-1]) / 2
    fastest_rad_s = np.maximum(abs(speeds_rad_s[1:]), abs(speeds_rad_s[:-1]))
    # Samples that come in a burst were taken during the pause before it.
    jitter_s = np.maximum(maximum_filter1d(step_s, _BURST_SAMPLES, axis=0) - step_s, _JITTER_S)
    # Between slow samples, a joint that is struck can go and stop again.
    large = abs(surplus_rad) > LEAST_JUMP_RAD + fastest_rad_s * (step_s / 2 + jitter_s) + 200 * step_s**2
    found = []
    for row, joint in np.argwhere(large & (step_s <= max_step_s)):
        near = slice(*np.searchsorted(time_s, time_s[row] + np.array([-_LASTS_S, _LASTS_S])))
        was_frozen = row >= 4 and not change_rad[row - 4 : row, joint].any()
        others = (abs(surplus_rad[row]) > abs(surplus_rad[row, joint]) / 3).sum() - 1
        lasts = near.stop < len(time_s) and large[near, joint].sum() == 1
        if (
            lasts
            and not was_frozen
            and others < _MOST_JOINTS
            and surplus_rad[near, joint].sum() / surplus_rad[row, joint] > 0.5
        ):
            found.append(AngleJump(int(joint), float(time_s[row + 1]), float(surplus_rad[row, joint])))
    return found
