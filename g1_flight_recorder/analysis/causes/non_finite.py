"""A sensor, the policy or the controller gave a value that is not a number, or is infinite."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from g1_common.errors import name_some
from g1_flight_recorder.analysis.diagnosis.cause import Cause, CausePlot, Detector, NotCheckedError
from g1_flight_recorder.analysis.diagnosis.series import Mask
from g1_flight_recorder.analysis.diagnosis.view import IncidentView
from g1_flight_recorder.signals import Signal
from g1_flight_recorder.sim.disturbances import Disturbance, NonFiniteTargets

SENSORS = ("orientation", "angular_velocity", "joint_position", "joint_velocity")
POLICY = ("observation", "recurrent_state", "raw_action", "composed_action", "applied_action")
COMMANDS = tuple(f"commanded_{part}" for part in ("position", "velocity", "effort", "kp", "kd"))
ADVICE = {
    SENSORS: "Check that sensor and its driver, and have the controller refuse a reading that is not finite.",
    POLICY: "Look for a division by zero or an unset value where it first appears, such as a normaliser's variance.",
    COMMANDS: "Look for a division by zero or an unset value in the observation, and check actions before sending.",
}


class NonFiniteValue(Detector):
    """It names the first place on the way from the sensors to the commands."""

    name, title = "non_finite", "values that are not finite"
    brings = (
        *("deployment_mismatch", "controller_stall", "second_controller", "sensor_dropout", "sensor_latency"),
        *("weak_motor", "motor_fault", "slip", "trip"),
    )
    rests_on_timing, of_the_commands = False, True

    def detect(self, view: IncidentView) -> Sequence[Cause]:
        found = [cause for group in ADVICE for cause in _in_group(view, group)]
        if not found and not any(map(view.has, POLICY + COMMANDS)):
            raise NotCheckedError("neither the commands nor the policy's actions were recorded")
        first_s = min((cause.start_s for cause in found), default=0)
        return [cause for cause in found if cause.start_s <= first_s + 0.002][:1]

    def explains(self, cause: Cause, other: Cause) -> bool:
        return super().explains(cause, other) or (other.name == "deployment_mismatch" and other.confidence != "high")

    def disturbances(self, cause: Cause) -> Sequence[Disturbance]:
        return [NonFiniteTargets(joint=cause.joint, **cause.schedule)]


def _in_group(view: IncidentView, group: tuple[str, ...]) -> Iterator[Cause]:
    for name in filter(view.has, group):
        signal = view.reading.recorded.timed(name)
        bad = _not_finite(view, signal)
        if not len(rows := np.flatnonzero(bad.any(axis=1))):
            continue
        columns = np.flatnonzero(bad[rows[0]])
        labels = [signal.labels[column] if signal.labels else f"[{column}]" for column in columns]
        where = "all of its values" if bad[rows[0]].all() else name_some(labels, 3)
        after_s = signal.time_s[rows[-1] + 1 :]
        yield Cause(
            "non_finite",
            f"{name} was not finite, in {where}",
            f"{len(rows)} of {len(bad)} messages on {signal.topic} held NaN or infinity there.",
            ADVICE[group],
            "high",
            labels[0] if len(labels) == 1 and view.has("joint_position") and labels[0] in view.joints else None,
            float(signal.time_s[rows[0]]) if rows[0] else None,
            float(after_s[0]) if len(after_s) else None,
            details={"signal": name},
            plot=CausePlot(
                f"Values of {name} that are not finite", "", signal.time_s, {"count": 1.0 * bad.sum(axis=1)}
            ),
        )


def _not_finite(view: IncidentView, signal: Signal) -> Mask:
    """A signal also has NaN for what a message left out, which is no fault."""
    bad: Mask = ~np.isfinite(signal.values.reshape(len(signal.values), -1))
    source = view.reading.sources[signal.topic]
    if bad.any() and source.role.name in ("policy_step", "command", "joints"):
        field = signal.name.removeprefix("commanded_").removeprefix("joint_")
        for row in np.flatnonzero(bad.any(axis=1)):
            bad[row] &= not np.isfinite(getattr(source.messages[row], field, np.nan)).all()
    return bad
