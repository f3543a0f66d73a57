"""An incident made ready for trials: its causes as disturbances, its robot's traits, and the moments to start from."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from g1_flight_recorder.analysis.diagnosis.result import Diagnosis, diagnose, disturbances_of
from g1_flight_recorder.bundle import Bundle
from g1_flight_recorder.policy.deployment import Deployment
from g1_flight_recorder.replay.moment import Moments
from g1_flight_recorder.replay.trials import given
from g1_flight_recorder.replay.trials.run import PAST_THE_FALL_S
from g1_flight_recorder.replay.trials.start_states import fell_at_s, require_unchanged, start_state
from g1_flight_recorder.sim import disturbances as kinds
from g1_flight_recorder.sim.records import whole_steps_ns
from g1_state_tools.lanes import StartState

# Trials start this long before the cause, since its measured start may be late.
LEADS_S = (0.3, 0.5, 0.7, 0.9)
# Where the cause was there throughout, they start this long after the earliest sound state.
LAGS_S = (0.0, 0.1, 0.2, 0.3)
LONGEST_LEAD_S = 5.0
# A trial lasts this long past the start of the first cause.
PAST_THE_CAUSE_S = 3.5
# A controller may give up this long before the robot counts as down.
GIVES_UP_S = 0.15
_SEEN_TO_END = (kinds.OutsideForce, kinds.CaughtFoot, kinds.LoopStall, kinds.FrozenSensor)
# What a healthy robot has. Anything beyond is a cause, which the trials without it must not keep.
HEALTHY_DELAY_S, USUAL_DELAY_S = 0.015, 0.005
HEALTHY_KP_SHARE, HEALTHY_KD_SHARE = (0.85, 1.2), (0.4, 1.9)


@dataclass(frozen=True)
class AppliedCause:
    """A cause as trials apply it. Times are from t0.

    Attributes:
        by_hand: The user added or changed it.
    """

    name: str
    disturbances: tuple[kinds.Disturbance, ...]
    by_hand: bool = False

    def as_json(self) -> dict[str, Any]:
        """Plain values."""
        applied = [each.as_json() for each in self.disturbances]
        return {"cause": self.name, "by_hand": self.by_hand, "disturbances": applied}

    def __str__(self) -> str:
        parts = list(map(str, self.disturbances))
        if len(parts) > 3:
            strongest = max(self.disturbances, key=lambda each: abs((each.severity or 0.0) - each.harmless))
            parts = [f"{len(parts)} parts, such as {strongest}"]
        text = "; ".join(parts)
        return (text if text.startswith(self.name) else f"{self.name}, as {text}") + " (by hand)" * self.by_hand


class DiagnosedIncident:
    """A bundle with its diagnosis.

    Args:
        deployment: The one that ran, if it is known.
        typed: Causes to change or add, as `typed_cause` gives them.
        without_own: Leave the diagnosed causes out.
        diagnosis: The bundle's, if the caller has it.

    Attributes:
        not_simulated: The diagnosed causes that no disturbance stands for.

    Raises:
        G1Error: The bundle has been changed, or has no state to start from.
    """

    def __init__(
        self,
        bundle: Bundle,
        deployment: Deployment | None,
        typed: Sequence[Mapping[str, Any]] = (),
        *,
        without_own: bool = False,
        diagnosis: Diagnosis | None = None,
    ) -> None:
        require_unchanged(bundle)
        self.bundle, self.deployment = bundle, deployment
        self.diagnosis = diagnosis or diagnose(bundle, deployment)
        self.moments = Moments(bundle, deployment, self.diagnosis.wire)
        self.causes: list[AppliedCause] = []
        self.not_simulated: list[str] = []
        for cause in () if without_own else self.diagnosis.causes:
            if disturbances := tuple(map(self._lasting, disturbances_of(cause))):
                self.causes.append(AppliedCause(cause.name, disturbances))
            elif cause.name not in ("policy", "unknown"):
                self.not_simulated.append(cause.name)
        for fields in typed:
            self._edit(fields)

    @property
    def fell_at_s(self) -> float | None:
        """When the recorded robot was down."""
        return fell_at_s(self.bundle)

    @property
    def disturbances(self) -> list[kinds.Disturbance]:
        """Those of all its causes."""
        return [each for cause in self.causes for each in cause.disturbances]

    @cached_property
    def traits(self) -> list[kinds.Disturbance]:
        """The healthy robot's delays and effective gains, as far as the wire tells them."""
        if self.moments.exact:
            return []
        measured, traits = self.diagnosis.measurements, list[kinds.Disturbance]()
        for kind, key in ((kinds.ActuatorDelay, "actuator_delay_s"), (kinds.SensorDelay, "sensor_age_s")):
            if (delay_s := measured.get(key)) and delay_s > 0:
                # A reading is taken from the step before, which would round a few ms up by half as much again.
                healthy_ns = whole_steps_ns(1e9 * (delay_s if delay_s <= HEALTHY_DELAY_S else USUAL_DELAY_S))
                traits.append(kind(size=healthy_ns / 1e9))
        blamed = {cause.joint for cause in self.diagnosis.causes}
        for joint, fit in (measured.get("joints") or {}).items():
            kp, kd = _within(fit.get("kp_share"), HEALTHY_KP_SHARE), _within(fit.get("kd_share"), HEALTHY_KD_SHARE)
            if (
                joint in self.moments.robot.joint
                and joint not in blamed
                and kp
                and max(abs(kp - 1), abs((kd or 1) - 1)) > 0.03
            ):
                traits.append(kinds.GainShare(joint=joint, size=kp, kd_share=kd or 1.0))
        if self._takeover is not None:
            traits.append(kinds.StartPose(size=0.0))
        return traits

    @cached_property
    def start_times_s(self) -> list[float]:
        """Moments from before the first cause began, or else the earliest sound ones."""
        (first_s, last_s), fall_s = self.moments.span_s, self.diagnosis.fall_s
        ticks_s = (self.moments.history.tick_ns - self.bundle.signals.t0_ns) / 1e9
        ticks_s = ticks_s[(ticks_s >= first_s) & (ticks_s <= last_s)]
        earliest_s = float(ticks_s[0]) if len(ticks_s) else first_s
        takes_over = earliest_s > first_s + 0.1
        if self._takeover is not None:
            return [
                float(ticks_s[abs(ticks_s - self._takeover).argmin()]) if len(ticks_s) else max(self._takeover, first_s)
            ]
        if not takes_over:  # Leave room for a history to be filled.
            earliest_s = min(earliest_s + 0.12, max(earliest_s, (last_s if fall_s is None else fall_s) - 1.0))
        sound_until_s = min(last_s, np.inf if fall_s is None else fall_s - LEADS_S[0])
        begins_s = min(
            (-np.inf if each.start_s is None else each.start_s for each in self.disturbances), default=-np.inf
        )
        if begins_s - LEADS_S[0] >= earliest_s:
            times_s = [max(min(begins_s - lead_s, sound_until_s), earliest_s) for lead_s in LEADS_S]
        elif takes_over and sound_until_s - earliest_s <= LONGEST_LEAD_S:
            times_s = [earliest_s]  # From here on the cause has been at work.
        else:
            earliest_s = max(earliest_s, min(sound_until_s, 0.0) - LONGEST_LEAD_S)
            times_s = [earliest_s + lag_s for lag_s in LAGS_S if not lag_s or earliest_s + lag_s < sound_until_s - 1.0]
        return list(dict.fromkeys(times_s))

    @property
    def end_s(self) -> float:
        """Until when the robot has to stay up."""
        starts_s = [each.start_s for each in self.disturbances if each.start_s is not None]
        first_s = max(self.start_times_s[0], min(starts_s, default=-np.inf))
        return max(
            first_s + PAST_THE_CAUSE_S, (self.fell_at_s or 0.0) + PAST_THE_FALL_S, max(starts_s, default=first_s) + 1
        )

    def state_at(self, time_s: float) -> StartState:
        """The robot at a time from t0, with its traits and all its causes."""
        return start_state(self.moments, time_s, self.disturbances, self.traits)

    @property
    def _takeover(self) -> float | None:
        """When the policy took over, if how it did is a cause."""
        bad = [each for each in self.disturbances if isinstance(each, kinds.StartPose)]
        return None if not bad else -np.inf if bad[0].start_s is None else bad[0].start_s

    def _lasting(self, disturbance: kinds.Disturbance) -> kinds.Disturbance:
        """A fault that was there until the robot was down goes on, or a candidate would only have to outlast it.

        It seems to end there because the controller gives up, and a limp robot shows no wrong command or weak motor.
        """
        start_s, lasted_s, down_s = disturbance.start_s, disturbance.duration_s, self.fell_at_s
        if isinstance(disturbance, _SEEN_TO_END) or start_s is None or lasted_s is None or down_s is None:
            return disturbance
        until_the_fall = start_s + lasted_s >= down_s - GIVES_UP_S and not disturbance.every_s
        return disturbance.model_copy(update={"duration_s": None}) if until_the_fall else disturbance

    def _edit(self, fields: Mapping[str, Any]) -> None:
        meant = [any(given.is_changed_by(each, fields) for each in cause.disturbances) for cause in self.causes]
        if any(meant):
            self.causes = [
                AppliedCause(cause.name, tuple(given.changed(cause.disturbances, fields)), True) if hit else cause
                for cause, hit in zip(self.causes, meant, strict=True)
            ]
        else:
            usual_s = (self.diagnosis.fall_s if self.diagnosis.fall_s is not None else 0.0) - 1.0
            start_s = next((cause.time_s for cause in self.diagnosis.causes if cause.time_s is not None), usual_s)
            self.causes.append(AppliedCause(fields["kind"], (given.added(fields, round(start_s, 3)),), True))


def _within(share: float | None, healthy: tuple[float, float]) -> float | None:
    return share if share is not None and healthy[0] <= share <= healthy[1] else None
