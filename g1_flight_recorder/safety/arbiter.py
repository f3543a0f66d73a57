"""The last check inside a controller: which targets may go to the joints in this tick.

It needs NumPy alone, reads no clock and does no input or output.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from g1_common.errors import G1Error
from g1_flight_recorder.message_codes import (
    GRANTED,
    REVOKED,
    SOURCE_BASELINE,
    SOURCE_CANDIDATE,
    SOURCE_DAMPING,
    WAITING,
)


class Grant(NamedTuple):
    """What an Authority message says. `issued_ns` is its stamp, on the clock that `Arbiter.decide` is given."""

    epoch: int
    state: int
    alpha: float
    fallback: str
    lease_ns: int
    issued_ns: int
    owner: str = ""


class Violation(NamedTuple):
    """Why the arbiter fell back. It goes to the authority as a tripped GuardEvent on `controller_event`.

    Attributes:
        guard: `non_finite`, `command_envelope` or `lease_expired`.
        action: What the arbiter fell back to, `baseline` or `damp`.
        subject: The joint, if there is one.
    """

    guard: str
    action: str
    subject: str
    value: float
    limit: float
    detail: str


class Decision(NamedTuple):
    """One tick's outcome.

    Attributes:
        source: A SOURCE_ value.
        target: The joint targets in rad, or None to damp (kp 0, kd above 0).
        alpha: The candidate's share in `target`.
        epoch: The latest authority epoch that the arbiter has seen.
        violation: What to tell the authority. It repeats in every tick until a revocation answers it.
    """

    source: int
    target: NDArray[np.float64] | None
    alpha: float
    epoch: int
    violation: Violation | None


class Arbiter:
    """Blends baseline and candidate by the granted alpha, and falls back in the tick that something is wrong.

    After a fallback the candidate stays out until the authority has revoked it and granted it again.

    Args:
        lower: The least target of each joint, in rad.
        upper: The greatest.
        joints: Their names, for reports.
        controller: This controller's name. A grant to another owner gives the candidate no share.
    """

    def __init__(self, lower: ArrayLike, upper: ArrayLike, joints: tuple[str, ...] = (), controller: str = "") -> None:
        self.lower, self.upper = np.array(lower, np.float64), np.array(upper, np.float64)
        if self.lower.ndim != 1 or self.lower.shape != self.upper.shape or not (self.lower <= self.upper).all():
            raise G1Error("The envelope needs one lower and one upper limit for each joint, with lower <= upper.")
        if joints and len(joints) != len(self.lower):
            raise G1Error(f"The envelope has {len(self.lower)} joints, and {len(joints)} are named.")
        # Finite bounds let one pair of comparisons refuse infinities as well as NaN.
        self._bounds = np.nan_to_num(self.lower), np.nan_to_num(self.upper)
        self.joints = tuple(joints) or tuple(f"joint {index}" for index in range(len(self.lower)))
        self._controller = controller
        self._grant: Grant | None = None
        self._unanswered: Violation | None = None
        self._damping = False

    def update(self, grant: Grant) -> None:
        """Take a message from the authority. One that is older than the last is ignored."""
        last = self._grant
        if last and (grant.epoch, grant.issued_ns) < (last.epoch, last.issued_ns):
            return
        if last and last.state == REVOKED and grant.state != REVOKED and grant.epoch == last.epoch:
            return
        self._grant = grant
        if grant.state == REVOKED:
            self._damping |= grant.fallback == "damp"
            if self._unanswered and grant.fallback in ("damp", self._unanswered.action):
                self._unanswered = None
        elif grant.state == GRANTED and not self._unanswered:
            self._damping = False

    def decide(self, now_ns: int, baseline: ArrayLike | None, candidate: ArrayLike | None) -> Decision:
        """Choose this tick's targets from those of the two policies. Without a baseline, the fallback is damping."""
        self._check_lease(now_ns)
        alpha = 0.0 if candidate is None else self._share()
        if 0 < alpha < 1 and baseline is None:
            detail = "canary mode blends the candidate with a baseline, and the controller gave none"
            self._fall_back(Violation("non_finite", "damp", "", np.nan, np.nan, detail))
        elif alpha > 0:
            target = self._as_targets(candidate)
            if alpha < 1 and np.isfinite(target).all():
                with np.errstate(all="ignore"):
                    target = (1 - alpha) * self._as_targets(baseline) + alpha * target
            if self._passes(target, "candidate" if alpha == 1 else "blend", "damp" if baseline is None else "baseline"):
                return self._decision(SOURCE_CANDIDATE, target, alpha)
        if baseline is not None and not self._damping:
            target = self._as_targets(baseline)
            if self._passes(target, "baseline", "damp"):
                return self._decision(SOURCE_BASELINE, target, 0.0)
        return self._decision(SOURCE_DAMPING, None, 0.0)

    def _share(self) -> float:
        grant = self._grant
        if not grant or grant.state != GRANTED or self._unanswered:
            return 0.0
        ours = not (grant.owner and self._controller) or grant.owner == self._controller
        return grant.alpha if ours and 0 <= grant.alpha <= 1 else 0.0

    def _check_lease(self, now_ns: int) -> None:
        # A revocation has a lease too. Otherwise restarting the authority would undo it.
        grant = self._grant
        if grant and grant.state != WAITING and now_ns - grant.issued_ns > grant.lease_ns:
            age_s, lease_s = (now_ns - grant.issued_ns) / 1e9, grant.lease_ns / 1e9
            detail = f"the controller got no message from the authority for {age_s:.3g} s"
            self._fall_back(
                Violation("lease_expired", "damp" if self._damping else "baseline", "", age_s, lease_s, detail)
            )

    def _as_targets(self, values: ArrayLike | None) -> NDArray[np.float64]:
        """A copy with one number for each joint. Anything else becomes NaN, which no check passes."""
        try:
            return np.array(values, np.float64).reshape(self.lower.shape)
        except (TypeError, ValueError):
            return np.full(self.lower.shape, np.nan)

    def _passes(self, target: NDArray[np.float64], whose: str, action: str) -> bool:
        inside = (target >= self._bounds[0]) & (target <= self._bounds[1])
        if inside.all():
            return True
        finite = np.isfinite(target)
        if finite.all():
            index = int(inside.argmin())
            limit = self.lower[index] if target[index] < self.lower[index] else self.upper[index]
            guard, problem = "command_envelope", f"is {target[index]:.3g} rad, past {limit:.3g}"
        else:
            index, limit = int(finite.argmin()), np.nan
            guard, problem = "non_finite", "is missing or not finite"
        joint = self.joints[index]
        detail = f"the {whose}'s target for {joint} {problem}"
        self._fall_back(Violation(guard, action, joint, float(target[index]), float(limit), detail))
        return False

    def _fall_back(self, violation: Violation) -> None:
        first = self._unanswered or violation
        self._damping |= violation.action == "damp"
        self._unanswered = first._replace(action="damp") if self._damping else first

    def _decision(self, source: int, target: NDArray[np.float64] | None, alpha: float) -> Decision:
        return Decision(source, target, alpha, self._grant.epoch if self._grant else 0, self._unanswered)
