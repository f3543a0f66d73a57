"""Sorts a rebuild's ticks into those that match, those that differ, and those that can't be told."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from g1_flight_recorder.policy.base import Vector
from g1_flight_recorder.replay.parity.wire.rebuild import ROWS, Rebuild
from g1_flight_recorder.replay.parity.wire.recording import Mask

MIN_TICKS = 5
# A tick whose state the recording lacks may be off by this many times what one step between states changes.
NEAR_STEPS = 3.0
# One that is off by this many, and by this much, differs whatever the others do.
FAR_STEPS, FAR_RAD = 10.0, 0.05
WRONG_SHARE = 0.1
# With this share of exact ticks, no mistake is searched for.
SURE_SHARE = 0.25
RECURRENT_WARM_UP = 75
# Other arithmetic, such as a GPU's, may leave this much. Digits that were lost and a state that warms up leave more.
BIAS_RAD, FITTED_BIAS_RAD = 5e-4, 0.01
BIAS_SHARE = 0.3
FULL_RATE_STEP_NS = 2_500_000


class Judgement:
    """Each attribute but `rebuild` has a value for each tick.

    Attributes:
        step_rad: How much the targets change if the states are read one step earlier or later.
        exact: The targets are the recorded ones.
        close: They are as near as a missing state allows.
        wrong: They are further off, though the recording holds all that they depend on.
    """

    def __init__(self, rebuild: Rebuild, atol: float | None = None) -> None:
        self.rebuild = rebuild
        error, shift = rebuild.error, np.eye(rebuild.guess.shape[1])[ROWS].sum(axis=0)
        shifted = rebuild.try_guesses(np.array([rebuild.guess - shift, rebuild.guess + shift]), rebuild.ticks)
        self.step_rad: Vector = np.abs(shifted - rebuild.residual).max(axis=(0, 2))
        nearby = np.lib.stride_tricks.sliding_window_view(np.pad(self.step_rad, 2, "edge"), 5).max(axis=1)
        self.exact = rebuild.exact if atol is None else rebuild.known & (error <= atol)
        judged = rebuild.known & self._complete() & ~self.exact
        self.wrong: Mask = judged & (error > NEAR_STEPS * nearby + 10 * rebuild.tolerance)
        # A tick that was never sent makes all that have it in their history look wrong.
        reach = RECURRENT_WARM_UP if rebuild.is_recurrent else rebuild.builder.depth + 1
        if self.wrong.sum() <= rebuild.track.skips * reach:
            judged, self.wrong = judged & ~self.wrong, np.zeros_like(judged)
        if not rebuild.track.skips and self._is_biased(judged):
            self.wrong = judged
        self.close: Mask = judged & ~self.wrong
        self.far: Mask = self.wrong & (error > np.maximum(FAR_STEPS * nearby, FAR_RAD))

    @cached_property
    def compared(self) -> Mask:
        """The ticks of all three kinds."""
        return self.exact | self.close | self.wrong

    @property
    def differs(self) -> bool:
        """Whether the commands are beyond doubt not this deployment's."""
        return bool(self.far.any() or self.wrong.sum() > WRONG_SHARE * self.compared.sum())

    @property
    def first_differing(self) -> int:
        """The tick at which the difference begins. That may be one which couldn't be judged by itself."""
        first = int(np.argmax(self.far if self.far.any() else self.wrong))
        while first and self.rebuild.error[first - 1] > FAR_RAD:
            first -= 1
        return first

    @property
    def is_sure(self) -> bool:
        """Whether so many ticks are exact that no mistake could explain them better."""
        return not self.differs and self.exact.sum() >= max(SURE_SHARE * self.compared.sum(), MIN_TICKS)

    @property
    def mostly_exact(self) -> bool:
        """A mistake in how a policy is fed holds throughout, so none explains ticks that differ among exact ones."""
        compared = self.compared.sum()
        return bool(self.exact.sum() >= max(0.1 * compared, MIN_TICKS) and self.wrong.sum() < 0.3 * compared)

    @property
    def matches(self) -> bool:
        """Whether nothing differs, and either some ticks are exact or all fit one state far better than the next."""
        if self.differs or self.compared.sum() < MIN_TICKS:
            return False
        ratio = np.median((self.rebuild.error / (self.step_rad + 1e-12))[self.compared])
        return bool(self.exact.sum() >= max(0.02 * self.compared.sum(), 3) or ratio < 0.2)

    @property
    def typical_error_rad(self) -> float:
        """The median error of the ticks that were compared."""
        return float(np.median(self.rebuild.error[self.compared])) if self.compared.any() else np.inf

    def _is_biased(self, judged: Mask) -> bool:
        """What missing states leave averages out. What another checkpoint leaves does not, however small it is."""
        rebuild, count = self.rebuild, int(judged.sum())
        if count < 2 * MIN_TICKS or self.exact.sum() >= 0.02 * count or rebuild.states.step_ns > FULL_RATE_STEP_NS:
            return False
        fitted = rebuild.is_recurrent or rebuild.deployment.rounding or rebuild.derives_an_imu
        if np.median(rebuild.error[judged]) < (FITTED_BIAS_RAD if fitted else BIAS_RAD):
            return False
        directions = rebuild.residual[judged] / np.linalg.norm(rebuild.residual[judged], axis=1, keepdims=True)
        return bool(np.linalg.norm(directions.mean(axis=0)) > max(BIAS_SHARE, 2.5 / np.sqrt(count)))

    def _complete(self) -> Mask:
        """The ticks whose history has no lost command, no stall, no missing stretch of states and no start."""
        rebuild = self.rebuild
        track, exact = rebuild.track, rebuild.exact
        # With no exact tick, the fitted ages mean little.
        ages_ns = np.full(len(track), np.clip(np.median(rebuild.ages_ns), 0, 10e6))
        if exact.any():
            ages_ns = np.interp(rebuild.ticks, rebuild.ticks[exact], rebuild.ages_ns[exact])
        read_ns = track.time_ns - ages_ns.astype(np.int64)
        whole = track.regular & np.isfinite(rebuild.frames).all(axis=1)
        for margin_ns in (-4_000_000, 0):
            whole &= rebuild.wire.states_known_at(read_ns + margin_ns)
        # A controller may send stale targets once as it starts, which shifts its first ticks by one.
        whole &= rebuild.ticks - track.start > 1
        complete: Mask = whole[rebuild.history].all(axis=1)
        if rebuild.is_recurrent:  # What a recurrent state has missed fades slowly.
            lost = ~track.sent & np.roll(track.sent, 1) & np.roll(track.sent, -1)
            broken = ~(whole | lost | np.roll(lost, 1))
            complete &= np.convolve(broken, np.ones(RECURRENT_WARM_UP))[: len(track)] == 0
        return complete
