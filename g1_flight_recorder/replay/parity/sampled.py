"""Tells the actions of a training run, which are sampled and may be clipped, from those of another policy."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from g1_flight_recorder.replay.parity.tolerance import Matrix

# In a run identity's `extra`: the raw actions are those that an environment was given, not the policy's own output.
GIVEN_TO_STEP = ("raw_action", "as_given_to_step")
# Noise is this many standard errors from what is expected of it in fewer than one of a million bundles.
STANDARD_ERRORS = 5.0
# Noise is in all values, but a few may be within the tolerance by chance.
NOISY_SHARE = 0.9


def is_sampled(recorded: Matrix, computed: Matrix, differs: NDArray[np.bool_]) -> bool:
    """Whether clipping and independent noise of mean zero explain the values that differ. A row is a tick."""
    if not (np.isfinite(recorded).all() and np.isfinite(computed).all()):
        return False
    bound = np.abs(recorded).max()
    clipped = np.abs(recorded) == bound
    if not (differs & ~clipped).any() and (computed * np.sign(recorded) >= bound)[differs].all():
        return True
    if differs[~clipped].sum() < NOISY_SHARE * max((~clipped).sum(), 1):
        return False
    noise = recorded - computed
    size = np.sqrt((noise**2).mean(axis=0)) + np.finfo(float).tiny
    # Clipping bends the noise near the bound, so only its sign is judged, and only where the output is inside.
    signs = np.sign(noise) * (np.abs(computed) < bound) if clipped.sum() > 1 else noise / size
    centred = computed - computed.mean(axis=0)
    tests = (signs, signs[1:] * signs[:-1], signs * np.sign(centred))  # Its mean, its memory and its slope.
    return not any(_is_biased(values) for values in tests)


def _is_biased(values: Matrix) -> bool:
    """Whether columns that should each have a mean of zero have not, by a chi-squared test of all of them."""
    scores = values.sum(axis=0) ** 2 / np.maximum((values**2).sum(axis=0), np.finfo(float).tiny)
    spread = 2 / (9 * len(scores))  # The cube root of the mean score is near to normal (Wilson and Hilferty).
    return bool(np.cbrt(scores.mean()) > 1 - spread + STANDARD_ERRORS * np.sqrt(spread))
