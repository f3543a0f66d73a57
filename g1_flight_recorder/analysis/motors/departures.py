"""Where a motor's torque left the PD law, and in which way.

Each way is a model with one number, such as a share or a cap. The model and the stretch of time that remove most of
the residual win, so a wrong encoder is not taken for a weak motor, nor a cap for a share.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from g1_flight_recorder.analysis.diagnosis.cause import Array, CausePlot, NotCheckedError
from g1_flight_recorder.analysis.diagnosis.series import Mask, Rows, best_stretch, usual_step_s
from g1_flight_recorder.analysis.diagnosis.view import IncidentView
from g1_flight_recorder.analysis.motors.law import MotorLaw, motor_law

Kind = Literal["share", "stiffness", "cap", "offset"]

LEAST_OUTSIDE_S, LEAST_OUTSIDE_SAMPLES = 0.04, 4
LEAST_EXPLAINED = 0.5
WEAK_SHARE = 0.8
# The share of a joint's loaded samples that may be off the law for no reason that a model gives.
MOST_ASTRAY = 0.15
# So many motors don't fail by themselves at once.
MANY_JOINTS = 4
LEAST_OFFSET_RAD, LEAST_OFFSET_S = 0.03, 0.25
# A departure that first shows this early may just as well have been there before: a joint is not always loaded.
FIRST_STRIDE_S = 0.8
_SHARES = np.array([-1, *np.arange(0, 0.9, 0.1), 1.3, 1.6, 2, 3])


@dataclass(frozen=True)
class TorqueDeparture:
    """One joint's torque, off the law.

    Attributes:
        kind: It gave a `share` of all its torque, or only of its `stiffness`, or at most a `cap` in N m, or acted as
            if its angle were read too high by an `offset` in rad.
        size: Where that grew over time, what it came to.
        time_s: None if it was there throughout.
        end_s: None unless the motor was seen to recover.
        outside_s: For how long the torque was outside a healthy motor's range.
        explained: The share of the residual that this model removes.
    """

    joint: str
    kind: Kind
    size: float
    time_s: float | None
    end_s: float | None
    outside_s: float
    explained: float
    asked_nm: float
    given_nm: float
    plot: CausePlot

    @property
    def weak(self) -> bool:
        """Whether torque is missing."""
        return self.kind == "cap" or (self.kind != "offset" and self.size <= WEAK_SHARE)


def departures(view: IncidentView) -> list[TorqueDeparture]:
    """Each joint that left the law in a way that a model explains. Ask for it through `view.shared`."""
    law = view.shared(motor_law)
    outside = law.outside
    least = max(LEAST_OUTSIDE_S / usual_step_s(law.time_s), LEAST_OUTSIDE_SAMPLES)
    suspects = np.flatnonzero(outside.sum(axis=0) >= least)
    found = (_Motor(law, column, outside[:, column]).departure(view.joints[column], least) for column in suspects)
    explained = list(filter(None, found))
    # One motor can be blamed only while the others do as they are told.
    loaded = law.known & (np.maximum(abs(law.asked), abs(law.torque)) > 3 * law.noise_nm)
    loaded[law.time_s > view.until_s] = False
    others = [j for j, name in enumerate(view.joints) if loaded[:, j].any() and all(e.joint != name for e in explained)]
    astray = (outside & loaded).sum(axis=0)[others] / loaded.sum(axis=0)[others]
    weak = sum(each.weak for each in explained)
    if (astray > MOST_ASTRAY).sum() > max(weak if weak >= MANY_JOINTS else 0, 0.4 * len(others), 2):
        raise NotCheckedError("most motors don't follow the recorded commands, so their times or gains can't be right")
    return explained


class _Motor:
    """One joint's known samples."""

    def __init__(self, law: MotorLaw, column: int, outside: Mask) -> None:
        rows = law.known[:, column]
        self.time_s, self.outside, self.noise_nm = law.time_s[rows], outside[rows], law.noise_nm[column]
        self.torque, self.spring, self.damper, self.kp, self.available = (
            values[rows, column] for values in (law.torque, law.spring, law.damper, law.kp, law.available)
        )
        self.asked = self.spring + self.damper
        # The real limit is anywhere above the sure one, so whatever was given there counts as enough.
        self.limit = np.maximum(self.available, abs(self.torque))
        self.residual = self._off(self.asked)

    def departure(self, joint: str, least_outside: float) -> TorqueDeparture | None:
        off = self.outside
        quantiles = np.linspace(0.05, 0.95, 7)
        offsets = ((self.torque - self.asked) / self.kp)[off & (self.kp > 0)]
        sizes: dict[Kind, Any] = {
            "share": _SHARES,
            "stiffness": _SHARES,
            "cap": np.quantile(abs(self.torque[off]), quantiles),
            "offset": np.quantile(offsets, quantiles) if len(offsets) else np.zeros(1),
        }
        fits = {kind: self._fit(kind, each) for kind, each in sizes.items()}
        # A share of nothing is a cap at nothing too, so the other models have to be better by a margin.
        kind = max(fits, key=lambda kind: fits[kind][3] * (1.0 if kind == "share" else 0.97))
        size, first, last, gain = fits[kind]
        stretch = slice(first, last + 1)
        if off[stretch].sum() < least_outside:
            return None
        explained = gain / self.residual[stretch].sum()
        if kind == "cap":  # It can only be judged where it binds.
            binds = abs(self.asked[stretch]) > size
            explained = gain / self.residual[stretch][binds].sum()
        step_s = usual_step_s(self.time_s)
        if explained < LEAST_EXPLAINED or (
            kind == "cap" and size > 0.9 * np.median(self.available[stretch][off[stretch]])
        ):
            return None
        if kind == "offset" and (abs(size) < LEAST_OFFSET_RAD or off[stretch].sum() * step_s < LEAST_OFFSET_S):
            return None
        # Where the model is clearly wrong outside its stretch, the motor was healthy.
        healthy = ~off & (self._off(self._model(kind)(size)) > self.residual + 2 * self.noise_nm)
        seen = first + np.flatnonzero(off[stretch])
        first = self._start(int(seen[0]))
        early = self.time_s[first] - self.time_s[0] < FIRST_STRIDE_S and healthy[:first].sum() < least_outside
        recovered = healthy[last + 1 :].sum() >= 4 * least_outside
        return TorqueDeparture(
            joint,
            kind,
            self._final_size(kind, size, seen),
            None if early else float(self.time_s[first]),
            float(self.time_s[last]) if recovered else None,
            len(seen) * step_s,
            float(explained),
            float(np.median(abs(self.asked[seen]))),
            float(np.median(abs(self.torque[seen]))),
            CausePlot(f"Torque of {joint}", "N m", self.time_s, {"asked": self.asked, "given": self.torque}),
        )

    def _model(self, kind: Kind) -> Callable[[float], Array]:
        models: dict[Kind, Callable[[float], Array]] = {
            "share": self._share_of_all,
            "stiffness": lambda size: size * self.spring + self.damper,
            "cap": lambda size: self.asked.clip(-size, size),
            "offset": lambda size: self.asked + size * self.kp,
        }
        return models[kind]

    def _share_of_all(self, size: float) -> Array:
        """The share may be that of a torque which the motor's limit has already cut."""
        ends = size * self.asked, size * self.asked.clip(-self.available, self.available)
        return np.asarray(self.torque.clip(np.minimum(*ends), np.maximum(*ends)))

    def _off(self, expected: Array) -> Array:
        return np.asarray(abs(self.torque - expected.clip(-self.limit, self.limit)))

    def _fit(self, kind: Kind, sizes: Array) -> tuple[float, int, int, float]:
        """The best size, its first and last row, and the residual that it removes."""
        model = self._model(kind)

        def best_of(sizes: Array) -> tuple[float, int, int, float]:
            fits = [(float(size), *best_stretch(self.residual - self._off(model(size)))) for size in sizes]
            return max(fits, key=lambda fit: fit[3])

        coarse = best_of(sizes)[0]
        return best_of(coarse + np.linspace(-1, 1, 11) * (0.1 * abs(coarse) if kind in ("cap", "offset") else 0.05))

    def _start(self, first: int) -> int:
        """A fault that grows shows before the stretch that one size fits best: go back while it keeps showing."""
        gains = np.where(self.outside[:first], 1.0, -0.15 * (abs(self.asked[:first]) > 5 * self.noise_nm) - 0.02)
        back = gains[::-1].cumsum()
        return first - 1 - int(back.argmax()) if first and back.max() > 0 else first

    def _final_size(self, kind: Kind, size: float, seen: Rows) -> float:
        """The size in the last third of the samples that show it, if that is clearly worse than in the first."""
        each = {
            "share": self.torque / self.asked,
            "stiffness": (self.torque - self.damper) / self.spring,
            "cap": abs(self.torque),
            "offset": (self.torque - self.asked) / self.kp,
        }[kind]
        unclipped = seen[abs(self.asked[seen]) < self.available[seen]]
        values = each[unclipped if kind != "cap" and len(unclipped) >= LEAST_OUTSIDE_SAMPLES else seen]
        values = values[np.isfinite(values)]
        if len(values) < 3:
            return size
        early, _, late = (float(np.median(part)) for part in np.array_split(values, 3))
        return late if abs(late - early) > 0.15 * abs(early) else float(np.median(values))
