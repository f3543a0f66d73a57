"""What was measured of the robot, whether or not it is a cause."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict
from typing import Any

import numpy as np

from g1_flight_recorder.analysis.diagnosis.cause import Cause, NotCheckedError
from g1_flight_recorder.analysis.diagnosis.commands import commands
from g1_flight_recorder.analysis.diagnosis.shaking import find_shaking, source_of
from g1_flight_recorder.analysis.diagnosis.view import IncidentView
from g1_flight_recorder.analysis.motors.delay import STEADY_S
from g1_flight_recorder.analysis.motors.departures import departures
from g1_flight_recorder.analysis.motors.law import effective_gains, joint_delays, motor_law

OF_THE_RUN = ("actuator_delay_s", "sensor_age_s", "policy_rate_hz", "command_rate_hz", "shaking")
OF_A_JOINT = ("kp_share", "kd_share", "delay_s", "torque_share", "torque_cap_nm", "peak_torque_nm", "max_temperature_c")


def measure(view: IncidentView, causes: Sequence[Cause], ruled_out: Sequence[str]) -> dict[str, Any]:
    """The detectors' measurements and the rest. What could not be measured is None."""
    found = dict.fromkeys(OF_THE_RUN) | view.measurements
    with suppress(NotCheckedError):
        found["command_rate_hz"] = 1 / period_s if 0 < (period_s := view.shared(commands).period_s) < np.inf else None
    with suppress(NotCheckedError):
        if shaking := view.shared(find_shaking):
            source = source_of(shaking, causes, ruled_out)
            found["shaking"] = asdict(shaking) | {"joints": list(shaking.joints), "source": source}
    return found | {"joints": _joints(view) if view.has("joint_position") else {}}


def _joints(view: IncidentView) -> dict[str, dict[str, float | None]]:
    joints: dict[str, dict[str, Any]] = {joint: dict.fromkeys(OF_A_JOINT) for joint in view.joints}
    for key, names in (
        ("max_temperature_c", ("winding_temperature", "casing_temperature")),
        ("peak_torque_nm", ("joint_torque",)),
    ):
        if recorded := [abs(view.by_joint(name)) for name in names if view.has(name)]:
            for values, peak in zip(joints.values(), np.nan_to_num(recorded).max(axis=(0, 1)).tolist(), strict=True):
                values[key] = peak or None
    with suppress(NotCheckedError):
        law = view.shared(motor_law)
        for values, delay_s in zip(joints.values(), view.shared(joint_delays).tolist(), strict=True):
            values["delay_s"] = max(delay_s, 0.0) if delay_s > -STEADY_S else None
        off = {each.joint: each for each in view.shared(departures)}
        for column, (joint, values) in enumerate(joints.items() if law.delay.obeyed and not law.gains_inferred else ()):
            # The gains are those of the motor before it failed, so that they and its failure can be applied together.
            failed = off.get(joint)
            until_s = min(view.until_s, np.inf if not failed or failed.time_s is None else failed.time_s)
            if not failed or failed.time_s is not None:
                rows = (law.time_s < until_s) & (law.kp[:, column] > 0)
                values["kp_share"], values["kd_share"] = effective_gains(law, column, rows)
            values["torque_share"] = (
                failed.size if failed and failed.kind in ("share", "stiffness") else values["kp_share"]
            )
            values["torque_cap_nm"] = failed.size if failed and failed.kind == "cap" else None
    return joints
