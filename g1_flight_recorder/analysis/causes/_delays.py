"""What the causes of a late loop share."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from g1_flight_recorder.analysis.diagnosis.cause import Array, NotCheckedError
from g1_flight_recorder.analysis.diagnosis.series import best_stretch, usual_step_s
from g1_flight_recorder.analysis.diagnosis.view import PAUSE_S, IncidentView
from g1_flight_recorder.analysis.motors.law import motor_law

# A policy that acts late, or not at all, shuffles and catches its feet.
OF_A_LATE_LOOP = ("slip", "trip")
# A real Go2 takes 4 to 6 ms.
LATE_COMMAND_S = 0.016
LEAST_BLOCKS = 3
BACKLOG_S = 0.4


class LateStretch(NamedTuple):
    """`usual_s` is the delay before it, or None if it was there throughout."""

    time_s: float | None
    end_s: float | None
    size_s: float
    usual_s: float | None
    samples: int


def late_stretch(time_s: Array, delay_s: Array, limit_s: float, least: int, until_s: float) -> LateStretch | None:
    """The stretch in which most delays were over a limit, if at least `least` were."""
    late = delay_s > limit_s
    if not late.any():
        return None
    first, last, _ = best_stretch(np.where(late, 1.0, -0.5))
    if (count := int(late[first : last + 1].sum())) < least:
        return None
    # A delay may grow, so its size is what it had come to by the fall.
    end = int(np.clip(np.searchsorted(time_s, until_s), first + least, last + 1))
    size_s = float(np.median(delay_s[min(first + (end - first) // 2, end - least) : end]))
    usual_s = float(np.median(delay_s[:first])) if first >= least else None
    return LateStretch(
        float(min(time_s[first], time_s[first - 1] + usual_step_s(time_s))) if usual_s is not None else None,
        float(time_s[last + 1]) if len(time_s) - last > 2 * least else None,
        max(size_s, limit_s),
        usual_s,
        count,
    )


def command_delays(view: IncidentView) -> tuple[Array, Array, float, LateStretch | None]:
    """Times, the delay from command to torque at each, how far that may be off, and where it was too long."""
    law = view.shared(motor_law)
    step_s = usual_step_s(law.time_s)
    # After a pause a recorder works off a backlog, and its times are then late by an amount of their own.
    pauses_s = np.append(-np.inf, law.time_s[1:][np.diff(law.time_s) > max(PAUSE_S, 3 * step_s)])
    since_s = law.delay.start_s - pauses_s[np.searchsorted(pauses_s, law.delay.end_s) - 1]
    known = np.isfinite(law.delay.delay_s) & (since_s > BACKLOG_S)
    # A delay that varies from one command to the next fits loosely, but still shows in most blocks.
    if known.sum() < LEAST_BLOCKS or not (law.delay.obeyed or known.mean() > 0.5):
        raise NotCheckedError("the torques don't show when each command took effect")
    time_s, delay_s = law.delay.start_s[known], law.delay.delay_s[known]
    blur_s = step_s / 2 + max(map(view.time_uncertainty_s, ("joint_torque", law.sent.signal)))
    if (early_s := -float(np.median(delay_s))) > LATE_COMMAND_S + blur_s:
        raise NotCheckedError(f"the torques come {1e3 * early_s:.0f} ms before their commands, so the clocks disagree")
    return time_s, delay_s, blur_s, late_stretch(time_s, delay_s, LATE_COMMAND_S + blur_s, LEAST_BLOCKS, view.until_s)
